"""Steer a path by a cheaper step than its scheme's, and find the scheme's noise afterwards.

The midpoint scheme calls the drift four times, and the next row would wait for all of them. So
feedback acts on the noise of a rough step, which calls it once at most. Given the states, the
scheme's own noise follows for many rows at once, and the ratio of the two roots joins the Jacobian.
The law stays the scheme's.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.anatomy import depends_on
from pymc_pathspace.numerics.recursion import NEXT, NOISE, STATE, Step
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Value,
    Values,
    apply,
    divide,
    reads,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.transition import Triangular, dot, standardise, times


class Shortcut(NamedTuple):
    """A rough step, and the way between its noise and that of the true one."""

    step: Step
    #: The rough noise that gives the same state, as a function of the true noise.
    rough_noise: Values
    #: The true noise, as a function of the `NEXT` state.
    true_noise: Values
    #: The log Jacobian from the rough noise to the true.
    log_ratio: Value
    #: Whether it is a bridge in every component, and so linear in the state and stable.
    is_bridge: bool

    @classmethod
    def of(cls, step: Step, noises: int) -> Shortcut | None:
        """That of a step, if its state determines its noise and the rough noise is additive.

        Any states without noise must be as the rough step has them.
        """
        if not step.rough:
            return None
        z, state = reads(STATE, len(step.state)), values(step.state)
        rough = with_buffer(step.rough, NEXT, z)
        own = [i for i, x in enumerate(state) if depends_on(NOISE, x) or x != rough[i]]
        after = reads(NEXT, len(state))[own]
        if len(own) != noises or step.coordinates != tuple(after):
            return None
        root = jacobian(step.rough, list(reads(NOISE, noises))).ravel()
        if depends_on(STATE, *root) or depends_on(NEXT, *root):
            return None
        solved = (
            standardise(rough[own], state[own], noises),
            standardise(step.gaussian, after, noises),
        )
        rough_noise, true_noise = (times(factor.basis.T, x) for factor, x in solved)
        ratios = map(divide, *(np.diagonal(factor.lower) for factor, _ in solved), strict=True)
        log_ratio = apply("log", apply("fabs", math.prod(ratios)))
        linear = not depends_on(STATE, *jacobian(list(rough[own]), list(z)).ravel())
        is_bridge = linear and set(step.rough).isdisjoint(step.gaussian)
        return cls(Step(tuple(rough)), rough_noise, true_noise, log_ratio, is_bridge)

    def recovered(self, state: Values) -> tuple[Values, Value]:
        """The true noise and the log Jacobian, for a step to this state."""
        *noise, log_ratio = with_buffer([*self.true_noise, self.log_ratio], NEXT, state)
        return values(noise), log_ratio

    def gains(self, centre: Values, gain: Values, scale: Values) -> tuple[Values, Values, Values]:
        """The a, K and S for the rough noise, to first order at the state and the true noise."""
        z, xi = reads(STATE, gain.shape[1]), reads(NOISE, len(centre))
        by_state, by_noise = (jacobian(list(self.rough_noise), list(x)) for x in (z, xi))
        lower = Triangular.of((by_noise @ scale)[::-1]).lower
        signs = [1 - 2 * apply("<", x, 0) for x in np.diagonal(lower)]
        offset = self.rough_noise - by_state @ z + by_noise @ (centre - xi)
        return offset, by_state + by_noise @ gain, (lower * signs)[::-1, ::-1]


def steered(
    step: Step, shortcut: Shortcut | None, state: Values, xi: Values, log_jacobian: Value
) -> Step:
    """A step from eta, given its state, and the noise on which gains act with its log Jacobian."""
    if shortcut:
        xi, log_ratio = shortcut.recovered(state)
        log_jacobian += log_ratio
    (weight,) = with_buffer([step.log_weight], NOISE, xi)
    weight = weight - 0.5 * dot(xi, xi) + log_jacobian
    return Step(tuple(state), weight, record=tuple(xi), log_jacobian=log_jacobian)
