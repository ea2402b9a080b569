"""The step methods, and the calls of `pm.sample` that use them."""

from pymc_pathspace.sampling.sample import sample
from pymc_pathspace.sampling.steps import PCN, PathHMC, SPDELangevin

__all__ = ["PCN", "PathHMC", "SPDELangevin", "sample"]
