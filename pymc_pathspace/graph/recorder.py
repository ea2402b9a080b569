"""Compute the variables that a result holds from a chain's snapshot, without Python."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace, graph_replace, rewrite_graph
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.graph.solve import Solve
from pymc_pathspace.numerics.moves import Sink
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Target


def _is_same(x: Variable, path: Variable) -> bool:
    """Whether two paths are equal, although PyMC writes -a or a / b otherwise in a density."""
    if x.owner.op != path.owner.op:
        return False
    if equal_computations([x], [path]):
        return True
    first, second = rewrite_graph(clone_replace([x, path]))
    return equal_computations([first], [second])


class SnapshotRecorder:
    """Some variables of a model whose posterior moves them all. Paths are not solved again."""

    def __init__(
        self, model: Any, posterior: Posterior, variables: Sequence[TensorVariable], mode: Any
    ) -> None:
        graphs = [graph.copy() for graph in model.replace_rvs_by_values(variables)]
        inputs: dict[Any, Variable] = {}
        known: dict[Variable, Variable] = {}
        grids = [laws[0].grid for laws in posterior.laws]
        self._shapes: dict[tuple[int, str], tuple[int, ...]] = {}

        def columns_of(key: tuple[int, str], columns: slice, like: Any) -> Any:
            """Indexing compiles much faster than reshaping."""
            recursion, grid = posterior.layout.stacks[key[0]].feedback.recursion, grids[key[0]]
            width = recursion.noises if key[1] == "noise" else recursion.states
            whole = columns == slice(0, width)
            self._shapes[key] = like.type.shape if whole else (*grid.shape, width)
            table = inputs.setdefault(key, pt.tensor(dtype="float64", shape=self._shapes[key]))
            if whole:
                return table
            part = table[..., columns if like.ndim >= table.ndim else columns.start]
            return part.reshape(like.type.shape) if like.ndim > table.ndim else part

        for value in model.value_vars:
            if value.name in posterior.noises:
                i, columns = posterior.noises[value.name]
                entries = columns_of((i, "noise"), columns, value)
            else:
                entries = inputs[value.name] = pt.tensor(dtype="float64", shape=value.type.shape)
            known[value] = value.type.filter_variable(entries.astype(value.type.dtype))
        for x in ancestors(graphs):
            if x.owner and isinstance(x.owner.op, Solve):
                for path, i, columns in posterior.paths:
                    # One law may be solved for other parameters too, as in a counterfactual.
                    if _is_same(x, path):
                        known[x] = columns_of((i, "path"), columns, x)
        graphs = graph_replace(graphs, known, strict=False)
        outputs = {variable.name: graph for variable, graph in zip(variables, graphs, strict=True)}
        with model:
            self.function = NativeFunction(inputs, outputs, mode)
        self.function.compile()

    def sink(self, target: Target, snapshot: Array, draws: Mapping[str, Any]) -> Sink:
        """What writes the variables at a snapshot to successive rows of some arrays."""
        self._arguments: dict[Any, Any] = {**target.named(target.theta_of(snapshot))}
        for (i, name), shape in self._shapes.items():
            parts = target.noises_of if name == "noise" else target.paths_of
            self._arguments[i, name] = parts(snapshot)[i].reshape(shape)
        self._binding = self.function.bind(self._arguments, {k: x[:1] for k, x in draws.items()})
        strides = np.zeros_like(self._binding.table)
        strides[len(strides) - 2 * len(draws) :: 2] = [x[:1].nbytes for x in draws.values()]
        return Sink(self._binding.address, self._binding.table, strides)

    def explain_failure(self) -> None:
        """Raise what made the last sink fail."""
        self.function.explain_failure(self._arguments)
