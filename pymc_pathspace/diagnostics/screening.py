"""One cheap pass over all elements of a variable, to choose those that ArviZ should examine."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_pathspace.diagnostics.results import Variable

# Values read at once: small enough for the processor's cache, whatever the trace's size.
_BLOCK = 2**17
# Neighbouring nodes mix alike, so each stretch of the elements puts up one candidate only.
_STRETCHES = 32
# A pinned node may differ between draws by this fraction of the path's magnitude.
_ROUND_OFF = 1e-13


class Screen(NamedTuple):
    """What one pass learns about a variable.

    Attributes
    ----------
    elements : ndarray
        Flat indices of the elements worth examining. None of them is constant.
    n_varying : int
        The number of elements that are not constant.
    finite : bool
        Whether every draw is finite.
    quadratic_variation : ndarray
        A path's sum of squared increments, with axes ``(chain, draw, component)``. A variable
        that is no path has no components.
    """

    elements: np.ndarray
    n_varying: int
    finite: bool
    quadratic_variation: np.ndarray


def screen(variable: Variable, budget: int) -> Screen:
    """Choose at most `budget` elements: the worst by three cheap measures, and an even spread.

    The measures are the disagreement of the half chains' means, that of their variances, and the
    lag-one autocorrelation. Memory is a few copies of one draw for each half chain.
    """
    n_chains, n_draws = variable.draws.shape[:2]
    halves = [half for half in np.array_split(np.arange(n_draws), 2) if half.size]
    with np.errstate(all="ignore"):
        passes = [_moments(variable, chain, half) for chain in range(n_chains) for half in halves]
        means, variances, jumps, roughness = zip(*passes, strict=True)
        within, between = np.mean(variances, axis=0), np.var(means, axis=0)
        scores = [between / within, np.std(variances, axis=0) / within, -sum(jumps) / within]
        spread = np.sqrt(within + between)
    time_axis = None if variable.nodes is None else variable.nodes.ndim - 1
    varying = np.flatnonzero(is_varying(means[0], spread, time_axis))
    variation = np.concatenate(roughness)
    return Screen(
        _candidates(varying, [np.ravel(score) for score in scores], budget),
        varying.size,
        bool(np.isfinite(spread).all()),
        variation.reshape(n_chains, n_draws, variation.shape[1]),
    )


def is_varying(mean: np.ndarray, sd: np.ndarray, time_axis: int | None) -> np.ndarray:
    """Tell the elements that differ between draws by more than round-off."""
    finite = np.isfinite(sd)
    magnitude = np.where(finite, np.abs(mean) + sd, 0)
    if time_axis is not None:
        magnitude = magnitude.max(axis=time_axis, keepdims=True)
    return finite & (sd > _ROUND_OFF * magnitude)


def even_spread(size: int, count: int) -> np.ndarray:
    """Return up to `count` indices spread evenly from 0 to ``size - 1``."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)


def element_draws(draws: xr.DataArray, elements: np.ndarray) -> np.ndarray:
    """Read only the given flat elements, as floats with axes ``(element, chain, draw)``."""
    indices = zip(*np.unravel_index(elements, draws.shape[2:] or (1,)), strict=True)
    columns = [draws.variable[(..., *index[: draws.ndim - 2])].values for index in indices]
    return np.array(columns, dtype=float).reshape(len(elements), *draws.shape[:2])


def _moments(variable: Variable, chain: int, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a run of draws' mean, variance, mean squared jump and quadratic variations."""
    draws = variable.draws.variable
    # Sums are taken about the first draw, or a large level would swamp the variance.
    origin = draws[chain, rows[0]].values.astype(float)
    total, squares, jumps, last = (np.zeros_like(origin) for _ in range(4))
    roughness = []
    stride = max(1, _BLOCK // origin.size)
    for start in range(rows[0], rows[-1] + 1, stride):
        block = np.asarray(draws[chain, start : min(start + stride, rows[-1] + 1)].values, float)
        roughness.append(_quadratic_variation(block, variable.nodes))
        block = block - origin
        total += block.sum(axis=0)
        squares += _sum_of_squares(block)
        jumps += (block[0] - last) ** 2 + _sum_of_squares(np.diff(block, axis=0))
        last = block[-1]
    mean = total / rows.size
    variance = np.maximum(squares / rows.size - mean**2, 0)
    return origin + mean, variance, jumps / rows.size, np.concatenate(roughness)


def _sum_of_squares(block: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", block, block)


def _quadratic_variation(block: np.ndarray, nodes: xr.DataArray | None) -> np.ndarray:
    """Sum squared increments over time and groups; padding repeats a value, so adds nothing."""
    if nodes is None:
        return np.empty((len(block), 0))
    n_groups, n_nodes = np.atleast_2d(nodes.values).shape
    increments = np.diff(block.reshape(len(block), n_groups, n_nodes, -1), axis=2)
    return np.einsum("dgts,dgts->ds", increments, increments)


def _candidates(varying: np.ndarray, scores: list[np.ndarray], budget: int) -> np.ndarray:
    if varying.size <= budget:
        return varying
    share = max(1, budget // (len(scores) + 1))
    stretches = np.array_split(varying, min(_STRETCHES, varying.size))
    chosen = [varying[even_spread(varying.size, share)]]
    for score in scores:
        peaks = np.array([stretch[np.argmax(score[stretch])] for stretch in stretches])
        chosen.append(peaks[np.argsort(score[peaks])[-share:]])
    return np.unique(np.concatenate(chosen))
