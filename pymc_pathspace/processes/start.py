"""The start of a path: a value, a model variable, or a distribution that becomes one."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import ImputationWarning
from pymc.logprob.abstract import MeasurableOp
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import current_value, is_random, shape_of
from pymc_pathspace.grid import Grid
from pymc_pathspace.processes.arguments import Shape
from pymc_pathspace.processes.pins import Pins, for_each_group


def declare_start(
    start: TensorVariable, name: str, grid: Grid, shape: Shape, dims: tuple[str, ...], pins: Pins
) -> TensorVariable:
    """The start as a variable of the model, in agreement with any pins at the first nodes."""
    model = pm.modelcontext(None)
    first = pins.take(pins.rows % (grid.n + 1) == 0)
    seen = np.full((len(grid.lengths), pins.known.shape[1]), np.nan)
    if len(first.rows):
        if is_random(first.values):
            raise ValueError("through= gives a random value at the first node. Pass it as start=.")
        seen[first.rows // (grid.n + 1)] = current_value(first.values)
    if start.owner and isinstance(start.owner.op, MeasurableOp) and start not in model.basic_RVs:
        seen = seen.reshape(grid.shape[:-1] + shape)
        return _register(model, start, f"{name}_start", grid.dims[:-1] + dims, seen)
    if len(first.rows):
        _check_agreement(for_each_group(start, grid, shape), seen)
    return start


def _register(model: Any, dist: Any, name: str, dims: tuple[str, ...], seen: Any) -> TensorVariable:
    """An independent copy of a distribution for each group and component."""
    given = shape_of(dist)
    copies = seen.ndim - len(given)
    if copies < 0 or seen.shape[copies:] != given:
        raise ValueError(
            f"the distribution of start has shape {given}, but {seen.shape} is needed."
        )
    variable = change_dist_size(dist, seen.shape[:copies], expand=True)
    missing = np.isnan(seen)
    if missing.all():
        return model.register_rv(variable, name, dims=dims or None)
    with warnings.catch_warnings(action="ignore", category=ImputationWarning):
        observed = np.ma.masked_invalid(seen) if missing.any() else seen
        variable = model.register_rv(variable, name, dims=dims or None, observed=observed)
    return pt.switch(missing, variable, seen) if missing.any() else pt.constant(seen)


def _check_agreement(start: TensorVariable, seen: Any) -> None:
    if is_random(start):
        raise ValueError(
            "through= fixes the first node, but start is a model variable. Pass the known value "
            "as start, or a .dist() if its density should count."
        )
    given = current_value(start)
    differs = ~np.isnan(seen) & ~np.isclose(seen, given, rtol=1e-7, atol=0)
    if differs.any():
        raise ValueError(
            f"through= gives {seen[differs][0]} at the first node, but start is "
            f"{given[differs][0]}. Pass the same value as start, or begin the grid earlier."
        )
