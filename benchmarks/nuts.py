"""Timed runs of nutpie: two chains, one after the other, on one core, under a time cap."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import nutpie
import xarray as xr

from benchmarks.case import Case
from benchmarks.measure import CHAINS, DRAWS, Run

PEER_TUNE = 500
MIN_DRAWS = 50
"""The fewest draws a chain from which a capped run is judged."""


def run_nutpie(
    case: Case, form: str, seeds: Sequence[int], cap: float, draws: int = DRAWS
) -> Iterator[tuple[str, Run]]:
    """Run nutpie on one form, for at most `cap` CPU seconds for each seed and adaptation.

    A capped run is charged for the draws that it keeps and for the same share of its tuning,
    so that its rate estimates that of a full run and the cap does not count against it.

    Yields
    ------
    str, Run
        The name of the sampler, and its run.
    """
    begun = time.process_time()
    compiled = nutpie.compile_pymc_model(
        case.peers[form](), var_names=case.variables, jitter_rvs=None if case.jitter else set()
    )
    setup = time.process_time() - begun
    adaptations = {"diag": f"nutpie, {form}"}
    if form in case.low_rank:
        adaptations["low_rank"] = f"nutpie, {form}, low rank"
    for adaptation, sampler in adaptations.items():
        for seed in seeds:
            chains = [
                _nutpie_chain(compiled, adaptation, draws, CHAINS * seed + k, cap / CHAINS)
                for k in range(CHAINS)
            ]
            yield sampler, _pooled(chains, case.variables, draws, setup)


def _pooled(chains: list["_Chain"], names: list[str], draws: int, setup: float) -> Run:
    kept = min(chain.steps.size for chain in chains)
    if kept < MIN_DRAWS:
        return Run({}, np.nan, sum(chain.seconds for chain in chains), setup, capped=True)
    found = {
        name: np.stack([chain.trace.posterior[name].to_numpy()[0, :kept] for chain in chains])
        for name in names
    }
    evaluations = sum(chain.steps[:kept].sum() for chain in chains)
    seconds = sum(chain.seconds_for(kept, draws) for chain in chains)
    return Run(found, float(evaluations), seconds, setup, capped=kept < draws)


class _Chain(NamedTuple):
    trace: xr.DataTree
    seconds: float

    @property
    def steps(self) -> np.ndarray:
        return self.trace["sample_stats"]["n_steps"].to_numpy().ravel()

    def seconds_for(self, kept: int, draws: int) -> float:
        tuning = float(self.trace["warmup_sample_stats"]["n_steps"].sum())
        charged = self.steps[:kept].sum() + tuning * kept / draws
        return float(self.seconds * charged / (self.steps.sum() + tuning))


def _nutpie_chain(compiled: Any, adaptation: str, draws: int, seed: int, cap: float) -> _Chain:
    begun = _background_seconds()
    sampler = nutpie.sample(
        compiled,
        draws=draws,
        adaptation=adaptation,
        tune=PEER_TUNE,
        chains=1,
        cores=1,
        seed=seed,
        progress_bar=False,
        blocking=False,
    )
    while _background_seconds() - begun < cap:
        with suppress(TimeoutError):
            return _Chain(sampler.wait(timeout=0.1), _background_seconds() - begun)
    return _Chain(sampler.abort(), _background_seconds() - begun)


def _background_seconds() -> float:
    """Return the CPU time of nutpie's threads; this one only waits and converts the trace."""
    return time.process_time() - time.thread_time()
