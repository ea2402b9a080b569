"""The laws on functions that users declare."""

from pymc_pathspace.processes.brownian import BrownianBridge, BrownianMotion
from pymc_pathspace.processes.diffusion import Diffusion
from pymc_pathspace.processes.drifts import lorenz63, lorenz96
from pymc_pathspace.processes.ends import Dirichlet, Neumann, Robin
from pymc_pathspace.processes.normaliser import log_normaliser
from pymc_pathspace.processes.ode import ODE
from pymc_pathspace.processes.ornstein_uhlenbeck import OrnsteinUhlenbeck
from pymc_pathspace.processes.process import Process
from pymc_pathspace.processes.smooth import IntegratedBrownianMotion, Matern
from pymc_pathspace.processes.spde import StationarySPDE

__all__ = [
    "ODE",
    "BrownianBridge",
    "BrownianMotion",
    "Diffusion",
    "Dirichlet",
    "IntegratedBrownianMotion",
    "Matern",
    "Neumann",
    "OrnsteinUhlenbeck",
    "Process",
    "Robin",
    "StationarySPDE",
    "log_normaliser",
    "lorenz63",
    "lorenz96",
]
