"""Discrete variables that act on a path, under data that pin the path."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_pathspace as ps
from tests.moments import assert_moments, run, weighted_moments

GRID = ps.Grid(0, 10, 100)
TIMES = GRID.times[10::10]
BROWNIAN = np.minimum.outer(TIMES, TIMES)
SD = 0.05


def log_evidence(y, mean, sigma):
    return stats.multivariate_normal(mean, sigma**2 * BROWNIAN + SD**2 * np.eye(10)).logpdf(y)


@pytest.mark.parametrize("step", [ps.PathHMC, ps.PCN])
def test_a_choice_of_sigma(step):
    y, sigmas = 0.6 * np.random.default_rng(0).normal(size=10).cumsum(), np.array([0.3, 0.5, 0.9])
    with pm.Model() as model:
        choice = pm.Categorical("choice", np.ones(3) / 3)
        x = ps.BrownianMotion(pt.as_tensor(sigmas)[choice]).prior("x", GRID)
        pm.Normal("y", x[10::10], SD, observed=y)
        idata = run(model, step(), tune=200)
    weights = softmax([log_evidence(y, 0 * y, sigma) for sigma in sigmas])
    assert_moments(idata.posterior["choice"] * 1.0, *weighted_moments(np.arange(3), weights))
    assert ps.check(idata) == []


def test_a_level_shift_in_the_likelihood():
    y = 0.3 * np.random.default_rng(2).normal(size=10).cumsum() + 0.5 * (TIMES >= 3)
    with pm.Model() as model:
        when = pm.DiscreteUniform("when", 1, 10)
        x = ps.BrownianMotion(0.3).prior("x", GRID)
        pm.Normal("y", x[10::10] + 0.5 * (when <= TIMES), SD, observed=y)
    weights = softmax([log_evidence(y, 0.5 * (when <= TIMES), 0.3) for when in TIMES])
    found = run(model, tune=200).posterior["when"] * 1.0
    assert_moments(found, *weighted_moments(TIMES, weights))


def test_two_change_points_in_order_and_an_unknown_sigma():
    def mean(first, last):
        return np.clip(TIMES, first / 2, last / 2) - first / 2

    y = mean(12, 17) + 0.3 * np.random.default_rng(1).normal(size=10).cumsum()
    with pm.Model() as model:
        first = pm.DiscreteUniform("first", 0, 18)
        last = pm.DiscreteUniform("last", first + 1, 19)
        sigma = pm.LogNormal("sigma", -1, 0.5)

        def drift(x, t):
            return 1.0 * (2 * t + 1e-6 >= first) * (2 * t + 1e-6 < last)

        x = ps.Diffusion(drift, sigma, 0.0, scheme="euler").prior("x", GRID)
        pm.Normal("y", x[10::10], SD, observed=y)
    sigmas = np.exp(np.linspace(-3, 1, 41))
    points = np.array([(a, b, s) for a in range(19) for b in range(a + 1, 20) for s in sigmas])
    weights = softmax(
        [
            log_evidence(y, mean(a, b), s) - np.log(19 - a) - 2 * np.log(s * np.e) ** 2
            for a, b, s in points
        ]
    )
    found = run(model, tune=300).posterior
    for name, column in zip(["first", "last", "sigma"], points.T, strict=True):
        assert_moments(found[name] * 1.0, *weighted_moments(column, weights))


def test_a_choice_of_nonlinear_drift():
    depths, y = np.array([0.0, 1.0, 3.0]), np.array([0.9, 1.3, 0.8])
    with pm.Model() as model:
        choice = pm.Binomial("choice", 2, 0.5)
        depth = choice * (choice + 1) / 2
        well = ps.Diffusion(lambda x, t: depth * x * (1 - x**2), 0.7, 0.3, scheme="euler")
        pm.Normal("y", well.prior("x", ps.Grid(0, 1.5, 15))[5::5], SD, observed=y)
    # A filter on a lattice gives the evidence for each depth.
    states, evidence = np.linspace(-2.5, 2.5, 501), []
    for a in depths:
        means = states + 0.1 * a * states * (1 - states**2)
        moves = 0.01 * stats.norm.pdf(states, means[:, None], 0.7 * 0.1**0.5)
        law = 1.0 * np.isclose(states, 0.3)
        for seen in y:
            law = law @ np.linalg.matrix_power(moves, 5) * stats.norm.pdf(seen, states, SD)
        evidence.append(law.sum())
    exact = weighted_moments(np.arange(3), np.multiply(evidence, [1, 2, 1]))
    assert_moments(run(model, tune=300, cores=2).posterior["choice"] * 1.0, *exact)
