"""See whether a reference's gains hold in the parameters' tails, and if not, change to live ones.

No trial would tell: where the gains fail a chain seldom goes, and then it sticks.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.fitting.smoother import Mode, Smoother
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.trials import Choice, Trial

#: How many sds each dial is moved, and the most by which the log density may have fallen there.
_REACHES, _FALL = (2.0, 3.0, 5.0), 6.0
#: For the data's variance: the relative sd that is worth a probe, the sds by which that moves, and
#: the least share of the variance that it leaves.
_NOTABLE, _TAIL, _LEAST_SHARE = 0.1, 3.3, 0.01
#: The leading parameters that are examined for that.
_MAX_AXES = 48
#: Live gains cost more, so the squared force must be so many times theirs, after adding 1 to each.
_GAIN = 12.0


class _Probe(NamedTuple):
    """A snapshot for some plausible parameters, and the squared force on eta at those."""

    snapshot: Array
    force: float


def _force(kernel: Kernel, theta: Array, noise: Array) -> float:
    frame, force = kernel.reference.frame, kernel.state.force[len(theta) :]
    w = frame.whiten(np.concatenate([theta, frame.centre[len(theta) :]]))
    w[len(theta) :] = noise
    return float(force @ force) if kernel.move_to(w) else np.inf


def _towards_exact_data(smoother: Smoother, mode: Mode, steps: Array) -> Iterator[Array]:
    """For each step of one sd that changes some data's precision, the end of the tail of its rise.

    The data's variance is about normal, so its logarithm has a tail that no curvature shows.
    """
    target, theta = smoother.target, smoother.target.theta_of(mode.snapshot)

    def precisions(at: Array) -> Array:
        target.theta[:] = at
        data = smoother.likelihoods(target.paths_of(mode.snapshot)) or {}
        return np.concatenate(
            [[], *(np.einsum("kaa->ka", x.curvature).ravel() for x in data.values())]
        )

    before = precisions(theta)
    for step in steps:
        if len(after := precisions(theta + step)) == len(before) and before.any():
            rises = np.log(after[before > 0] / before[before > 0])
            if abs(rise := rises[np.argmax(abs(rises))]) > _NOTABLE:
                yield theta - step * np.log(max(1 - _TAIL * abs(rise), _LEAST_SHARE)) / rise


def _strained(fitter: Fitter, kernel: Kernel, optimum: Optimum, noise: Array) -> Iterator[_Probe]:
    """The probes at which the force is much larger than at the optimum."""
    smoother, mode, root = fitter.smoother, optimum.mode, optimum.quadratic.root()
    centre, dials = fitter.target.theta_of(mode.snapshot), len(fitter.target.layout.dials)
    force = partial(_force, kernel, noise=noise)
    least = _GAIN + 3 * force(centre)

    def probes(thetas: Iterable[Array], fall: float = np.inf) -> Iterator[_Probe]:
        for theta in thetas:
            if (found := force(theta)) > least:
                other = smoother.fit(theta, mode.snapshot, iterations=3)
                if not (other and other.energy < mode.energy + fall):
                    return
                yield _Probe(other.snapshot, found)

    draws = fitter.rng.standard_normal((3, len(centre)))
    # Only a draw of all the parameters moves the local dials.
    typical = sorted(centre + (draws @ root.T if root.ndim == 2 else draws * root), key=force)[1]
    yield from probes([typical])
    count = min(len(root), _MAX_AXES)
    covariances = root[:count] @ root.T if root.ndim == 2 else np.eye(count, len(root)) * root**2
    steps = covariances / np.sqrt(np.diagonal(covariances))[:, None]
    for theta in _towards_exact_data(smoother, mode, steps):
        yield from probes([theta])
    for step in (*steps[:dials], *-steps[:dials]):
        yield from probes(centre + np.outer(_REACHES, step), _FALL)


def live_trial(fitter: Fitter, choice: Choice, optimum: Optimum) -> Trial | None:
    """A trial of live gains, if those hold where the chosen ones do not."""
    target = fitter.target
    if not (choice.reference and fitter.can_be_live):
        return None
    noise = fitter.rng.standard_normal(target.size - target.parameters)
    probes = list(_strained(fitter, Kernel(target, choice.reference, True), optimum, noise))
    snapshots = [*(probe.snapshot for probe in probes), optimum.mode.snapshot]
    if not (probes and (rival := fitter.live(snapshots, optimum.quadratic.sds()))):
        return None
    kernel = Kernel(target, rival, gradient=True)
    forces = (_force(kernel, target.theta_of(probe.snapshot), noise) for probe in probes)
    better = any(1 + old.force > _GAIN * (1 + new) for old, new in zip(probes, forces, strict=True))
    return Trial(kernel, fitter.rng) if better and kernel.resume(choice.snapshot) else None
