"""The part of a path that a plot shows, and the user's values laid out to match it."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_pathspace.analysis.canvas import Selection
from pymc_pathspace.diagnostics.results import SAMPLE_DIMS, Variable, read_variables
from pymc_pathspace.diagnostics.screening import even_spread


class PathView:
    """A path of a result, cut down by `coords` and to at most `max_nodes` nodes."""

    def __init__(
        self,
        idata: xr.DataTree,
        name: str,
        group: str,
        coords: Mapping[str, Any] | None,
        max_nodes: int,
    ) -> None:
        variables = read_variables(idata, group)
        paths = [key for key, variable in variables.items() if variable.nodes is not None]
        if name not in paths:
            raise ValueError(f"{name!r} is not a path of the {group}. Its paths are {paths}.")
        self.name = name
        self.whole: Variable = variables[name]
        self.time_dim = self.whole.time_dim
        self.group_dims = self.whole.times.dims[:-1]
        # A single label is kept as a dimension, so that it still names its panel.
        self._coords = {
            dim: labels if isinstance(labels, slice) else np.atleast_1d(labels)
            for dim, labels in (coords or {}).items()
        }
        if unknown := sorted(set(self._coords) - set(self.whole.draws.dims)):
            raise ValueError(f"coords has {unknown}, but {name!r} has {self.whole.draws.dims}.")
        self._max_nodes = max_nodes
        self.draws = self._cut(self.whole.draws)
        self.times = self._cut(self.whole.times)
        self.series_dims = [d for d in self.draws.dims if d not in (*SAMPLE_DIMS, self.time_dim)]
        self.time_scale = "datetime" if self.times.dtype.kind == "M" else "linear"

    def panels(self, dims: list[Hashable]) -> xr.DataArray:
        """Return one element for each combination of labels along `dims`."""
        shape = [self.draws.sizes[dim] for dim in dims]
        return xr.DataArray(np.zeros(shape), {d: self.draws[d] for d in dims}, dims, self.name)

    def title(self, panel: Selection) -> str:
        """Return ArviZ's flat label of a panel, such as ``x[north]``."""
        return f"{self.name}[{', '.join(map(str, panel.values()))}]" if panel else self.name

    def some_draws(self, count: int) -> xr.DataArray:
        """Return `count` draws spread evenly over all chains, along the dimension "sample"."""
        shape = self.draws.shape[:2]
        flat = even_spread(shape[0] * shape[1], count)
        chain, draw = (xr.Variable("sample", index) for index in np.unravel_index(flat, shape))
        return self.draws.isel(chain=chain, draw=draw).transpose("sample", ...)

    def on_nodes(self, values: Any, argument: str) -> xr.DataArray:
        """Label an array that has the shape of one draw, and cut it as the draws were cut."""
        template = self.whole.draws.isel(chain=0, draw=0, drop=True)
        if np.shape(values) != template.shape:
            raise ValueError(
                f"{argument} has shape {np.shape(values)}, but a draw of {self.name!r} has "
                f"{template.shape}. For values at other times, pass a tuple (times, values)."
            )
        return self._cut(template.copy(data=np.asarray(values, float)))

    def rows(self, table: tuple, argument: str, panel: Selection) -> tuple[np.ndarray, np.ndarray]:
        """Return a panel's times and values, in time order, from ``(times, values[, groups])``."""
        if len(table) != 2 + len(self.group_dims):
            form = "(times, values, groups)" if self.group_dims else "(times, values)"
            raise ValueError(f"{argument} must be {form} for the path {self.name!r}.")
        times = self._as_times(table[0], argument)
        values = at(self._as_values(table[1], len(times), argument), panel)
        keep = np.ones(len(times), bool)
        for dim, labels in zip(self.group_dims, table[2:], strict=True):
            keep &= np.ravel(labels) == panel[dim]
        if self.time_dim in self._coords:
            shown = at(self.times, panel)
            keep &= (times >= shown.min()) & (times <= shown.max())
        order = np.flatnonzero(keep)[np.argsort(times[keep], kind="stable")]
        return times[order], values[order]

    def _cut(self, array: xr.DataArray) -> xr.DataArray:
        array = array.assign_coords({dim: self.whole.draws[dim].values for dim in array.dims})
        # A forecast's times are in the caller's order.
        if not array.indexes[self.time_dim].is_monotonic_increasing:
            array = array.sortby(self.time_dim)
        array = array.sel({dim: cut for dim, cut in self._coords.items() if dim in array.dims})
        size = array.sizes[self.time_dim]
        if size <= self._max_nodes:
            return array
        return array.isel({self.time_dim: even_spread(size, self._max_nodes)})

    def _as_times(self, times: Any, argument: str) -> np.ndarray:
        index = pd.Index(np.ravel(times))
        if self.time_scale == "datetime" and isinstance(index, pd.DatetimeIndex):
            return (index if index.tz is None else index.tz_convert(None)).to_numpy()
        if self.time_scale == "linear" and pd.api.types.is_numeric_dtype(index):
            return index.to_numpy(float)
        kind = "dates" if self.time_scale == "datetime" else "numbers"
        raise ValueError(f"The times of {argument} must be {kind}, as those of {self.name!r} are.")

    def _as_values(self, values: Any, n_rows: int, argument: str) -> xr.DataArray:
        """Label values that cover either all components of the state or the selected ones."""
        array = pd.DataFrame(values).to_numpy(float, na_value=np.nan)
        dims = [dim for dim in self.series_dims if dim not in self.group_dims]
        for source in (self.whole.draws, self.draws):
            shape = [source.sizes[dim] for dim in dims]
            if array.shape == (n_rows, np.prod(shape)):
                labels = {dim: source[dim] for dim in dims}
                return xr.DataArray(array.reshape(n_rows, *shape), labels, ["__row__", *dims])
        raise ValueError(
            f"The values of {argument} have shape {np.shape(values)}, but there are {n_rows} times "
            f"and {int(np.prod(shape))} component(s). Fill unobserved components with NaN, or "
            "choose the observed ones with coords=."
        )


def at(array: xr.DataArray, panel: Selection) -> np.ndarray:
    """Return the values of `array` in one panel, ignoring the dimensions that it lacks."""
    return array.sel({dim: label for dim, label in panel.items() if dim in array.dims}).values
