"""The potential F of an SPDE: as a weight on steps, as a NumPy function, and from a drift."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import is_random, shape_of
from pymc_pathspace.graph.tracing import TracedFunction
from pymc_pathspace.grid.quadrature import rule_points
from pymc_pathspace.numerics.recursion import STATE, Array, Step
from pymc_pathspace.numerics.symbolic.expression import Value, reads, total, values, with_buffer
from pymc_pathspace.numerics.transfer import CellMean
from pymc_pathspace.processes.arguments import Arguments, Shape

type Function = Callable[[TensorVariable], Any]

_PROBES = 8


class Potential:
    """F for states of one shape, with the rule that integrates it over a cell."""

    def __init__(self, function: Function, shape: Shape, rule: str) -> None:
        self.rule = rule
        try:
            self.traced = TracedFunction(lambda x, t: function(x), shape, "potential")
        except TypeError as error:
            raise TypeError(
                f"the potential failed on a symbolic state of shape {shape}: {error.__cause__}\n"
                "It takes the state alone and is written in PyTensor: lambda u: 2 * pt.cos(3 * u)."
            ) from error.__cause__
        if found := shape_of(self.traced.result):
            raise ValueError(
                f"the potential must give one number for a state, but gives the shape {found}. "
                "Sum over the components."
            )

    def weigher(self, arguments: Arguments) -> Callable[[Step, bool], Step]:
        """The function that adds the integral of F to the log weight of a step."""
        inputs, before = arguments.inputs, reads(STATE, arguments.size)
        at_before, h = self.traced(inputs, before, 0.0).item(), inputs.width
        # Giving each node its whole trapezoid weight at once evaluates F once a row.
        share = inputs.per_row((inputs.widths + np.append(0, inputs.widths[:-1])) / 2).item()

        def F(state: Any) -> Value:
            return with_buffer([at_before], STATE, state).item()

        def weigh(step: Step, final: bool) -> Step:
            after = values(step.state)
            if self.rule == "trapezoid":
                weight = share * at_before + (0.5 * h * F(after) if final else 0.0)
            else:
                points = zip(*rule_points(self.rule), strict=True)
                weight = h * total(F(before + (after - before) * s) * w for s, w in points)
            return step._replace(log_weight=step.log_weight + weight, potential=-share * at_before)

        return weigh

    def cell_mean(self) -> CellMean:
        """The rule's mean of F between two arrays of scalar states."""
        states = pt.tensor(dtype="float64", shape=(None, *self.traced.x.type.shape))
        graph = vectorize_graph(self.traced.result, {self.traced.x: states})
        function = pytensor.function([states], graph, mode="FAST_COMPILE", on_unused_input="ignore")

        def F(x: Array) -> Array:
            found = function(x.reshape(-1, *states.type.shape[1:]))
            return np.broadcast_to(found, x.size).reshape(x.shape)

        points = list(zip(*rule_points(self.rule), strict=True))
        return lambda a, b: np.sum([w * F(a + s * (b - a)) for s, w in points], axis=0)


def girsanov_potential(drift: Callable[..., Any], shape: Shape) -> Function:
    """``F = -(|g|^2 + div g) / 2``, which needs a drift g(x, t) that is a gradient in x alone."""
    traced = TracedFunction(drift, shape, "drift")
    x, g = traced.x, traced.result.astype("float64")
    if shape_of(g) != shape:
        raise ValueError(f"the drift gives the shape {shape_of(g)}, but a state has {shape}.")
    if traced.t in ancestors([g]):
        raise ValueError("the SPDE's drift must not depend on the time. Use Diffusion(end=...).")
    entries = [g[i] for i in range(shape[0])] if shape else [g]
    slopes = [pt.grad(entry, x, disconnected_inputs="ignore") for entry in entries]
    if shape and not is_random(g):
        _check_symmetric(x, pt.stack(slopes))
    divergence = sum(slope[i] for i, slope in enumerate(slopes)) if shape else slopes[0]
    F = -(sum(entry**2 for entry in entries) + divergence) / 2
    return lambda u: graph_replace(F, {x: u}, strict=False)


def _check_symmetric(x: TensorVariable, jacobian: TensorVariable) -> None:
    function = pytensor.function([x], jacobian, mode="FAST_COMPILE", on_unused_input="ignore")
    for probe in np.random.default_rng(0).standard_normal((_PROBES, *x.type.shape)):
        J = function(probe)
        if not np.allclose(J, J.T, rtol=1e-7, atol=1e-10, equal_nan=True):
            raise ValueError(
                f"the drift is not a gradient: its Jacobian at {probe.round(2)} is not symmetric, "
                "so no potential gives the conditioned diffusion. Use Diffusion(end=...)."
            )
