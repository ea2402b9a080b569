"""Bayesian inference on paths, for PyMC."""

from pymc_pathspace.analysis import (
    compare_samplers,
    plot_path,
    plot_path_ess,
    plot_phase,
    refinement_study,
)
from pymc_pathspace.diagnostics import PathSamplingWarning, check, summary
from pymc_pathspace.grid import Grid
from pymc_pathspace.processes import (
    ODE,
    BrownianBridge,
    BrownianMotion,
    Diffusion,
    IntegratedBrownianMotion,
    Matern,
    OrnsteinUhlenbeck,
    lorenz63,
    lorenz96,
)
from pymc_pathspace.sampling import PCN, PathHMC, SPDELangevin, sample

__all__ = [
    "ODE",
    "PCN",
    "BrownianBridge",
    "BrownianMotion",
    "Diffusion",
    "Grid",
    "IntegratedBrownianMotion",
    "Matern",
    "OrnsteinUhlenbeck",
    "PathHMC",
    "PathSamplingWarning",
    "SPDELangevin",
    "check",
    "compare_samplers",
    "lorenz63",
    "lorenz96",
    "plot_path",
    "plot_path_ess",
    "plot_phase",
    "refinement_study",
    "sample",
    "summary",
]
