"""Non-reversible parallel tempering, on a ladder that builds itself.

Hot rungs cross between modes, and swaps bring their states down. That finds modes and weighs any
number of them, but slowly: a state needs many sweeps for the round trip. So each mode that is met
in tuning also gets a reference on each rung, and the cold rung jumps between them directly.

References
----------
Syed, Bouchard-Cote, Deligiannidis and Doucet (2022). Non-reversible parallel tempering: a scalable
highly parallel MCMC scheme.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.chain import Chain, NoStartError
from pymc_pathspace.numerics.fitting.reference import Prior
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.method import Method
from pymc_pathspace.numerics.moves import Outcome
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import LOG_DENSITY, LOG_LIKELIHOOD, Target
from pymc_pathspace.numerics.tempering.modes import Modes
from pymc_pathspace.numerics.tempering.rung import Rung
from pymc_pathspace.numerics.thinning import next_iterations
from pymc_pathspace.numerics.tuning import correlations, watched

#: The gap between two powers, times the sd of the log likelihood. Two swaps in five then succeed.
_SPACING = 1.2
#: Once the tempered log likelihood has an sd under this, the next rung is the last.
_FLAT = 0.4
#: Neighbours that swap less often than this get a rung between them.
_BOTTLENECK = 0.15
#: The shares of tuning after which modes and rungs are added.
_REVIEWS = (0.15, 0.35, 0.6)
_HOT_TUNING, _HOT_STEPS = 80, 12
#: The most moves of the cold rung in a sweep, and of all rungs in a draw.
_MAX_COLD_MOVES, _MAX_MOVES = 15, 100


class Limits(NamedTuple):
    """The most rungs, and the most modes that get references of their own."""

    rungs: int
    modes: int


class Sweep(NamedTuple):
    """What one draw did. The outcome is the cold rung's, with the evaluations of all."""

    outcome: Outcome
    swap_rate: float
    jumps: int
    round_trips: int


class _Tuned(NamedTuple):
    """A chain that has been tuned alone, and some of its later draws."""

    chain: Chain
    draws: list[Array]
    spread: float


def _retempered(snapshot: Array, change: float) -> Array:
    """The snapshot with its log density after a change in the power."""
    result = snapshot.copy()
    result[LOG_DENSITY] += change * snapshot[LOG_LIKELIHOOD]
    return result


