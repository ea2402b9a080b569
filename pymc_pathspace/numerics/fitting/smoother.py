"""The most probable noise for given parameters, by Gauss-Newton, and the gains around it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label, maximum_filter1d

from pymc_pathspace.numerics.binding import Binding
from pymc_pathspace.numerics.fitting.ensemble import newton_targets, smoothed_path
from pymc_pathspace.numerics.fitting.riccati import Likelihood, Linearisation, linearise, riccati
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.symbolic.loop import run
from pymc_pathspace.numerics.target import ENERGY, Steering, Target

_BACKTRACKING = (1.0, 0.5, 0.2, 0.05, 0.01, 1e-3, 1e-4)


class Mode(NamedTuple):
    """A snapshot at the most probable noise, and the gains that hold the path there."""

    snapshot: Array
    steering: Steering

    @property
    def energy(self) -> float:
        """Laplace's estimate of minus the log marginal density of its parameters."""
        return self.snapshot[ENERGY] - self.steering.log_determinant


def _positive(curvature: Array) -> Array:
    """The absolute value of some symmetric matrices. Heavy tails make curvature negative."""
    diagonal = np.diagonal(curvature, axis1=1, axis2=2)
    if np.count_nonzero(curvature) == np.count_nonzero(diagonal):
        return np.abs(curvature)
    values, vectors = np.linalg.eigh((curvature + curvature.swapaxes(1, 2)) / 2)
    return (vectors * np.abs(values)[:, None, :]) @ vectors.swapaxes(1, 2)


def _probe_sizes(states: Array) -> Array:
    """Equal for all nodes where possible, and never enough to make a positive state negative."""
    size = 1e-6 * (np.abs(states).max() or 1.0)
    return np.minimum(size, 1e-4 * states) if states.min() > 0 else np.full(len(states), size)


def _remove_drift(
    linear: Linearisation, path: Array, xi: Array, rows: Indices, components: list[int]
) -> Array:
    """Make some components Brownian in some rows. Returns the a and K that cancel their drift."""
    d, chosen = path.shape[1], (rows[:, None], components)
    before, identity = path[rows - 1, :, None], np.eye(d)[components]
    slope, root = np.split(linear.jacobian[chosen], [d], axis=2)
    brownian = before[:, components] + root @ xi[rows, :, None]
    inverse = 1 / root if d == 1 else np.linalg.pinv(np.nan_to_num(root))
    drift = inverse @ (linear.result[chosen][..., None] - brownian)
    gain = inverse @ (identity - slope)
    linear.result[chosen], linear.jacobian[*chosen, :d] = brownian[..., 0], identity
    return np.hstack([(-drift - gain @ before)[..., 0], gain.reshape(len(rows), -1)])


