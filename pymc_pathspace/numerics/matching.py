"""Give a frame the posterior's moments, from the forces along a short run of HMC.

By Stein's identity, w + force has the mean 0, and its slope in w is the precision. Where the force
is small, that tells the moments far better than the draws themselves do.
"""

from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.recursion import Array

#: With more parameters the regression is too noisy, and only the mean is matched.
_MAX_REGRESSORS = 12


class _Fit(NamedTuple):
    """The parameters' white mean and root; and eta's white mean at w = 0, and its slopes in w."""

    mean: Array
    root: Array
    offset: Array
    slopes: Array


class Forces:
    """Sums over the states of a run. Of each state, only the parameters' part is kept."""

    def __init__(self, size: int, parameters: int) -> None:
        self.parameters = parameters
        self._regressors = parameters if parameters <= _MAX_REGRESSORS else 0
        self._ws: list[Array] = []
        self._forces: list[Array] = []
        self._sums, self._squares = np.zeros((1 + self._regressors, size)), 0.0

    def __len__(self) -> int:
        return len(self._ws)

    def add(self, w: Array, force: Array) -> None:
        """Count one state."""
        self._ws.append(w[: self.parameters].copy())
        self._forces.append(force[: self.parameters].copy())
        self._sums[0] += force
        self._sums[1:] += w[: self._regressors, None] * force
        self._squares += float(force @ force)

    @property
    def variance(self) -> float:
        """That of the force, summed over its entries: how far the target is from the reference."""
        return (self._squares - self._sums[0] @ self._sums[0] / len(self)) / (len(self) - 1)

    def _fit(self) -> _Fit:
        count, used, ws = self.parameters, self._regressors, np.array(self._ws)
        mean, force = ws.mean(axis=0), self._sums[0] / len(self)
        deviations = (ws - mean)[:, :used]
        products = self._sums[1:] - np.outer(mean[:used], self._sums[0])
        slopes = np.linalg.pinv(deviations.T @ deviations) @ products
        precision = np.eye(count)
        precision[:used, :used] += (slopes[:, :used] + slopes[:, :used].T) / 2
        precisions, axes = np.linalg.eigh(precision)
        root = axes / np.sqrt(np.maximum(precisions, 0.25))
        # A shear costs a pass along the path, so one that chance could have given is left out.
        slopes = -slopes[:, count:]
        slopes[np.sum(slopes**2, axis=1) < 2 * self.variance / len(self)] = 0.0
        offset = -force[count:] - mean[:used] @ slopes
        return _Fit(mean - root @ (root.T @ (mean + force[:count])), root, offset, slopes)

    def _skews(self, fit: _Fit, mixing: Array) -> Array:
        """A skew k adds ``-3 k (t^2 - 1) / 2`` to the force along its parameter."""
        ws = np.array(self._ws)
        t = np.linalg.solve(fit.root, (ws - fit.mean).T).T @ mixing.T
        rest, bend = (ws + self._forces) @ fit.root @ mixing.T - t, t**2 - 1
        skews = -2 / 3 * np.sum(rest * bend, axis=0) / np.sum(bend**2, axis=0)
        return np.where(abs(skews) > 0.05, np.clip(skews, -0.4, 0.4), 0.0)

    def matched(self, frame: Frame) -> Frame:
        """The frame in which the run took place, which had no skews, with the run's moments."""
        count, fit = self.parameters, self._fit()

        def position(w: Array) -> Array:
            eta = fit.offset + w[: len(fit.slopes)] @ fit.slopes
            return frame.position(np.concatenate([w, eta]))[0]

        centre = position(fit.mean)
        if not self._regressors:
            return frame._replace(centre=centre)
        moves = np.array([position(fit.mean + column) - centre for column in fit.root.T])
        shear = np.linalg.solve(moves[:, :count], moves[:, count:])
        shear[abs(shear) * frame.scale[:, None] < 1e-9] = 0.0
        new = Frame.of(centre, moves[:, :count].T, shear)
        new = new._replace(directions=frame.directions, stretches=frame.stretches)
        return new.skewed(self._skews(fit, new.root))
