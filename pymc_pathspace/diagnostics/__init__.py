"""Convergence diagnostics for paths. They read a result and need no model."""

from pymc_pathspace.diagnostics.checks import Finding, check, report
from pymc_pathspace.diagnostics.table import summary
from pymc_pathspace.diagnostics.warning import PathSamplingWarning, warn

__all__ = ["Finding", "PathSamplingWarning", "check", "report", "summary", "warn"]
