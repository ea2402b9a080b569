"""Independent proposals, which need no gradient and do not wait for each other.

Their parameters have Student's tails, so that a chain seldom sticks in those of the target.

One path has to be solved row after row, but several can be solved side by side on vectors. So
proposals are drawn and solved in batches, and then offered one at a time; see `batching`.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import invoke, part, spliced
from pymc_pathspace.numerics.frame import Frame, copy, inner, place
from pymc_pathspace.numerics.normals import Bits, uniform, word, write_normal
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.state import Model, State, is_finite
from pymc_pathspace.numerics.target import ENERGY, LOG_DENSITY, LOG_LIKELIHOOD

#: The entries of a batch's queue: the seed of its draws, and how many are left to offer.
_SEED, _LEFT = range(2)


@part
def _freedom(parameters: int) -> int:
    """Student's degrees of freedom. With fewer, his tails would cost too many rejections."""
    return 4 + parameters


class Solver(NamedTuple):
    """The addresses of a loop that solves a batch's paths, or 0, and of the model's tables."""

    loop: int
    arguments: tuple[int, int, int]
    #: To write the inputs of the recursion, or 0; and then to write a proposal's energy.
    inputs_table: int
    energy_table: int


class Batch(NamedTuple):
    """Proposals that are drawn together. Each matrix has a row for each."""

    solver: Solver
    #: All that has to be stored for a chain to go on alike.
    queue: Indices
    #: White coordinates, and then the normals that make Student's divisor.
    draws: Array
    #: The factor on the parameters, or 0 until they are drawn; and the log Jacobian of their warps.
    notes: Array
    positions: Array
    snapshots: Array
    #: The loop's log weight and log Jacobian, its running state, and its inputs.
    work: Array
    #: Where the model writes those inputs, and reads a given path.
    inputs: Array
    given: Array

    @classmethod
    def single(cls, model: Model, parameters: int, queue: Indices) -> Batch:
        """One proposal at a time, whose path is left to the model."""
        draws, none = np.zeros((1, len(model.position) + _freedom.py_func(parameters))), np.zeros(0)
        rows = np.zeros((1, 2)), model.position[None], model.snapshot[None], np.zeros((1, 2))
        return cls(Solver(0, (0, 0, 0), 0, model.plain_table), queue, draws, *rows, none, none)


@spliced
def _draw(frame: Frame, model: Model, batch: Batch) -> None:
    """Draw the proposals from the queue's seed, and solve them."""
    solver, size, count = batch.solver, len(model.position), len(frame.scale)
    write_normal(batch.queue[_SEED], batch.draws.ctypes.data, batch.draws.size)
    for j in range(len(batch.draws)):
        w, spare, work = batch.draws[j][:size], batch.draws[j][size:], batch.work[j]
        batch.notes[j, 0] = factor = math.sqrt(len(spare) / inner(spare, spare))
        for i in range(count):
            w[i] *= factor
        batch.notes[j, 1] = place(frame, w, batch.positions[j], model.room)
        work[0] = work[1] = 0.0
        if solver.inputs_table:
            copy(model.position[:count], batch.positions[j])
            work[0] = 0.0 if invoke(model.address, (solver.inputs_table,)) else np.nan
            copy(work[len(work) - len(batch.inputs) :], batch.inputs)
    if solver.loop:
        invoke(solver.loop, solver.arguments)


@spliced
def _complete(model: Model, batch: Batch, j: int, count: int) -> float:
    """Finish a proposal's snapshot. Returns its energy, or NaN."""
    snapshot, weight, log_jacobian = batch.snapshots[j], batch.work[j, 0], batch.work[j, 1]
    theta = snapshot[len(snapshot) - count :]
    copy(theta, batch.positions[j])
    copy(model.position[:count], theta)
    copy(batch.given, snapshot[len(snapshot) - count - len(batch.given) :])
    if not invoke(model.address, (batch.solver.energy_table,)):
        return np.nan
    snapshot[ENERGY] = model.snapshot[ENERGY] - weight - batch.notes[j, 1]
    snapshot[LOG_DENSITY] = model.snapshot[LOG_DENSITY] + weight - log_jacobian
    snapshot[LOG_LIKELIHOOD] = model.snapshot[LOG_LIKELIHOOD]
    return snapshot[ENERGY]


@part
def _log_weight(w: Array, energy: float, parameters: int) -> float:
    """The target's log density over that of a proposal."""
    theta, eta, freedom = w[:parameters], w[parameters:], _freedom(parameters)
    tails = (freedom + parameters) * math.log1p(inner(theta, theta) / freedom)
    return 0.5 * (inner(eta, eta) + tails) - energy


@spliced
def propose(
    frame: Frame, model: Model, batch: Batch, state: State, bits: Bits, outcome: Array
) -> bool:
    """Offer the next proposal, and return whether it was taken. Adds to an `Outcome`'s fields."""
    queue, count = batch.queue, len(frame.scale)
    if not queue[_LEFT]:
        queue[_SEED], queue[_LEFT], batch.notes[0, 0] = word(bits), len(batch.draws), 0.0
    if not batch.notes[0, 0]:
        _draw(frame, model, batch)
    j = queue[_LEFT] = queue[_LEFT] - 1
    w, energy = batch.draws[j][: len(state.w)], _complete(model, batch, j, count)
    gain = _log_weight(w, energy, count) - _log_weight(state.w, state.snapshot[ENERGY], count)
    probability = math.exp(min(0.0, gain)) if is_finite(gain) else 0.0
    outcome[0] += probability
    outcome[1] += 1
    # Far in Student's tails, a model may fail where no trajectory would go.
    outcome[3] += (batch.notes[j, 0] < 1.2 or not count) and not is_finite(gain)
    accepted = uniform(bits) < probability
    if accepted:
        copy(state.w, w)
        copy(state.snapshot, batch.snapshots[j])
    return accepted
