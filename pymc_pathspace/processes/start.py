"""The start of a path: a value, a model variable, or a distribution that becomes one."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import ImputationWarning
from pytensor.graph import graph_replace
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import (
    current_value,
    draws_in,
    is_constant,
    is_draw,
    is_float,
    is_random,
    shape_of,
)
from pymc_pathspace.grid import Grid
from pymc_pathspace.processes.arguments import Shape
from pymc_pathspace.processes.pins import Pins, for_each_group

#: The relative difference at which a start and a pin still agree: one may have been float32.
_SAME_START = 1e-7


def is_distribution(start: TensorVariable | None) -> bool:
    """Whether a start is a ``.dist()``, and not a value or a named variable."""
    return start is not None and is_draw(start) and start.name is None


def declare_start(
    start: TensorVariable, name: str, grid: Grid, shape: Shape, dims: tuple[str, ...], pins: Pins
) -> TensorVariable:
    """The start as a variable of the model, in agreement with any pins at the first nodes."""
    first = pins.take(pins.rows % (grid.n + 1) == 0)
    if len(first.rows) and is_random(first.values):
        raise ValueError("through= gives a random value at the first node. Pass it as start=.")
    # NaN marks what is not pinned. The table stays a graph, so that it follows pm.set_data.
    seen = pt.constant(np.full((len(grid.lengths), pins.known.shape[1]), np.nan))
    if len(first.rows):
        seen = seen[first.rows // (grid.n + 1)].set(first.values)
    if is_distribution(start):
        seen = seen.reshape(grid.shape[:-1] + shape)
        return _register(start, f"{name}_start", grid.dims[:-1] + dims, seen)
    if not len(first.rows):
        return start
    table = for_each_group(start, grid, shape)
    _check_agreement(table, current_value(seen))
    if is_constant(seen) and is_constant(start):
        return start
    agrees = pt.all(pt.isnan(seen) | pt.isclose(seen, table, rtol=_SAME_START, atol=0))
    message = f"through= and start now differ at the first node of {name!r}. Change both."
    return CheckAndRaise(ValueError, message)(start, agrees)


def _register(dist: Any, name: str, dims: tuple[str, ...], seen: TensorVariable) -> TensorVariable:
    """An independent copy of a distribution for each group and component."""
    model, numbers, given = pm.modelcontext(None), current_value(seen), shape_of(dist)
    copies, missing = numbers.ndim - len(given), np.isnan(numbers)
    if copies < 0 or numbers.shape[copies:] != given:
        raise ValueError(
            f"the distribution of start has shape {given}, but {numbers.shape} is needed."
        )
    variable = change_dist_size(dist, numbers.shape[:copies], expand=True)
    if missing.all():
        return model.register_rv(variable, name, dims=dims or None)
    if not missing.any():
        seen = pt.constant(numbers) if is_constant(seen) else seen
        model.register_rv(variable, name, dims=dims or None, observed=seen)
        return seen
    if not is_constant(seen):
        raise ValueError(
            "through= holds pm.Data, and fixes the start in only some groups. Pass the array "
            "itself, or give every group a value at its first node."
        )
    with warnings.catch_warnings(action="ignore", category=ImputationWarning):
        observed = np.ma.masked_invalid(numbers)
        variable = model.register_rv(variable, name, dims=dims or None, observed=observed)
    return pt.switch(missing, variable, numbers)


def _check_agreement(start: TensorVariable, seen: Any) -> None:
    unknown = {x: pt.full(shape_of(x), np.nan) for x in draws_in([start]) if is_float(x)}
    known = graph_replace(start, {x: own.astype(x.dtype) for x, own in unknown.items()})
    given = np.full(seen.shape, np.nan) if is_random(known) else current_value(known)
    if np.isnan(given[~np.isnan(seen)]).any():
        raise ValueError(
            "through= fixes the first node, but start is a model variable. Pass the known value "
            "as start, or a .dist() if its density should count."
        )
    differs = ~np.isnan(seen) & ~np.isclose(seen, given, rtol=_SAME_START, atol=0)
    if differs.any():
        raise ValueError(
            f"through= gives {seen[differs][0]} at the first node, but start is "
            f"{given[differs][0]}. Pass the same value as start, or begin the grid earlier."
        )
