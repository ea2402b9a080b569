"""The observations and exact answers that the problems and their peers share."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[np.float64]

DATA = Path(__file__).parent / "data"
SCALAR_NOISE = 0.1
LORENZ_NOISE = 1.0
LORENZ_START = np.array([1.5, -1.5, 25.0])


class Observations(NamedTuple):
    """Values `y` seen at the times `t`; `y` has a column per component of a vector state."""

    t: Array
    y: Array


def observations(name: str) -> Observations:
    """Read the observations of a problem."""
    table = pd.read_csv(DATA / f"{name}.csv")
    values = table["y"] if "y" in table else table[["y1", "y2", "y3"]]
    return Observations(table["t"].to_numpy(), values.to_numpy())


def returns(n: int) -> Observations:
    """Simulate `n` daily returns, with parameters fitted to the standardised S&P 500."""
    rate, sigma = 0.011, 0.187
    shocks = np.random.default_rng(0).standard_normal((n, 2))
    log_variance = np.zeros(n + 1)
    for k in range(n):
        log_variance[k + 1] = (1 - rate) * log_variance[k] + sigma * shocks[k, 0]
    return Observations(np.arange(1.0, n + 1), np.exp(log_variance[1:] / 2) * shocks[:, 1])


def posterior(name: str) -> dict[str, Any]:
    """Read the exact posterior moments of an observed problem, at its default n."""
    return json.loads((DATA / "posteriors.json").read_text())[name]


def marginals(name: str) -> dict[str, Any]:
    """Read a law without observations, with its exact marginals in the limit and on grids."""
    cases = json.loads((DATA / "marginals.json").read_text())["cases"]
    return {case["name"]: case for case in cases}[name]
