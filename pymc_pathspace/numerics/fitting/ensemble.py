"""A first guess at a path that follows the data: an ensemble Kalman smoother with a fixed lag.

Gauss-Newton from a constant path never finds a partly observed chaotic one. From this guess it
does. The data enter as the likelihood's quadratic approximation, so any likelihood serves.

The Kalman update averages over a choice of routes, and may then take the wrong one every time. In
a few dimensions a particle smoother, which resamples instead, gives a second opinion. Its members
that stray furthest from a known path show which other routes the data allow.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import compiled, invoke, part
from pymc_pathspace.numerics.fitting.riccati import Likelihood
from pymc_pathspace.numerics.frame import add_multiple, copy, inner
from pymc_pathspace.numerics.recursion import NOISE, STATE, Array, Indices, Recursion
from pymc_pathspace.numerics.symbolic.layout import LANES
from pymc_pathspace.numerics.symbolic.loop import pointers

#: Each observation corrects the states at this many observed nodes.
_LAG, _PARTICLE_LAG = 4, 6
_PARTICLES = 1000


class _Observations(NamedTuple):
    """For each observed node, orthogonal directions with a value and a precision along each."""

    directions: Array
    values: Array
    precisions: Array


class _Runner(NamedTuple):
    """The forward loop, on the stretches between observed nodes, for some members at once."""

    address: int
    table: Indices
    segments: Indices
    bounds: Indices
    states: Array


class _Members(NamedTuple):
    """Their states at the last few observed nodes, a column each, and room for two more rows."""

    window: Array
    first: Array
    second: Array


@part
def _run(runner: _Runner, stretch: int) -> None:
    first, end = runner.bounds[stretch], runner.bounds[stretch + 1]
    segments = np.int64(runner.segments.ctypes.data) + first * runner.segments.strides[0]
    invoke(runner.address, (np.int64(runner.table.ctypes.data), segments, end - first))


@part
def _forecast(runner: _Runner, stretch: int, normals: Array, before: Array, now: Array) -> None:
    """Take each member through a stretch. One that overflows is replaced by its neighbour."""
    (d, members), states = now.shape, runner.states
    spacing = len(normals) // (2 * members)
    for first in range(0, members, len(states)):
        for j in range(len(states)):
            runner.table[j, NOISE] = np.int64(normals.ctypes.data) + 8 * (first + j) * spacing
            for a in range(d):
                states[j, a] = before[a, first + j]
        _run(runner, stretch)
        for j in range(len(states)):
            e, alive = first + j, inner(states[j], states[j]) < 1e100
            for a in range(d):
                now[a, e] = states[j, a] if alive else before[a, (e + 1) % members]


@part
def _mean(x: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total / len(x)


@part
def _assimilate(
    ensemble: _Members, now: Array, direction: Array, value: float, precision: float, normals: Array
) -> None:
    """Update every state in the window by regression on one perturbed observation."""
    (window, seen, shift), members = ensemble, now.shape[1]
    for e in range(members):
        seen[e] = 0.0
    for a in range(len(direction)):
        add_multiple(seen, direction[a], now[a])
    mean = _mean(seen)
    variance = max(inner(seen, seen) / members - mean**2, 0.0)
    if (value - mean) ** 2 > 12 * (variance + 1 / precision):
        # The ensemble has lost the data. Spread it, or it would ignore them from here on.
        spread = normals[members:]
        add_multiple(seen, abs(value - mean), spread)
        for a in range(len(direction)):
            add_multiple(now[a], abs(value - mean) * direction[a], spread)
        mean = _mean(seen)
    for e in range(members):
        shift[e] = value + normals[e] / math.sqrt(precision) - seen[e]
        seen[e] -= mean
    total = inner(seen, seen) + members / precision
    for row in range(len(window)):
        add_multiple(window[row], inner(window[row], seen) / total, shift)


@part
def _resample(ensemble: _Members, now: Array, data: _Observations, k: int) -> None:
    """Replace the members by a systematic sample, weighted by the observations at node k."""
    (window, misfits, old), (d, members), least = ensemble, now.shape, math.inf
    for e in range(members):
        misfits[e] = 0.0
        for j in range(d):
            error = -data.values[k, j]
            for a in range(d):
                error += data.directions[k, j, a] * now[a, e]
            misfits[e] += 0.5 * data.precisions[k, j] * error**2
        least = min(least, misfits[e])
    total = 0.0
    for e in range(members):
        total += math.exp(least - misfits[e])
        misfits[e] = total
    for row in range(len(window)):
        copy(old, window[row])
        parent = 0
        for e in range(members):
            while misfits[parent] < (e + 0.5) / members * total:
                parent += 1
            window[row, e] = old[parent]


@part
def _furthest(members: Array, state: Array, weights: Array) -> None:
    """Replace a state by the member that is furthest from it."""
    chosen, most = 0, 0.0
    for e in range(members.shape[1]):
        distance = 0.0
        for a in range(len(state)):
            distance += weights[a] * (members[a, e] - state[a]) ** 2
        if distance > most:
            chosen, most = e, distance
    for a in range(len(state)):
        state[a] = members[a, chosen]


@compiled
def _smooth(
    runner: _Runner,
    data: _Observations,
    normals: Array,
    means: Array,
    ensemble: _Members,
    weights: Array | None,
) -> None:
    """With `weights` the members are particles, and numba compiles only that update.

    Unless those are empty, they measure distance, and `means` get the members furthest from them.
    """
    (nodes, d), window = means.shape, ensemble.window
    lag, members = len(window) // d, window.shape[1]
    for k in range(nodes):
        now, before = window[k % lag * d :][:d], window[(k - 1) % lag * d :][:d]
        _forecast(runner, k, normals, before, now)
        if weights is not None:
            _resample(ensemble, now, data, k)
        for j in range(d if weights is None else 0):
            if data.precisions[k, j] > 0:
                own = normals[(k * d + j) * 2 * members % (len(normals) - 2 * members) :]
                value, precision = data.values[k, j], data.precisions[k, j]
                _assimilate(ensemble, now, data.directions[k, j], value, precision, own)
        for past in range(max(0, k - lag + 1), nodes if k == nodes - 1 else k - lag + 2):
            then = window[past % lag * d :][:d]
            if weights is not None and len(weights):
                _furthest(then, means[past], weights)
                continue
            for a in range(d):
                means[past, a] = _mean(then[a])


@compiled
def _join(runner: _Runner, means: Array) -> None:
    """Solve from each smoothed state to the next observed node."""
    for k in range(len(means) + 1):
        _run(runner, k)
        if k < len(means):
            copy(runner.states[0], means[k])


def newton_targets(path: Array, data: Likelihood) -> tuple[Array, Array, Array]:
    """The principal directions of the curvature, the best value along each, and its precision."""
    precisions, directions = np.linalg.eigh(data.curvature)
    directions = np.ascontiguousarray(directions.swapaxes(1, 2))
    precisions[precisions < 1e-6 * precisions.max(axis=1, keepdims=True)] = 0.0
    slopes = np.einsum("kja,ka->kj", directions, data.gradient[data.rows])
    steps = np.divide(slopes, precisions, out=np.zeros_like(slopes), where=precisions > 0)
    return directions, np.einsum("kja,ka->kj", directions, path[data.rows]) - steps, precisions


def smoothed_path(
    recursion: Recursion,
    blocks: list[Array],
    around: Array,
    data: Likelihood,
    rng: np.random.Generator,
    particles: bool = False,
    avoided: Array | None = None,
) -> Array:
    """A path that jumps at observed nodes. `data` is the likelihood expanded `around` a path.

    With particles, it may keep as far from an `avoided` path as the data allow.
    """
    d = recursion.states
    members, lag = (_PARTICLES, _PARTICLE_LAG) if particles else (LANES * (6 + (d + 1) // 2), _LAG)
    segments = recursion.split(data.rows + 1)
    bounds = np.searchsorted(segments[:, 1], np.concatenate([[0], data.rows + 1, [recursion.rows]]))
    abreast = recursion.can_run_abreast
    states, path = np.zeros((LANES if abreast else 1, d)), np.zeros_like(around)
    weight = np.zeros(2)
    zero_noise = np.zeros(recursion.rows * recursion.noises)
    quiet = pointers([states, zero_noise, *blocks, path, weight, weight])
    table = np.tile(quiet, (len(states), 1))
    table[:, STATE] = pointers(list(states))
    program = recursion.abreast if abreast else recursion.forward()
    runner = _Runner(program.address, table, segments, bounds, states)
    # Members read one pool of normals at different offsets, which is independent enough.
    normals = rng.standard_normal(2 * len(zero_noise) + 200 * members)
    means = (around if avoided is None else avoided)[data.rows]
    weights = np.zeros(0) if avoided is None else 1 / (avoided.var(axis=0) + 1e-100)
    observations = _Observations(*newton_targets(around, data))
    ensemble = _Members(np.zeros((lag * d, members)), *np.zeros((2, members)))
    _smooth(runner, observations, normals, means, ensemble, weights if particles else None)
    table[:] = quiet
    _join(runner, means)
    path[data.rows] = means
    return path
