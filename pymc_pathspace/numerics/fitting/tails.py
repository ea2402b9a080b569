"""How precise the data may be, if parameters set their noise."""

from collections.abc import Iterator

import numpy as np

from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.recursion import Array

#: For the data's variance: the relative sd that is worth a look, the sds by which that moves, and
#: the least share of the variance that it leaves.
_NOTABLE, _TAIL, _LEAST_SHARE = 0.1, 3.3, 0.01
#: Each takes an expansion of the likelihood.
_MAX_STEPS = 48


def towards_exact_data(smoother: Smoother, mode: Mode, steps: Array) -> Iterator[Array]:
    """For each step of one sd that changes some data's precision, the end of the tail of its rise.

    The data's variance is about normal, so its logarithm has a tail that no curvature shows.
    """
    target, theta = smoother.target, smoother.target.theta_of(mode.snapshot)

    def precisions(at: Array) -> Array:
        target.theta[:] = at
        data = smoother.likelihoods(target.paths_of(mode.snapshot)) or {}
        return np.concatenate(
            [[], *(np.einsum("kaa->ka", x.curvature).ravel() for x in data.values())]
        )

    before = precisions(theta)
    for step in steps[:_MAX_STEPS]:
        if len(after := precisions(theta + step)) == len(before) and before.any():
            rises = np.log(after[before > 0] / before[before > 0])
            if abs(rise := rises[np.argmax(abs(rises))]) > _NOTABLE:
                yield theta - step * np.log(max(1 - _TAIL * abs(rise), _LEAST_SHARE)) / rise
