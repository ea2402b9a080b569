"""Collect the arrays that a recursion reads, and hand out the expressions that read them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import Subtensor, indices_from_subtensor

from pymc_pathspace.graph.static import current_value, is_constant, loose_shapes, shape_of
from pymc_pathspace.graph.zeros import always_zero
from pymc_pathspace.grid import Grid, PathAt
from pymc_pathspace.numerics.recursion import FIRST_BLOCK, Array, Block, Indices, Recursion, Step
from pymc_pathspace.numerics.symbolic.expression import (
    Slot,
    Value,
    Values,
    apply,
    read,
    reads,
    slots,
    substitute,
    values,
)
from pymc_pathspace.numerics.symbolic.loop import Access

#: Whole numbers up to this size are written into the code, where they simplify it. Other
#: numbers are read from memory, so that new values reuse the compiled loop.
_LARGEST_LITERAL = 16
#: Relative to the largest time: well above the round-off in a node, or in a time that means one.
_MARGIN = 1e-13
_RESIZED = (
    "a path reads data whose length has changed since it was declared. Build the model again."
)


class Inputs:
    """The blocks of one recursion on a grid. Row k is node k, reached over the cell before it.

    Parameters
    ----------
    grid : Grid
        Its nodes are the rows.
    chaotic : bool
        Round computed parameters to 40 bits. The sampler and the trace compute them in different
        graphs, and a difference in the last bit would grow into another path.
    begins : ndarray, optional
        The time from which each row is reached, if that is not the node before it.
    extend : callable, optional
        Given another path's grid, that path and this grid, returns a grid and path that reach as
        far as this grid does.
    """

    def __init__(
        self,
        grid: Grid,
        chaotic: bool = False,
        begins: Array | None = None,
        extend: Callable[[Grid, Variable, Grid], tuple[Grid, Variable]] | None = None,
    ) -> None:
        self.grid, self._chaotic, self._extend = grid, chaotic, extend
        self.rows = grid.nodes.size
        self.groups = None if grid.groups is None else len(grid.groups)
        self.group_of_row = np.arange(self.rows) // (grid.n + 1)
        if begins is None:
            self.widths = np.insert(grid.steps, 0, 0.0, axis=-1).ravel()
            begins = np.concatenate([grid.nodes[..., :1], grid.nodes[..., :-1]], axis=-1).ravel()
        else:
            self.widths = grid.nodes.ravel() - begins
        self._begins = begins
        self._numbers: dict[float, int] = {}
        self._blocks: list[Block] = [Block(0)]
        self._tensors: list[Any] = [None]
        self._known: dict[Any, Any] = {}
        self._shapes: dict[Variable, Any] = {}

    def frozen(self, tensor: Variable) -> Any:
        """The value of a constant. Any shapes that it is computed from have to stay as they are."""
        self._shapes |= {x: current_value(x) for x in loose_shapes(tensor)}
        return current_value(tensor)

    def _add(self, tensor: Any, width: int, access: Access, index: Indices | None = None) -> int:
        tensor = pt.as_tensor(tensor)
        constant = is_constant(tensor)
        if constant:
            tensor = pt.constant(np.asarray(self.frozen(tensor), np.float64, order="C"))
        # The loop does not check bounds, so a later change of shape has to fail here.
        self._tensors.append(pt.specify_shape(tensor.astype("float64"), shape_of(tensor)))
        self._blocks.append(Block(width, access, constant, index))
        return FIRST_BLOCK + len(self._blocks) - 1

    def once[T](self, key: Any, make: Callable[[], T]) -> T:
        """What `make` returned the first time that this key was given."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _number(self, value: float) -> Value:
        if value.is_integer() and abs(value) <= _LARGEST_LITERAL:
            return value
        return read(FIRST_BLOCK, self._numbers.setdefault(value, len(self._numbers)))

    def constant(self, array: Any) -> Values:
        """Numbers that are the same at every step."""
        array = np.asarray(array, dtype=np.float64)
        if self.groups in array.shape:  # Every group must get the same expressions.
            key = (array.shape, array.tobytes())
            buffer = self.once(key, lambda: self._add(array, array.size, Access.SHARED))
            return self._with_zeros(reads(buffer, array.size).reshape(array.shape), array == 0)
        return values([self._number(x) for x in array.ravel().tolist()]).reshape(array.shape)

    def parameter(self, tensor: TensorVariable) -> Values:
        """A tensor that is the same at every step."""
        if is_constant(tensor):
            return self.constant(self.frozen(tensor))
        shape = shape_of(tensor)
        size = int(np.prod(shape))
        entries = reads(self.once(tensor, lambda: self._add(tensor, size, Access.SHARED)), size)
        if self._chaotic and tensor.owner and isinstance(tensor.owner.op, Elemwise | MakeVector):
            entries = values([apply("snap", x) for x in entries])
        return (
            self._with_zeros(entries.reshape(shape), always_zero(tensor))
            if shape
            else entries.reshape(())
        )

    def _with_zeros(self, entries: Values, zero: Any) -> Values:
        """Write in the zeros that every group shares, whichever axis turns out to be theirs."""
        axes = tuple(axis for axis, size in enumerate(entries.shape) if size == self.groups)
        return values(np.where(zero.all(axis=axes, keepdims=True), 0.0, entries))

    def _table(self, table: Any, access: Access, index: Indices | None = None) -> Values:
        shape = shape_of(pt.as_tensor(table))[1:]
        width = int(np.prod(shape))
        return reads(self._add(table, width, access, index), width).reshape(shape)

    def indexed(self, table: Any, index: Indices) -> Values:
        """The row of a table that `index` names for each step."""
        return self._table(table, Access.INDEXED, index)

    def per_row(self, table: Any) -> Values:
        """A table with a row for each step."""
        return self._table(table, Access.ROW)

    def _along(self, path: TensorVariable, fraction: float) -> Values:
        """Another path on this grid, interpolated a fraction of the way through the cell."""
        # Components share one block. A Deterministic stays, or `pm.do` on it would not be felt.
        node, axes = path.owner, len(self.grid.shape)
        if node and isinstance(node.op, Subtensor) and all(map(is_constant, node.inputs[1:])):
            index = indices_from_subtensor([*map(self.frozen, node.inputs[1:])], node.op.idx_list)
            if index[:axes] == (slice(None),) * axes:
                return values(self._along(node.inputs[0], fraction)[index[axes:]])
        shape = shape_of(path)[axes:]
        width = int(np.prod(shape))
        buffer = self.once(("path", path), lambda: self._add(path, width, Access.ROW))
        before, after = reads(buffer, width, lag=1), reads(buffer, width)
        return ((1 - fraction) * before + fraction * after).reshape(shape)

    def driver(self, grid: Grid, path: Variable, fraction: float) -> Values:
        """Another path on any grid, interpolated a fraction of the way through the cell."""
        if grid == self.grid and self._extend is None:
            return self._along(path, fraction)
        key = ("driver", path, fraction)
        return self.once(key, lambda: self.per_row(self._resampled(grid, path, fraction)))

    def _resampled(self, grid: Grid, path: Variable, fraction: float) -> TensorVariable:
        groups = self.grid.groups
        if grid.groups is not None and (groups is None or not groups.equals(grid.groups)):
            raise ValueError("a path with groups can only drive a path with the same groups.")
        if self._extend is not None:
            grid, path = self._extend(grid, path, self.grid)
        times = self.times(fraction)
        if grid.groups is None:
            return PathAt(grid).interpolate(path, times)
        table = PathAt(grid).interpolate(path, times.reshape(self.grid.shape))
        return table.reshape((self.rows, *shape_of(table)[2:]))

    @cached_property
    def width(self) -> Value:
        """The width of the cell."""
        changes = np.append(True, self.widths[1:] != self.widths[:-1])
        if 4 * changes.sum() > self.rows:  # Too irregular to reuse anything: vectorise instead.
            return self.per_row(self.widths).item()
        return self.indexed(self.widths[changes], np.cumsum(changes) - 1).item()

    def times(self, fraction: float) -> Array:
        """For each row, the time a fraction of the way through its cell.

        The ends are taken just inside it, so that a jump in time at a node counts in one cell.
        """
        ends = self.grid.nodes.ravel()
        times = ends if fraction == 1 else self._begins + fraction * (ends - self._begins)
        return times + (1 - 2 * fraction) * np.minimum(_MARGIN * abs(ends).max(), self.widths / 4)

    def time(self, fraction: float) -> Values:
        """The time a fraction of the way through the cell."""
        return self.once(("time", fraction), lambda: self.per_row(self.times(fraction)))

    def own_group(self, entries: Values, axis: int) -> Values | None:
        """Each step's own entry along an axis of groups, or None if that is not such an axis.

        Along such an axis the expressions differ only in which parameter they read.
        """
        rows = np.moveaxis(entries, axis, 0).reshape(entries.shape[axis], -1)
        read_by = [slots(row) for row in rows]
        for row, own in zip(rows, read_by, strict=True):
            renamed = {old: read(*new) for old, new in zip(read_by[0], own, strict=False)}
            if any(substitute(rows[0], renamed.get) != row):
                return None
        varying = [group for group in zip(*read_by, strict=True) if len(set(group)) > 1]
        if not all(map(self._one_table, varying)):
            return None
        gathered = {group[0]: self._gather(group) for group in varying}
        return substitute(rows[0], gathered.get).reshape(np.delete(entries.shape, axis))

    def _one_table(self, group: Sequence[Slot]) -> bool:
        places = {(slot.buffer, slot.lag) for slot in group}
        return len(places) == 1 and group[0].buffer > FIRST_BLOCK and not group[0].lag

    def _gather(self, group: Sequence[Slot]) -> Value:
        block = group[0].buffer - FIRST_BLOCK
        tensor, columns = self._tensors[block], np.array([slot.column for slot in group])
        if self._blocks[block].access is Access.ROW:
            table = tensor.reshape((self.rows, -1))
            return self.per_row(table[np.arange(self.rows), columns[self.group_of_row]]).item()
        if tensor.type.shape != columns.shape or any(columns != np.arange(len(columns))):
            tensor = tensor.ravel()[columns]
        return self.once(("group", tensor), lambda: self.indexed(tensor, self.group_of_row).item())

    def finish(
        self, steps: Sequence[Step], kinds: Indices, noises: int
    ) -> tuple[Recursion, list[Variable]]:
        """The recursion with these steps, and the tensors of the blocks that they read."""
        self._blocks[0] = Block(len(self._numbers))
        self._tensors[0] = pt.constant(np.array(list(self._numbers), dtype=np.float64))
        found = {slot.buffer for step in steps for slot in slots(step.values())}
        used = sorted(buffer - FIRST_BLOCK for buffer in found if buffer >= FIRST_BLOCK)
        number = {FIRST_BLOCK + old: FIRST_BLOCK + new for new, old in enumerate(used)}
        steps = [
            step.substitute(lambda s: read(number.get(s.buffer, s.buffer), s.column, s.lag))
            for step in steps
        ]
        blocks = tuple(self._blocks[i] for i in used)
        recursion = Recursion(len(steps[0].state), noises, tuple(steps), kinds, blocks)
        tensors = [self._tensors[i] for i in used]
        if self._shapes and blocks:
            # A driver has to stay a plain view of its path, so a constant carries the check.
            i = int(np.argmax([block.constant for block in blocks]))
            same = (pt.eq(x, shape).all() for x, shape in self._shapes.items())
            tensors[i] = CheckAndRaise(ValueError, _RESIZED)(tensors[i], *same)
        return recursion, tensors
