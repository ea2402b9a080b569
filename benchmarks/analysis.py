"""What each analysis call costs."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import xarray as xr

import pymc_pathspace as ps
from benchmarks import catalogue
from benchmarks.clock import timed
from benchmarks.comparison import Options, Rows
from benchmarks.measure import CHAINS

PROCESS = "Diffusion"
FEWEST_DRAWS = 100
"""What `log_evidence` asks of a chain."""
DRAW_LIMITS = FEWEST_DRAWS, 500
RUNGS = 2
FORECAST_TIMES = np.linspace(0.9, 1.1, 50) * catalogue.HORIZON


def analysis(options: Options) -> Rows:
    """CPU time of each analysis call on a diffusion, with that of ps.sample for comparison.

    Each call is made twice: "CPU s" is the second, and "set-up s" what the first took beyond it.
    The calls that sample are charged for their tuning too. The two studies run on n / 2 and n,
    and tempering on two rungs.
    """
    with warnings.catch_warnings():
        # Runs this short are not meant to converge.
        warnings.simplefilter("ignore", ps.PathSamplingWarning)
        for n in options.n or catalogue.SIZES:
            settings = catalogue.short_run(n, DRAW_LIMITS, options.draws) | {"chains": CHAINS}
            for name, call in _calls(n, settings).items():
                _, first = timed(call)
                result, seconds = timed(call)
                runs = _runs(result)
                draws = CHAINS * settings["draws"] * max(len(runs), 1)
                evaluations = sum(float(run.sample_stats["n_steps"].sum()) for run in runs)
                yield {
                    "call": name,
                    "n": n,
                    "draws": draws,
                    "CPU s": seconds,
                    "us/draw": 1e6 * seconds / draws,
                    "us/eval": 1e6 * seconds / evaluations if runs else np.nan,
                    "set-up s": max(first - seconds, 0.0),
                }


def _calls(n: int, settings: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    model, coarse = _build(catalogue.grid(n)), catalogue.grid(max(n // 2, 1))
    idata = ps.sample(model=model, **settings)
    return {
        "sample": partial(ps.sample, model=model, **settings),
        "summary": partial(ps.summary, idata),
        "check": partial(ps.check, idata),
        "plot_path": partial(_render, ps.plot_path, idata),
        "plot_path_ess": partial(_render, ps.plot_path_ess, idata),
        "conditional": partial(_forecast, n, idata),
        "log_evidence": partial(ps.log_evidence, idata, model),
        "refinement_study": partial(_refine, coarse, settings),
        "compare_samplers": partial(_compare, coarse, settings),
        "sample_tempered": partial(ps.sample_tempered, model=model, max_rungs=RUNGS, **settings),
    }


def _runs(result: Any) -> list[xr.DataTree]:
    """Return the results of sampling that a call made."""
    if isinstance(result, xr.DataTree):
        return [result] if "sample_stats" in result else []
    return result if isinstance(result, list) else []


def _build(grid: ps.Grid) -> pm.Model:
    return catalogue.observed(PROCESS, grid)[0]


def _render(plot: Callable[..., Any], idata: xr.DataTree) -> None:
    plot(idata, "x", backend="matplotlib")
    plt.savefig(io.BytesIO(), format="png")
    plt.close()


def _forecast(n: int, idata: xr.DataTree) -> xr.DataTree:
    model, process = catalogue.observed(PROCESS, catalogue.grid(n))
    with model:
        process.conditional("future", FORECAST_TIMES)
        return pm.sample_posterior_predictive(
            idata, var_names=["future"], progressbar=False, random_seed=1
        )


def _refine(grid: ps.Grid, settings: dict[str, Any]) -> list[xr.DataTree]:
    study = ps.refinement_study(_build, grid, levels=2, **settings)
    study.summary()
    return study.idatas


def _compare(grid: ps.Grid, settings: dict[str, Any]) -> list[xr.DataTree]:
    study = ps.compare_samplers(_build, grid, [ps.PathHMC], levels=2, seeds=1, **settings)
    study.summary()
    return list(study.idatas.values())
