"""Run every side of a case, and reduce the runs to records."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.case import OURS, Case
from benchmarks.lineup import Lineup
from benchmarks.measure import Run, disagreement, monitored
from benchmarks.runners import run_pathspace
from benchmarks.samplers import SAMPLERS

type Rows = Iterator[dict[str, Any]]


class Options(NamedTuple):
    """The choices of the command line, which every suite reads."""

    seeds: range
    cap: float
    data_seed: int
    n: tuple[int, ...] = ()
    data: Path | None = None
    lineup: Lineup = Lineup()
    draws: int | None = None
    csv: Path | None = None

    def rng(self) -> np.random.Generator:
        """Return a new generator of data, so that a case does not depend on those before it."""
        return np.random.default_rng(self.data_seed)


def compare(cases: Iterable[Case], options: Options) -> str:
    """Return the table of our rate against the peers' on each case."""
    records = []
    for case in cases:
        records.extend(_records(case, options))
        # Written after each case, so that an interrupted run keeps what it has.
        if options.csv:
            report.tabulate(records).to_csv(options.csv)
    return f"{report.render(report.tabulate(records))}\n\n{report.LEGEND}"


def progress(message: str) -> None:
    """Say how far a run has come, apart from the tables."""
    print(message, file=sys.stderr, flush=True)


def _records(case: Case, options: Options) -> Rows:
    for run in run_pathspace(case, options.seeds):
        ours = monitored(case, run.draws)
        yield _announced(case, OURS, run, np.nan)
    entries = options.lineup.entries(case)
    if options.lineup.samplers and not entries:
        progress(f"{case.name}: none of the chosen peers takes any of the chosen forms")
    for name, form in entries:
        for sampler, run in SAMPLERS[name].run(case, form, options.seeds, options.cap):
            gap = disagreement(monitored(case, run.draws), ours) if run.draws else np.nan
            yield _announced(case, sampler, run, gap)


def _announced(case: Case, sampler: str, run: Run, gap: float) -> dict[str, Any]:
    record = report.record(case, sampler, run, gap)
    figures = f"{record['rate']:,.1f} ESS/s in {run.seconds:,.1f} s"
    progress(f"{case.name}, n = {case.n}, {sampler}: {figures}")
    return record
