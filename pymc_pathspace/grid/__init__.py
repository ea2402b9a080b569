"""Grids: where a path has values, and how to read and integrate it there."""

from pymc_pathspace.grid.grid import Grid
from pymc_pathspace.grid.interpolation import PathAt
from pymc_pathspace.grid.mesh import MAX_NODES

__all__ = ["MAX_NODES", "Grid", "PathAt"]
