"""Ordinary differential equations, with or without model error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.schemes import DETERMINISTIC_SCHEMES, Equation
from pymc_pathspace.numerics.symbolic.expression import Values, reads, values
from pymc_pathspace.numerics.transition import Chart, Transition
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.assembly import Dynamics
from pymc_pathspace.processes.axes import Axes
from pymc_pathspace.processes.bridges import Cell
from pymc_pathspace.processes.given import as_argument, check_drift, check_scheme
from pymc_pathspace.processes.pins import Pins
from pymc_pathspace.processes.process import Process


class ODE(Process):
    """``dx/dt = drift(x, t) + v(t)``, with v the model error.

    Parameters
    ----------
    drift : callable
        A PyTensor function of one state and a time. It may close over model variables.
    start : tensor_like or distribution
        The state at the first node. Its shape is the shape of a state.
    forcing : Process, optional
        The law of v, which becomes the path ``<name>_forcing`` and is linear between the nodes.
        A scalar process is copied, independently, to each component. For white model error, use
        `Diffusion`.
    scheme : {"rk4", "euler"}
        The classical Runge-Kutta method, of order 4, or Euler's, of order 1.

    Examples
    --------
    >>> with pm.Model():
    ...     start = pm.Normal.dist([1.5, -1.5, 25], 1)
    ...     error = ps.OrnsteinUhlenbeck(rate=2, sigma=10)
    ...     x = ps.ODE(ps.lorenz63(), start, forcing=error).prior("x", ps.Grid(0, 1, 100))
    >>> x.type.shape
    (101, 3)
    """

    _chaotic = _forecasts = True
    start: TensorVariable

    def __init__(
        self,
        drift: Callable[..., Any],
        start: Any,
        forcing: Process | None = None,
        scheme: str = "rk4",
    ) -> None:
        if not isinstance(forcing, Process | None):
            raise TypeError(
                "forcing must be a process, such as OrnsteinUhlenbeck(rate, sigma). A known "
                "function of time, or a path read by grid.at(v, t), belongs in the drift."
            )
        self.drift, self.start = check_drift(drift), as_argument(start, "start")
        self.forcing = forcing
        self.scheme = check_scheme(scheme, DETERMINISTIC_SCHEMES)

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.start]

    def _functions(self) -> list[Callable[..., Any]]:
        return [self.drift]

    def _declare_drivers(self, name: str, axes: Axes) -> tuple[TensorVariable, ...]:
        if self.forcing is None:
            return ()
        return (self.forcing._declare(f"{name}_forcing", axes).path,)

    def _step(self, arguments: Arguments, state: Values) -> Transition:
        drift, inputs = arguments.drift(self.drift), arguments.inputs

        def slope(x: Values, fraction: float) -> Values:
            result = drift(x, fraction)
            for v in arguments.drivers:
                result = result + inputs.driver(v.tag.declared.axes.grid, v, fraction).ravel()
            return result

        def no_noise(x: Values, fraction: float) -> Values:
            return values(np.zeros((len(x), 0)))

        equation = Equation(slope, no_noise, Chart.plain(arguments.size))
        return DETERMINISTIC_SCHEMES[self.scheme].step(equation, state, inputs.width)

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        return Dynamics(Transition.of(start), self._step(arguments, reads(STATE, arguments.size)))

    def _between(self, arguments: Arguments, cell: Cell) -> Values:
        """One shorter step from the node before."""
        return self._step(arguments, cell.left).mean
