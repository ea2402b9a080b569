"""Find where the posterior's mass is, from the data, by Newton's method from several starts."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.curvature import (
    Averaged,
    Quadratic,
    antithetic,
    expand,
)
from pymc_pathspace.numerics.fitting.rivals import BARRIER, dip, mirrored, ridge
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.fitting.steering import curved_form, prefers_straight, steer
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Horizons, Steering

#: With more states, a particle smoother loses the path.
FEW_STATES = 8
#: Modes with less than this share of the largest one's mass are not reported.
NEGLIGIBLE = 0.01
#: An estimate that is so far above Laplace's may owe that to the form of its gains.
_STRAYED = 30.0


class Estimate(NamedTuple):
    """A mode of the paths, with minus the log marginal density of its parameters."""

    mode: Mode
    energy: float
    #: The form of the gains under which that was averaged.
    form: Form


class Optimum(NamedTuple):
    """A mode of the parameters too, with its curvature and the log of the mass around it."""

    mode: Mode
    quadratic: Quadratic
    log_mass: float


def _summit(visited: list[Optimum]) -> Optimum:
    """The end of a climb; or, if that went down the neck of a funnel, the funnel's mouth.

    In the neck the density keeps rising and the volume falls, and there is no more mass.
    """
    most = max(optimum.log_mass for optimum in visited)
    heavy = [optimum for optimum in visited if not optimum.log_mass < most - 5]
    widest = max(heavy, key=lambda optimum: optimum.quadratic.log_volume)
    return widest if widest.quadratic.log_volume > heavy[-1].quadratic.log_volume + 8 else heavy[-1]


class Search:
    """A search for optima. `scale` is the spread of the parameters under their prior."""

    def __init__(self, smoother: Smoother, scale: Array, rng: np.random.Generator) -> None:
        self.smoother, self.target, self.scale, self.rng = smoother, smoother.target, scale, rng
        #: One draw of eta for the whole search, so that its objective is smooth.
        self.noise = rng.standard_normal(self.target.size - self.target.parameters)
        self.nonlinear = not all(self.target.recursions[i].linear for i in smoother.noisy)

    def _estimate(self, mode: Mode | None, horizons: Horizons = None) -> Estimate | None:
        if mode is None:
            return None
        target = self.target
        positions = antithetic([target.theta_of(mode.snapshot)], [self.noise])

        def under(steering: Steering) -> float:
            energy, _ = Averaged(target, steering, positions, horizons)()
            return energy - steering.log_determinant - 0.5 * float(self.noise @ self.noise)

        if prefers_straight(target, mode):
            # Under weak data, paths without their drift stray to where it is huge.
            energy = under(steer(target, mode, Form.STRAIGHT))
            excess = energy - mode.energy
            if excess < _STRAYED or not under(mode.steering) - mode.energy < 0.2 * excess:
                return Estimate(mode, energy, Form.STRAIGHT) if energy < np.inf else None
        energy = under(mode.steering)
        return Estimate(mode, energy, curved_form(target, mode)) if energy < np.inf else None

    def _moved(self, theta: Array, near: Array, horizons: Horizons) -> Estimate | None:
        if self.smoother.noisy:
            return self._estimate(self.smoother.fit(theta, near, iterations=8), horizons)
        snapshot = near.copy()
        self.target.theta_of(snapshot)[:] = theta
        return self._estimate(Mode(snapshot, self.target.prior), horizons)

    def filtered(
        self, start: Array, particles: bool = False, contrary: bool = False
    ) -> Mode | None:
        """A mode for a snapshot's parameters, from a filter's paths."""
        guess = self.smoother.filtered(start, self.rng, particles, contrary)
        return None if guess is None else self.smoother.fit(self.target.theta_of(start), guess)

    def _paths(self, start: Array, trusted: bool = False) -> Mode | None:
        """A mode for a snapshot's parameters, from its own paths or from a filter's.

        Paths that the user chose are `trusted`.
        """
        followed = None
        if self.smoother.noisy and (start[ENERGY] == np.inf or (self.nonlinear and not trusted)):
            followed = self.filtered(start)
        own = self.smoother.fit(self.target.theta_of(start), start, 3 if followed else 50)
        return min(filter(None, (followed, own)), key=lambda x: x.snapshot[ENERGY], default=None)

    def _climb(
        self,
        at: Estimate,
        horizons: Horizons = None,
        iterations: int = 60,
        known: Sequence[Optimum] = (),
    ) -> Optimum | None:
        """Newton's method on the parameters, with Levenberg's damping.

        It gives up on reaching a `known` optimum, or once it can hardly rival the best of them.
        """
        target, visited = self.target, []
        nearby = partial(self.smoother.fit, iterations=1)
        widths, damping = np.minimum(0.1 * self.scale, 0.1), 0.0
        for iteration in range(iterations):
            theta = target.theta_of(at.mode.snapshot)
            steering = steer(target, at.mode, at.form, nearby, widths)
            energy = Averaged(target, steering, antithetic([theta], [self.noise]), horizons)
            quadratic = expand(energy, self.scale, widths, self.rng)
            if quadratic is None:
                break
            visited.append(Optimum(at.mode, quadratic, quadratic.log_volume - at.energy))
            widths = np.minimum(quadratic.sds(), 0.1 * self.scale)
            promised = -quadratic.newton_step(0.0) @ quadratic.gradient
            hope = visited[-1].log_mass + 3 * promised + 30
            if any(hope < other.log_mass or self._gap(visited[-1], other) < 1 for other in known):
                return None
            if promised < (0.5 if self.noise.size or horizons else 0.01):
                break
            # Steps start at two prior sds, and may grow: the data can lie far outside the prior.
            reach = 2 * 1.5 ** max(0, iteration - 4)
            better, damping = self._step(at, quadratic, damping, reach, horizons)
            if better is None:
                break
            at = better
        return _summit(visited) if visited else None

    def _step(
        self, at: Estimate, quadratic: Quadratic, damping: float, reach: float, horizons: Horizons
    ) -> tuple[Estimate | None, float]:
        theta = self.target.theta_of(at.mode.snapshot)
        for _ in range(30):
            step = quadratic.newton_step(damping)
            promised = -step @ quadratic.gradient
            if promised < (0.1 if self.noise.size else 1e-3):
                break
            if np.abs(step / self.scale).max() <= reach:
                trial = self._moved(theta + step, at.mode.snapshot, horizons)
                if trial is not None and trial.energy < at.energy - 0.01 * promised:
                    return trial, damping / 10
            # Enough to halve the step, at least.
            damping = max(4 * damping, float(promised / np.sum((step / self.scale) ** 2)))
        return None, damping

    def _grown(self, start: Array) -> Array:
        """Fit the parameters of an ODE to ever longer windows, each from the one before.

        The likelihood of a long chaotic trajectory has countless modes, and a short one has few.
        Past the window the path is held at its start, so any likelihood can be cut short.
        """
        target = self.target
        for given, path in zip(target.given, target.paths_of(start), strict=True):
            given[:] = path[0]
        for share in 1.5 ** np.arange(-8, 0):
            horizons = [max(2, int(share * recursion.rows)) for recursion in target.recursions]
            at = self._moved(target.theta_of(start), start, horizons)
            optimum = at and self._climb(at, horizons, iterations=6)
            start = optimum.mode.snapshot if optimum else start
        return start

    def _first(self, start: Array, trusted: bool = False) -> Estimate | None:
        mode = self._paths(start, trusted)
        estimate = self._estimate(mode)
        if mode is not None and estimate is None and self.noise.any():
            self.noise = 0 * self.noise  # Typical noise overflows: make do with the mode.
            return self._estimate(mode)
        return estimate

    def climbed(self, mode: Mode) -> Optimum | None:
        """The optimum reached from a mode of the paths."""
        at = self._estimate(mode)
        return at and self._climb(at)

    def _polished(self, at: Estimate | None) -> Optimum | None:
        """Climb; then look for the paths afresh, until two searches agree on the best ones."""
        optimum = at and self._climb(at)
        few_states = 1 < max((r.states for r in self.target.recursions), default=0) <= FEW_STATES
        for attempt in range(5 * self.nonlinear):
            particles = few_states and attempt % 3 < 2
            mode = optimum and self.filtered(optimum.mode.snapshot, particles)
            if not (optimum and mode):
                continue
            least = optimum.mode.snapshot[ENERGY]
            if abs(least - mode.snapshot[ENERGY]) < 2:
                break
            mode = self.smoother.best_of(optimum.mode, mode)
            if mode.snapshot[ENERGY] < least - 2:
                optimum = self.climbed(mode) or optimum
        return optimum

    def near(self, position: Array) -> list[Optimum]:
        """The optimum reached from a position that the user chose, if there is one."""
        trusted = bool(position[self.target.parameters :].any())
        at = self._first(self.smoother.solved(position), trusted)
        optimum = at and self._climb(at)
        return [optimum] if optimum else []

    def widely(self, thetas: Array) -> list[Optimum]:
        """The distinct optima reached from some parameters, the one with most mass first."""
        starts = map(self.smoother.quiet, thetas)
        if self.smoother.noisy:
            optimum = self._polished(next(filter(None, map(self._first, starts)), None))
            return self._with_rivals(optimum) if optimum else []
        first, *others = starts
        others.sort(key=lambda start: start[ENERGY])
        chosen = [first, *others[: 400 // (40 + len(self.scale))]]
        found: list[Optimum] = []
        for start in [*map(self._grown, chosen[: 2 * bool(self.target.stacks)]), *chosen]:
            at = self._moved(self.target.theta_of(start), start, None)
            found += filter(None, [at and self._climb(at, known=found)])
        found = self._distinct(found)
        return sorted(found + self._images(found), key=lambda optimum: -optimum.log_mass)

    def _images(self, optima: list[Optimum]) -> list[Optimum]:
        """The best one's mirror images that a ridge cuts off. On a thin sheet they can be near."""
        found, theta_of = list(optima), self.target.theta_of
        for start in mirrored(self.smoother, theta_of(optima[0].mode.snapshot)) if optima else ():
            at = self._moved(theta_of(start), start, None)
            if image := at and self._climb(at):
                ridges = (ridge(self.smoother, image.mode.snapshot, x.mode.snapshot) for x in found)
                found += [image] * (min(ridges) > BARRIER)
        return found[len(optima) :]

    def _with_rivals(self, optimum: Optimum) -> list[Optimum]:
        """Add the modes that the data cut off from this one, as data on a square do.

        They are sought from draws of the prior, but only from those beyond a dip in the likelihood.
        """
        found, theta = [optimum], self.target.theta_of(optimum.mode.snapshot)
        for noise in self.rng.standard_normal((3, len(self.noise))):
            for sign in (1, -1):
                start = self.smoother.solved(np.concatenate([theta, sign * noise]))
                if not dip(self.target, optimum.mode.snapshot, start) > BARRIER / 2:
                    continue
                at = self._estimate(self.smoother.fit(theta, start))
                if at and all(
                    dip(self.target, x.mode.snapshot, at.mode.snapshot) > BARRIER for x in found
                ):
                    found += filter(None, [self._climb(at, iterations=10)])
        return sorted(found, key=lambda optimum: -optimum.log_mass)

    def _gap(self, a: Optimum, b: Optimum) -> float:
        """The largest difference of the parameters, in the second one's sds."""
        gap = self.target.theta_of(a.mode.snapshot) - self.target.theta_of(b.mode.snapshot)
        return np.abs(gap / b.quadratic.sds()).max(initial=0)

    def _distinct(self, optima: list[Optimum]) -> list[Optimum]:
        kept: list[Optimum] = []
        for optimum in sorted(optima, key=lambda optimum: -optimum.log_mass):
            if all(self._gap(optimum, other) > 5 for other in kept):
                kept.append(optimum)
        return kept
