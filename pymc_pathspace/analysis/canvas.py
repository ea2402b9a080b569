"""A thin layer over ArviZ's PlotCollection that evens out its back ends."""

from __future__ import annotations

import html
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from arviz_base import rcParams

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

Selection = dict[Hashable, Any]
Visuals = Mapping[str, Mapping[str, Any] | bool]

_DOTS_PER_INCH = 100


class Canvas:
    """The panels of one figure.

    Parameters
    ----------
    panels : DataArray
        A named array with one element for each panel. Only its coordinates matter.
    known_visuals : sequence of str
        The keys that `visuals` may have.
    scales : (str, str)
        The x and y axes: "linear", "log" or "datetime".
    panel_size : (float, float)
        The default width and height of a panel, in inches.
    plot_collection, backend, visuals, **pc_kwargs
        As in ArviZ's plots.
    """

    def __init__(
        self,
        panels: xr.DataArray,
        known_visuals: Sequence[str],
        scales: tuple[str, str],
        panel_size: tuple[float, float],
        *,
        plot_collection: PlotCollection | None = None,
        backend: str | None = None,
        visuals: Visuals | None = None,
        **pc_kwargs: Any,
    ) -> None:
        self.visuals = dict(visuals or {})
        known = [*known_visuals, "title", "xlabel", "ylabel"]
        if unknown := sorted(set(self.visuals) - set(known)):
            raise ValueError(f"Unknown visuals {unknown}. This plot has {known}.")
        self.panels = panels.to_dataset()
        if plot_collection is not None:
            backend = plot_collection.backend
            # ArviZ finds panels by variable, so a forecast takes the name of the path under it.
            if len(shown := list(plot_collection.data)) == 1:
                self.panels = panels.to_dataset(name=shown[0])
        self.backend = backend or rcParams["plot.backend"]
        self.primitives = import_module(f"arviz_plots.backend.{self.backend}")
        if plot_collection is None:
            plot_collection = self._create(panels, scales, panel_size, pc_kwargs)
        self.collection = plot_collection
        for axis, scale in zip("xy", scales, strict=True):
            self._set_scale(axis, scale)

    def draw(
        self, visual: str, primitive: str, arguments: Callable[[Selection], tuple], **style: Any
    ) -> None:
        """Call a back end's `primitive` in each panel, on ``arguments(the panel's selection)``."""
        chosen = self.visuals.get(visual, True)
        if chosen is False:
            return

        def paint(_: xr.DataArray, target: Any, sel: Selection, **options: Any) -> Any:
            del options["var_name"], options["isel"]
            options = style | options | ({} if chosen is True else dict(chosen))
            return getattr(self.primitives, primitive)(*arguments(sel), target, **options)

        self.collection.map(paint, visual, data=self.panels, subset_info=True)

    def label(self, visual: str, text: Callable[[Selection], str]) -> None:
        """Write the "title", "xlabel" or "ylabel" of each panel, as plain text."""
        # A plot that is laid over another keeps the labels of the first, unless asked not to.
        if visual in self.collection.viz and visual not in self.visuals:
            return
        self.draw(visual, visual, lambda panel: (self._plain(text(panel)),))

    def legend(self, styles: Mapping[str, dict[str, Any]]) -> None:
        """Add a legend with a line in each style."""
        if self.backend == "none" or self.visuals.get("legend") is False:
            return
        # Bokeh's default margin would lay the legend over the last panel.
        options = {"margin": 5} if self.backend == "bokeh" else {}
        labels = [self._plain(label) for label in styles]
        self.primitives.legend(
            self.collection, list(styles.values()), labels, update_visuals=False, **options
        )

    def set_xticks(self, ticks: list[int]) -> None:
        """Label the x axes at these values only."""
        for target in self._targets():
            self.primitives.xticks(ticks, list(map(str, ticks)), target)
            if self.backend == "matplotlib":
                target.set_xticks([], minor=True)

    def marker_size(self, diameter: float) -> float:
        """Return a marker's size: Bokeh measures its diameter, the other back ends its area."""
        return diameter if self.backend == "bokeh" else diameter**2

    def _create(
        self,
        panels: xr.DataArray,
        scales: tuple[str, str],
        panel_size: tuple[float, float],
        pc_kwargs: dict[str, Any],
    ) -> PlotCollection:
        # Imported here because it takes a while, and sampling does not need it.
        from arviz_plots import PlotCollection

        pc_kwargs.setdefault("cols", ["__variable__", *panels.dims])
        columns = min(panels.size, pc_kwargs.setdefault("col_wrap", 1 if panels.size <= 4 else 4))
        figure = dict(pc_kwargs.pop("figure_kwargs", None) or {})
        if "figsize" not in figure:
            width = min(panel_size[0] * columns, 14)
            height = panel_size[1] * np.ceil(panels.size / columns) + 0.6
            figure["figsize"] = (round(width * _DOTS_PER_INCH), round(height * _DOTS_PER_INCH))
            figure["figsize_units"] = "dots"
        if self.backend == "matplotlib":
            figure.setdefault("layout", "constrained")
        if self.backend == "bokeh":
            # Bokeh fixes an axis's type when the figure is made.
            types = {"x_axis_type": scales[0], "y_axis_type": scales[1]}
            figure["subplot_kws"] = types | figure.get("subplot_kws", {})
        return PlotCollection.wrap(
            self.panels, backend=self.backend, figure_kwargs=figure, **pc_kwargs
        )

    def _set_scale(self, axis: str, scale: str) -> None:
        for target in self._targets():
            if scale == "log" and self.backend == "plotly":
                getattr(target, f"update_{axis}axes")(type="log", exponentformat="power")
            elif scale == "log" and self.backend == "matplotlib":
                target.set(**{f"{axis}scale": "log"})
            elif scale == "datetime" and self.backend == "matplotlib":
                # The default labels of dates run into each other.
                dates, line = import_module("matplotlib.dates"), getattr(target, f"{axis}axis")
                line.set_major_locator(locator := dates.AutoDateLocator())
                line.set_major_formatter(dates.ConciseDateFormatter(locator))

    def _targets(self) -> list[Any]:
        targets: list[Any] = []
        self.collection.map(
            lambda _, target: targets.append(target),
            data=self.panels,
            store_artist=False,
            ignore_aes="all",
        )
        return targets

    def _plain(self, text: str) -> str:
        """Keep a back end from reading the user's text as TeX or HTML."""
        if self.backend == "matplotlib":
            return text.replace("$", r"\$")
        if self.backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;")
        if self.backend == "bokeh":
            # Bokeh has no escape; a zero-width space breaks its delimiters $$, \[ and \(.
            return text.replace("$", "$\u200b").replace("\\", "\\\u200b")
        return text


def join_lines(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the rows of `y` into one line with gaps, which every back end draws as one artist."""
    x, y = np.broadcast_arrays(x, y)
    return np.hstack([x, x[:, -1:]]).ravel(), np.hstack([y, np.full((len(y), 1), np.nan)]).ravel()


def labelled_panels(name: str, dim: str, labels: Sequence[str]) -> xr.DataArray:
    """Return panels for a `Canvas`, one for each label."""
    return xr.DataArray(np.zeros(len(labels)), {dim: list(labels)}, dim, name=name)
