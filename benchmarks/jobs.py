"""Work that needs a process of its own: ``python -m benchmarks.jobs NAME JSON_ARGUMENTS``.

Each job imports what it needs as it runs, so that no side pays for the other's imports.
"""

import json
import logging
import sys
import time
from typing import Any

import psutil


def lorenz96(n: int, seed: int) -> dict[str, Any]:
    """Sample Lorenz-96 on two cores with the default settings, checks included."""
    import numpy as np

    import pymc_pathspace as ps
    from benchmarks import odes

    model = odes.lorenz96(np.random.default_rng(seed), n)
    begun = time.perf_counter()
    idata = ps.sample(model=model, cores=2, progressbar=False, random_seed=seed)
    seconds, table = time.perf_counter() - begun, ps.summary(idata)
    return {
        "ps.sample wall s": seconds,
        "worst ESS": float(table[["ess_bulk", "ess_tail"]].min(axis=None)),
        "R-hat": float(table["r_hat"].max()),
        "result MB": idata.nbytes / 1e6,
    }


def whole_result(name: str, n: int, draws: int) -> dict[str, Any]:
    """Keep every node of a problem, and run the checks."""
    from benchmarks.problems import PROBLEMS
    from benchmarks.runners import sample

    imports = _resident_megabytes()
    idata = sample(PROBLEMS[name].build(n), draws, random_seed=1, compute_convergence_checks=True)
    return {"imports MB": imports, "result MB": idata.nbytes / 1e6}


def thinned_result(name: str, n: int, draws: int) -> dict[str, Any]:
    """Keep only the monitored nodes of a problem."""
    from benchmarks.measure import score
    from benchmarks.problems import PROBLEMS
    from benchmarks.runners import run_pathspace

    imports, case = _resident_megabytes(), PROBLEMS[name].case(n).thinned()
    result = score(case, next(run_pathspace(case, [1], draws)))
    return {"imports MB": imports, "ms/ESS": 1e3 / result.rate, "R-hat": result.r_hat}


def first_result(name: str, draws: int, seed: int) -> dict[str, Any]:
    """Go from nothing to a checked result with this library."""
    from benchmarks.measure import Run, score
    from benchmarks.problems import PROBLEMS
    from benchmarks.runners import sample

    case = PROBLEMS[name].case()
    idata = sample(case.model(), draws, random_seed=seed, compute_convergence_checks=True)
    seconds = _cpu_seconds()
    found = {variable: idata.posterior[variable].to_numpy() for variable in case.variables}
    return {"CPU s": seconds, "ESS": score(case, Run(found, 0, seconds, 0)).ess, "capped": False}


def first_peer_result(
    name: str, draws: int, seed: int, form: str, cap: float, n: int, parameters: list[str]
) -> dict[str, Any]:
    """Go from nothing to a result with nutpie."""
    from functools import partial

    from benchmarks.case import Case
    from benchmarks.measure import score
    from benchmarks.peers import PEERS
    from benchmarks.samplers import nutpie_nuts

    build = partial(PEERS[name].build, n, form)
    case = Case(name, n, build, {form: build}, tuple(parameters))
    _, run = next(nutpie_nuts.run(case, form, [seed], cap, draws))
    return {"CPU s": _cpu_seconds(), "ESS": score(case, run).ess, "capped": run.capped}


def _resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def _cpu_seconds() -> float:
    """Return the CPU time of this process and of the compilers that it has called."""
    return sum(psutil.Process().cpu_times()[:4])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
