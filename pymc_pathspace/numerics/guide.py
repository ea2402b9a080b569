"""Nonlinear feedback for single components of a path, which can hold several wells at once.

In each row, the component's noise is ``a + K z + P(u) + S Q(u) eta``. P and Q are polynomials, with
P(0) = 0 and Q(0) = 1, and u is the place of the component in a window, from -1 to 1. Outside the
window u stays at its end, and the terms of Q are kept small, so the map can always be inverted.
"""

from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from pymc_pathspace.numerics.anatomy import depends_on
from pymc_pathspace.numerics.recursion import NEXT, NOISE, STATE, Recursion, Step
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply, reads, with_buffer

#: The most that the sizes of Q's terms may add up to.
LEEWAY = 0.33


class Guided(NamedTuple):
    """A component, and the source of noise that steers it."""

    component: int
    noise: int


def _curved(step: Step, noises: int) -> set[Guided]:
    """The components with a noise to themselves, whose drift is not linear in their own state."""
    z, xi = reads(STATE, len(step.state)), list(reads(NOISE, noises))
    plain = with_buffer(step.rough or step.state, NEXT, z)
    moved = jacobian(list(plain), xi) != 0
    alone = moved & (moved.sum(axis=0) == 1) & (moved.sum(axis=1, keepdims=True) == 1)
    means = with_buffer(plain, NOISE, np.zeros(noises))
    return {
        Guided(i, j)
        for i, j in np.argwhere(alone).tolist()
        if jacobian(list(jacobian([means[i]], [z[i]])[0]), [z[i]]).item() != 0
    }


def guidable(recursion: Recursion) -> list[Guided]:
    """The components that a guide steers. A scalar's trouble may also lie in its data or pins."""
    if recursion.states == 1:
        return [Guided(0, 0)] * (recursion.noises == 1)
    steps = [step for step in recursion.steps if depends_on(STATE, *step.state)]
    if not steps or any(step.log_weight != 0 for step in steps):
        return []
    return sorted(set().union(*(_curved(step, recursion.noises) for step in steps)))


def scale_degree(degree: int) -> int:
    """The degree of Q, given that of P."""
    return min(3, degree - 1)


def width(degree: int) -> int:
    """The gains of one guide: P's terms, the factor and offset that give u, and Q's terms."""
    return degree + 2 + scale_degree(degree)


def _polynomial(terms: list[Any], x: Value) -> Value:
    """Estrin's scheme, whose chain of dependent operations is the shortest."""
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [low + high * x for low, high in pairs] + terms[-1:] * (len(terms) % 2)
        x = x * x
    return terms[0]


def guided(
    pull: Values, rest: Values, z: Value, feedback: Value, spread: Value
) -> tuple[Value, Value, Value]:
    """The noise xi, Q and log Q, from a and P's terms, the other gains, ``K z`` and ``S eta``."""
    factor, shift, *scale = rest
    u, terms = apply("limit", shift + factor * z), [1.0, *scale]
    # One polynomial, whose terms need not wait for the state.
    joined = [p + spread * q for p, q in zip_longest(pull, terms, fillvalue=0.0)]
    joined[0] += feedback
    Q = _polynomial(terms, u)
    return _polynomial(joined, u), Q, apply("near_log", Q)
