"""Short runs that show how well a reference suits the posterior.

The trials use HMC whatever the step method is. Single steps explore too little, in the time
that a trial can take, to show that a reference is too narrow.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.matching import Forces
from pymc_pathspace.numerics.moves import Move
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Reference
from pymc_pathspace.numerics.tuning import QUARTER_TURN, SHORTEST, AngleTuner, correlations, watched

_ACCEPTANCE, _BRIEF, _LONG, _PROBES = 0.78, 20, 50, 10

#: How a reference is made: the method of `Fitter` of that name.
type Kind = Literal["fitted", "live", "brownian", "prior", "guided"]


class Choice(NamedTuple):
    """A reference, a snapshot that is typical of the posterior, and an angle that suits HMC."""

    reference: Reference | None
    snapshot: Array
    angle: float
    kind: Kind
    #: Whether the reference is so close that proposals need no gradient.
    close: bool = False
    #: Whether it is close enough for tuning to leave it as it is.
    settled: bool = False
    #: Whether it is so close that most transitions can be independent proposals.
    independent: bool = False


class Trial:
    """A kernel that tunes its angle as it goes."""

    def __init__(self, kernel: Kernel, rng: np.random.Generator, angle: float = 0.5) -> None:
        self.kernel, self.rng, self.tuner = kernel, rng, AngleTuner(_ACCEPTANCE, angle)
        self._watched = watched(kernel.target)
        self.forces = Forces(kernel.target.size, kernel.target.parameters)

    def advance(self, length: float = SHORTEST) -> int:
        """Make one transition. Returns its evaluations."""
        outcome = self.kernel.advance(self.rng, Move(self.tuner.angle, length, kicks=True))
        self.tuner.update(outcome.accuracy)
        return outcome.evaluations

    def run(self, count: int = _BRIEF, length: float = SHORTEST) -> tuple[Array, float]:
        """Make some transitions. Returns the watched series, and the cost of a transition."""
        series, evaluations = [], 0
        for _ in range(count):
            evaluations += self.advance(length)
            series.append(self.kernel.state.snapshot[self._watched])
        self.tuner.settle()
        return np.array(series), 1 + evaluations / count

    def steepness(self, count: int = 16) -> float:
        """The variance of the force, once it has been seen at so many states."""
        while len(self.forces) < count:
            self.advance()
            self.forces.add(self.kernel.state.w, self.kernel.state.force)
        return self.forces.variance

    def after(self, count: int) -> Array:
        """The snapshot after some more transitions."""
        self.run(count)
        return self.kernel.state.snapshot.copy()

    def rival(self, reference: Reference | None) -> Trial | None:
        """A trial of another reference, from the same state."""
        kernel = reference and Kernel(self.kernel.target, reference, gradient=True)
        if kernel is None or not kernel.resume(self.kernel.state.snapshot):
            return None
        return Trial(kernel, self.rng, min(self.tuner.angle, 0.5))

    def reaches(self, angle: float) -> bool:
        """Whether a brief run tunes the step to at least this angle."""
        for share in (0.3, 0.6, 1.0):
            self.run(_BRIEF // 2)
            if self.tuner.angle < share * angle:
                return False
        return True

    def choice(self, kind: Kind = "fitted") -> Choice:
        """Where the trial has come to."""
        return Choice(self.kernel.reference, self.kernel.state.snapshot, self.tuner.angle, kind)


def move_to_a_draw(kernel: Kernel, rng: np.random.Generator) -> bool:
    """Start at a draw from the reference, but not so far out in a stiff tail as to stay there."""
    w = rng.standard_normal(kernel.target.size)
    centre = kernel.state.snapshot[ENERGY] if kernel.move_to(0 * w) else np.inf
    for shrink in (1.0, 0.7, 0.4, 0.1, 0.0):
        if kernel.move_to(shrink * w):
            excess = kernel.state.snapshot[ENERGY] - centre - 0.5 * shrink**2 * (w @ w)
            if excess < 20 + 0.05 * len(w):
                return True
    return False


def is_flatter(rival: Trial, own: Trial, factor: float) -> bool:
    """Whether the rival's squared force at our draws is smaller by a factor."""
    steepness = np.zeros(2)
    for _ in range(10):
        if not rival.kernel.resume(own.after(1)):
            return False
        steepness += [trial.kernel.steepness for trial in (rival, own)]
    return factor * steepness[0] < steepness[1]


def moves_further(rival: Trial, own: Trial, handicap: float) -> bool:
    """Whether the rival's slowest quantity moves further for each evaluation."""
    rival.run(_BRIEF // 2)
    if rival.tuner.angle < 0.15 * min(own.tuner.angle, 0.3):
        return False
    runs = [trial.run(_LONG, length=2.5) for trial in (rival, own)]
    variances = np.vstack([series for series, _ in runs]).var(axis=0)
    speeds = [(1 - correlations(series, variances=variances)[0]) / cost for series, cost in runs]
    return speeds[0] > handicap * speeds[1]


def if_close(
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
