"""A process's arguments on a grid: check their shapes, and give each step its group's values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.static import is_constant, shape_of
from pymc_pathspace.graph.tracing import TracedFunction
from pymc_pathspace.graph.zeros import always_zero
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.schemes import Field
from pymc_pathspace.numerics.symbolic.expression import (
    Value,
    Values,
    apply,
    reads,
    values,
    with_buffer,
)
from pymc_pathspace.processes.labels import (
    check_groups_agree,
    check_groups_apart,
    groups_first,
    is_labelled_by_group,
)

type Shape = tuple[int, ...]

#: The fitted reference costs d^3 a node, and its compiled step grows as d^2.
MAX_STATES = 200


def state_shape(arguments: Sequence[TensorVariable], grid: Grid) -> Shape:
    """The shape of one state. On a grid with groups, a leading axis of that length is theirs."""
    for argument in arguments:
        check_groups_agree(argument, grid)
    groups = None if grid.groups is None else len(grid.groups)
    given = [shape_of(groups_first(x, grid)) for x in arguments]
    shapes = [shape[1:] if shape[:1] == (groups,) else shape for shape in given]
    return max(shapes, key=lambda shape: (len(shape), shape), default=())


class Arguments:
    """The arguments of a process, as expressions for one step of a state of this `shape`.

    `drivers` are the paths that the process declared for itself.
    """

    def __init__(
        self, inputs: Inputs, shape: Shape, drivers: tuple[TensorVariable, ...] = ()
    ) -> None:
        self.inputs, self.shape, self.drivers = inputs, shape, drivers
        self.size = int(np.prod(shape))
        #: Conditions on model variables. Where one fails, the path has no density.
        self.conditions: list[Value] = []
        if len(shape) > 1 or not 0 < self.size <= MAX_STATES:
            raise ValueError(
                f"a state is a number or a vector of up to {MAX_STATES} components, but this one "
                f"has shape {shape}. For many independent paths, give the grid groups. For a "
                "matrix of rates, use Diffusion(lambda x, t: -rates @ x, ...)."
            )

    def _wrong_shape(self, name: str, shape: Shape) -> ValueError:
        groups, nodes = self.inputs.groups, self.inputs.grid.shape
        grouped = f", or that for each of {groups} groups" if groups else ""
        cure = "For a vector state, give start one entry for each component, or use dims=."
        if shape[: len(nodes)] == nodes:
            cure = "To follow a path v, use a Diffusion whose drift or sigma reads grid.at(v, t)."
        return ValueError(
            f"{name} has shape {shape}, but a state has shape {self.shape}{grouped}. {cure}"
        )

    def _is_for_groups(self, tensor: TensorVariable, shape: Shape, shared: bool, name: str) -> bool:
        """Whether an axis as long as the groups is theirs. `shared` says that it need not be."""
        if is_labelled_by_group(tensor, self.inputs.grid) or not shared or self.inputs.groups == 1:
            return True
        if len(shape) > 1:
            raise ValueError(
                f"with {self.inputs.groups} groups, {name} of shape {shape} could be one matrix or "
                "a vector for each group. Give each group a matrix, in three axes, or give its "
                f"variables dims={self.inputs.grid.dims[0]!r}."
            )
        return False

    def _own(
        self, entries: Values, tensor: TensorVariable, fits: Callable[[Shape], bool], name: str
    ) -> Values:
        """The entries for the step's own group, if the tensor has an axis of groups."""
        shape = entries.shape
        # Only PyTensor's broadcasting puts the groups on a later axis.
        for axis in range(min(1, len(shape)) if is_constant(tensor) else len(shape)):
            if shape[axis] == self.inputs.groups and fits(shape[:axis] + shape[axis + 1 :]):
                own = self.inputs.own_group(entries, axis)
                if own is not None and self._is_for_groups(tensor, shape, fits(shape), name):
                    return own
        if not fits(shape):
            raise self._wrong_shape(name, shape)
        return entries

    def _argument(self, tensor: TensorVariable, fits: Callable[[Shape], bool], name: str) -> Values:
        tensor = groups_first(tensor, self.inputs.grid)
        entries = self.inputs.parameter(tensor)
        own = self._own(entries, tensor, fits, name)
        return values(np.where(always_zero(tensor), 0.0, own)) if own is entries else own

    def _broadcasts(self, shape: Shape) -> bool:
        return shape in ((), self.shape) or (shape == (1,) and bool(self.shape))

    def vector(self, tensor: TensorVariable, name: str, positive: bool = False) -> Values:
        """An argument with one entry for each component."""
        entries = self._argument(tensor, self._broadcasts, name)
        if positive:
            self._require_positive(entries)
        return np.broadcast_to(entries, self.size).copy()

    def _require_positive(self, entries: Values) -> None:
        self.conditions += [apply("<=", 0, x) for x in entries.ravel()]

    def _fits_noise(self, shape: Shape) -> bool:
        return self._broadcasts(shape) or (len(shape) == 2 and shape[:1] == self.shape)

    def _matrix(self, entries: Values) -> Values:
        if entries.ndim < 2:
            entries = values(np.eye(self.size) * entries)
        return entries[:, (entries != 0).any(axis=0)]

    def noise(self, sigma: TensorVariable) -> Values:
        """A scalar, diagonal or full sigma as a matrix, with a column for each source of noise."""
        entries = self._argument(sigma, self._fits_noise, "sigma")
        if entries.ndim < 2:
            self._require_positive(entries)
        return self._matrix(entries)

    def _field(
        self,
        function: Any,
        name: str,
        fits: Callable[[Shape], bool],
        convert: Callable[[Values], Values],
    ) -> Field:
        traced, state = TracedFunction(function, self.shape, name), reads(STATE, self.size)
        check_groups_apart(traced, self.inputs.grid, name)

        def trace(fraction: float) -> Values:
            entries = traced(self.inputs, state, fraction)
            return convert(self._own(entries, traced.result, fits, f"the {name}'s result"))

        def field(x: Values, fraction: float) -> Values:
            entries = self.inputs.once((traced, fraction), lambda: trace(fraction))
            return with_buffer(entries.ravel(), STATE, x).reshape(entries.shape)

        return field

    def drift(self, function: Any) -> Field:
        """A function of ``(x, t)`` with one entry for each component."""
        return self._field(function, "drift", self.shape.__eq__, np.ravel)

    def noise_field(self, sigma: Any) -> Field:
        """As `noise`, where sigma may also be a function of ``(x, t)``."""
        if callable(sigma):
            return self._field(sigma, "sigma", self._fits_noise, self._matrix)
        matrix = self.noise(sigma)
        return lambda x, fraction: matrix
