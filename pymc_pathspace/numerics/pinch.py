"""Scale the parameters that a datum holds, with no noise between them, by that datum's noise.

An unknown start that is seen at the first node is known to within the data's noise. If that may be
nearly zero, the two make a funnel, and no gains reach it. So the position holds other parameters
than the model's. Their residual t at such a datum becomes ``mean / R + (t - mean) / sqrt(R)``,
where R is the factor by which the datum's present weight has raised the precision of t.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import Binding, argument, evaluate_inner, wrapped
from pymc_pathspace.numerics.frame import add_multiple, inner
from pymc_pathspace.numerics.recursion import Array


class Pinch(NamedTuple):
    """A row for each datum. Each matrix acts on the parameters, less their `centre`."""

    centre: Array
    #: The slopes of the residual and of the log weight; and the change that moves only the first.
    slopes: Array
    growths: Array
    moves: Array
    #: At the centre: the residual, and the datum's share of its precision.
    means: Array
    shares: Array

    def undone(self, thetas: Array) -> Array:
        """The parameters in the position, for the model's own."""
        offsets = thetas - self.centre
        factors = 1 + self.shares * np.expm1(offsets @ self.growths.T)
        residuals = self.means + offsets @ self.slopes.T
        before = self.means + (residuals - self.means / factors) * np.sqrt(factors)
        return thetas + (before - residuals) @ self.moves

    def around(self, model: Binding, theta: Array, gradient: Array, energy: Array) -> Binding:
        """An evaluation that first turns theta into the model's own, in place."""
        arrays = [*map(np.ascontiguousarray, self), theta, gradient, energy]
        return wrapped(_evaluate, model, [*arrays, np.zeros(3 * len(self.means) + len(theta))])


def _evaluate(table: Any) -> int:
    centre, means, shares = argument(table, 0), argument(table, 4), argument(table, 5)
    slopes, growths, moves = argument(table, 1), argument(table, 2), argument(table, 3)
    theta, gradient, room = argument(table, 6), argument(table, 7), argument(table, 9)
    count, size, log_jacobian = len(means), len(theta), 0.0
    factors, deviations, pulls = room[:count], room[count : 2 * count], room[2 * count : 3 * count]
    offsets = room[3 * count :]
    for i in range(size):
        offsets[i] = theta[i] - centre[i]
    for k in range(count):
        factors[k] = 1 + shares[k] * math.expm1(inner(offsets, growths[k * size :]))
        deviations[k] = inner(offsets, slopes[k * size :])
        change = means[k] * (1 / factors[k] - 1) + deviations[k] * (factors[k] ** -0.5 - 1)
        add_multiple(theta, change, moves[k * size :])
        log_jacobian -= 0.5 * math.log(factors[k])
    done = evaluate_inner(table)
    argument(table, 8)[0] -= log_jacobian
    for k in range(count):
        pulls[k] = inner(gradient, moves[k * size :])
    for k in range(count):
        R = factors[k]
        in_factor = 0.5 / R - pulls[k] * (means[k] / R**2 + 0.5 * deviations[k] / R**1.5)
        add_multiple(gradient, pulls[k] * (R**-0.5 - 1), slopes[k * size :])
        add_multiple(gradient, in_factor * (R - 1 + shares[k]), growths[k * size :])
    return done
