"""Choose among references by trying them."""

from __future__ import annotations

import numpy as np

from pymc_pathspace.numerics.feedback import Form
from pymc_pathspace.numerics.fitting.control import controllable
from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Reference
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
    if mode is None:
        return None
    if angle < _SHORT and target.can_straighten and not steering.form.straight:
        centre = fitter.smoother.fit(draws.mean(axis=0), mode)
        rival = own.rival(centre and fitter.fitted(centre, widths, draws, straight=True))
        if rival and rival.reaches(1.5 * angle):
            return rival.choice()
    if collapsed:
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
    quiet = fitter.smoother.solved(np.zeros(target.size))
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
    if own.tuner.angle < 0.5 or -own.kernel.reference.steering.log_determinant < 2:
        rival = own.rival(fitter.fitted(mode, widths, straight=False))
        if rival and is_flatter(rival, own):
            rival.run()
            return rival
    return None


def _broader(fitter: Fitter, own: Trial, widths: Array, straight: bool) -> Choice | None:
    """A Gaussian at one mode is too narrow for a broad or two-humped posterior.

    So try a broad reference if the fit adds little to the prior, or shows signs of trouble.
    """
    steering, frame = own.kernel.reference
    information, troubled = (
        -steering.log_determinant,
        own.tuner.angle < 0.4 or any(frame.stretches > 1),
    )
    # The prior has no dials, so a scale that the data inform would make a funnel with it.
    needs_dials = len(fitter.target.layout.dials) > 0 and information > 0.2
    if straight and troubled:
        kind: Kind = "brownian"
    elif not straight and information < (60 if troubled else 0 if needs_dials else 12):
        kind = "prior"
    else:
        return None
    snapshots = [own.after(2) for _ in range(4 if len(widths) else 1)]
    rival = own.rival(getattr(fitter, kind)(snapshots, widths))
    # A broad reference has safer tails, and the prior is cheaper too.
    handicap = 1.5 if needs_dials else 0.45 if information > 0.2 else 0.2
    handicap *= min(1, own.tuner.angle / 0.3)
    return rival.choice(kind) if rival and moves_further(rival, own, handicap) else None


def scout(fitter: Fitter, optimum: Optimum, compare: bool, glide: bool) -> Choice | None:
    """Start near an optimum with the fitted reference, and change to one that does better.

    Others are tried only to `compare`; and those that suit no gradient, only if moves may `glide`.
    """
    target, mode, widths = fitter.target, optimum.mode, optimum.quadratic.sds()
    if glide and not (target.parameters or target.fixed) and (choice := _independent(fitter, mode)):
        return choice
    reference = fitter.fitted(mode, widths)
    kernel = reference and Kernel(target, reference, gradient=True)
    if kernel is None or not move_to_a_draw(kernel, fitter.rng):
        return None
    first = Trial(kernel, fitter.rng)
    first.run()
    if not (compare and fitter.smoother.noisy):
        return first.choice()
    if glide and target.parameters and controllable(target) and first.tuner.angle < _EASY:
        snapshots = [first.after(2), first.after(2), mode.snapshot]
        if choice := _guided(fitter, snapshots, widths, _CLOSE):
            return choice
    straight = kernel.reference.steering.form.straight
    best = (straight and _curved(fitter, first, mode, widths)) or first
    return _broader(fitter, best, widths, straight) or best.choice()
