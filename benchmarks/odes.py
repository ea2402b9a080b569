"""Differential equations: predator and prey, and a large chaotic system."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.integrate import solve_ivp

import pymc_pathspace as ps
from benchmarks import forms
from benchmarks.case import OURS, Case

STEPS_A_YEAR = 10
#: Alpha, beta, gamma and delta, and the first populations, near those of the Hudson's Bay pelts.
RATES, POPULATIONS = np.array([0.55, 0.028, 0.8, 0.024]), np.array([34.0, 5.9])


def lotka_volterra(rng: np.random.Generator, data: Path | None = None) -> Case:
    """Return posteriordb's lynx-hare model, on simulated counts or on those in a CSV file."""
    table = _simulated_pelts(rng) if data is None else read_pelts(data)
    rows = STEPS_A_YEAR * (table["year"] - table["year"].min()).to_numpy()
    n = int(rows.max())

    def build(form: str) -> pm.Model:
        with pm.Model() as model:
            # From the priors' centres NUTS can fall into a false mode, so peers start in the true.
            rates, first = (None, None) if form == OURS else (RATES, POPULATIONS)
            mean, sd = [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]
            theta = pm.TruncatedNormal("theta", mean, sd, lower=0, initval=rates)
            start = pm.LogNormal("start", np.log(10), 1, shape=2, initval=first)
            if form == OURS:
                system = ps.ODE(lambda x, t: _growth(x, theta), start)
                x = system.prior("x", ps.Grid(0, n / STEPS_A_YEAR, n))
            else:
                path = forms.ode(form, _growth, start, theta, 1 / STEPS_A_YEAR, n)
                x = pm.Deterministic("x", path)
            sigma = pm.LogNormal("sigma", -1, 1, shape=2)
            pm.LogNormal("y", pt.log(x[rows]), sigma, observed=table[["hare", "lynx"]].to_numpy())
        return model

    peers = {form: partial(build, form) for form in forms.ODE_FORMS}
    ours, parameters = partial(build, OURS), ("theta", "start", "sigma")
    return Case("lotka_volterra", n, ours, peers, parameters, low_rank=tuple(peers), jitter=False)


def read_pelts(path: Path) -> pd.DataFrame:
    """Read yearly counts of hare and lynx."""
    table = pd.read_csv(path)
    if missing := [name for name in ("year", "hare", "lynx") if name not in table]:
        raise ValueError(f"{path} has no column {missing[0]!r}. It needs year, hare and lynx.")
    if not pd.api.types.is_integer_dtype(table["year"]):
        raise ValueError(f"The years in {path} must be whole numbers.")
    return table


def lorenz96(rng: np.random.Generator, n: int) -> pm.Model:
    """Build Lorenz-96 plus dW / 2 in 40 states, with every other one seen at every tenth node."""
    h, sigma, substeps = 0.005, 0.5, 10
    x, states = 8 + rng.standard_normal(40), []
    # The first thousand cells carry the state onto the attractor.
    for _ in range(1000 + n + 1):
        for kick in sigma * np.sqrt(h / substeps) * rng.standard_normal((substeps, 40)):
            x = x + h / substeps * ((np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8) + kick
        states.append(x)
    truth, grid = np.array(states[1000:]), ps.Grid(0, n * h, n)
    with pm.Model() as model:
        start = pm.Normal.dist(rng.normal(truth[0]), 1)
        x = ps.Diffusion(ps.lorenz96(), sigma, start).prior("x", grid)
        seen = grid.at(x, grid.times[10::10])[:, ::2]
        pm.Normal("y", seen, 1, observed=rng.normal(truth[10::10, ::2]))
    return model


def _growth(x: Any, theta: Any) -> list[Any]:
    return [x[0] * (theta[0] - theta[1] * x[1]), x[1] * (theta[3] * x[0] - theta[2])]


def _simulated_pelts(rng: np.random.Generator) -> pd.DataFrame:
    years = np.arange(21)
    truth = solve_ivp(lambda t, x: _growth(x, RATES), (0, 20), POPULATIONS, t_eval=years, rtol=1e-8)
    hare, lynx = rng.lognormal(np.log(truth.y), 0.25)
    return pd.DataFrame({"year": years, "hare": hare, "lynx": lynx})
