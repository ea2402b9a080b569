"""What the work costs: by the size of the grid, the gradient and the cores."""

import gc
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numba
import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection

from benchmarks import applied
from benchmarks.case import OURS, Case
from benchmarks.comparison import Options, Rows, progress
from benchmarks.datasets import Array
from benchmarks.measure import DRAWS, Run, score
from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS
from benchmarks.runners import run_pathspace, sample, warm_step

SIMULATIONS = 200
"""Paths in one call, because handing a generator to numba costs as much as a short path."""


def growth(options: Options) -> Rows:
    """Evaluations for each effective draw as the grid is refined; medians over seeds."""
    ladders = [
        [PROBLEMS["unknown_noise"].case(n) for n in (500, 1000, 2000, 4000, 8000, 16_000)],
        [PROBLEMS["lorenz_forced"].case(n) for n in (1000, 2000, 4000, 8000, 16_000)],
        [applied.tbill(substeps) for substeps in (4, 16, 64, 256)],
    ]
    for ladder in ladders:
        coarsest = None
        for case in map(Case.thinned, ladder):
            runs = list(run_pathspace(case, options.seeds))
            worst = _evaluations_per_ess(case, runs)
            coarsest = coarsest or worst
            row = {"problem": case.name, "n": case.n, "worst": worst, "growth": worst / coarsest}
            if "s" in case.parameters:
                row["of s"] = _evaluations_per_ess(replace(case, parameters=("s",)), runs)
            yield row


def limit(options: Options) -> Rows:
    """One plain forward simulation of unknown_noise, and our costs as multiples of it."""
    for n in options.n or (1000, 16_000):
        case, path = PROBLEMS["unknown_noise"].case(n), np.ones(n + 1)
        batch = partial(_simulate, path, 20 / n, np.random.default_rng(0))
        plain = _seconds_a_call(batch) / SIMULATIONS
        runs = list(run_pathspace(case, options.seeds))
        cost = 1 / np.median([score(case, run).rate for run in runs])
        yield {
            "n": n,
            "simulation us": 1e6 * plain,
            "an effective draw": cost / plain,
            "an evaluation, with all overheads": cost / _evaluations_per_ess(case, runs) / plain,
        }


def gradient(options: Options) -> Rows:
    """Microseconds for the gradient that plain `pm.sample` calls, against the cheapest form."""
    for name, problem in PROBLEMS.items():
        case = PEERS[name].join(problem.case())
        forms = [form for form in options.lineup.forms or case.peers if form in case.peers]
        if not forms:
            continue
        builders = {OURS: case.model} | {form: case.peers[form] for form in forms}
        costs = {form: 1e6 * _gradient_seconds(build()) for form, build in builders.items()}
        progress(f"{name}: " + ", ".join(f"{form} {cost:,.1f} us" for form, cost in costs.items()))
        best = min(forms, key=costs.__getitem__)
        row = {"problem": name, "ours": costs[OURS], "peer": costs[best], "form": best}
        yield row | {"ours / peer": costs[OURS] / costs[best]}


def cores(options: Options) -> Rows:
    """Wall seconds of `ps.sample` for two chains on one core and on two, once compiled."""
    usual = [("unknown_noise", 2000), ("lorenz_white", 2000), ("unknown_noise", 32_000)]
    for name, n in [("unknown_noise", n) for n in options.n] or usual:
        case = PROBLEMS[name].case(n)
        model = case.model()
        step, seconds = warm_step(model, case.variables), {1: [], 2: []}
        for seed in options.seeds:
            for count, spent in seconds.items():
                gc.collect()
                begun = time.perf_counter()
                sample(model, options.draws or DRAWS, step=step, cores=count, random_seed=seed)
                spent.append(time.perf_counter() - begun)
        one, two = map(np.median, seconds.values())
        yield {"problem": name, "n": n, "one core": one, "two cores": two, "ratio": one / two}


def _evaluations_per_ess(case: Case, runs: list[Run]) -> float:
    return float(np.median([score(case, run).evaluations_per_ess for run in runs]))


def _gradient_seconds(model: pm.Model) -> float:
    point = model.initial_point(0)
    function = model.logp_dlogp_function(ravel_inputs=True, initial_point=point)
    function.set_extra_values({})
    # PyMC's NUTS calls the compiled function in this way, without checks of its input.
    compiled = function._pytensor_function
    compiled.trust_input = True
    position = DictToArrayBijection.map({v.name: point[v.name] for v in model.value_vars}).data
    return _seconds_a_call(partial(compiled, position))


def _seconds_a_call(function: Callable[[], object]) -> float:
    function()
    timer = timeit.Timer(function, timer=time.process_time)
    calls, _ = timer.autorange()
    return min(timer.repeat(3, calls)) / calls


@numba.njit
def _simulate(x: Array, h: float, rng: np.random.Generator) -> None:
    scale = 0.76 * np.sqrt(h)
    for _ in range(SIMULATIONS):
        for k in range(x.size - 1):
            x[k + 1] = x[k] + h * 1.5 * x[k] * (1 - x[k] ** 2) + scale * rng.standard_normal()
