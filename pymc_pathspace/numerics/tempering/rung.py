"""One temperature: a tuned chain for each mode, and moves within and between them.

One Gaussian reference cannot serve two modes, and its feedback would drive a chaotic path away
from the other. So mode k has its own reference q_k, and the rung samples pairs (k, x) from
``p(x) r_k(x)``, where ``r_k = q_k / sum(q)`` is the mode's share of the state x. The law of x is p
whatever the references are. Each move is reversible for p, and is followed by a Metropolis test
on the share. A jump changes k and keeps the white coordinates, so refining the grid does not lower
its acceptance rate.

References
----------
Pompe, Holmes and Latuszynski (2020). A framework for adaptive MCMC targeting multimodal
distributions.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.chain import Chain
from pymc_pathspace.numerics.moves import Outcome
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, LOG_LIKELIHOOD, Reference, Target


class Chart:
    """A reference as a distribution on snapshots."""

    def __init__(self, target: Target, reference: Reference) -> None:
        self.target, (self.steering, self.frame) = target, reference
        self.log_determinant = reference.log_determinant

    def coordinates(self, snapshot: Array) -> Array:
        """The white coordinates of a snapshot."""
        return self.frame.whiten(self.target.position_of(snapshot, self.steering))

    def log_density(self, snapshot: Array, w: Array) -> float:
        """At a snapshot with these coordinates, up to a constant that all charts share."""
        density = -0.5 * float(w @ w) - self.log_determinant
        if len(dials := self.target.layout.dials):
            centre, radius, slope = self.steering.dials
            turned = (self.target.theta_of(snapshot)[dials] - centre) / radius
            density -= slope @ (radius * np.tanh(turned))
        return density if math.isfinite(density) else -1e300


def _normalised(logs: Array) -> Array:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _choose(rng: np.random.Generator, weights: Array) -> int:
    cumulative = weights.cumsum()
    return int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right"))


class _Located(NamedTuple):
    """A state, with its white coordinates and its share in each mode."""

    snapshot: Array
    coordinates: list[Array]
    shares: Array


def _locate(
    charts: list[Chart], snapshot: Array, known: dict[int, Array] | None = None
) -> _Located:
    """`known` holds the coordinates in some of the charts."""
    known = known or {}
    ws = [known[k].copy() if k in known else c.coordinates(snapshot) for k, c in enumerate(charts)]
    logs = [chart.log_density(snapshot, w) for chart, w in zip(charts, ws, strict=True)]
    return _Located(snapshot.copy(), ws, _normalised(np.array(logs)))


class Rung:
    """A state of the target with its likelihood raised to `power`. Rungs share their target."""

    def __init__(self, power: float, chain: Chain) -> None:
        self.power, self.chains = power, [chain]
        self.target, self.rng = chain.target, chain.rng
        self._charts = [Chart(self.target, chain.kernel.reference)]
        #: Counts since the rung was made.
        self.evaluations = self.jumps = 0
        self.visits: Counter[int] = Counter()
        self.place(chain.snapshot)

    @property
    def snapshot(self) -> Array:
        """The present state. Moves replace it, and never write to it."""
        return self._at.snapshot

    @property
    def persistence(self) -> float:
        """The correlation between the modes before and after a move, from the jumps so far."""
        visits = np.array(list(self.visits.values()))
        independent = 1 - np.sum((visits / visits.sum()) ** 2)
        # The addition keeps a few visits to a small mode from deciding the answer.
        return float(1 - (self.jumps / visits.sum() + 0.02) / (independent + 0.02))

    def place(self, snapshot: Array) -> None:
        """Take a state, which may come from any rung."""
        self._at = _locate(self._charts, snapshot)

    def adopt(self, chain: Chain, draws: list[Array]) -> bool:
        """Add a chain as a mode, unless the present modes claim many of its draws."""
        charts = [*self._charts, Chart(self.target, chain.kernel.reference)]
        if np.mean([_locate(charts, draw).shares[-1] for draw in draws]) < 0.8:
            return False
        self.chains, self._charts = [*self.chains, chain], charts
        self.place(self.snapshot)
        return True

    def move(self) -> Outcome:
        """Draw the mode given the state, move within it, and try to jump to another."""
        self.target.power[...] = self.power
        mode = _choose(self.rng, self._at.shares)
        chain = self.chains[mode]
        self.evaluations += 1
        self.visits[mode] += 1
        if not self._enter(mode):
            return Outcome(0.0, 1, 0, 0)
        outcome = chain.draw()
        self.evaluations += outcome.evaluations
        accepted = self._test(mode, mode)
        # Jumps on hotter rungs would only repeat the cold one's work.
        if self.power == 1 and len(self.chains) > 1 and (accepted or self._enter(mode)):
            self.jumps += self._jump(mode)
        return outcome

    def _enter(self, mode: int) -> bool:
        """Put a mode's kernel at the state. That fails if its feedback cannot hold the path."""
        kernel = self.chains[mode].kernel
        if not kernel.move_to(self._at.coordinates[mode]):
            return False
        fits = kernel.state.snapshot[LOG_LIKELIHOOD], self.snapshot[LOG_LIKELIHOOD]
        return bool(self.power * abs(fits[0] - fits[1]) < 1e-2)

    def _test(self, old: int, new: int) -> bool:
        """Accept or reject the state of the new mode's kernel, by the ratio of the shares."""
        state = self.chains[new].kernel.state
        proposal = _locate(self._charts, state.snapshot, {new: state.w})
        accepted = self.rng.random() * self._at.shares[old] < proposal.shares[new]
        if accepted:
            self._at = proposal
        return bool(accepted)

    def _jump(self, mode: int) -> bool:
        """Liu's Metropolised Gibbs step on the mode, at fixed white coordinates."""
        kernels = [chain.kernel for chain in self.chains]
        logs = np.full(len(kernels), -np.inf)
        for k, kernel in enumerate(kernels):
            if k == mode or kernel.move_to(kernels[mode].state.w):
                logs[k] = self._charts[k].log_determinant - kernel.state.snapshot[ENERGY]
        self.evaluations += len(kernels) - 1
        weights = _normalised(logs)
        others = np.where(np.arange(len(kernels)) == mode, 0.0, weights)
        if not others.sum() > 1e-300:
            return False
        new = _choose(self.rng, others)
        weights[new] = 0.0
        return bool(self.rng.random() * weights.sum() < others.sum()) and self._test(mode, new)
