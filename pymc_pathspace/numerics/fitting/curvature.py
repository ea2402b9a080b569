"""The energy's dependence on the parameters, averaged over the noise.

At the most probable path a noise level looks smaller than it is. So derivatives in the parameters
are averaged over antithetic draws of the noise, which is Fisher's identity if the reference fits.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.colouring import disjoint_sets, separated
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Horizons, Steering, Target

#: Beyond these sizes, the covariance of the parameters is diagonal and the shear is left out.
MAX_DENSE, _MAX_SHEAR = 1500, 50_000_000
#: With so many parameters, it pays to look for those that can be moved together.
_MANY = 12


def antithetic(thetas: Sequence[Array], noises: Sequence[Array]) -> list[Array]:
    """The positions with each set of parameters, and its noise with either sign."""
    signs = (1, -1) if noises[0].size and noises[0].any() else (1,)
    pairs = zip(thetas, noises, strict=True)
    return [np.concatenate([theta, sign * noise]) for theta, noise in pairs for sign in signs]


class Averaged:
    """The energy, averaged over some positions that move together."""

    def __init__(
        self,
        target: Target,
        steering: Steering,
        positions: list[Array],
        horizons: Horizons = None,
    ) -> None:
        self.target, self.positions = target, positions
        self._binding = target.bind(steering, gradient=True, horizons=horizons)

    def __call__(self, shift: Array | float = 0.0) -> tuple[float, Array]:
        """The mean energy and gradient, with every position shifted."""
        target, energy, gradient = self.target, 0.0, None
        for position in self.positions:
            np.add(position, shift, target.position)
            energy += target.energy(self._binding)
            gradient = target.gradient.copy() if gradient is None else gradient + target.gradient
        assert gradient is not None
        if (count := len(self.positions)) > 1:
            energy, gradient = energy / count, gradient / count
        return energy if math.isfinite(gradient.dot(gradient)) else math.inf, gradient

    def _moved(self, position: Array, sets: list[list[int]], steps: Array, kept: int) -> Array:
        """The gradient's first entries after each set of parameters has taken its steps, or NaN."""
        target, rows = self.target, np.empty((len(sets), kept))
        target.position[:] = position
        for row, members in zip(rows, sets, strict=True):
            for i in members:
                target.theta[i] += steps[i]
            row[:] = target.gradient[:kept] if target.energy(self._binding) < math.inf else math.nan
            target.theta[:] = position[: len(steps)]
        return rows

    def parameter_rows(self, widths: Array, gradient: Array, kept: int) -> Array:
        """The first entries of the Hessian's row for each parameter, given the gradient."""
        count, steps = len(widths), 1e-4 * widths
        sets, reach, (first, *others) = [[i] for i in range(count)], None, self.positions
        moved = self._moved(first, sets, steps, kept)
        if count >= _MANY and others:
            (still,) = self._moved(first, [[]], steps, kept)
            reach = moved != still
            # Every group reaches the shared parameters, whose own rows hold those entries too.
            shared = reach[:, :count].mean(axis=1) > 0.5
            reach[:, :count][:, shared], reach[shared] = False, True
            sets = disjoint_sets(reach)
            moved = np.array([moved[own].sum(axis=0) - (len(own) - 1) * still for own in sets])
        total = sum((self._moved(x, sets, steps, kept) for x in others), moved)
        rows = total / len(self.positions) - gradient[:kept]
        rows = (rows if reach is None else separated(rows, sets, reach)) / steps[:, None]
        for i in np.flatnonzero(~np.isfinite(rows.sum(axis=1))).tolist():
            direction = widths[i] * (np.arange(self.target.size) == i)
            rows[i] = self.product(direction, gradient)[:kept] / widths[i]
        if reach is not None:
            rows[np.ix_(~shared, shared)] = rows[np.ix_(shared, ~shared)].T
        return rows

    def product(self, direction: Array, gradient: Array) -> Array:
        """The Hessian times a direction of about one sd, given the gradient; 0 if that fails."""
        for step in (1e-4, -1e-4):
            energy, moved = self(step * direction)
            if energy < np.inf:
                return (moved - gradient) / step
        return np.zeros_like(gradient)


