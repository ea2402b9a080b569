"""Choose among references by trying them.

The trials use HMC whatever the step method is. Single steps explore too little, in the time
that a trial can take, to show that a reference is too narrow.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from pymc_pathspace.numerics.fitting.control import controllable
from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.kernel import Kernel, Move
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Reference
from pymc_pathspace.numerics.tuning import QUARTER_TURN, SHORTEST, AngleTuner, correlations, watched

_ACCEPTANCE, _BRIEF, _LONG = 0.8, 20, 50
#: Acceptance rates of independent paths. A Gaussian's tails are trusted only if it is near exact.
_EXACT, _SURE, _CLOSE, _PROBES = 0.97, 0.75, 0.55, 10
#: With HMC's steps as long as this, nonlinear feedback would cost more than it saves.
_EASY = 0.4

#: How a reference is made: the method of `Fitter` of that name.
type Kind = Literal["fitted", "brownian", "prior", "guided"]


class Choice(NamedTuple):
    """A reference, a snapshot that is typical of the posterior, and an angle that suits HMC."""

    reference: Reference | None
    snapshot: Array
    angle: float
    kind: Kind
    #: Whether the reference is so close that proposals need no gradient.
    close: bool = False


class _Trial:
    """A kernel that tunes its angle as it goes."""

    def __init__(self, kernel: Kernel, rng: np.random.Generator, angle: float = 0.5) -> None:
        self.kernel, self.rng, self.tuner = kernel, rng, AngleTuner(_ACCEPTANCE, angle)
        self._watched = watched(kernel.target)

    def run(self, count: int, length: float = SHORTEST) -> tuple[Array, float]:
        """Make some transitions. Returns the watched series, and the cost of a transition."""
        series, evaluations = [], 0
        for _ in range(count):
            outcome = self.kernel.advance(self.rng, Move(self.tuner.angle, length, kicks=True))
            self.tuner.update(outcome.accuracy)
            series.append(self.kernel.state.snapshot[self._watched])
            evaluations += outcome.evaluations
        self.tuner.settle()
        return np.array(series), 1 + evaluations / count

    def after(self, count: int) -> Array:
        """The snapshot after some more transitions."""
        self.run(count)
        return self.kernel.state.snapshot.copy()

    def rival(self, reference: Reference | None) -> _Trial | None:
        """A trial of another reference, from the same state."""
        kernel = reference and Kernel(self.kernel.target, reference, gradient=True)
        if kernel is None or not kernel.resume(self.kernel.state.snapshot):
            return None
        return _Trial(kernel, self.rng, min(self.tuner.angle, 0.5))

    def reaches(self, angle: float) -> bool:
        """Whether a brief run tunes the step to at least this angle."""
        for share in (0.3, 0.6, 1.0):
            self.run(_BRIEF // 2)
            if self.tuner.angle < share * angle:
                return False
        return True

    def choice(self, kind: Kind = "fitted") -> Choice:
        return Choice(self.kernel.reference, self.kernel.state.snapshot, self.tuner.angle, kind)


def _move_to_a_draw(kernel: Kernel, rng: np.random.Generator) -> bool:
    """Start at a draw from the reference, but not so far out in a stiff tail as to stay there."""
    w = rng.standard_normal(kernel.target.size)
    centre = kernel.state.snapshot[ENERGY] if kernel.move_to(0 * w) else np.inf
    for shrink in (1.0, 0.7, 0.4, 0.1, 0.0):
        if kernel.move_to(shrink * w):
            excess = kernel.state.snapshot[ENERGY] - centre - 0.5 * shrink**2 * (w @ w)
            if excess < 20 + 0.05 * len(w):
                return True
    return False


def _is_flatter(rival: _Trial, own: _Trial) -> bool:
    """Whether the rival's potential is clearly flatter at our draws."""
    steepness = np.zeros(2)
    for _ in range(10):
        if not rival.kernel.resume(own.after(1)):
            return False
        steepness += [np.sum(trial.kernel.state.force**2) for trial in (rival, own)]
    return 5 * steepness[0] < steepness[1]


