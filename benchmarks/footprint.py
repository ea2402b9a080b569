"""Memory, start-up and diagnostics: what a whole process costs its user."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import xarray as xr
from pymc.stats.convergence import run_convergence_checks

import pymc_pathspace as ps
from benchmarks import jobs
from benchmarks.case import OURS, Case
from benchmarks.clock import timed
from benchmarks.comparison import Options, Rows
from benchmarks.measure import DRAWS, Run, score
from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS
from benchmarks.runners import run_pathspace, sample
from benchmarks.samplers import nutpie_nuts

SLICE = 2000
TARGET_ESS = 1000
POLL_SECONDS = 0.02


def lorenz96(options: Options) -> Rows:
    """Lorenz-96 on two cores. The peak is that of all its processes, with shared pages once."""
    for n in options.n or (1000,):
        for seed in options.seeds:
            yield {"n": n} | isolated(jobs.lorenz96, n=n, seed=options.data_seed + seed)


def summary(options: Options) -> Rows:
    """CPU seconds to check 1,000 draws. PyMC's check is timed on 2,000 nodes and scaled up."""
    for n in options.n or (100_000,):
        model = PROBLEMS["observed_well"].build(n)
        idata = sample(model, 500, random_seed=1)
        # The fixed start is left out, because it has no R-hat.
        part = idata.posterior.dataset.isel(time=slice(1, SLICE + 1)).copy(deep=True)
        sliced = xr.DataTree.from_dict({"posterior": part, "sample_stats": idata.sample_stats})
        ours = timed(ps.summary, idata)[1]
        theirs = timed(run_convergence_checks, sliced, model)[1] * n / part.sizes["time"]
        yield {"n": n, "ps.summary": ours, "PyMC, scaled": theirs, "share": ours / theirs}


def memory(options: Options) -> Rows:
    """Peak resident memory of `ps.sample` beyond the imports, as a multiple of its result."""
    for name, default, draws in (("observed_well", 100_000, 500), ("lorenz_forced", 8000, 1000)):
        for n in options.n or (default,):
            row = isolated(jobs.whole_result, name=name, n=n, draws=draws)
            ratio = (row["peak MB"] - row["imports MB"]) / row["result MB"]
            yield {"problem": name, "n": n, **row, "ratio": ratio}


def scaling(options: Options) -> Rows:
    """Time and memory beyond the imports on unknown_noise, and their growth from the row before."""
    before, draws = None, options.draws or DRAWS
    for n in options.n or (1000, 10_000, 100_000, 1_000_000):
        row = {"n": n} | isolated(jobs.thinned_result, name="unknown_noise", n=n, draws=draws)
        now = row["ms/ESS"], row["peak MB"] - row["imports MB"]
        if before:
            row |= {"time growth": now[0] / before[0], "memory growth": now[1] / before[1]}
        yield row
        before = now


def startup(options: Options) -> Rows:
    """CPU seconds from a new process to a worst ESS of about 1,000, with empty and full caches.

    A pilot run chooses each side's draws. Every chosen form of nutpie's runs, since the fastest
    to sample need not be the fastest to compile. Where the cap stopped the peer, its time and
    the ratio are lower bounds.
    """
    for name in ("observed_well", "unknown_noise"):
        case = PEERS[name].join(PROBLEMS[name].case())
        draws = _draws_needed(case, next(run_pathspace(case, [0])))
        ours = _cold_and_warm(jobs.first_result, name=name, draws=draws)
        for cache, row in ours.items():
            yield {"problem": name, "sampler": OURS, "caches": cache, **row}
        for form in (form for peer, form in options.lineup.entries(case) if peer == "nutpie"):
            label, pilot = next(nutpie_nuts.run(case, form, [0], options.cap))
            peer = {"form": form, "cap": options.cap, "n": case.n, "parameters": case.parameters}
            peer |= {"name": name, "draws": _draws_needed(case, pilot)}
            for cache, row in _cold_and_warm(jobs.first_peer_result, **peer).items():
                row["over ours"] = row["CPU s"] / ours[cache]["CPU s"]
                yield {"problem": name, "sampler": label, "caches": cache, **row}


def isolated(
    job: Callable[..., dict[str, Any]], environment: dict[str, str] | None = None, **arguments: Any
) -> dict[str, Any]:
    """Run a job in a new process, and add its peak resident memory to what it returns."""
    command = [sys.executable, "-m", jobs.__name__, job.__name__, json.dumps(arguments)]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    variables, root = os.environ | threads | (environment or {}), Path(__file__).parents[1]
    peak = 0
    # A file cannot fill up and block the job, as a pipe can.
    with tempfile.TemporaryFile() as output:
        with psutil.Popen(command, stdout=output, env=variables, cwd=root) as process:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))
                time.sleep(POLL_SECONDS)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return json.loads(output.readlines()[-1]) | {"peak MB": peak / 1e6}


def _cold_and_warm(job: Callable[..., dict[str, Any]], **arguments: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={folder}/pytensor"
        caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "PYTENSOR_FLAGS": flags.lstrip(",")}
        return {cache: isolated(job, caches, seed=1, **arguments) for cache in ("cold", "warm")}


def _draws_needed(case: Case, pilot: Run) -> int:
    """Scale up a pilot's draws. If the cap left it none, the cap will stop any number."""
    if not pilot.draws:
        return DRAWS
    return math.ceil(pilot.draws["x"].shape[1] * TARGET_ESS / score(case, pilot).ess)
