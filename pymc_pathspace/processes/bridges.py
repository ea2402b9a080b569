"""The law of a path inside one cell, given its states at both ends."""

from collections.abc import Callable, Mapping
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


def flooded(cell: Cell, rates: Mapping[int, Value], chart: Chart) -> Cell:
    """The cell in which some components also rise steadily. Their ratio to that is bridged."""
    latest, right, now = cell.latest.copy(), cell.right.copy(), cell.width - cell.remaining
    for i, rate in rates.items():
        low, times_in_cell = chart.lower[i], (now - cell.elapsed, now, cell.width)
        before, here, after = (cell.left[i] - low + rate * t for t in times_in_cell)
        latest[i] = low + (latest[i] - low) * (here / before)
        right[i] = low + (right[i] - low) * (here / after)
    return cell._replace(latest=latest, right=right)


def exact_bridge(cell: Cell, exact: Exact) -> Values:
    """The state on the bridge of a Gaussian process."""
    free = exact(cell.latest, cell.elapsed)
    pin = Pin(free.independent(), cell.right)
    plain = Chart.plain(len(cell.right))
    return values(conditioned_step(free, plain, pin, lambda z: exact(z, cell.remaining)).state)
