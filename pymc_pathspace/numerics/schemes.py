"""Integration schemes. Stochastic ones are affine in the noise, so densities and pins are exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply, total, values
from pymc_pathspace.numerics.transition import Chart, Transition, dot

#: A drift or a noise matrix at a state, at a given fraction of the way through the cell.
type Field = Callable[[Values, float], Values]


class Scheme(NamedTuple):
    """A one-step method, and its order: the weak one, for a stochastic scheme."""

    step: Callable[[Field, Field, Values, Value], Transition]
    order: int
    needs_additive_noise: bool = False


def euler(drift: Field, sigma: Field, y: Values, h: Value) -> Transition:
    """Euler-Maruyama: ``y + h f(y) + sqrt(h) sigma(y) xi``."""
    return Transition.of(y + h * drift(y, 0.0), apply("sqrt", h) * sigma(y, 0.0))


def midpoint(drift: Field, sigma: Field, y: Values, h: Value) -> Transition:
    """The weak Taylor scheme of order 2 for additive noise, with differences for derivatives.

    With c = y + h f(y) / 2 and l a column of sqrt(h) sigma, the mean is
    ``y + h f(c) + h/4 sum(f(c + l) - 2 f(c) + f(c - l))``, and the noise's column is
    ``l + h/4 (f(c + l) - f(c - l))``.
    """
    centre = y + (0.5 * h) * drift(y, 0.5)
    plain = Transition.of(y, apply("sqrt", h) * sigma(y, 0.5))
    slope, root, bends = drift(centre, 0.5), plain.root.copy(), []
    for j, column in enumerate(plain.root.T):
        above, below = drift(centre + column, 0.5), drift(centre - column, 0.5)
        bends.append((above - slope) + (below - slope))
        root[:, j] = column + (0.25 * h) * (above - below)
    bend = values([total(terms) for terms in np.reshape(values(bends), (-1, len(y))).T])
    return plain._replace(mean=y + h * (slope + 0.25 * bend), root=root)


def tamed(drift: Field, sigma: Field, y: Values, h: Value) -> Transition:
    """Euler-Maruyama whose clock slows where one step would change the coordinates by O(1).

    The logarithm of a process such as CIR has coefficients that explode near the bound, and
    there Euler's scheme overflows. With ``q = h^2 (|f|^2 + |sigma|^4)``, this one steps by
    ``h (1 + q^2)^(-1/4)``, which differs from h at fifth order.
    """
    f, noise = drift(y, 0.0), sigma(y, 0.0).ravel()
    q = h * h * (dot(f, f) + dot(noise, noise) ** 2)
    return euler(drift, sigma, y, h / apply("sqrt", apply("sqrt", 1 + q * q)))


def runge_kutta(drift: Field, sigma: Field, y: Values, h: Value) -> Transition:
    """The classical fourth-order method, for an equation without noise."""
    k1 = drift(y, 0.0)
    k2 = drift(y + (0.5 * h) * k1, 0.5)
    k3 = drift(y + (0.5 * h) * k2, 0.5)
    k4 = drift(y + h * k3, 1.0)
    return Transition.of(y + (h / 6) * (k1 + 2 * (k2 + k3) + k4))


STOCHASTIC_SCHEMES = {
    "euler": Scheme(euler, order=1),
    "midpoint": Scheme(midpoint, order=2, needs_additive_noise=True),
    "tamed": Scheme(tamed, order=1),
}
DETERMINISTIC_SCHEMES = {"euler": Scheme(euler, order=1), "rk4": Scheme(runge_kutta, order=4)}


def in_chart(drift: Field, sigma: Field, chart: Chart, state: Values) -> tuple[Field, Field]:
    """The drift and noise of the coordinates, by Ito's formula.

    For y = log(x - lower) they are ``f / g - |sigma / g|^2 / 2`` and ``sigma / g``, with
    g = x - lower. At the coordinates of `state` the state itself is used, which saves an
    exponential in each step.
    """
    bounded = [i for i, low in enumerate(chart.lower) if low is not None]
    current = chart.coordinates(state)

    def scaled(field: Field, y: Values, fraction: float) -> Values:
        x = state if all(y == current) else chart.state(y)
        result = field(x, fraction).copy()
        for i in bounded:
            result[i] = result[i] / (x[i] - chart.lower[i])
        return result

    def new_sigma(y: Values, fraction: float) -> Values:
        return scaled(sigma, y, fraction)

    def new_drift(y: Values, fraction: float) -> Values:
        result = scaled(drift, y, fraction)
        for i in bounded:
            row = new_sigma(y, fraction)[i]
            result[i] -= 0.5 * dot(row, row)
        return result

    return new_drift, new_sigma
