"""Correct the directions of eta whose curvature the smoother got wrong.

It sees the likelihood node by node, so it misses terms that join nodes, such as increments and
integrals, or paths on different grids. Lanczos's method finds those directions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from pymc_pathspace.numerics.recursion import Array

#: Curvatures in this range cost less than correcting them would.
_TOLERATED = (0.4, 2.0)
#: Every evaluation reads all the directions twice.
_MAX_RANK, _MAX_ENTRIES = 160, 20_000_000


class Correction(NamedTuple):
    """Orthonormal directions, and the standard deviation along each."""

    directions: Array
    stretches: Array

    def solve(self, rows: Array) -> Array:
        """Each row, divided by the curvature."""
        return rows + ((rows @ self.directions.T) * (self.stretches**2 - 1)) @ self.directions


def correction(hessian: Callable[[Array], Array], start: Array) -> Correction:
    """The correction for a Hessian that is the identity in most directions."""
    basis, diagonal, below = np.zeros((0, len(start))), [], []
    vector, counts = hessian(start / np.linalg.norm(start)) - start / np.linalg.norm(start), [0]
    values, axes, wrong = np.zeros(0), np.zeros((0, 0)), np.zeros(0, dtype=bool)
    while len(basis) < min(_MAX_RANK, _MAX_ENTRIES // len(start), len(start)):
        norm = np.linalg.norm(vector)
        if not norm > 1e-3 * min(1, len(start) ** -0.5) or counts[-4:] == counts[-1:] * 4:
            break
        below.append(norm)
        basis = np.vstack([basis, vector / norm])
        vector = hessian(basis[-1])
        diagonal.append(vector @ basis[-1])
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        values, axes = eigh_tridiagonal(diagonal, below[1:])
        wrong = (values < _TOLERATED[0]) | (values > _TOLERATED[1])
        counts.append(int(wrong.sum()))
    # Curvature near zero or below it means that the energy is not quadratic at that range.
    curvatures = np.maximum(np.abs(values[wrong]), 0.02)
    return Correction(axes[:, wrong].T @ basis, curvatures**-0.5)
