"""The arithmetic of nodes: merging near ties, dividing gaps, padding groups and finding times."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.grid.clock import Array, Clock, NumberClock

Indices = NDArray[np.intp]

MAX_NODES = 50_000_000
"""The most nodes in a grid, counting every group and its padding."""


class Mesh(NamedTuple):
    """The real nodes of every group, one group after another.

    Attributes
    ----------
    nodes : ndarray
        Model times, increasing within each group.
    stamps : ndarray
        The same as the user's times: `nodes` itself, or datetime64.
    widths : ndarray
        The width of the cell that starts at each node; 0 at the last node of a group.
    lengths : ndarray
        The number of nodes in each group.
    """

    nodes: Array
    stamps: NDArray[Any]
    widths: Array
    lengths: Indices

    @property
    def offsets(self) -> Indices:
        """The position of each group's first node."""
        return np.cumsum(self.lengths) - self.lengths

    def padded(self, values: NDArray[Any]) -> NDArray[Any]:
        """Lay out one value per node as (group, node), repeating the last of a short group."""
        if self.lengths.size == 1:
            return values[None]
        columns = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return values[self.offsets[:, None] + columns]


def tolerance(nodes: Array, clock: Clock) -> float:
    """Return the distance within which two model times are the same node."""
    low, high = nodes.min(), nodes.max()
    last_digits = 2 * np.spacing(max(abs(low), abs(high)))
    return float(max(last_digits, 1e-14 * (high - low), 0.6 * clock.resolution))


def check_size(nodes: float) -> None:
    """Refuse a grid with more than `MAX_NODES` nodes."""
    if nodes > MAX_NODES:
        raise ValueError(
            f"the grid would have {nodes:,.0f} nodes ({8e-9 * nodes:,.1f} GB for each draw of a "
            f"scalar path), and the limit is {MAX_NODES:,}. Use fewer cells: a smaller n, "
            "substeps or factor, or a larger max_step."
        )


def uniform(start: float, end: float, n: int, include: Array) -> Mesh:
    """Return `n` equal cells, split further at the times `include`."""
    clock = NumberClock()
    check_size(n + 1 + include.size)
    ends = np.array([start, end])
    span = np.array([end - start, 0.0])
    mesh = divide(Mesh(ends, ends, span, np.array([2])), np.array([n, 1]), span / n, clock)
    within = tolerance(ends, clock)
    extra = np.unique(include[np.abs(mesh.nodes[nearest(mesh.nodes, include)] - include) > within])
    extra = extra[_distinct(extra, np.zeros(extra.size, np.intp), within)]
    places = np.searchsorted(mesh.nodes, extra)
    nodes, widths = np.insert(mesh.nodes, places, extra), np.insert(mesh.widths, places, 0.0)
    added = places + np.arange(extra.size)
    split = np.concatenate([added - 1, added])
    widths[split] = nodes[split + 1] - nodes[split]
    widths[split] = _equalise(widths[split], np.full(split.size, within))
    return Mesh(nodes, nodes, widths, np.array([nodes.size]))


def through_times(
    stamps: NDArray[Any], codes: Indices, clock: Clock, substeps: int, max_step: float
) -> Mesh:
    """Return nodes at `stamps`, separately for each group in `codes`, with every gap divided."""
    order = np.lexsort((stamps, codes))
    stamps, codes = stamps[order], codes[order]
    nodes = clock.elapsed(stamps)
    within = tolerance(nodes, clock)
    keep = _distinct(nodes, codes, within)
    nodes, stamps, lengths = nodes[keep], stamps[keep], np.bincount(codes[keep])
    # Dates are subtracted as integers, so a short gap far from the origin keeps its digits.
    gaps = np.append(clock.elapsed(stamps[1:], stamps[:-1]), 0.0)
    gaps[np.cumsum(lengths) - 1] = 0.0
    # The tolerance stops a gap of 0.30000000000000004 from taking four steps of 0.1.
    counts = np.where(gaps > 0, np.maximum(substeps, np.ceil((gaps - within) / max_step)), 1)
    # Dates carry no round-off of their own to even out.
    round_off = within if isinstance(clock, NumberClock) else 4 * np.spacing(gaps)
    widths = _equalise(gaps / counts, round_off / counts)
    return divide(Mesh(nodes, stamps, gaps, lengths), counts, widths, clock)


