"""The step methods, and the calls of `pm.sample` that use them."""

from pymc_pathspace.sampling.sample import sample
from pymc_pathspace.sampling.steps import PCN, PathHMC, SPDELangevin
from pymc_pathspace.sampling.tempered import sample_tempered

__all__ = ["PCN", "PathHMC", "SPDELangevin", "sample", "sample_tempered"]
