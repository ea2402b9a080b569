"""What live gains read: a fixed path, and the likelihood there as Gaussian data."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_array, hstack

from pymc_pathspace.numerics.coupling import Coupling
from pymc_pathspace.numerics.fitting.riccati import Likelihood
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.fitting.steering import live_form
from pymc_pathspace.numerics.live import bends, in_room, packed
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.symbolic.layout import Access, tiled
from pymc_pathspace.numerics.target import Steering, Target

#: A change over one sd of a parameter that is under this many sds of the data is round-off.
_NEGLIGIBLE = 1e-4
#: Each parameter that acts on the data takes two expansions of the whole likelihood.
_MAX_ACTING = 2000


def _factored(data: Likelihood, bent: Array) -> Array:
    """By row, a matrix with D on its diagonal and r to the right of that; see `live`."""
    gradient, d = data.gradient[data.rows, :, None], bent.shape[1]
    curvature = data.curvature + np.eye(d) * gradient * bent[data.rows, :, None]
    rest = np.concatenate([curvature, gradient], axis=2)
    factors = np.zeros((len(data.gradient), *rest.shape[1:]))
    for j in range(d):
        row, weight = rest[:, j].copy(), rest[:, j, j, None].copy()
        row *= weight > 1e-6 * data.curvature[:, j, j, None]
        ratios = np.divide(row, weight, out=np.zeros_like(row), where=row != 0)
        rest -= row[:, :-1, None] * ratios[:, None, :]
        factors[data.rows, j, j], factors[data.rows, j, j + 1 :] = row[:, j], ratios[:, j + 1 :]
    return factors


def _half_difference(high: Array, low: Array) -> Array:
    """Of log D and of r, packed, in those entries in which any row changes."""
    above, below = (np.diagonal(x, axis1=1, axis2=2)[..., None] for x in (high, low))
    seen, is_weight = (above > 0) & (below > 0), np.eye(high.shape[1], high.shape[2]) > 0
    growth = np.log(np.divide(above, below, out=np.ones_like(above), where=seen))
    change = np.where(is_weight, growth, high - low) * seen / 2
    sizes = abs(change) * np.where(is_weight, 1.0, np.sqrt(above))
    return (change * (sizes.max(axis=0) > _NEGLIGIBLE))[:, *packed(high.shape[1])]


def _acting(target: Target, theta: Array, paths: list[Array], widths: Array) -> Iterator[int]:
    """The entries of each variable that changes the likelihood's slope along some paths."""

    def slopes(shift: Array) -> Array:
        target.theta[:] = theta + shift
        for given, path in zip(target.given, paths, strict=True):
            given[:] = path
        target.at_given()
        return np.concatenate([gradient.ravel() for gradient in target.path_gradients])

    still, serial = slopes(0 * theta), np.arange(len(theta))
    shifts = widths * np.random.default_rng(0).uniform(0.1, 1, len(theta))
    for own in target.named(serial).values():
        if not np.array_equal(slopes(shifts * np.isin(serial, own)), still):
            yield from own.ravel().tolist()


def _coupling(data: Array, slopes: dict[int, csc_array], theta: Array) -> tuple[Coupling, Indices]:
    """From some parameters' slopes in the flattened data; and the columns of those that move."""
    empty, count = csc_array((data.size, 1)), data.shape[1]
    matrix = hstack([slopes.get(j, empty) for j in range(len(theta))], format="csr")
    entries: Indices = np.flatnonzero(np.diff(matrix.indptr))
    return Coupling(*in_room(entries, count), matrix[entries], theta.copy()), entries % count


def live_steering(smoother: Smoother, mode: Mode, along: Array, widths: Array) -> Steering | None:
    """Live gains along a snapshot's paths, from the data at and around a mode's parameters."""
    target = smoother.target
    theta, paths = target.theta_of(mode.snapshot), target.paths_of(along)
    loops = {i: bends(target.recursions[i]) for i in smoother.noisy}
    bent = {i: target.along(along, i, loop, paths[i].shape[1]) for i, loop in loops.items()}

    def factored(j: int = 0, sds: float = 0.0) -> dict[int, Array]:
        target.theta[:] = theta
        target.theta[j] += sds * widths[j]
        return {i: _factored(x, bent[i]) for i, x in (smoother.likelihoods(paths) or {}).items()}

    acting = list(_acting(target, theta, paths, widths))
    slopes = {i: dict[int, csc_array]() for i in bent}
    if len(acting) > _MAX_ACTING or not (centre := factored()):
        return None
    for j in acting:
        high, low = factored(j, 1), factored(j, -1)
        for i in high.keys() & low.keys():
            slopes[i][j] = csc_array(_half_difference(high[i], low[i]).reshape(-1, 1) / widths[j])
    tables, zeros, couplings = list(target.prior.gains), {}, {}
    for i, factors in centre.items():
        gains, path = mode.steering.gains[i], paths[i]
        assert gains is not None
        usual = np.log(gains[:, target.stacks[i].feedback.diagonal_columns]).sum(axis=1)
        data = factors[:, *packed(path.shape[1])]
        tables[i] = tiled(np.c_[data, np.roll(path, 1, axis=0), path, usual], Access.TILES)
        couplings[i], moved = _coupling(data, slopes[i], theta)
        used = np.r_[data.any(axis=0), np.bincount(moved, minlength=data.shape[1])]
        zeros[i] = frozenset(np.flatnonzero(used == 0).tolist())
    form, log_determinant = live_form(target, mode), mode.steering.log_determinant
    return Steering(form, tuple(tables), target.prior.dials, log_determinant, zeros, couplings)
