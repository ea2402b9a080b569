"""One small model for each process, for timing the ways to sample and to analyse it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

import pymc_pathspace as ps

HORIZON = 4.0
TIMES = np.linspace(0, HORIZON, 17)[1:]
"""Of the observations."""
SIZES = (64, 2000, 100_000)

#: Each process, as a function of its one unknown parameter.
PROCESSES: dict[str, Callable[[TensorVariable], Any]] = {
    "BrownianMotion": lambda s: ps.BrownianMotion(s),
    "BrownianBridge": lambda s: ps.BrownianBridge(s),
    "OrnsteinUhlenbeck": lambda s: ps.OrnsteinUhlenbeck(1.0, s),
    "IntegratedBrownianMotion": lambda s: ps.IntegratedBrownianMotion(s, slope=1.0),
    "Matern": lambda s: ps.Matern(1.5, s),
    "Diffusion": lambda s: ps.Diffusion(lambda x, t: x * (1 - x**2), s, start=0.0),
    "ODE": lambda s: ps.ODE(lambda x, t: -x, 0.0, forcing=ps.OrnsteinUhlenbeck(1.0, s)),
    # This law can hold no parameter, so s keeps its prior.
    "StationarySPDE": lambda s: ps.StationarySPDE(lambda u: -((u**2 - 1) ** 2)),
}


def grid(n: int) -> ps.Grid:
    """Return n equal cells."""
    return ps.Grid(0, HORIZON, n)


def observed(name: str, cells: ps.Grid) -> tuple[pm.Model, Any]:
    """Return the model of a process "x" with the parameter "s", and the process.

    The variable "seen" holds the path at the nodes nearest to the observations.
    """
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * TIMES / HORIZON), 0.3)
    with pm.Model() as model:
        process = PROCESSES[name](pm.LogNormal("s", 0, 0.5))
        rows = np.searchsorted(cells.times, TIMES - 1e-9)
        seen = pm.Deterministic("seen", process.prior("x", cells)[rows])
        pm.Normal("y", seen, 0.3, observed=y)
    return model, process


def short_run(n: int, limits: tuple[int, int], draws: int | None = None) -> dict[str, Any]:
    """Return keywords for sampling quietly, with fewer draws on a finer grid, within `limits`."""
    return {
        "draws": draws or int(np.clip(4_000_000 // n, *limits)),
        "tune": int(np.clip(1_000_000 // n, 20, 300)),
        "cores": 1,
        "progressbar": False,
        "random_seed": 1,
    }
