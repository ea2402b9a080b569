"""Put a path's values at new times in a model, with the user's times, groups and dims."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.solve import Law
from pymc_pathspace.graph.static import current_value
from pymc_pathspace.graph.variable import path_variable
from pymc_pathspace.grid import Grid, coords
from pymc_pathspace.grid.columns import match_groups, name_rows, read_times
from pymc_pathspace.numerics.recursion import Recursion
from pymc_pathspace.numerics.transition import Chart, Transition, free_step
from pymc_pathspace.processes.axes import Axes, Dims, other_dims
from pymc_pathspace.processes.continuation import Continuation, Points
from pymc_pathspace.processes.declared import Declared, in_model
from pymc_pathspace.processes.omitted import mark_forecast

_WHITE_NOISE = "WhiteNoise"


def without_forecasts(model: Any) -> Any:
    """The model with the noise of its conditionals fixed. No data depend on that noise."""
    used = set(ancestors([*model.observed_RVs, *model.potentials]))
    fresh = [rv for rv in model.free_RVs if getattr(rv.owner.op, "name", "") == _WHITE_NOISE]
    fixed = {rv: np.zeros(rv.type.shape) for rv in fresh if rv not in used}
    return pm.do(model, fixed) if fixed else model


def declare_conditional(
    model: Any, declared: Declared, name: str, times: Any, groups: Any, dims: Dims
) -> TensorVariable:
    """Register the path at new times as a function of the path and of fresh noise."""
    if model.name_for(name) in model.named_vars:
        raise ValueError(f"the model already has a variable {name!r}. Choose another name.")
    grid = declared.axes.grid
    numbers, codes = np.broadcast_arrays(*_read_points(grid, times, groups))
    continuation = Continuation()
    flat = continuation.at(declared, Points(numbers.ravel(), codes.ravel()))
    dim = _time_dim(model, name, declared.axes, times, numbers, dims)
    fitted = set(model.root.basic_RVs)
    noises = _register_noise(model, name, continuation.noises) if continuation.noises else {}
    result = flat.reshape(numbers.shape + declared.axes.shape)
    for variable in dict.fromkeys(continuation.bypassed):
        result = _unless_set(result, name, variable)
    result = in_model(model, result, noises)
    mark_forecast(result, name, fitted)
    leading = grid.dims[: numbers.ndim - 1]
    return pm.Deterministic(name, result, dims=(*leading, dim, *declared.axes.dims))


def _unless_set(forecast: TensorVariable, name: str, variable: TensorVariable) -> TensorVariable:
    """The forecast, or an error once `pm.do` has parted a Deterministic from its definition."""
    (defined,) = variable.owner.inputs
    if defined.name is None:  # `pm.do` replaces the expression too, but not a copy of it.
        defined = defined.owner.clone().outputs[defined.index]
    message = (
        f"the forecast {name!r} continues {variable.name!r} from its definition, which pm.do has "
        "overridden. Apply pm.do to the random variables that define it."
    )
    agrees = pt.isclose(variable, defined, equal_nan=True).all()
    return CheckAndRaise(ValueError, message)(forecast, agrees)


def _read_points(grid: Grid, times: Any, groups: Any) -> tuple[Any, Any]:
    """Model times and group numbers that broadcast. With no labels, every group has every time."""
    numbers = np.atleast_1d(grid.to_numbers(times))
    if not numbers.size:
        raise ValueError("times is empty. Give at least one time.")
    if grid.groups is None:
        if groups is not None:
            raise ValueError("the grid has no groups. Leave out groups=.")
        codes = np.zeros(1, np.intp)
    elif groups is None:
        codes = np.arange(len(grid.groups))[:, None]
    else:
        codes = match_groups(groups, grid.groups)
        if np.ndim(times) and np.ndim(groups) and len(codes) != len(numbers):
            raise ValueError(f"groups has {len(codes)} labels for {len(numbers)} times.")
    early = numbers < Points.first_nodes(grid).times[codes] - grid.tolerance
    if early.any():
        raise ValueError(
            f"times is before the path's first node in {name_rows(np.atleast_2d(early).any(0))}. "
            "Start the grid earlier, with Grid.from_times(..., start=)."
        )
    return numbers, codes


def _time_dim(model: Any, name: str, axes: Axes, times: Any, numbers: Any, dims: Dims) -> str:
    named = [dim for dim in other_dims(model, axes.grid, dims) if dim not in axes.dims]
    if len(named) > 1:
        raise ValueError(f"dims={dims!r} has too many names. Name only the axis of the new times.")
    dim, count = named[0] if named else model.name_for(f"{name}_time"), numbers.shape[-1]
    stamps = np.broadcast_to(read_times(times).values, count)
    if dim not in model.dim_lengths:
        coords.register(model, {dim: stamps}, {f"{dim}_nodes": np.atleast_2d(numbers)[0]})
    elif (length := int(current_value(model.dim_lengths[dim]))) != count:
        raise ValueError(f"dim {dim!r} has length {length}, but there are {count} times.")
    elif _labels_other_times(model, dim, stamps):
        raise ValueError(f"dim {dim!r} is labelled with other times. Leave out dims=.")
    return dim


def _labels_other_times(model: Any, dim: str, stamps: Any) -> bool:
    nodes = model.root.named_vars.get(model.root.name_for(f"{dim}_nodes"))
    if nodes is None or nodes.ndim > 1:
        return False
    held = np.asarray(model.coords[dim])
    if held.dtype.kind == stamps.dtype.kind == "f":
        return not np.allclose(held, stamps, rtol=1e-14, atol=1e-7 * np.ptp(held))
    return not np.array_equal(held, stamps)


def _register_noise(
    model: Any, name: str, placeholders: list[TensorVariable]
) -> dict[Variable, Variable]:
    """One variable for all the noise. As a path, it costs the samplers O(n) and no more."""
    sizes = [int(np.prod(x.type.shape)) for x in placeholders]
    grid = Grid(0, sum(sizes) - 1, sum(sizes) - 1, dim=model.name_for(f"{name}_noise_index"))
    grid.register(model)
    step = free_step(Transition.of([0.0], [[1.0]]), Chart.plain(1))
    white = Recursion(1, 1, (step,), np.zeros(sum(sizes), np.int64), ())
    noise = path_variable(Law(white, grid, ()), [], _WHITE_NOISE)
    noise = model.register_rv(noise, f"{name}_noise", dims=grid.dims)
    ends = np.cumsum(sizes).tolist()
    return {
        x: noise[end - size : end].reshape(x.type.shape)
        for x, size, end in zip(placeholders, sizes, ends, strict=True)
    }
