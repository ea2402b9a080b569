"""Build a reference: first from an optimum, and then again from the draws of tuning."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.control import Controller
from pymc_pathspace.numerics.fitting.curvature import (
    MAX_DENSE,
    Averaged,
    antithetic,
    expand,
)
from pymc_pathspace.numerics.fitting.low_rank import Correction, correction
from pymc_pathspace.numerics.fitting.pseudo_data import live_steering
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.fitting.steering import (
    curved_form,
    light_form,
    prefers_straight,
    sparse,
    steer,
    straight_form,
)
from pymc_pathspace.numerics.fitting.tails import towards_exact_data
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.live import suits
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.skew import fit_skews
from pymc_pathspace.numerics.target import Reference, Steering, Target


class Gaussian(NamedTuple):
    """The prior of the parameters at these positions: its mean, and a root or its diagonal."""

    positions: Indices
    mean: Array
    root: Array


class Prior(NamedTuple):
    """What a sampler knows of the parameters' prior."""

    #: The default start, and then draws.
    thetas: Array
    #: The priors that are Gaussian, given all the parameters.
    gaussians: Callable[[Array], list[Gaussian]]

    @property
    def scale(self) -> Array:
        """A robust spread for each parameter; 1 where the draws show none."""
        ranked, quarter = np.sort(self.thetas, axis=0), len(self.thetas) // 4
        spread = (ranked[-1 - quarter] - ranked[quarter]) / 1.349
        return np.where(np.isfinite(spread) & (spread > 0), spread, 1.0)


def _centre(target: Target, theta: Array) -> Array:
    return np.concatenate([theta, np.zeros(target.size - target.parameters)])


def _rescaled(root: Array, draws: Array, power: float, least: float) -> Array:
    """Move a covariance's root towards that of some draws, as far as their number warrants."""
    count, size = draws.shape
    deviations = draws - draws.mean(axis=0)
    trust = count / (count + 5.0)
    if root.ndim == 2 and size <= count / 8:
        white = np.linalg.solve(root, deviations.T)
        ratios, axes = np.linalg.eigh(white @ white.T / (count - 1))
        return root @ (axes * np.maximum(ratios, least) ** (0.5 * power * trust))
    variances = root**2 if root.ndim == 1 else (root**2).sum(axis=1)
    # One error in many hundreds is large, and would spoil a good fit.
    logs = np.log(np.maximum(deviations.var(axis=0) / variances, least))
    factors = np.exp(0.5 * power * np.sign(logs) * np.maximum(np.abs(logs) - 4 / count**0.5, 0))
    return (root.T * factors).T


