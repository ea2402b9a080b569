"""A form of a case as functions of one unconstrained vector, which is what the peers take."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection
from pymc.pytensorf import join_nonshared_inputs
from pytensor.tensor import TensorVariable

from benchmarks.case import Case, Draws
from benchmarks.datasets import Array


class Flat:
    """The graphs of one form.

    Attributes
    ----------
    position : TensorVariable
        The vector of all free variables.
    log_density : TensorVariable
        Against Lebesgue's measure.
    log_weight : TensorVariable
        The log density against the prior, which in a whitened form is N(0, I).
    monitored : dict of TensorVariable
        The variables of the case.
    """

    def __init__(self, case: Case, form: str) -> None:
        model = case.peers[form]()
        point = model.initial_point(0)
        shown = model.replace_rvs_by_values([model[name] for name in case.variables])
        graphs, self.position = join_nonshared_inputs(
            point, [model.logp(), model.datalogp, *shown], model.value_vars
        )
        self.log_density, self.log_weight, *shown = graphs
        self.monitored = dict(zip(case.variables, shown, strict=True))
        self.centre = DictToArrayBijection.map({v.name: point[v.name] for v in model.value_vars})[0]
        self._jitter = float(case.jitter)

    def start(self, seed: int) -> Array:
        """Return the initial point, scattered as nutpie scatters it."""
        scatter = np.random.default_rng(seed).uniform(-1, 1, self.centre.size)
        return self.centre + self._jitter * scatter

    def compile(self, outputs: TensorVariable | Sequence[TensorVariable]) -> Callable[[Array], Any]:
        """Return a numba function of the position, which does not check its input."""
        return pm.compile([self.position], outputs, mode="NUMBA", trust_input=True)

    def recorder(self) -> Callable[[Sequence[Array]], Draws]:
        """Return a function from some positions to the monitored variables."""
        evaluate = self.compile(list(self.monitored.values()))

        def record(positions: Sequence[Array]) -> Draws:
            columns = zip(*map(evaluate, positions), strict=True)
            return dict(zip(self.monitored, map(np.array, columns), strict=True))

        return record

    def potential(self) -> list[TensorVariable]:
        """Return the gradient and the value of minus the log weight."""
        return [pt.grad(-self.log_weight, self.position), -self.log_weight]
