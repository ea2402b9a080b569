"""Solve several proposals' paths at once, one in each lane of a vector.

The model is called twice for each. First it only turns the parameters into the inputs of its
recursion. Once the loop has run, it takes the path as given, and adds the rest of the energy.
"""

from typing import Any

import numpy as np

from pymc_pathspace.numerics.independent import Batch, Solver
from pymc_pathspace.numerics.symbolic.layout import LANES
from pymc_pathspace.numerics.symbolic.loop import pointers
from pymc_pathspace.numerics.target import Steering, Target, split

#: With a larger position, the proposals would take too much memory.
_MAX_SIZE = 200_000
#: A linear step has little to wait for, unless its segments are too short to fill a pipeline.
_SHORT = 50


def can_batch(target: Target, steering: Steering) -> bool:
    """Whether that is possible, and faster."""
    if len(target.stacks) != 1 or target.fixed or target.function.needs_python:
        return False
    if steering.form.live:
        return False
    variant = target.stacks[0].feedback.variant(steering.form)
    if target.size > _MAX_SIZE or not variant.can_run_abreast:
        return False
    return not variant.linear or variant.rows < _SHORT * len(variant.segments)


class Batcher:
    """Widens a single proposal's `batch`, and owns the arrays whose addresses that holds."""

    def __init__(self, target: Target, steering: Steering, single: Batch) -> None:
        ((feedback, _, sizes),), (gains,), (given,) = target.stacks, steering.gains, target.given
        variant = feedback.variant(steering.form)
        shapes: dict[Any, Any] = {
            (0, "block", b): (sizes[b],) for b in feedback.recursion.variable_blocks
        }
        shapes |= {"dials": (feedback.dials,)} if feedback.dials else {}
        inputs = np.zeros(sum(size for (size,) in shapes.values()))
        work = np.zeros((LANES, 2 + variant.states + len(inputs)))
        rows = single.draws, single.notes, single.positions, single.snapshots
        draws, notes, positions, snapshots = (np.zeros((LANES, x.size)) for x in rows)

        every = {(0, "block", b): block for b, block in enumerate(target.blocks[0])}
        target.bind_to(steering, {key: x for key, x in every.items() if key not in shapes})()
        blocks = dict(enumerate([*every.values(), given if gains is None else gains, given]))
        tables = []
        for row, position, snapshot in zip(work, positions, snapshots, strict=True):
            sums, state, *own = split(row, [(2,), (variant.states,), *shapes.values()])
            blocks |= zip(variant.variable_blocks, own, strict=True)
            (path,), (xi,) = target.paths_of(snapshot), target.noises_of(snapshot)
            eta = position[target.parameters :]
            tables.append(pointers([state, eta, *blocks.values(), path, sums, xi]))
        self._table, self._segments = np.array(tables), feedback.segments()

        places = zip(shapes, split(inputs, list(shapes.values())), strict=True)
        self._first = target.bind_to(steering, dict(places))
        self._second = target.bind(steering, horizons=[0])
        solver = Solver(
            variant.abreast.address,
            (self._table.ctypes.data, self._segments.ctypes.data, len(self._segments)),
            self._first.table_address if shapes else 0,
            self._second.table_address,
        )
        self.batch = Batch(
            solver, single.queue, draws, notes, positions, snapshots, work, inputs, given.ravel()
        )
