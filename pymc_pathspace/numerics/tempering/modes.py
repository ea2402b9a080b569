"""Collect the distinct modes of a target that has a gradient."""

import numpy as np

from pymc_pathspace.numerics.fitting.reference import Fitter, Prior
from pymc_pathspace.numerics.fitting.search import Optimum, Search
from pymc_pathspace.numerics.fitting.smoother import Smoother
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Target
from pymc_pathspace.numerics.tempering.rung import Chart

#: Laplace's estimate of a log mass is rough, so modes this far below the largest are kept.
_NEGLIGIBLE = 6.0
#: An optimum within this squared distance of another, in its white coordinates, is the same.
_SAME = 9.0
_STARTS, _SPLICES, _GENERATIONS = 12, 32, 4


class Modes:
    """The optima of the untempered target that have been met. Only the `limit` largest count."""

    def __init__(self, target: Target, prior: Prior, limit: int, rng: np.random.Generator) -> None:
        self.target, self.prior, self.limit, self.rng = target, prior, limit, rng
        smoother = Smoother(target)
        self._search = Search(smoother, prior.scale, rng)
        self._fitter = Fitter(smoother, prior.scale, rng)
        self._charts: list[Chart] = []
        self._known: list[Optimum] = []

    def explore(self, positions: list[Array]) -> list[Optimum]:
        """The new modes reached from these positions, from the data and from draws of the prior."""
        target, starts = self.target, list(positions)
        target.power[...] = 1.0
        for i, theta in enumerate(np.resize(self.prior.thetas, (_STARTS, target.parameters))):
            # Without noise the search starts from a filter's path, and with it from the prior's.
            noise = i % 2 * self.rng.standard_normal(target.size - target.parameters)
            starts.append(np.concatenate([theta, noise]))
        return self._spliced(
            self._new(self._search.widely(self.prior.thetas) + self._climb(starts))
        )

    def near(self, positions: list[Array]) -> list[Optimum]:
        """The new modes reached from these positions, whose noise is the model's own."""
        self.target.power[...] = 1.0
        return self._spliced(self._new(self._climb(positions)))

    def _climb(self, positions: list[Array]) -> list[Optimum]:
        return [optimum for position in positions for optimum in self._search.near(position)]

    def _spliced(self, new: list[Optimum]) -> list[Optimum]:
        """Add the modes that begin like one known mode and end like another. Largest first.

        Where a path can take either of two routes more than once, most modes are of this kind.
        """
        smoother = self._search.smoother
        for _ in range(_GENERATIONS if smoother.noisy and len(self._known) > 1 else 0):
            guesses = (self._splice() for _ in range(_SPLICES))
            modes = filter(None, (smoother.fit(self.target.theta_of(x), x) for x in guesses))
            starts = [self.target.position_of(mode.snapshot, self.target.prior) for mode in modes]
            if not (fresh := self._new(self._climb(starts))):
                break
            new = new + fresh
        return [optimum for optimum in self._leading() if any(optimum is own for own in new)]

    def _splice(self) -> Array:
        leading, cut = self._leading(), self.rng.random()
        pair = self.rng.choice(len(leading), 2, replace=len(leading) < 2)
        early, late = (leading[i].mode.snapshot.copy() for i in pair)
        for part in (self.target.paths_of, self.target.noises_of):
            for own, other in zip(part(early), part(late), strict=True):
                own[int(cut * len(own)) :] = other[int(cut * len(own)) :]
        return early

    def _leading(self) -> list[Optimum]:
        ranked = sorted(self._known, key=lambda optimum: -optimum.log_mass)[: self.limit]
        return [own for own in ranked if own.log_mass > ranked[0].log_mass - _NEGLIGIBLE]

    def _new(self, optima: list[Optimum]) -> list[Optimum]:
        count = len(self._known)
        for optimum in sorted(optima, key=lambda optimum: -optimum.log_mass):
            most = max((own.log_mass for own in self._known), default=-np.inf)
            if optimum.log_mass < most - _NEGLIGIBLE or self._is_known(optimum):
                continue
            reference = self._fitter.fitted(optimum.mode, optimum.quadratic.sds())
            if reference is not None:
                self._charts.append(Chart(self.target, reference))
                self._known.append(optimum)
        return self._known[count:]

    def _is_known(self, optimum: Optimum) -> bool:
        offsets = (chart.coordinates(optimum.mode.snapshot) for chart in self._charts)
        return any(w @ w < _SAME for w in offsets)
