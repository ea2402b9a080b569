"""The energy's dependence on the parameters, averaged over the noise.

At the most probable path a noise level looks smaller than it is. So derivatives in the parameters
are averaged over antithetic draws of the noise, which is Fisher's identity if the reference fits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Steering, Target

#: Beyond these sizes, the covariance of the parameters is diagonal and the shear is left out.
MAX_DENSE, _MAX_SHEAR = 1500, 50_000_000


def _gains(target: Target, mode: Mode, straight: bool) -> dict[int, Array]:
    gains = {i: own for i, own in enumerate(mode.steering.gains) if own is not None}
    if straight:
        gains[0] = gains[0] + target.drift_terms(mode.snapshot) * [1, 1, 0]
    return gains


def with_dials(
    smoother: Smoother, mode: Mode, widths: Array, iterations: int = 1, straight: bool = False
) -> Steering:
    """The mode's gains, and their slopes in each dial, from fits `widths` away on either side."""
    target = smoother.target
    theta, dials = target.theta_of(mode.snapshot), target.layout.dials
    columns = {i: [gains] for i, gains in _gains(target, mode, straight).items()}
    centres, radii, slopes = theta[dials], 1e3 * widths[dials], np.zeros(len(dials))
    for j, dial in enumerate(dials):
        step = widths[dial] * (np.arange(len(theta)) == dial)
        high, low = (
            smoother.fit(theta + sign * step, mode.snapshot, iterations) for sign in (1, -1)
        )
        above, below = (
            _gains(target, x, straight) for x in ((high, low) if high and low else (mode, mode))
        )
        for i, (gains, *_) in columns.items():
            feedback = target.stacks[i].feedback
            diagonal, gain = feedback.diagonal_columns, feedback.gain_columns
            slope = above[i] - below[i]
            slope[:, diagonal] = np.log(above[i][:, diagonal] / below[i][:, diagonal])
            slope /= 2 * widths[dial]
            columns[i].append(slope)
            # Within the radius no gain changes sign, which would make the feedback unstable.
            relative = np.linalg.norm(slope[:, gain]) / (np.linalg.norm(gains[:, gain]) or 1.0)
            radii[j] = 1 / max(relative, np.abs(slope[:, diagonal]).max() / 2, 1 / radii[j])
            slopes[j] += slope[:, diagonal].sum()
    joined = {
        i: np.asarray(np.hstack(parts), order=target.stacks[i].feedback.order)
        for i, parts in columns.items()
    }
    every = tuple(map(joined.get, range(len(target.stacks))))
    settings = np.array([centres, radii, slopes])
    return Steering(every, settings, mode.steering.log_determinant, straight)


def antithetic(thetas: Sequence[Array], noises: Sequence[Array]) -> list[Array]:
    """The positions with each set of parameters, and its noise with either sign."""
    signs = (1, -1) if noises[0].any() else (1,)
    pairs = zip(thetas, noises, strict=True)
    return [np.concatenate([theta, sign * noise]) for theta, noise in pairs for sign in signs]


class Averaged:
    """The energy, averaged over some positions that move together."""

    def __init__(
        self,
        target: Target,
        steering: Steering,
        positions: list[Array],
        horizons: Sequence[int | None] | None = None,
    ) -> None:
        self.target, self.positions = target, positions
        self._binding = target.bind(steering, gradient=True, horizons=horizons)

    def __call__(self, shift: Array | float = 0.0) -> tuple[float, Array]:
        """The mean energy and gradient, with every position shifted."""
        energy, gradient = 0.0, np.zeros(self.target.size)
        for position in self.positions:
            np.add(position, shift, out=self.target.position)
            energy += self.target.energy(self._binding)
            gradient += self.target.gradient
        if not np.isfinite(gradient @ gradient):
            energy = np.inf
        return energy / len(self.positions), gradient / len(self.positions)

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

    def root(self, damping: float = 0.0) -> Array:
        """A root of the covariance: a matrix, or its diagonal."""
        widths = (self.precisions + damping) ** -0.5
        return (
            self.scale * widths if self.axes is None else self.scale[:, None] * self.axes * widths
        )

    def sds(self) -> Array:
        """The marginal standard deviations."""
        return self.root() if self.axes is None else np.linalg.norm(self.root(), axis=1)

    def newton_step(self, damping: float) -> Array:
        """The step to the minimum, after adding `damping` to every precision."""
        root = self.root(damping)
        return -(root**2) * self.gradient if root.ndim == 1 else -root @ (self.gradient @ root)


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
    rows = np.empty((count, kept))
    for i, unit in enumerate(np.eye(count)):
        rows[i] = along(widths * unit)[:kept] / widths[i]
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
    bends = np.zeros((count, count))
    for i in matter:
        norm = np.linalg.norm(shear[i])
        direction = np.concatenate([np.zeros(count), shear[i] / norm])
        bends[i] = shear @ energy.product(direction, gradient)[count:] * norm
    shares = np.zeros(count)
    shares[matter] = 1 / np.maximum(bends[matter, matter] / cross[matter, matter], 0.5)
    cross *= shares[:, None]
    bends = np.outer(shares, shares) * (bends + bends.T) / 2
    return hessian - cross - cross.T + bends, shares[:, None] * shear
