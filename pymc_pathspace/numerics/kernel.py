"""The Markov transition, for a potential Phi on top of N(0, I).

One step kicks the velocity with the gradient of Phi, rotates position and velocity through an
angle, which solves the Gaussian part exactly, and kicks again. With kicks of tan(angle / 2):

- several steps are Hilbert-space HMC (Beskos, Pinski, Sanz-Serna and Stuart, 2011);
- one step is the preconditioned Crank-Nicolson step of the Langevin SPDE;
- one step without kicks is pCN (Cotter, Roberts, Stuart and White, 2013).

Where Phi is nearly flat, most transitions instead propose an independent draw, which needs no
gradient. Its parameters have Student's tails, so that a chain seldom sticks in those of the target.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import typeof

from pymc_pathspace.numerics.binding import compiled, invoke, part
from pymc_pathspace.numerics.frame import Frame, copy, inner, place, pull_back
from pymc_pathspace.numerics.normals import Bits, fill_normal, uniform
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.target import ENERGY, LOG_DENSITY, LOG_LIKELIHOOD, Reference, Target

#: A share of the trajectories take shorter steps, which get into stiff tails and out again.
_SHORT, _SHORT_SHARE = 0.4, 0.125
#: A trajectory ends at this energy error. If its steps were the short ones, it is a divergence:
#: it met a region that the chain has no means to explore.
DIVERGENCE = 1000.0
MAX_STEPS = 256
LOG_WIDTH = 7
#: Marks a force that is out of date.
_UNKNOWN = math.inf


class Model(NamedTuple):
    """A compiled model: its address, and tables for what an evaluation is to write."""

    address: int
    #: The energy and any gradient; those and a snapshot; a snapshot alone.
    brief_table: int
    full_table: int
    plain_table: int
    position: Array
    gradient: Array
    snapshot: Array
    #: For the frame's work.
    room: Array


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
    #: The share of transitions that propose an independent draw.
    independent: float = 0.0


class Outcome(NamedTuple):
    """What some transitions did."""

    acceptance: float
    evaluations: int
    divergences: int
    nonfinite: int
    #: The share of trajectories that ran accurately into a region with no density. Shorter steps
    #: would not save those.
    blocked: float = 0.0

    @property
    def accuracy(self) -> float:
        """The acceptance rate of the others, or NaN if there were none."""
        return self.acceptance / (1 - self.blocked) if self.blocked < 1 else math.nan


class Sink(NamedTuple):
    """A compiled function to call after each draw, and what then to add to its table."""

    address: int
    table: Indices
    strides: Indices


_NO_SINK = Sink(0, np.zeros(0, np.int64), np.zeros(0, np.int64))


@part
def _is_finite(x: float) -> bool:
    # numba writes math.isfinite as a test of x - x, which reordering folds to zero.
    return abs(x) < math.inf


@part
def _evaluate(frame: Frame, model: Model, state: State, table: int, gradient: bool) -> float:
    log_jacobian = place(frame, state.w, model.position, model.room)
    if not invoke(model.address, (table,)):
        return np.nan
    if gradient:
        pull_back(frame, model.gradient, state.w, state.force, model.room)
    model.snapshot[ENERGY] -= log_jacobian
    return model.snapshot[ENERGY]


@part
def _kick_and_rotate(state: State, velocity: Array, kick: float, angle: float) -> None:
    w, force, cos, sin = state.w, state.force, math.cos(angle), math.sin(angle)
    for i in range(len(w)):
        kicked = velocity[i] + kick * force[i]
        w[i], velocity[i] = cos * w[i] + sin * kicked, cos * kicked - sin * w[i]


@part
def _kick(state: State, velocity: Array, kick: float) -> float:
    """Returns the kinetic energy afterwards."""
    if kick == 0:
        return 0.5 * inner(velocity, velocity)
    force, squares = state.force, 0.0
    for i in range(len(velocity)):
        velocity[i] += kick * force[i]
        squares += velocity[i] ** 2
    return 0.5 * squares


@part
def integrate(
    frame: Frame, model: Model, state: State, velocity: Array, angle: float, steps: int, kicks: bool
) -> tuple[float, int]:
    """Move the state and the velocity in place. Returns the energy error and the steps taken.

    Where there is no density, the error is infinite if the trajectory was blocked, and else NaN.
    """
    kick, error = -math.tan(angle / 2) if kicks else 0.0, 0.0
    before = state.snapshot[ENERGY] + 0.5 * inner(velocity, velocity)
    for step in range(1, steps + 1):
        _kick_and_rotate(state, velocity, kick, angle)
        table = model.full_table if step == steps else model.brief_table
        energy = _evaluate(frame, model, state, table, kicks)
        if not _is_finite(energy):
            return (np.inf if step > 1 and abs(error) < 1 else np.nan), step
        error = energy + _kick(state, velocity, kick) - before
        if not error < DIVERGENCE:
            return (DIVERGENCE if error == error else np.nan), step
    return error, steps


@part
def _plan(move: Move, short: bool, jitter: float) -> tuple[float, int]:
    """The angle and the number of steps of one trajectory."""
    angle = move.angle * (_SHORT if short else 1.0)
    if move.length == 0:
        return min(angle * (0.2 + 1.6 * jitter) if move.jittered else move.angle, math.pi / 2), 1
    angle = min(angle, math.pi / 2)
    length = move.length * (0.75 + 0.5 * jitter)
    steps = min(max(1, math.ceil(length / angle - 0.3)), MAX_STEPS)
    return min(length / steps, 1.3 * angle), steps


class _Arrays(NamedTuple):
    """All that a kernel works on."""

    frame: Frame
    model: Model
    state: State
    trial: State
    velocity: Array


@part
def _accept(arrays: _Arrays, gradient: bool) -> None:
    copy(arrays.state.w, arrays.trial.w)
    if gradient:
        copy(arrays.state.force, arrays.trial.force)
    copy(arrays.state.snapshot, arrays.model.snapshot)


@part
def _freedom(parameters: int) -> int:
    """Student's degrees of freedom. With fewer, his tails would cost too many rejections."""
    return 4 + 2 * (parameters // 2)


@part
def _log_weight(state: State, energy: float, parameters: int) -> float:
    """The target's log density over that of an independent proposal."""
    theta, eta, freedom = state.w[:parameters], state.w[parameters:], _freedom(parameters)
    tails = (freedom + parameters) * math.log1p(inner(theta, theta) / freedom)
    return 0.5 * (inner(eta, eta) + tails) - energy


@part
def _independent(arrays: _Arrays, bits: Bits, outcome: Array) -> None:
    """Adds to the fields of an `Outcome`."""
    frame, model, state, trial = arrays[:4]
    count, product = len(frame.scale), 1.0
    fill_normal(bits, trial.w)
    for _ in range(_freedom(count) // 2):
        product *= 1 - uniform(bits)
    factor = math.sqrt(-0.5 * _freedom(count) / math.log(product))
    for i in range(count):
        trial.w[i] *= factor
    energy = _evaluate(frame, model, trial, model.plain_table, False)
    gain = _log_weight(trial, energy, count) - _log_weight(state, state.snapshot[ENERGY], count)
    probability = math.exp(min(0.0, gain)) if _is_finite(gain) else 0.0
    outcome[0] += probability
    outcome[1] += 1
    # Far in Student's tails, a model may fail where no trajectory would go.
    outcome[3] += factor < 1.2 and not _is_finite(gain)
    if uniform(bits) < probability:
        _accept(arrays, False)
        state.force[0] = _UNKNOWN


@part
def _transition(arrays: _Arrays, move: Move, bits: Bits, outcome: Array) -> None:
    """Adds to the fields of an `Outcome`."""
    frame, model, state, trial, velocity = arrays
    if move.kicks and state.force[0] == _UNKNOWN:
        _evaluate(frame, model, state, model.brief_table, True)
        outcome[1] += 1
    fill_normal(bits, velocity)
    copy(trial.w, state.w)
    if move.kicks:
        copy(trial.force, state.force)
    trial.snapshot[ENERGY] = state.snapshot[ENERGY]
    short = uniform(bits) < _SHORT_SHARE
    angle, steps = _plan(move, short, uniform(bits))
    error, taken = integrate(frame, model, trial, velocity, angle, steps, move.kicks)
    probability = math.exp(min(0.0, -error)) if error < DIVERGENCE else 0.0
    outcome[0] += probability
    outcome[1] += taken
    outcome[2] += short and move.length > 0 and error == DIVERGENCE
    outcome[3] += not _is_finite(error)
    outcome[4] += error == np.inf
    if uniform(bits) < probability:
        _accept(arrays, move.kicks)


@compiled
def _draws(arrays: _Arrays, move: Move, bits: Bits, iterations: int, sink: Sink, log: Array) -> int:
    """Make a draw for each row of the log. Returns how many the sink took.

    With -1 iterations, go to the trial's coordinates instead, and return whether the energy and
    the force are finite there. A function of its own would take half a second more to compile.
    """
    frame, model, state, trial = arrays[:4]
    if iterations < 0:
        energy = _evaluate(frame, model, trial, model.full_table, move.kicks)
        if not _is_finite(energy + inner(trial.force, trial.force)):
            return 0
        _accept(arrays, move.kicks)
        return 1
    for done in range(len(log)):
        row = log[done]
        if iterations:
            for i in range(len(row)):
                row[i] = 0.0
            for _ in range(iterations):
                if move.independent and uniform(bits) < move.independent:
                    _independent(arrays, bits, row)
                else:
                    _transition(arrays, move, bits, row)
            row[0] /= iterations
            row[4] /= iterations
        row[5], row[6] = state.snapshot[LOG_DENSITY], state.snapshot[LOG_LIKELIHOOD]
        if sink.address and not invoke(sink.address, (np.int64(sink.table.ctypes.data),)):
            return done
        for i in range(len(sink.table)):
            sink.table[i] += sink.strides[i]
    return len(log)


@cache
def entry() -> Callable[..., int]:
    """`_draws` for our types. Inferring them at each call would take as long as a step."""
    vector, matrix, integers = np.zeros(0), np.zeros((0, 0)), (0, 0, 0, 0)
    state, model = State(*[vector] * 3), Model(*integers, vector, vector, vector, matrix)
    arrays = _Arrays(Frame.of(vector, vector), model, state, state, vector)
    examples = arrays, Move(0.0, 0.0, True), Bits(0, 0), 0, _NO_SINK, matrix
    return _draws.compile(tuple(map(typeof, examples)))


class Kernel:
    """Transitions on a target, in the coordinates of one reference."""

    def __init__(self, target: Target, reference: Reference, gradient: bool) -> None:
        self.target, self.reference, self._gradient = target, reference, gradient
        brief = target.bind(reference.steering, gradient=gradient)
        full = target.bind(reference.steering, gradient=gradient, snapshot=True)
        plain = target.bind(reference.steering, snapshot=True)
        self._bindings = brief, full, plain
        self._rng: np.random.Generator | None = None
        tables = brief.table_address, full.table_address, plain.table_address
        arrays = target.position, target.gradient, target.snapshot, np.zeros((2, target.parameters))
        self.model = Model(full.address, *tables, *arrays)
        self.state = State(*map(np.zeros, (target.size, target.size, len(target.snapshot))))
        w, force, velocity = np.zeros((3, target.size))
        trial = State(w, force, np.zeros(1))
        self._arrays = _Arrays(reference.frame, self.model, self.state, trial, velocity)
        self._log = np.zeros((1, LOG_WIDTH))

    def reframe(self, frame: Frame) -> None:
        """Change the frame. The chain must then be moved, or put back."""
        self.reference = self.reference._replace(frame=frame)
        self._arrays = self._arrays._replace(frame=frame)

    def saved(self) -> State:
        """A copy of the state."""
        return State(*map(np.copy, self.state))

    def put_back(self, saved: State) -> None:
        """Return to a state that was saved with the present reference."""
        for own, old in zip(self.state, saved, strict=True):
            own[:] = old

    def move_to(self, w: Array) -> bool:
        """Put the chain at these white coordinates, unless the density there is not finite."""
        self._arrays.trial.w[:] = w
        move = Move(0.0, 0.0, self._gradient)
        return bool(entry()(self._arrays, move, Bits(0, 0), -1, _NO_SINK, self._log))

    def resume(self, snapshot: Array) -> bool:
        """Put the chain at a snapshot, which may come from any reference."""
        steering, frame = self.reference
        return self.move_to(frame.whiten(self.target.position_of(snapshot, steering)))

    def draw(
        self, rng: np.random.Generator, move: Move, iterations: int, sink: Sink, log: Array
    ) -> int:
        """Make a draw of some transitions for each row of the log. Returns how many the sink took.

        A row gets the fields of an `Outcome`, the log density and the log likelihood. With no
        iterations it keeps the first, and the present state is the draw.
        """
        if rng is not self._rng:
            self._rng, self._bits = rng, Bits.of(rng)
        return entry()(self._arrays, move, self._bits, iterations, sink, log)

    def acceptances(self, rng: np.random.Generator, move: Move, count: int) -> Array:
        """Make some transitions, and return the probability with which each was accepted."""
        log = np.empty((count, LOG_WIDTH))
        self.draw(rng, move, 1, _NO_SINK, log)
        return log[:, 0]

    def advance(self, rng: np.random.Generator, move: Move, iterations: int = 1) -> Outcome:
        """Make some transitions."""
        self.draw(rng, move, iterations, _NO_SINK, self._log)
        acceptance, *counts, blocked, _, _ = self._log[0].tolist()
        evaluations, divergences, nonfinite = map(int, counts)
        return Outcome(acceptance, evaluations, divergences, nonfinite, blocked)
