"""Richardson extrapolation of noisy values whose order of convergence is unknown."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, softmax

# Faster convergence than this earns no credit: it cannot be told from two grids agreeing by luck.
_CREDIBLE_ORDERS = np.geomspace(0.25, 2.5, 301)
# Moments mostly converge at order 1, and sometimes at 1/2 or 2. Where noise hides the order, a flat
# prior would let the slowest ones, which no scheme has, set the error.
_ORDER_LOG_PRIOR = -0.5 * (np.log(_CREDIBLE_ORDERS) / np.log(2)) ** 2
# Coarser levels bend the law by more than their weight is worth.
_MAX_LEVELS = 4
_REPORTED_ORDERS = np.geomspace(0.1, 6, 601)
# A power law is rejected if its misfit would be this rare.
_SIGNIFICANCE = 0.01


class Extrapolation(NamedTuple):
    """The limit of a sequence as n grows, and each level's distance from it.

    The errors are standard errors, and include the doubt about the order. The order is NaN where
    the values do not determine it.
    """

    order: float
    limit: float
    limit_error: float
    bias: np.ndarray
    bias_error: np.ndarray


def extrapolate(n: np.ndarray, values: np.ndarray, errors: np.ndarray) -> Extrapolation:
    """Fit ``value = limit + c n^-order`` to independent estimates on ever finer grids.

    The finest four levels are used, or three if those do not follow the law. Failing that, the
    finest value stands for the limit, and its error is the larger of the last two changes.
    """
    if len(n) < 3 or not np.isfinite(values + errors).all():
        unknown = np.full(len(n), np.nan)
        return Extrapolation(np.nan, np.nan, np.nan, unknown, unknown)
    # The floor gives a quantity with no Monte Carlo error a finite weight.
    errors = np.maximum(
        errors, max(1e-3 * np.abs(np.diff(values)).min(), 1e-6 * errors.max(), 1e-100)
    )
    for first in range(max(len(n) - _MAX_LEVELS, 0), len(n) - 2):
        fit = _fit(n[first:], values[first:], errors[first:], _CREDIBLE_ORDERS)
        if fit.misfit.min() < chdtri(len(n) - first - 2, _SIGNIFICANCE):
            weights = softmax(_ORDER_LOG_PRIOR - fit.misfit / 2)
            limit, limit_error = _average(weights, fit.limit, fit.limit_variance)
            bias, bias_error = values - limit, np.hypot(errors, limit_error)
            bias[first:], bias_error[first:] = _average(weights, fit.bias, fit.bias_variance)
            break
    else:
        limit, limit_error = values[-1], np.hypot(np.abs(np.diff(values[-3:])).max(), errors[-1])
        bias, bias_error = values - limit, np.full(len(n), limit_error)
    order = _observed_order(n[first:], values[first:], errors[first:])
    return Extrapolation(order, float(limit), float(limit_error), bias, bias_error)


class _Fit(NamedTuple):
    """Weighted least squares at each order, which is the first axis."""

    misfit: np.ndarray
    limit: np.ndarray
    limit_variance: np.ndarray
    bias: np.ndarray
    bias_variance: np.ndarray


def _fit(n: np.ndarray, values: np.ndarray, errors: np.ndarray, orders: np.ndarray) -> _Fit:
    weights = errors**-2.0
    x = (n / n[0]) ** -orders[:, None]
    x_mean, value_mean = x @ weights / weights.sum(), values @ weights / weights.sum()
    centred = x - x_mean[:, None]
    slope_variance = 1 / (centred**2 @ weights)
    slope = centred @ (weights * (values - value_mean)) * slope_variance
    return _Fit(
        misfit=(values - value_mean - slope[:, None] * centred) ** 2 @ weights,
        limit=value_mean - slope * x_mean,
        limit_variance=1 / weights.sum() + x_mean**2 * slope_variance,
        bias=slope[:, None] * x,
        bias_variance=slope_variance[:, None] * x**2,
    )


def _average(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sd of a mixture."""
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def _observed_order(n: np.ndarray, values: np.ndarray, errors: np.ndarray) -> float:
    """Return the best order, if the values exclude both ends of the range by two sds."""
    misfit = _fit(n, values, errors, _REPORTED_ORDERS).misfit
    determined = min(misfit[0], misfit[-1]) > misfit.min() + 4
    return float(_REPORTED_ORDERS[misfit.argmin()]) if determined else np.nan
