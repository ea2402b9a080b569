"""Run every side of a case, and reduce the runs to records."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.case import OURS, Case
from benchmarks.measure import Run, disagreement, monitored
from benchmarks.nuts import run_nutpie
from benchmarks.runners import run_pathspace

type Rows = Iterator[dict[str, Any]]


class Options(NamedTuple):
    """The choices of the command line, which every suite reads."""

    seeds: range
    cap: float
    data_seed: int
    n: tuple[int, ...] = ()
    data: Path | None = None
    peers: bool = True
    all_forms: bool = False

    def rng(self) -> np.random.Generator:
        """Return a new generator of data, so that a case does not depend on those before it."""
        return np.random.default_rng(self.data_seed)


def compare(cases: Iterable[Case], options: Options) -> str:
    """Return the table of our rate against the peers' on each case."""
    records = [record for case in cases for record in _records(case, options)]
    return f"{report.render(report.tabulate(records))}\n\n{report.LEGEND}"


def progress(message: str) -> None:
    """Say how far a run has come, apart from the tables."""
    print(message, file=sys.stderr, flush=True)


def _records(case: Case, options: Options) -> Rows:
    for run in run_pathspace(case, options.seeds):
        ours = monitored(case, run.draws)
        yield _announced(case, OURS, run, np.nan)
    for form in case.peers if options.peers else ():
        for sampler, run in run_nutpie(case, form, options.seeds, options.cap):
            gap = disagreement(monitored(case, run.draws), ours) if run.draws else np.nan
            yield _announced(case, sampler, run, gap)


def _announced(case: Case, sampler: str, run: Run, gap: float) -> dict[str, Any]:
    record = report.record(case, sampler, run, gap)
    progress(f"{case.name}, n = {case.n}, {sampler}: {record['rate']:,.1f} ESS/s")
    return record
