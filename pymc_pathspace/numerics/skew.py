"""A warp that gives a normal variable the skew of a scale parameter's logarithm.

Its slope is ``exp(asinh(skew t))``. So one tail becomes exponential and the other doubly
exponential, as for the logarithm of a gamma or half-normal variable.
"""

import math

import numpy as np
from scipy.special import ndtri, wrightomega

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


def _skewness(draws: Array) -> Array:
    """Hosking's L-skewness of each column, which one far draw hardly moves."""
    ranked, u = np.sort(draws, axis=0), (np.arange(len(draws)) + 0.5) / len(draws)
    ranked -= ranked.mean(axis=0)
    return (6 * u * (u - 1) + 1) @ ranked / ((2 * u - 1) @ ranked + 1e-300)


_SKEWS = np.linspace(-0.5, 0.5, 11)
_WARPED = np.vectorize(warp.py_func)(ndtri((np.arange(400.0)[:, None] + 0.5) / 400), _SKEWS)[0]
_SKEWNESSES, _MEANS, _SDS = _skewness(_WARPED), _WARPED.mean(axis=0), _WARPED.std(axis=0)


def fit_skews(draws: Array) -> Array:
    """For each column, a skew that the draws clearly show."""
    deviations = draws - draws.mean(axis=0)
    # Correlated draws show a larger skew by chance.
    lagged = np.mean(deviations[1:] * deviations[:-1], axis=0) / (deviations.var(axis=0) + 1e-300)
    squared = np.clip(lagged, 0, 0.99) ** 2
    found, error = _skewness(draws), np.sqrt(0.19 / len(draws) * (1 + squared) / (1 - squared))
    return np.where(abs(found) > 3 * error, np.interp(found, _SKEWNESSES, _SKEWS), 0.0)


def moments(skews: Array) -> tuple[Array, Array]:
    """The mean and the sd of a standard normal variable after each warp."""
    return np.interp(skews, _SKEWS, _MEANS), np.interp(skews, _SKEWS, _SDS)
