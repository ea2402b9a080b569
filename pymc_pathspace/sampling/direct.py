"""Run one of our steps on a whole model, without `pm.sample`'s loop.

That loop returns to Python for each draw, and with several cores sends each draw through a pipe,
which takes longer than making it. Here the kernel writes many draws at a time straight into the
result, and chains run in threads, which start at once on any system. The seeds and the transitions
are the same.
"""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from copy import copy
from threading import Event
from typing import Any

import numpy as np
import xarray as xr
from pymc.blocking import PointType
from pymc.initial_point import make_initial_point_fns_per_chain
from pymc.progress_bar import MCMCProgressBarManager
from pymc.util import get_random_generator

from pymc_pathspace.graph.native import raise_interrupt
from pymc_pathspace.graph.recorder import SnapshotRecorder
from pymc_pathspace.numerics.moves import LOG_WIDTH, Outcome
from pymc_pathspace.numerics.starting import Common
from pymc_pathspace.numerics.threads import STOP, heed_stop
from pymc_pathspace.sampling.base import PathStep
from pymc_pathspace.sampling.result import Draws, allocate, assemble

_log = logging.getLogger("pymc")
#: The seconds between looks at the progress and at Ctrl-C.
_PATIENCE = 0.1
#: The keywords of `pm.sample` that a direct run honours. Any other is left to PyMC's loop.
_KEYWORDS = {
    *("tune", "cores", "random_seed", "initvals", "idata_kwargs", "backend", "compile_kwargs"),
    *("progressbar", "progressbar_theme", "quiet", "mp_ctx"),
}


