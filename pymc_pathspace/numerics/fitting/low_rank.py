"""Correct the directions of eta whose curvature the smoother got wrong.

It sees the likelihood node by node, so it misses terms that join nodes, such as increments and
integrals, or paths on different grids. Lanczos's method finds those directions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.recursion import Array

#: Curvatures in these ranges cost less than correcting them would: any, and those of many
#: directions if there are kicks.
_TOLERATED, _TOLERATED_IN_MANY, _MANY = (0.4, 2.0), (0.2, 3.0), 4
#: Every evaluation reads all the directions twice.
_MAX_RANK, _MAX_ENTRIES = 160, 20_000_000


class Correction(NamedTuple):
    """Orthonormal directions, and the standard deviation along each."""

    directions: Array
    stretches: Array

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Some rows of noise with the corrected covariance."""
        halfway = self._replace(stretches=self.stretches**0.5)
        return halfway.solve(rng.standard_normal((count, self.directions.shape[1])))

    def solve(self, rows: Array) -> Array:
        """Each row, divided by the curvature."""
        return rows + ((rows @ self.directions.T) * (self.stretches**2 - 1)) @ self.directions


def _outside(values: Array, bounds: tuple[float, float]) -> NDArray[np.bool_]:
    return (values < bounds[0]) | (values > bounds[1])


def correction(
    hessian: Callable[[Array], Array], size: int, rng: np.random.Generator, kicks: bool
) -> Correction:
    """The correction for a Hessian that is the identity in most directions."""
    most = min(_MAX_RANK, _MAX_ENTRIES // max(size, 1), size)
    basis, projected = np.zeros((0, size)), np.zeros((most, most))
    values, axes, wrong = np.zeros(0), np.zeros((0, 0)), np.zeros(0, dtype=bool)
    vector, counts = np.zeros(size), [0]

    def rest(x: Array) -> Array:
        x = x - (basis @ x) @ basis
        return x - (basis @ x) @ basis

    while len(basis) < most and counts[-5:] != counts[-1:] * 5:
        if np.linalg.norm(vector) < 0.1:  # One sequence finds a repeated eigenvalue only once.
            fresh = rest(rng.standard_normal(size)) / size**0.5
            vector = rest(hessian(fresh) - fresh)
            if not np.linalg.norm(vector) > 0.01 / size**0.5:
                break
        basis = np.vstack([basis, vector / np.linalg.norm(vector)])
        image, k = hessian(basis[-1]), len(basis)
        projected[k - 1, :k], vector = basis @ image, rest(image)
        values, axes = np.linalg.eigh(projected[:k, :k])
        wrong = _outside(values, _TOLERATED)
        if kicks and wrong.sum() >= _MANY:
            wrong = _outside(values, _TOLERATED_IN_MANY)
        counts.append(int(wrong.sum()))
    # Curvature near zero or below it means that the energy is not quadratic at that range.
    curvatures = np.maximum(np.abs(values[wrong]), 0.02)
    return Correction(axes[:, wrong].T @ basis, curvatures**-0.5)
