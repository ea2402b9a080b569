"""What the labels of an argument, its dims or its pandas index, say about groups."""

from typing import Any

import pymc as pm
from pytensor.graph import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_pathspace.graph.static import is_draw
from pymc_pathspace.grid import Grid


def _labels(variable: Variable) -> tuple[Any, ...] | None:
    """The labels of the first axis."""
    model = pm.Model.get_context(error_if_none=False)
    if model is not None and (dims := model.named_vars_to_dims.get(variable.name)):
        return model.coords.get(dims[0])
    return getattr(variable.tag, "labels", None)


def _sources(x: Variable) -> list[Variable]:
    """The parents whose first axis the variable may have kept."""
    if x.owner is None or is_draw(x) or isinstance(x.owner.op, AdvancedSubtensor) or _labels(x):
        return []
    return x.owner.inputs


def groups_first(tensor: TensorVariable, grid: Grid) -> TensorVariable:
    """An argument, transposed if it was a list of variables that each have the groups' dim."""
    listed = getattr(tensor.tag, "listed", False) and tensor.ndim == 2
    return tensor.T if listed and is_labelled_by_group(tensor, grid) else tensor


def is_labelled_by_group(tensor: Variable, grid: Grid) -> bool:
    """Whether a tensor comes from variables labelled with the groups. Another order is an error."""
    if grid.groups is None:
        return False
    groups, found = tuple(grid.groups), False
    for variable in walk([tensor], _sources):
        labels = _labels(variable) or ()
        if labels != groups and len(labels) == len(groups) and set(labels) == set(groups):
            raise ValueError(
                f"{variable.name or 'a Series'} has the groups in another order than the grid, so "
                "each would get another's value. Use grid.groups as its coordinate, or index it "
                "with .loc[grid.groups]."
            )
        found |= labels == groups
    return found
