"""Mici's HMC with Gaussian splitting: exact rotations for N(0, I), and kicks for the weight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import mici
import numpy as np

from benchmarks.case import Case, Draws
from benchmarks.datasets import Array
from benchmarks.measure import Run
from benchmarks.samplers.chains import BLOCK, HAMILTONIAN, kernel_runs
from benchmarks.samplers.flat import Flat

QUARTER_TURN = np.pi / 2
"""The time in which the Gaussian's flow makes an independent draw."""
MAX_STEPS = 1024


def run(case: Case, form: str, seeds: Sequence[int], cap: float) -> Iterator[tuple[str, Run]]:
    """Run with trajectories that end at a U-turn, and with ones of about a quarter turn."""
    for variant, dynamic in {"dynamic": True, "quarter turns": False}.items():
        build = partial(_Kernel, case, form, dynamic)
        yield from kernel_runs(f"Mici, {form}, {variant}", build, seeds, cap)


@dataclass
class _State:
    point: mici.states.ChainState
    rng: np.random.Generator
    adaptation: dict[str, Any]


class _Kernel:
    length = HAMILTONIAN

    def __init__(self, case: Case, form: str, dynamic: bool) -> None:
        self._flat = flat = Flat(case, form)
        self._record, potential = flat.recorder(), flat.compile(flat.potential())

        def gradient_and_value(position: Array) -> tuple[Array, float]:
            gradient, value = potential(position)
            return gradient, float(value)

        system = mici.systems.GaussianEuclideanMetricSystem(
            lambda position: gradient_and_value(position)[1], grad_neg_log_dens=gradient_and_value
        )
        integrator = mici.integrators.LeapfrogIntegrator(system)
        self._dynamic, self._system = dynamic, system
        self._adapter = mici.adapters.DualAveragingStepSizeAdapter()
        self._move = (
            mici.transitions.MultinomialDynamicIntegrationTransition(system, integrator)
            if dynamic
            else mici.transitions.MetropolisRandomIntegrationTransition(system, integrator, (1, 2))
        )

    def start(self, seed: int) -> _State:
        point = mici.states.ChainState(pos=self._flat.start(seed), mom=None, dir=1)
        rng = np.random.Generator(np.random.SFC64(seed))
        point.mom = self._system.sample_momentum(point, rng)
        return _State(point, rng, self._adapter.initialize(point, self._move))

    def tune(self, state: _State) -> tuple[_State, Array]:
        steps = np.empty(BLOCK)
        for k in range(BLOCK):
            statistics = self._advance(state)
            self._adapter.update(state.adaptation, state.point, statistics, self._move)
            steps[k] = statistics["n_step"]
        return state, steps

    def draw(self, state: _State) -> tuple[_State, Array, Draws]:
        self._adapter.finalize(state.adaptation, state.point, self._move, state.rng)
        steps, positions = np.empty(BLOCK), []
        for k in range(BLOCK):
            steps[k] = self._advance(state)["n_step"]
            positions.append(state.point.pos)
        return state, steps, self._record(positions)

    def _advance(self, state: _State) -> dict[str, Any]:
        integrator = self._move.integrator
        # Tuning finds longer steps acceptable on average, but they stick in the tails.
        integrator.step_size = min(integrator.step_size, QUARTER_TURN / 2)
        if not self._dynamic:
            steps = min(round(QUARTER_TURN / integrator.step_size), MAX_STEPS)
            self._move.n_step_range = steps - steps // 3, steps + steps // 3 + 1
        state.point.mom = self._system.sample_momentum(state.point, state.rng)
        state.point, statistics = self._move.sample(state.point, state.rng)
        return statistics
