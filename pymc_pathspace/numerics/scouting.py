"""Choose among references by trying them."""

import numpy as np

from pymc_pathspace.numerics.fitting.control import controllable
from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.method import Method
from pymc_pathspace.numerics.moves import Move
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.strain import live_trial
from pymc_pathspace.numerics.target import ENERGY, Reference, Target
from pymc_pathspace.numerics.trials import (
    Choice,
    Kind,
    Trial,
    if_close,
    is_flatter,
    move_to_a_draw,
    moves_further,
)

#: Acceptance rates of independent paths. A Gaussian's tails are trusted only if it is near exact.
#: A guide is good enough not to refine, better than HMC, or better than HMC whose step collapsed.
_EXACT, _GOOD, _CLOSE, _TOLERABLE = 0.97, 0.8, 0.55, 0.25
#: With HMC's steps as long as this, nonlinear feedback would cost more than it saves.
_EASY = 0.3
#: Tuned angles at which another form is tried, and a broad reference.
_SHORT, _COLLAPSED = 0.16, 0.08
#: Variances of the force: up to which no further fit would help, and at which kicks may not.
_FLAT, _VERY_FLAT = 4.0, 2.0
#: The acceptance rates at which independent proposals beat trajectories, one by one and in
#: batches, and on the shortest paths; and their most parameters. At lower rates chains can freeze.
_OFTEN, _ALWAYS, _FEW = (0.7, 0.62), 0.85, 12
#: The states that it takes to see the long tail of a diffusion's rate or scale.
_SKEWED = 130


def _guided(fitter: Fitter, snapshots: list[Array], widths: Array, least: float) -> Choice | None:
    """A guided reference, if the target allows one whose paths are accepted at least so often."""
    if not controllable(fitter.target):
        return None
    if fitter.target.parameters and fitter.target.recursions[0].gaussian:
        return None  # The trouble is then in the parameters, which kicks move better.
    # With dials, the error that they leave is the larger.
    plain = least if fitter.target.parameters else _GOOD
    choice = if_close(fitter, fitter.guided(snapshots, widths), "guided", plain)
    if choice or fitter.target.parameters:
        return choice
    return if_close(fitter, fitter.guided(snapshots, widths, Form.GUIDED_FINELY), "guided", least)


def rescue(
    fitter: Fitter,
    own: Trial,
    mode: Array | None,
    snapshots: list[Array],
    draws: Array,
    glide: bool,
) -> Choice | None:
    """A better reference than one, perhaps at a `mode`, whose step has shrunk in tuning.

    A short trial misses the rare steep places that do this, above all in a form that keeps a
    drift with several wells.
    """
    (steering, frame), angle, target = own.kernel.reference, own.tuner.angle, fitter.target
    widths = np.maximum(frame.scale, draws.std(axis=0))
    collapsed = angle < _COLLAPSED
    if collapsed and glide and (choice := _guided(fitter, snapshots, widths, _TOLERABLE)):
        return choice
    if angle < _SHORT and fitter.can_be_live and not steering.form.live:
        rival = own.rival(fitter.live(snapshots, widths, draws))
        if rival and rival.reaches(_EASY):
            return rival.choice("live")
    if mode is None:
        return None
    if angle < _SHORT and _has_vector_drift(target):
        rival = own.rival(fitter.brownian(snapshots, widths, draws))
        if rival and rival.reaches(1.2 * angle):
            return rival.choice("brownian")
    if angle < _SHORT and target.can_straighten and not steering.form.straight:
        centre = fitter.smoother.fit(draws.mean(axis=0), mode)
        rival = own.rival(centre and fitter.fitted(centre, widths, draws, straight=True))
        if rival and rival.reaches(1.5 * angle):
            return rival.choice()
    if collapsed and not _has_vector_drift(target):
        kind: Kind = "brownian" if target.can_straighten else "prior"
        rival = own.rival(getattr(fitter, kind)(snapshots, widths, draws))
        if rival and rival.reaches(2.5 * angle):
            return rival.choice(kind)
    return None


def guided_start(fitter: Fitter) -> Choice | None:
    """For a nonlinear scalar path without parameters, a reference that needs no search."""
    target = fitter.target
    if target.parameters or not controllable(target) or target.recursions[0].gaussian:
        return None
    quiet = fitter.smoother.quiet(np.zeros(0))
    if quiet[ENERGY] == np.inf:
        return None
    return _guided(fitter, [fitter.smoother.on_data(quiet), quiet], np.zeros(0), _CLOSE)


