"""Read a process's arguments: check them, and give each step its own group's values."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.static import current_value, is_constant, shape_of
from pymc_pathspace.graph.tracing import TracedFunction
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

type Shape = tuple[int, ...]

#: The fitted reference costs d^3 a node, and its compiled step grows as d^2.
MAX_STATES = 200


def as_argument(value: Any, name: str, finite: bool = True) -> TensorVariable:
    """A number, an array, a model variable or a list of these, as a tensor."""
    if callable(value):
        raise TypeError(f"{name} must be a number, an array or a model variable, not a function.")
    items = np.asarray(value, dtype=object).ravel() if isinstance(value, list | tuple) else [value]
    if not any(isinstance(item, Variable) for item in items):
        value = np.asarray(value, dtype=np.float64)
        if finite and not np.isfinite(value).all():
            raise ValueError(f"{name} must be finite, but is {value}.")
    return pt.as_tensor(value)


def as_positive(value: Any, name: str, zero_allowed: bool = False) -> TensorVariable:
    """As `as_argument`, refusing a negative number. A matrix is a square root, of any signs."""
    tensor = as_argument(value, name)
    if is_constant(tensor) and tensor.ndim < 2:
        given = current_value(tensor)
        if np.any(given < 0 if zero_allowed else given <= 0):
            bound = "must not be negative" if zero_allowed else "must be positive"
            raise ValueError(f"{name} {bound}, but is {given}.")
    return tensor


def state_shape(arguments: Iterable[TensorVariable], grid: Grid) -> Shape:
    """The shape of one state. On a grid with groups, a leading axis of that length is theirs."""
    groups = None if grid.groups is None else len(grid.groups)
    shapes = [shape[1:] if shape[:1] == (groups,) else shape for shape in map(shape_of, arguments)]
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
                f"has shape {shape}. For many independent paths, give the grid groups."
            )

    def _own(self, entries: Values, fits: Callable[[Shape], bool], name: str) -> Values:
        """The entries for the step's own group, if there is an axis of groups."""
        if entries.ndim > len(self.shape) or not fits(entries.shape):
            for axis in np.flatnonzero(np.equal(entries.shape, self.inputs.groups)):
                if fits(tuple(np.delete(entries.shape, axis))):
                    own = self.inputs.own_group(entries, int(axis))
                    if own is not None:
                        return own
        if fits(entries.shape):
            return entries
        grouped = f", or that for each of {self.inputs.groups} groups" * bool(self.inputs.groups)
        raise ValueError(
            f"{name} has shape {entries.shape}, but a state has shape {self.shape}{grouped}. For a "
            "vector state, give start one entry for each component, or name the axis with dims=."
        )

    def _broadcasts(self, shape: Shape) -> bool:
        return shape in ((), self.shape) or (shape == (1,) and bool(self.shape))

    def vector(self, tensor: TensorVariable, name: str, positive: bool = False) -> Values:
        """An argument with one entry for each component."""
        entries = self._own(self.inputs.parameter(tensor), self._broadcasts, name)
        if positive:
            self._require_positive(entries)
        return np.broadcast_to(entries, self.size).copy()

    def _require_positive(self, entries: Values) -> None:
        self.conditions += [apply("<=", 0, x) for x in entries.ravel()]

    def _fits_noise(self, shape: Shape) -> bool:
        return shape in ((), self.shape) or (len(shape) == 2 and shape[:1] == self.shape)

    def _own_noise(self, entries: Values) -> Values:
        if self.inputs.groups == self.size and self.shape * 2 == entries.shape != ():
            raise ValueError(
                f"with as many groups as components, a sigma of shape {entries.shape} could be a "
                "matrix or a vector for each group. Give each group a matrix, in three axes."
            )
        if self.shape and entries.shape == (self.inputs.groups, 1):
            entries = np.repeat(entries, self.size, axis=1)
        return self._own(entries, self._fits_noise, "sigma")

    def _matrix(self, entries: Values) -> Values:
        if entries.ndim < 2:
            entries = values(np.eye(self.size) * entries)
        return entries[:, (entries != 0).any(axis=0)]

    def noise(self, sigma: TensorVariable) -> Values:
        """A scalar, diagonal or full sigma as a matrix, with a column for each source of noise."""
        entries = self._own_noise(self.inputs.parameter(sigma))
        if entries.ndim < 2:
            self._require_positive(entries)
        return self._matrix(entries)

    def _field(self, function: Any, name: str, convert: Callable[[Values], Values]) -> Field:
        traced, state = TracedFunction(function, self.shape, name), reads(STATE, self.size)

        def field(x: Values, fraction: float) -> Values:
            entries = self.inputs.once(
                (traced, fraction), lambda: convert(traced(self.inputs, state, fraction))
            )
            return with_buffer(entries.ravel(), STATE, x).reshape(entries.shape)

        return field

    def drift(self, function: Any) -> Field:
        """A function of ``(x, t)`` with one entry for each component."""

        def convert(entries: Values) -> Values:
            return self._own(entries, self.shape.__eq__, "the drift's result").reshape(self.size)

        return self._field(function, "drift", convert)

    def noise_field(self, sigma: Any) -> Field:
        """As `noise`, where sigma may also be a function of ``(x, t)``."""
        if callable(sigma):
            return self._field(sigma, "sigma", lambda x: self._matrix(self._own_noise(x)))
        matrix = self.noise(sigma)
        return lambda x, fraction: matrix
