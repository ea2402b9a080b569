"""What all processes share: declaring a path in a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
from pymc.printing import str_for_dist
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.solve import Law
from pymc_pathspace.graph.static import current_value
from pymc_pathspace.graph.variable import path_variable
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.symbolic.expression import Values
from pymc_pathspace.processes.arguments import Arguments, Shape, state_shape
from pymc_pathspace.processes.assembly import Dynamics, assemble
from pymc_pathspace.processes.pins import Pins, read_through, with_end
from pymc_pathspace.processes.start import declare_start


class Axes(NamedTuple):
    """Where a path lives: its grid, and the shape and dims of one state."""

    grid: Grid
    shape: Shape
    dims: tuple[str, ...]


class Declared(NamedTuple):
    """A path in a model. `state` holds all that the process needs in order to continue."""

    axes: Axes
    path: TensorVariable
    state: TensorVariable


class Process(ABC):
    """A law on functions of time. `prior` puts one of its paths, on a grid, in a model."""

    start: TensorVariable | None = None
    end: TensorVariable | None = None
    #: The entries of the state for each component: its value, then any hidden derivatives.
    _order = 1
    #: Whether a difference in the last bit can grow into another path.
    _chaotic: ClassVar[bool] = False
    _declared: Declared | None = None

    @abstractmethod
    def _shaping_arguments(self) -> list[TensorVariable | None]:
        """The arguments whose shape is that of a state. Never sigma: that would hide mistakes."""

    @abstractmethod
    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        """The start and the transition over one cell."""

    def _has_exact_bridges(self, pins: Pins) -> bool:
        """Whether steps guided towards the next pin have the conditional law itself."""
        return False

    def prior(
        self,
        name: str,
        grid: Grid,
        dims: str | Sequence[str] | None = None,
        through: tuple[Any, ...] | None = None,
    ) -> TensorVariable:
        """Declare a path of this process in the model on the context stack.

        Parameters
        ----------
        name : str
            The name of the path. A start given as a ``.dist()`` becomes ``<name>_start``, and
            hidden derivatives are kept in ``<name>_state``.
        grid : Grid
            The nodes at which the path has values.
        dims : str, optional
            The dimension of a vector state; the grid's own dims may come first. If the model
            knows its length, that sets the number of components.
        through : tuple, optional
            Noise-free observations ``(times, values)``, or ``(times, values, groups)``. Their
            density counts towards the posterior of the parameters. NaN marks a missing value.

        Returns
        -------
        TensorVariable
            The path, with axes ``([group,] time[, state])``.
        """
        if not isinstance(grid, Grid):
            raise TypeError(f"grid must be a Grid, not {type(grid).__name__}. See Grid.from_times.")
        return self._declare(name, self._axes(name, grid, dims), through).path

    def _own_shape(self, grid: Grid) -> Shape:
        return state_shape([x for x in self._shaping_arguments() if x is not None], grid)

    def _axes(self, name: str, grid: Grid, dims: str | Sequence[str] | None) -> Axes:
        model = pm.modelcontext(None)
        grid.register(model)
        shape = self._own_shape(grid)
        named = [d for d in ([dims] if isinstance(dims, str) else dims or []) if d not in grid.dims]
        if len(named) > 1 or (named and not shape and named[0] not in model.dim_lengths):
            raise ValueError(
                f"dims={dims!r} does not fit a path with the dims {grid.dims} and states of shape "
                f"{shape}. Name only the axis of a vector state; Grid(dim=...) names the time."
            )
        dim = named[0] if named else f"{name}_component"
        if dim in model.dim_lengths and (named or shape):
            length = int(current_value(model.dim_lengths[dim]))
            if shape not in ((), (length,)):
                raise ValueError(f"dim {dim!r} has length {length}, but a state has shape {shape}.")
            shape = (length,)
        elif shape:
            model.add_coord(dim, np.arange(shape[0]))
        return Axes(grid, shape, (dim,) * len(shape))

    def _declare(self, name: str, axes: Axes, through: tuple[Any, ...] | None = None) -> Declared:
        grid, shape, _ = axes
        arguments = Arguments(Inputs(grid, self._chaotic), shape)
        pins = with_end(read_through(through, grid, shape), self.end, grid, shape)
        start = None if self.start is None else self._first_state(name, axes, arguments, pins)
        dynamics = self._dynamics(arguments, start, pins)
        recursion, blocks = assemble(arguments.inputs, dynamics, pins, arguments.conditions)
        law = Law(recursion, grid, shape + (self._order,) * (self._order > 1))
        if not recursion.noises:
            state = law.solve(None, blocks)[0]
        else:
            state = path_variable(law, blocks, type(self).__name__, self._refusal(name, pins, grid))
        self._declared = self._register(name, axes, state, random=recursion.noises > 0)
        return self._declared

    def _first_state(self, name: str, axes: Axes, arguments: Arguments, pins: Pins) -> Values:
        return arguments.vector(declare_start(self.start, name, *axes, pins), "start")

    def _refusal(self, name: str, pins: Pins, grid: Grid) -> str | None:
        if self._has_exact_bridges(pins) or not np.any(pins.rows % (grid.n + 1)):
            return None
        return (
            f"{name!r} is conditioned on exact values, and its law has no direct draws. Sample it "
            "with ps.sample() in a model without a likelihood, or leave out end= and through=."
        )

    def _register(self, name: str, axes: Axes, state: TensorVariable, random: bool) -> Declared:
        model, dims = pm.modelcontext(None), axes.grid.dims + axes.dims
        state_name, state_dims = name, dims
        if self._order > 1:
            state_name, state_dims = f"{name}_state", (*dims, f"{name}_derivative")
            model.add_coord(state_dims[-1], np.arange(self._order))
        if random:
            state = model.register_rv(state, state_name, dims=state_dims)
            state.str_repr = MethodType(partial(str_for_dist, include_params=False), state)
        else:
            state = pm.Deterministic(state_name, state, dims=state_dims)
        path = pm.Deterministic(name, state[..., 0], dims=dims) if self._order > 1 else state
        return Declared(axes, path, state)