def _independent(fitter: Fitter, mode: Mode) -> Choice | None:
    """For paths without parameters, a reference whose own draws are mostly accepted."""
    target, none = fitter.target, np.zeros(0)
    gaussian = Reference(mode.steering, Frame.of(np.zeros(target.size), none))
    choice = if_close(fitter, gaussian, "fitted", _EXACT)
    return choice or _guided(fitter, [mode.snapshot], none, _CLOSE)


def _curved(fitter: Fitter, own: Trial, mode: Mode, widths: Array) -> Trial | None:
    """In place of a straight form that does poorly or has little to do, one that is flatter."""
    if own.tuner.angle < 0.5 or -mode.steering.log_determinant < 2:
        rival = own.rival(fitter.fitted(mode, widths, straight=False))
        if rival and is_flatter(rival, own, 5):
            rival.run()
            return rival
    return None


def _broader(
    fitter: Fitter, own: Trial, mode: Mode, widths: Array, straight: bool
) -> tuple[Trial, Kind]:
    """A Gaussian at one mode is too narrow for a broad or two-humped posterior.

    So try a broad reference if the fit adds little to the prior, or shows signs of trouble.
    """
    information = -mode.steering.log_determinant
    troubled = own.tuner.angle < 0.4 or any(own.kernel.reference.frame.stretches > 1)
    # The prior has no dials, so a scale that the data inform would make a funnel with it.
    needs_dials = fitter.target.has_dials and information > 0.2
    if straight and troubled:
        kind: Kind = "brownian"
    elif not straight and information < (60 if troubled else 0 if needs_dials else 12):
        kind = "prior"
    else:
        return own, "fitted"
    snapshots = [own.after(2) for _ in range(4 if len(widths) else 1)]
    rival = own.rival(getattr(fitter, kind)(snapshots, widths))
    # A broad reference has safer tails, and the prior is cheaper too.
    handicap = 1.5 if needs_dials else 0.45 if information > 0.2 else 0.2
    handicap *= min(1, own.tuner.angle / 0.3)
    return (rival, kind) if rival and moves_further(rival, own, handicap) else (own, "fitted")


def _has_vector_drift(target: Target) -> bool:
    return any(x.can_straighten and not x.prefers_straight for x, *_ in target.stacks)


def _driftless(fitter: Fitter, own: Trial, widths: Array) -> Trial | None:
    """For a vector drift that a Gaussian at one mode suits poorly: Brownian motion given the data.

    It is taken even with shorter steps. No trial is long enough to meet the other wells, where
    that Gaussian's steps would collapse.
    """
    if own.tuner.angle > 2 * _EASY or not _has_vector_drift(fitter.target):
        return None
    rival = own.rival(fitter.brownian([own.after(2) for _ in range(4)], widths))
    return rival if rival and rival.reaches(0.45 * own.tuner.angle) else None


def _share_of_recursion(target: Target) -> float:
    """About the share of an evaluation's cost that grows with the path."""
    size = max(target.size, sum(r.rows * r.states for r in target.recursions))
    return size / (size + 200)


def _settled(own: Trial, kind: Kind, glide: bool) -> Choice:
    """The trial's choice; in a matched frame, if that leaves tuning little to mend."""
    target, count = own.kernel.target, min(own.kernel.target.parameters, _FEW)
    most = _FLAT + 0.25 * count
    if own.steepness() > 1.5 * most or own.steepness(40 + 2 * count) > most:
        return own.choice(kind)
    if 0 < count < _FEW and target.size > target.parameters:
        own.steepness(_SKEWED)
    steering, frame = own.kernel.reference
    matched = Reference(steering, own.forces.matched(frame))
    choice = own.choice(kind)._replace(reference=matched, settled=True)
    # Unless they come in batches, proposals for an ODE cost nearly as much as its gradient.
    batched = own.kernel.can_batch
    suits = glide and count < _FEW and (batched or target.size > target.parameters)
    if suits and own.steepness() < _VERY_FLAT and (rival := own.rival(matched)):
        rates = rival.kernel.acceptances(own.rng, Move(0.0, 0.0, True, independent=1.0), 60)
        # On a short path trajectories cost little, and they do better in the parameters' tails.
        often = _ALWAYS - (_ALWAYS - _OFTEN[batched]) * _share_of_recursion(target)
        return choice._replace(independent=bool(rates.mean() > often))
    return choice


def _light_guide(fitter: Fitter, own: Trial, mode: Mode, widths: Array) -> Trial | None:
    return own.rival(fitter.lightly_guided([own.after(2), own.after(2), mode.snapshot], widths))


