"""Find the stretches of time in which a path can take another route through the data.

Over a long time every search goes wrong somewhere, but seldom in the same place. So the searches'
paths are cut where they differ from the best one, and each piece is judged alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from pymc_pathspace.numerics.fitting.search import NEGLIGIBLE, Optimum, Search
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.target import ENERGY

_SEARCHES = 16
#: Most searches see the data with this much of their noise added, and so favour other routes.
_BLUR = 1.3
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
    def routes(self) -> int:
        """How many are worth a warning if a chain cannot jump, the best one included."""
        least = _log_mass(self.best.mode) + math.log(NEGLIGIBLE)
        return 1 + sum(_log_mass(detour.optimum.mode) > least for detour in self.detours)


def _log_mass(mode: Mode) -> float:
    return mode.steering.log_determinant - mode.snapshot[ENERGY]


def _overlap(rows: slice, others: list[slice]) -> bool:
    return any(other.start < rows.stop and rows.start < other.stop for other in others)


def _piece(search: Search, best: Optimum, other: Mode, rows: slice) -> Optimum | None:
    """The optimum reached from the best one, with the other's path in some rows."""
    smoother = search.smoother
    # The start is a parameter, and may be another on another route.
    moved = rows.start == 0 and search.target.parameters
    theta = search.target.theta_of((other if moved else best.mode).snapshot)
    mode = smoother.fit(theta, smoother.spliced(best.mode, other, smoother.noisy[0], rows), 12)
    if mode is None or _log_mass(mode) < _log_mass(best.mode) - 4 * _DEPTH:
        return None
    return search.climbed(mode) if moved else best._replace(mode=mode)


def _out_of_reach(search: Search, best: Mode, other: Mode) -> bool:
    eta = search.target.position_of(other.snapshot, best.steering)[search.target.parameters :]
    return not eta @ eta < _REACHED**2


def _judged(search: Search, best: Optimum, modes: list[Mode]) -> Survey:
    detours: list[Detour] = []
    tried: list[Mode] = []
    for other in modes:
        for rows in search.apart(best.mode, other):
            if any(not _overlap(rows, search.apart(other, old)) for old in tried):
                continue
            if (piece := _piece(search, best, other, rows)) is None:
                continue
            gain = _log_mass(piece.mode) - _log_mass(best.mode)
            if gain > 2:
                return _judged(search, piece, [*modes, best.mode])
            found = search.apart(best.mode, piece.mode)
            new = all(search.apart(known.optimum.mode, piece.mode) for known in detours)
            if found and new and gain > -_DEPTH and _out_of_reach(search, best.mode, piece.mode):
                detours.append(Detour(slice(found[0].start, found[-1].stop), piece))
        tried.append(other)
    return Survey(best, sorted(detours, key=lambda detour: -_log_mass(detour.optimum.mode)))


def survey(search: Search, known: Survey, searches: int = _SEARCHES) -> Survey:
    """What is known after some more searches: the same object, if they find nothing new."""
    best, modes = known.best, []
    for attempt in range(searches):
        start, root = best.mode.snapshot.copy(), best.quadratic.root()
        shift = bool(attempt) * search.rng.standard_normal(len(root))
        search.target.theta_of(start)[:] += root @ shift if root.ndim == 2 else root * shift
        mode = search.filtered(start, particles=attempt > 0, blur=_BLUR * (attempt > 2))
        if mode and search.apart(best.mode, mode):
            modes.append(mode)
    if not modes:
        return known
    found = _judged(search, best, [*(detour.optimum.mode for detour in known.detours), *modes])
    return known if found.best is best and len(found.detours) <= len(known.detours) else found
