"""Fit the gains of a guide: tabulate the model on a lattice, and fit polynomials to its policy."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics import guide
from pymc_pathspace.numerics.feedback import Feedback
from pymc_pathspace.numerics.fitting import lattice
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.fitting.surroundings import Surroundings, surroundings
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.guide import Guided
from pymc_pathspace.numerics.recursion import NOISE, Array, Step
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import Values, read, substitute
from pymc_pathspace.numerics.symbolic.loop import Program, pointers, run
from pymc_pathspace.numerics.target import Steering, Target

_STATES = 40
#: The tables take 2.6 kB a row.
MAX_ROWS = 100_000


@cache
def _projection(degree: int, count: int) -> Array:
    """From evenly spaced values in a window to a polynomial's terms. The middle matters most."""
    points = np.linspace(-1, 1, count)
    weights, powers = np.sqrt(1.05 - points**2), np.vander(points, degree + 1, increasing=True)
    return (np.linalg.pinv(weights[:, None] * powers) * weights).T


@lru_cache(maxsize=16)
def _expansion(feedback: Feedback, own: Guided) -> Program:
    """The loop that writes a table's columns from a path, the other noises, and the blocks."""

    def columns(step: Step) -> Values:
        state, xi = step.state[own.component], read(NOISE, own.noise)
        energy = 0.5 * xi * xi - step.log_weight
        slope, force = jacobian([state, energy], [xi]).ravel()
        bend = jacobian([force], [xi]).item()
        return substitute([state, slope, energy, force, bend], {xi.tag: 0.0}.get)

    return feedback.on_path(list(map(columns, feedback.recursion.steps)))


def controllable(target: Target, kicks: bool = False) -> bool:
    """Whether the target is one stack that suits the tables.

    Without kicks, it must be a scalar path whose parameters are just its dials and its start.
    """
    if len(target.stacks) != 1 or target.fixed:
        return False
    (recursion,), guides = target.recursions, target.stacks[0].feedback.guides
    few = recursion.states == 1 and target.parameters - len(target.layout.dials) <= 1
    return bool(guides) and recursion.rows <= MAX_ROWS and (kicks or few)


def _ranges(target: Target, snapshots: list[Array], rng: np.random.Generator) -> Array:
    """For each component, a range that covers some snapshots' paths and their prior's."""
    (recursion,), seen = target.recursions, np.vstack([target.paths_of(x)[0] for x in snapshots])
    low, high = seen.min(axis=0), seen.max(axis=0)
    free = [np.array([low, high])]
    target.theta[:] = target.theta_of(snapshots[-1])
    # A well that the chain has not seen is one that the prior visits, if with louder noise.
    loudness = 1.0 if recursion.linear else 2.0
    for pair in range(4 if recursion.rows > 4000 else 8):
        noise = loudness ** (pair % 2) * rng.standard_normal(target.size - target.parameters)
        for sign in (1, -1):
            target.position[target.parameters :] = sign * noise
            target.at_prior()
            path = target.paths_of(target.snapshot)[0]
            free.append(np.array([path.min(axis=0), path.max(axis=0)]))
    states = np.vstack([ends for ends in free if np.isfinite(ends).all()])
    reach = 2 * (high - low) if target.parameters else np.inf
    low = np.maximum(states.min(axis=0), low - reach)
    high = np.minimum(states.max(axis=0), high + reach)
    return np.column_stack([1.15 * low - 0.15 * high, 1.15 * high - 0.15 * low])


class _Solution(NamedTuple):
    """The states at which the model is finite, its tables there, and the best policy."""

    states: Array
    tables: Array
    policy: lattice.Policy


class _Fit(NamedTuple):
    """By row, for one component: its a, K and S, and then the `guide.width` further gains."""

    linear: Array
    pull: Array
    rest: Array