def refined(mesh: Mesh, factor: int, clock: Clock) -> Mesh:
    """Return `mesh` with every cell split into `factor`."""
    return divide(mesh, np.where(mesh.widths > 0, float(factor), 1), mesh.widths / factor, clock)


def divide(mesh: Mesh, counts: NDArray[Any], widths: Array, clock: Clock) -> Mesh:
    """Split the cell after each node into `counts` cells of `widths`, keeping the old nodes."""
    lengths = np.add.reduceat(counts, mesh.offsets)
    check_size(float(lengths.max()) * lengths.size)
    counts = counts.astype(np.intp)
    gaps = np.append(np.diff(mesh.nodes), 0.0)
    narrowest = (gaps / counts)[counts > 1].min(initial=np.inf)
    if narrowest <= max(tolerance(mesh.nodes, clock), clock.resolution):
        raise ValueError(
            f"cells of width {narrowest:.3g} are too narrow to tell their nodes apart. Use fewer "
            "cells, max_step in place of substeps, or times measured from a nearer origin."
        )
    first = np.cumsum(counts) - counts
    parent = np.repeat(np.arange(counts.size), counts)
    place = np.arange(parent.size) - first[parent]
    nodes = mesh.nodes[parent] + gaps[parent] * place / counts[parent]
    stamps = clock.stamps(nodes)
    stamps[first] = mesh.stamps
    return Mesh(nodes, stamps, widths[parent], lengths.astype(np.intp))


def nearest(nodes: Array, times: Array) -> Indices:
    """Return the position of the node nearest to each time, among increasing `nodes`."""
    right = np.minimum(np.searchsorted(nodes, times), nodes.size - 1)
    left = np.maximum(right - 1, 0)
    return np.where(times - nodes[left] <= nodes[right] - times, left, right)


def nearest_in_group(mesh: Mesh, times: Array, codes: Indices) -> Indices:
    """Return the position in `mesh.nodes` of the node nearest to each time, in its own group."""
    found = np.empty(times.size, np.intp)
    by_group = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for rows, offset, length in zip(by_group, mesh.offsets, mesh.lengths, strict=False):
        found[rows] = offset + nearest(mesh.nodes[offset : offset + length], times[rows])
    return found


def _distinct(nodes: Array, codes: Indices, within: float) -> NDArray[np.bool_]:
    """Mark the sorted times that are further than `within` from the last one marked."""
    gaps = np.where(np.diff(codes, prepend=-1) == 0, np.diff(nodes, prepend=-np.inf), np.inf)
    keep = gaps > within
    # Near ties may chain, and each must end up within the tolerance of its own node.
    anchors = np.maximum.accumulate(np.where(keep, np.arange(keep.size), 0))
    latest = 0
    for row in np.flatnonzero(nodes - nodes[anchors] > within).tolist():
        if nodes[row] - nodes[max(latest, anchors[row])] > within:
            keep[row], latest = True, row
    return keep


def _equalise(widths: Array, round_off: Array) -> Array:
    """Replace widths that differ by no more than their `round_off` with their mean."""
    if not widths.size:
        return widths
    order = np.argsort(widths, kind="stable")
    ranked = widths[order]
    # The cap protects gaps only a few digits wide, such as microseconds in epoch seconds.
    error = np.minimum(round_off[order], 1e-3 * ranked)
    first = np.flatnonzero(np.append(True, np.diff(ranked) > error[1:] + error[:-1]))
    sizes = np.diff(first, append=ranked.size)
    excess = ranked - np.repeat(ranked[first], sizes)
    means = ranked[first] + np.add.reduceat(excess, first) / sizes
    # A long chain of close widths is real variation, and is left alone.
    tight = np.maximum.reduceat(excess, first) <= 2 * np.maximum.reduceat(error, first)
    result = np.empty_like(widths)
    result[order] = np.where(np.repeat(tight, sizes), np.repeat(means, sizes), ranked)
    return result
