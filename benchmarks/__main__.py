"""Time this library against nutpie on hand-written PyMC, in one run on one core."""

import argparse
import logging
import platform
import sys
from importlib.metadata import version

from threadpoolctl import threadpool_limits

from benchmarks import report, runners
from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("problems", nargs="*", metavar="problem", help=f"of {', '.join(PROBLEMS)} (default: all)")
    add("--seeds", type=int, default=1, help="runs of each sampler (default: %(default)s)")
    add("--n", type=int, nargs="+", help="numbers of cells (default: each problem's own)")
    add("--cap", type=float, default=120, help="CPU seconds a peer run (default: %(default)s)")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--all-forms", action="store_true", help="run the peers' slow forms too")
    choice.add_argument("--no-peers", action="store_true", help="time this library alone")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.problems if name not in PROBLEMS]:
        parser.error(f"no problem named {unknown[0]!r}; choose from {', '.join(PROBLEMS)}")
    if min(arguments.seeds, arguments.cap, *(arguments.n or [])) <= 0:
        parser.error("--seeds, --cap and --n must be positive")
    return arguments


def main() -> None:
    """Run the chosen problems and print the table."""
    arguments = parse_arguments()
    logging.getLogger("pymc").setLevel(logging.WARNING)
    seeds, records = range(1, arguments.seeds + 1), []
    for name in arguments.problems or PROBLEMS:
        problem, peer = PROBLEMS[name], PEERS[name]
        forms = peer.contenders + (peer.others if arguments.all_forms else ())
        for n in arguments.n or [problem.n]:
            samplers = {report.OURS: runners.run_pathspace(problem, n, seeds)}
            for form in () if arguments.no_peers else forms:
                runs = runners.run_nutpie(problem, n, form, seeds, arguments.cap)
                samplers[f"nutpie, {form}"] = runs
            for sampler, runs in samplers.items():
                for run in runs:
                    records.append(report.record(problem, n, sampler, run))
                    rate = records[-1]["rate"]
                    print(f"{name}, n = {n}, {sampler}: {rate:,.1f} ESS/s", file=sys.stderr)
    versions = ", ".join(f"{name} {version(name)}" for name in ("pymc", "numba", "nutpie"))
    print(f"\n{report.render(report.tabulate(records))}\n\n{report.LEGEND}")
    print(f"Python {platform.python_version()} on {platform.machine()}, {versions}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
