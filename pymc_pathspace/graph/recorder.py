"""Compute the variables that a result holds from a chain's snapshot, without Python."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.graph.solve import Solve
from pymc_pathspace.numerics.kernel import Sink
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Target


class SnapshotRecorder:
    """Some variables of a model whose posterior moves them all. Paths are not solved again."""

    def __init__(
        self, model: Any, posterior: Posterior, variables: Sequence[TensorVariable], mode: Any
    ) -> None:
        graphs = [graph.copy() for graph in model.replace_rvs_by_values(variables)]
        inputs: dict[Any, Variable] = {}
        known: dict[Variable, Variable] = {}

        def table(key: Any) -> Any:
            return inputs.setdefault(key, pt.matrix(dtype="float64"))

        for value in model.value_vars:
            if value.name in posterior.noises:
                i, columns = posterior.noises[value.name]
                entries = table((i, "noise"))[:, columns].reshape(value.type.shape)
            else:
                entries = inputs[value.name] = pt.tensor(dtype="float64", shape=value.type.shape)
            known[value] = value.type.filter_variable(entries.astype(value.type.dtype))
        for x in ancestors(graphs):
            if x.owner and isinstance(x.owner.op, Solve):
                for path, i, columns in posterior.paths:
                    # One law may be solved for other parameters too, as in a counterfactual.
                    if equal_computations([x], [path]):
                        known[x] = table((i, "path"))[:, columns].reshape(x.type.shape)
        graphs = graph_replace(graphs, known, strict=False)
        outputs = {variable.name: graph for variable, graph in zip(variables, graphs, strict=True)}
        with model:
            self.function = NativeFunction(inputs, outputs, mode)
        self.function.compile()

    def sink(self, target: Target, snapshot: Array, draws: Mapping[str, Any]) -> Sink:
        """What writes the variables at a snapshot to successive rows of some arrays."""
        self._arguments: dict[Any, Any] = target.named(target.theta_of(snapshot))
        for name, parts in (("noise", target.noises_of), ("path", target.paths_of)):
            self._arguments.update(((i, name), x) for i, x in enumerate(parts(snapshot)))
        self._binding = self.function.bind(self._arguments, {k: x[:1] for k, x in draws.items()})
        strides = np.zeros_like(self._binding.table)
        strides[len(strides) - 2 * len(draws) :: 2] = [x[:1].nbytes for x in draws.values()]
        return Sink(self._binding.address, self._binding.table, strides)

    def explain_failure(self) -> None:
        """Raise what made the last sink fail."""
        self.function.explain_failure(self._arguments)