class Smoother:
    """Fits the paths of a target. Stacks without noise simply follow."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.noisy = [i for i, recursion in enumerate(target.recursions) if recursion.noises]
        self._linear = {i: Linearisation.empty(target.recursions[i]) for i in self.noisy}
        self._changes = {i: np.zeros_like(target.noises_of(target.snapshot)[i]) for i in self.noisy}
        self._gains = {
            i: np.zeros((target.recursions[i].rows, target.stacks[i].feedback.width))
            for i in self.noisy
        }
        stacks = range(len(target.stacks))
        working = target.prior._replace(form=Form.FIXED, gains=tuple(map(self._gains.get, stacks)))
        self._steered = target.bind(working, snapshot=True)
        #: The components on which the likelihood has been seen to depend.
        self._observed: dict[int, NDArray[np.bool_]] = {}

    def likelihoods(self, paths: list[Array]) -> dict[int, Likelihood] | None:
        """The gradient at these paths, and the curvature node by node.

        Moving one component at all nodes at once gives row sums of the Hessian: the diagonal if
        each term of the likelihood involves one node, and a bound on it for an integral.
        """
        target = self.target
        for i in self.noisy:
            target.given[i][:] = paths[i]
        if target.energy(target.at_given) == np.inf:
            return None
        gradients, found = [gradient.copy() for gradient in target.path_gradients], {}
        for i in self.noisy:
            given, changes, seen = target.given[i], {}, np.zeros(len(paths[i]), dtype=bool)
            for a in np.flatnonzero(self._observed.get(i, np.ones(given.shape[1]))):
                sizes = _probe_sizes(paths[i][:, a])
                given[:, a] += sizes
                target.at_given()
                given[:, a] = paths[i][:, a]
                change = target.path_gradients[i] - gradients[i]
                (rows,) = np.nonzero(abs(change) @ np.ones(given.shape[1]))
                changes[a], seen[rows] = (rows, change[rows] / sizes[rows, None]), True
            rows = np.flatnonzero(seen)
            curvature = np.zeros((len(rows), given.shape[1], given.shape[1]))
            for a, (own, change) in changes.items():
                curvature[np.searchsorted(rows, own), a] = change
            if not (np.isfinite(curvature).all() and np.isfinite(gradients[i]).all()):
                return None
            if len(rows):
                self._observed[i] = curvature.any(axis=(0, 1)) | (
                    np.ones(len(given)) @ abs(gradients[i]) > 0
                )
            found[i] = Likelihood(gradients[i], rows, _positive(curvature))
        if len(self.noisy) > 1:
            target.at_given()  # The probes also moved the blocks of any path that another drives.
        return found

    def _linearised(self, snapshot: Array, i: int) -> Linearisation:
        target, linear = self.target, self._linear[i]
        own = target.paths_of(snapshot)[i], target.noises_of(snapshot)[i], *target.blocks[i]
        run(linearise(target.recursions[i]).address, target.recursions[i].segments, [*own, *linear])
        return linear

    def _sweep(self, snapshot: Array, drift: bool = True) -> float:
        """Fill the gains around a snapshot's paths. Returns the promised fall, or NaN."""
        target = self.target
        paths, noises = target.paths_of(snapshot), target.noises_of(snapshot)
        data = self.likelihoods(paths)
        if data is None:
            return np.nan
        fall = 0.0
        for i in self.noisy:
            linear, gains = self._linearised(snapshot, i), self._gains[i]
            cancelling = [
                (rows, _remove_drift(linear, paths[i], noises[i], rows, components))
                for rows, components in (() if drift else target.stacks[i].feedback.straightened)
            ]
            fall += riccati(paths[i], noises[i], linear, data[i], gains, self._changes[i])
            for rows, pull in cancelling:
                gains[rows, : pull.shape[1]] += pull
        return fall

    def expansion(self, snapshot: Array, i: int) -> tuple[Linearisation, Likelihood] | None:
        """A stack's steps and the likelihood around a snapshot. The next fit overwrites them."""
        target = self.target
        target.theta[:] = target.theta_of(snapshot)
        data = self.likelihoods(target.paths_of(snapshot))
        return (self._linearised(snapshot, i), data[i]) if data else None

    def driftless(self, theta: Array, near: Array) -> Mode | None:
        """The gains of Brownian motion given the data, for use in a straight form.

        They need no mode, and so suit a path that may cross between wells at any time. The
        snapshot only says where to expand the likelihood.
        """
        near = near.copy()
        self.target.theta[:] = self.target.theta_of(near)[:] = theta
        if not np.isfinite(self._sweep(near, drift=False)):
            return None
        for i, change in self._changes.items():
            self._gains[i][:, : change.shape[1]] += change
        return Mode(near, self._steering())

    def _line_search(self, energy: float) -> float:
        """Run with the changed gains, backing off until the energy is lower. Returns the share."""
        taken = 0.0
        for share in (*_BACKTRACKING, 0.0):
            for i, change in self._changes.items():
                self._gains[i][:, : change.shape[1]] += (share - taken) * change
            taken = share
            if self.target.energy(self._steered) < energy:
                return share
        return 0.0

    def fit(self, theta: Array, near: Array, iterations: int = 30) -> Mode | None:
        """The mode for these parameters, from the paths in a snapshot. None if none is found."""
        target, energy = self.target, np.inf
        target.position[:], target.theta[:] = 0.0, theta
        if not self.noisy:
            found = target.energy(target.at_prior) < np.inf
            return Mode(target.snapshot.copy(), target.prior) if found else None
        for _ in range(iterations):
            fall = self._sweep(near)
            if not np.isfinite(fall):
                return None
            share = self._line_search(energy + 1e-6)
            if target.snapshot[ENERGY] < np.inf:
                near, last, energy = target.snapshot.copy(), energy, target.snapshot[ENERGY]
            if not share or fall < 0.05 or (energy < np.inf and last - energy < 0.01):
                break
        return Mode(near, self._steering()) if np.isfinite(energy) else None

    def _steering(self) -> Steering:
        gains, log_determinant = list(self.target.prior.gains), 0.0
        for i, own in self._gains.items():
            gains[i] = own.copy()
            log_determinant += np.log(own[:, self.target.stacks[i].feedback.diagonal_columns]).sum()
        return Steering(Form.FIXED, tuple(gains), self.target.prior.dials, log_determinant)

    def _snapshot(self, position: Array, binding: Binding) -> Array:
        self.target.position[:] = position
        self.target.snapshot[ENERGY] = self.target.energy(binding)
        return self.target.snapshot.copy()

    def solved(self, position: Array) -> Array:
        """The snapshot for a position whose noise is the model's own. It may not be finite."""
        return self._snapshot(position, self.target.at_prior)

    def steered(self, position: Array) -> Array:
        """The same for a position whose noise is eta, under the gains of the last fit."""
        return self._snapshot(position, self._steered)

    def quiet(self, theta: Array) -> Array:
        """The snapshot for some parameters and no noise. It may not be finite."""
        return self.solved(np.concatenate([theta, np.zeros(self.target.size - len(theta))]))

    def filtered(
        self, near: Array, rng: np.random.Generator, particles: bool = False, contrary: bool = False
    ) -> Array | None:
        """A snapshot whose paths follow the data, as a start for `fit`, if there are data.

        A `contrary` one keeps as far from the paths in `near` as particles show the data to allow.
        """
        target, result = self.target, near.copy()
        target.theta[:] = target.theta_of(near)
        # The start is a state that the likelihood can be asked about, even if the path overflows.
        paths = [np.repeat(path[:1], len(path), axis=0) for path in target.paths_of(near)]
        data = self._towards_data(paths)
        if data is None or not any(len(own.rows) for own in data.values()):
            return None
        for i, own in data.items():
            avoided = target.paths_of(near)[i] if contrary else None
            guess = smoothed_path(
                target.recursions[i], target.blocks[i], paths[i], own, rng, particles, avoided
            )
            target.paths_of(result)[i][:], target.noises_of(result)[i][:] = guess, 0.0
        return result

    def on_data(self, near: Array) -> Array:
        """A snapshot whose observed nodes have been moved to where the likelihood alone wants."""
        result = near.copy()
        self.target.theta[:] = self.target.theta_of(near)
        self._towards_data(self.target.paths_of(result))
        return result

    def gaps(self, own: Mode, other: Mode, i: int) -> Array:
        """How far two paths of a stack are apart in each row, in sds of the first over time."""
        path, rival = (self.target.paths_of(x.snapshot)[i] for x in (own, other))
        return (np.abs(path - rival) / (path.std(axis=0) + 1e-300)).max(axis=1)

    def stretches(self, own: Mode, other: Mode, i: int, apart: float = 0.05) -> list[slice]:
        """The runs of rows in which two paths of a stack differ, if by `apart` sds somewhere."""
        gaps = self.gaps(own, other, i)
        runs = find_objects(label(maximum_filter1d(gaps, 1 + len(gaps) // 200) > 0.03)[0])
        return [rows for (rows,) in runs if gaps[rows].max() > apart]

    def spliced(self, own: Mode, other: Mode, i: int, rows: slice) -> Array:
        """A mode's snapshot, with the other's path and noise in some rows of a stack."""
        mixed = own.snapshot.copy()
        for parts in (self.target.paths_of, self.target.noises_of):
            parts(mixed)[i][rows] = parts(other.snapshot)[i][rows]
        return mixed

    def best_of(self, mode: Mode, other: Mode) -> Mode:
        """A mode with the other's paths in each stretch of time where they differ and do better."""
        mode, other = sorted((mode, other), key=lambda x: x.snapshot[ENERGY])
        for i in self.noisy:
            stretches = self.stretches(mode, other, i)
            for rows in stretches if 1 < len(stretches) <= 20 else ():
                mixed = self.spliced(mode, other, i, rows)
                trial = self.fit(self.target.theta_of(mixed), mixed, iterations=3)
                if trial and trial.snapshot[ENERGY] < mode.snapshot[ENERGY]:
                    mode = trial
        return mode

    def _towards_data(self, paths: list[Array]) -> dict[int, Likelihood] | None:
        """Move the paths by Newton's method on the likelihood alone, and expand it there."""
        target, data = self.target, self.likelihoods(paths)
        for _ in range(10):
            if data is None:
                break
            energy, steps = target.energy(target.at_given), {}
            for i, own in data.items():
                directions, best, _ = newton_targets(paths[i], own)
                steps[i] = np.zeros_like(paths[i])
                steps[i][own.rows] = np.einsum("kja,kj->ka", directions, best) - paths[i][own.rows]
            for share in _BACKTRACKING:
                for i, step in steps.items():
                    target.given[i][:] = paths[i] + share * step
                if (fall := energy - target.energy(target.at_given)) >= 0:
                    break
            if not fall > 0.05 * sum(len(own.rows) for own in data.values()):
                break
            for i in steps:
                paths[i][:] = target.given[i]
            data = self.likelihoods(paths)
        return data
