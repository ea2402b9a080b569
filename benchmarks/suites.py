"""What each name on the command line runs."""

import gc
import inspect
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from benchmarks import applied, costs, footprint, linear, odes, schemes
from benchmarks.analysis import analysis
from benchmarks.case import Case
from benchmarks.comparison import Options, Rows, compare, progress
from benchmarks.interfaces import interfaces
from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS
from benchmarks.untuned import UNTUNED

LARGE = 100_000


def _problem(name: str, options: Options) -> Iterator[Case]:
    for n in options.n or [None]:
        yield PEERS[name].join(PROBLEMS[name].case(n))


def _simulated(make: Callable[..., Case], options: Options) -> Iterator[Case]:
    for size in [{"n": n} for n in options.n] or [{}]:
        yield make(options.rng(), **size)


CASES: dict[str, Callable[[Options], Iterator[Case] | list[Case]]] = {
    **{name: partial(_problem, name) for name in PROBLEMS},
    "lotka_volterra": lambda options: [odes.lotka_volterra(options.rng(), options.data)],
    "matern_counts": lambda options: [applied.matern_at_equal_accuracy(options)],
    "tbill": lambda options: [applied.tbill()],
    "local_level": partial(_simulated, linear.local_level),
    **{name: partial(_simulated, make) for name, make in UNTUNED.items()},
}
GROUPS = {
    "problems": list(PROBLEMS),
    "odes": ["lorenz_initial", "lotka_volterra"],
    "applied": ["matern_counts", "tbill", "local_level"],
    "untuned": list(UNTUNED),
}
STUDIES: dict[str, Callable[[Options], Rows]] = {
    study.__name__: study
    for study in (
        *(footprint.lorenz96, schemes.schemes, costs.growth, footprint.summary, footprint.memory),
        *(costs.limit, costs.gradient, footprint.scaling, costs.cores, footprint.startup),
        *(interfaces, analysis),
    )
}


def tables(names: list[str], options: Options) -> Iterator[str]:
    """Run what is named: first the cases, which share a table, then each study."""
    chosen = [case for name in names for case in GROUPS.get(name, [name]) if case in CASES]
    if chosen:
        cases = (case for name in dict.fromkeys(chosen) for case in CASES[name](options))
        yield compare(cases, options)
    for study in (STUDIES[name] for name in names if name in STUDIES):
        rows = []
        for row in study(options):
            progress(f"{study.__name__}: " + ", ".join(map(_cell, row.values())))
            rows.append(row)
            # Results of sampling hold cycles. Few rows are large enough to need this.
            if row.get("n", 0) >= LARGE:
                gc.collect()
        table = pd.DataFrame(rows).to_string(index=False, float_format=_cell, na_rep="-")
        yield f"{inspect.getdoc(study)}\n\n{table}"


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
