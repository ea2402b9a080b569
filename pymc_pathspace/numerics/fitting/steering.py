"""Turn the smoother's gains into those that a sampler runs: in a suitable form, with dials."""

from collections.abc import Callable

import numpy as np

from pymc_pathspace.numerics.feedback import Form
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.symbolic.layout import tiled
from pymc_pathspace.numerics.target import Steering, Target

#: Data are precise if they shrink the noise of some step to this share.
_PRECISE = 0.1
#: The most by which a path may magnify the round-off in its noise.
_MAX_GROWTH = 1e5


def _present(mode: Mode) -> dict[int, Array]:
    return {i: gains for i, gains in enumerate(mode.steering.gains) if gains is not None}


def curved_form(target: Target, mode: Mode) -> Form:
    """The form that suits a mode, among those that keep the drift."""
    precise = any(
        gains[:, target.stacks[i].feedback.diagonal_columns].min() < _PRECISE
        for i, gains in _present(mode).items()
    )
    return Form.STATE if precise and len(target.layout.dials) else Form.NOISE


def straight_form(target: Target, mode: Mode) -> Form | None:
    """The straight form that suits a mode, if there is a drift to replace."""
    form = None
    for i, (feedback, *_) in enumerate(target.stacks):
        if feedback.prefers_straight:
            factors = target.along(mode.snapshot, i, feedback.growth(), 1)
            growth = np.cumsum(np.log(np.abs(factors) + 1e-30))
            if not np.max(growth - np.minimum.accumulate(growth)) < np.log(_MAX_GROWTH):
                return Form.STRAIGHT_EXACT
        if feedback.can_straighten:
            form = Form.STRAIGHT
    return form


def _converted(target: Target, mode: Mode, form: Form) -> dict[int, Array]:
    found = _present(mode)
    for i, gains in found.items():
        if form is not Form.NOISE and not form.degree:
            loop = target.stacks[i].feedback.conversion(form)
            found[i] = target.along(mode.snapshot, i, loop, gains.shape[1], gains)
    return found


def steer(
    target: Target,
    mode: Mode,
    form: Form,
    fit: Callable[[Array, Array], Mode | None] | None = None,
    widths: Array | None = None,
) -> Steering:
    """A mode's gains in a form, with their slopes in each dial from fits `widths` to either side.

    `fit` takes parameters and a snapshot. Without it, the slopes are zero.
    """
    if not _present(mode):
        return target.prior
    theta, dials = target.theta_of(mode.snapshot), target.layout.dials
    own = _converted(target, mode, form)
    columns = {i: [gains] for i, gains in own.items()}
    centres, radii, slopes = theta[dials], np.ones(len(dials)), np.zeros(len(dials))
    for j, dial in enumerate(dials):
        above, below, width = own, own, 1.0
        if fit and widths is not None:
            width, unit = widths[dial], np.arange(len(theta)) == dial
            high = fit(theta + width * unit, mode.snapshot)
            low = fit(theta - width * unit, mode.snapshot)
            if high and low:
                above, below = _converted(target, high, form), _converted(target, low, form)
        radii[j] = 1e3 * width
        for i, gains in own.items():
            feedback = target.stacks[i].feedback
            diagonal, gain = feedback.diagonal_columns, feedback.gain_columns
            slope = (above[i] - below[i])[:, : feedback.dialled_columns(form)]
            slope[:, diagonal] = np.log(above[i][:, diagonal] / below[i][:, diagonal])
            slope /= 2 * width
            columns[i].append(slope)
            # Within the radius no gain changes sign, which would make the feedback unstable.
            relative = np.linalg.norm(slope[:, gain]) / (np.linalg.norm(gains[:, gain]) or 1.0)
            radii[j] = 1 / max(relative, np.abs(slope[:, diagonal]).max() / 2, 1 / radii[j])
            slopes[j] += slope[:, diagonal].sum()
    joined = {
        i: tiled(np.hstack(parts), target.stacks[i].feedback.access(form))
        for i, parts in columns.items()
    }
    every = tuple(map(joined.get, range(len(target.stacks))))
    return Steering(form, every, np.array([centres, radii, slopes]), mode.steering.log_determinant)
