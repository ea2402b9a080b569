"""The affine map from the sampler's white coordinates w to the position (theta, eta).

``v = w + U' (D - 1) U w`` corrects a few directions. Then ``theta = centre + scale root v`` on
the parameters, and ``eta = centre + v + shear' (theta - centre)`` on the noise.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import compiled
from pymc_pathspace.numerics.recursion import Array, Indices


class Frame(NamedTuple):
    """See the module's docstring."""

    centre: Array
    scale: Array
    #: Square over the parameters, or empty for the identity.
    root: Array
    #: A row for each parameter, or no rows; zero outside the columns given by `spans`.
    shear: Array
    spans: Indices
    directions: Array
    stretches: Array

    @classmethod
    def of(cls, centre: Array, root: Array, shear: Array | None = None) -> Frame:
        """A frame from a root of the parameters' covariance: a matrix, or its diagonal."""
        scale = root if root.ndim == 1 else np.linalg.norm(root, axis=1)
        dense = np.zeros((0, 0)) if root.ndim == 1 else root / scale[:, None]
        shear = np.zeros((0, len(centre) - len(scale))) if shear is None else shear
        spans = np.zeros((len(shear), 2), dtype=np.int64)
        for row, span in zip(shear, spans, strict=True):
            if row.any():
                # A start or a group's parameter reaches only part of the path.
                mass = np.cumsum(row**2)
                span[:] = np.searchsorted(mass, mass[-1] * np.array([1e-6, 1 - 1e-6]))
                span[1] += 1
                row[: span[0]] = row[span[1] :] = 0.0
        dense, shear = np.ascontiguousarray(dense), np.ascontiguousarray(shear)
        return cls(centre, scale, dense, shear, spans, np.zeros((0, len(centre))), np.zeros(0))

    @property
    def parameter_root(self) -> Array:
        """The root of the parameters' covariance, as `of` takes it."""
        return self.scale[:, None] * self.root if len(self.root) else self.scale

    @property
    def log_determinant(self) -> float:
        """The log Jacobian of the map."""
        diagonal = np.log(self.scale).sum() + np.log(self.stretches).sum()
        return float(diagonal + np.linalg.slogdet(self.root)[1])

    def position(self, w: Array) -> Array:
        """The position with these white coordinates."""
        position = np.empty_like(w)
        place(self, w, position)
        return position

    def whiten(self, position: Array) -> Array:
        """The white coordinates of a position."""
        count, v = len(self.scale), position - self.centre
        if len(self.shear):
            v[count:] -= v[:count] @ self.shear
        v[:count] /= self.scale
        if len(self.root):
            v[:count] = np.linalg.solve(self.root, v[:count])
        return v + ((1 / self.stretches - 1) * (self.directions @ v)) @ self.directions


@compiled
def inner(a: Array, b: Array) -> float:
    """The inner product. BLAS would cost a call, and its threads would reorder the sum."""
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@compiled
def add_multiple(target: Array, factor: float, source: Array) -> None:
    """Do ``target += factor * source``."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@compiled
def copy(target: Array, source: Array) -> None:
    """``target[:] = source``, which takes numba seconds to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@compiled
def _stretch(frame: Frame, v: Array) -> None:
    for j in range(len(frame.stretches)):
        direction = frame.directions[j]
        add_multiple(v, (frame.stretches[j] - 1) * inner(direction, v), direction)


@compiled
def place(frame: Frame, w: Array, position: Array) -> None:
    """Write the position with white coordinates w."""
    count = len(frame.scale)
    copy(position, w)
    _stretch(frame, position)
    theta, eta = position[:count].copy(), position[count:]
    for i in range(count):
        position[i] = frame.scale[i] * (
            inner(frame.root[i], theta) if len(frame.root) else theta[i]
        )
    for i in range(len(frame.shear)):
        first, end = frame.spans[i, 0], frame.spans[i, 1]
        add_multiple(eta[first:end], position[i], frame.shear[i, first:end])
    add_multiple(position, 1.0, frame.centre)


@compiled
def pull_back(frame: Frame, gradient: Array, result: Array) -> None:
    """Write the gradient in w, from the gradient in the position."""
    count = len(frame.scale)
    copy(result, gradient)
    theta, eta = gradient[:count].copy(), gradient[count:]
    for i in range(len(frame.shear)):
        first, end = frame.spans[i, 0], frame.spans[i, 1]
        theta[i] += inner(frame.shear[i, first:end], eta[first:end])
    for i in range(count):
        result[i] = 0.0 if len(frame.root) else frame.scale[i] * theta[i]
    for i in range(len(frame.root)):
        add_multiple(result[:count], frame.scale[i] * theta[i], frame.root[i])
    _stretch(frame, result)
