"""The matrices of piecewise linear finite elements, and solves with them in O(n)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_pathspace.numerics.binding import allocating
from pymc_pathspace.numerics.recursion import Array


class Bands(NamedTuple):
    """A symmetric tridiagonal matrix, or a lower bidiagonal one. ``below[i]`` is at (i, i - 1)."""

    diagonal: Array
    below: Array

    def to_sparse(self) -> sparse.csr_array:
        """The symmetric matrix."""
        bands = [self.below[1:], self.diagonal, self.below[1:]]
        return sparse.diags_array(bands, offsets=[-1, 0, 1], format="csr")


class Elements(NamedTuple):
    """The matrices on the free nodes of some paths, one component after another."""

    mass: Bands
    stiffness: Bands
    #: The row and the component of each free node.
    rows: NDArray[np.int64]
    components: NDArray[np.int64]


def elements(widths: Array, springs: Array, free: NDArray[np.bool_]) -> Elements:
    """Assemble ``M = <phi_i, phi_j>`` and ``K = <phi_i', phi_j'> + diag(springs)``.

    `widths` has the cell before each row, which is 0 where a path begins. `springs`, the
    alpha / beta of Robin ends, and `free` have the axes (row, component).
    """
    components, rows = (np.ascontiguousarray(index) for index in np.nonzero(free.T))
    joined = np.append(False, (np.diff(rows) == 1) & (np.diff(components) == 0))

    def assembled(cells: Array, own: float, shared: float) -> Bands:
        around = cells + np.append(cells[1:], 0)
        return Bands(own * around[rows], shared * cells[rows] * joined)

    stiffness = assembled(np.divide(1, widths, np.zeros(len(widths)), where=widths > 0), 1, -1)
    stiffness.diagonal[:] += springs[rows, components]
    return Elements(assembled(widths, 1 / 3, 1 / 6), stiffness, rows, components)


@allocating
def factorise(A: Bands, scale: float, K: Bands) -> Bands:
    """The Cholesky factor of ``A + scale K``."""
    L = Bands(np.empty_like(A.diagonal), np.empty_like(A.below))
    pivot = 1.0
    for i in range(len(L.diagonal)):
        L.below[i] = (A.below[i] + scale * K.below[i]) / pivot
        pivot = L.diagonal[i] = np.sqrt(A.diagonal[i] + scale * K.diagonal[i] - L.below[i] ** 2)
    return L


@allocating
def solve_lower(L: Bands, x: Array) -> None:
    """Replace x by ``inverse(L) @ x``."""
    last = 0.0
    for i in range(len(x)):
        last = x[i] = (x[i] - L.below[i] * last) / L.diagonal[i]


@allocating
def solve_upper(L: Bands, x: Array) -> None:
    """Replace x by ``inverse(L.T) @ x``."""
    carried = 0.0
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - carried) / L.diagonal[i]
        carried = L.below[i] * x[i]
