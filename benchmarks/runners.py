"""Timed runs of this library: two chains, one after the other, on one core."""

import gc
import time
from collections.abc import Iterator, Sequence
from typing import Any

import pymc as pm
import xarray as xr

import pymc_pathspace as ps
from benchmarks.case import Case
from benchmarks.measure import CHAINS, DRAWS, Run


def run_pathspace(case: Case, seeds: Sequence[int], draws: int = DRAWS) -> Iterator[Run]:
    """Run `ps.sample` at its default tuning, once for each seed."""
    begun = time.process_time()
    model = case.model()
    step = warm_step(model, case.variables)
    setup = time.process_time() - begun
    for seed in seeds:
        gc.collect()  # A result holds cycles, so the one before would still take up memory.
        begun, wall = time.process_time(), time.perf_counter()
        idata = sample(model, draws, step=step, var_names=case.variables, random_seed=seed)
        total = time.process_time() - begun
        # The phase's time is by the wall clock, so any waiting for a core is taken out.
        seconds = idata.posterior.attrs["sampling_time"] * total / (time.perf_counter() - wall)
        found = {name: idata.posterior[name].to_numpy() for name in case.variables}
        evaluations = float(idata.sample_stats["n_steps"].sum())
        del idata
        yield Run(found, evaluations, seconds, setup + total - seconds)


def warm_step(model: pm.Model, names: Sequence[str]) -> ps.PathHMC:
    """Return the default step after a short run, which compiles or loads its kernels.

    A step forgets each chain, so every later chain fits its own reference and tunes afresh.
    """
    step = ps.PathHMC(model=model)
    sample(model, 2, tune=30, chains=1, step=step, var_names=names, random_seed=0)
    return step


def sample(model: pm.Model, draws: int = DRAWS, **options: Any) -> xr.DataTree:
    """Call `ps.sample` with no progress bar, by default on one core and with no checks."""
    defaults = {"chains": CHAINS, "cores": 1, "compute_convergence_checks": False}
    return ps.sample(draws, model=model, progressbar=False, **defaults | options)
