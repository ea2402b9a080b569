"""What a loop over rows reads and writes.

A segment is a run of rows with one body: ``(body, first row, end row, an index for each indexed
buffer...)``.
"""

from enum import Enum
from typing import NamedTuple

from pymc_pathspace.numerics.symbolic.expression import Slot, Value


class Access(Enum):
    """Which row of a buffer a step sees."""

    SHARED = "the only row"
    INDEXED = "the row that the segment names"
    ROW = "the step's own row"
    #: For wide tables, which then load as vectors. The last segment must end at the last row.
    COLUMNS = "the step's own row, of an array in Fortran order"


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
