"""The best feedback for a scalar path, by dynamic programming on a lattice of states.

Let V_k(z) be minus the log density of all that follows row k, given its state. Then
``V_{k-1}(z) = -log integral exp(-e(z, xi) - W(step(z, xi))) dxi``, where e is the step's energy and
W is V_k plus the likelihood's energy at row k. Laplace's method does the integral, and gives the
mean and sd of xi at each state. The Riccati recursion is the same with V quadratic, so that it sees
one well only.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics import guide
from pymc_pathspace.numerics.binding import compiled, inlined
from pymc_pathspace.numerics.feedback import Feedback, Form
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.frame import copy
from pymc_pathspace.numerics.recursion import NOISE, Array, Step
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import Values, read, with_buffer
from pymc_pathspace.numerics.symbolic.loop import Program, pointers, run
from pymc_pathspace.numerics.target import Steering, Target

_STATES = 40
#: The tables take 2.6 kB a row.
MAX_ROWS = 100_000
#: A window leaves out this probability on each side.
_OUTSIDE = 5e-4
#: The columns of a table: the next state and its slope in xi, then the energy and two derivatives.
_NEXT, _SLOPE, _ENERGY, _FORCE, _BEND = range(5)


@cache
def _projection(degree: int, count: int) -> Array:
    """From evenly spaced values in a window to a polynomial's terms. The middle matters most."""
    points = np.linspace(-1, 1, count)
    weights, powers = np.sqrt(1.05 - points**2), np.vander(points, degree + 1, increasing=True)
    return (np.linalg.pinv(weights[:, None] * powers) * weights).T


@lru_cache(maxsize=16)
def _expansion(feedback: Feedback) -> Program:
    """The loop that writes a table's columns from a path, whatever its xi, and the blocks."""

    def columns(step: Step) -> Values:
        xi = read(NOISE, 0)
        energy = 0.5 * xi * xi - step.log_weight
        slope, force = jacobian([*step.state, energy], [xi]).ravel()
        bend = jacobian([force], [xi]).item()
        return with_buffer([*step.state, slope, energy, force, bend], NOISE, [0.0])

    return feedback.on_path(list(map(columns, feedback.recursion.steps)))


class _Policy(NamedTuple):
    """By row and by the state before it: the mean and sd of xi."""

    mean: Array
    sd: Array


@inlined
def _parabola(f: Array, at: float, stride: int) -> tuple[float, float, float]:
    """The value, slope and curvature at a place, in units of the lattice, from three entries."""
    j = int(min(max(at + 0.5, stride), len(f) - 1 - stride))
    below, middle, above = f[np.uint64(j - stride)], f[np.uint64(j)], f[np.uint64(j + stride)]
    density, d = 1 / stride, at - j
    slope, bend = 0.5 * (above - below) * density, (above - 2 * middle + below) * density**2
    if abs(d) > stride:  # Beyond the lattice, a concave W would draw the path away for ever.
        bend = max(bend, 0.0)
    return middle + d * (slope + 0.5 * d * bend), slope + d * bend, bend