class Run:
    """The chains of one call, and how far each has come.

    Attributes
    ----------
    draws : dict of ndarray
        Room for each variable, by chain and draw.
    """

    def __init__(
        self, step: PathStep, draws: Draws, tune: int, cores: int, seed: Any, initvals: Any
    ) -> None:
        self.step, self.draws, self.tune, self.cores = step, draws, tune, cores
        self.chains, self.length = next(iter(draws.values())).shape[:2]
        self._rngs = get_random_generator(seed).spawn(self.chains)
        starts = make_initial_point_fns_per_chain(
            model=step.model, overrides=initvals, jitter_rvs=set(), chains=self.chains
        )
        self._starts: list[PointType] = [
            start(rng.integers(2**30)) for start, rng in zip(starts, self._rngs, strict=True)
        ]
        step.follow_data(self._starts[0])
        variables = [step.model[name] for name in draws]
        self.recorder = SnapshotRecorder(step.model, step.posterior, variables, step.mode)
        #: For each chain and draw, tuning included: the kernel's log; the step size and modes met.
        self._logs = np.zeros((self.chains, tune + self.length, LOG_WIDTH))
        self._notes = np.zeros((*self._logs.shape[:2], 2))
        self._done = np.zeros(self.chains, np.int64)
        self._advice: list[str] = []
        self._common = Common.of_siblings(self._rngs[0])

    def chain(self, number: int, step: PathStep, recorder: SnapshotRecorder) -> Iterator[None]:
        """Run one chain, pausing now and then. No other may use the step or recorder meanwhile."""
        point, log = self._starts[number], self._logs[number]
        step.setup_chain(self._rngs[number], self.tune, self.length)
        chain, paused = step.start(point, self._common), time.monotonic()
        for i in range(self.tune):
            log[i, :-2], self._notes[number, i, 0] = chain.warm_up(self.tune), chain.angle
            raise_interrupt()
            self._done[number] = i + 1
            if time.monotonic() > paused + _PATIENCE:
                yield
                paused = time.monotonic()
        step.stop_tuning()
        self._notes[number, self.tune :] = chain.angle, chain.progress.modes
        rows = {name: array[number] for name, array in self.draws.items()}
        sink, count = recorder.sink(chain.target, chain.snapshot, rows), 1
        while len(block := log[self._done[number] :][:count]):
            begun = time.monotonic()
            if chain.draw_into(sink, block) < len(block):
                recorder.explain_failure()
            raise_interrupt()
            self._done[number] += len(block)
            count = min(8 * count, 1 + int(count * _PATIENCE / (time.monotonic() - begun + 1e-9)))
            yield
        failures = log[self.tune :, Outcome._fields.index("nonfinite")]
        self._advice += step.advice(failed=failures.any()).values()

    def _in_turn(self) -> Iterator[None]:
        for number in range(self.chains):
            yield from self.chain(number, self.step, self.recorder)

    def _in_parallel(self) -> Iterator[None]:
        def work(number: int) -> None:
            for _ in self.chain(number, copy(self.step), copy(self.recorder)):
                heed_stop()

        stop = Event()
        pool = ThreadPoolExecutor(self.cores, "pathspace", STOP.set, (stop,))
        try:
            pending = {pool.submit(work, number) for number in range(self.chains)}
            while pending:
                finished, pending = wait(pending, _PATIENCE, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                yield
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop.set()
            pool.shutdown()

    def complete(self, **bar_options: Any) -> None:
        """Run every chain, or as much as comes before Ctrl-C."""
        bar = MCMCProgressBarManager(self.step, self.chains, self.length, self.tune, **bar_options)
        shown = np.zeros_like(self._done)
        pauses: Any = self._in_parallel() if self.cores > 1 else self._in_turn()
        with bar, suppress(KeyboardInterrupt), closing(pauses):
            for _ in pauses:
                if bar_options["progressbar"]:
                    done = self._done.copy()
                    for number in np.flatnonzero(done > shown).tolist():
                        self._show(bar, number, range(shown[number], done[number]))
                    shown = done
        for message in dict.fromkeys(self._advice):
            _log.warning(message)

    def _show(self, bar: MCMCProgressBarManager, number: int, draws: range) -> None:
        last, total = draws[-1], self.tune + self.length
        stats = [self.step.stats(self._logs[number, last], *self._notes[number, last])]
        for draw in draws:
            bar.update(number, False, draw, draw < self.tune, stats)
        if last + 1 == total and (not bar.combined_progress or self._done.min() == total):
            bar.update(number, True, last, False, stats)

    def kept(self) -> tuple[Draws, Draws]:
        """The draws and their statistics: after Ctrl-C, the chains and length that keep most."""
        lengths = self._done - self.tune
        length = max(lengths, key=lambda own: own * np.sum(lengths >= own))
        if length <= 0:
            raise KeyboardInterrupt("Sampling was stopped before any chain had finished tuning.")
        chains = slice(None) if min(lengths) >= length else np.flatnonzero(lengths >= length)
        after = chains, slice(self.tune, self.tune + length)
        log, notes = (np.moveaxis(table[after], -1, 0) for table in (self._logs, self._notes))
        stats = self.step.stats(log, *notes)
        types = self.step.stats_dtypes_shapes
        return (
            {name: array[chains, :length] for name, array in self.draws.items()},
            {name: np.array(array, types[name][0], order="C") for name, array in stats.items()},
        )


def sample_directly(
    step: PathStep,
    variables: list[Any],
    draws: int,
    chains: int,
    cores: int,
    options: dict[str, Any],
) -> xr.DataTree | None:
    """The result for some keywords of `pm.sample`, or None if it takes PyMC's loop."""
    if step.vars != step.model.value_vars or not set(options) <= _KEYWORDS:
        return None
    if cores > 1 and not step.posterior.function.suits_threads:
        return None
    tune = step.default_tune_steps if options.get("tune") is None else options["tune"]
    room = allocate(variables, chains, draws)
    run = Run(step, room, tune, cores, options.get("random_seed"), options.get("initvals"))
    recording = run.recorder.function
    if recording.needs_python or (cores > 1 and not recording.suits_threads):
        return None
    quiet, begun = options.get("quiet", False), time.time()
    if not quiet:
        names = ", ".join(variable.name for variable in step.model.free_RVs)
        _log.info(f"{type(step).__name__}: [{names}], {chains} chains, {cores} at a time")
    bar = not quiet and options.get("progressbar", True)
    run.complete(progressbar=bar, progressbar_theme=options.get("progressbar_theme"))
    attrs = {"sampling_time": time.time() - begun, "tuning_steps": tune}
    return assemble(step.model, *run.kept(), attrs, options.get("idata_kwargs") or {})
