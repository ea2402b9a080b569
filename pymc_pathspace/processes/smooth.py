"""Gaussian processes with derivatives: Matern and integrated Brownian motion."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from pytensor.tensor import TensorVariable
from scipy.linalg import block_diag

from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply, select, values
from pymc_pathspace.numerics.transition import Transition, cholesky, dot, times
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.axes import Axes
from pymc_pathspace.processes.bridges import Exact
from pymc_pathspace.processes.given import as_argument, as_positive
from pymc_pathspace.processes.linear import LinearProcess
from pymc_pathspace.processes.pins import Pins
from pymc_pathspace.processes.start import declare_start


def _independent(parts: list[Transition]) -> Transition:
    mean = np.concatenate([part.mean for part in parts])
    return Transition.of(mean, block_diag(*(part.root for part in parts)))


def _componentwise(components: list[Exact]) -> Exact:
    def exact(state: Values, gap: Value) -> Transition:
        states = state.reshape(len(components), -1)
        return _independent([f(z, gap) for f, z in zip(components, states, strict=True)])

    return exact


def _gamma_probabilities(x: Value, count: int) -> list[Value]:
    """The regularised incomplete gamma function P(k, x) for k = 1 to count.

    The last comes from its series where x is small, and the others by adding to it, so that
    nothing cancels however small the gap is.
    """
    poisson: list[Value] = [apply("exp", -x)]
    for k in range(1, count + 1):
        poisson.append(poisson[-1] * x * (1 / k))
    small = apply("<", x, 1.0)
    bounded, series = select(small, x, 1.0), 1.0
    for k in range(count + 16, count, -1):
        series = 1 + series * (bounded * (1 / k))
    result = [select(small, poisson[count] * series, 1 - sum(poisson[:count]))]
    for k in range(count - 1, 0, -1):
        result.insert(0, result[0] + poisson[k])
    return result


class _UnitMatern:
    """The solution of ``(1 + d/dt)^order f = white noise``, scaled to variance 1."""

    def __init__(self, order: int) -> None:
        # Derivatives of the impulse response, each a polynomial times exp(-t).
        response = [Polynomial.basis(order - 1) / math.factorial(order - 1)]
        for _ in range(order - 1):
            response.append(response[-1].deriv() - response[-1])
        self.terms = 2 * order - 1
        integrals = [math.factorial(k) / 2 ** (k + 1) for k in range(self.terms)]
        products = [[(a * b).coef for a in response] for b in response]
        weights = np.array(products) * integrals
        self.weights = weights / weights[0, 0].sum()
        generator = np.eye(order, k=1)
        generator[-1] = [-math.comb(order, k) for k in range(order)]
        self.nilpotent = generator + np.eye(order)

    def root(self, probabilities: list[Value]) -> Values:
        return cholesky(values([[dot(w, probabilities) for w in row] for row in self.weights]))

    def flow(self, t: Value) -> Values:
        powers = (np.linalg.matrix_power(self.nilpotent, k) for k in range(len(self.nilpotent)))
        terms = [values(p / math.factorial(k)) * t**k for k, p in enumerate(powers)]
        return values(sum(terms)) * apply("exp", -t)


class Matern(LinearProcess):
    """The stationary Gaussian process with a Matern covariance, exact on any grid, in O(n).

    Its covariance is ``eta**2 * pm.gp.cov.Matern32(1, ls)``, or that of its siblings. For
    nu > 1/2 the derivatives are kept beside the path in ``<name>_state``.

    Parameters
    ----------
    nu : float
        The smoothness, 0.5, 1.5 or 2.5: the path has ``nu - 1/2`` derivatives.
    ls : tensor_like
        The length scale.
    eta : tensor_like, default 1
        The standard deviation.
    mean : tensor_like, default 0
        The mean, constant in time.
    """

    def __init__(self, nu: float, ls: Any, eta: Any = 1, mean: Any = 0) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}.")
        self.nu, self._order = nu, int(nu + 0.5)
        self.ls, self.eta = as_positive(ls, "ls"), as_positive(eta, "eta")
        self.mean = as_argument(mean, "mean")

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.mean, self.ls]

    def _component(self, ls: Value, eta: Value, mean: Value) -> tuple[Transition, Exact]:
        unit, speed = _UnitMatern(self._order), math.sqrt(2 * self.nu) / ls
        scale = values([speed**k for k in range(self._order)])
        centre = values([mean, 0, 0][: self._order])

        def exact(state: Values, gap: Value) -> Transition:
            flow = unit.flow(speed * gap) * np.divide.outer(scale, scale)
            root = unit.root(_gamma_probabilities(2 * speed * gap, unit.terms))
            return Transition.of(
                centre + times(flow, state - centre), (eta * scale)[:, None] * root
            )

        return Transition.of(centre, (eta * scale)[:, None] * unit.root([1.0] * unit.terms)), exact

    def _transitions(self, arguments: Arguments) -> tuple[Transition | None, Exact]:
        ls = arguments.vector(self.ls, "ls", positive=True)
        eta = arguments.vector(self.eta, "eta", positive=True)
        parts = list(
            map(self._component, ls, eta, arguments.vector(self.mean, "mean"), strict=True)
        )
        stationary, moves = zip(*parts, strict=True)
        return _independent(list(stationary)), _componentwise(list(moves))


class IntegratedBrownianMotion(LinearProcess):
    """``dX = V dt, dV = sigma dW``: the prior of the cubic smoothing spline, exact on any grid.

    The slope V is kept beside the path in ``<name>_state``.

    Parameters
    ----------
    sigma : tensor_like, default 1
        The noise in the slope: a scalar, or one entry for each component.
    start : tensor_like or distribution, default 0
        X at the first node.
    slope : tensor_like or distribution, default 0
        V at the first node. A distribution becomes ``<name>_slope_start``.
    """

    _order = 2

    def __init__(self, sigma: Any = 1, start: Any = 0, slope: Any = 0) -> None:
        self.sigma = as_positive(sigma, "sigma")
        self.start, self.slope = as_argument(start, "start"), as_argument(slope, "slope")

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.start, self.slope]

    def _first_state(self, name: str, axes: Axes, arguments: Arguments, pins: Pins) -> Values:
        value = super()._first_state(name, axes, arguments, pins)
        slope = declare_start(self.slope, f"{name}_slope", *axes, Pins.none(arguments.size))
        return np.column_stack([value, arguments.vector(slope, "slope")]).ravel()

    def _transitions(self, arguments: Arguments) -> tuple[Transition | None, Exact]:
        def component(sigma: Value) -> Exact:
            def exact(state: Values, gap: Value) -> Transition:
                root = values([[gap / math.sqrt(3), 0], [math.sqrt(3) / 2, 0.5]])
                mean = [state[0] + gap * state[1], state[1]]
                return Transition.of(mean, root * (sigma * apply("sqrt", gap)))

            return exact

        sigmas = arguments.vector(self.sigma, "sigma", positive=True)
        return None, _componentwise(list(map(component, sigmas)))
