"""Find the times at which a drift jumps, as it does at a dose or at the next row of a table."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, vectorize_graph
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_pathspace.graph.static import core_op, current_value, is_float, is_random, value_parents
from pymc_pathspace.graph.tracing import TracedFunction
from pymc_pathspace.grid import PathAt
from pymc_pathspace.numerics.recursion import Array

_STEPPED = (scalar.Ceil, scalar.Floor, scalar.IntDiv, scalar.RoundHalfToEven, scalar.Sign)
#: The probes that are evaluated at once, and the halvings that reach a float's last bit.
_CHUNK, _HALVINGS = 50_000, 64
#: The most jumps that are sought between two probes; and the probes that check a cell.
_CLOSE_JUMPS, _PROBES = 4, 5


def _levels(function: TracedFunction) -> list[TensorVariable]:
    """The piecewise constant parts that depend on the time, and otherwise only on parameters."""
    variables = list(ancestors([function.result]))

    @cache
    def is_timed(x: Variable) -> bool:
        return x is function.t or any(map(is_timed, value_parents(x)))

    @cache
    def is_known(x: Variable) -> bool:
        """A table is left out: it changes only with its index, and might be too short."""
        if not is_timed(x):
            return function.x not in ancestors([x])
        reads = x.owner and isinstance(x.owner.op, PathAt | Subtensor | AdvancedSubtensor)
        return not reads and all(map(is_known, value_parents(x)))

    found = []
    for x in variables:
        if x.owner and isinstance(x, TensorVariable) and is_timed(x) and is_known(x):
            if isinstance(core_op(x), scalar.Mod):
                found.append(pt.floor(pt.true_div(*x.owner.inputs)))
            elif isinstance(core_op(x), _STEPPED) or not is_float(x):
                found.append(x)
    return found


def _changes(signature: Callable[[Array], Any], probes: Array) -> Array:
    """Between neighbouring probes whose signatures differ, the first times with each new one."""
    rows, found = signature(probes), [np.zeros(0)]
    low, ends, old, last = probes[:-1], probes[1:], rows[:-1], rows[1:]
    for _ in range(_CLOSE_JUMPS):
        if not (differ := (old != last).any(axis=1)).any():
            break
        low, ends, old, last = low[differ], ends[differ], old[differ], last[differ]
        high = ends
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            same = (signature(middle) == old).all(axis=1)
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        found.append(high)
        low, old = high, signature(high)
    return np.concatenate(found)


class Jumps:
    """Those of a function of a state and a time.

    Attributes
    ----------
    are_random : bool
        Whether a random variable sets the time of some. The methods see only the others.
    """

    def __init__(self, function: TracedFunction) -> None:
        levels, self._t = _levels(function), function.t
        self.are_random = any(map(is_random, levels))
        self._levels = [x.astype("float64").ravel() for x in levels if not is_random(x)]

    @property
    def read_data(self) -> bool:
        """Whether `pm.set_data` could move some."""
        return any(isinstance(x, SharedVariable) for x in walk(self._levels, value_parents))

    def _signatures(self, times: TensorVariable) -> TensorVariable:
        return vectorize_graph(pt.concatenate(self._levels), {self._t: times})

    def times(self, first: float, last: float, spacing: float) -> Array:
        """Those that the present data put in a span. A pulse under `spacing` may be missed."""
        if not self._levels:
            return np.zeros(0)
        times = pt.vector(dtype="float64")
        with pytensor.config.change_flags(cxx=""):
            signature = pytensor.function([times], self._signatures(times), mode="FAST_COMPILE")
        count = int(np.ceil((last - first) / spacing))
        chunks = (np.arange(i, min(i + _CHUNK, count) + 1) for i in range(0, count, _CHUNK))
        return np.concatenate([_changes(signature, first + spacing * own) for own in chunks])

    def stay_outside(self, begins: Array, ends: Array) -> TensorVariable:
        """The condition that new data have put none in these cells."""
        probes = np.linspace(begins, ends, _PROBES)
        rows = self._signatures(pt.constant(probes.ravel())).reshape((*probes.shape, -1))
        holds_one = pt.neq(rows, rows[:1]).any(axis=(0, 2))
        return (current_value(holds_one) | ~holds_one).all()