def _probes(target: Target, refit: bool) -> int:
    """The draws over which to average the curvature. In a hierarchy it differs much among them."""
    rows = np.clip(4_000_000 // target.size, 32, 1000) if refit else 32
    most = 8 + refit * target.parameters // 2
    return int(np.clip(rows // max(target.parameters, 1), 2, most))


def with_gaussians(frame: Frame, gaussians: list[Gaussian]) -> Frame:
    """The frame in which the parameters that have a Gaussian prior have it as their reference."""
    if not gaussians:
        return frame
    centre, root = frame.centre.copy(), frame.parameter_root
    if root.ndim == 1 and any(gaussian.root.ndim == 2 for gaussian in gaussians):
        root = np.diag(root)
    if root.ndim == 2:
        others = np.setdiff1d(range(len(root)), np.concatenate([g.positions for g in gaussians]))
        block, root = np.linalg.cholesky(root[others] @ root[others].T), np.zeros_like(root)
        root[np.ix_(others, others)] = block
    for positions, mean, own in gaussians:
        centre[positions] = mean
        place = np.ix_(positions, positions) if own.ndim == 2 else (positions,) * root.ndim
        root[place] = own
    return Frame.of(centre, root)


def _around(target: Target, frame: Frame, draws: Array) -> Frame:
    """A frame for moves without kicks: a little wider than some draws of the parameters."""
    mean = draws.mean(axis=0)
    root = _rescaled(frame.parameter_root, 1.2 * (draws - mean), power=1.0, least=0.01)
    return Frame.of(_centre(target, mean), root).skewed(fit_skews(draws))


def without_gradient(
    target: Target, prior: Prior, last: Reference | None, draws: Array
) -> Reference:
    """The prior on the paths; and on the parameters, first theirs and then what the draws show."""
    if last is None:
        root = prior.scale if target.parameters > MAX_DENSE else np.diag(prior.scale)
        return Reference(target.prior, Frame.of(_centre(target, prior.thetas[0]), root))
    return Reference(target.prior, _around(target, last.frame, draws))


class Fitter:
    """Fits references to a target that has a gradient. `centred` ones are for pCN."""

    def __init__(
        self, smoother: Smoother, scale: Array, rng: np.random.Generator, centred: bool = False
    ) -> None:
        self.smoother, self.target, self.scale, self.rng = smoother, smoother.target, scale, rng
        self.centred = centred

    def _correction(self, steering: Steering, theta: Array) -> Correction:
        count, size = len(theta), self.target.size - len(theta)
        at_mode = Averaged(self.target, steering, [_centre(self.target, theta)])
        _, gradient = at_mode()

        def hessian(direction: Array) -> Array:
            return at_mode.product(np.concatenate([np.zeros(count), direction]), gradient)[count:]

        return correction(hessian, size, self.rng, kicks=not self.centred)

    def _mean(self, steering: Steering, theta: Array, low_rank: Correction, pairs: int) -> Array:
        """The mean of eta, by a Newton step on the energy averaged over the reference."""
        noises = list(low_rank.draw(pairs, self.rng))
        energy = Averaged(self.target, steering, antithetic([theta] * pairs, noises))
        before, gradient = energy()
        step = np.concatenate([0 * theta, -low_rank.solve(gradient[len(theta) :])])
        better = (share for share in (1.0, 0.5, 0.2) if energy(share * step)[0] < before < np.inf)
        return np.nan_to_num(next(better, 0.0) * step)

    def fitted(
        self, mode: Mode, widths: Array, draws: Array | None = None, straight: bool | None = None
    ) -> Reference | None:
        """The reference around a mode, with the spread of any draws of the parameters.

        For scalar paths it is as a rule `straight`, since that form's potential is never steep.
        """
        target = self.target
        if straight is None:
            straight = prefers_straight(target, mode)
        secants = np.minimum(widths, 0.5 * self.scale)
        form = (straight and straight_form(target, mode)) or curved_form(target, mode)
        steering = steer(target, mode, form, partial(self.smoother.fit, iterations=2), secants)
        return self.reframed(steering, target.theta_of(mode.snapshot), widths, draws)

    @cached_property
    def can_be_live(self) -> bool:
        """Whether every path with noise can have live gains, and they would follow anything."""
        target, noisy = self.target, self.smoother.noisy
        if target.fixed or not (noisy and target.parameters and target.layout.differentiable):
            return False
        return all(suits(target.recursions[i]) for i in noisy)

    def live(
        self, snapshots: list[Array], widths: Array, draws: Array | None = None
    ) -> Reference | None:
        """Live gains, around the last snapshot's parameters or the draws' mean.

        They follow the paths for the most precise data that are plausible, since those leave least
        room for error.
        """
        theta = self.target.theta_of(snapshots[-1]) if draws is None else draws.mean(axis=0)
        smoother, secants = self.smoother, np.minimum(widths, 0.5 * self.scale)
        if (mode := smoother.fit(theta, snapshots[-1])) is None:
            return None
        steps = np.eye(min(len(theta), MAX_DENSE), len(theta)) * secants
        shift = sum(x - theta for x in towards_exact_data(smoother, mode, steps))
        along = smoother.fit(theta + shift, mode.snapshot) or mode
        steering = live_steering(smoother, mode, along.snapshot, secants)
        return steering and self.reframed(steering, theta, widths, draws)

    def reframed(
        self, steering: Steering, theta: Array, widths: Array, draws: Array | None = None
    ) -> Reference | None:
        """As `_framed`, with a correction for the curvature that the gains miss."""
        if steering.pinch and draws is not None:
            draws = steering.pinch.undone(draws)
            theta = draws.mean(axis=0)
        return self._framed(steering, theta, widths, draws, self._correction(steering, theta))

    def _framed(
        self,
        steering: Steering,
        theta: Array,
        widths: Array,
        draws: Array | None,
        low_rank: Correction | None = None,
    ) -> Reference | None:
        """Some gains in a frame from the curvature at theta, and the spread of any draws."""
        target = self.target
        low_rank = low_rank or Correction(np.zeros((0, target.size - len(theta))), np.zeros(0))
        probes = _probes(target, refit=draws is not None)
        thetas = (
            [theta] if draws is None else list(draws[:: -max(1, len(draws) // probes)][:probes])
        )
        noises, shift = low_rank.draw(len(thetas), self.rng), np.zeros(target.size)
        # Kicks make up for a wrong mean exactly. It matters without them, or if the smoother
        # has missed curvature, and so has not converged.
        if noises.size and (self.centred or len(low_rank.stretches)):
            shift = self._mean(steering, theta, low_rank, 16 if self.centred else 2)
        for shrink in (1.0, 0.0):
            positions = [x + shift for x in antithetic(thetas, list(shrink * noises))]
            energy = Averaged(target, steering, positions)
            quadratic = expand(energy, self.scale, widths, self.rng, low_rank.solve)
            if quadratic is not None:
                root = quadratic.root()
                root = root if draws is None else _rescaled(root, draws, power=0.9, least=0.5)
                if steering.form.degree and quadratic.shear is not None:
                    # A hierarchy's spread scales the effect of these, which a shear cannot follow.
                    quadratic.shear[target.layout.local_moves.any(axis=0)] = 0.0
                frame = Frame.of(_centre(target, theta) + shift, root, quadratic.shear)
                directions = np.pad(low_rank.directions, [(0, 0), (len(theta), 0)])
                frame = frame._replace(directions=directions, stretches=low_rank.stretches)
                return Reference(
                    steering, frame if draws is None else frame.skewed(fit_skews(draws))
                )
        return None

    def prior(
        self, snapshots: list[Array], widths: Array, draws: Array | None = None
    ) -> Reference | None:
        """The prior on the paths."""
        return self._around_draws(self.target.prior, snapshots, widths, draws)

    def brownian(
        self, snapshots: list[Array], widths: Array, draws: Array | None = None
    ) -> Reference | None:
        """Brownian motion given the data, if the paths have a drift that it can replace."""
        target, fit, last = self.target, self.smoother.driftless, snapshots[-1]
        mode = fit(target.theta_of(last) if draws is None else draws.mean(axis=0), last)
        form = mode and straight_form(target, mode)
        if not (mode and form):
            return None
        steering = steer(target, mode, form, fit, np.minimum(0.2, 0.5 * self.scale))
        return self._around_draws(sparse(steering), snapshots, widths, draws)

    def guided(
        self, snapshots: list[Array], widths: Array, form: Form = Form.GUIDED
    ) -> Reference | None:
        """Nonlinear feedback for a controllable target, around the last snapshot's parameters."""
        target, theta = self.target, self.target.theta_of(snapshots[-1])
        fit = partial(Controller(self.smoother, snapshots, self.rng).fit, form)
        if (mode := fit(theta, snapshots[-1])) is None:
            return None
        steering = steer(target, mode, form, fit, np.minimum(widths, 0.5 * self.scale))
        return Reference(steering, Frame.of(_centre(target, theta), np.diag(widths)))

    def lightly_guided(self, snapshots: list[Array], widths: Array) -> Reference | None:
        """A guide for moves with kicks. Its curvature at one path says little, so is let be."""
        form = light_form(self.target, Mode(snapshots[-1], self.target.prior))
        guide, theta = self.guided(snapshots, widths, form), snapshots[-1]
        return guide and self._framed(guide.steering, self.target.theta_of(theta), widths, None)

    def guided_again(
        self, last: Reference, snapshots: list[Array], draws: Array
    ) -> Reference | None:
        """A guided reference around some draws. The gains are kept unless the draws are far."""
        frame, dials = _around(self.target, last.frame, draws), self.target.layout.dials
        mean, form = draws.mean(axis=0), last.steering.form
        gaps = abs(mean[dials] - last.steering.dials[0]) / frame.scale[dials]
        if gaps.max(initial=0) > 0.7:
            centre = snapshots[-1].copy()
            self.target.theta_of(centre)[:] = mean
            last = self.guided([*snapshots, centre], frame.scale, form) or last
        if form.light:
            return self._framed(last.steering, mean, frame.scale, draws)
        return last._replace(frame=frame)

    def _around_draws(
        self, steering: Steering, snapshots: list[Array], widths: Array, draws: Array | None
    ) -> Reference | None:
        """A reference too broad to probe with. The parameters' spread is that at the snapshots."""
        target = self.target
        energy = Averaged(target, steering, [target.position_of(x, steering) for x in snapshots])
        quadratic = expand(energy, self.scale, widths, self.rng, solve=None)
        if quadratic is None:
            return None
        theta, root = np.mean([target.theta_of(x) for x in snapshots], axis=0), quadratic.root()
        if draws is None:
            return Reference(steering, Frame.of(_centre(target, theta), root))
        root = _rescaled(root, draws, power=1.0, least=0.7)
        frame = Frame.of(_centre(target, draws.mean(axis=0)), root)
        return Reference(steering, frame.skewed(fit_skews(draws)))
