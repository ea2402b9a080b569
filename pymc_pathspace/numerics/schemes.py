"""Integration schemes. Stochastic ones are affine in the noise, so densities and pins are exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.recursion import NEXT
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Expression,
    Value,
    Values,
    apply,
    depending,
    divide,
    ordered,
    reads,
    select,
    slots,
    total,
    values,
)
from pymc_pathspace.numerics.transition import Chart, Transition, dot, times

#: A drift or a noise matrix at a state, at a given fraction of the way through the cell.
type Field = Callable[[Values, float], Values]

#: A path that its equation absorbs at the bound stays this close, where its logarithm is finite.
_SMALLEST_HEIGHT = 1e-60
#: The most that the logarithm of a flooded component grows in one step.
_FASTEST = 2.0


class Equation(NamedTuple):
    """``dX = drift dt + sigma dW``, and the chart in whose coordinates a step is Gaussian."""

    drift: Field
    sigma: Field
    chart: Chart

    def in_chart(self, state: Values) -> tuple[Values, Field, Field]:
        """The coordinates of a state, and the drift and noise of the coordinates.

        For y = log(g), g = x - lower, Ito's formula gives ``f / g - |sigma / g|^2 / 2`` and
        ``sigma / g``. At the coordinates of `state` the state itself is used, which saves an
        exponential in each step.
        """
        current = self.chart.coordinates(state)

        def scaled(field: Field, y: Values, fraction: float) -> Values:
            x = state if all(y == current) else self.chart.state(y)
            result = field(x, fraction).copy()
            for i, low in self.chart.bounds():
                result[i] = np.frompyfunc(_quotient, 2, 1)(result[i], values(x[i] - low))
            return result

        def sigma(y: Values, fraction: float) -> Values:
            return scaled(self.sigma, y, fraction)

        def drift(y: Values, fraction: float) -> Values:
            result = scaled(self.drift, y, fraction)
            for i, _ in self.chart.bounds():
                row = sigma(y, fraction)[i]
                result[i] -= 0.5 * dot(row, row)
            return result

        return current, drift, sigma


def _without_factor(product: Value, factor: Value) -> Value | None:
    if product is factor:
        return 1.0
    if isinstance(product, Expression) and product.op == "mul":
        for part, other in (product.args, product.args[::-1]):
            if (rest := _without_factor(part, factor)) is not None:
                return rest * other
    return None


def _quotient(a: Value, b: Value) -> Value:
    """A quotient that cancels a factor however deep it is, so that additive noise shows as such."""
    rest = _without_factor(a, b)
    return a / b if rest is None else rest


class Scheme(NamedTuple):
    """A one-step method, and its order: the weak one, for a stochastic scheme."""

    #: From the equation, the state and the width of the cell.
    step: Callable[[Equation, Values, Value], Transition]
    order: int
    needs_additive_noise: bool = False


def euler(equation: Equation, state: Values, h: Value) -> Transition:
    """Euler-Maruyama: ``y + h f(y) + sqrt(h) sigma(y) xi``."""
    y, drift, sigma = equation.in_chart(state)
    return Transition.of(y + h * drift(y, 0.0), apply("sqrt", h) * sigma(y, 0.0))


def _constant_jacobian(drift: Field, size: int) -> Values | None:
    """The matrix of a drift that is affine in the state."""
    y = reads(NEXT, size)
    f = list(drift(y, 0.5))
    varying = depending(ordered(f), y)
    if any(x.op not in ("add", "mul", "neg", "read") for x in varying):
        return None
    matrix = jacobian(f, list(y))
    return None if any(slot.buffer == NEXT for slot in slots(matrix.ravel())) else matrix


def _next_terms(
    h: Value, move: Value, l: Value, slope: Value, turn: Value, bend: Value
) -> tuple[Value, Value]:
    """What a scalar's mean and root gain, from h f, l, h f', h^2 f f'' and l^2 f''."""
    square = slope * slope
    # Where the cell is too wide for the series, these terms would only hasten an overflow.
    size = square + turn * turn
    trust = divide(16.0, 16 + size * size)
    mean = move * (square / 6 + turn / 24) + (0.25 * h) * (slope * bend)
    return trust * mean, (trust * l) * (square * (5 / 24) + turn / 12)


def floods(equation: Equation, state: Values, h: Value) -> dict[int, Value]:
    """For each bounded component with an inflow, the part that is too fast for its logarithm.

    It is the share ``1 / (1 + (2 u)^-4)`` of one that brings u times the height above the bound.
    """
    state, found = state.copy(), {}
    for i, low in equation.chart.bounds():

        def rate(x: Value, i: int = i) -> Value:
            return equation.drift(values([*state[:i], x, *state[i + 1 :]]), 0.5)[i]

        if rate(low) == 0:
            continue
        height, net = state[i] - low, rate(state[i])
        # The drift may be singular at the bound itself, so its value there is extrapolated.
        inflow = 2 * rate(low + 0.5 * height) - net
        inflow = select(apply("<", inflow, net), inflow, net)
        inflow = select(apply("<", 0, inflow), inflow, 0.0)
        w = divide(h * inflow, h * inflow + height)
        found[i] = inflow * divide(w**4, w**4 + (0.5 - 0.5 * w) ** 4)
        state[i] += h * found[i]
    return found


def _after_floods(equation: Equation, state: Values, h: Value) -> tuple[Equation, Values]:
    """Add the `floods` to the state at once, and take them out of the drift.

    In a logarithm's drift they are stiff, so that a dose at a trough would be lost.
    """
    if not (fed := floods(equation, state, h)):
        return equation, state
    given = values([fed.get(i, 0.0) for i in range(len(state))])
    flooded = state + h * given
    # They arrive half a step early, and so act on the drift for too long.
    given = given + 0.5 * (equation.drift(flooded, 0.5) - equation.drift(state, 0.5))

    def rest(x: Values, fraction: float) -> Values:
        result = equation.drift(x, fraction) - given
        # What one component has just gained may flood an earlier one. That is the next step's.
        for i in list(fed)[:-1]:
            most = divide(_FASTEST * (x[i] - equation.chart.lower[i]), h)
            result[i] = select(apply("<", most, result[i]), most, result[i])
        return result

    return equation._replace(drift=rest), flooded


def midpoint(equation: Equation, state: Values, h: Value) -> Transition:
    """The weak Taylor scheme of order 2 for additive noise, with differences for derivatives.

    With c = y + h f(y) / 2 and l a column of sqrt(h) sigma, the mean is
    ``y + h f(c) + h/4 sum(f(c + l) - 2 f(c) + f(c - l))``, and the noise's column is
    ``l + h/4 (f(c + l) - f(c - l))``. For a scalar the same differences give the next terms of the
    mean and the variance, but for those in f'''. The order stays 2, since a step is not skewed.
    """
    equation, state = _after_floods(equation, state, h)
    y, drift, sigma = equation.in_chart(state)
    first = drift(y, 0.5)
    centre = y + (0.5 * h) * first
    plain = Transition.of(y + h * first, apply("sqrt", h) * sigma(y, 0.5))
    slope, root, bends = drift(centre, 0.5), plain.root.copy(), []
    matrix = _constant_jacobian(drift, len(y))
    for j, column in enumerate(plain.root.T):
        if matrix is not None:  # The differences would be the same, but hide that they are fixed.
            rise = times(matrix, column)
        else:
            above, below = drift(centre + column, 0.5), drift(centre - column, 0.5)
            bends.append((above - slope) + (below - slope))
            rise = 0.5 * (above - below)
        root[:, j] = column + (0.5 * h) * rise
    bend = values([total(terms) for terms in np.reshape(values(bends), (-1, len(y))).T])
    mean = y + h * (slope + 0.25 * bend)
    if root.shape == (1, 1):
        move, l = h * slope[0], plain.root.item()
        if matrix is not None:
            terms = _next_terms(h, move, l, h * matrix.item(), 0.0, 0.0)
        else:
            # Under far less noise than drift the differences are round-off, so they fade out.
            per_square = divide(h, l * l + 1e-6 * (move * move) + 1e-300)
            turn = move * (bend[0] * per_square)
            terms = _next_terms(h, move, l, rise[0] * (l * per_square), turn, bend[0])
        mean, root = mean + terms[0], root + terms[1]
    return plain._replace(mean=mean, root=root, rough=plain if matrix is None else None)


def lognormal(equation: Equation, state: Values, h: Value) -> Transition:
    """Euler-Maruyama, with a lognormal of the same mean and variance where there is a bound.

    The logarithm of a process such as CIR has coefficients that explode near the bound, and there
    Euler's scheme on it overflows. This one leaves the bound as the process does. From a height g
    the mean height is ``m = g + h f``, or ``g^2 / (g - h f)`` if the drift is downwards, and the
    variance of its logarithm is ``log(1 + h |sigma|^2 / m^2)``.
    """
    change = h * equation.drift(state, 0.0)
    mean, root = state + change, apply("sqrt", h) * equation.sigma(state, 0.0)
    for i, low in equation.chart.bounds():
        g = select(apply("<", state[i] - low, _SMALLEST_HEIGHT), _SMALLEST_HEIGHT, state[i] - low)
        far = g + apply("fabs", change[i])
        m = select(apply("<", 0, change[i]), far, g * (g / far))
        relative = root[i] * (1 / m)
        ratio = dot(relative, relative)
        variance = apply("log1p", ratio)
        mean[i] = apply("log", m) - 0.5 * variance
        root[i] = relative * apply("sqrt", select(ratio, variance / ratio, 1.0))
    return Transition.of(mean, root)


def runge_kutta(equation: Equation, state: Values, h: Value) -> Transition:
    """The classical fourth-order method, for an equation without noise."""
    y, drift, _ = equation.in_chart(state)
    k1 = drift(y, 0.0)
    k2 = drift(y + (0.5 * h) * k1, 0.5)
    k3 = drift(y + (0.5 * h) * k2, 0.5)
    k4 = drift(y + h * k3, 1.0)
    return Transition.of(y + (h / 6) * (k1 + 2 * (k2 + k3) + k4))


STOCHASTIC_SCHEMES = {
    "euler": Scheme(euler, order=1),
    "midpoint": Scheme(midpoint, order=2, needs_additive_noise=True),
    "lognormal": Scheme(lognormal, order=1),
}
DETERMINISTIC_SCHEMES = {"euler": Scheme(euler, order=1), "rk4": Scheme(runge_kutta, order=4)}
