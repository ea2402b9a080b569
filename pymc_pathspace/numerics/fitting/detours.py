"""Find the stretches of time in which a path can take another route through the data.

Over a long time every search goes wrong somewhere, but seldom in the same place. So the searches'
paths are cut where they differ from the best one, and each piece is judged alone.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from pymc_pathspace.numerics.fitting.rivals import mirrored
from pymc_pathspace.numerics.fitting.search import FEW_STATES, NEGLIGIBLE, Optimum, Search
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Target

_SEARCHES, _CUTS = 8, 3
#: Two paths take different routes if they come this far apart, in sds of the states over time.
_APART = 0.25
#: From different starts, and this far apart for most of the time, they are in different wells.
_ELSEWHERE = 3.0
#: Laplace's estimate of a log mass is rough, so routes this far below the best are kept.
_DEPTH = 6.0
#: Trajectories get to a route that is within this many posterior sds, and need no jumps.
_REACHED = 3.5


class Detour(NamedTuple):
    """An optimum whose path leaves the best one in these rows only."""

    rows: slice
    optimum: Optimum


class Survey(NamedTuple):
    """The best optimum, and its detours of appreciable mass, the largest first."""

    best: Optimum
    detours: list[Detour]

    @property
    def rivals(self) -> list[Mode]:
        """The detours that are worth a warning if a chain cannot jump."""
        least = _log_mass(self.best.mode) + math.log(NEGLIGIBLE)
        return [x.optimum.mode for x in self.detours if _log_mass(x.optimum.mode) > least]

    @property
    def routes(self) -> int:
        """How many those are, with the best one."""
        return 1 + len(self.rivals)


def has_routes(target: Target) -> bool:
    """Whether its paths are one nonlinear stack that suits particles, and that no guide covers."""
    noisy = [r for r in target.recursions if r.noises]
    return len(noisy) == 1 and 1 < len(noisy[0].core) <= FEW_STATES and not noisy[0].linear


def _apart(search: Search, own: Mode, other: Mode) -> list[slice]:
    return search.smoother.stretches(own, other, search.smoother.noisy[0], _APART)


def _log_mass(mode: Mode) -> float:
    return mode.steering.log_determinant - mode.snapshot[ENERGY]


def _overlap(rows: slice, others: list[slice]) -> bool:
    return any(other.start < rows.stop and rows.start < other.stop for other in others)


def _climbed(search: Search, mode: Mode, best: Optimum) -> Optimum | None:
    """The optimum reached from a mode; or the mode, if the climb ends between wells."""
    found = search.climbed(mode)
    lost = found and _log_mass(found.mode) < _log_mass(mode) - 2 * _DEPTH
    return best._replace(mode=mode) if lost else found


def _piece(search: Search, best: Optimum, other: Mode, rows: slice) -> Optimum | None:
    """The optimum reached from the best one, with the other's path in some rows."""
    smoother = search.smoother
    # The start is a parameter, and may be another on another route.
    moved = rows.start == 0 and search.target.parameters
    theta = search.target.theta_of((other if moved else best.mode).snapshot)
    mode = smoother.fit(theta, smoother.spliced(best.mode, other, smoother.noisy[0], rows), 12)
    if mode is None or _log_mass(mode) < _log_mass(best.mode) - 4 * _DEPTH:
        return None
    return _climbed(search, mode, best) if moved else best._replace(mode=mode)


def _is_elsewhere(smoother: Smoother, best: Mode, other: Mode) -> bool:
    gaps = smoother.gaps(best, other, smoother.noisy[0])
    return bool(gaps[0] > 0 and np.median(gaps) > _ELSEWHERE)


def suits_jumps(smoother: Smoother, found: Survey) -> bool:
    """False if a route is in other wells throughout. No Gaussian fits between those."""
    return not any(_is_elsewhere(smoother, found.best.mode, mode) for mode in found.rivals)