def _moves_further(rival: _Trial, own: _Trial, handicap: float) -> bool:
    """Whether the rival's slowest quantity moves further for each evaluation."""
    rival.run(_BRIEF // 2)
    if rival.tuner.angle < 0.15 * min(own.tuner.angle, 0.3):
        return False
    runs = [trial.run(_LONG, length=2.5) for trial in (rival, own)]
    variances = np.vstack([series for series, _ in runs]).var(axis=0)
    speeds = [(1 - correlations(series, variances=variances)[0]) / cost for series, cost in runs]
    return speeds[0] > handicap * speeds[1]


def _if_close(
    fitter: Fitter, reference: Reference | None, kind: Kind, acceptance: float
) -> Choice | None:
    """The reference, if a path from it would mostly be accepted in place of another."""
    if reference is None:
        return None
    target, rng, count = fitter.target, fitter.rng, fitter.target.parameters
    binding, eta = target.bind(reference.steering, snapshot=True), target.position[count:]
    rates, start = [], target.snapshot

    def log_weight() -> float:
        return 0.5 * float(rng.standard_normal(out=eta) @ eta) - target.energy(binding)

    for probe in range(_PROBES * (1 + bool(count))):
        shift = reference.frame.scale * rng.standard_normal(count)
        target.theta[:] = reference.frame.centre[:count] + shift
        gap = abs(log_weight() - log_weight())
        rates.append(2 * expit(-gap) if gap < np.inf else 0.0)
        if rates[-1] >= max(rates):
            start = target.snapshot.copy()
        if probe and 1 - np.mean(rates) > (1 - acceptance) * (1 + 2 / probe):
            return None
    close = np.mean(rates) > acceptance
    return Choice(reference, start, QUARTER_TURN, kind, close=True) if close else None


def rescue(
    fitter: Fitter, kernel: Kernel, angle: float, snapshots: list[Array], draws: Array, glide: bool
) -> Choice | None:
    """A broad reference that does better than a fitted one, whose step has shrunk to an angle."""
    own, widths = _Trial(kernel, fitter.rng), np.maximum(kernel.reference.frame.scale, draws.std(0))
    if glide and controllable(fitter.target):
        choice = _if_close(fitter, fitter.guided(snapshots, widths), "guided", _CLOSE)
        if choice:
            return choice
    if fitter.target.can_straighten:
        rival = own.rival(fitter.brownian(snapshots, widths, draws))
        if rival and rival.reaches(2.5 * angle):
            return rival.choice("brownian")
    return None


def guided_start(fitter: Fitter) -> Choice | None:
    """For a nonlinear scalar path without parameters, a reference that needs no search."""
    target = fitter.target
    if target.parameters or not controllable(target) or target.recursions[0].gaussian:
        return None
    quiet = fitter.smoother.solved(np.zeros(target.size))
    if quiet[ENERGY] == np.inf:
        return None
    return _if_close(fitter, fitter.guided([quiet], np.zeros(0)), "guided", _SURE)


def scout(fitter: Fitter, optimum: Optimum, compare: bool, glide: bool) -> Choice | None:
    """Start near an optimum with the fitted reference, and change to one that does better.

    Others are tried only to `compare`; and those that suit no gradient, only if moves may `glide`.
    """
    target, mode, widths = fitter.target, optimum.mode, optimum.quadratic.sds()
    guide = glide and controllable(target)
    if glide and not (target.parameters or target.fixed):
        exact = Reference(mode.steering, Frame.of(np.zeros(target.size), widths))
        choice = _if_close(fitter, exact, "fitted", _EXACT)
        if guide and not choice:
            choice = _if_close(fitter, fitter.guided([mode.snapshot], widths), "guided", _CLOSE)
        if choice:
            return choice
    reference = fitter.fitted(optimum.mode, widths)
    kernel = reference and Kernel(fitter.target, reference, gradient=True)
    if kernel is None or not _move_to_a_draw(kernel, fitter.rng):
        return None
    best = _Trial(kernel, fitter.rng)
    best.run(_BRIEF)
    if not (compare and fitter.smoother.noisy):
        return best.choice()
    if guide and target.parameters and best.tuner.angle < _EASY:
        guided = fitter.guided([best.after(2), best.after(2), mode.snapshot], widths)
        if choice := _if_close(fitter, guided, "guided", _CLOSE):
            return choice
    straight = kernel.reference.steering.form.straight
    if not straight and best.tuner.angle < 0.7 and target.can_straighten:
        # A short trial flatters a form that keeps the drift: its steep places are rare.
        rival = best.rival(fitter.fitted(mode, widths, straight=True))
        if rival and rival.reaches(0.35 * best.tuner.angle):
            return rival.choice()
    information = -kernel.reference.steering.log_determinant
    if straight and (best.tuner.angle < 0.5 or information < 2):
        rival = best.rival(fitter.fitted(optimum.mode, widths, straight=False))
        if rival and _is_flatter(rival, best):
            best = rival
            best.run(_BRIEF)
    # A Gaussian at one mode is too narrow for a broad or two-humped posterior. So try a broad one
    # if the fit adds little to the prior, or shows signs of trouble.
    troubled = best.tuner.angle < 0.4 or any(best.kernel.reference.frame.stretches > 1)
    # The prior has no dials, so a scale that the data inform would make a funnel with it.
    needs_dials = len(fitter.target.layout.dials) > 0 and information > 0.2
    if straight and troubled:
        kind: Kind = "brownian"
        other = fitter.brownian
    elif not straight and information < (60 if troubled else 0 if needs_dials else 12):
        kind, other = "prior", fitter.prior
    else:
        return best.choice()
    snapshots = [best.after(2) for _ in range(4 if len(widths) else 1)]
    rival = best.rival(other(snapshots, widths))
    # A broad reference has safer tails, and the prior is cheaper too.
    handicap = 1.5 if needs_dials else 0.45 if information > 0.2 else 0.2
    handicap *= min(1, best.tuner.angle / 0.3)
    return rival.choice(kind) if rival and _moves_further(rival, best, handicap) else best.choice()
