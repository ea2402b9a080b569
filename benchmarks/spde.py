"""Measure the SPDE samplers and refinement studies: ``python -m benchmarks.spde [part ...]``."""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps
from benchmarks import problems
from benchmarks.datasets import DATA, Array
from benchmarks.laws import LAWS, SLOW, double_well, grid_of, misfit, model_of

type Rows = Iterator[dict[str, Any]]

QUIET = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
SIZES = (16, 32, 64, 128, 256)

FORMS = {
    "mass matrix": {"preconditioned": False},
    "prior": {"reference": "prior"},
    "fitted": {"reference": "fitted"},
}


def _scores(name: str, rule: str | None, draws: Array) -> dict[str, float]:
    error, mcse = misfit(name, rule, draws)
    z = error / mcse
    return {
        "rms z": np.sqrt(np.mean(z**2)),
        "max z": np.abs(z).max(),
        "max error": np.abs(error).max(),
        "max mcse": mcse.max(),
    }


def _langevin(model: pm.Model, draws: int, seed: int, **options: Any) -> Any:
    with model:
        return ps.sample(
            draws, step=ps.SPDELangevin(**options), chains=2, random_seed=seed, **QUIET
        )


def marginals() -> Rows:
    """Each form of SPDELangevin against each exact law."""
    for seed, (name, form, rule, n) in enumerate(product(LAWS, FORMS, ["fe", "trapezoid"], SIZES)):
        model = model_of(LAWS[name](rule), grid_of(name, n))
        idata = _langevin(model, 1000, seed, iterations=500 if name == SLOW else 20, **FORMS[form])
        step = float(idata.sample_stats["step_size"].mean())
        labels = {"law": name, "form": form, "rule": rule, "n": n, "step": step}
        yield labels | _scores(name, rule, idata.posterior["u"])


def simulation() -> Rows:
    """The bias of simulate as its time step shrinks."""
    for name, rule in product(LAWS, ["fe", "trapezoid"]):
        process, grid = LAWS[name](rule), grid_of(name, 16)
        # The double well's potential is stiff, and overflows with the longer steps.
        for step in (0.002, 0.001, 0.00025) if "well" in name else (0.04, 0.01, 0.0025):
            field = process.simulate(grid, 2000, step, frames=20_000, random_seed=1)
            labels = {"law": name, "rule": rule, "step": step}
            yield labels | _scores(name, rule, field.to_numpy()[None])


def agreement() -> Rows:
    """A diffusion bridge and the SPDE of its drift, against their common limit."""
    name = "double_well_0_to_0"
    processes = {
        "spde": LAWS[name]("trapezoid"),
        **{s: ps.Diffusion(double_well, 1, 0, end=0, scheme=s) for s in ("midpoint", "euler")},
    }
    for seed, (label, n) in enumerate(product(processes, [8, 32, 128, 512])):
        with model_of(processes[label], grid_of(name, n)):
            step = ps.PCN(reference="prior", iterations=40)
            idata = ps.sample(10_000, step=step, chains=2, random_seed=seed, **QUIET)
        error, mcse = misfit(name, None, idata.posterior["u"])
        yield {"process": label, "n": n, "error of the middle sd": error[1, 2], "mcse": mcse[1, 2]}


def step_sizes() -> Rows:
    """The tuned time step of the unpreconditioned form, as the grid is refined."""
    processes = {
        "spde": LAWS["double_well_0_to_0"]("trapezoid"),
        **{s: ps.Diffusion(double_well, 1, 0, end=0, scheme=s) for s in ("midpoint", "euler")},
        "observed": ps.BrownianBridge(),
    }
    for label, process in processes.items():
        row: dict[str, Any] = {"process": label}
        for n in (16, 128, 1024):
            with model_of(process, ps.Grid(0, 1, n)) as model:
                if label == "observed":
                    pm.Normal("y", model["u"][n // 2], 0.3, observed=0.5)
            idata = _langevin(model, 2, 1, preconditioned=False, iterations=10)
            row[f"n = {n}"] = float(idata.sample_stats["step_size"].mean())
        yield row


def theorem() -> Rows:
    """The distance from a level to its four-fold refinement, and the exact one to the limit."""
    exact = json.loads((DATA / "marginals.json").read_text())["tv"]
    potentials = [lambda u: -2 * u**2, lambda u: 2 * pt.cos(3 * u)]
    for F, case in zip(potentials, exact["cases"], strict=False):
        process = ps.StationarySPDE(F, rule="fe")
        build = lambda grid, process=process: model_of(process, grid)  # noqa: E731
        study = ps.refinement_study(build, ps.Grid(0, 1, 4), 7, random_seed=1, **QUIET)
        table = study.total_variation().assign(exact=case["fe"])
        table["ratio"] = table[["lower", "upper"]].mean(axis=1) / (0.75 * table["exact"])
        yield from table.reset_index().assign(F=case["F"]).to_dict("records")


def _noise_study(levels: int, n: int) -> Any:
    def build(grid: ps.Grid) -> pm.Model:
        return problems.unknown_noise(grid.n)

    return ps.refinement_study(build, ps.Grid(0, 20, n), levels, random_seed=1, **QUIET)


def noise_bias() -> Rows:
    """The bias that Euler's scheme leaves in the noise level of unknown_noise."""
    study = _noise_study(6, 100)
    print(study.verdict())
    columns = ["mean", "sd", "mcse", "bias", "bias_error", "order", "extrapolated", "verdict"]
    yield from study.summary().loc["s", columns].reset_index().to_dict("records")


def _seconds(job: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.process_time()
    job(*args, **kwargs)
    return time.process_time() - start


def study_cost() -> Rows:
    """CPU time of four levels and of the finest alone, each in a new process with empty caches."""
    seconds = []
    for levels, n in ((4, 100), (1, 800)):
        code = "from benchmarks.spde import _noise_study, _seconds\n"
        code += f"print(*(_seconds(_noise_study, {levels}, {n}) for _ in range(2)))"
        with tempfile.TemporaryDirectory() as cache:
            empty = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | empty)
        seconds.append([float(word) for word in output.split()[-2:]])
    for label, study, finest in zip(("with compiling", "compiled"), *seconds, strict=True):
        yield {"run": label, "study": study, "finest": finest, "ratio": study / finest}


def simulation_cost() -> Rows:
    """CPU time of a step of simulate."""
    process = ps.StationarySPDE(lambda u: 2 * pt.cos(3 * u))
    process.simulate(ps.Grid(0, 1, 8), 1, 1)
    for n in (100, 1000, 10_000, 100_000):
        steps = 50_000_000 // n
        short, long = (
            _seconds(process.simulate, ps.Grid(0, 1, n), k * 0.01, 0.01, frames=1)
            for k in (1, 1 + steps)
        )
        yield {"n": n, "ns a node and step": 1e9 * (long - short) / (n * steps)}


PARTS = {
    part.__name__: part
    for part in (
        *(marginals, simulation, agreement, step_sizes),
        *(theorem, noise_bias, study_cost, simulation_cost),
    )
}


def main() -> None:
    """Print the table of each part that was asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default, all")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for name in parser.parse_args().parts or PARTS:
        print(f"\n{PARTS[name].__doc__}")
        table = pd.DataFrame(PARTS[name]())
        print(table.to_string(index=False, float_format="{:.3g}".format), flush=True)


if __name__ == "__main__":
    main()
