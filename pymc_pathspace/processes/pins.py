"""Noise-free observations: which nodes they fix, and to what."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import current_value, is_constant, shape_of
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import Indices
from pymc_pathspace.processes.arguments import Shape
from pymc_pathspace.processes.given import as_argument, holds_variables
from pymc_pathspace.processes.labels import groups_first, is_labelled_by_group


class Pins(NamedTuple):
    """Pinned rows in increasing order, their values, and which components each one fixes."""

    rows: Indices
    values: TensorVariable
    known: NDArray[np.bool_]

    @classmethod
    def none(cls, size: int) -> Pins:
        """No pins, on a state with this many components."""
        return cls.of_numbers(np.zeros(0, np.int64), np.zeros((0, size)))

    @classmethod
    def of_numbers(cls, rows: Indices, table: NDArray[np.float64]) -> Pins:
        """Pins from a table in which NaN marks what is not observed."""
        known = ~np.isnan(table)
        some = known.any(axis=1)
        return cls(rows[some], pt.constant(table[some]), known[some])

    def take(self, which: NDArray[Any]) -> Pins:
        """Some of the pins."""
        return Pins(
            self.rows[which], self.values[np.arange(len(self.rows))[which]], self.known[which]
        )


def _table(values: Any) -> NDArray[np.float64]:
    """Numbers as floats, with NaN for every kind of missing value."""
    frame = pd.DataFrame([values] if np.isscalar(values) else values)
    try:
        return frame.astype("Float64").to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(
            "the values of through= must be numbers. Convert them with pd.to_numeric(...)."
        ) from error


def read_through(through: Any, grid: Grid, shape: Shape) -> Pins:
    """The pins of ``through=(times, values)``, or ``(times, values, groups)``."""
    size = int(np.prod(shape))
    if through is None:
        return Pins.none(size)
    if not isinstance(through, tuple | list) or len(through) not in (2, 3):
        raise TypeError("through must be (times, values), or (times, values, groups).")
    times, values, *groups = through
    rows = np.atleast_1d(grid.index(times, *groups))
    symbolic = holds_variables(values)
    table = as_argument(values, "through") if symbolic else _table(values)
    found = shape_of(table) if symbolic else table.shape
    if np.prod(found) != len(rows) * size or (len(rows) > 1 and found[0] != len(rows)):
        raise ValueError(
            f"through has {len(rows)} times, and a state has shape {shape}, but the values have "
            f"shape {found}. Give a whole state for each time, with NaN for what is not observed."
        )
    table = table.reshape((len(rows), size))
    if symbolic:
        return _symbolic_pins(rows, table)
    if np.isinf(table).any():
        raise ValueError(f"through has infinite values, in rows {np.nonzero(np.isinf(table))[0]}.")
    return _merged(rows, table)


def _symbolic_pins(rows: Indices, table: TensorVariable) -> Pins:
    if len(np.unique(rows)) < len(rows):
        raise ValueError("through= repeats a time. With a model variable as values it must not.")
    return Pins(rows, table, np.ones(shape_of(table), dtype=bool)).take(np.argsort(rows))


def _merged(rows: Indices, table: NDArray[np.float64]) -> Pins:
    by_node = pd.DataFrame(table).groupby(rows)
    low, high = by_node.min(), by_node.max()
    clash = (~np.isclose(low, high, rtol=1e-12, atol=0, equal_nan=True)).any(axis=1)
    if clash.any():
        tied = np.flatnonzero(rows == low.index[clash][0]).tolist()
        raise ValueError(
            f"rows {tied} of through= give different values at one time, which no path can have. "
            "If the data are noisy, use a likelihood on grid.at(x, times) instead."
        )
    return Pins.of_numbers(low.index.to_numpy(), low.to_numpy())


def for_each_group(tensor: TensorVariable, grid: Grid, shape: Shape) -> TensorVariable:
    """A start or an end as a table with a row for each group."""
    tensor = groups_first(tensor, grid)
    groups, given = len(grid.lengths), shape_of(tensor)
    labelled = is_labelled_by_group(tensor, grid)
    if grid.groups is not None and given == (groups,) and (labelled or given != shape):
        tensor = tensor[:, None]
    return pt.broadcast_to(tensor, (groups, int(np.prod(shape))))


def last_rows(grid: Grid) -> Indices:
    """The row of each group's last real node."""
    return np.arange(len(grid.lengths)) * (grid.n + 1) + grid.lengths - 1


def with_end(pins: Pins, end: TensorVariable | None, grid: Grid, shape: Shape) -> Pins:
    """The pins, and one more at the last node of each group."""
    if end is None:
        return pins
    groups = grid.shape[:-1]
    if shape_of(groups_first(end, grid)) not in ((), shape, groups, groups + shape):
        raise ValueError(f"end has shape {shape_of(end)}, but a state has shape {shape}.")
    table = for_each_group(end, grid, shape)
    last = last_rows(grid)
    rows = np.append(pins.rows, last)
    table = pt.concatenate([pins.values, table]) if len(pins.rows) else table
    if is_constant(table):
        return _merged(rows, current_value(table))
    if np.isin(last, pins.rows).any():
        raise ValueError("through= gives a value at the last node, which end= already fixes.")
    known = np.vstack([pins.known, np.ones((len(last), pins.known.shape[1]), dtype=bool)])
    pins = Pins(rows, table, known)
    return pins.take(np.argsort(rows)) if len(rows) > len(last) else pins
