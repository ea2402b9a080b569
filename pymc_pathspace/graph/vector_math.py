"""Rewrites that let a likelihood's exponentials, logarithms and sums run on vectors."""

import math
from hashlib import sha256
from typing import Any

import numpy as np
import pytensor.scalar as scalar
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import Apply, Constant, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from pymc_pathspace.numerics.symbolic import elementary

#: Smaller arrays gain nothing, and parameters then have the very bits that PyMC gives them.
_LEAST_SIZE = 32
#: In PyTensor's order of rewrites: after the algebra, and before operations are fused.
_POSITION = 47


class _Inline(scalar.UnaryScalarOp):
    """One of PyTensor's scalar functions, which numba takes from `elementary`."""

    def __init__(self, original: Any) -> None:
        self.original, self.name = original, original.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Inline) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [scalar.float64()])

    def supports_c_code(self, inputs: Any, outputs: Any) -> bool:
        """PyTensor fuses only operations that say so, whatever the backend."""
        return True

    def impl(self, x: Any) -> Any:
        return self.original.impl(x)


@register_funcify_and_cache_key(_Inline)
def _jit_inline(op: _Inline, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    write = elementary.FUNCTIONS[op.name]

    @intrinsic
    def function(typing_context: Any, x: Any) -> Any:
        return types.float64(types.float64), lambda context, b, signature, args: write(b, *args)

    @njit(forceinline=True, no_cpython_wrapper=True, fastmath=False)
    def strict(x: float) -> float:
        return function(x)

    # The instructions are the cache key, so that a change to them compiles afresh.
    sample = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [ir.DoubleType()]), "sample")
    write(ir.IRBuilder(sample.append_basic_block()), *sample.args)
    return strict, sha256(str(sample).encode()).hexdigest()


@node_rewriter([Elemwise])
def _inline(graph: Any, node: Apply) -> Any:
    function, kind = node.op.scalar_op, node.inputs[0].type
    if function not in (scalar.exp, scalar.log, scalar.log1p) or kind.dtype != "float64":
        return None
    large = None in kind.shape or math.prod(kind.shape) >= _LEAST_SIZE
    return [Elemwise(_Inline(function))(*node.inputs)] if large else None


@node_rewriter([AdvancedIncSubtensor])
def _sum_runs(graph: Any, node: Apply) -> Any:
    """Adding runs of equal length to successive entries, as even integrals do, is a plain sum."""
    op, (target, terms, index, *_) = node.op, node.inputs
    adds = op.idx_list == (0,) and not (op.set_instead_of_inc or op.ignore_duplicates)
    if not (adds and isinstance(index, Constant) and target.type.ndim == 1):
        return None
    (count,), size = target.type.shape, index.data.size
    if not count or size < 2 * count or terms.type.shape != (size,) or terms.dtype != target.dtype:
        return None
    even = np.array_equal(index.data, np.repeat(np.arange(count), size // count))
    return [target + terms.reshape((count, size // count)).sum(axis=1)] if even else None


def vector_mode() -> Mode:
    """PyTensor's mode for numba, with these rewrites."""
    # A pass that holds several rewrites cannot be pickled.
    passes = in2out(_inline, name="vector_math"), in2out(_sum_runs, name="vector_sums")
    return get_mode("NUMBA").register(*((own, _POSITION) for own in passes))
