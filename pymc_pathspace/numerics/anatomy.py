"""The parts of a step that feedback acts on: its drift, and the level of its noise."""

from typing import Any, NamedTuple

import numpy as np

from pymc_pathspace.numerics.recursion import (
    NOISE,
    STATE,
    Step,
)
from pymc_pathspace.numerics.symbolic.calculus import jacobian, pullback
from pymc_pathspace.numerics.symbolic.expression import (
    Expression,
    Value,
    Values,
    apply,
    read,
    reads,
    select,
    slots,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.transition import Transition, Triangular, dot, times


def depends_on(buffer: int, *outputs: Value) -> bool:
    """Whether any of the outputs reads a buffer."""
    return any(slot.buffer == buffer for slot in slots(outputs))


def expansion(step: Step, variables: list[Any]) -> tuple[Values, Values]:
    """The gradient of a step's energy in its state and noise, and a curvature that is positive."""
    curvature = values(np.zeros((len(variables), len(variables))))
    for row in jacobian(step.residual, variables):  # Gauss-Newton
        (used,) = np.nonzero(row != 0)
        curvature[np.ix_(used, used)] += np.outer(row[used], row[used])
    bends = np.diagonal(jacobian(list(pullback([step.potential], [1.0], variables)), variables))
    curvature[np.diag_indices(len(bends))] += [select(apply("<", 0, x), x, 0.0) for x in bends]
    noise = [x for x in variables if x.tag.buffer == NOISE]
    return pullback([0.5 * dot(noise, noise) - step.log_weight], [1.0], variables), curvature


def noise_level(x: Value) -> Value:
    """What is left of a noise coefficient without the factors and terms that hold the state."""
    if not isinstance(x, Expression) or not (depends_on(STATE, x) or depends_on(NOISE, x)):
        return x
    parts = [noise_level(arg) for arg in x.args] if x.op in ("mul", "add") else [1.0]
    if x.op == "mul":
        return parts[0] * parts[1]
    return next((part for part, arg in zip(parts, x.args, strict=False) if part is arg), parts[0])


def with_noise_last(step: Step, xi: Values) -> list[Value] | None:
    """A linear step, arranged for noise that is known late. A bridge forgets its round-off."""
    slopes = jacobian(step.state, [read(STATE, 0), read(NOISE, 0)]).ravel()
    if depends_on(STATE, *slopes) or depends_on(NOISE, *slopes):
        return None
    return list(with_buffer(step.state, NOISE, [0.0]) + slopes[1] * xi)


class Drift(NamedTuple):
    """Some components of a step, as many as its noises: their mean change, and their root."""

    components: list[int]
    change: Values
    root: Values
    #: Whether they are exactly their mean plus the root times the noise.
    additive: bool

    @classmethod
    def of(cls, step: Step, noises: int) -> Drift | None:
        """Those of a step, if their drift is not linear and the noise can undo it."""
        z, xi, zero = reads(STATE, len(step.state)), list(reads(NOISE, noises)), np.zeros(noises)
        root = jacobian(step.state, xi)
        curved = np.array([depends_on(NOISE, *row) for row in root])
        if step.log_weight != 0 or (len(z) == 1 and curved.any()):
            return None
        mean = with_buffer(step.state, NOISE, zero)
        root = with_buffer(root.ravel(), NOISE, zero).reshape(root.shape)
        # Noise reaches some components only through the drift, and too weakly to steer them.
        direct = [i for i, row in enumerate(root) if any(x != 0 for x in row)]
        direct.sort(key=lambda i: all(depends_on(STATE, x) for x in root[i] if x != 0))
        own = sorted(Transition(mean, root, tuple(direct)).independent())
        if len(own) < noises or not depends_on(STATE, *jacobian(list(mean[own]), list(z)).ravel()):
            return None
        return cls(own, (mean - z)[own], root[own], not curved[own].any())

    def noise_for(self, change: Values) -> Values:
        """The noise that adds this to the components."""
        factor = Triangular.of(self.root)
        return times(factor.basis.T, factor.solve(change))
