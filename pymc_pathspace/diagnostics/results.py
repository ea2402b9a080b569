"""Find the paths and the sampler's statistics in a result."""

import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

SAMPLE_DIMS = ("chain", "draw")

# What nutpie, ZarrTrace and Metropolis call the statistics that we read.
_ALIASES = {
    "acceptance_rate": ("mean_tree_accept", "accepted"),
    "n_steps": ("tree_size",),
}


class Variable(NamedTuple):
    """The draws of one variable and, if it is a path, the nodes of its grid.

    Attributes
    ----------
    draws : DataArray
        Axes ``(chain, draw, ...)``; for a path ``(chain, draw, [group,] time[, state])``.
    nodes : DataArray or None
        Model times with axes ``([group,] time)``; None if the variable is no path.
    dates : DataArray or None
        The same nodes as dates, where groups keep them from being the time coordinate.
    """

    draws: xr.DataArray
    nodes: xr.DataArray | None = None
    dates: xr.DataArray | None = None

    @property
    def time_dim(self) -> Hashable | None:
        """The dimension along which a path runs."""
        return None if self.nodes is None else self.nodes.dims[-1]

    @property
    def times(self) -> xr.DataArray:
        """The nodes as the user knows them: dates if the grid has dates, else model times."""
        if self.nodes is None:
            raise ValueError(f"{self.draws.name!r} is not a path: it has no grid's dimension.")
        if self.dates is not None:
            return self.dates.astype(np.int64).astype("datetime64[us]")
        coordinate = self.draws[self.time_dim]
        return coordinate if coordinate.dtype.kind == "M" else self.nodes

    def locate(self, element: int) -> tuple[Any, str]:
        """Return the time (None off a grid) and the other labels of a flat element index."""
        dims = self.draws.dims[2:]
        index = dict(zip(dims, np.unravel_index(element, self.draws.shape[2:]), strict=True))
        labels = [
            str(self.draws[dim].values[i]) for dim, i in index.items() if dim != self.time_dim
        ]
        if self.nodes is None:
            return None, ", ".join(labels)
        return self.times.isel(index, missing_dims="ignore").values[()], ", ".join(labels)

    def label(self, element: int) -> str:
        """Name a flat element, as in ``x[north] at time 0.5``."""
        time, series = self.locate(element)
        name = f"{self.draws.name}[{series}]" if series else str(self.draws.name)
        if isinstance(time, np.datetime64):
            return f"{name} at {np.datetime_as_string(time, unit='auto')}"
        return name if time is None else f"{name} at time {time:.12g}"


def read_variables(idata: xr.DataTree, group: str = "posterior") -> dict[str, Variable]:
    """Return every numeric variable of a group, each path with its nodes."""
    if group not in idata.children:
        raise ValueError(f"The result has no group {group!r}, only {list(idata.children)}.")
    constants: Mapping[Any, xr.DataArray] = {}
    if "constant_data" in idata.children:
        constants = idata["constant_data"].data_vars
    grids = [
        nodes
        for name, nodes in constants.items()
        if nodes.ndim and name == f"{nodes.dims[-1]}_nodes"
    ]
    variables = {}
    for name, draws in idata[group].data_vars.items():
        if draws.dtype.kind not in "biuf" or not set(SAMPLE_DIMS) <= set(draws.dims):
            continue
        nodes = next((grid for grid in grids if set(grid.dims) <= set(draws.dims)), None)
        if nodes is None:
            variables[str(name)] = Variable(draws.transpose(*SAMPLE_DIMS, ...))
            continue
        dates = constants.get(f"{nodes.dims[-1]}_dates")
        variables[str(name)] = Variable(
            draws.transpose(*SAMPLE_DIMS, *nodes.dims, ...),
            _matching(nodes, draws),
            None if dates is None else _matching(dates, draws),
        )
    return variables


def _matching(nodes: xr.DataArray, draws: xr.DataArray) -> xr.DataArray:
    """Return the nodes that remain after the user has selected times or groups of the draws."""
    if all(nodes[dim].equals(draws[dim]) for dim in nodes.dims):
        return nodes
    return nodes.sel({dim: draws[dim].values for dim in nodes.dims})


def reported_variables(idata: xr.DataTree) -> dict[str, Variable]:
    """Return the posterior without transformed values and the states that repeat a path."""
    variables = read_variables(idata)
    repeats = {f"{name}_state" for name, found in variables.items() if found.nodes is not None}
    return {
        name: variable
        for name, variable in variables.items()
        if name not in repeats and not name.endswith("__") and variable.draws.size
    }


def read_stat(idata: xr.DataTree, name: str) -> np.ndarray | None:
    """Return a sampler statistic with axes ``(chain, draw, step method)``, or None if absent."""
    if "sample_stats" not in idata.children:
        return None
    names = (name, *_ALIASES.get(name, ()))
    columns = [
        stat.transpose(*SAMPLE_DIMS, ...).values.reshape(
            stat.sizes["chain"], stat.sizes["draw"], -1
        )
        for key, stat in idata["sample_stats"].data_vars.items()
        if re.sub(r"^sampler_\d+__", "", str(key)) in names and stat.size
    ]
    return np.concatenate(columns, axis=-1).astype(float) if columns else None
