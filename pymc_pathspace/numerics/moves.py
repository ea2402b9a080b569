"""The Markov transition, for a potential Phi on top of N(0, I).

One step kicks the velocity with the gradient of Phi, rotates position and velocity through an
angle, which solves the Gaussian part exactly, and kicks again. With kicks of tan(angle / 2):

- several steps are Hilbert-space HMC (Beskos, Pinski, Sanz-Serna and Stuart, 2011);
- one step is the preconditioned Crank-Nicolson step of the Langevin SPDE;
- one step without kicks is pCN (Cotter, Roberts, Stuart and White, 2013).

A trajectory that blows up is made again with shorter steps. It may then be accepted only if the
longer steps blow up on the way back too, so that the whole move is its own inverse. This is
delayed rejection (Modi, Barnett and Carpenter, 2024), and lets the step suit the posterior's bulk.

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
from pymc_pathspace.numerics.target import ENERGY, LOG_DENSITY, LOG_LIKELIHOOD

#: A share of the single steps are shorter, which get into stiff tails and out again.
_SHORT, _SHORT_SHARE = 0.4, 0.125
#: A trajectory whose energies span more than this is unstable. It is made again with each step
#: split into some parts, up to some times.
_UNSTABLE, _PARTS, _RETRIES = 3.0, 3, 2
#: The span at which the last try ends: it met a region that the chain has no means to explore.
DIVERGENCE = 1000.0
MAX_STEPS = 256
LOG_WIDTH = 8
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


class Plan(NamedTuple):
    """The steps of one trajectory, and the span of energies at which it ends early."""

    angle: float
    steps: int
    kicks: bool
    span: float


class Outcome(NamedTuple):
    """What some transitions did."""

    acceptance: float
    evaluations: int
    divergences: int
    nonfinite: int
    #: The share of trajectories that ran accurately into a region with no density. Shorter steps
    #: would not save those.
    blocked: float = 0.0
    #: The part of the acceptance rate that is owed to retries.
    rescued: float = 0.0

    @property
    def accuracy(self) -> float:
        """The acceptance rate of first tries that were not blocked, or NaN if there were none."""
        others = 1 - self.blocked
        return (self.acceptance - self.rescued) / others if others > 0 else math.nan


class Sink(NamedTuple):
    """A compiled function to call after each draw, and what then to add to its table."""

    address: int
    table: Indices
    strides: Indices


NO_SINK = Sink(0, np.zeros(0, np.int64), np.zeros(0, np.int64))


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
    frame: Frame, model: Model, state: State, velocity: Array, plan: Plan
) -> tuple[float, int]:
    """Move the state and the velocity in place. Returns the energy error and the steps taken.

    The error is `DIVERGENCE` once the energies span too much. Where there is no density, it is
    infinite if the trajectory was blocked, and else NaN.
    """
    angle, steps, kicks, span = plan
    kick, error, least, most = -math.tan(angle / 2) if kicks else 0.0, 0.0, 0.0, 0.0
    before = state.snapshot[ENERGY] + 0.5 * inner(velocity, velocity)
    for step in range(1, steps + 1):
        _kick_and_rotate(state, velocity, kick, angle)
        table = model.full_table if step == steps else model.brief_table
        energy = _evaluate(frame, model, state, table, kicks)
        if not _is_finite(energy):
            return (np.inf if step > 1 and abs(error) < 1 else np.nan), step
        error = energy + _kick(state, velocity, kick) - before
        if error != error:
            return error, step
        least, most = min(least, error), max(most, error)
        if (most if span == DIVERGENCE else most - least) >= span:
            return DIVERGENCE, step
    return error, steps


@part
def _plan(move: Move, bits: Bits) -> Plan:
    short, jitter = uniform(bits) < _SHORT_SHARE, uniform(bits)
    if move.length == 0:
        factor = (_SHORT if short else 1.0) * (0.2 + 1.6 * jitter) if move.jittered else 1.0
        return Plan(min(move.angle * factor, math.pi / 2), 1, move.kicks, DIVERGENCE)
    angle, length = min(move.angle, math.pi / 2), move.length * (0.75 + 0.5 * jitter)
    steps = min(max(1, math.ceil(length / angle - 0.3)), MAX_STEPS)
    return Plan(min(length / steps, 1.3 * angle), steps, move.kicks, _UNSTABLE)


class Arrays(NamedTuple):
    """All that a kernel works on."""

    frame: Frame
    model: Model
    state: State
    trial: State
    velocity: Array
    #: The velocity with which a trajectory begins; and its end, while the way back is tried.
    impulse: Array
    end: State


@part
def _accept(arrays: Arrays, gradient: bool) -> None:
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
def _independent(arrays: Arrays, bits: Bits, outcome: Array) -> None:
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
def _assign(state: State, source: State, gradient: bool) -> None:
    copy(state.w, source.w)
    if gradient:
        copy(state.force, source.force)
    state.snapshot[ENERGY] = source.snapshot[ENERGY]


@part
def _tries(
    arrays: Arrays, start: State, plan: Plan, most: int, outcome: Array
) -> tuple[float, int]:
    """Split the steps until they are stable. Returns the error and the count of unstable tries."""
    frame, model, _, trial, velocity = arrays[:5]
    error = 0.0
    for failed in range(most):
        _assign(trial, start, plan.kicks)
        copy(velocity, arrays.impulse)
        error, taken = integrate(frame, model, trial, velocity, plan)
        outcome[1] += taken
        if error < DIVERGENCE or error == np.inf:
            trial.snapshot[ENERGY] = model.snapshot[ENERGY]
            return error, failed
        span = _UNSTABLE if failed + 1 < _RETRIES else DIVERGENCE
        plan = Plan(plan.angle / _PARTS, plan.steps * _PARTS, plan.kicks, span)
    return error, most


@part
def _is_reversible(arrays: Arrays, plan: Plan, failed: int, outcome: Array) -> bool:
    """Whether the same tries fail on the way back. If so, the trial is left where it was."""
    frame, model, _, trial, velocity, impulse, end = arrays
    _assign(end, trial, plan.kicks)
    for i in range(len(velocity)):
        impulse[i] = -velocity[i]
    if _tries(arrays, end, plan, failed, outcome)[1] < failed:
        return False
    copy(trial.w, end.w)
    _evaluate(frame, model, trial, model.full_table, plan.kicks)
    outcome[1] += 1
    return True


@part
def _transition(arrays: Arrays, move: Move, bits: Bits, outcome: Array) -> None:
    """Adds to the fields of an `Outcome`."""
    frame, model, state = arrays[:3]
    if move.kicks and state.force[0] == _UNKNOWN:
        _evaluate(frame, model, state, model.brief_table, True)
        outcome[1] += 1
    fill_normal(bits, arrays.impulse)
    plan = _plan(move, bits)
    error, failed = _tries(arrays, state, plan, 1 + _RETRIES * (move.length > 0), outcome)
    probability = math.exp(min(0.0, -error)) if error < DIVERGENCE else 0.0
    accepted = uniform(bits) < probability
    if failed:
        accepted = accepted and _is_reversible(arrays, plan, failed, outcome)
        probability = 1.0 if accepted else 0.0
        outcome[5] += probability
    outcome[0] += probability
    outcome[2] += move.length > 0 and error == DIVERGENCE
    outcome[3] += not _is_finite(error)
    outcome[4] += error == np.inf
    if accepted:
        _accept(arrays, move.kicks)


@compiled
def _draws(arrays: Arrays, move: Move, bits: Bits, iterations: int, sink: Sink, log: Array) -> int:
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
            for i in (0, 4, 5):
                row[i] /= iterations
        row[6], row[7] = state.snapshot[LOG_DENSITY], state.snapshot[LOG_LIKELIHOOD]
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
    arrays = Arrays(Frame.of(vector, vector), model, state, state, vector, vector, state)
    examples = arrays, Move(0.0, 0.0, True), Bits(0, 0), 0, NO_SINK, matrix
    return _draws.compile(tuple(map(typeof, examples)))
