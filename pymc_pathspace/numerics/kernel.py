"""The Markov transition, for a potential Phi on top of N(0, I).

One step kicks the velocity with the gradient of Phi, rotates position and velocity through an
angle, which solves the Gaussian part exactly, and kicks again. With kicks of tan(angle / 2):

- several steps are Hilbert-space HMC (Beskos, Pinski, Sanz-Serna and Stuart, 2011);
- one step is the preconditioned Crank-Nicolson step of the Langevin SPDE;
- one step without kicks is pCN (Cotter, Roberts, Stuart and White, 2013).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import typeof

from pymc_pathspace.numerics.binding import compiled, invoke
from pymc_pathspace.numerics.frame import Frame, add_multiple, copy, inner, place, pull_back
from pymc_pathspace.numerics.normals import Bits, fill_normal, uniform
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Reference, Target

#: A share of the trajectories take shorter steps, which get into stiff tails and out again.
_SHORT, _SHORT_SHARE = 0.4, 0.2
#: A trajectory ends at this energy error. If its steps were the short ones, it is a divergence:
#: it met a region that the chain has no means to explore.
DIVERGENCE = 1000.0
MAX_STEPS = 256


class Model(NamedTuple):
    """A compiled model: its address, and tables for the energy alone and for a snapshot too."""

    address: int
    brief_table: int
    full_table: int
    position: Array
    gradient: Array
    snapshot: Array


class State(NamedTuple):
    """White coordinates, the gradient of Phi there, and the snapshot."""

    w: Array
    force: Array
    snapshot: Array


class Move(NamedTuple):
    """The largest angle of a step, and the mean angle of a trajectory: 0 for a single step."""

    angle: float
    length: float
    kicks: bool
    #: Whether a single step varies its angle, around `angle` but never past a quarter turn.
    jittered: bool = True


class Outcome(NamedTuple):
    """What some transitions did."""

    acceptance: float
    evaluations: int
    divergences: int
    nonfinite: int


@compiled
def _is_finite(x: float) -> bool:
    # numba writes math.isfinite as a test of x - x, which reordering folds to zero.
    return abs(x) < math.inf


@compiled
def _evaluate(frame: Frame, model: Model, state: State, table: int, gradient: bool) -> float:
    place(frame, state.w, model.position)
    if not invoke(model.address, (table,)):
        return np.nan
    if gradient:
        pull_back(frame, model.gradient, state.force)
        add_multiple(state.force, -1.0, state.w)
    return model.snapshot[ENERGY]


@compiled
def _rotate(w: Array, velocity: Array, angle: float) -> None:
    cos, sin = math.cos(angle), math.sin(angle)
    for i in range(len(w)):
        w[i], velocity[i] = cos * w[i] + sin * velocity[i], cos * velocity[i] - sin * w[i]


@compiled
def integrate(
    frame: Frame, model: Model, state: State, velocity: Array, angle: float, steps: int, kicks: bool
) -> tuple[float, int]:
    """Move the state and the velocity in place. Returns the energy error and the steps taken."""
    kick, error = -math.tan(angle / 2), 0.0
    before = state.snapshot[ENERGY] + 0.5 * inner(velocity, velocity)
    for step in range(1, steps + 1):
        if kicks:
            add_multiple(velocity, kick, state.force)
        _rotate(state.w, velocity, angle)
        table = model.full_table if step == steps else model.brief_table
        energy = _evaluate(frame, model, state, table, kicks)
        if kicks:
            add_multiple(velocity, kick, state.force)
        error = energy + 0.5 * inner(velocity, velocity) - before
        if not error < DIVERGENCE:
            return (error if _is_finite(energy) else np.nan), step
    return (error if _is_finite(error) else np.nan), steps


@compiled
def _plan(move: Move, short: bool, jitter: float) -> tuple[float, int]:
    """The angle and the number of steps of one trajectory."""
    angle = move.angle * (_SHORT if short else 1.0)
    if move.length == 0:
        return min(angle * (0.2 + 1.6 * jitter) if move.jittered else move.angle, math.pi / 2), 1
    angle = min(angle, math.pi / 2)
    length = move.length * (0.7 + 0.6 * jitter)
    steps = min(max(1, math.ceil(length / angle - 0.3)), MAX_STEPS)
    return min(length / steps, 1.3 * angle), steps


@compiled
def _transitions(
    frame: Frame, model: Model, state: State, trial: State, move: Move, bits: Bits, count: int
) -> tuple[float, int, int, int]:
    acceptance, evaluations, divergences, nonfinite = 0.0, 0, 0, 0
    velocity = np.empty(len(state.w))
    for _ in range(count):
        fill_normal(bits, velocity)
        copy(trial.w, state.w)
        copy(trial.force, state.force)
        trial.snapshot[ENERGY] = state.snapshot[ENERGY]
        short = uniform(bits) < _SHORT_SHARE
        angle, steps = _plan(move, short, uniform(bits))
        error, taken = integrate(frame, model, trial, velocity, angle, steps, move.kicks)
        evaluations += taken
        nonfinite += error != error
        divergences += short and error >= DIVERGENCE
        probability = math.exp(min(0.0, -error)) if error < DIVERGENCE else 0.0
        acceptance += probability
        if uniform(bits) < probability:
            copy(state.w, trial.w)
            copy(state.force, trial.force)
            copy(state.snapshot, model.snapshot)
    return acceptance / count, evaluations, divergences, nonfinite


class Kernel:
    """Transitions on a target, in the coordinates of one reference."""

    def __init__(self, target: Target, reference: Reference, gradient: bool) -> None:
        self.target, self.reference, self._gradient = target, reference, gradient
        brief = target.bind(reference.steering, gradient=gradient)
        full = target.bind(reference.steering, gradient=gradient, snapshot=True)
        self._bindings = brief, full
        self._rng: np.random.Generator | None = None
        self._run: Callable[..., tuple[float, int, int, int]] | None = None
        tables = brief.table_address, full.table_address
        self.model = Model(full.address, *tables, target.position, target.gradient, target.snapshot)
        self.state, self._trial = (
            State(np.zeros(target.size), np.zeros(target.size), np.zeros_like(target.snapshot))
            for _ in range(2)
        )

    def move_to(self, w: Array) -> bool:
        """Put the chain at these white coordinates, unless the density there is not finite."""
        trial, model = self._trial, self.model
        trial.w[:] = w
        energy = _evaluate(self.reference.frame, model, trial, model.full_table, self._gradient)
        if not (np.isfinite(energy) and np.isfinite(trial.force).all()):
            return False
        trial.snapshot[:] = model.snapshot
        self.state, self._trial = trial, self.state
        return True

    def resume(self, snapshot: Array) -> bool:
        """Put the chain at a snapshot, which may come from any reference."""
        steering, frame = self.reference
        return self.move_to(frame.whiten(self.target.position_of(snapshot, steering)))

    def advance(self, rng: np.random.Generator, move: Move, iterations: int = 1) -> Outcome:
        """Make some transitions."""
        if rng is not self._rng:
            self._rng, self._bits = rng, Bits.of(rng)
        arguments = self.reference.frame, self.model, self.state, self._trial, move, self._bits
        if self._run is None:  # Inferring the types at each call would take as long as a step.
            self._run = _transitions.compile(tuple(map(typeof, (*arguments, iterations))))
        return Outcome(*self._run(*arguments, iterations))
