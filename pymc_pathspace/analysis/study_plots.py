"""Plots of a study's table against the number of cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_pathspace.analysis.canvas import Canvas, Selection, join_lines, labelled_panels

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_MAX_QUANTITIES = 6
_MEASURES = {
    "acceptance": "acceptance",
    "ess_per_evaluation": "ESS per evaluation",
    "ess_per_second": "ESS per second",
}

# Gives a series' values and standard errors in one panel.
Reader = Callable[[pd.DataFrame, str], tuple[pd.Series, pd.Series]]


def plot_refinement(table: pd.DataFrame, tolerance: float, **kwargs: Any) -> PlotCollection:
    """Plot each level's distance from the limit, in posterior sds, from a study's summary."""
    if table["bias"].isna().all():
        raise ValueError("Errors can be estimated from three finished levels or more.")
    # The fitted biases would draw a clean power law even through noise.
    table = table.assign(
        mean_error=table["mean"] - table["extrapolated"],
        sd_error=table["sd"] - table["sd_extrapolated"],
        scale=table["sd"].groupby("quantity").transform("last"),
    )
    size = np.fmax(table["mean_error"].abs(), 2 * table["sd_error"].abs()) / table["scale"]
    worst = size.groupby("quantity").max().nlargest(_MAX_QUANTITIES).index
    columns = {"mean": ("mean_error", "bias_error"), "sd": ("sd_error", "sd_bias_error")}

    def read(rows: pd.DataFrame, moment: str) -> tuple[pd.Series, pd.Series]:
        value, error = columns[moment]
        return rows[value].abs() / rows["scale"], rows[error] / rows["scale"]

    canvas = _canvas(table, list(columns), ["tolerance"], kwargs)
    styles = _draw_series(canvas, {name: table.xs(name) for name in worst}, read)
    n = table.index.unique("n").to_numpy()
    styles["tolerance"] = {"color": "B2", "linestyle": "C1"}
    allowed = {"mean": np.full(n.shape, tolerance), "sd": np.full(n.shape, tolerance / 2)}
    canvas.draw("tolerance", "line", lambda p: (n, allowed[p["measure"]]), **styles["tolerance"])
    canvas.label("ylabel", lambda panel: f"error of the {panel['measure']} / posterior sd")
    canvas.legend(styles)
    return canvas.collection


def plot_comparison(table: pd.DataFrame, **kwargs: Any) -> PlotCollection:
    """Plot each sampler's measures from a comparison's summary."""

    def read(rows: pd.DataFrame, measure: str) -> tuple[pd.Series, pd.Series]:
        return rows[measure], rows[f"{measure}_se"]

    canvas = _canvas(table, list(_MEASURES), ["disagrees"], kwargs)
    series = {name: table.xs(name) for name in table.index.unique("sampler")}
    styles = _draw_series(canvas, series, read)
    flagged = table[table["disagrees"]].droplevel("sampler")
    if len(flagged):
        ring = {"facecolor": "B0", "edgecolor": "B1", "size": canvas.marker_size(9), "width": 1.5}
        canvas.draw("disagrees", "scatter", lambda p: _points(flagged[p["measure"]]), **ring)
    canvas.label("ylabel", lambda panel: _MEASURES[panel["measure"]])
    canvas.legend(styles)
    return canvas.collection


def _canvas(
    table: pd.DataFrame, measures: list[str], visuals: list[str], kwargs: dict[str, Any]
) -> Canvas:
    panels = labelled_panels("study", "measure", measures)
    visuals = ["line", "point", "error", "legend", *visuals]
    kwargs.setdefault("col_wrap", len(measures))
    canvas = Canvas(panels, visuals, ("log", "log"), (5.5, 3.6), **kwargs)
    canvas.label("xlabel", lambda _: "cells n")
    canvas.set_xticks(table.index.unique("n").tolist())
    return canvas


def _draw_series(
    canvas: Canvas, series: dict[str, pd.DataFrame], read: Reader
) -> dict[str, dict[str, Any]]:
    """Draw a line with error bars for each series, and return the styles for a legend."""
    styles = {name: {"color": f"C{number}"} for number, name in enumerate(series)}
    for name, rows in series.items():

        def points(panel: Selection, rows: pd.DataFrame = rows) -> tuple[np.ndarray, np.ndarray]:
            return _points(read(rows, panel["measure"])[0])

        def bars(panel: Selection, rows: pd.DataFrame = rows) -> tuple[np.ndarray, np.ndarray]:
            values, errors = read(rows, panel["measure"])
            n, centre = _points(values)
            # A log axis cannot reach zero, so a bar stops a decade below its point.
            low = np.maximum(centre - errors.to_numpy(), centre / 10)
            return join_lines(n[:, None], np.c_[low, centre + errors.to_numpy()])

        canvas.draw("error", "line", bars, alpha=0.5, width=1, **styles[name])
        canvas.draw("line", "line", points, width=1.5, **styles[name])
        canvas.draw("point", "scatter", points, size=canvas.marker_size(5), **styles[name])
    return styles


def _points(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    return values.index.to_numpy(float), values.where(values > 0).to_numpy(float)
