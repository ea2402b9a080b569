"""The benchmark problems in plain PyMC, in each form that an expert would try.

Every builder takes the number of cells and a form, and names the whole path "x". The forms are
those of `benchmarks.forms`, and two more:

girsanov
    Brownian motion with Girsanov's weight, which has the limit of Euler's and is smoother.
conditioned
    Brownian motion given the data, whitened and reweighted. It needs known parameters.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from benchmarks import datasets
from benchmarks.case import Case
from benchmarks.datasets import LORENZ_NOISE, LORENZ_START, SCALAR_NOISE, Array, Observations
from benchmarks.forms import (
    ODE_FORMS,
    bridges,
    brownian_motion,
    centred,
    diffusion,
    driven,
    joined,
    largest_gap,
    log_euler_weight,
    log_transitions,
    ode,
    prepend,
)


def bridge(n: int, form: str) -> pm.Model:
    """Build the double-well bridge from 0 to 0."""
    return _well_bridge(n, form, horizon=1.0, start=0.0, end=0.0)


def crossing(n: int, form: str) -> pm.Model:
    """Build the double-well bridge from -1 to 1."""
    return _well_bridge(n, form, horizon=4.0, start=-1.0, end=1.0)


def observed_well(n: int, form: str) -> pm.Model:
    """Build the observed double well with known parameters."""
    data, h = datasets.observations("observed_well"), 10 / n

    def drift(x: TensorVariable) -> TensorVariable:
        return 10 * x * (1 - x**2) / (1 + x**2)

    with pm.Model() as model:
        if form == "conditioned":
            x = pm.Deterministic("x", _conditioned(data, n, h))
            pm.Potential("drift", log_euler_weight(x, drift, 1.0, h))
        else:
            _observe(diffusion(form, drift, 1.0, 0.0, h, *_guide(data, n)), data, h, SCALAR_NOISE)
    return model


def unknown_noise(n: int, form: str) -> pm.Model:
    """Build the observed double well with unknown depth and noise."""
    data, h = datasets.observations("unknown_noise"), 20 / n
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0.5, 0.5), pm.LogNormal("s", 0, 0.5)
        x = diffusion(form, lambda x: a * x * (1 - x**2), s, 1.0, h, *_guide(data, n))
        _observe(x, data, h, SCALAR_NOISE)
    return model


def state_noise(n: int, form: str) -> pm.Model:
    """Build the diffusion whose noise depends on its state."""
    data, h = datasets.observations("state_noise"), 20 / n
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0.5, 0.5), pm.LogNormal("s", 0, 0.5)

        def step(x: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
            return x - h * a * x, s * pt.sqrt(h * (1 + x**2))

        if form == "brownian":
            # Lamperti's transform: asinh(X) has the constant noise s.
            z = pm.Flat("z", shape=n)
            x = prepend(1.0, pt.sinh(np.arcsinh(1.0) + s * np.sqrt(h) * pt.cumsum(z)))
            jacobian = n * pt.log(s) + pt.log1p(x[1:] ** 2).sum() / 2
            pm.Potential("weight", log_transitions(x, step) + jacobian)
        elif form == "bridges":
            guess, gap = _guide(data, n)
            u = brownian_motion(form, s, np.arcsinh(1.0), h, np.arcsinh(guess), gap)
            x, brownian = pt.sinh(u), log_transitions(u, lambda u: (u, s * np.sqrt(h)))
            pm.Potential("drift", log_transitions(x, step) + pt.log1p(x**2).sum() / 2 - brownian)
        else:
            x = {"centred": centred, "noise": driven}[form](step, 1.0, _guess(data, n))
        _observe(x, data, h, SCALAR_NOISE)
    return model


def volatility(n: int, form: str) -> pm.Model:
    """Build the stochastic volatility model."""
    with pm.Model() as model:
        a, s = pm.LogNormal("a", -4, 1), pm.LogNormal("s", -2, 1)
        path = diffusion(form, lambda x: -a * x, s, 0.0, 1.0, np.zeros(n), largest_gap(n))
        x = pm.Deterministic("x", path)
        pm.Normal("y", 0, pt.exp(x[1:] / 2), observed=datasets.returns(n).y)
    return model


def lorenz_initial(n: int, form: str) -> pm.Model:
    """Build deterministic Lorenz-63. Its only noise is the start."""
    data, h = datasets.observations("lorenz_initial"), 2 / n

    with pm.Model() as model:
        # From the prior's mean NUTS falls into a false mode, so the peer is told the right one.
        mode = np.array(datasets.posterior("lorenz_initial")["start"]["mean"])
        start = pm.Normal("start", LORENZ_START, 1.0, initval=mode)
        # `pm.ode` insists on a parameter, so rho is passed as one.
        x = ode(
            form,
            lambda x, rho: _lorenz_parts(x[0], x[1], x[2], rho[0]),
            start,
            pt.as_tensor([28.0]),
            h,
            n,
        )
        _observe(x, data, h, LORENZ_NOISE)
    return model


def lorenz_white(n: int, form: str) -> pm.Model:
    """Build Lorenz-63 with white noise."""
    data, h = datasets.observations("lorenz_white"), 4 / n
    with pm.Model() as model:
        start = pm.Normal("start", LORENZ_START, 1.0)
        _observe(diffusion(form, _lorenz, 2.0, start, h, *_guide(data, n)), data, h, LORENZ_NOISE)
    return model


def lorenz_forced(n: int, form: str) -> pm.Model:
    """Build Lorenz-63 with a stationary Ornstein-Uhlenbeck forcing."""
    data, h = datasets.observations("lorenz_forced"), 4 / n
    rate, sigma = 2.0, 10.0
    decay, spread = np.exp(-rate * h), sigma / np.sqrt(2 * rate)
    scales = spread * np.append(1.0, np.full(n - 1, np.sqrt(1 - decay**2)))[:, None]

    def advance(kick: Any, x: Any, v: Any) -> tuple[TensorVariable, TensorVariable]:
        v = decay * v + kick
        return x + h * (_lorenz(x) + v), v

    with pm.Model() as model:
        start = pm.Normal("start", LORENZ_START, 1.0)
        if form == "centred":
            x = prepend(start, pm.Flat("states", shape=(n, 3), initval=_guess(data, n)))
            v = (x[1:] - x[:-1]) / h - _lorenz(x[:-1])
            kicks = prepend(v[0], v[1:] - decay * v[:-1])
            pm.Potential("forcing", -((kicks / scales) ** 2).sum() / 2)
        else:
            kicks = scales * pm.Normal("z", shape=(n, 3))
            states, _ = pytensor.scan(advance, [kicks], [start, pt.zeros(3)], return_updates=False)
            x = prepend(start, states)
        _observe(x, data, h, LORENZ_NOISE)
    return model


def _well_bridge(n: int, form: str, horizon: float, start: float, end: float) -> pm.Model:
    h = horizon / n
    chord = np.linspace(start, end, n + 1)[1:-1]
    with pm.Model() as model:
        if form == "centred":
            inner = pm.Flat("states", shape=n - 1, initval=chord)
        else:
            inner = chord + bridges(chord.shape, h)
        x = pm.Deterministic("x", pt.concatenate([[start], inner, [end]]))
        if form == "girsanov":
            weight = -h / 2 * (_well(inner) ** 2 + 4 - 12 * inner**2).sum()
        elif form == "brownian":
            weight = log_euler_weight(x, _well, 1.0, h)
        else:
            weight = log_transitions(x, lambda x: (x + h * _well(x), np.sqrt(h)))
        pm.Potential("weight", weight)
    return model


def _observe(x: TensorVariable, data: Observations, h: float, noise: float) -> None:
    rows = _gap(data, round(data.t[-1] / h)) * np.arange(1, data.t.size + 1)
    pm.Normal("y", pm.Deterministic("x", x)[rows], noise, observed=data.y)


def _guess(data: Observations, n: int) -> Array:
    """Interpolate the data at every node but the first."""
    times = np.linspace(0, data.t[-1], n + 1)[1:]
    return np.apply_along_axis(lambda y: np.interp(times, data.t, y), 0, data.y)


def _guide(data: Observations, n: int) -> tuple[Array, int]:
    """Return the guess, and the cells between two observations."""
    return _guess(data, n), _gap(data, n)


def _gap(data: Observations, n: int) -> int:
    if n % data.t.size:
        raise ValueError(f"n must be a multiple of the {data.t.size} observations.")
    return n // data.t.size


def _conditioned(data: Observations, n: int, h: float) -> TensorVariable:
    """Return standard Brownian motion from 0, given the data, as a linear map of white noise."""
    precision = np.linalg.inv(np.minimum.outer(data.t, data.t))
    covariance = np.linalg.inv(precision + np.eye(data.t.size) / SCALAR_NOISE**2)
    scatter = pt.dot(np.linalg.cholesky(covariance), pm.Normal("w", shape=data.t.size))
    knots = prepend(0.0, covariance @ data.y / SCALAR_NOISE**2 + scatter)
    return joined(knots, bridges((data.t.size, _gap(data, n) - 1), h))


def _well(x: TensorVariable) -> TensorVariable:
    return 4 * x * (1 - x**2)


def _lorenz(state: TensorVariable) -> TensorVariable:
    return pt.stack(_lorenz_parts(state[..., 0], state[..., 1], state[..., 2], 28), axis=-1)


def _lorenz_parts(x: Any, y: Any, z: Any, rho: Any) -> list[TensorVariable]:
    return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]


class Peer(NamedTuple):
    """A builder and its forms; `contenders` run by default, and `others` on request."""

    build: Callable[[int, str], pm.Model]
    contenders: tuple[str, ...]
    others: tuple[str, ...] = ()
    low_rank: tuple[str, ...] = ()
    whitened: tuple[str, ...] = ()
    jitter: bool = True

    def join(self, case: Case) -> Case:
        """Add this peer's forms to a case."""
        peers = {form: partial(self.build, case.n, form) for form in self.contenders + self.others}
        kinds = {"slow": self.others, "low_rank": self.low_rank, "whitened": self.whitened}
        return replace(case, peers=peers, jitter=self.jitter, **kinds)


BRIDGE_FORMS = ("brownian", "girsanov")
PEERS = {
    peer.build.__name__: peer
    for peer in [
        Peer(bridge, BRIDGE_FORMS, ("centred",), whitened=BRIDGE_FORMS),
        Peer(crossing, BRIDGE_FORMS, ("centred",), whitened=BRIDGE_FORMS),
        Peer(
            observed_well,
            ("conditioned", "bridges", "centred"),
            ("brownian", "noise"),
            whitened=("conditioned", "brownian"),
        ),
        Peer(unknown_noise, ("bridges", "brownian", "centred"), ("noise",)),
        Peer(state_noise, ("bridges", "brownian", "centred"), ("noise",)),
        Peer(volatility, ("bridges", "brownian"), ("noise", "centred")),
        Peer(lorenz_initial, ODE_FORMS, low_rank=ODE_FORMS, jitter=False),
        Peer(lorenz_white, ("bridges", "centred"), ("brownian", "noise")),
        Peer(lorenz_forced, ("centred",), ("noise",)),
    ]
}
