"""The best feedback for one component, by dynamic programming on a lattice of states.

Let V_k(z) be minus the log density of all that follows row k, given its state. Then
``V_{k-1}(z) = -log integral exp(-e(z, xi) - W(step(z, xi))) dxi``, where e is the step's energy and
W is V_k plus the likelihood's energy at row k. Laplace's method does the integral, and gives the
mean and sd of xi at each state. The Riccati recursion is the same with V quadratic, so that it sees
one well only.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import compiled, inlined
from pymc_pathspace.numerics.frame import copy
from pymc_pathspace.numerics.recursion import Array

#: A window leaves out this probability on each side.
_OUTSIDE = 5e-4
#: The columns of a table: the next state and its slope in xi, then the energy and two derivatives.
_NEXT, _SLOPE, _ENERGY, _FORCE, _BEND = range(COLUMNS := 5)


class Policy(NamedTuple):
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
def backward(
    tables: Array, forces: Array, low: float, spacing: float, policy: Policy, room: Array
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
def forward(
    tables: Array, low: float, spacing: float, policy: Policy, ends: Array, old: Array, new: Array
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
def interpolate(table: Array, places: Array, result: Array) -> None:
    """Write each row of a table at its own places, which are in units of the lattice."""
    for k in range(len(table)):
        for i in range(places.shape[1]):
            result[k, i] = _parabola(table[k], places[k, i], 1)[0]
