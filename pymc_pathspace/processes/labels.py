"""What the labels of an argument, its dims or its pandas index, say about groups."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor import TensorVariable
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_pathspace.graph.static import core_op, is_draw, shape_of
from pymc_pathspace.graph.tracing import TracedFunction
from pymc_pathspace.grid import Grid, PathAt


def _labels(variable: Variable) -> tuple[Any, ...] | None:
    """The labels of the first axis."""
    model = pm.Model.get_context(error_if_none=False)
    if model is not None and (dims := model.named_vars_to_dims.get(variable.name)):
        return model.coords.get(dims[0])
    return getattr(variable.tag, "labels", None)


def _sources(x: Variable) -> list[Variable]:
    """The parents whose first axis the variable may have kept."""
    if x.owner is None or is_draw(x) or _labels(x) or getattr(x, "ndim", None) == 0:
        return []
    return [] if isinstance(x.owner.op, AdvancedSubtensor | PathAt) else x.owner.inputs


def groups_first(tensor: TensorVariable, grid: Grid) -> TensorVariable:
    """An argument, transposed if it was a list of variables that each have the groups' dim."""
    listed = getattr(tensor.tag, "listed", False) and tensor.ndim == 2
    return tensor.T if listed and is_labelled_by_group(tensor, grid) else tensor


def is_labelled_by_group(tensor: Variable, grid: Grid) -> bool:
    """Whether a tensor comes from variables labelled with the groups. Another order is an error."""
    if grid.groups is None:
        return False
    groups, found = tuple(grid.groups), False
    as_text = {str(group): group for group in groups}
    for variable in walk([tensor], _sources):
        labels = _labels(variable) or ()
        if len(labels) == len(groups) and set(labels) == set(as_text):
            labels = tuple(map(as_text.get, labels))
        if labels != groups and len(labels) == len(groups) and set(labels) == set(groups):
            raise ValueError(
                f"{variable.name or 'a Series'} has the groups in another order than the grid, so "
                "each would get another's value. Use grid.groups as its coordinate, or index it "
                "with .loc[grid.groups]."
            )
        found |= labels == groups
    return found


def check_groups_agree(tensor: Variable, grid: Grid) -> None:
    """Refuse the groups' labels with some added or left out: they would pass for components."""
    groups = set(() if grid.groups is None else grid.groups)
    for variable in walk([tensor], _sources) if len(groups) > 1 else ():
        labels = set(_labels(variable) or ())
        # Components are often just numbered, and so may groups be.
        numbered = labels == set(range(len(labels))) and any(
            groups == set(range(first, first + len(groups))) for first in (0, 1)
        )
        if len(labels) > 1 and (labels < groups or groups < labels) and not numbered:
            odd = ", ".join(sorted(map(str, labels ^ groups))[:5])
            raise ValueError(
                f"{variable.name or 'a Series'} and the grid differ in the groups {odd}. A group "
                "without rows is not in the grid. Use grid.groups as the coordinate, or index a "
                "Series with .loc[grid.groups]."
            )


def check_groups_apart(function: TracedFunction, grid: Grid, name: str) -> None:
    """Refuse a function that sums, or otherwise reduces, a term in x or t over the groups."""
    if grid.groups is None or len(grid.groups) == 1:
        return
    examples = {
        function.x: pt.ones(function.x.type.shape),
        function.t: pt.as_tensor(grid.nodes[0, 0]),
    }

    def has_groups(x: Variable) -> bool:
        return len(grid.lengths) in shape_of(graph_replace(x, examples, strict=False))

    for x in ancestors([function.result]):
        if not isinstance(core_op(x), CAReduce | Dot | Einsum):
            continue
        if x.owner.inputs == [function.x] and function.x.ndim == 0:
            raise ValueError(
                f"the {name} takes a sum or a mean of x, but x is the one number of a single "
                "group. For series that act on each other, use a grid without groups, and a start "
                "with an entry for each series."
            )
        labelled = [term for term in x.owner.inputs if is_labelled_by_group(term, grid)]
        varies = not examples.keys().isdisjoint(ancestors([x]))
        if varies and any(map(has_groups, labelled)) and not has_groups(x):
            raise ValueError(
                f"the {name} reduces a term over all {len(grid.groups)} groups, so each would get "
                "the others' values too. Name the other axis, as in pt.sum(..., axis=-1), and "
                "write a[:, None] to spread a group's own a along it."
            )
