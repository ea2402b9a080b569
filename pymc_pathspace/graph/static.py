"""What can be known about a PyTensor variable while a model is being declared."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i


def is_traced(x: Any) -> bool:
    """Whether a value holds scalar expressions, and not just numbers."""
    return isinstance(x, np.ndarray) and x.dtype == object


def is_constant(variable: Variable) -> bool:
    """Whether the variable depends on nothing but constants and shapes."""

    def parents(x: Variable) -> list[Variable]:
        return [] if x.owner is None or isinstance(x.owner.op, Shape | Shape_i) else x.owner.inputs

    return all(x.owner is not None or isinstance(x, Constant) for x in walk([variable], parents))


def is_random(variable: Variable) -> bool:
    """Whether the variable depends on a random one."""
    return any(isinstance(x.type, RandomType) for x in ancestors([variable]))


def current_value(variable: Variable) -> Any:
    """The value of a variable that is not random, without compiling anything."""
    return variable.data if isinstance(variable, Constant) else variable.eval(mode="FAST_COMPILE")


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
