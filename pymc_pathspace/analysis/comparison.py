"""Compare the efficiency of samplers on one model, as its grid is refined."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from pymc_pathspace.analysis.quantities import moments, shared_quantities
from pymc_pathspace.analysis.runs import Build, Folder, Run, nested_grids, run_all
from pymc_pathspace.analysis.study_plots import plot_comparison
from pymc_pathspace.diagnostics.mixing import ess, r_hat
from pymc_pathspace.diagnostics.results import read_stat
from pymc_pathspace.grid import Grid

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

Sampler = str | Callable[[], Any] | Mapping[str, Any]
Key = tuple[str, int, int]

_NUTS_SAMPLERS = {"nuts": "pymc"} | {name: name for name in ("nutpie", "numpyro", "blackjax")}
_MEASURES = ["acceptance", "ess", "ess_per_evaluation", "ess_per_second"]
_PATH_TIMES = 15
# The chance that a correct sampler is flagged on one grid, shared between all quantities.
_FALSE_ALARM = 1e-3


@dataclass(frozen=True, repr=False, eq=False)
class SamplerComparison:
    """The result of `compare_samplers`.

    Attributes
    ----------
    table : DataFrame
        A row for each run: ``sampler``, ``n``, ``seed``, ``acceptance``, ``ess``, ``r_hat``,
        ``evaluations``, ``seconds``, ``ess_per_evaluation``, ``ess_per_second`` and ``disagrees``.
    idatas : dict
        The result of each finished run, by ``(sampler, n, seed)``.
    failures : dict
        The exception that ended each other run, by the same key.
    """

    table: pd.DataFrame
    idatas: dict[Key, xr.DataTree]
    failures: dict[Key, Exception]

    def summary(self) -> pd.DataFrame:
        """Average over the seeds.

        Returns
        -------
        DataFrame
            Indexed by ``(sampler, n)``: each measure with its standard error (``_se``), the highest
            ``r_hat``, and ``disagrees``, which is true if a mean or sd differs by more than Monte
            Carlo error from that of the sampler with the most effective draws on that grid.
        """
        groups = self.table.groupby(["sampler", "n"], sort=False)
        columns = {
            name + suffix: (name, statistic)
            for name in _MEASURES
            for suffix, statistic in (("", "mean"), ("_se", "sem"))
        }
        return groups.agg(**columns, r_hat=("r_hat", "max"), disagrees=("disagrees", "any"))

    def plot(self, **kwargs: Any) -> PlotCollection:
        """Plot acceptance, ESS per evaluation and ESS per second against n.

        Bars are one standard error, and a ring marks a posterior that disagrees. `kwargs` are as
        in `plot_path`.
        """
        return plot_comparison(self.summary(), **kwargs)

    def __repr__(self) -> str:
        return f"SamplerComparison of {len(self.idatas)} runs\n{self.summary()}"


def compare_samplers(
    build: Build,
    grid: Grid,
    samplers: Mapping[str, Sampler] | Iterable[Sampler],
    levels: int = 4,
    executor: Executor | None = None,
    *,
    seeds: int = 3,
    folder: Folder = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    **sample_kwargs: Any,
) -> SamplerComparison:
    """Run several samplers on one model, on `grid` and its refinements.

    The arguments that are not listed here are those of `refinement_study`.

    Parameters
    ----------
    samplers : mapping or list
        The samplers by name; in a list they name themselves. Each is a step class (``ps.PCN``,
        ``pm.Metropolis``), a function of no arguments that makes a step inside the model, one of
        "nuts", "nutpie", "numpyro" and "blackjax", or a dict of keywords for ``ps.sample``.
    seeds : int
        The number of independent runs of each sampler on each grid.
    **sample_kwargs
        Keywords for every run. ``cores`` is 1 by default, so that seconds are comparable.

    Returns
    -------
    SamplerComparison
        Its ESS is the lowest bulk or tail ESS over the parameters and the paths at 15 times.
        Evaluations are those of the kept draws. Seconds include tuning, and not compiling.
    """
    if seeds < 1:
        raise ValueError(f"seeds must be at least 1, not {seeds}.")
    runs = {}
    plan = product(_named(samplers).items(), enumerate(nested_grids(grid, levels)), range(seeds))
    for (name, sampler), (k, level), seed in plan:
        settings = {"cores": 1, **sample_kwargs, **_settings(sampler)}
        # Streams follow the name, so that adding a sampler leaves the other runs as they were.
        stream = (zlib.crc32(name.encode()), k, seed)
        label = f"{quote(name, safe=' ')}-level{k}-seed{seed}"
        runs[name, level.n, seed] = Run(label, level, settings, stream, warm_up=True)
    results = run_all(build, list(runs.values()), executor, folder, random_seed, progressbar)
    outcomes = dict(zip(runs, results, strict=True))
    idatas = {key: result for key, result in outcomes.items() if isinstance(result, xr.DataTree)}
    failures = {key: error for key, error in outcomes.items() if isinstance(error, Exception)}
    return SamplerComparison(tabulate(idatas), idatas, failures)


def tabulate(idatas: Mapping[Key, xr.DataTree]) -> pd.DataFrame:
    """Return a row of measures for each run."""
    rows = {}
    for n in {key[1] for key in idatas}:
        keys = [key for key in idatas if key[1] == n]
        _, draws = shared_quantities([idatas[key] for key in keys], _PATH_TIMES)
        level = dict(zip(keys, draws, strict=True))
        pooled = {
            name: np.concatenate([level[key] for key in keys if key[0] == name], axis=1)
            for name in dict.fromkeys(key[0] for key in keys)
        }
        flags = _disagreements(pooled)
        for key in keys:
            rows[key] = _measure(idatas[key], level[key]) | {"disagrees": flags[key[0]]}
    index = pd.MultiIndex.from_tuples(list(idatas), names=["sampler", "n", "seed"])
    return pd.DataFrame([rows[key] for key in idatas], index).reset_index()


def _named(samplers: Mapping[str, Sampler] | Iterable[Sampler]) -> dict[str, Sampler]:
    if isinstance(samplers, Mapping):
        named = {str(name): sampler for name, sampler in samplers.items()}
    else:
        listed = [samplers] if isinstance(samplers, str) else list(samplers)
        named = {s if isinstance(s, str) else getattr(s, "__name__", ""): s for s in listed}
        if len(named) < len(listed) or {"", "<lambda>"} & set(named):
            raise ValueError("Give the samplers distinct names, as in {'pCN': ps.PCN, ...}.")
    if not named:
        raise ValueError("samplers is empty. Pass, for example, [ps.PCN, ps.PathHMC, 'nutpie'].")
    return named


def _settings(sampler: Sampler) -> Mapping[str, Any]:
    if not isinstance(sampler, str):
        return sampler if isinstance(sampler, Mapping) else {"step": sampler}
    if sampler.lower() not in _NUTS_SAMPLERS:
        raise ValueError(
            f"Unknown sampler {sampler!r}. Use one of {list(_NUTS_SAMPLERS)}, or a step class "
            "such as ps.PCN or pm.Metropolis."
        )
    return {"nuts_sampler": _NUTS_SAMPLERS[sampler.lower()]}


def _measure(idata: xr.DataTree, draws: np.ndarray) -> dict[str, Any]:
    posterior = idata["posterior"]
    acceptance, steps = read_stat(idata, "acceptance_rate"), read_stat(idata, "n_steps")
    evaluations = idata.attrs.get("uncounted_evaluations", 0) * np.prod(draws.shape[1:])
    evaluations += 0 if steps is None else steps.sum()
    seconds = posterior.attrs.get("sampling_time", np.nan)
    lowest = _lowest_ess(draws)
    return {
        "acceptance": np.nan if acceptance is None else acceptance.mean(),
        "ess": lowest,
        "r_hat": np.fmax.reduce(r_hat(draws), initial=np.nan),
        "evaluations": evaluations or np.nan,
        "seconds": seconds,
        "ess_per_evaluation": lowest / (evaluations or np.nan),
        "ess_per_second": lowest / seconds,
    }


def _lowest_ess(draws: np.ndarray) -> float:
    # ArviZ gives a chain that never moved its full length.
    if not len(draws) or not np.ptp(draws, axis=(1, 2)).all():
        return 0.0
    return float(np.fmin(ess(draws), ess(draws, "tail")).min())


def _disagreements(pooled: Mapping[str, np.ndarray]) -> dict[str, bool]:
    """Flag each sampler whose means or sds differ from those of the best one."""
    sizes = {name: _lowest_ess(draws) for name, draws in pooled.items()}
    reference, reference_errors = moments(pooled[max(sizes, key=sizes.__getitem__)])
    flags = {}
    for name, draws in pooled.items():
        values, errors = moments(draws)
        # Student's t, because the MCSE of a slow chain is itself uncertain.
        limit = -stdtrit(max(sizes[name] / 4, 10), _FALSE_ALARM / 2 / max(values.size, 1))
        flags[name] = bool(
            (abs(values - reference) > limit * np.hypot(errors, reference_errors)).any()
        )
    return flags
