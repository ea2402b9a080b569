"""One Markov chain: find a start, fit a reference, tune, and draw."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from pymc_pathspace.numerics.fitting.detours import Survey
from pymc_pathspace.numerics.fitting.reference import (
    Fitter,
    Prior,
    with_gaussians,
    without_gradient,
)
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.method import Method
from pymc_pathspace.numerics.moves import Move, Outcome, Sink
from pymc_pathspace.numerics.progress import Progress
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.routes import Routes
from pymc_pathspace.numerics.scouting import rescue
from pymc_pathspace.numerics.starting import Common, Start, Starter
from pymc_pathspace.numerics.target import ENERGY, Reference, Target
from pymc_pathspace.numerics.thinning import iterations, proposals
from pymc_pathspace.numerics.trials import Choice, Trial
from pymc_pathspace.numerics.tuning import (
    SHORTEST,
    AngleTuner,
    correlations,
    longest,
    next_length,
    watched,
)

#: The shares of tuning after which the reference is fitted again.
_WINDOWS = (0.2, 0.45, 0.75)
_WINDOWS_WITHOUT_GRADIENT = (0.03, 0.06, 0.1, 0.15, 0.22, 0.32, 0.5, 0.8)
_PILOT, _LOCAL = 24, 1.3
#: The tuning draws that a reference needs unless it is settled, and a settled one's least angle.
_THOROUGH, _SETTLED_ANGLE = 300, 0.6
#: A new reference with so many times the squared force has failed, as at a draw far in a tail.
_MUCH_STEEPER = 30
#: Near a guide's barriers some trajectories fail at any angle, so tuning asks for less.
_GUIDED_ACCEPTANCE = 0.85


class NoStartError(ValueError):
    """No point with a finite density was found."""


class Chain:
    """A chain on a target. Call `start` or `restore`, then `warm_up` some times, then `draw`."""

    progress: Progress
    kernel: Kernel

    def __init__(
        self, target: Target, prior: Prior, method: Method, rng: np.random.Generator
    ) -> None:
        self.target, self.prior, self.method, self.rng = target, prior, method, rng
        self._watched = watched(target)

    @property
    def snapshot(self) -> Array:
        """The present state. The next draw overwrites it."""
        return self.kernel.state.snapshot

    @property
    def angle(self) -> float:
        """The step size."""
        return self.progress.angle

    @cached_property
    def _fitter(self) -> Fitter:
        return Starter(self.target, self.prior, self.method).fitter(self.rng)

    def _kernel(self, reference: Reference | None, at: Array, method: Method) -> Kernel | None:
        """A kernel at a snapshot, unless the reference failed or gives it no density."""
        if reference is None:
            return None
        if not self.method.fitted:
            gaussians = self.prior.gaussians(self.target.theta_of(at))
            reference = reference._replace(frame=with_gaussians(reference.frame, gaussians))
        kernel = Kernel(self.target, reference, method.kicks)
        return kernel if kernel.resume(at) else None

    def use(self, kernel: Kernel) -> None:
        """Continue with another kernel, which is at the present state."""
        self.kernel = kernel
        self.progress.reference, self.progress.state = kernel.reference, kernel.state
        self.progress.queue = kernel.queue

    def _begin(self, kernel: Kernel | None, method: Method) -> None:
        if kernel is None:
            raise NoStartError
        self.method = method
        tuner, length = AngleTuner(self.method.acceptance), SHORTEST * self.method.trajectories
        if not self.method.trajectories:  # Even the shortest jittered step may be a quarter turn.
            tuner.largest = 8.0
        if self.target.parameters and method.fitted and not method.kicks:
            # Some steps must stay short, to get into the places that the reference underrates.
            tuner.largest = _LOCAL
        self.progress = Progress(
            method, kernel.reference, kernel.state, kernel.queue, tuner, length
        )
        self.progress.iterations = self.method.iterations or 1
        self.kernel = kernel

    @np.errstate(all="ignore")
    def start(self, position: Array | None = None, common: Common | None = None) -> None:
        """Start near a position, whose noise is the model's own, or else wherever the data say."""
        if position is not None:  # The user may mean to choose a mode, and guidance covers all.
            self.method = self.method._replace(gliding=False)
        starter, start = Starter(self.target, self.prior, self.method), None
        if self.target.layout.differentiable and position is not None:
            start = starter.near(position, self.rng)
        elif self.target.layout.differentiable:
            start = starter.anywhere(self.rng, common or Common.of_siblings(self.rng))
        try:
            self._enter(start)
        except NoStartError:  # No Gaussian fits, as on a barrier between wells.
            self._start_from_the_prior(position)

    def start_at(self, optimum: Optimum) -> None:
        """Start around an optimum."""
        starter = Starter(self.target, self.prior, self.method)
        self._enter(starter.at(Survey(optimum, []), self.rng))

    def _enter(self, start: Start | None) -> None:
        if start is None:
            raise NoStartError
        self._take(start.choice, start.mode)
        self.progress.routes, self.progress.modes = start.routes, start.modes
        if start.routes:
            start.routes.scatter(self.kernel, self.rng)
        for _ in range(3):  # Other chains have the same start.
            self.draw()

    def _take(self, choice: Choice, mode: Array | None = None) -> None:
        """Begin tuning afresh with a reference that trials have chosen."""
        method = self.method
        if choice.close and method.kicks:
            method = method._replace(kicks=False, trajectories=False, acceptance=0.5)
        elif choice.kind == "guided" and method.trajectories and not choice.settled:
            method = method._replace(acceptance=_GUIDED_ACCEPTANCE)
        self._begin(self._kernel(choice.reference, choice.snapshot, method), method)
        self.progress.kind, self.progress.settled = choice.kind, choice.settled
        self.progress.mode = mode if choice.kind == "fitted" else None
        self.progress.tuner.angle = choice.angle
        if choice.independent:
            self.progress.rates, self.progress.iterations = [], method.iterations or 2
        elif choice.close and not self.target.parameters:
            self.progress.tuner.angle = self.progress.tuner.largest
        elif not (self.method.fitted and self.method.trajectories):
            self._pilot(2 * _PILOT)

    def _start_from_the_prior(self, position: Array | None) -> None:
        target = self.target
        reference = without_gradient(target, self.prior, None, self.prior.thetas)
        kernel, best, least = Kernel(target, reference, gradient=False), None, np.inf
        noise = self.rng.standard_normal(target.size - target.parameters)
        starts = (np.concatenate([theta, noise]) for theta in self.prior.thetas)
        for start in starts if position is None else [position]:
            if (
                kernel.move_to(reference.frame.whiten(start))
                and kernel.state.snapshot[ENERGY] < least
            ):
                best, least = kernel.state.snapshot.copy(), kernel.state.snapshot[ENERGY]
        found = None if best is None else self._kernel(reference, best, self.method)
        self._begin(found, self.method)
        self._pilot(4 * _PILOT)

    def _pilot(self, count: int) -> None:
        """Tune the angle alone, so that even a chain without tuning draws moves."""
        for _ in range(count):
            self.progress.tuner.update(self.kernel.advance(self.rng, self._move()).acceptance)
        self.progress.tuner.settle()

    def restore(self, progress: Progress) -> None:
        """Continue from stored progress."""
        self.progress, self.method = progress, progress.method
        self.kernel = Kernel(self.target, progress.reference, self.method.kicks)
        self.kernel.move_to(progress.state.w)
        self.kernel.queue[:] = progress.queue
        self.use(self.kernel)

    def jump(self, position: Array) -> bool:
        """Continue from a position whose noise is the model's own, unless it has no density."""
        self.target.position[:] = position
        self.target.at_prior()
        moved = self.kernel.resume(self.target.snapshot.copy())
        self.use(self.kernel)
        return moved

    def _move(self) -> Move:
        chosen, progress = self.method.angle, self.progress
        length = progress.length * progress.reach.angle
        share = 0.0 if progress.rates is None else 1 - progress.excursions / progress.iterations
        kicks, is_tuned = self.method.kicks, self.method.fitted and not chosen
        replaces = not kicks and (is_tuned or not self.target.parameters)
        return Move(chosen or progress.tuner.angle, length, kicks, not chosen, share, replaces)

    def draw(self) -> Outcome:
        """Make the transitions for one stored draw."""
        progress = self.progress
        if progress.routes is None:
            return self.kernel.advance(self.rng, self._move(), progress.iterations)
        outcome = progress.routes.advance(self.kernel, self.rng, self._move(), progress.iterations)
        progress.reference = self.kernel.reference
        return outcome

    def draw_into(self, sink: Sink, log: Array) -> int:
        """Make a stored draw for each row of a log, as `Kernel.draw` does."""
        if self.progress.routes is None:
            return self.kernel.draw(self.rng, self._move(), self.progress.iterations, sink, log)
        for done in range(len(log)):
            log[done, : len(Outcome._fields)] = self.draw()
            if not self.kernel.draw(self.rng, self._move(), 0, sink, log[done : done + 1]):
                return done
        return len(log)

    def warm_up(self, total: int) -> Outcome:
        """Make one of `total` tuning draws of a run. If they are few, each counts for several."""
        worth = min(3, math.ceil(_THOROUGH / total)) if self.target.parameters else 1
        if self.progress.settled:
            return self.tune(worth * total, worth)
        outcomes = [self.tune(worth * total) for _ in range(worth)]
        return outcomes[-1]._replace(evaluations=sum(own.evaluations for own in outcomes))

    def tune(self, total: int, worth: int = 1) -> Outcome:
        """Make a draw that counts for `worth` of `total`, and learn from it."""
        if self.progress.rates is not None:
            return self._watch(self.progress.rates, total, worth)
        progress, outcome = self.progress, self.draw()
        progress.tuner.update(outcome.accuracy - 3 * bool(outcome.divergences))
        progress.reach.update(1 - outcome.blocked)
        progress.thetas.append(self.target.theta_of(self.snapshot).copy())
        progress.series.append(self.snapshot[self._watched])
        progress.outcomes.append(outcome)
        progress.tuned += worth
        if progress.mode is None and self.target.parameters and progress.tuned % 10 == 0:
            progress.snapshots = [*progress.snapshots[-5:], self.snapshot.copy()]
        usual = _WINDOWS if self.target.layout.differentiable else _WINDOWS_WITHOUT_GRADIENT
        shares = usual[1:2] if progress.settled else usual
        if progress.tuned == total:
            self._end_window(last=True)
        elif len(progress.series) >= 15 and any(
            0 <= progress.tuned - int(share * total) < worth for share in shares
        ):
            self._end_window(last=False)
        return outcome

    def _watch(self, rates: list[float], total: int, worth: int) -> Outcome:
        """Make one transition, and give up independent proposals if they do worse than promised."""
        progress = self.progress
        progress.tuned += worth
        fresh = progress.tuned // worth % 5 != 1
        outcome = self.kernel.advance(self.rng, self._move()._replace(independent=float(fresh)))
        if fresh:
            rates.append(outcome.acceptance)
        else:
            progress.tuner.update(outcome.accuracy - 3 * bool(outcome.divergences))
        if len(rates) > 20 and 0 <= progress.tuned - total // 2 < worth:
            if np.mean(rates) < 0.5 or self.angle < 0.7 * _SETTLED_ANGLE:
                progress.rates, progress.iterations = None, self.method.iterations or 1
        elif len(rates) > 20 and progress.tuned == total:
            progress.tuner.settle()
            progress.iterations = self.method.iterations or proposals(rates)
            # The more proposals fail, the more places there are in which they all do.
            progress.excursions = max(progress.excursions, 1.2 * (1 - float(np.mean(rates))))
        return outcome

    @np.errstate(all="ignore")
    def _end_window(self, last: bool) -> None:
        progress = self.progress
        if last:
            progress.tuner.settle()
            progress.reach.settle()
            progress.snapshots = []
            vars(self).pop("_fitter", None)  # Its work arrays are large, and needed no more.
        if len(progress.series) < 15:
            return
        first, second = correlations(np.array(progress.series), self.target.parameters)
        acceptance = np.mean(progress.outcomes, axis=0)[0]
        before = progress.length, progress.iterations
        if self.method.trajectories and not last:
            length = next_length(*before, (first, second), acceptance)
            progress.length = min(length, longest(self.angle))
        if self.method.iterations is None and progress.length <= before[0]:
            progress.iterations = iterations(progress, self.target, max(first, second), last)
        progress.settled &= self.angle > _SETTLED_ANGLE and max(first, second) < 0.5
        if not (last or progress.settled):
            progress.tuner.settle()
            # One visit to a steep place must not decide the step. Retries can cope with those.
            progress.tuner.least = progress.tuner.angle / 3 * self.method.trajectories
            # The early draws may still be on their way. Without a gradient that takes long.
            forgotten = len(progress.thetas) // (5 if self.target.layout.differentiable else 2)
            progress.thetas = progress.thetas[forgotten:]
            if not (progress.routes and progress.routes.differ_at_the_start):
                self._refit(np.array(progress.thetas))
        progress.outcomes = []
        if max(first, second) > 0.5 or before != (progress.length, progress.iterations):
            progress.series = []

    def _refit(self, draws: Array) -> None:
        progress, target = self.progress, self.target
        if not target.layout.differentiable:
            if target.parameters:
                self._adopt(without_gradient(target, self.prior, progress.reference, draws))
            return
        fitter, widths = self._fitter, progress.reference.frame.scale
        snapshots = [*progress.snapshots, self.snapshot]
        choice, mode = None, progress.mode
        if self.method.fitted and self.method.trajectories:
            own = Trial(self.kernel, self.rng, self.angle)
            choice = rescue(fitter, own, mode, snapshots, draws, self.method.gliding)
        if choice:
            with suppress(NoStartError):
                self._take(choice, mode)
                self.progress.tuned, self.progress.iterations = progress.tuned, progress.iterations
                lost = progress.routes.survey.routes if progress.routes else 1
                self.progress.modes = 1 if choice.close else max(progress.modes, lost)
                if self.method.trajectories:  # What made the step shrink also slows the mixing.
                    self.progress.length = longest(1.5 * choice.angle)
        elif not (target.parameters or target.fixed):
            return
        elif progress.kind == "guided":
            guide = fitter.guided_again(progress.reference, snapshots, draws)
            # A vector's guide rests on a mode, and the new one may be a poor one.
            if target.recursions[0].states == 1 or self._suits(guide, snapshots):
                self._adopt(guide)
        elif progress.kind == "live":
            steering = progress.reference.steering
            self._adopt(fitter.reframed(steering, draws.mean(axis=0), widths, draws))
        elif mode is None:
            self._adopt(getattr(fitter, progress.kind)(snapshots, widths, draws))
        elif centre := fitter.smoother.fit(draws.mean(axis=0), mode):
            progress.mode, straight = centre.snapshot, progress.reference.steering.form.straight
            self._adopt(fitter.fitted(centre, widths, draws, straight))

    def _suits(self, reference: Reference | None, snapshots: list[Array]) -> bool:
        """Whether it is not much steeper at some snapshots than the present reference."""
        if reference is None:
            return False
        new, old = (
            sum(kernel.steepness if kernel.resume(x) else math.inf for x in snapshots)
            for kernel in (
                Kernel(self.target, own, self.method.kicks)
                for own in (reference, self.progress.reference)
            )
        )
        return new < 1.5 * old

    def _adopt(self, reference: Reference | None) -> None:
        kernel, routes = self._kernel(reference, self.snapshot, self.method), self.progress.routes
        if kernel and kernel.steepness > _MUCH_STEEPER * (self.kernel.steepness + 3):
            return
        if kernel and routes:
            routes = Routes.of(self._fitter, kernel.reference, routes.survey)
            if routes is None or not routes.enter(kernel, self.snapshot):
                return
            self.progress.routes = routes
        self.use(kernel or self.kernel)