def _out_of_reach(search: Search, best: Mode, other: Mode) -> bool:
    eta = search.target.position_of(other.snapshot, best.steering)[search.target.parameters :]
    # From another start little noise may lead into other wells, but only over a barrier.
    return not eta @ eta < _REACHED**2 or _is_elsewhere(search.smoother, best, other)


def _parts(search: Search, best: Mode, other: Mode, rows: slice) -> list[slice]:
    """A stretch, and its parts between the places where the two paths nearly meet."""
    gaps = search.smoother.gaps(best, other, search.smoother.noisy[0])[rows]
    dips, found = find_peaks(-gaps, prominence=0.6 * gaps.max())
    cuts = np.sort(dips[np.argsort(-found["prominences"])[:_CUTS]]) + rows.start
    return [slice(*ends) for ends in combinations([rows.start, *cuts.tolist(), rows.stop], 2)]


def _judged(search: Search, known: Survey, modes: list[Mode]) -> Survey:
    """What is known once some modes' pieces have been tried: the same object, if none is new."""
    best, detours = known.best, list(known.detours)
    tried = [detour.optimum.mode for detour in detours]
    for other in modes:
        for stretch in _apart(search, best.mode, other):
            if any(not _overlap(stretch, _apart(search, other, old)) for old in tried):
                continue
            parts = _parts(search, best.mode, other, stretch)
            for piece in filter(None, (_piece(search, best, other, rows) for rows in parts)):
                gain = _log_mass(piece.mode) - _log_mass(best.mode)
                if gain > 2:
                    met = [*modes, best.mode, *(detour.optimum.mode for detour in detours)]
                    return _judged(search, Survey(piece, []), met)
                found = _apart(search, best.mode, piece.mode)
                new = found and all(_apart(search, x.optimum.mode, piece.mode) for x in detours)
                if new and _is_elsewhere(search.smoother, best.mode, piece.mode):
                    rivals = Survey(best, detours).rivals
                    new = all(_is_elsewhere(search.smoother, x, piece.mode) for x in rivals)
                if new and gain > -_DEPTH and _out_of_reach(search, best.mode, piece.mode):
                    detours.append(Detour(slice(found[0].start, found[-1].stop), piece))
        tried.append(other)
    if len(detours) == len(known.detours):
        return known
    return Survey(best, sorted(detours, key=lambda detour: -_log_mass(detour.optimum.mode)))


def survey(search: Search, best: Optimum) -> Survey:
    """Look for other routes than an optimum's, and go on looking if there seem to be any."""
    starts = mirrored(search.smoother, search.target.theta_of(best.mode.snapshot))
    mirrors = (search.filtered(start, particles=True) for start in starts)
    modes, root = list(filter(None, mirrors)), best.quadratic.root()
    for attempt in range(_SEARCHES):
        start, shift = best.mode.snapshot.copy(), search.rng.standard_normal(len(root))
        if attempt:  # Another route may need another start, which is a parameter.
            search.target.theta_of(start)[:] += root @ shift if root.ndim == 2 else root * shift
        mode = search.filtered(start, particles=True, contrary=attempt % 4 < 3)
        if mode and _apart(search, best.mode, mode):
            modes.append(mode)
        elif not modes:
            break
    return _judged(search, Survey(best, []), modes)


def checked(search: Search, known: Survey, theta: Array) -> Survey:
    """What is known after one more search, from other parameters: the same object, if no more."""
    mode = search.filtered(search.smoother.quiet(theta))
    if not (mode and _apart(search, known.best.mode, mode)):
        return known
    own = _climbed(search, mode, known.best)
    return _judged(search, known, [own.mode]) if own else known


def from_other_starts(search: Search, known: Survey, thetas: Array) -> Survey:
    """What is known once some parameters that move the path's start have led into other wells."""
    smoother, found = search.smoother, known
    for theta in thetas[1 : 1 + _SEARCHES]:
        if not suits_jumps(smoother, found):
            break
        own = Mode(smoother.quiet(theta), search.target.prior)
        if smoother.gaps(known.best.mode, own, smoother.noisy[0])[0] > 0:
            found = checked(search, found, theta)
    return known if suits_jumps(smoother, found) else found
