"""What all processes share: declaring a path in a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
from pymc.printing import str_for_dist
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.solve import Law
from pymc_pathspace.graph.static import foreign_draws, shape_of
from pymc_pathspace.graph.variable import path_variable
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.symbolic.expression import Values, values
from pymc_pathspace.numerics.transition import Chart
from pymc_pathspace.processes.arguments import Arguments, Shape, state_shape
from pymc_pathspace.processes.assembly import Dynamics, assemble
from pymc_pathspace.processes.axes import Axes, Dims, declare_axes
from pymc_pathspace.processes.bridges import Cell, brownian_bridge
from pymc_pathspace.processes.conditional import declare_conditional
from pymc_pathspace.processes.declared import Declared, find_declared
from pymc_pathspace.processes.pins import Pins, read_through, with_end
from pymc_pathspace.processes.start import declare_start, is_distribution


class Roughness(NamedTuple):
    """A constant sigma, as a matrix, and the alpha / beta of any Robin ends."""

    root: Values
    left: Values | float = 0.0
    right: Values | float = 0.0


class Process(ABC):
    """A law on functions of time. `prior` puts one of its paths, on a grid, in a model."""

    start: TensorVariable | None = None
    end: TensorVariable | None = None
    #: The entries of the state for each component: its value, then any hidden derivatives.
    _order = 1
    #: Whether a difference in the last bit can grow into another path.
    _chaotic: ClassVar[bool] = False
    #: Whether the path goes on after its last node, and whether it can in steps of any width.
    _forecasts: ClassVar[bool] = False
    _exact_on_any_grid: ClassVar[bool] = False

    @abstractmethod
    def _shaping_arguments(self) -> list[TensorVariable | None]:
        """The arguments whose shape is that of a state. Never sigma: that would hide mistakes."""

    @abstractmethod
    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        """The start and the transition over one cell."""

    def _between(self, arguments: Arguments, cell: Cell) -> Values:
        """The state at a time inside a cell: by default, on a standard Brownian bridge."""
        return brownian_bridge(cell, values(np.eye(arguments.size)), Chart.plain(arguments.size))

    def _roughness(self, arguments: Arguments) -> Roughness | None:
        """How the process looks on fine scales, if that is like Brownian motion."""
        return None

    def _functions(self) -> list[Callable[..., Any]]:
        """The user's functions of ``(x, t)``."""
        return []

    def _declare_drivers(self, name: str, axes: Axes) -> tuple[TensorVariable, ...]:
        """Declare the paths that this one needs beside it."""
        return ()

    def _pins_are_data(self, pins: Pins, grid: Grid) -> bool:
        """False if the pins are part of the process's own normalised law."""
        return True

    def _has_exact_bridges(self, pins: Pins) -> bool:
        """Whether steps guided towards the next pin have the conditional law itself."""
        return False

    def prior(
        self,
        name: str,
        grid: Grid,
        dims: Dims = None,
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
        start = () if self.start is None else shape_of(self.start)
        axes = declare_axes(pm.modelcontext(None), name, grid, self._own_shape(grid), start, dims)
        return self._declare(name, axes, through).path

    def conditional(
        self,
        name: str,
        times: Any,
        groups: Any = None,
        dims: Dims = None,
        path: TensorVariable | str | None = None,
    ) -> TensorVariable:
        """Declare the same path at new times, for `pymc.sample_posterior_predictive`.

        Between nodes it follows the process's bridges. After the last node it continues, together
        with its hidden derivatives and the paths that drive it. Its law at one time does not
        depend on which others are asked for. The result must hold the path: if the `var_names`
        of ``ps.sample`` left out anything that the forecast needs, drawing it is an error.

        Parameters
        ----------
        name : str
            The name of the new variable. Its fresh noise becomes ``<name>_noise``.
        times : array_like
            Numbers or dates, as the grid's are, in any order and with any repeats.
        groups : array_like, optional
            The group of each time, or one label for all. By default every group gets every time.
        dims : str, optional
            The dimension of the new times, by default ``<name>_time``.
        path : TensorVariable or str, optional
            Which path to continue, if this process has several in the model.

        Returns
        -------
        TensorVariable
            Axes ``([group,] time[, state])``, with the times in the caller's order.

        Examples
        --------
        >>> level = ps.BrownianMotion()
        >>> with pm.Model():
        ...     x = level.prior("x", ps.Grid(1900, 1970, 70))
        ...     future = level.conditional("future", [1980, 1990])
        >>> future.type.shape
        (2,)
        """
        model = pm.modelcontext(None)
        declared = find_declared(self, model, path)
        return declare_conditional(model, declared, name, times, groups, dims)

    def _own_shape(self, grid: Grid) -> Shape:
        return state_shape([x for x in self._shaping_arguments() if x is not None], grid)

    def _declare(self, name: str, axes: Axes, through: tuple[Any, ...] | None = None) -> Declared:
        grid, shape, _ = axes
        drivers = self._declare_drivers(name, axes)
        arguments = Arguments(Inputs(grid, self._chaotic), shape, drivers)
        pins = with_end(read_through(through, grid, shape), self.end, grid, shape)
        start = None if self.start is None else self._first_state(name, axes, arguments, pins)
        dynamics = self._dynamics(arguments, start, pins)
        recursion, blocks = assemble(arguments.inputs, dynamics, pins, arguments.conditions)
        if foreign := foreign_draws(blocks, pm.modelcontext(None)):
            raise ValueError(
                f"{name!r} depends on {foreign[0]}, which is not a variable of this model. Give it "
                "a name inside the model, as in pm.HalfNormal('s'). Only start may be a .dist()."
            )
        law = Law(recursion, grid, shape + (self._order,) * (self._order > 1))
        if not recursion.noises:
            state = law.solve(None, blocks)[0]
        else:
            state = path_variable(law, blocks, type(self).__name__, self._refusal(name, pins, grid))
        path, named = self._register(name, axes, state, random=recursion.noises > 0)
        path.tag.declared = state.tag.declared = Declared(self, axes, path, named, drivers)
        return path.tag.declared

    def _first_state(self, name: str, axes: Axes, arguments: Arguments, pins: Pins) -> Values:
        return arguments.vector(declare_start(self.start, name, *axes, pins), "start")

    def _refusal(self, name: str, pins: Pins, grid: Grid) -> str | None:
        later = pins.rows % (grid.n + 1) > 0
        # The guided steps do not tell a start that is drawn before them about the pins.
        unsettled = is_distribution(self.start) and np.sum(~later) < len(grid.lengths)
        informed = unsettled and self._pins_are_data(pins, grid)
        if not later.any() or (self._has_exact_bridges(pins) and not informed):
            return None
        return (
            f"{name!r} is conditioned on exact values, and its law has no direct draws. Sample it "
            "with ps.sample() in a model without a likelihood, or leave out end= and through=."
        )

    def _register(
        self, name: str, axes: Axes, state: TensorVariable, random: bool
    ) -> tuple[TensorVariable, TensorVariable]:
        """Name the state in the model, and return the path and the state."""
        model, dims = pm.modelcontext(None), axes.grid.dims + axes.dims
        state_name, state_dims = name, dims
        if self._order > 1:
            state_name, state_dims = f"{name}_state", (*dims, model.name_for(f"{name}_derivative"))
            model.add_coord(state_dims[-1], np.arange(self._order))
        if random:
            state = model.register_rv(state, state_name, dims=state_dims)
            state.str_repr = MethodType(partial(str_for_dist, include_params=False), state)
        else:
            state = pm.Deterministic(state_name, state, dims=state_dims)
        path = pm.Deterministic(name, state[..., 0], dims=dims) if self._order > 1 else state
        return path, state
