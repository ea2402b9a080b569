"""The backward recursion of a Kalman smoother, in the form that gives feedback gains.

Around a path z with noise xi, which need not solve the recursion, the step is linear and the
energy quadratic. The energy to come after row k is then ``p' dz + dz' P dz / 2``, and given the
state before it, the best noise is Gaussian with mean ``xi + k + K dz`` and covariance S S'.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.anatomy import expansion
from pymc_pathspace.numerics.binding import compiled, part
from pymc_pathspace.numerics.recursion import NOISE, STATE, Array, Indices, Recursion, Step
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Slot,
    reads,
    values,
)
from pymc_pathspace.numerics.symbolic.loop import Access, Body, Buffer, Loop, Program, compile_loop


class Linearisation(NamedTuple):
    """For each row: the step's result, its Jacobian, and the gradient and curvature of its energy.

    Derivatives are in the state before the step, followed by the noise.
    """

    result: Array
    jacobian: Array
    gradient: Array
    curvature: Array

    @classmethod
    def empty(cls, recursion: Recursion) -> Linearisation:
        """Arrays of zeros. The compiled loop writes only the entries that can be non-zero."""
        d, n = recursion.states, recursion.states + recursion.noises
        return cls(*(np.zeros((recursion.rows, *shape)) for shape in [(d,), (d, n), (n,), (n, n)]))


class Likelihood(NamedTuple):
    """The gradient of the energy in each state, and its curvature in the rows that have any."""

    gradient: Array
    rows: Indices
    curvature: Array


@lru_cache(maxsize=64)
def linearise(recursion: Recursion) -> Program:
    """The loop that fills a `Linearisation`, from a path, its noise and the blocks."""
    d, m = recursion.states, recursion.noises
    state, noise = list(reads(STATE, d, lag=1)), list(reads(NOISE, m))
    inputs = recursion.inputs(Access.ROW)

    def body(step: Step) -> Body:
        gradient, curvature = expansion(step, state + noise)
        arrays = values(step.state), jacobian(step.state, state + noise), gradient, curvature
        return tuple(
            (Slot(len(inputs) + i, column), x)
            for i, array in enumerate(arrays)
            for column, x in enumerate(array.ravel())
            if x != 0
        )

    outputs = (Buffer(width, Access.ROW) for width in (d, d * (d + m), d + m, (d + m) ** 2))
    return compile_loop(Loop((*inputs, *outputs), tuple(map(body, recursion.on_stored_path()))))


@part
def _propagate(P: Array, p: Array, F: Array, Q: Array, q: Array, work: Array) -> None:
    """``Q += F' P F`` and ``q += F' p``, skipping the zeros of F."""
    d, n = F.shape
    for a in range(n):
        for j in range(d):
            work[j] = 0.0
        for i in range(d):
            if F[i, a] != 0:
                q[a] += F[i, a] * p[i]
                for j in range(d):
                    work[j] += F[i, a] * P[i, j]
        for j in range(d):
            if work[j] != 0:
                for b in range(n):
                    Q[a, b] += work[j] * F[j, b]


@part
def _eliminate(Q: Array, q: Array, d: int) -> None:
    """Cholesky elimination of the noise. Its rows of Q become those of the factor."""
    n = len(q)
    for i in range(d, n):
        factor = 1 / math.sqrt(Q[i, i])
        q[i] *= factor
        for b in range(n):
            Q[i, b] *= factor
        for a in range(n):
            weight = Q[i, a]
            if (a < d or a > i) and weight != 0:
                q[a] -= weight * q[i]
                for b in range(n):
                    Q[a, b] -= weight * Q[i, b]


@part
def _write_gains(Q: Array, q: Array, S: Array, gains: Array, change: Array) -> None:
    """S is the inverse of the factor; then ``K = -S Q`` and ``k = -S q``."""
    m = len(change)
    d = len(q) - m
    for i in range(m - 1, -1, -1):
        for j in range(i, m):
            value = 1.0 if i == j else 0.0
            for c in range(i + 1, j + 1):
                value -= Q[d + i, d + c] * S[c, j]
            S[i, j] = value / Q[d + i, d + i]
    column = m + m * d
    for i in range(m):
        change[i] = 0.0
        for a in range(d):
            gains[m + i * d + a] = 0.0
        for j in range(i, m):
            gains[column] = S[i, j]
            column += 1
            change[i] -= S[i, j] * q[d + j]
            for a in range(d):
                gains[m + i * d + a] -= S[i, j] * Q[d + j, a]


def riccati(
    path: Array, xi: Array, linear: Linearisation, data: Likelihood, gains: Array, change: Array
) -> float:
    """Write the gains that hold the path, and the `change` k to add to their offsets.

    Returns the fall in energy that the change promises.
    """
    d, m = path.shape[1], xi.shape[1]
    room = tuple(map(np.zeros, [(d, d), d, (m, m), (d + m, d + m), d + m, d]))
    return _sweep(path, xi, linear, data, gains, change, room)


@compiled
def _sweep(
    path: Array,
    xi: Array,
    linear: Linearisation,
    data: Likelihood,
    gains: Array,
    change: Array,
    room: tuple[Array, ...],
) -> float:
    (rows, d), m, (P, p, S, Q, q, work) = path.shape, xi.shape[1], room
    observed, fall = len(data.rows) - 1, 0.0
    for k in range(rows - 1, -1, -1):
        seen = observed >= 0 and data.rows[observed] == k
        for a in range(d):
            p[a] = q[a] + data.gradient[k, a]
            for b in range(d):
                # Round-off that is not symmetric grows without bound in a chaotic system.
                P[a, b] = 0.5 * (Q[a, b] + Q[b, a]) + (
                    data.curvature[observed, a, b] if seen else 0
                )
                p[a] += P[a, b] * (linear.result[k, b] - path[k, b])
        observed -= seen
        for a in range(d + m):
            q[a] = linear.gradient[k, a]
            for b in range(d + m):
                Q[a, b] = linear.curvature[k, a, b]
        _propagate(P, p, linear.jacobian[k], Q, q, work)
        _eliminate(Q, q, d)
        _write_gains(Q, q, S, gains[k], change[k])
        for i in range(m):
            fall += 0.5 * q[d + i] ** 2
            gains[k, i] = xi[k, i]
            for a in range(d):
                gains[k, i] -= gains[k, m + i * d + a] * path[max(k - 1, 0), a]
    return fall
