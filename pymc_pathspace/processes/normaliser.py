"""The constant Z in the law of a `StationarySPDE`, which the model's density leaves out."""

from typing import Any

import numpy as np

from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.transfer import Spring, log_mean_weight
from pymc_pathspace.processes.arguments import Shape
from pymc_pathspace.processes.ends import End, end_covariance
from pymc_pathspace.processes.potential import Potential
from pymc_pathspace.processes.reference import process_of
from pymc_pathspace.processes.spde import StationarySPDE


def log_normaliser(model: Any) -> float:
    """The log of the constant that the model's log density leaves out of its paths' priors.

    Subtract it from the log of the integral of ``exp(model.logp())`` to get the log evidence.

    Raises
    ------
    NotImplementedError
        If a path's constant is unknown.
    """
    return float(
        sum(
            _log_z(process, rv.owner.op.law.grid, rv.owner.op.law.state_shape)
            for rv in model.basic_RVs
            if isinstance(process := process_of(rv), StationarySPDE)
        )
    )


def _log_z(spde: StationarySPDE, grid: Grid, shape: Shape) -> float:
    """The log mean of ``exp(int F)`` under the Gaussian part, on this grid."""
    if spde.potential is None:
        return 0.0
    if any(np.prod(own) > 1 for own in (shape, *map(shape_of, spde._shaping_arguments()))):
        raise NotImplementedError(
            "the normalising constant of a StationarySPDE with a potential is known only for "
            "a scalar path whose ends are the same in every group."
        )
    left, right = (End(*(x.item() for x in end.numbers)) for end in (spde.left, spde.right))
    first, last = (Spring(a / b if b else np.inf, value) for a, b, value in (left, right))
    mean, result = Potential(spde.potential, shape, spde.rule).cell_mean(), 0.0
    for widths in np.atleast_2d(grid.steps):
        if span := widths.sum():
            spread = np.sqrt(max(end_covariance(left, right, span)) + span / 4)
            result += log_mean_weight(mean, widths[widths > 0], first, last, spread)
    return result
