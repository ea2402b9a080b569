"""What a loop over rows reads and writes.

A segment is a run of rows with one body: ``(body, first row, end row, an index for each indexed
buffer...)``.
"""

import math
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.symbolic.expression import Slot, Value

#: The rows that a loop takes at a time.
LANES = 8


class Access(Enum):
    """Which row of a buffer a step sees."""

    SHARED = "the only row"
    INDEXED = "the row that the segment names"
    ROW = "the step's own row"
    #: For wide tables, whose columns then load as vectors from one place.
    TILES = "the step's own row, of an array that `tiled` has laid out"


def in_tiles(rows: NDArray[np.int64], height: int) -> tuple[Any, ...]:
    """The index of some rows in a tiled table. The second tile begins with the first step."""
    return (rows + height - 1) // height, slice(None), (rows - 1) % height


def tiled(table: NDArray[np.float64], access: Access) -> NDArray[np.float64]:
    """A table by tile, column and row in the tile. Unless the access is by tiles, each has one."""
    height = LANES if access is Access.TILES else 1
    shape = (len(table) + height - 2) // height + 1, table.shape[1], height
    room = np.zeros(math.prod(shape) + 8)
    # A vector that straddles two cache lines takes twice as long to load.
    tiles = room[-room.ctypes.data // 8 % 8 :][: math.prod(shape)].reshape(shape)
    tiles[in_tiles(np.arange(len(table)), height)] = table
    return tiles


class Buffer(NamedTuple):
    """The layout of a float64 array."""

    width: int
    access: Access
    #: Another indexed buffer, whose column of the segments this one shares.
    index_of: int | None = None


#: Assignments, all made at once at the end of a step.
type Body = tuple[tuple[Slot, Value], ...]


class Place(NamedTuple):
    """Where a buffer begins: some numbers after one of the pointers in the table."""

    pointer: int
    offset: int = 0


class Loop(NamedTuple):
    """What to compile."""

    buffers: tuple[Buffer, ...]
    bodies: tuple[Body, ...]
    reverse: bool = False
    #: Whether each lane does a run of its own. The table of pointers then has a row for each.
    abreast: bool = False
    #: The buffers that such runs only read, and have in common.
    common: frozenset[int] = frozenset()
    #: Those of the buffers, if not in the table's order. None is a row of zeros of the loop's own.
    places: tuple[Place | None, ...] = ()
