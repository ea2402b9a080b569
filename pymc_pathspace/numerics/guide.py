"""Nonlinear feedback for a scalar path, which can hold several wells at once.

In each row, ``xi = a + K z + P(u) + S Q(u) eta``. P and Q are polynomials, with P(0) = 0 and
Q(0) = 1, and u is the place of the state z in a window, from -1 to 1. Outside the window u stays
at its end, and the terms of Q are kept small, so the map can always be inverted.
"""

from itertools import zip_longest
from typing import Any

from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply

#: The most that the sizes of Q's terms may add up to.
LEEWAY = 0.33


def scale_degree(degree: int) -> int:
    """The degree of Q, given that of P."""
    return min(3, degree - 1)


def widths(degree: int) -> tuple[int, int]:
    """For a P of this degree: the gains on which dials act, and all of them.

    The first are a, K and S, and P's terms. The rest are the factor and offset that give u, and Q's
    terms.
    """
    return 3 + degree, 5 + degree + scale_degree(degree)


def _polynomial(terms: list[Any], x: Value) -> Value:
    """Estrin's scheme, whose chain of dependent operations is the shortest."""
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [low + high * x for low, high in pairs] + terms[-1:] * (len(terms) % 2)
        x = x * x
    return terms[0]


def guided(
    row: Values, degree: int, z: Value, eta: Value, unit: Value
) -> tuple[Value, Value, Value]:
    """The noise xi, its slope in eta, and log Q. The pull is multiplied by `unit`."""
    (a, K, S), (factor, offset, *scale) = row[:3], row[3 + degree :]
    u = apply("limit", offset + factor * z)
    terms = [1.0, *scale]
    # One polynomial, whose terms need not wait for the state.
    pull = [a * unit, *(row[3 : 3 + degree] * unit)]
    joined = [p + (S * eta) * q for p, q in zip_longest(pull, terms, fillvalue=0.0)]
    joined[0] += (K * unit) * z
    Q = _polynomial(terms, u)
    return _polynomial(joined, u), S * Q, apply("near_log", Q)