@inlined
def _laplace(W: Array, own: Array, at: float, s: float, xi: float) -> tuple[float, float, float]:
    """A Newton step on ``e(xi) + W(at + s xi)``: the least value, its xi and the curvature."""
    # Differences over less than the step's spread would make the recursion unstable.
    value, slope, bend = _parabola(W, at + s * xi, int(min(1 + 1.4 * abs(s), len(W) // 4)))
    precision = max(own[_BEND] + s * s * bend, 0.3 * own[_BEND])
    force = own[_FORCE] + own[_BEND] * xi + s * slope
    change = -force / precision
    if xi != 0:
        change /= max(1.0, abs(s * change))
    value += own[_ENERGY] + xi * (own[_FORCE] + 0.5 * own[_BEND] * xi)
    return value + change * (force + 0.5 * precision * change), xi + change, precision


@inlined
def _best_node(W: Array, floors: Array, own: Array, at: float, s: float, first: int) -> int:
    """The best next state on the lattice, from the `first` on. `floors` bound W from there on."""
    best, least, spacing = first, math.inf, 1 / s
    lowest = -0.5 * own[_FORCE] ** 2 / own[_BEND]
    for j in range(first, len(W)):
        xi = (j - at) * spacing
        energy = xi * (own[_FORCE] + 0.5 * own[_BEND] * xi)
        if W[j] + energy < least:
            best, least = j, W[j] + energy
        elif floors[j] + (energy if s * (own[_FORCE] + own[_BEND] * xi) > 0 else lowest) > least:
            break
    return best


@compiled
def _backward(
    tables: Array, forces: Array, low: float, spacing: float, policy: _Policy, room: Array
) -> None:
    """`tables` and the likelihood's `forces` are by state and row."""
    V, W, floors = room[0], room[1], room[2]
    (count, rows), density = forces.shape, 1 / spacing
    for k in range(rows - 1, -1, -1):
        energy, sds = -V[count // 2], policy.sd[k]
        for j in range(count):
            energy += 0.5 * spacing * (forces[j, k] + forces[max(j - 1, 0), k])
            W[j] = V[j] + energy
        floor, last, best = math.inf, math.inf, 0
        for j in range(count - 1, -1, -1):
            floors[j] = floor = min(floor, W[j])
        for j in range(count):
            own = tables[j, k]
            at, s = (own[_NEXT] - low) * density, own[_SLOPE] * density
            # A higher state has no lower a best successor, unless the step is unstable.
            best, last = (best if at >= last else 0), at
            V[j], xi, precision = _laplace(W, own, at, s, 0.0)
            if abs(s * xi) > 0.5:  # Newton's method is not safe far from where it starts.
                best = _best_node(W, floors, own, at, s, best)
                V[j], xi, precision = _laplace(W, own, at, s, (best - at) / s)
            policy.mean[k, j], sds[j] = xi, precision
        for j in range(count):
            sds[j] = 1 / math.sqrt(sds[j])
        for j in range(count):
            V[j] -= math.log(sds[j])
        # Wide differences cannot see a ripple from node to node, so it is filtered out.
        damping = min(1.0, (tables[count // 2, k, _SLOPE] * density) ** 2) / 16
        copy(W, V)
        for j in range(2, count - 2):
            V[j] -= damping * (W[j - 2] + W[j + 2] - 4 * (W[j - 1] + W[j + 1]) + 6 * W[j])


@inlined
def _deposit(masses: Array, at: float, mass: float) -> None:
    at = min(max(at, 0.0), len(masses) - 1.001)
    masses[int(at)] += mass * (1 - at + int(at))
    masses[int(at) + 1] += mass * (at - int(at))


@compiled
def _forward(
    tables: Array, low: float, spacing: float, policy: _Policy, ends: Array, old: Array, new: Array
) -> None:
    """Follow the law of the state under the policy, and write the `ends` of each row's window."""
    count = len(old)
    for k in range(len(ends)):
        below = 0.0
        for j in range(count):
            if below <= _OUTSIDE:
                ends[k, 0] = j - 0.5 + (_OUTSIDE - below) / old[j]
            if below <= 1 - _OUTSIDE:
                ends[k, 1] = j - 0.5 + (1 - _OUTSIDE - below) / old[j]
            below, new[j] = below + old[j], 0.0
        for j in range(count):
            if old[j] > 1e-12:
                s = tables[j, k, _SLOPE] / spacing
                at = (tables[j, k, _NEXT] - low) / spacing + s * policy.mean[k, j]
                variance = (s * policy.sd[k, j]) ** 2
                reach = math.sqrt(max(1.0, 3 * variance))
                aside = 0.5 * old[j] * variance / reach**2
                for side in range(-1, 2):
                    _deposit(new, at + side * reach, aside if side else old[j] - 2 * aside)
        old, new = new, old


@compiled
def _interpolate(table: Array, places: Array, result: Array) -> None:
    for k in range(len(table)):
        for i in range(places.shape[1]):
            result[k, i] = _parabola(table[k], places[k, i], 1)[0]


def controllable(target: Target, kicks: bool = False) -> bool:
    """Whether the target is one scalar path that suits the tables.

    Without kicks, its parameters must be just its dials and its start.
    """
    shapes = [(r.states, r.noises, r.rows <= MAX_ROWS) for r in target.recursions]
    few = target.parameters - len(target.layout.dials) <= 1
    return shapes == [(1, 1, True)] and (kicks or few) and not target.fixed


class Controller:
    """Fits guided gains on a lattice that covers some snapshots' paths, and their prior's."""

    def __init__(self, target: Target, snapshots: list[Array], rng: np.random.Generator) -> None:
        self.target, self.feedback = target, target.stacks[0].feedback
        self._windows: tuple[Array, Array] | None = None
        seen = np.array([target.paths_of(snapshot)[0] for snapshot in snapshots])
        low, high = seen.min(), seen.max()
        rows, free = target.recursions[0].rows, [np.array([low, high])]
        target.theta[:] = target.theta_of(snapshots[-1])
        # A well that the chain has not seen is one that the prior visits, if with louder noise.
        loudness = 1.0 if target.recursions[0].linear else 2.0
        for pair in range(4 if rows > 4000 else 8):
            noise = loudness ** (pair % 2) * rng.standard_normal(rows)
            for sign in (1, -1):
                target.position[target.parameters :] = sign * noise
                target.at_prior()
                path = target.paths_of(target.snapshot)[0]
                free.append(np.array([path.min(), path.max()]))
        states = np.array([ends for ends in free if np.isfinite(ends).all()])
        reach = 2 * (high - low) if target.parameters else np.inf
        low, high = max(states.min(), low - reach), min(states.max(), high + reach)
        self.states = np.linspace(1.15 * low - 0.15 * high, 1.15 * high - 0.15 * low, _STATES)

    def _tabulate(self, theta: Array) -> tuple[Array, Array, Array] | None:
        """The longest run of states at which the model is finite, its tables and its forces."""
        target, recursion = self.target, self.feedback.recursion
        tables = np.empty((_STATES, recursion.rows, _BEND + 1))
        forces, (path,) = np.empty(tables.shape[:2]), target.given
        address, finite = _expansion(self.feedback).address, np.zeros(_STATES + 2, dtype=bool)
        target.theta[:], buffers = theta, pointers([path, path, *target.blocks[0], tables])
        for j, state in enumerate(self.states):
            path[:] = state
            finite[j + 1] = target.energy(target.at_given) < np.inf
            forces[j] = target.path_gradients[0][:, 0]
            run(address, recursion.segments, buffers)
            buffers[-1] += tables.strides[0]
        finite[1:-1] &= np.isfinite(tables.sum(axis=(1, 2)) + forces.sum(axis=1))
        runs = np.flatnonzero(np.diff(finite)).reshape(-1, 2)
        first, end = max(runs, key=np.ptp, default=(0, 0))
        kept = self.states[first:end], tables[first:end], forces[first:end]
        return kept if end - first >= _STATES // 2 else None

    def _solve(self, theta: Array) -> tuple[Array, Array, _Policy] | None:
        """The states at which the model is finite, its tables there, and the best policy."""
        if (found := self._tabulate(theta)) is None:
            return None
        states, tables, forces = found
        policy = _Policy(*np.empty((2, *forces.T.shape)))
        room = np.zeros((3, len(states)))
        _backward(tables, forces, states[0], states[1] - states[0], policy, room)
        return (states, tables, policy) if abs(policy.mean.sum()) < np.inf else None

    def _place_windows(self, states: Array, tables: Array, policy: _Policy) -> bool:
        """Returns whether they used so little of the lattice that it has been narrowed."""
        ends, spacing, count = np.zeros((len(policy.mean), 2)), states[1] - states[0], len(states)
        _forward(tables, states[0], spacing, policy, ends, *np.full((2, count), 1 / count))
        radius = np.maximum(0.5 * (ends[:, 1:] - ends[:, :1]), 1.0)
        self._windows = states[0] + spacing * ends.mean(axis=1, keepdims=True), spacing * radius
        low, high = max(ends[1:].min() - 2, 0), min(ends[1:].max() + 2, count - 1)
        if narrowed := high - low < 0.65 * _STATES:
            self.states = states[0] + spacing * np.linspace(low, high, _STATES)
        return bool(narrowed)

    def _roughen(self, form: Form, states: Array, means: Array, sds: Array) -> None:
        """Turn a policy at some states, by row, into one for the rough noise."""
        found, loop = np.empty((len(states), 2)), self.feedback.roughening(form)
        for before, mean, sd in zip(states.T, means.T, sds.T, strict=True):
            buffers = [np.roll(before, -1), mean.copy(), *self.target.blocks[0], found]
            run(loop.address, self.feedback.recursion.segments, buffers)
            mean[:], sd[:] = found[:, 0], sd * abs(found[:, 1])

    def fit(self, form: Form, theta: Array, near: Array) -> Mode | None:
        """The gains of a guided form for these parameters, in the windows of the first call."""
        solved, target = self._solve(theta), self.target
        for _ in range(3 * (self._windows is None)):
            if not (solved and self._place_windows(*solved)):
                break
            solved = self._solve(theta)
        if solved is None or self._windows is None:
            return None
        states, _, policy = solved
        low, spacing = states[0], states[1] - states[0]
        centre, radius = self._windows
        count = max(13, form.degree**2 // 5)
        places = (centre - low + radius * np.linspace(-1, 1, count)) / spacing
        means, sds = np.empty((2, *places.shape))
        _interpolate(policy.mean, places, means)
        _interpolate(policy.sd, places, sds)
        near = near.copy()
        target.theta_of(near)[:] = theta
        levels = target.along(near, 0, self.feedback.levels(form), 1)
        if self.feedback.takes_shortcuts(form):
            self._roughen(form, np.clip(low + spacing * places, low, states[-1]), means, sds)
        means *= levels
        pull = means @ _projection(form.degree, count)
        scale = sds @ _projection(guide.scale_degree(form.degree), count)
        slope = np.minimum(means @ _projection(1, count)[:, 1:], 0.0)
        # The part of the pull that holds the path back goes on beyond the window.
        pull[:, 1:2] -= slope
        offset, S = pull[:, :1] - slope * centre / radius, scale[:, :1]
        window, terms = (1 / radius, -centre / radius), scale[:, 1:] / S
        terms /= np.maximum(abs(terms).sum(axis=1, keepdims=True) / guide.LEEWAY, 1.0)
        gains = np.hstack([offset, slope / radius, S, pull[:, 1:], *window, terms])
        if not (S.min() > 0 and abs(gains.sum()) < np.inf):
            return None
        return Mode(near, Steering(form, (gains,), target.prior.dials, np.log(S).sum()))
