"""A linear Gaussian model, whose path a Kalman filter can integrate out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

import pymc_pathspace as ps
from benchmarks import forms
from benchmarks.case import OURS, Case
from benchmarks.datasets import Array
from benchmarks.measure import largest_error
from benchmarks.problems import Exact

SIGMA, NOISE = 0.3, 1.0
"""The true levels, which are also the medians of their log-normal priors."""
PRIOR_SD = 0.5
QUADRATURE_NODES = 121


def local_level(rng: np.random.Generator, n: int = 200) -> Case:
    """Return dX = s dW from 0, seen at n unit steps with errors of unknown sd."""
    y = rng.normal(np.cumsum(rng.normal(0, SIGMA, n)), NOISE)

    def build(form: str) -> pm.Model:
        with pm.Model() as model:
            s, noise = _levels()
            if form == OURS:
                x = ps.BrownianMotion(s, start=0.0).prior("x", ps.Grid(0, n, n))
            else:
                path = forms.brownian_motion(form, s, 0.0, 1.0, y, forms.largest_gap(n))
                x = pm.Deterministic("x", path)
            pm.Normal("y", x[1:], noise, observed=y)
        return model

    peers = {form: partial(build, form) for form in ("centred", "brownian", "bridges")}
    marginals = {"Kalman": partial(_state_space, y)}
    case = Case("local_level", n, partial(build, OURS), peers, ("s", "noise"), marginals=marginals)
    return replace(case, error=partial(largest_error, exact_moments(y, case.nodes)))


def exact_moments(y: Array, nodes: Array) -> tuple[Exact, ...]:
    """Return the posterior moments, by quadrature over the two levels.

    In the eigenvectors of the walk's covariance the data are independent, given the levels.
    """
    t = np.arange(1.0, y.size + 1)
    spectrum, vectors = np.linalg.eigh(np.minimum.outer(t, t))
    data, rows = vectors.T @ y, vectors[nodes - 1]
    axis = np.linspace(-4, 4, QUADRATURE_NODES)
    z = np.stack(np.meshgrid(axis, axis)).reshape(2, -1, 1)
    s, noise = SIGMA * np.exp(PRIOR_SD * z[0]), NOISE * np.exp(PRIOR_SD * z[1])
    variance = s**2 * spectrum + noise**2
    log_weight = -((data**2 / variance + np.log(variance)).sum(1) + (z**2).sum((0, 2))) / 2
    weight, gain = np.exp(log_weight - log_weight.max()), 1 - noise**2 / variance

    def mixture(name: str, means: Array, variances: Array | float, times: Array | None) -> Exact:
        mean = np.average(means, 0, weight)
        return Exact(
            name, mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, weight)), times
        )

    path = mixture("x", gain * data @ rows.T, gain * noise**2 @ rows.T**2, nodes)
    return path, mixture("s", s, 0.0, None), mixture("noise", noise, 0.0, None)


def _levels() -> tuple[TensorVariable, TensorVariable]:
    return pm.LogNormal("s", np.log(SIGMA), PRIOR_SD), pm.LogNormal(
        "noise", np.log(NOISE), PRIOR_SD
    )


def _state_space(y: Array) -> pm.Model:
    """Build the model in pymc-extras, whose first state is that of the first observation."""
    from pymc_extras.statespace import structural

    parts = structural.LevelTrend(1, 1, name="level") + structural.MeasurementError("error")
    system = parts.build(verbose=False)
    with pm.Model(coords=system.coords) as model:
        s, noise = _levels()
        pm.Deterministic("initial_level", pt.zeros(1))
        pm.Deterministic("P0", s**2 * pt.eye(1))
        pm.Deterministic("sigma_level", s[None])
        pm.Deterministic("sigma_error", noise)
        system.build_statespace_graph(y[:, None], save_kalman_filter_outputs_in_idata=True)
        pm.Deterministic("x_mean", forms.prepend(0.0, model["smoothed_states"][:, 0]))
        pm.Deterministic("x_variance", forms.prepend(0.0, model["smoothed_covariances"][:, 0, 0]))
    return model
