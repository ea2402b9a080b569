"""What a draw costs through each way of sampling."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pymc as pm
import xarray as xr

import pymc_pathspace as ps
from benchmarks import catalogue
from benchmarks.clock import background_seconds, timed
from benchmarks.comparison import Options, Rows

WITH_A_STEP = {"ps.sample": ps.sample, "pm.sample(step)": pm.sample}
#: The process that meets every step. The others meet the default.
EVERY_STEP = "Diffusion"
DRAW_LIMITS = 20, 4000
MOST_KEPT = 100_000
"""On a finer grid the result holds only the parameter and the observed nodes."""
TREE_DEPTH = 3
FEW = 2


def interfaces(options: Options) -> Rows:
    """CPU time of one chain, for each process and step through each interface.

    With a step, a draw's cost is the difference between a long run and a short one with the same
    seed. The rest of the short run is "tuning s", and "set-up s" builds the step and compiles.
    Plain pm.sample runs nutpie, here with at most 7 evaluations a draw, and compiles in each call.
    Tuning is cut short on fine grids, so only the cost of an evaluation compares across rows.
    """
    for name in catalogue.PROCESSES:
        for n in options.n or catalogue.SIZES:
            model, _ = catalogue.observed(name, catalogue.grid(n))
            settings = catalogue.short_run(n, DRAW_LIMITS, options.draws) | {
                "model": model,
                "chains": 1,
                "compute_convergence_checks": False,
                "var_names": ["s", "seen"] if n > MOST_KEPT else None,
            }
            row = {"process": name, "n": n}
            for kind in (ps.PathHMC, ps.SPDELangevin, ps.PCN)[: None if name == EVERY_STEP else 1]:
                step, building = timed(kind, model=model)
                for interface, sample in WITH_A_STEP.items():
                    costs = _with_a_step(partial(sample, step=step, **settings), building)
                    yield row | {"step": kind.__name__, "interface": interface} | costs
            yield row | {"step": "NUTS", "interface": "pm.sample()"} | _plain(settings)


def _with_a_step(sample: Callable[..., xr.DataTree], building: float) -> dict[str, float]:
    _, first = timed(sample, draws=FEW)
    short, tuning = timed(sample, draws=FEW)
    long, whole = timed(sample)
    steps = long.sample_stats["n_steps"].to_numpy().ravel()[short.posterior.sizes["draw"] :]
    costs = _costs(whole - tuning, steps.size, steps.sum())
    return costs | {"tuning s": tuning, "set-up s": building + max(first - tuning, 0.0)}


def _plain(settings: dict[str, Any]) -> dict[str, float]:
    draws, begun = settings["draws"] // 4, background_seconds()
    plain = {"draws": draws, "tune": draws, "discard_tuned_samples": False}
    idata, whole = timed(pm.sample, nuts={"max_treedepth": TREE_DEPTH}, **settings | plain)
    seconds = background_seconds() - begun
    steps = sum(idata[group]["n_steps"].sum() for group in ("warmup_sample_stats", "sample_stats"))
    return _costs(seconds, 2 * draws, steps) | {"set-up s": whole - seconds}


def _costs(seconds: float, draws: int, evaluations: Any) -> dict[str, float]:
    return {
        "us/draw": 1e6 * seconds / draws,
        "evals/draw": float(evaluations) / draws,
        "us/eval": 1e6 * seconds / float(evaluations),
    }
