"""Find the rows of a Hessian that one evaluation can give together.

A group's own parameter reaches only that group's part of the gradient. So those of all the groups
can be moved at once, after one pass over the parameters has shown what each of them reaches.
"""

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.recursion import Array

#: The latest sets that a row may join. A dense Hessian would otherwise take quadratic time.
_TRIED = 16


def disjoint_sets(reach: NDArray[np.bool_]) -> list[list[int]]:
    """Sets of rows of which no two reach the same column."""
    sets: list[tuple[list[int], NDArray[np.bool_]]] = []
    for i, row in enumerate(reach):
        own = next((x for x in sets[-_TRIED:] if not x[1][row].any()), None)
        if own is None:
            sets.append(own := ([], np.zeros_like(row)))
        own[0].append(i)
        own[1][row] = True
    return [members for members, _ in sets]


def separated(sums: Array, sets: list[list[int]], reach: NDArray[np.bool_]) -> Array:
    """Each row, from the sum over each set."""
    rows = np.empty(reach.shape)
    for total, members in zip(sums, sets, strict=True):
        rows[members] = total * reach[members] if len(members) > 1 else total
    return rows
