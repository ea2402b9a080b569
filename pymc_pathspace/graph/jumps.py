"""Find the times at which a drift jumps, as it does at a dose or at the next row of a table."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.graph import Variable, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_pathspace.graph.static import is_float, is_random, value_parents
from pymc_pathspace.graph.tracing import TracedFunction
from pymc_pathspace.grid import PathAt
from pymc_pathspace.numerics.recursion import Array

_STEPPED = (scalar.Ceil, scalar.Floor, scalar.IntDiv, scalar.RoundHalfToEven, scalar.Sign)
#: The probes that are evaluated at once, and the halvings that reach a float's last bit.
_CHUNK, _HALVINGS = 50_000, 64


def _levels(function: TracedFunction) -> list[TensorVariable]:
    """The piecewise constant parts that depend on the time, and otherwise only on data."""
    variables = list(ancestors([function.result]))

    @cache
    def is_timed(x: Variable) -> bool:
        return x is function.t or any(map(is_timed, value_parents(x)))

    @cache
    def is_known(x: Variable) -> bool:
        """A table is left out: it changes only with its index, and might be too short."""
        if not is_timed(x):
            return function.x not in ancestors([x]) and not is_random(x)
        reads = x.owner and isinstance(x.owner.op, PathAt | Subtensor | AdvancedSubtensor)
        return not reads and all(map(is_known, value_parents(x)))

    found = []
    for x in variables:
        if x.owner and isinstance(x, TensorVariable) and is_timed(x) and is_known(x):
            op = getattr(x.owner.op, "scalar_op", None)
            if isinstance(op, scalar.Mod):
                found.append(pt.floor(pt.true_div(*x.owner.inputs)))
            elif isinstance(op, _STEPPED) or not is_float(x):
                found.append(x)
    return found


def _first_changed(signature: Callable[[Array], Any], probes: Array) -> Array:
    """Between neighbouring probes whose signatures differ, the first time with the new one."""
    rows = signature(probes)
    (cells,) = np.nonzero((rows[1:] != rows[:-1]).any(axis=1))
    low, high = probes[cells], probes[cells + 1]
    for _ in range(_HALVINGS if len(cells) else 0):
        middle = (low + high) / 2
        same = (signature(middle) == rows[cells]).all(axis=1)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return high


def jump_times(function: TracedFunction, first: float, last: float, spacing: float) -> Array:
    """The jumps that the present data put in a span. Closer ones than `spacing` may be missed."""
    if not (levels := _levels(function)):
        return np.zeros(0)
    times = pt.vector(dtype="float64")
    level = pt.concatenate([x.astype("float64").ravel() for x in levels])
    with pytensor.config.change_flags(cxx=""):
        table = vectorize_graph(level, {function.t: times})
        signature = pytensor.function([times], table, mode="FAST_COMPILE")
    count = int(np.ceil((last - first) / spacing))
    chunks = (np.arange(i, min(i + _CHUNK, count) + 1) for i in range(0, count, _CHUNK))
    return np.concatenate([_first_changed(signature, first + spacing * own) for own in chunks])
