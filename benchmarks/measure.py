"""The measure: effective draws a second, and whether a run converged.

The ESS is the lowest bulk or tail ESS over every parameter and the path at 15 evenly spaced
times. The time is the CPU time of tuning and drawing. A run has converged if every R-hat is
under 1.02 and its moments match the exact ones, where there are any.
"""

from typing import NamedTuple

import arviz as az
import numpy as np
import xarray as xr

from benchmarks.datasets import Array
from benchmarks.problems import Exact, Problem

PATH_TIMES = 15
MAX_R_HAT = 1.02
MAX_ERROR = 4.0
"""How many Monte Carlo standard errors a moment may lie from the exact one."""


class Run(NamedTuple):
    """What a sampler delivered, and what it spent.

    Attributes
    ----------
    draws : dict of ndarray
        The path "x" and the parameters, with axes (chain, draw, ...). Empty if the time cap came
        before there were enough draws to judge.
    evaluations : float
        Evaluations of the model spent on those draws.
    seconds : float
        CPU time of tuning and drawing.
    setup_seconds : float
        CPU time of everything else: building and compiling.
    capped : bool
        Whether the time cap cut the run short.
    """

    draws: dict[str, Array]
    evaluations: float
    seconds: float
    setup_seconds: float
    capped: bool = False


class Score(NamedTuple):
    """A run by the measure; `rate` is effective draws a second."""

    ess: float
    rate: float
    evaluations_per_ess: float
    r_hat: float
    converged: bool


def score(problem: Problem, run: Run) -> Score:
    """Judge a run on a problem."""
    if not run.draws:
        return Score(np.nan, np.nan, np.nan, np.nan, converged=False)
    watched = monitored(problem, run.draws)
    # NumPy's min and max, unlike xarray's, let the NaN of a broken chain through.
    ess = float(np.min([az.ess(watched, method=method) for method in ("bulk", "tail")]))
    r_hat = float(np.max(az.rhat(watched).to_numpy()))
    converged = r_hat < MAX_R_HAT and moment_error(problem, run.draws) < MAX_ERROR
    return Score(ess, ess / run.seconds, run.evaluations / ess, r_hat, converged)


def monitored(problem: Problem, draws: dict[str, Array]) -> xr.DataArray:
    """Return the parameters, and the path at evenly spaced times between its ends."""
    n = draws["x"].shape[2] - 1
    nodes = np.rint(np.linspace(0, n, PATH_TIMES + 2)[1:-1]).astype(int)
    parts = [draws["x"][:, :, nodes], *(draws[name] for name in problem.parameters)]
    return xr.concat([_columns(part) for part in parts], dim="quantity")


def moment_error(problem: Problem, draws: dict[str, Array]) -> float:
    """Return the largest error of a mean or sd, beyond the scheme's bias, in standard errors."""
    errors = [0.0]
    for exact in problem.exact_at(draws["x"].shape[2] - 1):
        sample = _columns(_select(problem, exact, draws))
        for moment, estimate, truth in [
            ("mean", sample.mean(["chain", "draw"]), exact.mean),
            ("sd", sample.std(["chain", "draw"], ddof=1), exact.sd),
        ]:
            excess = abs(estimate - truth.ravel()) - problem.bias * exact.sd.ravel()
            errors.extend((excess / az.mcse(sample, method=moment)).to_numpy())
    return float(np.max(errors))


def _select(problem: Problem, exact: Exact, draws: dict[str, Array]) -> Array:
    values = draws[exact.variable]
    if exact.times is None:
        return values
    n = values.shape[2] - 1
    return values[:, :, np.rint(exact.times * n / (problem.horizon or n)).astype(int)]


def _columns(values: Array) -> xr.DataArray:
    return xr.DataArray(values.reshape(*values.shape[:2], -1), dims=["chain", "draw", "quantity"])
