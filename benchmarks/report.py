"""The table of results."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.case import OURS, Case
from benchmarks.measure import Run, score

LEGEND = """\
Medians over seeds, in CPU seconds; R-hat and gap are the worst, and set-up the longest.
ratio: ESS/s over that of the best peer in this run, whether or not the peer converged.
gap: the largest distance of a mean or sd from ours, in standard errors.
capped: runs cut short by --cap. Their ESS/s is projected to a full run, or missing if too
few draws were made; the ratio then leaves that peer out, so raise --cap before quoting it."""

_FORMATS = {
    "ESS/s": "{:,.1f}",
    "ratio": "{:,.2f}",
    "evals/ESS": "{:,.1f}",
    "ESS": "{:,.0f}",
    "R-hat": "{:.3f}",
    "gap": "{:.1f}",
    "sample s": "{:,.2f}",
    "set-up s": "{:,.1f}",
}


def record(case: Case, sampler: str, run: Run, gap: float = np.nan) -> dict[str, Any]:
    """Reduce a run to one row of figures."""
    return {
        "problem": case.name,
        "n": case.n,
        "sampler": sampler,
        **score(case, run)._asdict(),
        "gap": gap,
        "seconds": run.seconds,
        "setup_seconds": run.setup_seconds,
        "capped": run.capped,
    }


def tabulate(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Pool the seeds, and set each sampler's rate against the best peer's on the same problem."""
    table = (
        pd.DataFrame(records)
        .groupby(["problem", "n", "sampler"], sort=False)
        .agg(
            **{
                "ESS/s": ("rate", "median"),
                "evals/ESS": ("evaluations_per_ess", "median"),
                "ESS": ("ess", "median"),
                "R-hat": ("r_hat", "max"),
                "gap": ("gap", "max"),
                "sample s": ("seconds", "median"),
                "set-up s": ("setup_seconds", "max"),
                "converged": ("converged", _tally),
                "capped": ("capped", _tally),
            }
        )
    )
    peers = table["ESS/s"].where(table.index.get_level_values("sampler") != OURS)
    table.insert(1, "ratio", table["ESS/s"] / peers.groupby(["problem", "n"]).transform("max"))
    return table


def render(table: pd.DataFrame) -> str:
    """Format the table for a terminal."""
    formatters = {column: pattern.format for column, pattern in _FORMATS.items()}
    return table.reset_index().to_string(index=False, formatters=formatters, na_rep="-")


def _tally(flags: pd.Series) -> str:
    return f"{flags.sum()}/{flags.size}"
