"""Operations that the tracer cannot turn into scalars: PyTensor compiles them, the loop calls."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, jacobian
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.graph.static import is_traced, run_node
from pymc_pathspace.numerics.binding import Binding
from pymc_pathspace.numerics.symbolic.expression import Values, call
from pymc_pathspace.numerics.threads import exclusive


class CompiledCall:
    """A graph from one float vector to another, of `size` entries."""

    def __init__(self, argument: TensorVariable, result: TensorVariable, size: int) -> None:
        self.argument, self.result, self.size = argument, result, size

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("_function", "_binding")}

    @cached_property
    def _derivative(self) -> CompiledCall | None:
        try:
            matrix = jacobian(self.result, self.argument, disconnected_inputs="ignore")
        except NotImplementedError, NullTypeGradError:
            return None
        return CompiledCall(self.argument, matrix.ravel(), self.size * self.argument.type.shape[0])

    @exclusive
    def derivative(self) -> CompiledCall | None:
        """The function that returns the Jacobian, if PyTensor knows it."""
        return self._derivative

    @cached_property
    def _function(self) -> NativeFunction:
        return NativeFunction({"x": self.argument}, {"y": self.result})

    @cached_property
    def _binding(self) -> Binding:
        return self._function.bind_anywhere(self.argument.type.shape[0], self.size)

    @property
    def needs_python(self) -> bool:
        """Whether it calls back into the interpreter."""
        return self._function.needs_python

    @exclusive
    def entry(self) -> tuple[int, list[int], int, int]:
        """The address, the argument table, and where the input and output pointers go."""
        return self._binding.address, self._binding.table.tolist(), 0, -2


def call_node(node: Apply, arguments: list[Any]) -> list[Values]:
    """The outputs of a node on traced arguments, as calls of compiled code."""
    traced = [x for x in arguments if is_traced(x)]
    vector = pt.vector(dtype="float64", shape=(sum(x.size for x in traced),))
    inputs, probes, used = [], [], 0
    for variable, x in zip(node.inputs, arguments, strict=True):
        if is_traced(x):
            inputs.append(vector[used : used + x.size].reshape(x.shape).astype(variable.dtype))
            probes.append(np.full(x.shape, 0.5).astype(variable.dtype))
            used += x.size
        else:
            inputs.append(variable.type.make_constant(x))
            probes.append(x)
    outputs = node.op.make_node(*inputs).outputs
    shapes = [output.type.shape for output in outputs]
    if any(None in shape for shape in shapes):
        shapes = [np.shape(value) for value in run_node(node, probes)]
    sizes = [int(np.prod(shape)) for shape in shapes]
    result = pt.concatenate([output.ravel().astype("float64") for output in outputs])
    function = CompiledCall(vector, pt.specify_shape(result, sum(sizes)), sum(sizes))
    flat = call(function, [value for x in traced for value in x.ravel()])
    pieces = np.split(flat, np.cumsum(sizes)[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