class Quadratic(NamedTuple):
    """A Gaussian for the parameters, and how the mean of eta follows them.

    Their precision is ``axes diag(precisions) axes'``, in units of `scale`.
    """

    gradient: Array
    scale: Array
    axes: Array | None
    precisions: Array
    shear: Array | None

    def root(self) -> Array:
        """A root of the covariance: a matrix, or its diagonal."""
        widths = self.precisions**-0.5
        return (
            self.scale * widths if self.axes is None else self.scale[:, None] * self.axes * widths
        )

    @property
    def log_volume(self) -> float:
        """The log determinant of that root."""
        return float(np.log(self.scale).sum() - 0.5 * np.log(self.precisions).sum())

    def sds(self) -> Array:
        """The marginal standard deviations."""
        variances = 1 / self.precisions
        return self.scale * np.sqrt(variances if self.axes is None else self.axes**2 @ variances)

    def newton_step(self, damping: float) -> Array:
        """The step to the minimum, after adding `damping` to every precision."""
        slope, precisions = self.scale * self.gradient, self.precisions + damping
        if self.axes is None:
            return -self.scale * slope / precisions
        return -self.scale * self.axes.dot(slope.dot(self.axes) / precisions)


def expand(
    energy: Averaged,
    scale: Array,
    widths: Array,
    rng: np.random.Generator,
    solve: Callable[[Array], Array] | None = np.asarray,
) -> Quadratic | None:
    """Differentiate in the parameters. `scale` is their prior spread, `widths` a closer guess.

    `solve` divides by the curvature in eta, as far as it is known. With None, eta stays fixed.
    """
    count, size = energy.target.parameters, energy.target.size
    value, gradient = energy()
    if value == np.inf:
        return None

    def along(theta: Array) -> Array:
        return energy.product(np.concatenate([theta, np.zeros(size - count)]), gradient)

    if count > MAX_DENSE:  # Hutchinson's estimate of the diagonal
        signs = rng.choice([-1.0, 1.0], size=(32, count))
        diagonal = np.mean([s * along(s * widths)[:count] for s in signs], axis=0) / widths
        return Quadratic(gradient[:count], scale, None, np.abs(diagonal) * scale**2 + 0.25, None)
    kept = size if solve and count * size <= _MAX_SHEAR else count
    rows = energy.parameter_rows(widths, gradient, kept)
    hessian, coupling = (rows[:, :count] + rows[:, :count].T) / 2, None
    if solve and kept > count:
        mixed = rows[:, count:]
        hessian, coupling = _marginalise(energy, gradient, hessian, mixed, -solve(mixed))
    precisions, axes = np.linalg.eigh(hessian * np.outer(scale, scale))
    # Where the energy is flat or concave, the prior's spread is the best guess.
    return Quadratic(gradient[:count], scale, axes, np.maximum(np.abs(precisions), 0.25), coupling)


def _marginalise(
    energy: Averaged, gradient: Array, hessian: Array, mixed: Array, shear: Array
) -> tuple[Array, Array | None]:
    """The Hessian in the parameters when eta follows them, and the shear by which it does.

    The given shear rests on a guess at the curvature in eta. So we measure the curvature along
    each of its rows, and shorten the row to suit.
    """
    count, cross = len(hessian), -shear @ mixed.T
    (matter,) = np.nonzero(np.diagonal(cross) > 0.02 * np.abs(np.diagonal(hessian)))
    if not len(matter):
        return hessian, None
    bends, norms = np.zeros((count, count)), np.linalg.norm(shear[matter], axis=1, keepdims=True)
    units = shear[matter] / norms
    reach = units != 0
    sets = disjoint_sets(reach)
    directions = (np.concatenate([np.zeros(count), units[own].sum(axis=0)]) for own in sets)
    products = np.array([energy.product(x, gradient)[count:] for x in directions])
    bends[matter] = separated(products, sets, reach) * norms @ shear.T
    shares = np.zeros(count)
    shares[matter] = 1 / np.maximum(bends[matter, matter] / cross[matter, matter], 0.5)
    cross *= shares[:, None]
    bends = np.outer(shares, shares) * (bends + bends.T) / 2
    return hessian - cross - cross.T + bends, shares[:, None] * shear
