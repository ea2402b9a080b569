"""The measure: effective draws a second, and whether a run converged.

The ESS is the lowest bulk or tail ESS over every parameter and the path at 15 evenly spaced
times. The time is the CPU time of tuning and drawing. A run has converged if every R-hat is
under 1.02 and its moments match the exact ones, where there are any.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import arviz as az
import numpy as np
import xarray as xr

from benchmarks.case import Case, Draws
from benchmarks.datasets import Array

# A peer's process must not pay for importing this library.
if TYPE_CHECKING:
    from benchmarks.problems import Exact, Problem

CHAINS = 2
DRAWS = 1000
MAX_R_HAT = 1.02
MAX_ERROR = 4.0
"""How many Monte Carlo standard errors a moment may lie from the exact one."""


class Run(NamedTuple):
    """What a sampler delivered, and what it spent.

    Attributes
    ----------
    draws : dict of ndarray
        The monitored variables, with axes (chain, draw, ...). Empty if the time cap came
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

    draws: Draws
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


def score(case: Case, run: Run) -> Score:
    """Judge a run on a case."""
    if not run.draws:
        return Score(np.nan, np.nan, np.nan, np.nan, converged=False)
    watched = monitored(case, run.draws)
    # NumPy's min and max, unlike xarray's, let the NaN of a broken chain through.
    ess = float(np.min([az.ess(watched, method=method) for method in ("bulk", "tail")]))
    r_hat = float(np.max(az.rhat(watched).to_numpy()))
    converged = r_hat < MAX_R_HAT and (case.error is None or case.error(run.draws) < MAX_ERROR)
    return Score(ess, ess / run.seconds, run.evaluations / ess, r_hat, converged)


def monitored(case: Case, draws: Draws) -> xr.DataArray:
    """Return the paths at the case's nodes, and the parameters."""
    parts = [draws[name][:, :, case.nodes] for name in case.paths]
    parts += [draws[name] for name in case.parameters]
    return xr.concat([_columns(part) for part in parts], dim="quantity")


def moments(sample: xr.DataArray) -> tuple[Array, Array]:
    """Return a row of means and one of sds, and the standard errors of both."""
    values = [sample.mean(["chain", "draw"]), sample.std(["chain", "draw"], ddof=1)]
    return np.array(values), np.array([az.mcse(sample, method=name) for name in ("mean", "sd")])


def moment_error(problem: Problem, draws: Draws) -> float:
    """Return the largest error of a mean or sd, beyond the scheme's bias, in standard errors."""
    answers = problem.exact_at(draws["x"].shape[2] - 1)
    return largest_error(answers, draws, problem.horizon, problem.bias)


def largest_error(
    answers: Iterable[Exact], draws: Draws, horizon: float | None = None, bias: float = 0.0
) -> float:
    """Return `moment_error` for any exact moments; by default the cells have the width 1."""
    errors = [0.0]
    for exact in answers:
        values, mcse = moments(_columns(_select(exact, draws, horizon)))
        mean, sd = exact.mean.ravel(), exact.sd.ravel()
        errors.extend(((abs(values - [mean, sd]) - bias * sd) / mcse).ravel())
    return float(np.max(errors))


def disagreement(sample: xr.DataArray, reference: xr.DataArray, allowance: float = 0.0) -> float:
    """Return the largest gap of a mean or sd, beyond `allowance` sds, in standard errors."""
    (values, mcse), (wanted, wanted_mcse) = moments(sample), moments(reference)
    return float(
        np.max((abs(values - wanted) - allowance * wanted[1]) / np.hypot(mcse, wanted_mcse))
    )


def _select(exact: Exact, draws: Draws, horizon: float | None) -> Array:
    values = draws[exact.variable]
    if exact.times is None:
        return values
    n = values.shape[2] - 1
    return values[:, :, np.rint(exact.times * n / (horizon or n)).astype(int)]


def _columns(values: Array) -> xr.DataArray:
    return xr.DataArray(values.reshape(*values.shape[:2], -1), dims=["chain", "draw", "quantity"])
