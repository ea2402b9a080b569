"""How often chains find a long chaotic path: ``python -m benchmarks.tracking``.

Lorenz-63 runs on [0, 50] in 10,000 steps, with white or Ornstein-Uhlenbeck model error. Only its
first component is seen, with sd 1. A run succeeds if the mean of each of four chains is within
1.3 of the truth, in root mean square over the three components.
"""

import argparse
import logging
from itertools import product

import numpy as np
import pymc as pm

import pymc_pathspace as ps
from benchmarks.datasets import LORENZ_START, Array

GRID = ps.Grid(0, 50, 10_000)
THRESHOLD = 1.3
KINDS = "white", "OU"


def errors(model_error: str, gap: float, seed: int, draws: int) -> Array:
    """Simulate one data set, sample with default settings, and return each chain's error."""
    times = GRID.times[:: round(gap * 200)][1:]
    with pm.Model():
        start = pm.Normal.dist(LORENZ_START, 1.0)
        if model_error == "white":
            process: ps.Diffusion | ps.ODE = ps.Diffusion(ps.lorenz63(), 2.0, start)
        else:
            process = ps.ODE(ps.lorenz63(), start, forcing=ps.OrnsteinUhlenbeck(2.0, 10.0))
        x = process.prior("x", GRID)
        truth = pm.draw(x, random_seed=seed, mode="FAST_COMPILE")
        y = np.random.default_rng(seed).normal(GRID.at(truth, times)[:, 0])
        pm.Normal("y", GRID.at(x, times)[:, 0], 1.0, observed=y)
        quiet = {"progressbar": False, "compute_convergence_checks": False}
        idata = ps.sample(draws, chains=4, random_seed=seed, **quiet)
    means = idata.posterior["x"].to_numpy().mean(axis=1)
    return np.sqrt(np.mean((means - truth) ** 2, axis=(1, 2)))


def main() -> None:
    """Print each run's errors, and the number of successes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gaps", type=float, nargs="+", default=[0.1, 0.25])
    parser.add_argument("--errors", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--data-sets", type=int, default=10)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.WARNING)
    for gap, model_error in product(arguments.gaps, arguments.errors):
        found = 0
        for seed in range(arguments.data_sets):
            each = errors(model_error, gap, seed, arguments.draws)
            found += each.max() < THRESHOLD
            print(f"every {gap}, {model_error}, data set {seed}: {each.round(2)}", flush=True)
        print(f"every {gap}, {model_error}: {found} of {arguments.data_sets}", flush=True)


if __name__ == "__main__":
    main()
