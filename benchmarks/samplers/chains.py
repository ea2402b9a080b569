"""The peers' chains: two, one after the other, on one core, under a time cap.

A capped run is charged for the draws that it keeps and for the same share of its tuning, so that
its rate estimates that of a full run and the cap does not count against it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.case import Draws
from benchmarks.datasets import Array
from benchmarks.measure import CHAINS, DRAWS, Run

BLOCK = 10
"""The draws that a `Kernel` makes between two looks at the clock."""
MIN_DRAWS = 50
"""The fewest draws a chain from which a capped run is judged."""


class Length(NamedTuple):
    """The tuning draws and the kept draws of a chain."""

    tune: int
    draws: int


NUTS = Length(500, DRAWS)
#: A sampler that tunes nothing but its step size needs less time for that.
HAMILTONIAN = Length(100, DRAWS)
#: One that takes a single step a transition also needs more draws to be judged.
DIFFUSIVE = Length(200, 4 * DRAWS)


class Chain(NamedTuple):
    """The draws of a chain, the evaluations for each and for all tuning, and its CPU time."""

    draws: Draws
    steps: Array
    tuning_steps: float
    seconds: float

    def seconds_for(self, kept: int, planned: int) -> float:
        """Return the time of the first `kept` draws, and of their share of the tuning."""
        charged = self.steps[:kept].sum() + self.tuning_steps * kept / planned
        return float(self.seconds * charged / (self.steps.sum() + self.tuning_steps))


def pooled_runs(
    chain: Callable[[int, float], Chain], seeds: Sequence[int], cap: float, draws: int, setup: float
) -> Iterator[Run]:
    """Make a run of ``chain(seed, cap)`` for each seed; `draws` is the length of a full chain."""
    for seed in seeds:
        chains = [chain(CHAINS * seed + k, cap / CHAINS) for k in range(CHAINS)]
        kept = min(each.steps.size for each in chains)
        if kept < MIN_DRAWS:
            yield Run({}, np.nan, sum(each.seconds for each in chains), setup, capped=True)
            continue
        found = {
            name: np.stack([each.draws[name][:kept] for each in chains]) for name in chains[0].draws
        }
        evaluations = sum(each.steps[:kept].sum() for each in chains)
        seconds = sum(each.seconds_for(kept, draws) for each in chains)
        yield Run(found, float(evaluations), seconds, setup, capped=kept < draws)


class Kernel(Protocol):
    """A sampler that advances by `BLOCK` draws at a time, and counts the evaluations of each."""

    length: Length

    def start(self, seed: int) -> Any:
        """Return the state of a new chain."""

    def tune(self, state: Any) -> tuple[Any, Array]:
        """Return the next state, and the evaluations."""

    def draw(self, state: Any) -> tuple[Any, Array, Draws]:
        """Return the next state, the evaluations and the monitored variables."""


def kernel_runs(
    label: str, build: Callable[[], Kernel], seeds: Sequence[int], cap: float
) -> Iterator[tuple[str, Run]]:
    """Build a kernel, use each part of it once so that it compiles, and time it for each seed."""
    begun = time.process_time()
    kernel = build()
    _chain(kernel, Length(BLOCK, BLOCK), 0, np.inf)
    setup = time.process_time() - begun

    def chain(seed: int, cap: float) -> Chain:
        return _chain(kernel, kernel.length, seed, cap)

    for run in pooled_runs(chain, seeds, cap, kernel.length.draws, setup):
        yield label, run


def _chain(kernel: Kernel, length: Length, seed: int, cap: float) -> Chain:
    begun = time.process_time()
    state, tuning_steps, steps, blocks = kernel.start(seed), 0.0, [np.empty(0)], []
    for done in range(0, sum(length), BLOCK):
        if time.process_time() - begun > cap:
            break
        if done < length.tune:
            state, spent = kernel.tune(state)
            tuning_steps += np.asarray(spent).sum()
        else:
            state, spent, block = kernel.draw(state)
            steps.append(np.asarray(spent))
            blocks.append(block)
    seconds, names = time.process_time() - begun, blocks[0] if blocks else ()
    draws = {name: np.concatenate([block[name] for block in blocks]) for name in names}
    return Chain(draws, np.concatenate(steps), tuning_steps, seconds)
