"""Brownian motion and the Brownian bridge."""

from typing import Any

from pytensor.tensor import TensorVariable

from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.symbolic.expression import Values, apply, reads
from pymc_pathspace.numerics.transition import Chart, Transition, Triangular
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.assembly import Dynamics
from pymc_pathspace.processes.bridges import Cell, brownian_bridge
from pymc_pathspace.processes.given import as_argument, as_positive
from pymc_pathspace.processes.pins import Pins
from pymc_pathspace.processes.process import Process, Roughness


class BrownianMotion(Process):
    """``dX = drift dt + sigma dW``, exact on any grid.

    Parameters
    ----------
    sigma : tensor_like, default 1
        A scalar, one entry for each component, or a matrix for correlated noise.
    start : tensor_like or distribution, default 0
        The value at the first node.
    drift : tensor_like, default 0
        The mean change in one unit of time.

    Examples
    --------
    >>> grid = ps.Grid.from_times([1871, 1872, 1875])
    >>> with pm.Model():
    ...     sigma = pm.HalfNormal("sigma", 50)
    ...     level = ps.BrownianMotion(sigma, start=pm.Normal.dist(1000, 300)).prior("level", grid)
    >>> level.type.shape
    (3,)
    """

    _forecasts = _exact_on_any_grid = True

    def __init__(self, sigma: Any = 1, start: Any = 0, drift: Any = 0) -> None:
        self.sigma = as_positive(sigma, "sigma", zero_allowed=True)
        self.start = as_argument(start, "start")
        self.drift = as_argument(drift, "drift")

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.start, self.drift, self.end]

    def _has_exact_bridges(self, pins: Pins) -> bool:
        return bool(pins.known.all())

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        h, state = arguments.inputs.width, reads(STATE, arguments.size)
        mean = state + h * arguments.vector(self.drift, "drift")
        root = apply("sqrt", h) * arguments.noise(self.sigma)
        return Dynamics(Transition.of(start), Transition.of(mean, root))

    def _between(self, arguments: Arguments, cell: Cell) -> Values:
        return brownian_bridge(cell, arguments.noise(self.sigma), Chart.plain(arguments.size))

    def _roughness(self, arguments: Arguments) -> Roughness:
        return Roughness(arguments.noise(self.sigma))


class BrownianBridge(BrownianMotion):
    """Brownian motion given its value at the last node, exact on any grid.

    This is a normalised law: unlike ``Diffusion(end=...)``, the end says nothing about sigma.

    Parameters
    ----------
    sigma : tensor_like, default 1
        A scalar, one entry for each component, or a matrix for correlated noise.
    start : tensor_like or distribution, default 0
        The value at the first node.
    end : tensor_like, default 0
        The value at the last node.
    """

    end: TensorVariable

    def __init__(self, sigma: Any = 1, start: Any = 0, end: Any = 0) -> None:
        super().__init__(sigma, start)
        self.end = as_argument(end, "end")

    def _pins_are_data(self, pins: Pins, grid: Grid) -> bool:
        return len(pins.rows) > len(grid.lengths)

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        dynamics, inputs = super()._dynamics(arguments, start, pins), arguments.inputs
        if not self._pins_are_data(pins, inputs.grid):
            return dynamics._replace(weighted=False)
        # Other pins are data. Their density is that of all the pins over that of the end.
        span = inputs.indexed(inputs.grid.steps.sum(axis=-1).reshape(-1), inputs.group_of_row)
        factor = Triangular.of(apply("sqrt", span.item()) * arguments.noise(self.sigma))
        change = factor.solve(arguments.vector(self.end, "end") - start)
        return dynamics._replace(log_constant=-factor.log_density(change))
