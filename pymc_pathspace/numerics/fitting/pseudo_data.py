"""The table that live gains read: a fixed path, and the likelihood there as Gaussian data."""

import numpy as np

from pymc_pathspace.numerics.feedback import Form
from pymc_pathspace.numerics.fitting.riccati import Likelihood
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.live import bends, packed
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.symbolic.layout import Access, tiled
from pymc_pathspace.numerics.target import Steering

#: A change over one sd of a dial that is under this many sds of the data is round-off.
_NEGLIGIBLE = 1e-4
#: So wide a radius leaves the dials linear.
_RADIUS = 1e4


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
    """Of log D and of r, packed."""
    above, below = (np.diagonal(x, axis1=1, axis2=2)[..., None] for x in (high, low))
    seen, is_weight = (above > 0) & (below > 0), np.eye(high.shape[1], high.shape[2]) > 0
    growth = np.log(np.divide(above, below, out=np.ones_like(above), where=seen))
    change = np.where(is_weight, growth, high - low) * seen / 2
    sizes = abs(change) * np.where(is_weight, 1.0, np.sqrt(above))
    return (change * (sizes.max(axis=0) > _NEGLIGIBLE))[:, *packed(high.shape[1])]


def live_steering(smoother: Smoother, mode: Mode, along: Array, widths: Array) -> Steering | None:
    """Live gains along a snapshot's paths, from the data at a mode's parameters and around them."""
    target, dials = smoother.target, smoother.target.layout.dials
    theta, paths = target.theta_of(mode.snapshot), target.paths_of(along)
    loops = {i: bends(target.recursions[i]) for i in smoother.noisy}
    bent = {i: target.along(along, i, loop, paths[i].shape[1]) for i, loop in loops.items()}
    shifts, found = np.eye(len(dials), len(theta)) * widths, []
    for shift in (0 * theta, *shifts, *-shifts):
        target.theta[:] = theta + shift
        if (data := smoother.likelihoods(paths)) is None:
            return None
        found.append({i: _factored(own, bent[i]) for i, own in data.items()})
    tables, zeros = list(target.prior.gains), {}
    for i, factors in found[0].items():
        gains, path = mode.steering.gains[i], paths[i]
        assert gains is not None
        usual = np.log(gains[:, target.stacks[i].feedback.diagonal_columns]).sum(axis=1)
        sides = zip(found[1:], found[1 + len(dials) :], widths[dials], strict=False)
        slopes = [_half_difference(high[i], low[i]) / width for high, low, width in sides]
        data_columns = np.hstack([factors[:, *packed(path.shape[1])], *slopes])
        table = np.column_stack([np.roll(path, 1, axis=0), path, usual, data_columns])
        (unused,) = np.nonzero(~data_columns.any(axis=0))
        zeros[i] = frozenset((table.shape[1] - data_columns.shape[1] + unused).tolist())
        tables[i] = tiled(table, Access.TILES)
    turning = np.array([theta[dials], np.full(len(dials), _RADIUS), np.zeros(len(dials))])
    return Steering(Form.LIVE, tuple(tables), turning, mode.steering.log_determinant, zeros)
