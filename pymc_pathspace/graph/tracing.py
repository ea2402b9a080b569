"""Turn a user's function of a state and a time into scalar expressions.

The function is called once, on symbolic arguments, and its graph is replayed over arrays of
expressions. What depends on neither argument is a parameter, computed outside the loop. An
operation that cannot be replayed is computed for all steps at once if it depends on the time
alone, and is otherwise compiled by PyTensor and called from the loop.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Variable, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i

from pymc_pathspace.graph.external import call_node
from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.scalar_ops import scalar_rule
from pymc_pathspace.graph.static import (
    MOVES,
    UPDATES,
    VIEWS,
    core_op,
    is_constant,
    is_float,
    is_traced,
    loose_shapes,
    run_node,
)
from pymc_pathspace.grid import Grid, PathAt
from pymc_pathspace.numerics.symbolic.expression import Values, values

#: What is worth unrolling when it depends on the time alone. The rest may read long tables.
_ENTRYWISE = (Elemwise, DimShuffle, MakeVector, *VIEWS)


def _as_tensor(result: Any) -> TensorVariable:
    if isinstance(result, list | tuple) or is_traced(result):
        return pt.stack(pt.broadcast_arrays(*map(_as_tensor, result)))
    return pt.as_tensor(result)


class TracedFunction:
    """The graph of ``function(x, t)`` for states of one shape. `label` names it in errors."""

    def __init__(
        self, function: Callable[..., Any], state_shape: tuple[int, ...], label: str
    ) -> None:
        self.x = pt.tensor("x", dtype="float64", shape=state_shape)
        self.t = pt.scalar("t", dtype="float64")
        try:
            self.result = _as_tensor(function(self.x, self.t))
        except (TypeError, ValueError, IndexError, NotImplementedError, AttributeError) as error:
            raise TypeError(
                f"the {label} failed on a symbolic state of shape {state_shape}, which is the "
                f"shape of start: {error}\nIt takes (x, t) and is written in PyTensor, such as "
                "lambda x, t: pt.switch(x > 0, -x, pt.sin(x)), with no math.sin or Python if. "
                "To look up a table, use pt.interp(t, times, table) or pt.as_tensor(table)[index]."
            ) from error
        if any(map(self._equates_times, ancestors([self.result]))):
            raise ValueError(
                f"the {label} tests whether t equals a time, but it is read only between nodes. "
                "Write a pulse over a cell, such as (t > a) & (t < b)."
            )

    def _is_time(self, x: Variable) -> bool:
        shifted = isinstance(core_op(x), DimShuffle | scalar.Mod | scalar.Add | scalar.Sub)
        return x is self.t or (shifted and any(map(self._is_time, x.owner.inputs)))

    def _equates_times(self, x: Variable) -> bool:
        return (
            isinstance(core_op(x), scalar.EQ)
            and self.x not in ancestors([x])
            and sum(map(self._is_time, x.owner.inputs)) == 1
        )

    def __call__(self, inputs: Inputs, state: Values, fraction: float) -> Values:
        """The function at a state, a fraction of the way through the cell."""
        replay = _Replay(self, inputs, state, fraction)
        return replay.traced(replay.value(self.result))


class _Replay:
    """One evaluation of a graph. A value is an array of expressions, or numbers if it is known."""

    def __init__(
        self, function: TracedFunction, inputs: Inputs, state: Values, fraction: float
    ) -> None:
        self.x, self.t, self.inputs, self.fraction = function.x, function.t, inputs, fraction
        self.known: dict[Variable, Any] = {self.x: state.reshape(self.x.type.shape)}
        self.depends: dict[Variable, frozenset[Variable]] = {
            argument: frozenset([argument]) for argument in (self.x, self.t)
        }

    def traced(self, value: Any) -> Values:
        return value if is_traced(value) else self.inputs.constant(value)

    def _arguments_of(self, variable: Variable) -> frozenset[Variable]:
        """Which of the state and the time a variable reads. Another path counts as state."""
        if variable not in self.depends:
            parents = variable.owner.inputs if variable.owner else []
            if variable.owner and isinstance(variable.owner.op, PathAt):
                parents = [self.x]
            self.depends[variable] = frozenset().union(*map(self._arguments_of, parents))
        return self.depends[variable]

    def value(self, variable: Any) -> Any:
        if variable not in self.known:
            self.known[variable] = self._evaluate(variable)
        return self.known[variable]

    def _evaluate(self, variable: Any) -> Any:
        node, arguments = variable.owner, self._arguments_of(variable)
        if variable is self.t:
            return self.inputs.time(self.fraction)
        if not arguments and not (node and isinstance(node.op, DimShuffle)):
            constant = is_constant(variable)
            return self.inputs.frozen(variable) if constant else self.inputs.parameter(variable)
        if isinstance(node.op, PathAt):
            return self.inputs.driver(*self._driver(node), self.fraction)
        if isinstance(node.op, OpFromGraph):
            return self.value(node.op.fgraph.bind(node.inputs)[variable.index])
        timed = arguments == {self.t}
        # A table follows data of a new length, and a number in the loop would not.
        tabulated = timed and (not isinstance(node.op, _ENTRYWISE) or self._reads_a_length(node))
        results = None if tabulated else self._apply(node)
        if results is None and timed:
            return self._for_all_steps(variable)
        if results is None:
            results = call_node(node, [self.value(x) for x in node.inputs])
        self.known.update(zip(node.outputs, results, strict=True))
        return results[variable.index]

    def _reads_a_length(self, node: Apply) -> bool:
        return any(loose_shapes(x) and is_constant(x) for x in node.inputs)

    def _for_all_steps(self, variable: TensorVariable) -> Values:
        def tabulate() -> Values:
            times = pt.constant(self.inputs.times(self.fraction))
            table = vectorize_graph(variable, {self.t: times})
            if table.ndim == variable.ndim:  # It reads only the shape of the time.
                return self.inputs.parameter(table)
            try:
                return self.inputs.per_row(table)
            except IndexError as error:
                raise ValueError(
                    f"a table is too short for the model times {times.data.min()} to "
                    f"{times.data.max()} at which it is read: {str(error).splitlines()[0]}."
                ) from error

        return self.inputs.once((variable, self.fraction), tabulate)

    def _driver(self, node: Apply) -> tuple[Grid, Variable]:
        path, time = node.inputs
        if time is not self.t:
            raise ValueError("a drift can read another path only at its own time: grid.at(x, t).")
        return node.op.grid, path

    def _apply(self, node: Apply) -> list[Any] | None:
        """Replay one node, or return None if that cannot be done."""
        op = node.op
        args = [self.value(x) for x in node.inputs]
        if not any(map(is_traced, args)):
            return run_node(node, args)
        if isinstance(op, VIEWS):
            return args[:1]
        if isinstance(op, DimShuffle):
            return run_node(node, [self.traced(args[0])])
        if isinstance(op, Shape | Shape_i):
            return run_node(node, [np.empty(args[0].shape)])
        if isinstance(op, MOVES):
            return self._move(node, args)
        if isinstance(core_op(node.outputs[0]), Dot):
            return [values(np.matmul(*map(self.traced, args)))]
        if isinstance(op, CumOp):
            accumulate = np.cumsum if op.mode == "add" else np.cumprod
            return [values(accumulate(args[0], op.axis))]
        if not isinstance(op, Elemwise | CAReduce):
            return None
        rule = scalar_rule(op.scalar_op, node.outputs[0].type.dtype)
        if rule is None:
            return None
        if isinstance(op, Elemwise):
            return [values(np.frompyfunc(rule, len(args), 1)(*map(self.traced, args)))]
        axes = range(args[0].ndim) if op.axis is None else sorted(op.axis)
        combine = np.frompyfunc(rule, 2, 1)
        return [values(reduce(lambda x, axis: combine.reduce(x, axis), axes[::-1], args[0]))]

    def _move(self, node: Apply, args: list[Any]) -> list[Any] | None:
        """Run the operation on the entries' serial numbers, and look up where they went."""
        if any(is_traced(x) and not is_float(v) for v, x in zip(node.inputs, args, strict=True)):
            return None
        if isinstance(node.op, UPDATES) and not node.op.set_instead_of_inc:
            return [self._increment(node, self.traced(args[0]), self.traced(args[1]), args[2:])]
        entries: list[Any] = []
        for i, variable in enumerate(node.inputs):
            if is_float(variable):
                array = self.traced(args[i])
                args[i] = (len(entries) + np.arange(float(array.size))).reshape(array.shape)
                entries.extend(array.ravel())
        pool = values(entries)
        return [values(pool[np.asarray(serial, dtype=int)]) for serial in run_node(node, args)]

    def _increment(self, node: Apply, base: Values, change: Values, indices: list[Any]) -> Values:
        result = base
        for entry, unit in zip(change.ravel(), np.eye(change.size), strict=True):
            (counts,) = run_node(node, [np.zeros(base.shape), unit.reshape(change.shape), *indices])
            result = values(result + values(counts) * entry)
        return result
