"""Plots of paths, and studies across grids and samplers."""

from pymc_pathspace.analysis.comparison import SamplerComparison, compare_samplers
from pymc_pathspace.analysis.evidence import Evidence, log_evidence
from pymc_pathspace.analysis.plots import plot_path, plot_path_ess, plot_phase
from pymc_pathspace.analysis.refinement import RefinementStudy, refinement_study

__all__ = [
    "Evidence",
    "RefinementStudy",
    "SamplerComparison",
    "compare_samplers",
    "log_evidence",
    "plot_path",
    "plot_path_ess",
    "plot_phase",
    "refinement_study",
]
