"""Timed runs of this library and of nutpie: two chains, one after the other, on one core."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import nutpie
import xarray as xr

import pymc_pathspace as ps
from benchmarks.measure import Run
from benchmarks.peers import PEERS
from benchmarks.problems import Problem

CHAINS = 2
DRAWS = 1000
PEER_TUNE = 500
MIN_DRAWS = 50
"""The fewest draws a chain from which a capped run is judged."""


def run_pathspace(problem: Problem, n: int, seeds: Sequence[int]) -> Iterator[Run]:
    """Run `ps.sample` at its default tuning, once for each seed."""
    for seed in seeds:
        watch, begun = _Stopwatch(), time.process_time()
        with problem.build(n):
            idata = ps.sample(
                DRAWS,
                chains=CHAINS,
                cores=1,
                progressbar=False,
                compute_convergence_checks=False,
                random_seed=seed,
                callback=watch,
            )
        total = time.process_time() - begun
        seconds = watch.cpu_seconds(idata.posterior.attrs["sampling_time"])
        draws = {name: idata.posterior[name].to_numpy() for name in ("x", *problem.parameters)}
        yield Run(draws, float(idata.sample_stats["n_steps"].sum()), seconds, total - seconds)


def run_nutpie(
    problem: Problem, n: int, form: str, seeds: Sequence[int], cap: float
) -> Iterator[Run]:
    """Run nutpie on one form of the peer, once for each seed, for at most `cap` CPU seconds.

    A capped run is charged for the draws that it keeps and for the same share of its tuning,
    so that its rate estimates that of a full run and the cap does not count against it.
    """
    names, begun = ["x", *problem.parameters], time.process_time()
    compiled = nutpie.compile_pymc_model(PEERS[problem.name].build(n, form), var_names=names)
    setup = time.process_time() - begun
    for seed in seeds:
        chains = [_nutpie_chain(compiled, CHAINS * seed + k, cap / CHAINS) for k in range(CHAINS)]
        kept = min(chain.steps.size for chain in chains)
        if kept < MIN_DRAWS:
            yield Run({}, np.nan, sum(chain.seconds for chain in chains), setup, capped=True)
            continue
        draws = {
            name: np.stack([chain.trace.posterior[name].to_numpy()[0, :kept] for chain in chains])
            for name in names
        }
        evaluations = sum(chain.steps[:kept].sum() for chain in chains)
        seconds = sum(chain.seconds_for(kept) for chain in chains)
        yield Run(draws, float(evaluations), seconds, setup, capped=kept < DRAWS)


class _Stopwatch:
    """A callback for `pm.sample` that finds how long the process waited for a core."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._waited = 0.0

    def __call__(self, **_: Any) -> None:
        lag = time.perf_counter() - time.process_time()
        if self._first is None:
            self._first = lag
        self._waited = lag - self._first

    def cpu_seconds(self, wall_seconds: float) -> float:
        """Remove the waiting from the phase's wall time, except any during the first step."""
        return wall_seconds - self._waited


class _Chain(NamedTuple):
    trace: xr.DataTree
    seconds: float

    @property
    def steps(self) -> np.ndarray:
        return self.trace["sample_stats"]["n_steps"].to_numpy().ravel()

    def seconds_for(self, kept: int) -> float:
        tuning = float(self.trace["warmup_sample_stats"]["n_steps"].sum())
        charged = self.steps[:kept].sum() + tuning * kept / DRAWS
        return float(self.seconds * charged / (self.steps.sum() + tuning))


def _nutpie_chain(compiled: Any, seed: int, cap: float) -> _Chain:
    begun = _background_seconds()
    sampler = nutpie.sample(
        compiled,
        draws=DRAWS,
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
