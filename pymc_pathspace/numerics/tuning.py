"""Tune a kernel from its own draws. Nothing here is timed, so a seed fixes the result."""

import math
from dataclasses import dataclass, field

import numpy as np

from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.target import LOG_LIKELIHOOD, Target

QUARTER_TURN = math.pi / 2
#: The least mean angle of a trajectory. A little past a quarter turn makes up for rejections.
SHORTEST = 1.85
_STINT = 16


@dataclass
class AngleTuner:
    """Robbins-Monro on the logarithm of the angle, averaged over its later iterates."""

    goal: float
    angle: float = 0.5
    largest: float = 1.2 * QUARTER_TURN
    least: float = 0.0
    history: list[float] = field(default_factory=list)
    #: The rejection probabilities of the present stint of updates.
    misses: list[float] = field(default_factory=list)

    def update(self, acceptance: float) -> None:
        """Learn from one acceptance probability, unless it is NaN."""
        if math.isnan(acceptance):
            return
        gain = 1.0 / (1 + len(self.history) / 4) ** 0.7
        angle = self.angle * math.exp(gain * (acceptance - self.goal))
        self.angle = min(max(angle, self.least), self.largest)
        self.history.append(math.log(self.angle))
        self.misses.append(1 - acceptance)
        if len(self.misses) == _STINT:
            # With a high goal, the way back from a burst of failures would take for ever.
            if 10 * sum(self.misses) < _STINT * (1 - self.goal):
                self.angle = min(2 * self.angle, self.largest)
            self.misses = []

    def settle(self) -> None:
        """Take the average, and adapt quickly again from there."""
        if self.history:
            self.angle = math.exp(np.mean(self.history[len(self.history) // 3 :]))
        self.history = []


def watched(target: Target) -> Indices:
    """The entries of a snapshot whose mixing is tuned for: parameters, then states of the paths."""
    serial = np.arange(len(target.snapshot))

    def spread(entries: Indices, count: int) -> Indices:
        return entries[np.linspace(0, len(entries) - 1, min(count, len(entries))).astype(int)]

    paths = [spread(spread(path, 12).ravel(), 36) for path in target.paths_of(serial)]
    return np.concatenate([spread(target.theta_of(serial), 48), *paths, [LOG_LIKELIHOOD]])


def correlations(
    series: Array, parameters: int = 0, variances: Array | None = None
) -> tuple[float, float]:
    """The largest correlation between draws of some series, and of the sizes of their deviations.

    The largest of many noisy estimates is too large, so each loses two standard errors; or one,
    if it is among a few leading `parameters`. A slow part under a fast one shows at lag four.
    """
    deviations = series - series.mean(axis=0)
    variances = deviations.var(axis=0) if variances is None else variances
    moving = variances > 1e-20 * np.mean(series**2, axis=0)
    if not moving.any():
        return 1.0, 1.0
    margins = np.where(np.arange(len(moving)) < parameters * (parameters < 12), 1.0, 2.0)[moving]

    def at_lag(lag: int, x: Array, variance: Array, errors: Array) -> float:
        rho = 1 - np.mean((x[lag:] - x[:-lag]) ** 2, axis=0) / (2 * variance + 1e-300)
        return float(np.max(rho - errors * np.sqrt(np.maximum(1 - rho**2, 0) / len(x))))

    def worst(x: Array, variance: Array) -> float:
        near, far = at_lag(1, x, variance, margins), at_lag(4, x, variance, margins + 1)
        return max(near, far**0.25) if far > 0.05 and near > 0.2 else near

    # The root keeps one visit to a tail from deciding the answer.
    sizes = np.sqrt(np.abs(deviations[:, moving]))
    return worst(deviations[:, moving], variances[moving]), worst(sizes, sizes.var(axis=0))


def next_length(
    length: float, iterations: int, correlations: tuple[float, float], acceptance: float
) -> float:
    """The trajectory's angle that turns the slowest direction through about a quarter turn.

    Longer ones overshoot: they raise the bulk ESS and lower the tail ESS.
    """
    correlation, of_sizes = correlations
    if correlation < 0.25:
        overshoots = correlation < -0.2 or of_sizes > correlation + 0.3
        return max(SHORTEST, 0.7 * length) if overshoots else length
    cosine = 1 - (1 - correlation ** (1 / iterations)) / max(acceptance, 0.3)
    if cosine < 0.75:  # The other directions would lose more than this one gains.
        return length
    return length * min(1.9 / math.acos(min(cosine, 0.99)), 2.0)


def longest(angle: float) -> float:
    """The longest trajectory to try. If long steps are accepted, no direction is much too wide.

    Without this limit a chance correlation can lead to a full turn, which correlates draws more.
    """
    return min(max(SHORTEST, 0.9 / angle), 8.0)
