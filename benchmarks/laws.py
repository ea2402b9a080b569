"""The laws without observations whose marginals are known, as processes of the package."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps
from benchmarks.datasets import Array, marginals
from pymc_pathspace.analysis.quantities import moments


def double_well(x: Any, t: Any) -> Any:
    """Return the drift of the double well laws."""
    return 4 * x * (1 - x**2)


#: The transition may happen anywhere, and its place moves slowly under any local proposal.
SLOW = "double_well_transition"
LAWS: dict[str, Callable[[Any], ps.StationarySPDE]] = {
    "double_well_0_to_0": lambda rule: ps.StationarySPDE.from_drift(double_well, 0, 0, rule),
    "double_well_transition": lambda rule: ps.StationarySPDE.from_drift(double_well, -1, 1, rule),
    "robin_spde": lambda rule: ps.StationarySPDE(
        lambda u: 2 * pt.sin(2 * u), ps.Robin(1, 1), ps.Robin(2, 0.5), rule
    ),
    "neumann_dirichlet_spde": lambda rule: ps.StationarySPDE(
        lambda u: u / 2 - (u**2 - 1) ** 2, ps.Neumann(), ps.Dirichlet(0), rule
    ),
}


def model_of(process: Any, grid: ps.Grid) -> pm.Model:
    """Build the model that holds only one path, called u."""
    with pm.Model() as model:
        process.prior("u", grid)
    return model


def grid_of(name: str, n: int) -> ps.Grid:
    """Divide a law's interval into n cells."""
    return ps.Grid(0, marginals(name)["T"], n)


def misfit(name: str, rule: str | None, draws: Array) -> tuple[Array, Array]:
    """Return the errors of the means and sds of ``(chain, draw, node)``, and their MCSEs.

    They are taken from the exact law for the rule and the grid, or with no rule from the limit.
    """
    case, n = marginals(name), draws.shape[-1] - 1
    exact = case["continuum"] if rule is None else case["discrete"][rule][str(n)]
    nodes = grid_of(name, n).index(case["times"])
    values, errors = moments(np.moveaxis(np.asarray(draws)[..., nodes], -1, 0))
    return values - [exact["mean"], exact["sd"]], errors
