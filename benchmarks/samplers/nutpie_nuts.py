"""nutpie's NUTS, on PyTensor's numba code."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import nutpie
import xarray as xr

from benchmarks.case import Case
from benchmarks.clock import background_seconds
from benchmarks.measure import Run
from benchmarks.samplers.chains import NUTS, Chain, pooled_runs


def run(
    case: Case, form: str, seeds: Sequence[int], cap: float, draws: int = NUTS.draws
) -> Iterator[tuple[str, Run]]:
    """Run with diagonal adaptation, and with low-rank adaptation too if the form is small."""
    begun = time.process_time()
    compiled = nutpie.compile_pymc_model(
        case.peers[form](), var_names=case.variables, jitter_rvs=None if case.jitter else set()
    )
    setup = time.process_time() - begun
    adaptations = {"diag": f"nutpie, {form}"}
    if form in case.low_rank:
        adaptations["low_rank"] = f"nutpie, {form}, low rank"
    for adaptation, label in adaptations.items():
        chain = partial(_chain, compiled, case.variables, adaptation, draws)
        for result in pooled_runs(chain, seeds, cap, draws, setup):
            yield label, result


def _chain(
    compiled: Any, names: list[str], adaptation: str, draws: int, seed: int, cap: float
) -> Chain:
    begun = background_seconds()
    sampler = nutpie.sample(
        compiled,
        draws=draws,
        adaptation=adaptation,
        tune=NUTS.tune,
        chains=1,
        cores=1,
        seed=seed,
        progress_bar=False,
        blocking=False,
    )
    trace = _trace_by(sampler, begun + cap)
    seconds = background_seconds() - begun
    steps = trace["sample_stats"]["n_steps"].to_numpy().ravel()
    found = {name: trace.posterior[name].to_numpy()[0] for name in names} if steps.size else {}
    return Chain(found, steps, float(trace["warmup_sample_stats"]["n_steps"].sum()), seconds)


def _trace_by(sampler: Any, deadline: float) -> xr.DataTree:
    while background_seconds() < deadline:
        with suppress(TimeoutError):
            return sampler.wait(timeout=0.1)
    return sampler.abort()
