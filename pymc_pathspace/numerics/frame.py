"""The affine map from the sampler's white coordinates w to the position (theta, eta).

``v = w + U' (D - 1) U w`` corrects a few directions of eta. Then
``theta = centre + scale warp(root v)`` on the parameters, and
``eta = centre + v + shear' (theta - centre)`` on the noise.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import compiled, part, spliced
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.skew import moments, unwarp, warp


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
    #: For each parameter, that of its warp; see `skew`.
    skews: Array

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
        directions, skews = np.zeros((0, len(centre))), np.zeros(len(scale))
        return cls(centre, scale, dense, shear, spans, directions, np.zeros(0), skews)

    def skewed(self, skews: Array) -> Frame:
        """With these skews, and the parameters' mean and spread as before."""
        means, sds = moments(skews)
        scale, centre = self.scale / sds, self.centre.copy()
        centre[: len(scale)] -= scale * means
        if len(self.shear):
            centre[len(scale) :] -= (scale * means) @ self.shear
        return self._replace(centre=centre, scale=scale, skews=skews)

    @property
    def parameter_root(self) -> Array:
        """The root of the parameters' covariance, as `of` takes it."""
        return self.scale[:, None] * self.root if len(self.root) else self.scale

    @property
    def log_determinant(self) -> float:
        """The log Jacobian of the map, without the warps."""
        diagonal = np.log(self.scale).sum() + np.log(self.stretches).sum()
        return float(diagonal + np.linalg.slogdet(self.root)[1])

    def position(self, w: Array) -> tuple[Array, float]:
        """The position with these white coordinates, and the log Jacobian of the warps."""
        position = np.empty_like(w)
        return position, _place(self, w, position, np.empty((2, len(self.scale))))

    def whiten(self, position: Array) -> Array:
        """The white coordinates of a position."""
        count, v = len(self.scale), position - self.centre
        if len(self.shear):
            v[count:] -= v[:count] @ self.shear
        v[:count] /= self.scale
        if len(warped := np.flatnonzero(self.skews)):
            v[warped] = unwarp(v[warped], self.skews[warped])
        if len(self.root):
            v[:count] = np.linalg.solve(self.root, v[:count])
        return v + ((1 / self.stretches - 1) * (self.directions @ v)) @ self.directions


@part
def inner(a: Array, b: Array) -> float:
    """The inner product. BLAS would cost a call, and its threads would reorder the sum."""
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@part
def add_multiple(target: Array, factor: float, source: Array) -> None:
    """Do ``target += factor * source``."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@part
def copy(target: Array, source: Array) -> None:
    """``target[:] = source``, which takes numba seconds to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@part
def _add_stretch(frame: Frame, v: Array, result: Array) -> None:
    for j in range(len(frame.stretches)):
        direction = frame.directions[j]
        add_multiple(result, (frame.stretches[j] - 1) * inner(direction, v), direction)


@part
def place(frame: Frame, w: Array, position: Array, room: Array) -> float:
    """Write the position with white coordinates w. Returns the log Jacobian of the warps.

    `room` has two rows for the parameters. The second keeps the warps' log slopes.
    """
    count, centre, log_jacobian = len(frame.scale), frame.centre, 0.0
    for i in range(len(w)):
        position[i] = centre[i] + w[i]
    _add_stretch(frame, w, position)
    for i in range(count):
        mixed = inner(frame.root[i], w) if len(frame.root) else w[i]
        warped, room[1, i] = warp(mixed, frame.skews[i])
        offset = frame.scale[i] * warped
        position[i] = centre[i] + offset
        log_jacobian += room[1, i]
        if len(frame.shear):
            first, end = frame.spans[i, 0], frame.spans[i, 1]
            add_multiple(position[count + first : count + end], offset, frame.shear[i][first:])
    return log_jacobian


_place = compiled(place.py_func)


@spliced
def pull_back(frame: Frame, gradient: Array, w: Array, force: Array, room: Array) -> None:
    """After `place`, write the gradient of an energy, less |w|^2 / 2 and the warps' part."""
    count, theta = len(frame.scale), room[0]
    for i in range(len(w)):
        force[i] = gradient[i] - w[i]
    copy(theta, gradient)
    for i in range(len(frame.shear)):
        first, end = frame.spans[i, 0], frame.spans[i, 1]
        theta[i] += inner(gradient[count + first : count + end], frame.shear[i][first:])
    for i in range(count):
        theta[i] *= frame.scale[i]
        if frame.skews[i] != 0:
            slope = math.exp(room[1, i])
            theta[i] = theta[i] * slope - 2 * frame.skews[i] / (slope + 1 / slope)
        force[i] = (0.0 if len(frame.root) else theta[i]) - w[i]
    for i in range(len(frame.root)):
        add_multiple(force[:count], theta[i], frame.root[i])
    _add_stretch(frame, gradient, force)
