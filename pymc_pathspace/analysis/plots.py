"""Plots of paths, in ArviZ's conventions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import arviz_stats
import numpy as np
import xarray as xr
from arviz_base import rcParams

from pymc_pathspace.analysis.canvas import Canvas, Selection, join_lines
from pymc_pathspace.analysis.path_view import PathView, at
from pymc_pathspace.diagnostics.mixing import ess
from pymc_pathspace.diagnostics.results import SAMPLE_DIMS
from pymc_pathspace.diagnostics.screening import is_varying

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_DRAWS: dict[str, Any] = {"color": "C0", "alpha": 0.35, "width": 0.6}
_MEAN: dict[str, Any] = {"color": "C0", "width": 2}
_TRUTH: dict[str, Any] = {"color": "C1", "width": 1.3}


def plot_path(
    idata: xr.DataTree,
    name: str,
    *,
    data: tuple | None = None,
    truth: Any = None,
    draws: int = 5,
    ci_prob: float | Sequence[float] | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    max_nodes: int = 2000,
    **kwargs: Any,
) -> PlotCollection:
    """Plot a path's mean, pointwise bands and a few draws: a panel for each group and component.

    Parameters
    ----------
    idata : DataTree
        The result of sampling.
    name : str
        The path.
    data : tuple, optional
        ``(times, values)``, or ``(times, values, groups)`` on a grid with groups, drawn as points.
        A vector state takes a column for each component, with NaN where it was not observed.
    truth : array or tuple, optional
        A line to compare with: an array shaped like one draw, or a tuple as for `data`.
    draws : int
        The number of draws to show.
    ci_prob : float or sequence of float, optional
        The mass of each equal-tailed band. By default 0.5 and ArviZ's ``stats.ci_prob``.
    group : str
        The group of `idata`, such as "prior".
    coords : mapping, optional
        Labels to select: groups, components, chains, or a slice of times.
    max_nodes : int
        A longer path is shown at this many evenly spread nodes.
    **kwargs
        ArviZ's ``backend``, ``plot_collection``, ``visuals``, and the keywords of
        ``PlotCollection.wrap``. The visuals are "band", "draws", "mean", "truth", "data", "title",
        "xlabel" and "ylabel"; each takes a dict of properties, or False.

    Returns
    -------
    PlotCollection
        The figure, with its ``show`` and ``savefig``.
    """
    view = PathView(idata, name, group, coords, max_nodes)
    canvas = _time_canvas(view, ["band", "draws", "mean", "truth", "data"], kwargs)
    masses = [0.5, rcParams["stats.ci_prob"]] if ci_prob is None else np.ravel(ci_prob).tolist()
    for mass in sorted(masses, reverse=True):
        _draw_band(canvas, view, mass)
    if draws:
        some = view.some_draws(draws)
        canvas.draw("draws", "line", lambda p: join_lines(at(view.times, p), at(some, p)), **_DRAWS)
    _draw_curve(canvas, view, "mean", view.draws.mean(SAMPLE_DIMS), _MEAN)
    if isinstance(truth, tuple):
        canvas.draw("truth", "line", lambda panel: view.rows(truth, "truth", panel), **_TRUTH)
    elif truth is not None:
        _draw_curve(canvas, view, "truth", view.on_nodes(truth, "truth"), _TRUTH)
    if data is not None:
        style = {"color": "B1", "size": canvas.marker_size(4), "width": 0}
        canvas.draw("data", "scatter", lambda panel: view.rows(data, "data", panel), **style)
    canvas.label("ylabel", lambda _: name)
    return canvas.collection


def plot_phase(
    idata: xr.DataTree,
    name: str,
    components: Sequence[Any] | None = None,
    *,
    truth: Any = None,
    draws: int = 10,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    max_nodes: int = 5000,
    **kwargs: Any,
) -> PlotCollection:
    """Plot one component of a path against another: a panel for each group.

    `draws`, `group`, `coords` and `max_nodes` are as in `plot_path`.

    Parameters
    ----------
    idata : DataTree
        The result of sampling.
    name : str
        A path with a vector state. For a smooth scalar process, ``f"{name}_state"`` holds the
        value and its derivatives.
    components : pair of labels, optional
        The components on the x and y axes. By default the first two.
    truth : array, optional
        A path to compare with, shaped like one draw.
    **kwargs
        As in `plot_path`. The visuals are "draws", "mean", "truth" and the labels.

    Returns
    -------
    PlotCollection
        The figure, with its ``show`` and ``savefig``.
    """
    view = PathView(idata, name, group, coords, max_nodes)
    state_dims = [dim for dim in view.series_dims if dim not in view.group_dims]
    if len(state_dims) != 1 or view.draws.sizes[state_dims[0]] < 2:
        raise ValueError(
            f"A phase portrait needs a vector state, and {name!r} has {view.draws.dims[2:]}. "
            f"A smooth process keeps its derivatives in '{name}_state'."
        )
    labels = view.draws[state_dims[0]].values.tolist()
    pair = labels[:2] if components is None else list(components)
    if len(pair) != 2 or not set(pair) <= set(labels):
        raise ValueError(f"components must be two of {labels}, not {pair}.")
    horizontal, vertical = ({state_dims[0]: label} for label in pair)

    def project(array: xr.DataArray, panel: Selection) -> tuple[np.ndarray, np.ndarray]:
        return at(array, panel | horizontal), at(array, panel | vertical)

    kwargs.setdefault("col_wrap", 3)
    panels = view.panels(list(view.group_dims))
    canvas = Canvas(panels, ["draws", "mean", "truth"], ("linear", "linear"), (5.5, 4.5), **kwargs)
    if draws:
        some = view.some_draws(draws)
        canvas.draw("draws", "line", lambda panel: join_lines(*project(some, panel)), **_DRAWS)
    mean = view.draws.mean(SAMPLE_DIMS)
    canvas.draw("mean", "line", lambda panel: project(mean, panel), **_MEAN)
    if truth is not None:
        true_path = view.on_nodes(truth, "truth")
        canvas.draw("truth", "line", lambda panel: project(true_path, panel), **_TRUTH)
    canvas.label("xlabel", lambda _: view.title(horizontal))
    canvas.label("ylabel", lambda _: view.title(vertical))
    if view.group_dims:
        canvas.label("title", view.title)
    return canvas.collection


def plot_path_ess(
    idata: xr.DataTree,
    name: str,
    *,
    min_ess: float = 400,
    coords: Mapping[str, Any] | None = None,
    max_nodes: int = 200,
    **kwargs: Any,
) -> PlotCollection:
    """Plot a path's bulk and tail ESS along time. Constant nodes, such as pins, are left blank.

    `coords` and `max_nodes` are as in `plot_path`.

    Parameters
    ----------
    idata : DataTree
        The result of sampling.
    name : str
        The path.
    min_ess : float
        The height of a line to compare with.
    **kwargs
        As in `plot_path`. The visuals are "bulk", "tail", "min_ess", "legend" and the labels.

    Returns
    -------
    PlotCollection
        The figure, with its ``show`` and ``savefig``.
    """
    view = PathView(idata, name, "posterior", coords, max_nodes)
    canvas = _time_canvas(view, ["bulk", "tail", "min_ess", "legend"], kwargs)
    draws = view.draws.transpose(..., *SAMPLE_DIMS).astype(float)
    mean = draws.mean(SAMPLE_DIMS)
    time_axis = mean.dims.index(view.time_dim)
    varying = is_varying(mean.values, draws.std(SAMPLE_DIMS).values, time_axis)
    styles = {"bulk": {"color": "C0"}, "tail": {"color": "C1"}}
    for method, style in styles.items():
        values = np.where(varying, ess(draws.values, method), np.nan)
        _draw_curve(canvas, view, method, mean.copy(data=values), style)
    _draw_curve(canvas, view, "min_ess", xr.full_like(mean, min_ess), {"color": "B3", "width": 1})
    canvas.label("ylabel", lambda _: "ESS")
    canvas.legend(styles)
    return canvas.collection


def _time_canvas(view: PathView, visuals: list[str], kwargs: dict[str, Any]) -> Canvas:
    panels = view.panels(view.series_dims)
    if panels.ndim > 1:
        kwargs.setdefault("col_wrap", min(panels.shape[-1], 4))
    size = (9, 3.2 if panels.size == 1 else 2.2)
    canvas = Canvas(panels, visuals, (view.time_scale, "linear"), size, **kwargs)
    canvas.label("xlabel", lambda _: str(view.time_dim))
    if view.series_dims:
        canvas.label("title", view.title)
    return canvas


def _draw_band(canvas: Canvas, view: PathView, mass: float) -> None:
    bounds = arviz_stats.eti(view.draws.astype(float), prob=mass, dim=list(SAMPLE_DIMS))
    bounds = bounds.transpose("ci_bound", ...)
    style = {"color": "C0", "alpha": 0.2}
    canvas.draw("band", "fill_between_y", lambda p: (at(view.times, p), *at(bounds, p)), **style)


def _draw_curve(
    canvas: Canvas, view: PathView, visual: str, values: xr.DataArray, style: dict[str, Any]
) -> None:
    canvas.draw(visual, "line", lambda panel: (at(view.times, panel), at(values, panel)), **style)
