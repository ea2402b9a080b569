"""What can be known about a PyTensor variable while a model is being declared."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.logprob.abstract import MeasurableOp
from pytensor import config
from pytensor.compile.ops import TypeCastingOp, ViewOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable, basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

UPDATES = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
#: Operations that only move the entries of their floating-point inputs about.
MOVES = (
    basic.Alloc,
    basic.ExtractDiag,
    basic.Join,
    basic.MakeVector,
    basic.Split,
    Repeat,
    Reshape,
    subtensor.AdvancedSubtensor,
    subtensor.Subtensor,
    *UPDATES,
)
#: Operations whose value is that of their first input.
VIEWS = (TypeCastingOp, SpecifyShape, CheckAndRaise, basic.ScalarFromTensor)


def core_op(variable: Variable) -> Any:
    """The operation that makes a variable, without any loop over entries; None for an input."""
    op = variable.owner and variable.owner.op
    op = op.core_op if isinstance(op, Blockwise) else op
    return op.scalar_op if isinstance(op, Elemwise) else op


def is_float(variable: Variable) -> bool:
    """Whether the variable is a tensor of floating-point numbers, and so no index or shape."""
    return isinstance(variable, TensorVariable) and variable.dtype.startswith("float")


def is_traced(x: Any) -> bool:
    """Whether a value holds scalar expressions, and not just numbers."""
    return isinstance(x, np.ndarray) and x.dtype == object


def value_parents(x: Variable) -> list[Variable]:
    """The variables whose values, and not just their shapes, this one is computed from."""
    return [] if x.owner is None or isinstance(x.owner.op, Shape | Shape_i) else x.owner.inputs


def is_constant(variable: Variable) -> bool:
    """Whether the variable depends on nothing but constants and shapes.

    A Deterministic is never constant, since `pm.do` can replace it.
    """
    return all(
        not isinstance(x.owner.op, ViewOp) if x.owner else isinstance(x, Constant)
        for x in walk([variable], value_parents)
    )


def loose_shapes(variable: Variable) -> list[Variable]:
    """The shapes that the variable is computed from, and that `pm.set_data` could change."""
    found = (x for x in walk([variable], value_parents) if x.owner)
    shapes = (x for x in found if isinstance(x.owner.op, Shape | Shape_i))
    return [x for x in shapes if None in x.owner.inputs[0].type.shape]


def is_draw(variable: Variable) -> bool:
    """Whether the variable is a distribution's own output, in a model or not."""
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def draws_in(variables: Sequence[Variable]) -> list[Variable]:
    """The random variables from which these are computed, without their own parents."""
    return list(filter(is_draw, walk(variables, lambda x: [] if is_draw(x) else value_parents(x))))


def foreign_draws(variables: Sequence[Variable], model: Any) -> list[Variable]:
    """The random variables that these depend on and that the model does not know."""
    known = set(model.root.basic_RVs)
    return [x for x in draws_in(variables) if x not in known]


def is_random(variable: Variable) -> bool:
    """Whether the variable depends on a random one."""
    return any(isinstance(x.type, RandomType) for x in ancestors([variable]))


def current_value(variable: Variable) -> Any:
    """The value of a variable that is not random, without compiling anything."""
    if isinstance(variable, Constant):
        return variable.data
    # In any mode, an inner graph goes to the C compiler if there is one.
    with config.change_flags(cxx=""):
        return variable.eval(mode="FAST_COMPILE")


def shape_of(variable: Any) -> tuple[int, ...]:
    """The present shape of a tensor."""
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    return tuple(map(int, current_value(variable.shape)))


def run_node(node: Apply, arguments: Sequence[Any]) -> list[Any]:
    """The outputs of one node on NumPy values."""
    outputs: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.prepare_node(node, None, None, "py")
    node.op.perform(node, list(arguments), outputs)
    return [output for (output,) in outputs]
