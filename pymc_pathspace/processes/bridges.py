"""The law of a path inside one cell, given its states at both ends."""

from collections.abc import Callable
from typing import NamedTuple

from pymc_pathspace.numerics.recursion import NOISE
from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply, reads, values
from pymc_pathspace.numerics.transition import Chart, Pin, Transition, conditioned_step, times

#: The exact transition of a Gaussian process, from a state over a gap.
type Exact = Callable[[Values, Value], Transition]


class Cell(NamedTuple):
    """What is known on reaching a new time inside a cell."""

    left: Values
    right: Values
    #: The state at the new time before this one, or `left` for the first in the cell.
    latest: Values
    #: The time since `latest`, and the time until `right`.
    elapsed: Value
    remaining: Value
    width: Value


def brownian_bridge(cell: Cell, sigma: Values, chart: Chart) -> Values:
    """The state on a bridge that is Brownian, with noise `sigma`, in the chart's coordinates."""
    share = cell.elapsed / (cell.elapsed + cell.remaining)
    latest, right = chart.coordinates(cell.latest), chart.coordinates(cell.right)
    noise = times(sigma, reads(NOISE, sigma.shape[1])) * apply("sqrt", share * cell.remaining)
    return chart.state(latest + share * (right - latest) + noise)


def exact_bridge(cell: Cell, exact: Exact) -> Values:
    """The state on the bridge of a Gaussian process."""
    free = exact(cell.latest, cell.elapsed)
    pin = Pin(free.independent(), cell.right)
    plain = Chart.plain(len(cell.right))
    return values(conditioned_step(free, plain, pin, lambda z: exact(z, cell.remaining)).state)
