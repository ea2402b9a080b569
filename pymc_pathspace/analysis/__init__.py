"""Plots of paths, and studies across grids and samplers."""

from pymc_pathspace.analysis.comparison import SamplerComparison, compare_samplers
from pymc_pathspace.analysis.plots import plot_path, plot_path_ess, plot_phase
from pymc_pathspace.analysis.refinement import RefinementStudy, refinement_study

__all__ = [
    "RefinementStudy",
    "SamplerComparison",
    "compare_samplers",
    "plot_path",
    "plot_path_ess",
    "plot_phase",
    "refinement_study",
]
