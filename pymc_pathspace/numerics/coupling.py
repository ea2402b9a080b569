"""Move the data that live gains read, linearly in the parameters, around each evaluation.

Any parameter may act, such as the effect of a covariate or one subject's noise level, and each acts
on few rows or on all. So the slopes are a sparse matrix, which is applied outside the loops.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

from pymc_pathspace.numerics.binding import SIGNATURE, Binding, invoke, pointer, spliced
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.threads import exclusive


class Coupling(NamedTuple):
    """``room[places] = slopes @ (theta - centre)``. The gradients lie `twin` entries further on."""

    places: Indices
    twin: int
    slopes: csr_array
    centre: Array

    def apply(self, theta: Array, room: Array) -> None:
        """Write the changes for some parameters."""
        room.flat[self.places] = self.slopes @ (theta - self.centre)

    def around(self, inner: Binding, theta: Array, room: Array, gradient: Array) -> Binding:
        """An evaluation that applies this first, and then adds to any gradient that has entries."""
        slopes, table = self.slopes, [inner.address, inner.table_address, self.twin]
        integers = [x.astype(np.uint64) for x in (self.places, slopes.indptr, slopes.indices)]
        arrays = [*integers, slopes.data, self.centre, theta, room, gradient]
        table += [word for x in arrays for word in (x.ctypes.data, x.size)]
        return Binding(_entry().address, table, (inner, arrays))


@spliced
def _array(table: Any, i: int, dtype: Any) -> Any:
    return numba.carray(pointer(table[3 + 2 * i]), table[4 + 2 * i], dtype)


def _evaluate(table: Any) -> int:
    places, ends = _array(table, 0, np.uint64), _array(table, 1, np.uint64)
    columns, slopes = _array(table, 2, np.uint64), _array(table, 3, np.float64)
    centre, theta = _array(table, 4, np.float64), _array(table, 5, np.float64)
    room, gradient = _array(table, 6, np.float64), _array(table, 7, np.float64)
    for i in range(len(places)):
        change = 0.0
        for j in range(ends[i], ends[i + 1]):
            change += slopes[j] * (theta[columns[j]] - centre[columns[j]])
        room[places[i]] = change
    done, twins = invoke(table[0], (table[1],)), room[table[2] :]
    for i in range(len(places) if len(gradient) else 0):
        for j in range(ends[i], ends[i + 1]):
            gradient[columns[j]] += slopes[j] * twins[places[i]]
    return done


@cache
@exclusive
def _entry() -> Any:
    return numba.cfunc(SIGNATURE, cache=True)(_evaluate)
