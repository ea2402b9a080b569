"""Where another mode may be, and whether a barrier cuts it off from a known one."""

from itertools import combinations

import numpy as np

from pymc_pathspace.numerics.fitting.smoother import Smoother
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, LOG_LIKELIHOOD, Target

#: A dip in the log density that a chain seldom crosses.
BARRIER = 8.0
_MAX_IMAGES = 4


def mirrored(smoother: Smoother, theta: Array) -> list[Array]:
    """Solutions without noise that change some parameters' signs, and not the fit to the data.

    A symmetry is the commonest cause of several modes, and random starts can miss its image.
    """
    target, count, found = smoother.target, len(theta), []
    own = smoother.quiet(theta)
    sizes = range(1, count + 1) if count <= 4 else {1, 2, count} if count <= 12 else {count}
    for flipped in (chosen for size in sizes for chosen in combinations(range(count), size)):
        other = smoother.quiet(theta * [-1 if i in flipped else 1 for i in range(count)])
        paths = zip(target.paths_of(own), target.paths_of(other), strict=True)
        fits = own[LOG_LIKELIHOOD], other[LOG_LIKELIHOOD]
        same = abs(fits[1] - fits[0]) < 1e-6 * (1 + abs(fits[0]))
        if same and not (target.stacks and all(np.array_equal(*pair) for pair in paths)):
            found.append(other)
    return found[:_MAX_IMAGES]


def ridge(smoother: Smoother, own: Array, other: Array) -> float:
    """Without noise, how far the energy halfway between two snapshots is above both of theirs."""
    ends = [smoother.target.theta_of(snapshot) for snapshot in (own, other)]
    *sides, middle = (smoother.quiet(x)[ENERGY] for x in (*ends, np.mean(ends, axis=0)))
    return float(middle - max(sides))


def dip(target: Target, own: Array, other: Array) -> float:
    """How far the log likelihood dips on the straight way between two snapshots' paths."""
    target.theta[:], fits = target.theta_of(own), []
    for share in np.linspace(0, 1, 7):
        between = target.paths_of(own + share * (other - own))
        for given, path in zip(target.given, between, strict=True):
            given[:] = path
        finite = target.energy(target.at_given) < np.inf
        fits.append(target.snapshot[LOG_LIKELIHOOD] if finite else -np.inf)
    before, after = np.maximum.accumulate(fits), np.maximum.accumulate(fits[::-1])[::-1]
    return float(np.nan_to_num(np.minimum(before, after) - fits).max())
