"""Where a chain starts, and with which reference."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from threading import Lock
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.random import Generator, SeedSequence, default_rng

from pymc_pathspace.numerics.fitting.detours import (
    Survey,
    checked,
    from_other_starts,
    has_routes,
    suits_jumps,
    survey,
)
from pymc_pathspace.numerics.fitting.reference import Fitter, Prior
from pymc_pathspace.numerics.fitting.search import NEGLIGIBLE, Optimum, Search
from pymc_pathspace.numerics.fitting.smoother import Smoother
from pymc_pathspace.numerics.method import Method
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.routes import Routes
from pymc_pathspace.numerics.scouting import guided_start, scout
from pymc_pathspace.numerics.target import Target
from pymc_pathspace.numerics.trials import Choice

#: With shorter steps than this, a reference is too poor for jumps.
_ROUTED_ANGLE = 0.1


class Common:
    """What the chains of a run work out alike, from a seed that they share.

    Chains that hold one object work it out once. The others get the same by themselves.
    """

    def __init__(self, seed: SeedSequence) -> None:
        self._entropy, self._found = seed.generate_state(4).tolist(), dict[str, Any]()
        self._locks: dict[str, Lock] = {}

    @classmethod
    def of_siblings(cls, rng: Generator) -> Common:
        """For the generators that were spawned together with this one."""
        own: Any = rng.bit_generator.seed_seq
        return cls(SeedSequence(own.entropy, spawn_key=own.spawn_key[:-1]))

    def once[T](self, name: str, make: Callable[[Generator], T]) -> T:
        """The result of `make`, which gets a generator that depends on the name."""
        with self._locks.setdefault(name, Lock()):
            if name not in self._found:
                self._found[name] = make(default_rng([*self._entropy, crc32(name.encode())]))
        return self._found[name]


class Start(NamedTuple):
    """A choice of reference; any mode that it is fitted at, and routes; and the modes met."""

    choice: Choice
    mode: Array | None = None
    routes: Routes | None = None
    modes: int = 1


def _searches_differ(target: Target) -> bool:
    """Whether they may well do so in ways that routes cannot hold, so that chains share none."""
    noisy = [r for r in target.recursions if r.noises]
    several = sum(len(r.core) for r in noisy) > 1
    return several and not all(r.linear for r in noisy) and not has_routes(target)


class Starter:
    """Finds starts on a target that has a gradient."""

    def __init__(self, target: Target, prior: Prior, method: Method) -> None:
        self.target, self.prior, self.method = target, prior, method

    def fitter(self, rng: Generator) -> Fitter:
        """A fitter for the method's references, with work arrays of its own."""
        return Fitter(Smoother(self.target), self.prior.scale, rng, centred=not self.method.kicks)

    def _search(self, rng: Generator) -> Search:
        return Search(Smoother(self.target), self.prior.scale, rng)

    def at(self, found: Survey, rng: Generator) -> Start | None:
        """Around the best optimum, with the reference that moves furthest."""
        fitter, method, optimum = self.fitter(rng), self.method, found.best
        jumps = method.trajectories and suits_jumps(fitter.smoother, found)
        choice = scout(fitter, optimum, method, jumping=jumps and found.routes > 1)
        if choice is None:
            return None
        if not method.fitted:
            prior = fitter.prior([choice.snapshot], optimum.quadratic.sds())
            return Start(choice._replace(reference=prior, kind="prior"), modes=found.routes)
        if choice.kind != "fitted" or choice.reference is None:
            return Start(choice, modes=found.routes)
        routed = jumps and not choice.close and choice.angle > _ROUTED_ANGLE
        routes = Routes.of(fitter, choice.reference, found) if routed else None
        choice = choice._replace(independent=choice.independent and not routes)
        return Start(choice, optimum.mode.snapshot, routes, 1 if routes else found.routes)

    def near(self, position: Array, rng: Generator) -> Start | None:
        """From a position whose noise is the model's own."""
        optima = self._search(rng).near(position)
        return self.at(Survey(optima[0], []), rng) if optima else None

    def _around(self, optimum: Optimum, rng: Generator) -> tuple[Survey, Start | None]:
        found = (
            survey(self._search(rng), optimum) if has_routes(self.target) else Survey(optimum, [])
        )
        start = self.at(found, rng)
        if has_routes(self.target) and start and not (start.choice.settled or start.routes):
            # The path may have several wells, and other starts may lead into other ones.
            further = from_other_starts(self._search(rng), found, self.prior.thetas)
            if further is not found:
                return further, start._replace(modes=max(further.routes, start.modes))
        return found, start

    def anywhere(self, rng: Generator, common: Common) -> Start | None:
        """Wherever the data say. Among several modes, one is drawn by its mass."""
        if self.method.gliding and (
            guided := common.once("guide", lambda shared: guided_start(self.fitter(shared)))
        ):
            return Start(guided)
        if _searches_differ(self.target):
            common = Common(SeedSequence(rng.integers(2**63)))
        optima = common.once(
            "search", lambda shared: self._search(shared).widely(self.prior.thetas)
        )
        if not optima:
            return None
        masses = np.exp([optimum.log_mass - optima[0].log_mass for optimum in optima])
        masses[masses < NEGLIGIBLE] = 0.0
        drawn = rng.choice(len(optima), p=masses / masses.sum())
        known, start = common.once(f"mode {drawn}", partial(self._around, optima[drawn]))
        # Each chain also searches by itself, or their agreement would say nothing of other modes.
        if has_routes(self.target):
            theta = self.prior.thetas[rng.integers(len(self.prior.thetas))]
            found = checked(self._search(rng), known, theta)
            start = start if found is known else self.at(found, rng)
        if start is None or (start.choice.kind == "guided" and start.choice.close):
            return start
        modes = max(int(np.count_nonzero(masses)), start.modes)
        # Jumps change the routes and the gains in place.
        return (deepcopy(start) if start.routes else start)._replace(modes=modes)
