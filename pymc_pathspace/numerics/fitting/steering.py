"""Turn the smoother's gains into those that a sampler runs: in a suitable form, with dials."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.feedback import Feedback
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.symbolic.layout import tiled
from pymc_pathspace.numerics.target import Steering, Target

#: Data are precise if they shrink the noise of some step to this share.
_PRECISE = 0.1
#: The most by which a path may magnify the round-off in its noise.
_MAX_GROWTH = 1e5
#: The log Jacobian of gains up to which the data say little about the noise.
_UNINFORMED = 0.2
#: The most that a guide can make up for: the rough means' squared errors, in units of the noise.
_MAX_ROUGHNESS = 20.0

type Fit = Callable[[Array, Array], Mode | None]


def _present(mode: Mode) -> dict[int, Array]:
    return {i: gains for i, gains in enumerate(mode.steering.gains) if gains is not None}


def curved_form(target: Target, mode: Mode) -> Form:
    """The form that suits a mode, among those that keep the drift."""
    precise = any(
        gains[:, target.stacks[i].feedback.diagonal_columns].min() < _PRECISE
        for i, gains in _present(mode).items()
    )
    # A group's own noise level ranges more widely than a shared one.
    loose = any(len(x.local) and len(x.recursion.core) == 1 for x, *_ in target.stacks)
    return Form.STATE if loose or (precise and target.has_dials) else Form.NOISE


def prefers_straight(target: Target, mode: Mode) -> bool:
    """Whether to try a straight form first. Under very little noise it would pin the parameters."""
    informed = abs(mode.steering.log_determinant) > _UNINFORMED
    return informed and any(stack.feedback.prefers_straight for stack in target.stacks)


def straight_form(target: Target, mode: Mode) -> Form | None:
    """The straight form that suits a mode, if there is a drift to replace."""
    form = None
    for i, (feedback, *_) in enumerate(target.stacks):
        if feedback.can_straighten:
            factors = target.along(mode.snapshot, i, feedback.growth(), feedback.recursion.states)
            growth = np.cumsum(np.log(factors[:, feedback.recursion.core].max(axis=1) + 1e-30))
            if not np.max(growth - np.minimum.accumulate(growth)) < np.log(_MAX_GROWTH):
                return Form.STRAIGHT_EXACT
            form = Form.STRAIGHT
    return form


def _roughness(target: Target, mode: Mode, form: Form) -> tuple[float, float]:
    """The squared errors of a form's rough means, in units of the noise, and of their log sds."""
    feedback = target.stacks[0].feedback
    if not (len(target.stacks) == 1 and feedback.takes_shortcuts(form)):
        return np.inf, np.inf
    if straight_form(target, mode) is not Form.STRAIGHT:
        return np.inf, np.inf
    (xi,), loop = target.noises_of(mode.snapshot), feedback.roughening(form)
    rough, slope = np.hsplit(target.along(mode.snapshot, 0, loop, 2 * xi.shape[1]), 2)
    return np.sum((rough - slope * xi) ** 2), np.sum(np.log(abs(slope)) ** 2)


def light_form(target: Target, mode: Mode) -> Form:
    """The guided form for kicks that suits a mode."""
    in_means, _ = _roughness(target, mode, Form.GUIDED_ROUGHLY)
    return Form.GUIDED_ROUGHLY if in_means < _MAX_ROUGHNESS else Form.GUIDED_LIGHTLY


def live_form(target: Target, mode: Mode) -> Form:
    """The live form that suits a mode. It makes up for no error of a rough step."""
    return Form.LIVE_ROUGHLY if sum(_roughness(target, mode, Form.LIVE_ROUGHLY)) < 1 else Form.LIVE


def sparse(steering: Steering) -> Steering:
    """The same gains, with a note of their columns of zeros if those are most of them.

    Paths that only their drifts couple have many, once the drifts are left out.
    """
    zeros = {}
    for i, tiles in enumerate(steering.gains):
        if tiles is not None and (unused := ~tiles.any(axis=(0, 2))).mean() > 0.5:
            zeros[i] = frozenset(np.flatnonzero(unused).tolist())
    return steering._replace(zeros=zeros)


def _converted(target: Target, mode: Mode, form: Form) -> dict[int, Array]:
    found = _present(mode)
    for i, gains in found.items():
        feedback = target.stacks[i].feedback
        if not form.degree and (form is not Form.NOISE or feedback.takes_shortcuts(form)):
            loop = feedback.conversion(form)
            found[i] = target.along(mode.snapshot, i, loop, gains.shape[1], gains)
    return found


