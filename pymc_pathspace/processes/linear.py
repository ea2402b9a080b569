"""What Gaussian processes with an exact transition over any gap have in common."""

from abc import abstractmethod

from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.symbolic.expression import Values, reads
from pymc_pathspace.numerics.transition import Transition
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.assembly import Dynamics
from pymc_pathspace.processes.bridges import Cell, Exact, exact_bridge
from pymc_pathspace.processes.pins import Pins
from pymc_pathspace.processes.process import Process


class LinearProcess(Process):
    """The solution of a linear equation. Its steps, pins and bridges come from one transition."""

    _forecasts = _exact_on_any_grid = True

    @abstractmethod
    def _transitions(self, arguments: Arguments) -> tuple[Transition | None, Exact]:
        """The stationary law, for a process without a start, and the transition over a gap."""

    def _has_exact_bridges(self, pins: Pins) -> bool:
        # Only a whole state screens off the pins after it.
        return self._order == 1 and bool(pins.known.all())

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        stationary, exact = self._transitions(arguments)
        step = exact(reads(STATE, arguments.size * self._order), arguments.inputs.width)
        return Dynamics(stationary or Transition.of(start), step, exact=exact)

    def _between(self, arguments: Arguments, cell: Cell) -> Values:
        return exact_bridge(cell, self._transitions(arguments)[1])
