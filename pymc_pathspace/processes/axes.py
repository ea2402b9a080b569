"""The axes of a path: those of its grid, and one more for a vector state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_pathspace.graph.static import current_value
from pymc_pathspace.grid import Grid
from pymc_pathspace.processes.arguments import Shape

type Dims = str | Sequence[str] | None

#: On a grid this long, a state with a component for each node is more likely a mistake.
_FEWEST_CELLS_TO_MISTAKE = 5


class Axes(NamedTuple):
    """Where a path lives: its grid, and the shape and dims of one state."""

    grid: Grid
    shape: Shape
    dims: tuple[str, ...]


def other_dims(model: Any, grid: Grid, dims: Dims) -> list[str]:
    """The user's dims, without a first one that holds the grid's groups."""
    given = [dims] if isinstance(dims, str) else list(dims or [])
    if grid.groups is None or not given:
        return given
    names_groups = given[0] == grid.dims[0] or model.coords.get(given[0]) == tuple(grid.groups)
    return given[1:] if names_groups else given


def declare_axes(model: Any, name: str, grid: Grid, shape: Shape, start: Shape, dims: Dims) -> Axes:
    """Add a path's dims to the model. The arguments imply a state of `shape`, the start `start`."""
    grid.register(model)
    named = [dim for dim in other_dims(model, grid, dims) if dim != grid.dim]
    dim = named[0] if named else model.name_for(f"{name}_component")
    known = dim in model.dim_lengths and bool(named or shape)
    wanted = (int(current_value(model.dim_lengths[dim])),) if known else shape
    like_time = wanted == (grid.n + 1,) != start and grid.n >= _FEWEST_CELLS_TO_MISTAKE
    if len(named) > 1 or (named and not shape and (like_time or not known)):
        raise ValueError(
            f"dims={dims!r} does not fit a path with the dims {grid.dims} and states of shape "
            f"{shape}. Name only the axis of a vector state; Grid(dim=...) names the time."
        )
    if like_time and not named:
        raise ValueError(
            f"an argument has one entry for each of the {grid.n + 1} nodes, but arguments are "
            "constant in time. Add a mean that varies to the path, or use a Diffusion. If a "
            "state does have that many components, name their axis with dims=."
        )
    if shape not in ((), wanted):
        raise ValueError(f"dim {dim!r} has length {wanted[0]}, but a state has shape {shape}.")
    if shape and not known:
        model.add_coord(dim, np.arange(shape[0]))
    return Axes(grid, wanted, (dim,) * len(wanted))
