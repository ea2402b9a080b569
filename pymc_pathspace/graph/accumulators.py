"""Turn sums over windows of a path, such as integrals and increments, into states of its stack.

The reference sees the likelihood one node at a time. So a window's earlier nodes are added up in a
state without noise, and the likelihood reads that beside the path, at the window's last node.

Sums of a nonlinear function of the path are left alone: unless they are very precise, an
accumulator costs more than it gains, since the smoother misses the function's own curvature.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import FunctionGraph, Variable, graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy.sparse import coo_array, csr_array

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.linear import Factors, matrix_of, sums_in
from pymc_pathspace.graph.solve import Law
from pymc_pathspace.graph.stacks import Group
from pymc_pathspace.numerics.recursion import STATE, Array, Indices, Step
from pymc_pathspace.numerics.symbolic.expression import read
from pymc_pathspace.numerics.transition import dot

#: The most accumulators in one stack. Windows that overlap need one each.
_MAX_ACCUMULATORS = 4


def _carriers(
    earlier: csr_array, first: Indices, last: Indices, width: int
) -> tuple[Indices, Array]:
    """For each window, one whose running sum serves it too, and by what factor; at worst, itself.

    So totals from one origin, or changes from one baseline, need one accumulator between them.
    """
    carriers, factors, order = (
        np.arange(len(first)),
        np.ones(len(first)),
        np.lexsort([-last, first]),
    )
    order = order[(first < last)[order]]
    longest = order[np.searchsorted(first[order], first[order])]
    for j, other in zip(order[order != longest], longest[order != longest], strict=True):
        own, whole = earlier[[j, other], first[j] * width : last[j] * width].toarray()
        factor = own @ whole / (whole @ whole)
        if abs(own - factor * whole).max() <= 1e-14 * abs(own).max():
            carriers[j], factors[j] = other, factor
    return carriers, factors


def _lanes(first: Indices, last: Indices) -> Indices:
    """For each window an accumulator that is free for it, with as few of them as can be."""
    lanes, ends = np.zeros(len(first), dtype=np.int64), [0]
    for j in np.argsort(first).tolist():
        if len(ends) <= _MAX_ACCUMULATORS:
            if min(ends) > first[j]:
                ends.append(0)
            lanes[j] = ends.index(min(ends))
            ends[lanes[j]] = last[j]
    return lanes


def _sums(path: Variable, weights: Array, components: Indices) -> TensorVariable:
    """By row and accumulator. The weights are of the sum so far, and of the state before."""
    law, (rows, count, _) = path.owner.op.law, weights.shape
    inputs = Inputs(law.grid)
    before, table = inputs.driver(law.grid, path, 0.0).ravel()[components], inputs.per_row(weights)
    sums = tuple(dot(own, [read(STATE, i), *before]) for i, own in enumerate(table))
    kinds = np.minimum(np.arange(rows) % (law.grid.n + 1), 1)
    recursion, blocks = inputs.finish([Step((0.0,) * count), Step(sums)], kinds, 0)
    own = Law(replace(recursion, accumulators=tuple(range(count))), law.grid, (count,))
    return own.solve(None, blocks)[0]


def _accumulated(path: Any, matrix: coo_array, room: int) -> tuple[TensorVariable, int] | None:
    """A matrix times a path by way of accumulators, and their number, if it gains and they fit."""
    law, size = path.owner.op.law, matrix.shape[0]
    rows, (windows, entries) = law.recursion.rows, matrix.coords
    width = matrix.shape[1] // rows
    nodes, columns = np.divmod(entries, width)
    first, last = np.full(size, rows), np.zeros(size, dtype=np.int64)
    np.minimum.at(first, windows, nodes)
    np.maximum.at(last, windows, nodes)
    first, earlier = np.minimum(first, last), nodes < last[windows]
    # A value between two nodes is nearly a value at one, unlike a difference.
    signs = np.bincount(windows * width + columns, np.sign(matrix.data))[windows * width + columns]
    if np.all(last - first <= 1) and signs.all():
        return None
    before = csr_array((matrix.data[earlier], (windows[earlier], entries[earlier])), matrix.shape)
    carriers, factors = _carriers(before, first, last, width)
    lanes, kept = np.zeros(size, dtype=np.int64), (first < last) & (carriers == np.arange(size))
    lanes[kept] = _lanes(first[kept], last[kept])
    count, length = int(lanes.max()) + 1, law.grid.n + 1
    if count > room or np.any(first // length != last // length):
        return None
    summed = earlier & kept[windows]
    used, places = np.unique(columns[summed], return_inverse=True)
    weights = np.zeros((rows + 1, count, 1 + len(used)))
    np.add.at(weights[..., 0], (first[kept] + 2, lanes[kept]), 1)
    np.add.at(weights[..., 0], (last[kept] + 1, lanes[kept]), -1)
    weights[..., 0] = np.cumsum(weights[..., 0], axis=0)
    weights[nodes[summed] + 1, lanes[windows[summed]], 1 + places] = matrix.data[summed]
    sums = _sums(path, weights[:-1], used).ravel()
    result = sums[last * count + lanes[carriers]] * (factors * (first < last))
    for column in np.unique(columns[~earlier]).tolist():
        final = ~earlier & (columns == column)
        weight = np.bincount(windows[final], matrix.data[final], size)
        result += weight * path.ravel()[last * width + column]
    return result, count


def _rewritten(
    x: Variable, factors: Factors, path: Variable, point: Mapping[Variable, Any], room: int
) -> tuple[Variable, int] | None:
    """A sum over a path by way of accumulators, and their number, if it suits them."""
    ones = {factor: np.ones(factor.type.shape) for factor, _ in factors}
    found = matrix_of(x, path, {**point, **ones})
    if not (found and (new := _accumulated(path, found[0], room))):
        return None
    scale = math.prod(own.squeeze().astype("float64") ** power for own, power in factors)
    offset = graph_replace(x, {path: pt.constant(np.zeros(path.type.shape))})
    return x.type.filter_variable(offset + scale * new[0].reshape(found[1])), new[1]


def add_accumulators(
    graph: FunctionGraph, groups: list[Group], point: Mapping[Variable, Any]
) -> dict[Any, Any]:
    """Rewrite the sums over the paths of stacks with noise. Returns the data that this fixes."""
    frozen: dict[Any, Any] = {}
    for group in groups:
        room, noisy = _MAX_ACCUMULATORS, any(member.recursion.noises for member in group.members)
        for path in [node.outputs[0] for node in group.nodes if noisy]:
            # The latest first, so that none has been rewritten when one that reads it is examined.
            for x, factors in reversed(sums_in(graph, path).items()):
                if x in graph.variables and (new := _rewritten(x, factors, path, point, room)):
                    reads = ancestors([x], [path])
                    frozen |= {y: y.get_value() for y in reads if isinstance(y, SharedVariable)}
                    graph.replace(x, new[0], import_missing=True)
                    room -= new[1]
    return frozen
