"""Bayesian inference on paths, for PyMC."""

from pymc_pathspace.analysis import (
    compare_samplers,
    log_evidence,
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
    Dirichlet,
    IntegratedBrownianMotion,
    Matern,
    Neumann,
    OrnsteinUhlenbeck,
    Robin,
    StationarySPDE,
    lorenz63,
    lorenz96,
)
from pymc_pathspace.sampling import PCN, PathHMC, SPDELangevin, sample, sample_tempered

__all__ = [
    "ODE",
    "PCN",
    "BrownianBridge",
    "BrownianMotion",
    "Diffusion",
    "Dirichlet",
    "Grid",
    "IntegratedBrownianMotion",
    "Matern",
    "Neumann",
    "OrnsteinUhlenbeck",
    "PathHMC",
    "PathSamplingWarning",
    "Robin",
    "SPDELangevin",
    "StationarySPDE",
    "check",
    "compare_samplers",
    "log_evidence",
    "lorenz63",
    "lorenz96",
    "plot_path",
    "plot_path_ess",
    "plot_phase",
    "refinement_study",
    "sample",
    "sample_tempered",
    "summary",
]
