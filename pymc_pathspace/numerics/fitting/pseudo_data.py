"""What live gains read: a fixed path, and the likelihood there as Gaussian data."""

from collections.abc import Iterator

import numpy as np
from numpy.linalg import norm
from scipy.sparse import csc_array, hstack
from scipy.special import exprel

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

    def __init__(self, factors: Array, parameters: int) -> None:
        self._weights, self._entries = _weights(factors), packed(factors.shape[1])
        self._is_weight = np.eye(factors.shape[1], factors.shape[2]) > 0
        self._rows, self._sizes = self._unit(factors), np.sqrt(self._weights[..., None])
        self.packed, self._rates = factors[:, *self._entries], np.zeros(parameters)
        self._slopes = [csc_array((self.packed.size + self._weights.size, 1))] * parameters
        #: The share of each variance that is fixed, and where no parameter has shown that yet.
        self.floors, self._open = np.zeros_like(self._weights), self._weights > 0

    def _unit(self, factors: Array) -> Array:
        """The rows r, with their leading ones."""
        return np.where(self._is_weight, 1.0, factors)

    def _growths(self, ratios: Array) -> Array:
        """Half the change of c, for a variance of ``floor + (1 - floor) exp(-c)``."""
        up, down = 1 / ratios - 1
        floors, shown = 1 + up * down / (up + down), self._open & (abs(up - down) > _SHOWN)
        np.copyto(self.floors, floors, where=shown & (floors > _NEGLIGIBLE) & (floors < 0.999))
        self._open &= ~shown
        high, low = np.log(ratios / np.maximum(1 - self.floors * ratios, 1e-6))
        return (high - low) / 2

    def _as_factor(self, ratios: Array, rows: Array) -> tuple[float, Array] | None:
        """If ``sqrt(D) r`` is linear in an exponential: that one's rate, and r's slope in it."""
        up, down = np.sqrt(ratios[..., None]) * rows - self._rows
        rises, falls = (np.ravel(x * self._sizes) for x in (up, -down))
        growth = rises @ falls / (falls @ falls)
        if not (growth > 0 and norm(rises - growth * falls) < _NEGLIGIBLE * norm(rises)):
            return None
        rate = np.log(growth) * (abs(growth - 1) > _NEGLIGIBLE)
        return rate, up / exprel(rate)

    @np.errstate(all="ignore")
    def add(self, parameter: int, sides: Array, width: float) -> None:
        """Learn from the factors at a `width` above and below the centre in one parameter."""
        ratios = np.array(list(map(_weights, sides))) / self._weights
        seen = np.isfinite(np.log(ratios)).all(axis=0)
        ratios, rows = (
            np.where(seen, ratios, 1.0),
            np.where(seen[..., None], self._unit(sides), self._rows),
        )
        change, growths = (rows[0] - rows[1]) / 2, np.zeros_like(self._weights)
        if (abs(change) * self._sizes).max() > _NEGLIGIBLE and (
            fit := self._as_factor(ratios, rows)
        ):
            self._rates[parameter], change = fit[0] / width, fit[1]
        else:
            growths = self._growths(ratios)
        change *= (abs(change) * self._sizes).max(axis=0) > _NEGLIGIBLE
        growths *= abs(growths).max(axis=0) > _NEGLIGIBLE
        both = np.where(self._is_weight, growths[..., None], change)[:, *self._entries]
        self._slopes[parameter] = csc_array(np.c_[both, _weights(change)].reshape(-1, 1) / width)

    def coupling(self, theta: Array) -> tuple[Coupling, frozenset[int]]:
        """That around some parameters; and the `zeros` of `Live`."""
        matrix, states = hstack(self._slopes, format="csr"), self._weights.shape[1]
        entries, count = np.flatnonzero(np.diff(matrix.indptr)), self.packed.shape[1] + states
        rows, columns = np.divmod(entries, count)
        moved = np.bincount(columns, minlength=count)
        used = np.r_[self.packed.any(axis=0), moved, self.floors.any(axis=0)]
        places, twin = in_room(rows, columns, states)
        coupling = Coupling(places, twin, matrix[entries], theta.copy(), self._rates)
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
    data = {i: _Data(factors, len(theta)) for i, factors in moved().items()}
    if len(acting) > _MAX_ACTING or not data:
        return None
    for j in acting:
        high, low = moved(j, 1), moved(j, -1)
        for i in high.keys() & low.keys():
            data[i].add(j, np.array([high[i], low[i]]), widths[j])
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