class Ladder:
    """Rungs from the posterior to near the prior. Call `start`, `tune` some times, then `draw`."""

    def __init__(
        self, target: Target, prior: Prior, method: Method, limits: Limits, rng: np.random.Generator
    ) -> None:
        self.target, self.prior, self.method = target, prior, method
        self.limits, self.rng = limits, rng
        self.rungs: list[Rung] = []
        #: Whether the hottest rung is as good as the prior.
        self.complete = False
        self.sweeps = self.cold_moves = 1
        self._modes: Modes | None = None
        if target.layout.differentiable:
            self._modes = Modes(target, prior, limits.modes, rng)
        self._watched = watched(target)
        self._parity = self._tuned = 0

    @property
    def snapshot(self) -> Array:
        """The state of the cold rung."""
        return self.rungs[0].snapshot

    @np.errstate(all="ignore")
    def start(self, position: Array | None, tune: int) -> None:
        """Find modes and build the ladder. A position, with the model's own noise, is tried too."""
        self._tuning = tune
        optima = self._modes.explore([] if position is None else [position]) if self._modes else []
        tuned = self._tune_alone(1.0, optima[0] if optima else position)
        if tuned is None:
            raise NoStartError
        self.rungs = [Rung(1.0, tuned.chain)]
        self._extend(tuned.spread)
        # Leave room for the modes that only the ladder finds.
        self._add_modes(optima[1 : math.ceil(0.75 * self.limits.modes)])
        self._restart_counts()

    def _position(self, snapshot: Array) -> Array:
        return self.target.position_of(snapshot, self.target.prior)

    def _tune_alone(self, power: float, start: Optimum | Array | None) -> _Tuned | None:
        self.target.power[...] = power
        method, total = self.method, max(self._tuning, _HOT_TUNING)
        if power < 1:
            method = method._replace(angle=None, iterations=1 if method.trajectories else 10)
            total = _HOT_TUNING * (1 if self._modes else 5)
        chain = Chain(self.target, self.prior, method, self.rng)
        try:
            chain.start_at(start) if isinstance(start, Optimum) else chain.start(start)
        except NoStartError:
            return None
        draws, fits = [], []
        for left in range(total, 0, -1):
            chain.tune(total)
            if power < 1:
                # Hot chaotic paths need tiny steps, and are cheaper to refresh by swaps.
                chain.progress.length = min(chain.progress.length, _HOT_STEPS * chain.angle)
            fits.append(chain.snapshot[LOG_LIKELIHOOD])
            if left <= 60 and left % 3 == 0:
                draws.append(chain.snapshot.copy())
        return _Tuned(chain, draws, float(np.std(fits[total // 4 :])))

    def _heated(self, power: float, colder: Chain) -> _Tuned | None:
        return self._tune_alone(power, self._position(colder.snapshot))

    def _extend(self, spread: float) -> None:
        """Add hotter rungs. `spread` is the sd of the log likelihood on the hottest so far."""
        while not self.complete and len(self.rungs) < self.limits.rungs:
            top = self.rungs[-1]
            flat = top.power * spread < _FLAT
            # However flat the likelihood is within a mode, it may wall that mode in. So the last
            # rung all but drops it.
            ratio = 1e-3 if flat else min(max(math.exp(-_SPACING / top.power / spread), 0.15), 0.95)
            if not (tuned := self._heated(top.power * ratio, top.chains[0])):
                return
            self.rungs.append(Rung(top.power * ratio, tuned.chain))
            self.complete, spread = flat, tuned.spread

    def _add_modes(self, starts: Sequence[Optimum | Array | None]) -> None:
        """Give each mode a reference on each rung, up to the one where it merges with others."""
        for start in starts:
            if len(self.rungs[0].chains) >= self.limits.modes:
                return
            tuned = self._tune_alone(1.0, start)
            for rung in self.rungs:
                if tuned and rung.power < 1:
                    tuned = self._heated(rung.power, tuned.chain)
                if not (tuned and rung.adopt(tuned.chain, tuned.draws)):
                    break

    def _split_gaps(self) -> None:
        rates = self._swapped / np.maximum(self._tried, 1)
        for i in np.flatnonzero((rates < _BOTTLENECK) & (self._tried >= 10))[::-1]:
            colder, hotter = self.rungs[i : i + 2]
            power = max(math.sqrt(colder.power * hotter.power), 0.2 * colder.power)
            if len(self.rungs) >= self.limits.rungs:
                return
            found = [tuned for chain in colder.chains if (tuned := self._heated(power, chain))]
            if found:
                self.rungs.insert(i + 1, rung := Rung(power, found[0].chain))
                for tuned in found[1:]:
                    rung.adopt(tuned.chain, tuned.draws)

    def _restart_counts(self) -> None:
        self._swapped, self._tried = np.zeros((2, len(self.rungs) - 1))
        #: For each rung, whether its state has been at the top since it was last at the bottom.
        self._returning = [False] * len(self.rungs)
        self._series: list[Array] = []

    def _swap(self) -> list[float]:
        """Try the even or the odd pairs in turn, so that a state keeps its direction of travel."""
        probabilities, marks = [], self._returning
        for i in range(self._parity, len(self.rungs) - 1, 2):
            colder, hotter = self.rungs[i : i + 2]
            down, up = hotter.snapshot, colder.snapshot
            gain = (colder.power - hotter.power) * (down[LOG_LIKELIHOOD] - up[LOG_LIKELIHOOD])
            probabilities.append(math.exp(min(gain, 0.0)))
            self._tried[i] += 1
            self._swapped[i] += probabilities[-1]
            if self.rng.random() < probabilities[-1]:
                colder.place(_retempered(down, colder.power - hotter.power))
                hotter.place(_retempered(up, hotter.power - colder.power))
                marks[i], marks[i + 1] = marks[i + 1], marks[i]
        self._parity = 1 - self._parity
        return probabilities

    @np.errstate(all="ignore")
    def draw(self) -> Sweep:
        """Make the sweeps for one stored draw."""
        cold, outcomes, swaps, trips = self.rungs[0], [], [], 0
        evaluations, jumps = sum(rung.evaluations for rung in self.rungs), cold.jumps
        for _ in range(self.sweeps):
            for rung in self.rungs[1:]:
                rung.move()
            swaps += self._swap()
            self._returning[-1] = True
            trips, self._returning[0] = trips + self._returning[0], False
            outcomes += [cold.move() for _ in range(self.cold_moves)]
        acceptance, _, divergences, nonfinite, *_ = np.sum(outcomes, axis=0)
        evaluations = sum(rung.evaluations for rung in self.rungs) - evaluations
        outcome = Outcome(acceptance / len(outcomes), evaluations, int(divergences), int(nonfinite))
        return Sweep(outcome, float(np.mean(swaps or np.nan)), cold.jumps - jumps, trips)

    @np.errstate(all="ignore")
    def tune(self) -> Sweep:
        """Make one tuning draw, and learn from it."""
        sweep = self.draw()
        self._series.append(self.snapshot[self._watched])
        self._tuned += 1
        if any(self._tuned == int(share * self._tuning) for share in _REVIEWS):
            self._split_gaps()
            self._add_modes(self._discoveries())
            self._restart_counts()
            # Jumps that succeed often make the draws antithetic, which repeating them would undo.
            persistence = min(max(self.rungs[0].persistence, 0.1), 0.99)
            self.cold_moves = min(math.ceil(math.log(0.1, persistence)), _MAX_COLD_MOVES)
        elif self._tuned == self._tuning and len(self._series) >= 15:
            most = _MAX_MOVES / (len(self.rungs) + self.cold_moves)
            correlation = max(correlations(np.array(self._series)))
            self.sweeps = max(1, int(min(next_iterations(1, correlation, final=True), most)))
        return sweep

    def _discoveries(self) -> Sequence[Optimum | Array]:
        """Starts in modes that may be new, from the states that the rungs hold."""
        if len(self.rungs[0].chains) >= self.limits.modes:
            return []
        positions = [self._position(rung.snapshot) for rung in self.rungs]
        if self._modes is None:
            return positions[:2]
        return self._modes.near(positions[:: 1 + len(positions) // 12])
