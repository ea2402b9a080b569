"""Find the entries of a tensor that are zero whatever the model's variables are.

``sigma=[0, s]`` is one tensor, yet its zero decides which components the noise enters.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import AllocDiag
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot

from pymc_pathspace.graph.static import (
    MOVES,
    VIEWS,
    current_value,
    is_constant,
    is_float,
    run_node,
    shape_of,
)

_ZERO_WITH_FIRST = (ps.Abs, ps.Cast, ps.Identity, ps.Neg, ps.Sqr, ps.Sqrt, ps.TrueDiv)


def always_zero(tensor: Variable) -> NDArray[np.bool_]:
    """A mask of the entries that the graph shows to be zero. It may miss some."""

    @cache
    def support(x: Variable) -> Any:
        """Positive where the tensor may differ from zero."""
        if is_constant(x):
            return np.asarray(current_value(x) != 0, dtype=np.float64)
        node = x.owner
        op = node.op if node else None
        scalar_op = op.scalar_op if isinstance(op, Elemwise) else None
        # A checked value is not written in as a zero, since that would drop the check.
        view = isinstance(op, VIEWS) and not isinstance(op, CheckAndRaise)
        if view or isinstance(scalar_op, _ZERO_WITH_FIRST):
            return support(node.inputs[0]) * np.ones(shape_of(x))
        if isinstance(scalar_op, ps.Add | ps.Mul):
            combine: Any = np.add if isinstance(scalar_op, ps.Add) else np.multiply
            return reduce(combine, map(support, node.inputs))
        if isinstance(op, AllocDiag):
            return support(op.fgraph.bind(node.inputs)[x.index])
        linear = isinstance(op, (*MOVES, DimShuffle, Dot))
        if linear and all(is_float(y) or is_constant(y) for y in node.inputs):
            given = [support(y) if is_float(y) else current_value(y) for y in node.inputs]
            return run_node(node, list(map(np.asarray, given)))[x.index]
        return np.ones(shape_of(x))

    return np.asarray(support(tensor) == 0)
