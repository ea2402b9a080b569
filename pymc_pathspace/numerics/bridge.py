"""The normalising constant of a target, by bridge sampling between its draws and a reference.

In the reference's white coordinates w the posterior is close to N(0, I) on every grid, so the
error does not grow under refinement. The posterior is first averaged with its mirror image in w.
That keeps its mass and removes its skew, which is most of the difference from a Gaussian.

References
----------
Meng and Wong (1996). Simulating ratios of normalizing constants via a simple identity.
Meng and Schilling (2002). Warp bridge sampling.
"""

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.fitting.search import Search
from pymc_pathspace.numerics.fitting.smoother import Smoother
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Reference, Target
from pymc_pathspace.numerics.transition import LOG_ROOT_TWO_PI

#: The share of draws in common at which live gains are not worth compiling. Equal laws have a half.
_GOOD = 0.35


class Ratios:
    """The log ratio of the mirrored, unnormalised posterior to a reference."""

    def __init__(self, target: Target, reference: Reference) -> None:
        self.target, self.reference = target, reference
        self._binding = target.bind(reference.steering, snapshot=True)
        # The energy has the parameters' normalised prior, but only the exponent of the noise's.
        self._constant = reference.log_determinant + target.parameters * LOG_ROOT_TWO_PI

    def _energy(self, w: Array) -> float:
        self.target.position[:], log_jacobian = self.reference.frame.position(w)
        return self.target.energy(self._binding) - log_jacobian

    def _at(self, w: Array) -> float:
        """It leaves the target's snapshot at w."""
        mirrored = np.logaddexp(-self._energy(-w), -self._energy(w)) - math.log(2)
        return float(mirrored + 0.5 * w @ w + self._constant)

    def of_reference(self, count: int, rng: np.random.Generator) -> Array:
        """At fresh draws from the reference."""
        return np.array([self._at(rng.standard_normal(self.target.size)) for _ in range(count)])

    def of_posterior(self, snapshots: Iterable[Array]) -> Array:
        """At some snapshots. NaN marks one that is no state of this target."""
        return np.array([self._of(snapshot) for snapshot in snapshots])

    def _of(self, snapshot: Array) -> float:
        target, (steering, frame) = self.target, self.reference
        w = frame.whiten(target.position_of(snapshot, steering))
        ratio = self._at(w)
        pairs = zip(target.paths_of(snapshot), target.paths_of(target.snapshot), strict=True)
        same = all(np.abs(new - old).max() <= 1e-3 * np.abs(old).max() for old, new in pairs)
        if same and np.isfinite(ratio):
            return ratio
        # Feedback cannot hold a chaotic path of another mode, but there the reference has no mass.
        return np.inf if np.inf > w @ w > len(w) + 50 * math.sqrt(len(w)) else np.nan


class Bridge(NamedTuple):
    """The log constant, and the terms whose means have the ratio 1 at that value."""

    estimate: float
    posterior_terms: Array
    reference_terms: Array
    #: The variance of the posterior's terms, as the reference's draws show it once reweighted.
    reweighted_variance: float = 0.0

    @classmethod
    def between(cls, posterior: Array, reference: Array, effective: float) -> Bridge:
        """The optimal bridge, from log ratios. The posterior's are worth `effective` draws."""
        odds = math.log(effective / reference.size)

        def terms(estimate: float) -> tuple[Array, Array]:
            own = expit(estimate - odds - posterior) * effective / reference.size
            return own, expit(reference + odds - estimate)

        def imbalance(estimate: float) -> float:
            own, other = terms(estimate)
            return float(own.mean() - other.mean())

        finite = np.concatenate([x[np.isfinite(x)] for x in (posterior, reference)])
        low, high = finite.min(initial=0) - 50, finite.max(initial=0) + 50
        if not imbalance(low) < 0 < imbalance(high):
            return cls(np.nan, 0 * posterior, 0 * reference)
        estimate = brentq(imbalance, low, high, xtol=1e-12, maxiter=2000)
        own, other = terms(estimate)
        weights = np.exp(np.minimum(reference - estimate, math.log(reference.size)))
        deviations = math.exp(odds) * (1 - other) - own.mean()
        return cls(estimate, own, other, float(np.mean(weights * deviations**2)))

    @property
    def overlap(self) -> float:
        """About the number of draws that the two laws have in common."""
        return float(np.nan_to_num(self.reference_terms.sum()))

    def error(self, effective: float) -> float:
        """The standard error of the estimate, if the posterior's terms have this ESS."""
        # A short chain that misses a tail is both wrong and too sure of itself.
        own, other = self.posterior_terms, self.reference_terms
        variance = max(own.var(ddof=1), self.reweighted_variance)
        return math.sqrt(variance / effective + other.var(ddof=1) / other.size) / other.mean()


def _candidates(
    fitter: Fitter, snapshots: list[Array], thetas: Array
) -> Iterator[Reference | None]:
    target, smoother = fitter.target, fitter.smoother
    mean, widths = thetas.mean(axis=0), thetas.std(axis=0)
    deviations, dense = thetas - mean, 0 < 8 * target.parameters < len(thetas)
    root = np.linalg.qr(deviations, mode="r").T / math.sqrt(len(thetas)) if dense else widths
    centre = np.concatenate([mean, np.zeros(target.size - target.parameters)])
    yield Reference(target.prior, Frame.of(centre, root))
    if not target.layout.differentiable:
        return
    search = Search(smoother, fitter.scale, fitter.rng)
    for snapshot in (snapshots[0], snapshots[len(snapshots) // 2], snapshots[-1]):
        if mode := smoother.fit(mean, snapshot):
            yield fitter.fitted(mode, widths, thetas)
        # With several modes the mean lies in none of them. One mode is enough for a bridge.
        own = smoother.fit(target.theta_of(snapshot), snapshot)
        for optimum in search.near(target.position_of(own.snapshot, target.prior)) if own else []:
            yield fitter.fitted(optimum.mode, optimum.quadratic.sds())


def best_ratios(
    target: Target, snapshots: list[Array], thetas: Array, rng: np.random.Generator
) -> Ratios:
    """Fit several references to some draws, and keep the one that overlaps them most."""

    def overlap(ratios: Ratios) -> tuple[bool, float]:
        own, other = ratios.of_posterior(snapshots), ratios.of_reference(len(snapshots), rng)
        valid = not np.isnan(own).any()
        return valid, Bridge.between(own, other, len(own)).overlap if valid else 0.0

    def scored(references: Iterable[Reference | None]) -> list[tuple[tuple[bool, float], Ratios]]:
        every = (Ratios(target, reference) for reference in filter(None, references))
        return [(overlap(ratios), ratios) for ratios in every]

    fitter = Fitter(Smoother(target), 3 * thetas.std(axis=0), rng)
    found = scored(_candidates(fitter, snapshots, thetas))
    if fitter.can_be_live and max(score for (_, score), _ in found) < _GOOD * len(snapshots):
        found += scored([fitter.live(snapshots, thetas.std(axis=0), thetas)])
    return max(found, key=itemgetter(0))[1]
