"""Each scheme's declared order, measured without Monte Carlo error."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from pymc_pathspace.numerics.schemes import (
    DETERMINISTIC_SCHEMES,
    STOCHASTIC_SCHEMES,
    Equation,
    midpoint,
)
from pymc_pathspace.numerics.symbolic.expression import apply, values
from pymc_pathspace.numerics.transition import Chart, Transition

POINTS, WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def scalar_equation(drift, sigma, t, h, lower=None):
    return Equation(
        lambda x, fraction: values([drift(x[0], t + fraction * h)]),
        lambda x, fraction: values([[sigma(x[0], t + fraction * h)]]),
        Chart((lower,)),
    )


def one_step_error(step, case, h):
    """The error in the mean of a test function, whose order is one more than the scheme's."""
    drift, sigma, lower, start, f, exact = case
    equation = scalar_equation(drift, sigma, 0.0, h, lower)
    mean, root, *_ = step(equation, values([start]), h)
    ends = [equation.chart.state(mean + root[:, 0] * xi).item() for xi in POINTS]
    return abs(f(np.array(ends)) @ WEIGHTS / WEIGHTS.sum() - exact(h))


def tanh_mean(h):
    """dX = tanh(X) dt + dW is a mixture of two Brownian motions, with the drifts 1 and -1."""
    signs = np.array([1, -1])
    weights = np.exp(0.7 * signs) / (2 * np.cosh(0.7))
    return weights @ np.exp(0.6 * (0.7 + signs * h) + 0.18 * h)


def cir_square(h, start):
    moments = solve_ivp(
        lambda t, m: [1 - m[0], 2.64 * m[0] - 2 * m[1]], (0, h), [start, start**2], rtol=1e-13,
        atol=1e-14,
    )  # fmt: skip
    return moments.y[1, -1]


def clock_square(h):
    return (0.7 + h + h**2 / 2) ** 2 + ((1 + h) ** 3 - 1) / 3


def cir(start):
    fields = (lambda x, t: 1 - x), (lambda x, t: 0.8 * x**0.5)
    return (*fields, 0.0, start, np.square, lambda h: cir_square(h, start))


TANH = (
    lambda x, t: apply("tanh", x),
    lambda x, t: 1,
    None,
    0.7,
    lambda x: np.exp(0.6 * x),
    tanh_mean,
)
CLOCK = (lambda x, t: 1 + t, lambda x, t: 1 + t, None, 0.7, np.square, clock_square)


def measured_order(step, case):
    return np.log2(one_step_error(step, case, 0.004) / one_step_error(step, case, 0.002)) - 1


@pytest.mark.parametrize("name", STOCHASTIC_SCHEMES)
@pytest.mark.parametrize("case", [TANH, CLOCK])
def test_weak_order_with_additive_noise(name, case):
    scheme = STOCHASTIC_SCHEMES[name]
    assert measured_order(scheme.step, case) == pytest.approx(scheme.order, abs=0.05)


@pytest.mark.parametrize("name", ["euler", "lognormal"])
@pytest.mark.parametrize("start", [0.5, 2.0])
def test_weak_order_above_a_bound(name, start):
    scheme = STOCHASTIC_SCHEMES[name]
    assert measured_order(scheme.step, cir(start)) == pytest.approx(scheme.order, abs=0.05)


def test_midpoint_keeps_its_order_with_an_inflow_above_a_bound():
    def square(h):
        rates = np.array([[0, 0, 0], [3, -1, 0], [0, 6, -1.75]])
        return (expm(h * rates) @ [1, 0.5, 0.25])[2]

    case = (lambda x, t: 3 - x), (lambda x, t: 0.5 * x), 0.0, 0.5, np.square, square
    assert measured_order(midpoint, case) > 1.95


def test_midpoint_without_its_noise_correction_loses_an_order():
    def wrong(equation, state, h):
        plain = np.sqrt(h) * equation.sigma(state, 0.5)
        return Transition.of(midpoint(equation, state, h).mean, plain)

    assert measured_order(wrong, TANH) == pytest.approx(1, abs=0.05)


def global_order(step, stuck_clock=False):
    errors = []
    for n in (40, 80):
        x, h = values([1.0]), 1 / n
        for k in range(n):
            equation = scalar_equation(
                lambda x, t: -2 * t * x * x, lambda x, t: 0, k * h, 0 if stuck_clock else h
            )
            x = step(equation, x, h).mean
        errors.append(abs(x.item() - 0.5))
    return np.log2(errors[0] / errors[1])


@pytest.mark.parametrize("scheme", DETERMINISTIC_SCHEMES.values(), ids=DETERMINISTIC_SCHEMES)
def test_order_without_noise(scheme):
    assert global_order(scheme.step) == pytest.approx(scheme.order, abs=0.15)


def test_runge_kutta_with_all_stages_at_one_time_has_order_one():
    assert global_order(DETERMINISTIC_SCHEMES["rk4"].step, True) == pytest.approx(1, abs=0.15)


def test_a_scalar_midpoint_step_has_its_mean_and_variance_to_third_order():
    def errors(h):
        equation = scalar_equation(lambda x, t: 1 - x * x, lambda x, t: 0.8, 0.0, h)
        (mean,), ((root,),), *_ = midpoint(equation, values([0.4]), h)
        # The generator maps polynomials to polynomials, so its series gives the exact moments.
        exact = []
        for power in (1, 2):
            term = moment = np.polynomial.Polynomial.basis(power)
            for k in range(1, 10):
                term = h / k * (term.deriv() * [1, 0, -1] + 0.32 * term.deriv(2))
                moment = moment + term
            exact.append(moment(0.4))
        return np.abs([mean - exact[0], root**2 - (exact[1] - exact[0] ** 2)])

    np.testing.assert_allclose(np.log2(errors(0.008) / errors(0.004)), 4, atol=0.1)


def test_a_scalar_midpoint_step_survives_tiny_noise():
    equation = scalar_equation(lambda x, t: 1 - x * x, lambda x, t: 1e-14, 0.0, 0.01)
    mean = midpoint(equation, values([0.4]), 0.01).mean.item()
    assert mean == pytest.approx(np.tanh(0.01 + np.arctanh(0.4)), abs=1e-6)