class _Change(NamedTuple):
    """Half the difference of two fits, by row: in the gains, with log S; and in the local dials."""

    gains: Array
    local: Array


def _local_dials(target: Target, mode: Mode, i: int) -> Array:
    feedback = target.stacks[i].feedback
    if not len(feedback.local):
        return np.zeros((feedback.recursion.rows, 0))
    return target.along(mode.snapshot, i, feedback.local_dials(), len(feedback.local))


def _changes(
    target: Target, mode: Mode, form: Form, fit: Fit | None, shift: Array
) -> dict[int, _Change]:
    """For each stack, when the parameters move by a shift to either side. Zero if a fit fails."""
    theta = target.theta_of(mode.snapshot)
    high, low = (fit and fit(theta + sign * shift, mode.snapshot) for sign in (1, -1))
    if not (high and low):
        shapes = {i: (len(x), target.stacks[i].feedback) for i, x in _present(mode).items()}
        return {
            i: _Change(np.zeros((rows, x.dialled_columns(form))), np.zeros((rows, len(x.local))))
            for i, (rows, x) in shapes.items()
        }
    found, below = {}, _converted(target, low, form)
    for i, above in _converted(target, high, form).items():
        feedback = target.stacks[i].feedback
        diagonal = feedback.diagonal_columns
        gains = (above - below[i])[:, : feedback.dialled_columns(form)]
        gains[:, diagonal] = np.log(above[:, diagonal] / below[i][:, diagonal])
        local = _local_dials(target, high, i) - _local_dials(target, low, i)
        found[i] = _Change(gains / 2, local / 2)
    return found


def _local_slopes(changes: list[_Change]) -> Array:
    """By row, local dial and gain, from least squares. A little ridge keeps twin dials apart."""
    gains, local = (np.stack(part, axis=1) for part in zip(*changes, strict=True))
    gram = local.mT @ local
    ridge = (1e-6 * gram + 1e-300) * np.eye(gram.shape[-1])
    return np.linalg.solve(gram + ridge, local.mT @ gains)


def _sensitivity(feedback: Feedback, gains: Array, slope: Array) -> float:
    """One over the distance within which no gain changes sign, which would be unstable."""
    gain = feedback.gain_columns
    relative = np.linalg.norm(slope[:, gain]) / (np.linalg.norm(gains[:, gain]) or 1.0)
    return max(relative, np.abs(slope[:, feedback.diagonal_columns]).max() / 2)


def steer(
    target: Target, mode: Mode, form: Form, fit: Fit | None = None, widths: Array | None = None
) -> Steering:
    """A mode's gains in a form, with their slopes in each dial from fits `widths` to either side.

    `fit` takes parameters and a snapshot. Without it, the slopes are zero.
    """
    if not _present(mode):
        return target.prior
    theta, dials = target.theta_of(mode.snapshot), target.layout.dials
    widths = np.ones(len(theta)) if widths is None else widths
    shifts = np.vstack([np.eye(len(dials), len(theta)), target.layout.local_moves]) * widths
    changes = [_changes(target, mode, form, fit, shift) for shift in shifts]
    sensitivities, sums = 1e-3 / widths[dials], np.zeros(len(dials))
    every: list[Array | None] = [None] * len(target.stacks)
    log_determinant = 0.0
    for i, gains in _converted(target, mode, form).items():
        feedback, own = target.stacks[i].feedback, [change[i] for change in changes]
        slopes, last = [change.gains for change in own[: len(dials)]], []
        if len(feedback.local):
            local = _local_slopes(own[len(dials) :] or own)
            slopes = [x.gains - (x.local[:, None] @ local)[:, 0] for x in own[: len(dials)]]
            last = list(local.swapaxes(0, 1))
            radii = [1 / (_sensitivity(feedback, gains, slope) + 1e-300) for slope in last]
            last += [_local_dials(target, mode, i), np.tile(radii, (len(gains), 1))]
        for j, slope in enumerate(slopes):
            slope /= widths[dials[j]]
            sensitivities[j] = max(sensitivities[j], _sensitivity(feedback, gains, slope))
            sums[j] += slope[:, feedback.diagonal_columns].sum()
        log_determinant += np.log(gains[:, feedback.diagonal_columns]).sum()
        every[i] = tiled(np.hstack([gains, *slopes, *last]), feedback.access(form))
    turning = np.array([theta[dials], 1 / sensitivities, sums])
    return Steering(form, tuple(every), turning, log_determinant)
