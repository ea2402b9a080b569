"""Move the data that live gains read with the parameters, around each evaluation.

Any parameter may act, such as the effect of a covariate or one subject's noise level, and each acts
on few rows or on all. So the slopes are a sparse matrix, which is applied outside the loops.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import exprel

from pymc_pathspace.numerics.binding import Binding, argument, evaluate_inner, wrapped
from pymc_pathspace.numerics.recursion import Array, Indices


class Coupling(NamedTuple):
    """``room[places] = slopes @ (expm1(rates (theta - centre)) / rates)``; a rate of 0 is linear.

    The gradients lie `twin` entries further on.
    """

    places: Indices
    twin: int
    slopes: csr_array
    centre: Array
    rates: Array

    def apply(self, theta: Array, room: Array) -> None:
        """Write the changes for some parameters."""
        offsets = theta - self.centre
        room.flat[self.places] = self.slopes @ (offsets * exprel(self.rates * offsets))

    def around(self, model: Binding, theta: Array, room: Array, gradient: Array) -> Binding:
        """An evaluation that applies this first, and then adds to any gradient that has entries."""
        slopes, twins = self.slopes, room[self.twin :]
        integers = [x.astype(np.uint64) for x in (self.places, slopes.indptr, slopes.indices)]
        arrays = [*integers, slopes.data, self.centre, theta, room, twins, gradient]
        return wrapped(_evaluate, model, [*arrays, self.rates, np.zeros(len(theta))])


def _evaluate(table: Any) -> int:
    places, ends = argument(table, 0, np.uint64), argument(table, 1, np.uint64)
    columns, slopes = argument(table, 2, np.uint64), argument(table, 3)
    centre, theta, room = argument(table, 4), argument(table, 5), argument(table, 6)
    rates, bent = argument(table, 9), argument(table, 10)
    for j in range(len(theta)):
        offset = theta[j] - centre[j]
        bent[j] = math.expm1(rates[j] * offset) / rates[j] if rates[j] else offset
    for i in range(len(places)):
        change = 0.0
        for j in range(ends[i], ends[i + 1]):
            change += slopes[j] * bent[columns[j]]
        room[places[i]] = change
    done, twins, gradient = evaluate_inner(table), argument(table, 7), argument(table, 8)
    for i in range(len(places) if len(gradient) else 0):
        for j in range(ends[i], ends[i + 1]):
            k = columns[j]
            gradient[k] += slopes[j] * twins[places[i]] * (1 + rates[k] * bent[k])
    return done
