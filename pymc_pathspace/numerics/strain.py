"""See whether a reference's gains hold in the parameters' tails, and if not, change to live ones.

No trial would tell: where the gains fail a chain seldom goes, and then it sticks.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.fitting.reference import Fitter
from pymc_pathspace.numerics.fitting.search import Optimum
from pymc_pathspace.numerics.fitting.tails import towards_exact_data
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.trials import Choice, Trial

#: How many sds each dial is moved, and the most by which the log density may have fallen there.
_REACHES, _FALL = (2.0, 3.0, 5.0), 6.0
#: Live gains cost more, so the squared force must be so many times theirs, after adding 1 to each.
_GAIN = 12.0
#: Less will do on the way to exact data, where the force goes on growing beyond the probe.
_GAIN_IN_A_FUNNEL = 4.0


class _Probe(NamedTuple):
    """Some plausible parameters, the squared force on eta there, and the gain to ask for."""

    theta: Array
    force: float
    gain: float = _GAIN


def _force(kernel: Kernel, theta: Array, noise: Array) -> float:
    frame, force = kernel.reference.frame, kernel.state.force[len(theta) :]
    w = frame.whiten(np.concatenate([theta, frame.centre[len(theta) :]]))
    w[len(theta) :] = noise
    return float(force @ force) if kernel.move_to(w) else np.inf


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
                yield _Probe(theta, found)

    draws = fitter.rng.standard_normal((3, len(centre)))
    # Only a draw of all the parameters moves the local dials.
    typical = sorted(centre + (draws @ root.T if root.ndim == 2 else draws * root), key=force)[1]
    yield from probes([typical])
    covariances = root @ root.T if root.ndim == 2 else np.eye(dials, len(root)) * root**2
    steps = covariances / np.sqrt(np.diagonal(covariances))[:, None]
    for theta in towards_exact_data(smoother, mode, steps):
        yield from (probe._replace(gain=_GAIN_IN_A_FUNNEL) for probe in probes([theta]))
    for step in (*steps[:dials], *-steps[:dials]):
        yield from probes(centre + np.outer(_REACHES, step), _FALL)


def live_trial(fitter: Fitter, choice: Choice, optimum: Optimum) -> Trial | None:
    """A trial of live gains, if those hold where the chosen ones do not."""
    target = fitter.target
    if not (choice.reference and fitter.can_be_live):
        return None
    noise = fitter.rng.standard_normal(target.size - target.parameters)
    probes = list(_strained(fitter, Kernel(target, choice.reference, True), optimum, noise))
    if not (probes and (rival := fitter.live([optimum.mode.snapshot], optimum.quadratic.sds()))):
        return None
    kernel = Kernel(target, rival, gradient=True)
    better = any(1 + x.force > x.gain * (1 + _force(kernel, x.theta, noise)) for x in probes)
    return Trial(kernel, fitter.rng) if better and kernel.resume(choice.snapshot) else None
