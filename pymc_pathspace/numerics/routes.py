"""Jumps between the routes that a path can take in some stretches of time.

Feedback holds a path to one route, so each route has its own gains for its stretch, and the
reference is patched together from those of the routes r that are taken. The chain samples
``p(x) s_r(x)``, where the shares s sum to 1 over r and favour the routes nearest to the path x.
So the law of x is p, whatever the routes are. A jump changes one route and keeps the white
coordinates. Its acceptance rate falls neither with the grid's spacing nor with its length.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pymc_pathspace.numerics.fitting.detours import Detour, Survey
from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.moves import Move, Outcome
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.symbolic.layout import in_tiles
from pymc_pathspace.numerics.target import ENERGY, LOG_LIKELIHOOD, Reference

#: On the nearest other route's own path, a route's share is about exp(-this).
_SHARPNESS = 8.0
_JUMPS, _MAX_DETOURS = 3, 24


class _Route(NamedTuple):
    """One way through a stretch: its gains, and what they add to the reference's sums."""

    gains: Array
    log_determinant: float
    dial_slopes: Array
    #: Only in the first stretch, where routes differ in the start, which is a parameter.
    frame: Frame | None


class _Stretch(NamedTuple):
    """Some rows and their routes. The logarithms of the shares are linear in the path there."""

    rows: slice
    routes: list[_Route]
    slopes: Array
    offsets: Array


def _overlapping(detours: list[Detour]) -> list[list[Detour]]:
    groups: list[list[Detour]] = []
    for detour in sorted(detours, key=lambda detour: detour.rows.start):
        if not groups or detour.rows.start >= max(own.rows.stop for own in groups[-1]):
            groups.append([])
        groups[-1].append(detour)
    return groups


def _stretch(fitter: Fitter, base: Reference, survey: Survey, group: list[Detour]) -> _Stretch:
    target, (i,) = fitter.target, fitter.smoother.noisy
    rows, feedback = (
        slice(group[0].rows.start, max(x.rows.stop for x in group)),
        target.stacks[i][0],
    )
    routes, paths = [], []
    for optimum in [survey.best, *(detour.optimum for detour in group)]:
        widths, straight = optimum.quadratic.sds(), base.steering.form.straight
        own = (
            base if optimum is survey.best else fitter.fitted(optimum.mode, widths, None, straight)
        )
        if own is None or own.steering.form is not base.steering.form:
            continue
        tiles = np.asarray(own.steering.gains[i])
        gains = tiles[in_tiles(np.r_[rows], tiles.shape[2])]
        firsts = feedback.width * np.arange(1 + feedback.dials)
        diagonals = gains[:, firsts[:, None] + feedback.diagonal_columns]
        sums = np.log(diagonals[:, 0]).sum(), diagonals[:, 1:].sum(axis=(0, 2))
        routes.append(_Route(gains, *sums, own.frame if rows.start == 0 else None))
        path = target.paths_of(optimum.mode.snapshot)[i]
        paths.append(path[rows])
    spread = target.paths_of(survey.best.mode.snapshot)[i].std(axis=0) + 1e-300
    centres = ((paths - np.mean(paths, axis=0)) / spread).reshape(len(paths), -1)
    gaps = np.sum((centres[:, None] - centres) ** 2, axis=2)
    scale = 2 * _SHARPNESS / gaps[gaps > 0].min(initial=np.inf)
    slopes = (scale * centres.reshape(np.shape(paths)) / spread).reshape(centres.shape)
    offsets = -slopes @ np.mean(paths, axis=0).ravel() - scale * np.sum(centres**2, axis=1) / 2
    return _Stretch(rows, routes, slopes, offsets)


