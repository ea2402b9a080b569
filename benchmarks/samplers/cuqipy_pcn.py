"""CUQIpy's preconditioned Crank-Nicolson sampler.

Its proposal preserves a Gaussian only if the mean is zero, as it is in a whitened form.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import cuqi
import numpy as np
from cuqi.experimental.mcmc import PCN

from benchmarks.case import Case, Draws
from benchmarks.datasets import Array
from benchmarks.measure import Run
from benchmarks.samplers.chains import BLOCK, DIFFUSIVE, kernel_runs
from benchmarks.samplers.flat import Flat

ACCEPTANCE = 0.3
TRANSITIONS = 5
"""For each stored draw."""


def run(case: Case, form: str, seeds: Sequence[int], cap: float) -> Iterator[tuple[str, Run]]:
    """Run step by step, since the progress bar of its own loop costs more than a step."""
    return kernel_runs(f"CUQIpy pCN, {form}", partial(_Kernel, case, form), seeds, cap)


class _Kernel:
    length = DIFFUSIVE

    def __init__(self, case: Case, form: str) -> None:
        self._flat = flat = Flat(case, form)
        self._record, log_weight = flat.recorder(), flat.compile(flat.log_weight)
        prior = cuqi.distribution.Normal(np.zeros(flat.centre.size), 1.0, name="z")
        likelihood = cuqi.likelihood.UserDefinedLikelihood(
            prior.dim, lambda z: float(log_weight(np.asarray(z))), geometry=prior.geometry
        )
        self._posterior = cuqi.distribution.Posterior(likelihood, prior)

    def start(self, seed: int) -> PCN:
        np.random.seed(seed)  # noqa: NPY002  CUQIpy draws from the global generator.
        sampler = PCN(self._posterior, scale=0.3, initial_point=self._flat.start(seed))
        sampler.initialize()
        sampler.star_acc = ACCEPTANCE
        return sampler

    def tune(self, sampler: PCN) -> tuple[PCN, Array]:
        count, history = BLOCK * TRANSITIONS, sampler._acc
        history.extend(sampler.step() for _ in range(count))
        sampler.tune(count, len(history) // count - 1)
        return sampler, np.full(BLOCK, TRANSITIONS)

    def draw(self, sampler: PCN) -> tuple[PCN, Array, Draws]:
        positions = []
        for _ in range(BLOCK):
            for _ in range(TRANSITIONS):
                sampler.step()
            positions.append(np.asarray(sampler.current_point))
        return sampler, np.full(BLOCK, TRANSITIONS), self._record(positions)
