"""The mean of ``exp(int F)`` over a scalar Brownian path with weighted ends, without sampling."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pymc_pathspace.numerics.recursion import Array

_TOLERANCE = 1e-8
#: Each round widens the box and the band, and narrows the spacing, by this factor.
_GROWTH, _ROUNDS = 1.4, 6
#: In standard deviations: of the path for the box, and of one increment for the others.
_BOX, _BAND, _SPACING = 7.0, 8.0, 0.6
_MAX_KERNEL, _MAX_WORK = 2e7, 2e10

#: The mean of F over a cell, from the states at its two ends.
type CellMean = Callable[[Array, Array], Array]


class Spring(NamedTuple):
    """An end with the weight ``exp(-rate (u - value)^2 / 2)``. An infinite rate pins it."""

    rate: float
    value: float

    def states(self, lattice: Array) -> tuple[Array, Array]:
        """The states that the end can take, and their log weights."""
        if self.rate == np.inf:
            return np.array([self.value]), np.zeros(1)
        return lattice, -0.5 * self.rate * (lattice - self.value) ** 2


def log_mean_weight(
    cell_mean: CellMean, widths: Array, left: Spring, right: Spring, spread: float
) -> float:
    """``log E exp(sum of widths * cell_mean)``, for a path whose sds are at most `spread`.

    The lattice of states grows until the result settles, and NotImplementedError says that it
    did not.
    """
    previous = np.nan
    for growth in _GROWTH ** np.arange(_ROUNDS):
        margin, spacing = _BOX * growth * spread, _SPACING / growth * np.sqrt(widths.min())
        low, high = sorted([left.value, right.value])
        size = (high - low + 2 * margin) / spacing
        slope = (high - low) / widths.sum()
        band = int((_BAND * growth * np.sqrt(widths.max()) + slope * widths.max()) / spacing) + 1
        if 2 * band * size > min(_MAX_KERNEL, _MAX_WORK / len(widths)):
            break
        lattice = low - margin + spacing * np.arange(int(size) + 1)
        with np.errstate(all="ignore"):
            weighted, plain = (
                _log_sum(mean, widths, left, right, lattice, band)
                for mean in (cell_mean, lambda a, b: np.zeros(()))
            )
            if abs(weighted - plain - previous) < _TOLERANCE * max(1, abs(previous)):
                return float(weighted - plain)
            previous = weighted - plain
    raise NotImplementedError(
        "the normalising constant of the SPDE's law did not settle on a lattice that fits in "
        "memory. Check that the potential is bounded above, and that no cell is far narrower "
        "than the rest."
    )


def _scaled(log_weights: Array) -> tuple[Array, float]:
    top = log_weights.max()
    return np.exp(log_weights - top), top


def _log_sum(
    cell_mean: CellMean, widths: Array, left: Spring, right: Spring, lattice: Array, band: int
) -> float:
    """The log of the sum, over the lattice at each node, of the unnormalised density."""

    def log_cell(h: float, a: Array, b: Array) -> Array:
        return h * cell_mean(a, b) - (b - a) ** 2 / (2 * h)

    def neighbours(x: Array, **padding: str) -> Array:
        return sliding_window_view(np.pad(x, band, **padding), 2 * band + 1)  # type: ignore[call-overload]

    @lru_cache(maxsize=4)
    def kernel(h: float) -> tuple[Array, float]:
        return _scaled(log_cell(h, neighbours(lattice, mode="edge"), lattice[:, None]))

    states, log_weights = left.states(lattice)
    last, log_last = right.states(lattice)
    message, total = _scaled(log_weights)
    for k, h in enumerate(widths):
        targets = last if k == len(widths) - 1 else lattice
        if states is lattice and targets is lattice:
            matrix, top = kernel(h)
            message = np.einsum("ij,ij->i", matrix, neighbours(message))
        else:
            matrix, top = _scaled(log_cell(h, states, targets[:, None]))
            message = matrix @ message
        total += top + np.log(message.max())
        states, message = targets, message / message.max()
    message, top = _scaled(np.log(message) + log_last)
    return float(total + top + np.log(message.sum()))
