"""The Markov transition, for a potential Phi on top of N(0, I).

One step kicks the velocity with the gradient of Phi, rotates position and velocity through an
angle, which solves the Gaussian part exactly, and kicks again. With kicks of tan(angle / 2):

- several steps are Hilbert-space HMC (Beskos, Pinski, Sanz-Serna and Stuart, 2011);
- one step is the preconditioned Crank-Nicolson step of the Langevin SPDE;
- one step without kicks is pCN (Cotter, Roberts, Stuart and White, 2013).

A trajectory that blows up is made again with shorter steps. It may then be accepted only if the
longer steps blow up on the way back too, so that the whole move is its own inverse. This is
delayed rejection (Modi, Barnett and Carpenter, 2024), and lets the step suit the posterior's bulk.

Where Phi is nearly flat, most transitions instead propose an independent draw; see `independent`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import typeof

from pymc_pathspace.numerics.binding import compiled, invoke, part, spliced
from pymc_pathspace.numerics.frame import Frame, copy, inner
from pymc_pathspace.numerics.independent import Batch, propose
from pymc_pathspace.numerics.normals import Bits, fill_normal, uniform
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.state import Model, State, evaluate, is_finite
from pymc_pathspace.numerics.target import ENERGY, LOG_DENSITY, LOG_LIKELIHOOD

#: A share of the single steps are shorter, by up to this factor. They get into stiff tails and out.
_SHORTEST, _SHORT_SHARE = 0.02, 0.125
#: A trajectory whose energies span more than this is unstable. It is made again with each step
#: split into some parts, up to some times.
_UNSTABLE, _PARTS, _RETRIES = 3.0, 3, 2
#: The span at which the last try ends: it met a region that the chain has no means to explore.
DIVERGENCE = 1000.0
MAX_STEPS = 256
LOG_WIDTH = 8
#: Marks a force that is out of date.
_UNKNOWN = math.inf


class Move(NamedTuple):
    """The largest angle of a step, and the mean angle of a trajectory: 0 for a single step."""

    angle: float
    length: float
    kicks: bool
    #: Whether a single step varies its angle, around `angle` but never past a quarter turn.
    jittered: bool = True
    #: The share of transitions that propose an independent draw.
    independent: float = 0.0
    #: Whether they also take the place of quarter turns, whose Gaussian tails may be too light.
    replaces_turns: bool = False

    @property
    def is_often_independent(self) -> bool:
        """Whether some transitions propose an independent draw."""
        return self.independent > 0 or (self.replaces_turns and 2 * self.angle > math.pi / 2)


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


@spliced
def _kick_and_rotate(state: State, velocity: Array, kick: float, angle: float) -> None:
    w, force, cos, sin = state.w, state.force, math.cos(angle), math.sin(angle)
    for i in range(len(w)):
        kicked = velocity[i] + kick * force[i]
        w[i], velocity[i] = cos * w[i] + sin * kicked, cos * kicked - sin * w[i]


@spliced
def _kick(state: State, velocity: Array, kick: float) -> float:
    """Returns the kinetic energy afterwards."""
    if kick == 0:
        return 0.5 * inner(velocity, velocity)
    force, squares = state.force, 0.0
    for i in range(len(velocity)):
        velocity[i] += kick * force[i]
        squares += velocity[i] ** 2
    return 0.5 * squares


@spliced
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
        energy = evaluate(frame, model, state, table, kicks)
        if not is_finite(energy):
            return (np.inf if step > 1 and abs(error) < 1 else np.nan), step
        error = energy + _kick(state, velocity, kick) - before
        if error != error:
            return error, step
        least, most = min(least, error), max(most, error)
        if (most if span == DIVERGENCE else most - least) >= span:
            return DIVERGENCE, step
    return error, steps


@spliced
def _plan(move: Move, bits: Bits) -> Plan:
    short, jitter = uniform(bits) < _SHORT_SHARE, uniform(bits)
    if move.length == 0:
        factor = 0.5 * (2 * _SHORTEST) ** jitter if short else 0.2 + 1.6 * jitter
        angle = min(move.angle * (factor if move.jittered else 1.0), math.pi / 2)
        return Plan(angle, 1, move.kicks, DIVERGENCE)
    angle, length = min(move.angle, math.pi / 2), move.length * (0.75 + 0.5 * jitter)
    steps = min(max(1, math.ceil(length / angle - 0.3)), MAX_STEPS)
    return Plan(min(length / steps, 1.3 * angle), steps, move.kicks, _UNSTABLE)


class Arrays(NamedTuple):
    """All that a trajectory works on."""

    frame: Frame
    model: Model
    state: State
    trial: State
    velocity: Array
    #: The velocity with which a trajectory begins; and its end, while the way back is tried.
    impulse: Array
    end: State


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
    trial, error = arrays.trial, 0.0
    for failed in range(most):
        _assign(trial, start, plan.kicks)
        copy(arrays.velocity, arrays.impulse)
        error, taken = integrate(arrays.frame, arrays.model, trial, arrays.velocity, plan)
        outcome[1] += taken
        if error < DIVERGENCE or error == np.inf:
            trial.snapshot[ENERGY] = arrays.model.snapshot[ENERGY]
            return error, failed
        span = _UNSTABLE if failed + 1 < _RETRIES else DIVERGENCE
        plan = Plan(plan.angle / _PARTS, plan.steps * _PARTS, plan.kicks, span)
    return error, most


@spliced
def _transition(arrays: Arrays, plan: Plan, bits: Bits, outcome: Array) -> bool:
    """Returns whether to move to the trial, which the model has then just evaluated.

    Adds to the fields of an `Outcome`.
    """
    model, trial, end, retries = arrays.model, arrays.trial, arrays.end, plan.span < DIVERGENCE
    if plan.kicks and arrays.state.force[0] == _UNKNOWN:
        evaluate(arrays.frame, model, arrays.state, model.brief_table, plan.kicks)
        outcome[1] += 1
    fill_normal(bits, arrays.impulse)
    error, failed = _tries(arrays, arrays.state, plan, 1 + _RETRIES * retries, outcome)
    probability = math.exp(min(0.0, -error)) if error < DIVERGENCE else 0.0
    accepted = uniform(bits) < probability
    if failed and accepted:  # The same tries have to fail on the way back.
        _assign(end, trial, plan.kicks)
        for i in range(len(arrays.velocity)):
            arrays.impulse[i] = -arrays.velocity[i]
        accepted = _tries(arrays, end, plan, failed, outcome)[1] == failed
        if accepted:
            copy(trial.w, end.w)
            evaluate(arrays.frame, model, trial, model.full_table, plan.kicks)
            outcome[1] += 1
            outcome[5] += 1
    outcome[0] += (1.0 if accepted else 0.0) if failed else probability
    outcome[2] += retries and error == DIVERGENCE
    outcome[3] += not is_finite(error)
    outcome[4] += error == np.inf
    return accepted


@part
def _accept(state: State, trial: State, snapshot: Array, gradient: bool) -> None:
    _assign(state, trial, gradient)
    copy(state.snapshot, snapshot)


@compiled
def _draws(
    arrays: Arrays, batch: Batch, move: Move, bits: Bits, iterations: int, sink: Sink, log: Array
) -> int:
    """Make a draw for each row of the log. Returns how many the sink took.

    With -1 iterations, go to the trial's coordinates instead, and return whether the energy and
    the force are finite there. A function of its own would take half a second more to compile.
    """
    frame, model, state, trial = arrays.frame, arrays.model, arrays.state, arrays.trial
    if iterations < 0:
        energy = evaluate(frame, model, trial, model.full_table, move.kicks)
        if not is_finite(energy + inner(trial.force, trial.force)):
            return 0
        _accept(state, trial, model.snapshot, move.kicks)
        return 1
    for done in range(len(log)):
        row = log[done]
        if iterations:
            for i in range(len(row)):
                row[i] = 0.0
            for _ in range(iterations):
                plan = _plan(move, bits)
                is_turn = move.replaces_turns and plan.angle == math.pi / 2
                if is_turn or uniform(bits) < move.independent:
                    if propose(frame, model, batch, state, bits, row) and move.kicks:
                        state.force[0] = _UNKNOWN
                elif _transition(arrays, plan, bits, row):
                    _accept(state, trial, model.snapshot, move.kicks)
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
    frame, batch = Frame.of(vector, vector), Batch.single(model, 0, np.zeros(2, np.int64))
    arrays = Arrays(frame, model, state, state, vector, vector, state)
    examples = arrays, batch, Move(0.0, 0.0, True), Bits(0, 0), 0, NO_SINK, matrix
    return _draws.compile(tuple(map(typeof, examples)))
