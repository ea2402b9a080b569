"""Convergence diagnostics for paths. They read a result and need no model."""

from pymc_pathspace.diagnostics.checks import Finding, PathSamplingWarning, check, report
from pymc_pathspace.diagnostics.table import summary

__all__ = ["Finding", "PathSamplingWarning", "check", "report", "summary"]