@dataclass
class Routes:
    """The stretches of one stack, and the route taken in each. They patch a kernel's gains."""

    survey: Survey
    stack: int
    stretches: list[_Stretch]
    taken: list[int]

    @classmethod
    def of(cls, fitter: Fitter, reference: Reference, survey: Survey) -> Routes | None:
        """The routes of a survey, given the reference fitted to its best optimum."""
        groups = _overlapping(survey.detours[:_MAX_DETOURS])
        stretches = [_stretch(fitter, reference, survey, group) for group in groups]
        stretches = [stretch for stretch in stretches if len(stretch.routes) > 1]
        return (
            cls(survey, fitter.smoother.noisy[0], stretches, [0] * len(stretches))
            if stretches
            else None
        )

    @property
    def differ_at_the_start(self) -> bool:
        """Whether draws of the parameters mix several routes, and so suit no one frame."""
        return self.stretches[0].rows.start == 0

    def enter(self, kernel: Kernel, snapshot: Array) -> bool:
        """Put a kernel at a snapshot, on the nearest routes, unless it has no density there."""
        for j, shares in enumerate(self._shares(kernel, snapshot)):
            self._take(kernel, j, int(shares.argmax()))
        return kernel.resume(snapshot)

    def scatter(self, kernel: Kernel, rng: np.random.Generator) -> None:
        """Change to routes at random, so that chains will disagree if their jumps fail."""
        for j, stretch in enumerate(self.stretches):
            old = self.taken[j]
            self._take(kernel, j, int(rng.integers(len(stretch.routes))))
            if not kernel.move_to(kernel.state.w):
                self._take(kernel, j, old)

    def _shares(self, kernel: Kernel, snapshot: Array | None = None) -> list[Array]:
        snapshot = kernel.state.snapshot if snapshot is None else snapshot
        path = kernel.target.paths_of(snapshot)[self.stack]
        return [softmax(x.slopes @ path[x.rows].ravel() + x.offsets) for x in self.stretches]

    def _log_density(self, kernel: Kernel, shares: list[Array]) -> float:
        """That of the routes and the white coordinates."""
        total = -kernel.state.snapshot[ENERGY]
        for stretch, own, taken in zip(self.stretches, shares, self.taken, strict=True):
            total += stretch.routes[taken].log_determinant + math.log(own[taken] + 1e-300)
        return total

    def _take(self, kernel: Kernel, j: int, new: int) -> None:
        (rows, routes, *_), steering = self.stretches[j], kernel.reference.steering
        gains = steering.gains[self.stack]
        assert gains is not None
        gains[in_tiles(np.r_[rows], gains.shape[2])] = routes[new].gains
        steering.dials[2] += routes[new].dial_slopes - routes[self.taken[j]].dial_slopes
        kernel.reframe(routes[new].frame or kernel.reference.frame)
        self.taken[j] = new

    def _relabel(self, kernel: Kernel, rng: np.random.Generator, shares: list[Array]) -> None:
        """Draw the routes given the path, which may have crossed to another by itself."""
        for j, own in enumerate(shares):
            old, new = self.taken[j], int(own[:-1].cumsum().searchsorted(rng.random()))
            if new != old:
                saved = kernel.saved()
                self._take(kernel, j, new)
                held = kernel.resume(saved.snapshot)
                fits = kernel.state.snapshot[LOG_LIKELIHOOD], saved.snapshot[LOG_LIKELIHOOD]
                if not (held and abs(fits[0] - fits[1]) < 1e-3):
                    self._take(kernel, j, old)
                    kernel.put_back(saved)

    def _jump(
        self, kernel: Kernel, rng: np.random.Generator, j: int, shares: list[Array]
    ) -> list[Array]:
        """Returns the shares afterwards."""
        saved, old, count = kernel.saved(), self.taken[j], len(self.stretches[j].routes)
        least = self._log_density(kernel, shares) - rng.exponential()
        self._take(kernel, j, (old + int(rng.integers(1, count))) % count)
        if kernel.move_to(saved.w):
            after = self._shares(kernel)
            if self._log_density(kernel, after) > least:
                return after
        self._take(kernel, j, old)
        kernel.put_back(saved)
        return shares

    def advance(
        self, kernel: Kernel, rng: np.random.Generator, move: Move, iterations: int
    ) -> Outcome:
        """Make some trajectories, which a test on the shares may undo, and try some jumps."""
        saved, shares = kernel.saved(), self._shares(kernel)
        outcome = kernel.advance(rng, move, iterations)
        after = self._shares(kernel)
        pairs = zip(after, shares, self.taken, strict=True)
        if rng.random() < math.prod(new[k] / (old[k] + 1e-300) for new, old, k in pairs):
            shares = after
        else:
            kernel.put_back(saved)
        self._relabel(kernel, rng, shares)
        chosen = rng.permutation(len(self.stretches))[: _JUMPS * iterations]
        for j in chosen:
            shares = self._jump(kernel, rng, j, shares)
        return outcome._replace(evaluations=outcome.evaluations + len(chosen))
