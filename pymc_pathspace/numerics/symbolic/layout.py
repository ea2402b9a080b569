"""What a loop over rows reads and writes.

A segment is a run of rows with one body: ``(body, first row, end row, an index for each indexed
buffer...)``.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.symbolic.expression import Slot, Value


class Access(Enum):
    """Which row of a buffer a step sees."""

    SHARED = "the only row"
    INDEXED = "the row that the segment names"
    ROW = "the step's own row"
    #: For wide tables, which then load as vectors. The last segment must end at the last row.
    COLUMNS = "the step's own row, of an array that `by_columns` has laid out"


def by_columns(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """A table in Fortran order, with its columns an odd number of cache lines apart.

    With about a power of two of rows, they would otherwise all compete for one place in the cache.
    """
    padded = np.zeros((((len(table) + 7) | 8) & ~7, table.shape[1]), order="F")
    padded[: len(table)] = table
    return padded


class Buffer(NamedTuple):
    """The layout of a float64 array."""

    width: int
    access: Access
    #: Another indexed buffer, whose column of the segments this one shares.
    index_of: int | None = None


#: Assignments, all made at once at the end of a step.
type Body = tuple[tuple[Slot, Value], ...]


class Loop(NamedTuple):
    """What to compile."""

    buffers: tuple[Buffer, ...]
    bodies: tuple[Body, ...]
    reverse: bool = False
