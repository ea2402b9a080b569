"""What the other components of a path mean for one, so that it can be guided as a scalar.

They stay at the mode. But they would give way if the one moved, and the smoother knows by how much:
its gains imply a quadratic energy to come. Whatever part of that the one's own steps and data do
not explain is a message from the others, which acts as more data.
"""

from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.guide import Guided
from pymc_pathspace.numerics.recursion import Array


class Surroundings(NamedTuple):
    """By row, around the mode of one component."""

    #: The gradient and the curvature of the message.
    gradient: Array
    curvature: Array
    #: By how much the smoother's gain on the component exceeds that of the scalar problem.
    excess: Array


def _following(x: Array) -> Array:
    return np.append(x[1:], 0.0)


def surroundings(smoother: Smoother, mode: Mode) -> dict[Guided, Surroundings] | None:
    """Those of each guided component of a target's one stack, unless the mode is not finite."""
    target, (gains,) = smoother.target, mode.steering.gains
    if gains is None or (expansion := smoother.expansion(mode.snapshot, 0)) is None:
        return None
    feedback, (linear, data), found = target.stacks[0].feedback, expansion, {}
    (xi,), states = target.noises_of(mode.snapshot), feedback.recursion.states
    for i, j in feedback.guides:
        F, G = linear.jacobian[:, i, i], linear.jacobian[:, i, states + j]
        K, S = (
            gains[:, feedback.gain_columns][:, j * states + i],
            gains[:, feedback.diagonal_columns[j]],
        )
        inverse = np.divide(1, G, out=np.zeros_like(G), where=G != 0)
        p, P = -xi[:, j] * inverse, (S**-2 - 1) * inverse**2
        gradient = p - _following(F * p) - data.gradient[:, i]
        curvature = P - _following((F * S) ** 2 * P)
        curvature[data.rows] -= data.curvature[:, i, i]
        excess = K + G * P * F * S**2
        found[Guided(i, j)] = Surroundings(gradient * (G != 0), curvature * (G != 0), excess)
    return found