def _kicked_guide(fitter: Fitter, own: Trial, mode: Mode, widths: Array) -> Choice | None:
    """A light guide, if it flattens the potential by more than it costs."""
    target = fitter.target
    if not controllable(target, kicks=True):
        return None
    price = 1 + 1.2 * _share_of_recursion(target)
    # With few parameters a guide may do without kicks, which is dearer only than a straight form.
    hopeful = controllable(target) and not target.recursions[0].gaussian
    hopeful &= own.kernel.reference.steering.form is Form.NOISE
    if own.steepness() < (_VERY_FLAT / 2 if hopeful else 2.5 * price):
        return None
    if (rival := _light_guide(fitter, own, mode, widths)) is None:
        return None
    if not rival.reaches(0.5 * own.tuner.angle):  # One steep place may be all that went wrong.
        flatter = is_flatter(rival, own, 2.5)
        return rival.choice("guided")._replace(angle=_SHORT) if flatter else None
    # Where both are steep, the slowest parameter gains more than the force shows.
    # In a hierarchy the others are steepest at a wide spread, which no trial reaches.
    steep = 0.7 if len(target.layout.local_moves) else 1.3
    if (price if own.steepness() < 10 * _FLAT else steep) * rival.steepness() > own.steepness():
        return None
    choice = _settled(rival, "guided", glide=True)
    return choice if choice.independent or own.steepness() > 2.5 * price else None


def _partly_guided(fitter: Fitter, own: Trial, mode: Mode, widths: Array) -> Choice | None:
    """A guide for some components of a vector, unless the Gaussian is close or far better.

    As for `_driftless`, shorter steps are worth it.
    """
    if not controllable(fitter.target, kicks=True) or own.steepness() < 2 * _FLAT:
        return None
    rival = _light_guide(fitter, own, mode, widths)
    if rival is None or not rival.reaches(min(0.3 * own.tuner.angle, _SHORT)):
        return None
    return rival.choice("guided") if rival.steepness() < 1.2 * own.steepness() else None


def _at_the_mode(fitter: Fitter, optimum: Optimum, method: Method, jumping: bool) -> Choice | None:
    """The reference that does best in the bulk of the posterior."""
    compare, glide, trajectories = method.fitted, method.gliding, method.trajectories
    target, mode, widths = fitter.target, optimum.mode, optimum.quadratic.sds()
    bare = not (target.parameters or target.fixed or jumping)
    if glide and bare and (choice := _independent(fitter, mode)):
        return choice
    reference = fitter.fitted(mode, widths)
    kernel = reference and Kernel(target, reference, gradient=True)
    if kernel is None or not move_to_a_draw(kernel, fitter.rng):
        return None
    best = Trial(kernel, fitter.rng)
    kind: Kind = "fitted"
    best.run()
    if compare and fitter.smoother.noisy and not jumping:
        scalar, may_guide = all(r.states == 1 for r in target.recursions), glide and trajectories
        if may_guide and not scalar and (choice := _partly_guided(fitter, best, mode, widths)):
            return choice
        if driftless := _driftless(fitter, best, widths):
            return driftless.choice("brownian")
        straight, hard = kernel.reference.steering.form.straight, best.tuner.angle < _EASY
        if not straight:
            best, kind = _broader(fitter, best, mode, widths, straight)
        guided = _kicked_guide(fitter, best, mode, widths) if may_guide and scalar else None
        hard &= not (guided and guided.angle > _EASY)
        if glide and hard and target.parameters and controllable(target):
            snapshots = [best.after(2), best.after(2), mode.snapshot]
            guided = _guided(fitter, snapshots, widths, _CLOSE) or guided
        if guided:
            return guided
        if straight:
            best = _curved(fitter, best, mode, widths) or best
            best, kind = _broader(fitter, best, mode, widths, straight)
    if compare and trajectories and not target.fixed:
        return _settled(best, kind, glide)
    return best.choice(kind)


def scout(fitter: Fitter, optimum: Optimum, method: Method, jumping: bool) -> Choice | None:
    """Start near an optimum with the fitted reference, and change to one that does better.

    A chain that is to be `jumping` between routes keeps it: the others cannot be patched.
    """
    choice = _at_the_mode(fitter, optimum, method, jumping)
    if choice is None or jumping or not method.fitted:
        return choice
    trial = live_trial(fitter, choice, optimum)
    if not (trial and trial.reaches(min(0.6 * choice.angle, _SHORT))):
        return choice
    # Independent proposals would stick in the tails that live gains open up.
    return _settled(trial, "live", glide=False) if method.trajectories else trial.choice("live")