class _Component:
    """Fits one component's guide. Every fit is in the windows of the first."""

    def __init__(self, target: Target, own: Guided, ends: Array) -> None:
        self.target, self.feedback, self.own = target, target.stacks[0].feedback, own
        self.states = np.linspace(ends[0], ends[1], _STATES)
        self._windows: tuple[Array, Array] | None = None

    def _solve(self, around: Array, others: Surroundings | None) -> _Solution | None:
        target, recursion, i = self.target, self.feedback.recursion, self.own.component
        tables = np.empty((_STATES, recursion.rows, lattice.COLUMNS))
        forces, (path,), (xi,) = np.empty(tables.shape[:2]), target.given, target.noises_of(around)
        loop, finite = _expansion(self.feedback, self.own), np.zeros(_STATES + 2, dtype=bool)
        target.theta[:], path[:] = target.theta_of(around), target.paths_of(around)[0]
        buffers, centre = pointers([path, xi, *target.blocks[0], tables]), path[:, i].copy()
        for j, state in enumerate(self.states):
            path[:, i] = state
            finite[j + 1] = target.energy(target.at_given) < np.inf
            forces[j] = target.path_gradients[0][:, i]
            run(loop.address, recursion.segments, buffers)
            buffers[-1] += tables.strides[0]
        if others:
            forces += others.gradient + others.curvature * (self.states[:, None] - centre)
        finite[1:-1] &= np.isfinite(tables.sum(axis=(1, 2)) + forces.sum(axis=1))
        runs = np.flatnonzero(np.diff(finite)).reshape(-1, 2)
        kept = slice(*max(runs, key=np.ptp, default=(0, 0)))
        if len(states := self.states[kept]) < _STATES // 2:
            return None
        policy = lattice.Policy(*np.empty((2, recursion.rows, len(states))))
        room, spacing = np.zeros((3, len(states))), states[1] - states[0]
        lattice.backward(tables[kept], forces[kept], states[0], spacing, policy, room)
        return _Solution(states, tables[kept], policy) if abs(policy.mean.sum()) < np.inf else None

    def _place_windows(self, states: Array, tables: Array, policy: lattice.Policy) -> bool:
        """Returns whether they used so little of the lattice that it has been narrowed."""
        ends, spacing, count = np.zeros((len(policy.mean), 2)), states[1] - states[0], len(states)
        lattice.forward(tables, states[0], spacing, policy, ends, *np.full((2, count), 1 / count))
        radius = np.maximum(0.5 * (ends[:, 1:] - ends[:, :1]), 1.0)
        self._windows = states[0] + spacing * ends.mean(axis=1, keepdims=True), spacing * radius
        low, high = max(ends[1:].min() - 2, 0), min(ends[1:].max() + 2, count - 1)
        if narrowed := high - low < 0.65 * _STATES:
            self.states = states[0] + spacing * np.linspace(low, high, _STATES)
        return bool(narrowed)

    def _roughen(self, form: Form, around: Array, states: Array, means: Array, sds: Array) -> None:
        """Turn a policy at some states, by row, into one for the rough noise."""
        target, (i, j), loop = self.target, self.own, self.feedback.roughening(form)
        path, xi = target.paths_of(around)[0].copy(), target.noises_of(around)[0].copy()
        found = np.empty((len(xi), 2, xi.shape[1]))
        for before, mean, sd in zip(states.T, means.T, sds.T, strict=True):
            path[:, i], xi[:, j] = np.roll(before, -1), mean
            run(
                loop.address, self.feedback.recursion.segments, [path, xi, *target.blocks[0], found]
            )
            mean[:], sd[:] = found[:, 0, j], sd * abs(found[:, 1, j])

    def fit(self, form: Form, around: Array, others: Surroundings | None) -> _Fit | None:
        """The guide for a snapshot's parameters, with any other components as they are there."""
        solved, target, (i, j) = self._solve(around, others), self.target, self.own
        for _ in range(3 * (self._windows is None)):
            if not (solved and self._place_windows(*solved)):
                break
            solved = self._solve(around, others)
        if solved is None or self._windows is None:
            return None
        (states, _, policy), (centre, radius) = solved, self._windows
        low, spacing, count = states[0], states[1] - states[0], max(13, form.degree**2 // 5)
        places = (centre - low + radius * np.linspace(-1, 1, count)) / spacing
        means, sds = np.empty((2, *places.shape))
        lattice.interpolate(policy.mean, places, means)
        lattice.interpolate(policy.sd, places, sds)
        before, noises = low + spacing * places, self.feedback.recursion.noises
        if others:
            mode = np.roll(target.paths_of(around)[0][:, [i]], 1)
            means += others.excess[:, None] * (before - mode)
        levels = target.along(around, 0, self.feedback.levels(form), noises)[:, [j]]
        if self.feedback.takes_shortcuts(form):
            self._roughen(form, around, np.clip(before, low, states[-1]), means, sds)
        means *= levels
        pull = means @ _projection(form.degree, count)
        scale = sds @ _projection(guide.scale_degree(form.degree), count)
        slope = np.minimum(means @ _projection(1, count)[:, 1:], 0.0)
        # The part of the pull that holds the path back goes on beyond the window.
        pull[:, 1:2] -= slope
        offset, S = pull[:, :1] - slope * centre / radius, scale[:, :1]
        window, terms = (1 / radius, -centre / radius), scale[:, 1:] / S
        terms /= np.maximum(abs(terms).sum(axis=1, keepdims=True) / guide.LEEWAY, 1.0)
        linear = np.hstack([offset, slope / radius, S])
        return _Fit(linear, pull[:, 1:], np.hstack([*window, terms])) if S.min() > 0 else None


class Controller:
    """Fits guided gains on lattices that cover some snapshots' paths, and their prior's."""

    def __init__(
        self, smoother: Smoother, snapshots: list[Array], rng: np.random.Generator
    ) -> None:
        self.smoother, self.target = smoother, smoother.target
        self.feedback, ranges = self.target.stacks[0].feedback, _ranges(self.target, snapshots, rng)
        self._components = [
            _Component(self.target, own, ranges[own.component]) for own in self.feedback.guides
        ]
        self._iterations = 30

    def _linear(
        self, form: Form, theta: Array, near: Array
    ) -> tuple[Array, Array, dict[Guided, Surroundings]] | None:
        """A snapshot, the linear gains there, and what they tell each guide of a vector."""
        target, feedback = self.target, self.feedback
        if feedback.recursion.states == 1:
            near = near.copy()
            target.theta_of(near)[:] = theta
            return near, np.empty((feedback.recursion.rows, feedback.width)), {}
        # Later fits are at parameters nearby.
        mode, self._iterations = self.smoother.fit(theta, near, self._iterations), 2
        if mode is None or (others := surroundings(self.smoother, mode)) is None:
            return None
        loop, (fixed,) = feedback.conversion(form), mode.steering.gains
        assert fixed is not None
        return mode.snapshot, target.along(mode.snapshot, 0, loop, feedback.width, fixed), others

    def fit(self, form: Form, theta: Array, near: Array) -> Mode | None:
        """The gains of a guided form for these parameters, in the windows of the first call."""
        if (linear := self._linear(form, theta, near)) is None:
            return None
        (around, gains, others), feedback, fits = linear, self.feedback, []
        before = np.roll(self.target.paths_of(around)[0], 1, axis=0)
        states = feedback.recursion.states
        for component in self._components:
            if (fit := component.fit(form, around, others.get(component.own))) is None:
                return None
            (i, j), (a, own, S) = component.own, fit.linear.T
            K = gains[:, feedback.gain_columns][:, j * states :][:, :states]
            K[:, i] = 0.0
            gains[:, j], K[:, i] = a - np.sum(K * before, axis=1), own
            gains[:, feedback.diagonal_columns[j]] = S
            fits.append(fit)
        gains = np.hstack([gains, *(fit.pull for fit in fits), *(fit.rest for fit in fits)])
        if not abs(gains.sum()) < np.inf:
            return None
        log_determinant = np.log(gains[:, feedback.diagonal_columns]).sum()
        return Mode(around, Steering(form, (gains,), self.target.prior.dials, log_determinant))
