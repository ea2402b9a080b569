"""Sample one model on ever finer grids, and judge the error that the grid leaves."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_pathspace.analysis.quantities import moments, shared_quantities
from pymc_pathspace.analysis.runs import Build, Folder, Run, nested_grids, run_all
from pymc_pathspace.analysis.study_plots import plot_refinement
from pymc_pathspace.analysis.total_variation import total_variation
from pymc_pathspace.analysis.verdicts import FINE, REFINE, UNRESOLVED, judge
from pymc_pathspace.diagnostics import Finding, check, warn
from pymc_pathspace.grid import Grid

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

# A shift of a quarter of an sd lowers a 95% interval's coverage to 94.3%.
_TOLERANCE = 0.25
_PATH_TIMES = 5


@dataclass(frozen=True, repr=False, eq=False)
class RefinementStudy:
    """The result of `refinement_study`.

    Attributes
    ----------
    build : callable
        The function that returns the model on a grid.
    grids : list of Grid
        The grids of the levels that finished, coarsest first.
    idatas : list of DataTree
        The result on each of `grids`.
    failures : dict
        The exception that ended each other level, by its number of cells.
    """

    build: Build
    grids: list[Grid]
    idatas: list[xr.DataTree]
    failures: dict[int, Exception] = field(default_factory=dict)

    @cached_property
    def findings(self) -> dict[int, list[Finding]]:
        """What the sampling diagnostics found on each level, by its number of cells."""
        return {grid.n: check(idata) for grid, idata in zip(self.grids, self.idatas, strict=True)}

    def summary(self, tolerance: float = _TOLERANCE, times: Any = None) -> pd.DataFrame:
        """Tabulate each quantity on each level, with its limit and a verdict.

        Parameters
        ----------
        tolerance : float, default 0.25
            The bias of a mean that counts as negligible, in posterior sds. The bias of an sd is
            held to half of it.
        times : array_like, optional
            Nodes of the coarsest grid at which to compare the paths. By default five, evenly
            spread.

        Returns
        -------
        DataFrame
            Indexed by ``(quantity, n)``. ``mean``, ``sd`` and ``mcse`` describe the level, and
            ``change`` is that of the mean since the level before. ``order``, ``extrapolated`` and
            ``extrapolated_error`` describe the mean as n grows. ``bias`` and ``sd_bias`` are the
            level's distances from the limits. ``verdict`` is "fine enough" if both are inside the
            tolerance by two standard errors here and on all finer levels, "refine further" if one
            is outside by as much, and otherwise "unresolved", as it always is with two levels.
        """
        if not tolerance > 0:
            raise ValueError(f"tolerance must be positive, not {tolerance}.")
        labels, draws = shared_quantities(self.idatas, self._model_times(times))
        if not labels:
            raise ValueError("The levels share no quantity that varies. See study.findings.")
        values, errors = np.transpose([moments(level) for level in draws], (1, 3, 2, 0))
        n = np.array([grid.n for grid in self.grids])
        tables = [judge(n, *pair, tolerance) for pair in zip(values, errors, strict=True)]
        table = pd.concat(tables, keys=labels, names=["quantity"])
        if self._unsound_levels():
            table["verdict"] = UNRESOLVED
        return table

    def verdict(self, tolerance: float = _TOLERANCE, times: Any = None) -> str:
        """Say from which n every quantity is fine enough, or what stands in the way.

        The arguments are those of `summary`.
        """
        verdicts = self.summary(tolerance, times)["verdict"].unstack("n")
        if unsound := self._unsound_levels():
            return f"unresolved: the chains failed at n = {_some(unsound)}; see study.findings"
        fine = verdicts.columns[(verdicts == FINE).all()]
        if len(fine):
            return f"fine enough from n = {fine[0]}"
        n, finest = verdicts.columns[-1], verdicts.iloc[:, -1]
        if biased := list(finest.index[finest == REFINE]):
            return f"refine further: n = {n} still biases {_some(biased)}"
        if len(self.grids) < 3:
            return "unresolved: two grids that agree prove nothing; use three levels or more"
        doubtful = _some(list(finest.index[finest == UNRESOLVED]))
        return f"unresolved by these draws for {doubtful}: raise draws, or add a level"

    def plot(
        self, tolerance: float = _TOLERANCE, times: Any = None, **kwargs: Any
    ) -> PlotCollection:
        """Plot the errors of the means and sds against n, on log axes.

        Up to six quantities are shown, those with the largest errors. `tolerance` and `times` are
        as in `summary`, and `kwargs` as in `plot_path`.
        """
        return plot_refinement(self.summary(tolerance, times), tolerance, **kwargs)

    def total_variation(
        self,
        embedded: bool = False,
        *,
        factor: int = 4,
        pairs: int = 8,
        random_seed: int | np.random.Generator | None = 0,
    ) -> pd.DataFrame:
        """Estimate the distance from each level's law to that of its refinement.

        The distance is the integral of ``|p - q|``, from 0 to 2, over the level's nodes and the
        parameters. Each path on the grid needs a constant sigma. Nothing is sampled again.

        Parameters
        ----------
        embedded : bool
            Fill the level in with Brownian bridges and compare on all the fine nodes, in place of
            projecting the refinement on the level's nodes. Then ``lower`` equals ``upper``.
        factor : int
            The refinement splits each cell into so many. Of an error of order 1/n, the default
            shows three quarters.
        pairs : int
            The antithetic pairs of bridges for each draw. More narrow the bracket.
        random_seed : int or Generator, optional
            For the bridges.

        Returns
        -------
        DataFrame
            Indexed by n. ``lower`` and ``upper`` bracket the distance, each within about
            ``mcse``. ``verdict`` is "unresolved" unless ``lower`` exceeds both half of ``upper``
            and three errors. ``slope``, of the log distance against log n, is fitted to the
            resolved levels, and is NaN with fewer than three.
        """
        levels = list(zip(self.grids, self.idatas, strict=True))
        return total_variation(self.build, levels, embedded, factor, pairs, random_seed)

    def __repr__(self) -> str:
        failed = f", failed={list(self.failures)}" if self.failures else ""
        return f"RefinementStudy(n={[grid.n for grid in self.grids]}{failed})"

    def _unsound_levels(self) -> list[str]:
        return [str(n) for n, found in self.findings.items() if any(x.is_fatal for x in found)]

    def _model_times(self, times: Any) -> int | np.ndarray:
        if times is None:
            return _PATH_TIMES
        grid = self.grids[0]
        numbers = np.atleast_1d(grid.to_numbers(times))
        for number in numbers:
            if np.abs(grid.nodes - number).min() > grid.tolerance:
                raise ValueError(
                    f"time {grid.to_times(number)} is not a node of the coarsest grid. "
                    "Build it with Grid(..., include=times)."
                )
        return numbers


def refinement_study(
    build: Build,
    grid: Grid,
    levels: int = 4,
    executor: Executor | None = None,
    *,
    folder: Folder = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    **sample_kwargs: Any,
) -> RefinementStudy:
    """Sample a model on `grid` and on its refinements, to see what the grid does to the answer.

    Parameters
    ----------
    build : callable
        ``build(grid)`` returns the PyMC model on that grid.
    grid : Grid
        The coarsest grid.
    levels : int
        The number of grids. Each halves the cells of the last; a verdict needs three.
    executor : concurrent.futures.Executor, optional
        Runs the levels. By default they run here, one after another.
    folder : path, optional
        Each finished level is saved here, and a study that is run again resumes from them.
        Results of another model, other data or other settings are refused.
    random_seed : int or Generator, optional
        The same seed gives the same study on any executor. The levels are independent.
    progressbar : bool
        Whether to show progress.
    **sample_kwargs
        The keywords of ``ps.sample``; there are four chains by default. ``step`` is a step class,
        or a function of no arguments that is called inside each model. With ``nuts_sampler`` the
        levels are sampled by ``pm.sample``.

    Returns
    -------
    RefinementStudy
        A level that fails is left out, with a warning.
    """
    grids = nested_grids(grid, levels)
    runs = [Run(f"level{k}", level, sample_kwargs, (k,)) for k, level in enumerate(grids)]
    outcomes = run_all(build, runs, executor, folder, random_seed, progressbar)
    study = RefinementStudy(build, [], [])
    for level, outcome in zip(grids, outcomes, strict=True):
        if isinstance(outcome, Exception):
            study.failures[level.n] = outcome
        else:
            study.grids.append(level)
            study.idatas.append(outcome)
    if sample_kwargs.get("compute_convergence_checks", True):
        faults = [f"n = {n}: {f.message}" for n, found in study.findings.items() for f in found]
        if faults:
            warn("The draws of some levels may not represent the posterior", faults)
    return study


def _some(labels: Sequence[str]) -> str:
    return ", ".join(labels[:3]) + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")
