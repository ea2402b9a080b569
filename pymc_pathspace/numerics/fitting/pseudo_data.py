"""What live gains read: a fixed path, and the likelihood there as Gaussian data."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_array, hstack

from pymc_pathspace.numerics.coupling import Coupling
from pymc_pathspace.numerics.fitting.held import pinch
from pymc_pathspace.numerics.fitting.riccati import Likelihood
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.fitting.steering import live_form
from pymc_pathspace.numerics.live import bends, in_room, packed
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.symbolic.layout import Access, tiled
from pymc_pathspace.numerics.target import Steering, Target

#: A change over one sd of a parameter that is under this many sds of the data is round-off.
_NEGLIGIBLE = 1e-4
#: The relative change of a variance from which its floor can be told.
_SHOWN = 0.01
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


def _weights(factors: Array) -> Array:
    return np.diagonal(factors, axis1=1, axis2=2)


class _Data:
    """One stack's data, and how they follow the parameters."""

    def __init__(self, factors: Array) -> None:
        self._weights, self._entries = _weights(factors), packed(factors.shape[1])
        self.packed, self._slopes = factors[:, *self._entries], dict[int, csc_array]()
        #: The share of each variance that is fixed, and where no parameter has shown that yet.
        self.floors, self._open = np.zeros_like(self._weights), self._weights > 0

    def _find_floors(self, ratios: Array) -> None:
        """A variance of ``floor + (1 - floor) exp(-c)`` passes through three points."""
        up, down = 1 / ratios - 1
        floors, shown = 1 + up * down / (up + down), self._open & (abs(up - down) > _SHOWN)
        np.copyto(self.floors, floors, where=shown & (floors > _NEGLIGIBLE) & (floors < 0.999))
        self._open &= ~shown

    @np.errstate(all="ignore")
    def add(self, parameter: int, high: Array, low: Array, width: float) -> None:
        """Learn from the factors at a `width` to either side in one parameter."""
        ratios = np.array([_weights(high), _weights(low)]) / self._weights
        seen = np.isfinite(np.log(ratios)).all(axis=0)
        self._find_floors(ratios := np.where(seen, ratios, 1.0))
        up, down = np.log(ratios / np.maximum(1 - self.floors * ratios, 1e-6))
        is_weight = np.eye(high.shape[1], high.shape[2]) > 0
        change = np.where(is_weight, (up - down)[..., None], high - low) * seen[..., None] / 2
        sizes = abs(change) * np.where(is_weight, 1.0, np.sqrt(self._weights[..., None]))
        change *= sizes.max(axis=0) > _NEGLIGIBLE
        self._slopes[parameter] = csc_array(change[:, *self._entries].reshape(-1, 1) / width)

    def coupling(self, theta: Array) -> tuple[Coupling, frozenset[int]]:
        """That around some parameters; and the `zeros` of `Live`."""
        empty, count = csc_array((self.packed.size, 1)), self.packed.shape[1]
        matrix = hstack([self._slopes.get(j, empty) for j in range(len(theta))], format="csr")
        entries = np.flatnonzero(np.diff(matrix.indptr))
        moved = np.bincount(entries % count, minlength=count)
        used = np.r_[self.packed.any(axis=0), moved, self.floors.any(axis=0)]
        coupling = Coupling(*in_room(entries, count), matrix[entries], theta.copy())
        return coupling, frozenset(np.flatnonzero(used == 0).tolist())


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


def live_steering(smoother: Smoother, mode: Mode, along: Array, widths: Array) -> Steering | None:
    """Live gains along a snapshot's paths, from the data at and around a mode's parameters."""
    target = smoother.target
    theta, paths = target.theta_of(mode.snapshot), target.paths_of(along)
    loops = {i: bends(target.recursions[i]) for i in smoother.noisy}
    bent = {i: target.along(along, i, loop, paths[i].shape[1]) for i, loop in loops.items()}

    def factored(around: list[Array]) -> dict[int, Array]:
        return {i: _factored(x, bent[i]) for i, x in (smoother.likelihoods(around) or {}).items()}

    def moved(j: int = 0, sds: float = 0.0) -> dict[int, Array]:
        target.theta[:] = theta
        target.theta[j] += sds * widths[j]
        return factored(paths)

    acting = list(_acting(target, theta, paths, widths))
    data = {i: _Data(factors) for i, factors in moved().items()}
    if len(acting) > _MAX_ACTING or not data:
        return None
    for j in acting:
        high, low = moved(j, 1), moved(j, -1)
        for i in high.keys() & low.keys():
            data[i].add(j, high[i], low[i], widths[j])
    tables, zeros, couplings = list(target.prior.gains), {}, {}
    for i, own in data.items():
        gains, path = mode.steering.gains[i], paths[i]
        assert gains is not None
        usual = np.log(gains[:, target.stacks[i].feedback.diagonal_columns]).sum(axis=1)
        table = np.c_[own.packed, own.floors, np.roll(path, 1, axis=0), path, usual]
        tables[i], (couplings[i], zeros[i]) = tiled(table, Access.TILES), own.coupling(theta)
    form, log_determinant = live_form(target, mode), mode.steering.log_determinant
    held = pinch(smoother, factored, along, theta, widths)
    return Steering(
        form, tuple(tables), target.prior.dials, log_determinant, zeros, couplings, held
    )
