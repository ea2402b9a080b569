"""A warp that gives a normal variable the skew of a scale parameter's logarithm.

Its slope is ``exp(asinh(skew t))``. So one tail becomes exponential and the other doubly
exponential, as for the logarithm of a gamma or half-normal variable.
"""

import math

import numpy as np
from scipy.special import wrightomega

from pymc_pathspace.numerics.binding import part
from pymc_pathspace.numerics.recursion import Array


@part
def warp(t: float, skew: float) -> tuple[float, float]:
    """The warped value, and the logarithm of the slope."""
    if skew == 0:
        return t, 0.0
    x = skew * t
    log_slope = math.asinh(x)
    return (x * math.exp(log_slope) + log_slope) / (2 * skew), log_slope


def unwarp(value: Array, skew: Array) -> Array:
    """The inverse of `warp`, for skews that are not zero."""
    # With s the log slope, 4 skew value = exp(2 s) - 1 + 2 s, which Wright's omega inverts.
    right = 1 + 4 * skew * value
    return np.sinh((right - wrightomega(right)) / 2) / skew


def _table() -> Array:
    """Some skews, and the mean, sd and skewness of the warped normal with each."""
    points, weights = np.polynomial.hermite_e.hermegauss(41)
    skews = np.linspace(-0.6, 0.6, 25)
    warped = np.array([[warp.py_func(t, skew)[0] for t in points] for skew in skews])
    mean = np.average(warped, 1, weights)
    second, third = (np.average((warped - mean[:, None]) ** k, 1, weights) for k in (2, 3))
    return np.array([skews, mean, second**0.5, third / second**1.5])


_SKEWS, _MEANS, _SDS, _SKEWNESSES = _table()


def fit_skews(draws: Array) -> tuple[Array, Array, Array]:
    """For each column, a skew that the draws clearly show, and the mean and sd that it gives."""
    deviations = draws - draws.mean(axis=0)
    found = np.nan_to_num(np.mean(deviations**3, axis=0) / deviations.std(axis=0) ** 3)
    # Correlated draws show a larger skew by chance.
    correlation = np.mean(deviations[1:] * deviations[:-1], axis=0) / deviations.var(axis=0)
    cubed = np.clip(np.nan_to_num(correlation), 0, 0.99) ** 3
    error = np.sqrt(6 / len(draws) * (1 + cubed) / (1 - cubed))
    found[abs(found) < 2.5 * error] = 0.0
    skews = np.interp(found, _SKEWNESSES, _SKEWS) * (found != 0)
    return skews, np.interp(skews, _SKEWS, _MEANS), np.interp(skews, _SKEWS, _SDS)
