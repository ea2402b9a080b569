"""The record of a path in a model, from which it can be continued later."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pytensor.graph.basic import Variable, clone_get_equiv
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_pathspace.processes.axes import Axes

if TYPE_CHECKING:
    from pymc_pathspace.processes.process import Process


class Declared(NamedTuple):
    """A path in a model. It is kept on the path's tag, so a process holds on to no model."""

    process: Process
    axes: Axes
    path: TensorVariable
    #: The path together with its hidden derivatives.
    state: TensorVariable
    #: The paths that the process declared for itself, such as a forcing.
    drivers: tuple[TensorVariable, ...]


def declaration_of(path: Any) -> Declared | None:
    """The record of a variable that `prior` returned."""
    declared = getattr(path.tag, "declared", None)
    return declared if declared is not None and declared.path is path else None


def in_model(
    model: Any, graph: TensorVariable, others: Mapping[Variable, Variable] | None = None
) -> TensorVariable:
    """The graph on this model's variables, with any `others` replaced too.

    A process keeps the variables that it was given, and a copy of its model has new ones.
    """
    named = model.root.named_vars
    new = {x: named[x.name].astype(x.dtype) for x in ancestors([graph]) if x.name in named}
    new.update(others or {})
    # graph_replace would clone a path that shares a parameter with the rest of the graph.
    return clone_get_equiv(list(new), [graph], copy_inputs=False, copy_orphans=False, memo=new)[
        graph
    ]


def declared_in(graphs: Iterable[Variable]) -> list[Declared]:
    """The records of the paths in some graphs, a few of them more than once."""
    # A copy of a model loses the tags of its Deterministics, but not those of their parents.
    return [x.tag.declared for x in ancestors(graphs) if hasattr(x.tag, "declared")]


def find_declared(process: Process, model: Any, path: Any) -> Declared:
    """The path of this process in the model. `path` chooses, if there are several."""
    name = model[path].name if isinstance(path, str) else getattr(path, "name", None)
    own = [x for x in declared_in(model.root.named_vars.values()) if x.process is process]
    found = {x.path.name: x for x in own if path is None or x.path.name == name}
    if len(found) > 1:
        raise ValueError(f"this process has the paths {list(found)}. Choose one with path=.")
    if not found:
        where = "in this model" if path is None else f"called {name!r}"
        raise ValueError(
            f"this process has no path {where}. Call conditional on the same object as prior, "
            "inside the same model."
        )
    return next(iter(found.values()))
