"""Draw a declared path at new times: first extend it past its last node, then fill in cells.

Processes that are exact on any grid are extended straight to the new times. A scheme steps along
a lattice that the grid and the drift fix, so its law does not depend on which times are asked for.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.jumps import Jumps
from pymc_pathspace.graph.solve import Law
from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.graph.tracing import TracedFunction
from pymc_pathspace.grid import MAX_NODES, Grid
from pymc_pathspace.numerics.recursion import NOISE, STATE, Array, Indices, Recursion, Step
from pymc_pathspace.numerics.symbolic.expression import reads, select, slots, values
from pymc_pathspace.numerics.transition import Transition
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.assembly import assemble
from pymc_pathspace.processes.bridges import Cell
from pymc_pathspace.processes.declared import Declared, declaration_of
from pymc_pathspace.processes.pins import Pins, last_rows

_POINTWISE_IN_TIME = (DimShuffle, Elemwise, Subtensor, ViewOp)
#: No node can be put on a jump at a random time, so each step is split into so many.
_PARTS = 32
_MOVED = (
    "the data have moved a jump of the drift, such as a dose, since the forecast chose its steps. "
    "Call pm.set_data before conditional, for each scenario inside `with model.copy():`."
)


class Points(NamedTuple):
    """Model times, each with the number of its group."""

    times: Array
    codes: Indices

    @classmethod
    def first_nodes(cls, grid: Grid) -> Points:
        """The start of each group."""
        return cls(np.atleast_2d(grid.nodes)[:, 0], np.arange(len(grid.lengths)))

    @classmethod
    def last_nodes(cls, grid: Grid) -> Points:
        """The end of each group."""
        return cls(np.atleast_2d(grid.nodes)[:, -1], np.arange(len(grid.lengths)))

    @classmethod
    def nodes(cls, grid: Grid) -> Points:
        """Every row of a grid, padding included."""
        return cls(grid.nodes.ravel(), np.arange(grid.nodes.size) // (grid.n + 1))

    def __or__(self, other: Points) -> Points:
        return Points(np.append(self.times, other.times), np.append(self.codes, other.codes))

    def _labels(self, like: Grid) -> Any:
        return None if like.groups is None else pd.Categorical.from_codes(self.codes, like.groups)

    def as_grid(self, like: Grid) -> Grid:
        """The grid with these nodes, and the groups of another."""
        return Grid.from_times(self.times, groups=self._labels(like))

    def rows_in(self, grid: Grid) -> Indices:
        """Where these nodes are in a flattened grid."""
        return grid.index(self.times, self._labels(grid))


class Stretch(NamedTuple):
    """States on a grid, with a row for each of its flattened nodes."""

    grid: Grid
    states: TensorVariable


def _lattice(grid: Grid, wanted: Points, parts: int) -> Points:
    """Steps of a part of the grid's mean width, from each group's end until they cover `wanted`."""
    last = Points.last_nodes(grid).times
    width, counts = grid.steps.sum() / np.count_nonzero(grid.steps) / parts, np.zeros(len(last))
    np.maximum.at(counts, wanted.codes, np.ceil((wanted.times - last[wanted.codes]) / width))
    if counts.max() * len(last) > MAX_NODES:
        raise ValueError(
            f"a forecast to model time {wanted.times.max()} takes {counts.max():,.0f} steps, which "
            "follow the grid's mean width. Check the units of the times, or fit on a coarser grid."
        )
    codes = np.repeat(np.arange(len(last)), counts.astype(np.intp))
    steps = np.arange(len(codes)) - np.searchsorted(codes, codes) + 1
    return Points(last[codes] + width * steps, codes)


def _with_jumps(grid: Grid, wanted: Points, every: list[Jumps]) -> Points:
    """A lattice with nodes where the drift jumps. No pulse is taken to be shorter than a cell."""
    lattice = _lattice(grid, wanted, _PARTS if any(own.are_random for own in every) else 1)
    last = Points.last_nodes(grid).times
    ends = last.copy()
    np.maximum.at(ends, lattice.codes, lattice.times)
    widths = grid.steps[grid.steps > 0]
    spacing = np.clip(widths.min(), widths.mean() / 500, widths.mean() / 8) / 2
    found = [own.times(last.min(), ends.max(), spacing) for own in every]
    if not (jumps := np.sort(np.concatenate([[], *found]))).size:
        return lattice
    # A node within round-off of a jump could be on its wrong side.
    slack = 2 * grid.tolerance
    apart = np.equal(*np.searchsorted(jumps, [lattice.times - slack, lattice.times + slack]))
    codes, which = np.nonzero((jumps > last[:, None] + slack) & (jumps <= ends[:, None] + slack))
    return Points(lattice.times[apart], lattice.codes[apart]) | Points(jumps[which], codes)


def _unless_moved(forecast: TensorVariable, ahead: Grid, every: list[Jumps]) -> TensorVariable:
    """The forecast, or an error once new data have put a jump inside one of its steps."""
    if not (movable := [own for own in every if own.read_data]):
        return forecast
    ends, slack = np.atleast_2d(ahead.nodes), 4 * ahead.tolerance
    cells = np.unique(np.column_stack([ends[:, :-1].ravel(), ends[:, 1:].ravel()]), axis=0)
    begins, ends = (cells[np.diff(cells)[:, 0] > 2 * slack] + [slack, -slack]).T
    conditions = [own.stay_outside(begins, ends) for own in movable]
    return CheckAndRaise(ValueError, _MOVED)(forecast, *conditions)


def _left_rows(grid: Grid, points: Points) -> Indices:
    """The row of the last real node that is no later than each point."""
    nodes = Points.nodes(grid)
    # Complex numbers sort by their real part first, here the group.
    keys = points.codes + 1j * (points.times + grid.tolerance)
    rows = np.searchsorted(nodes.codes + 1j * nodes.times, keys, side="right") - 1
    return np.minimum(rows, last_rows(grid)[points.codes])


def _runs_along(x: Variable, grid: Grid) -> bool:
    return isinstance(x, TensorVariable) and shape_of(x)[: len(grid.shape)] == grid.shape


class Continuation:
    """One joint draw of a path, and of the paths that drive it, at new times.

    `noises` are placeholders, for the caller to replace with standard normal variables.
    `bypassed` are the Deterministics that are continued from their definitions, not their values.
    """

    def __init__(self) -> None:
        self.noises: list[TensorVariable] = []
        self.bypassed: list[TensorVariable] = []
        self._drivers: dict[Variable, Stretch] = {}

    def at(self, declared: Declared, points: Points) -> TensorVariable:
        """The path at some points, a row for each."""
        stretch = self._extended(declared, points, declared.process._exact_on_any_grid)
        states = self._filled(declared, stretch, points)
        return self._visible(declared, states, points.times.shape)

    def _visible(self, declared: Declared, states: Any, shape: tuple[int, ...]) -> TensorVariable:
        return states[:, :: declared.process._order].reshape(shape + declared.axes.shape)

    def _driver(self, grid: Grid, path: Variable, reader: Grid) -> tuple[Grid, Variable]:
        """A driving path, or an entrywise function of some, extended as far as its reader."""
        declared, node = declaration_of(path), path.owner
        if declared is not None:
            if path not in self._drivers:
                times, codes = Points.last_nodes(reader)
                ends = Points(times, codes * (grid.groups is not None))
                self._drivers[path] = self._extended(declared, ends, directly=False)
            longer, states = self._drivers[path]
            return longer, self._visible(declared, states, longer.shape)
        if node is None or not isinstance(node.op, _POINTWISE_IN_TIME):
            return grid, path
        timed = [x for x in node.inputs if _runs_along(x, grid)]
        parts = {x: self._driver(grid, x, reader) for x in timed}
        grids = {longer for longer, _ in parts.values()}
        if len(grids) != 1:
            return grid, path
        self.bypassed += [path] * isinstance(node.op, ViewOp)
        return grids.pop(), node.op(*(parts[x][1] if x in parts else x for x in node.inputs))

    def _arguments(self, declared: Declared, grid: Grid, begins: Array | None = None) -> Arguments:
        inputs = Inputs(grid, begins=begins, extend=self._driver)
        return Arguments(inputs, declared.axes.shape, declared.drivers)

    def _solve(self, recursion: Recursion, blocks: list[Variable], grid: Grid) -> TensorVariable:
        law, noise = Law(recursion, grid, (recursion.states,)), None
        if recursion.noises:
            self.noises.append(noise := pt.tensor(dtype="float64", shape=law.noise_shape))
        return law.solve(noise, blocks)[0].reshape((recursion.rows, recursion.states))

    def _extended(self, declared: Declared, wanted: Points, directly: bool) -> Stretch:
        process, grid = declared.process, declared.axes.grid
        self.bypassed += [declared.path] * (declared.path is not declared.state)
        states, last = declared.state.reshape((grid.nodes.size, -1)), Points.last_nodes(grid)
        later = wanted.times > last.times[wanted.codes] + grid.tolerance
        if not later.any():
            return Stretch(grid, states)
        wanted = Points(wanted.times[later], wanted.codes[later])
        if not process._forecasts:
            raise ValueError(
                f"{declared.path.name!r} ends at {grid.to_times(last.times[wanted.codes[0]])}, "
                f"and a {type(process).__name__} has no values after its last node."
            )
        shape = declared.axes.shape
        jumps = [Jumps(TracedFunction(f, shape, "drift")) for f in process._functions()]
        ahead = (last | (wanted if directly else _with_jumps(grid, wanted, jumps))).as_grid(grid)
        arguments = self._arguments(declared, ahead)
        inputs = arguments.inputs
        start = inputs.indexed(states[last_rows(grid)], inputs.group_of_row)
        pins = Pins.none(arguments.size)
        dynamics = process._dynamics(arguments, start, pins)._replace(start=Transition.of(start))
        forecast = self._solve(*assemble(inputs, dynamics, pins, []), ahead)
        forecast = _unless_moved(forecast, ahead, jumps)

        nodes = Points.nodes(grid) | Points.nodes(ahead)
        whole = nodes.as_grid(grid)
        sources = np.zeros(whole.nodes.size, dtype=np.intp)
        sources[nodes.rows_in(whole)] = np.arange(len(nodes.times))
        return Stretch(whole, pt.concatenate([states, forecast])[sources])

    def _filled(self, declared: Declared, known: Stretch, wanted: Points) -> TensorVariable:
        """The states at points within a stretch, as a recursion over those points in order."""
        nodes, tolerance = known.grid.nodes.ravel(), known.grid.tolerance
        left = _left_rows(known.grid, wanted)
        if np.all(wanted.times - nodes[left] <= tolerance):
            return known.states[left]
        # With its first node, no group is empty.
        grid = (Points.first_nodes(known.grid) | wanted).as_grid(known.grid)
        points = Points.nodes(grid)
        times, left = points.times, _left_rows(known.grid, points)
        padding = np.arange(len(times)) % (grid.n + 1) >= grid.lengths[points.codes]
        inside = (times - nodes[left] > tolerance) & ~padding
        follows = np.append(False, inside[:-1] & (left[1:] == left[:-1]))
        right, latest = left + inside, np.where(follows, np.roll(times, 1), nodes[left])

        arguments = self._arguments(declared, grid, begins=nodes[left])
        inputs = arguments.inputs
        ends = [inputs.per_row(known.states[rows]) for rows in (left, right)]
        spans = times - latest, nodes[right] - times, nodes[right] - nodes[left]
        table = np.column_stack([follows, *spans])
        after_another, *gaps = inputs.per_row(table)
        pairs = zip(reads(STATE, len(ends[0])), ends[0], strict=True)
        before = values([select(after_another, *pair) for pair in pairs])
        state = declared.process._between(arguments, Cell(ends[0], ends[1], before, *gaps))
        noises = max((slot.column + 1 for slot in slots(state) if slot.buffer == NOISE), default=0)
        steps = [Step(tuple(ends[0])), Step(tuple(state))]
        filled = self._solve(*inputs.finish(steps, inside.astype(np.int64), noises), grid)
        return filled[wanted.rows_in(grid)]
