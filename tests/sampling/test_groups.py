"""Paths whose groups have parameters of their own, under a hierarchical prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_pathspace as ps
from pymc_pathspace.numerics.fitting.curvature import Averaged
from tests.moments import assert_moments, run, weighted_moments

GROUPS, CELLS, EVERY, NOISE = 12, 100, 5, 0.01
ROWS = np.arange(EVERY, CELLS + 1, EVERY)


def panel(groups, cells):
    times = np.repeat(np.linspace(0, 1, cells + 1)[1:], groups)
    return ps.Grid.from_times(times, start=0, groups=np.tile(np.arange(groups), cells))


@pytest.fixture(scope="module")
def walks():
    """Brownian motions with lognormal sigmas, and the data. The density is infinite at spread 0."""
    rng = np.random.default_rng(0)
    steps = rng.normal(0, rng.lognormal(0, 0.4, (GROUPS, 1)), (GROUPS, len(ROWS)))
    y = rng.normal(steps.cumsum(axis=1) * np.sqrt(EVERY / CELLS), NOISE)
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", 0, pm.HalfNormal("spread", 0.5), shape=GROUPS)
        x = ps.BrownianMotion(sigma).prior("x", panel(GROUPS, CELLS))
        pm.Normal("y", x[:, ROWS], NOISE, observed=y)
    return model, y


def test_each_groups_sigma_and_their_spread_are_right_and_cheap(walks):
    model, y = walks
    logs, spreads = np.linspace(-2, 2, 801), np.linspace(0.01, 2, 400)
    covariance, noise = np.minimum.outer(ROWS, ROWS) / CELLS, NOISE**2 * np.eye(len(ROWS))
    fits = [stats.multivariate_normal(cov=np.exp(2 * x) * covariance + noise) for x in logs]
    joint = np.array([fit.logpdf(y) for fit in fits]).T + stats.norm.logpdf(
        logs, 0, spreads[:, None, None]
    )
    weights = special.softmax(special.logsumexp(joint, axis=2).sum(axis=1) - 2 * spreads**2)
    marginals = np.tensordot(weights, special.softmax(joint, axis=2), 1)

    idata = run(model)
    assert_moments(idata.posterior["spread"], *weighted_moments(spreads, weights))
    exact = np.transpose([weighted_moments(np.exp(logs), row) for row in marginals])
    assert_moments(idata.posterior["sigma"], *exact)
    assert idata.sample_stats["n_steps"].mean() < 12


def test_no_chain_starts_in_the_neck_of_the_funnel():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.8, (GROUPS, len(ROWS)))
    with pm.Model() as model:
        spread = pm.HalfNormal("spread", 0.5)
        sigma = pm.LogNormal("sigma", pm.Normal("centre"), spread, shape=GROUPS)
        x = ps.OrnsteinUhlenbeck(5.0, sigma).prior("x", panel(GROUPS, CELLS))
        pm.Normal("y", x[:, ROWS], 0.3, observed=y)
        step = ps.PathHMC()
    # The data say little of the spread, and its prior has 0.3% of its mass under 0.002.
    for seed in range(4):
        first = run(model, step, draws=1, tune=0, random_seed=seed).posterior["spread"]
        assert first.min() > 0.002


def test_pcn_reaches_the_tail_of_a_small_hierarchy():
    # Three levels say little of their spread, and where that is large their centre is loose.
    y, noise = np.array([0.1, 0.15, -0.2]), 0.2
    with pm.Model() as model:
        centre, spread = pm.Normal("centre"), pm.HalfNormal("spread", 0.5)
        pm.Normal("y", centre + spread * pm.Normal("offsets", shape=3), noise, observed=y)
        step = ps.PCN()
    centres, spreads = np.meshgrid(np.linspace(-4, 4, 801), np.arange(0.0025, 3, 0.005))
    fit = stats.norm.logpdf(y[:, None, None], centres, np.hypot(spreads, noise)).sum(axis=0)
    weights = special.softmax(fit - centres**2 / 2 - 2 * spreads**2)
    posterior = run(model, step, draws=5000, chains=4).posterior
    assert_moments(posterior["centre"], *weighted_moments(centres, weights))
    assert_moments(posterior["spread"], *weighted_moments(spreads, weights))


def test_the_curvature_in_every_group_takes_a_few_evaluations(walks, monkeypatch):
    model, rng = walks[0], np.random.default_rng(0)
    target = ps.PathHMC(model=model).posterior.target({})
    energy = Averaged(target, target.prior, list(0.1 * rng.normal(size=(20, target.size))))
    gradient, count = energy()[1], target.parameters
    one_by_one = np.array([energy.product(row, gradient) for row in np.eye(count, target.size)])
    one_by_one[:, 0] = one_by_one[0, :count]  # Differences are symmetric only to first order.

    evaluations, evaluate = [], target.energy
    monkeypatch.setattr(target, "energy", lambda x: evaluations.append(x) or evaluate(x))
    rows = energy.parameter_rows(np.ones(count), gradient, target.size)
    np.testing.assert_allclose(rows, one_by_one, rtol=1e-6, atol=1e-6)
    assert len(evaluations) <= count + 1 + 2 * 20
