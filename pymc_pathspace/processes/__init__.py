"""The laws on functions that users declare."""

from pymc_pathspace.processes.brownian import BrownianBridge, BrownianMotion
from pymc_pathspace.processes.diffusion import Diffusion
from pymc_pathspace.processes.drifts import lorenz63, lorenz96
from pymc_pathspace.processes.ode import ODE
from pymc_pathspace.processes.ornstein_uhlenbeck import OrnsteinUhlenbeck
from pymc_pathspace.processes.process import Process
from pymc_pathspace.processes.smooth import IntegratedBrownianMotion, Matern

__all__ = [
    "ODE",
    "BrownianBridge",
    "BrownianMotion",
    "Diffusion",
    "IntegratedBrownianMotion",
    "Matern",
    "OrnsteinUhlenbeck",
    "Process",
    "lorenz63",
    "lorenz96",
]
