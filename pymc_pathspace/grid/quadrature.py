"""Integrals of a function of the state along a path."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_pathspace.grid.clock import Array
from pymc_pathspace.grid.mesh import Indices

GAUSS_POINTS = 5
"""Points per cell of the rule "fe", which is exact for polynomials up to degree 9."""

_MAX_OVERLAP = 8


def rule_points(rule: str) -> tuple[Array, Array]:
    """Return where a rule reads the linear interpolant, as fractions of a cell, and the weights."""
    if rule == "trapezoid":
        return np.array([0.0, 1.0]), np.array([0.5, 0.5])
    if rule != "fe":
        raise ValueError(f"rule must be 'trapezoid' or 'fe', not {rule!r}.")
    points, weights = np.polynomial.legendre.leggauss(GAUSS_POINTS)
    return (points + 1) / 2, weights / 2


def cell_integrals(
    F: Callable[[TensorVariable], Any], states: TensorVariable, widths: Array, rule: str
) -> TensorVariable:
    """Integrate `F` over the cell between each two consecutive `states`."""
    if rule == "trapezoid":
        values = _apply(F, states)
        means = (values[:-1] + values[1:]) / 2
    else:
        # A cell of no width joins two groups, and F need not be defined between their states.
        rise = (states[1:] - states[:-1]) * _leading(widths > 0, states.ndim)
        means = sum(
            _apply(F, states[:-1] + rise * fraction) * weight
            for fraction, weight in zip(*rule_points(rule), strict=True)
        )
    return means * _leading(widths, means.ndim)


def sum_between(cells: TensorVariable, first: Indices, last: Indices) -> TensorVariable:
    """Return ``cells[a:b].sum(0)`` for each pair in `first` and `last`, which share a shape."""
    if not first.ndim:
        return cells[int(first) : int(last)].sum(axis=0)
    counts = (last - first).ravel()
    rest = tuple(cells.shape)[1:]
    if counts.sum() > _MAX_OVERLAP * last.max(initial=0):
        # Differences of a running sum lose digits, so they serve only where intervals overlap
        # so much that adding each one up would take quadratic time.
        running = pt.concatenate([pt.zeros((1, *rest)), pt.cumsum(cells, axis=0)])
        return running[last] - running[first]
    interval = np.repeat(np.arange(counts.size), counts)
    cell = np.arange(interval.size) + (last.ravel() - np.cumsum(counts))[interval]
    sums = pt.zeros((counts.size, *rest))[interval].inc(cells[cell])
    return sums.reshape((*first.shape, *rest))


def _apply(F: Callable[[TensorVariable], Any], states: TensorVariable) -> TensorVariable:
    """Call `F` on one symbolic state, and spread its graph over the first axis of `states`."""
    state = pt.tensor("state", dtype=states.dtype, shape=states.type.shape[1:])
    try:
        value = pt.as_tensor(F(state))
    except TypeError as error:
        raise TypeError(
            "F must take one state and be written in PyTensor: pt.sin(x) for math.sin(x), "
            f"pt.where(x > 0, a, b) for an if. Calling it gave: {error}"
        ) from error
    values = vectorize_graph(value, {state: states})
    if values.ndim == value.ndim:  # F ignores the state
        return pt.broadcast_to(values, (states.shape[0], *values.shape))
    return values


def _leading(values: np.ndarray, ndim: int) -> np.ndarray:
    return values.reshape((-1,) + (1,) * (ndim - 1))
