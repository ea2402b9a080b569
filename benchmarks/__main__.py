"""Time this library against other samplers on hand-written PyMC, in one run."""

import argparse
import logging
import platform
import secrets
import warnings
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.analysis import FEWEST_DRAWS
from benchmarks.comparison import Options
from benchmarks.lineup import Lineup
from benchmarks.odes import read_pelts
from benchmarks.samplers import SAMPLERS
from benchmarks.suites import CASES, GROUPS, STUDIES, tables


def parse_arguments(words: list[str] | None = None) -> tuple[list[str], Options]:
    """Read the command line: what to run, and how."""
    known = f"suites {', '.join([*GROUPS, *STUDIES])}; cases {', '.join(CASES)}"
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="name", help=f"{known} (default: problems)")
    add("--seeds", type=int, default=1, help="runs of each sampler (default: %(default)s)")
    add("--n", type=int, nargs="+", default=[], help="numbers of cells, where the size is free")
    add("--cap", type=float, default=120, help="CPU seconds a peer run (default: %(default)s)")
    add("--data", type=Path, help="a CSV file with year, hare and lynx, for lotka_volterra")
    add("--data-seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    add("--draws", type=int, help="draws a chain in scaling, cores, interfaces and analysis")
    add("--csv", type=Path, metavar="FILE", help="write the table of the cases to this file too")
    _add_lineup(parser)
    given = parser.parse_args(words)
    if unknown := [name for name in given.names if name not in CASES | GROUPS | STUDIES]:
        parser.error(f"nothing is named {unknown[0]!r}; choose from the {known}")
    if min(given.seeds, given.cap, *given.n) <= 0 or given.data_seed < 0:
        parser.error("--seeds, --cap and --n must be positive, and --data-seed not negative")
    if given.draws is not None and given.draws < FEWEST_DRAWS:
        parser.error(f"--draws must be at least {FEWEST_DRAWS}")
    if given.csv and (given.csv.is_dir() or not given.csv.parent.is_dir()):
        parser.error(f"--csv must name a file in a folder that exists, not {given.csv}")
    lineup = _lineup(given)
    if missing := [name for name in lineup.samplers if not SAMPLERS[name].installed]:
        parser.error(f"{missing[0]} is not installed. Install the peers: pip install '.[peers]'")
    if given.data:
        try:
            read_pelts(given.data)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    return given.names or ["problems"], Options(
        seeds=range(1, given.seeds + 1),
        cap=given.cap,
        data_seed=given.data_seed,
        n=tuple(given.n),
        data=given.data,
        lineup=lineup,
        draws=given.draws,
        csv=given.csv,
    )


def _add_lineup(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--peers", nargs="+", choices=[*SAMPLERS, "all"], help="the samplers (default: nutpie)")
    add("--no-peers", action="store_true", help="time this library alone")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--forms", nargs="+", default=[], metavar="FORM", help="only these, such as centred")
    add("--all-forms", action="store_true", help="run the peers' slow forms too")
    add("--best", action="store_true", help="only each case's leading peers and forms")


def _lineup(given: argparse.Namespace) -> Lineup:
    names = [] if given.no_peers else given.peers or ["all" if given.best else "nutpie"]
    samplers = tuple(SAMPLERS if "all" in names else dict.fromkeys(names))
    return Lineup(samplers, tuple(given.forms), given.all_forms, given.best)


def main() -> None:
    """Run what was chosen and print the tables."""
    names, options = parse_arguments()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    # The peers raise these: `pm.ode` as it compiles, and nutpie when stopped with no draws.
    warnings.filterwarnings("ignore", ".*DifferentialEquation|Found chain dimension")
    # CUQIpy warns as it is imported, and pymc-extras of data without dates.
    warnings.filterwarnings("ignore", "pkg_resources is deprecated|No time index found")
    peers = [SAMPLERS[name].distribution for name in options.lineup.samplers]
    packages = dict.fromkeys(["pymc", "numba", *peers])
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"Python {platform.python_version()} on {platform.machine()}, {versions}")
    print(f"--data-seed {options.data_seed} --cap {options.cap:g}", flush=True)
    for table in tables(names, options):
        print(f"\n{table}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
