"""Find the data that hold parameters directly, as one on an unknown start does; see `pinch`."""

from collections.abc import Callable

import numpy as np
from numpy.linalg import norm

from pymc_pathspace.numerics.fitting.smoother import Smoother
from pymc_pathspace.numerics.pinch import Pinch
from pymc_pathspace.numerics.recursion import Array, Indices

#: A change over one sd of a parameter, in a log weight or in sds of a datum, that is round-off.
_NEGLIGIBLE = 1e-4
#: Each evaluation reads the matrices of a pinch in full.
_MAX_ENTRIES = 1_000_000

#: For each stack, the data along some paths at the target's parameters; see `pseudo_data`.
type Factored = Callable[[list[Array]], dict[int, Array]]


def _unreached(smoother: Smoother, along: Array, i: int, factors: Array) -> tuple[Indices, Indices]:
    """The rows and terms of a stack's data that neither noise nor an earlier state can move."""
    if (found := smoother.expansion(along, i)) is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    directions = np.triu(factors[..., :-1], 1) + np.eye(factors.shape[1])
    reached = abs(directions @ found[0].jacobian).any(axis=2)
    rows, terms = np.nonzero((np.diagonal(factors, axis1=1, axis2=2) > 0) & ~reached)
    return rows, terms


def pinch(
    smoother: Smoother, factored: Factored, along: Array, centre: Array, widths: Array
) -> Pinch | None:
    """That for the data whose weight some parameters move, and whose residual others do.

    The residuals are linearised at a snapshot, which should fit the data closely.
    """
    target = smoother.target
    theta, paths = target.theta_of(along), target.paths_of(along)
    target.theta[:] = theta
    held = {i: _unreached(smoother, along, i, own) for i, own in factored(paths).items()}
    if not 0 < (count := sum(len(rows) for rows, _ in held.values())) * len(theta) < _MAX_ENTRIES:
        return None

    def at(parameters: Array) -> Array:
        """The residuals and the log weights."""
        moved, quiet = list(map(np.copy, paths)), target.paths_of(smoother.quiet(parameters))
        for i, (rows, _) in held.items():
            moved[i][rows] = quiet[i][rows]
        if not (data := factored(moved)):
            return np.full((2, count), np.nan)
        return np.hstack(
            [[data[i][k, j, -1], np.log(data[i][k, j, j])] for i, (k, j) in held.items()]
        )

    here, log_weights = at(theta), at(centre)[1]
    steps = np.diag(1e-3 * widths)
    slopes, growths = np.stack([at(theta + step) - here for step in steps], axis=2) / 1e-3
    growths[abs(growths) < _NEGLIGIBLE] = 0.0
    free = slopes * ~growths.any(axis=0)
    shares = np.minimum(np.sum(free**2, axis=1) * np.exp(log_weights), 1.0)
    kept = growths.any(axis=1) & (shares > _NEGLIGIBLE)
    slopes, growths, free = slopes[kept] / widths, growths[kept] / widths, free[kept]
    if not (kept.any() and np.isfinite(slopes + growths).all()):
        return None
    # Data that share a parameter can tell their noise, which is then not near zero.
    if np.linalg.matrix_rank(free / norm(free, axis=1, keepdims=True), _NEGLIGIBLE) < len(free):
        return None
    moves = np.linalg.pinv(free).T * widths * free.any(axis=0)
    means = here[0, kept] + slopes @ (centre - theta)
    return Pinch(centre.copy(), slopes, growths, moves, means, shares[kept])
