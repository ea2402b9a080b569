"""How many transitions make one stored draw."""

import math

import numpy as np

from pymc_pathspace.numerics.fitting.control import controllable
from pymc_pathspace.numerics.progress import Progress
from pymc_pathspace.numerics.target import Target

#: Limits for one stored draw: its evaluations; and those times the size of the position, for
#: single steps and for trajectories.
_MAX_EVALUATIONS, _MAX_WORK = 400, (4e7, 1.5e6)
#: Each of these angles that a step is under adds a transition: without a guide, and with one.
_SHORT_STEPS = (0.66, 0.5), (0.25,)
#: In a larger position, transitions cost too much to be added as a precaution.
_MAX_CAUTIOUS_SIZE = 20_000
#: About what storing a draw costs, in the units of `Target.work`.
_OPERATIONS_OF_A_DRAW = 20_000
#: The share of draws that may repeat the one before, if they come from independent proposals.
_REPEATS, _MAX_PROPOSALS = 0.06, 6


def next_iterations(iterations: int, correlation: float, final: bool) -> int:
    """The transitions for each stored draw, given the correlation with the present number.

    During tuning, draws are left correlated enough for the correlation to be measured.
    """
    goal, tolerated = (0.25, 0.38) if final else (0.45, 0.7)
    if correlation > tolerated:
        iterations = math.ceil(iterations * math.log(goal) / math.log(min(correlation, 0.9)) - 0.3)
    elif correlation < 0.05:
        iterations = math.ceil(0.6 * iterations)
    return iterations


def proposals(rates: list[float]) -> int:
    """The independent proposals for each draw, from the acceptance probabilities of a run."""
    misses = stay = 1 - np.array(rates)
    for count in range(1, _MAX_PROPOSALS):
        if stay.mean() < _REPEATS:
            return count
        stay = stay[:-1] * misses[count:]
    return _MAX_PROPOSALS


def _precaution(progress: Progress, target: Target, count: int, acceptance: float) -> int:
    """The count, raised where draws are apt to be slower than tuning can show."""
    guided = progress.kind == "guided"
    if progress.method.trajectories:
        # Short steps show a posterior far from Gaussian, with slow parts that go unwatched.
        bounds = _SHORT_STEPS[guided and controllable(target)] * (target.size <= _MAX_CAUTIOUS_SIZE)
        return max(count, 1 + sum(progress.angle < bound for bound in bounds))
    # Single steps stick now and then.
    if guided:
        return max(count, int((1.05 - acceptance) / 0.1))
    return count * (1 + (acceptance < 0.9))


def iterations(progress: Progress, target: Target, correlation: float, last: bool) -> int:
    """The transitions for each draw after a window of tuning that showed this correlation."""
    acceptance, evaluations, *_ = np.mean(progress.outcomes, axis=0).tolist()
    cost = evaluations / progress.iterations
    if last and progress.iterations == 1 and progress.angle > 0.3:
        # No earlier window saw trouble, so one excursion probably made this one look slow.
        correlation = min(correlation, 0.6)
    count = next_iterations(progress.iterations, correlation, last)
    if last:
        count = _precaution(progress, target, count, acceptance)
    if last and target.stacks and target.layout.differentiable:
        # On a short path, transitions cost less than storing a draw does.
        count = max(count, min(3, math.ceil(_OPERATIONS_OF_A_DRAW / (cost * target.work))))
    most = min(_MAX_EVALUATIONS, _MAX_WORK[progress.method.trajectories] / target.size) / cost
    return max(1, int(min(count, most)))
