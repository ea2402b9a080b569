"""Draw our rate over the best peer's for each case, from the tables that ``--csv`` writes."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.case import OURS

OUTPUT = Path(__file__).parents[1] / "docs" / "images" / "speed.png"
COLUMNS = ["problem", "n", "sampler", "ESS/s", "converged"]
FASTER, SLOWER, FAINT = "#1f6fb2", "#c8553d", "#666666"


def read_table(path: Path) -> pd.DataFrame:
    """Read one file, and give each peer's row our rate over its own in that same run."""
    table = pd.read_csv(path)
    if missing := [name for name in COLUMNS if name not in table]:
        raise ValueError(f"{path} has no column {missing[0]!r}. Write it with --csv.")
    is_ours = table["sampler"] == OURS
    ours = table["ESS/s"].where(is_ours).groupby([table["problem"], table["n"]]).transform("max")
    converged = ~table["converged"].str.startswith("0/")
    return table[COLUMNS].assign(ratio=ours / table["ESS/s"], converged=converged)[~is_ours]


def best_peers(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the row of each case's best peer, from the lowest ratio up, with NaN for no score."""
    return pd.concat(tables).sort_values("ratio").drop_duplicates(["problem", "n"])


def draw(best: pd.DataFrame) -> Figure:
    """Draw a line from 1 to each ratio. A hollow end marks a peer that did not converge."""
    figure = Figure(figsize=(8, 1.1 + 0.26 * len(best)), dpi=150, layout="constrained")
    axes, rows, ratios = figure.subplots(), np.arange(len(best)), best["ratio"].to_numpy()
    colours = np.where(ratios < 1, SLOWER, FASTER)
    unconverged = ~best["converged"].to_numpy()
    axes.hlines(rows, 1, ratios, colors=colours, linewidth=2)
    faces = np.where(unconverged, "#ffffff", colours)
    axes.scatter(ratios, rows, facecolors=faces, edgecolors=colours, linewidths=1.5, zorder=3)
    for row, ratio in enumerate(ratios):
        label, place = f"{float(f'{ratio:.2g}'):,g}", (max(ratio, 1), row)
        axes.annotate(
            label, place, (7, 0), textcoords="offset points", va="center_baseline", fontsize=9
        )
    axes.axvline(1, color=FAINT, linewidth=1)
    axes.set(xscale="log", ylim=(-0.7, len(best) - 0.3))
    axes.set_xlim(min(ratios.min(), 1) / 1.4, max(ratios.max(), 10) ** 1.17)
    axes.set_xlabel("Effective draws a second, over those of the best peer")
    axes.set_yticks(rows, best["problem"] + best["n"].map(", n = {:,}".format), fontsize=9)
    peers = axes.secondary_yaxis("right")
    peers.set_yticks(rows, best["sampler"], fontsize=8, color=FAINT)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x", color="#e6e6e6")
    for each in (axes, peers):
        each.spines[:].set_visible(False)
        each.tick_params(length=0)
    if unconverged.any():
        axes.set_title("Hollow: the peer did not converge", loc="right", fontsize=8, color=FAINT)
    return figure


def main(words: list[str] | None = None) -> None:
    """Read the files and write the picture."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.figure", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--output", type=Path, default=OUTPUT, help="default: the README's")
    given = parser.parse_args(words)
    try:
        best = best_peers([read_table(path) for path in given.files])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    scored = best["ratio"].notna()
    if not scored.any():
        parser.error("no case has a rate of both this library and a peer")
    for name in best["problem"][~scored]:
        print(f"{name} is left out: no peer made enough draws. Raise --cap.")
    draw(best[scored]).savefig(given.output)
    ratios = best["ratio"][best["converged"]].dropna()
    mean = np.exp(np.log(ratios).mean())
    print(f"{given.output}: geometric mean {mean:,.1f}, over the {ratios.size} converged peers")


if __name__ == "__main__":
    main()
