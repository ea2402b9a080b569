"""The benchmark problems in plain PyMC, in each form that an expert would try.

centred
    The states are the variables. They start on the line through the data.
brownian
    The variables are the increments of a Brownian motion or bridge, reweighted to Euler's law.
girsanov
    The same with Girsanov's weight, which has the same limit and is smoother.
noise
    The variables are the driving noise, and a scan integrates the path.

Every builder takes the number of cells and a form, and names the whole path "x".
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from benchmarks import datasets
from benchmarks.datasets import LORENZ_NOISE, LORENZ_START, SCALAR_NOISE, Array, Observations

Field = Callable[[TensorVariable], Any]


def bridge(n: int, form: str) -> pm.Model:
    """Build the double-well bridge from 0 to 0."""
    return _well_bridge(n, form, horizon=1.0, start=0.0, end=0.0)


def crossing(n: int, form: str) -> pm.Model:
    """Build the double-well bridge from -1 to 1."""
    return _well_bridge(n, form, horizon=4.0, start=-1.0, end=1.0)


def observed_well(n: int, form: str) -> pm.Model:
    """Build the observed double well with known parameters."""
    data, h = datasets.observations("observed_well"), 10 / n
    with pm.Model() as model:
        x = _diffusion(
            form, lambda x: 10 * x * (1 - x**2) / (1 + x**2), 1.0, 0.0, h, _guess(data, n)
        )
        _observe(x, data, h, SCALAR_NOISE)
    return model


def unknown_noise(n: int, form: str) -> pm.Model:
    """Build the observed double well with unknown depth and noise."""
    data, h = datasets.observations("unknown_noise"), 20 / n
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0.5, 0.5), pm.LogNormal("s", 0, 0.5)
        x = _diffusion(form, lambda x: a * x * (1 - x**2), s, 1.0, h, _guess(data, n))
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
            x = _from(1.0, pt.sinh(np.arcsinh(1.0) + s * np.sqrt(h) * pt.cumsum(z)))
            jacobian = n * pt.log(s) + pt.log1p(x[1:] ** 2).sum() / 2
            pm.Potential("weight", _log_transitions(x, step) + jacobian)
        else:
            x = {"centred": _centred, "noise": _driven}[form](step, 1.0, _guess(data, n))
        _observe(x, data, h, SCALAR_NOISE)
    return model


def volatility(n: int, form: str) -> pm.Model:
    """Build the stochastic volatility model."""
    with pm.Model() as model:
        a, s = pm.LogNormal("a", -4, 1), pm.LogNormal("s", -2, 1)
        x = pm.Deterministic("x", _diffusion(form, lambda x: -a * x, s, 0.0, 1.0, np.zeros(n)))
        pm.Normal("y", 0, pt.exp(x[1:] / 2), observed=datasets.returns(n).y)
    return model


def lorenz_initial(n: int, form: str) -> pm.Model:
    """Build deterministic Lorenz-63. Its only noise is the start, so it has one form."""
    data, h = datasets.observations("lorenz_initial"), 2 / n

    def rk4(x: TensorVariable) -> TensorVariable:
        k1 = _lorenz(x)
        k2 = _lorenz(x + h / 2 * k1)
        k3 = _lorenz(x + h / 2 * k2)
        return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + _lorenz(x + h * k3))

    with pm.Model() as model:
        # From the prior's mean NUTS falls into a false mode, so the peer is told the right one.
        mode = np.array(datasets.posterior("lorenz_initial")["start"]["mean"])
        start = pm.Normal("start", LORENZ_START, 1.0, initval=mode)
        states = pytensor.scan(rk4, outputs_info=[start], n_steps=n, return_updates=False)
        _observe(_from(start, states), data, h, LORENZ_NOISE)
    return model


def lorenz_white(n: int, form: str) -> pm.Model:
    """Build Lorenz-63 with white noise."""
    data, h = datasets.observations("lorenz_white"), 4 / n
    with pm.Model() as model:
        start = pm.Normal("start", LORENZ_START, 1.0)
        _observe(_diffusion(form, _lorenz, 2.0, start, h, _guess(data, n)), data, h, LORENZ_NOISE)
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
            x = _from(start, pm.Flat("states", shape=(n, 3), initval=_guess(data, n)))
            v = (x[1:] - x[:-1]) / h - _lorenz(x[:-1])
            kicks = _from(v[0], v[1:] - decay * v[:-1])
            pm.Potential("forcing", -((kicks / scales) ** 2).sum() / 2)
        else:
            kicks = scales * pm.Normal("z", shape=(n, 3))
            states, _ = pytensor.scan(advance, [kicks], [start, pt.zeros(3)], return_updates=False)
            x = _from(start, states)
        _observe(x, data, h, LORENZ_NOISE)
    return model


def _well_bridge(n: int, form: str, horizon: float, start: float, end: float) -> pm.Model:
    h, left = horizon / n, np.linspace(horizon, 0, n + 1)[:-1]
    chord = np.linspace(start, end, n + 1)[1:-1]
    with pm.Model() as model:
        if form == "centred":
            inner = pm.Flat("states", shape=n - 1, initval=chord)
        else:
            scales = np.sqrt(h / (left[:-1] * left[1:]))
            inner = chord + left[1:] * pt.cumsum(scales * pm.Normal("z", shape=n - 1))
        x = pm.Deterministic("x", pt.concatenate([[start], inner, [end]]))
        if form == "girsanov":
            weight = -h / 2 * (_well(inner) ** 2 + 4 - 12 * inner**2).sum()
        elif form == "brownian":
            weight = _log_euler_weight(x, _well, 1.0, h)
        else:
            weight = _log_transitions(x, lambda x: (x + h * _well(x), np.sqrt(h)))
        pm.Potential("weight", weight)
    return model


def _diffusion(
    form: str, drift: Field, sigma: Any, start: Any, h: float, guess: Array
) -> TensorVariable:
    """Return the Euler path of dX = drift(X) dt + sigma dW; `guess` has a row for each cell."""
    scale = sigma * np.sqrt(h)
    if form == "brownian":
        x = _from(start, start + scale * pt.cumsum(pm.Normal("z", shape=guess.shape), axis=0))
        pm.Potential("weight", _log_euler_weight(x, drift, sigma, h))
        return x
    build = {"centred": _centred, "noise": _driven}[form]
    return build(lambda x: (x + h * drift(x), scale), start, guess)


def _centred(step: Field, start: Any, guess: Array) -> TensorVariable:
    x = _from(start, pm.Flat("states", shape=guess.shape, initval=guess))
    pm.Potential("weight", _log_transitions(x, step))
    return x


def _driven(step: Field, start: Any, guess: Array) -> TensorVariable:
    def advance(z: TensorVariable, x: TensorVariable, *_: TensorVariable) -> TensorVariable:
        mean, sd = step(x)
        return mean + sd * z

    # Scan must be told of the random parameters that `step` closes over, or it redraws them.
    parameters = [rv for rv in pm.Model.get_context().free_RVs if rv is not start]
    z, start = pm.Normal("z", shape=guess.shape), pt.as_tensor(start).astype("float64")
    return _from(start, pytensor.scan(advance, [z], [start], parameters, return_updates=False))


def _log_transitions(x: TensorVariable, step: Field) -> TensorVariable:
    """Return the log density of a path, up to a constant; `step` gives each mean and sd."""
    mean, sd = step(x[:-1])
    return -(((x[1:] - mean) / sd) ** 2 / 2 + pt.log(sd)).sum()


def _log_euler_weight(x: TensorVariable, drift: Field, sigma: Any, h: float) -> TensorVariable:
    """Return the log density of Euler's law against that of Brownian motion."""
    f = drift(x[:-1])
    return (f * (x[1:] - x[:-1] - h / 2 * f)).sum() / sigma**2


def _from(start: Any, states: TensorVariable) -> TensorVariable:
    return pt.concatenate([pt.as_tensor(start)[None], states])


def _observe(x: TensorVariable, data: Observations, h: float, noise: float) -> None:
    rows = np.rint(data.t / h).astype(int)
    if not np.allclose(rows * h, data.t):
        raise ValueError(f"n must be a multiple of the {data.t.size} observations.")
    pm.Normal("y", pm.Deterministic("x", x)[rows], noise, observed=data.y)


def _guess(data: Observations, n: int) -> Array:
    """Interpolate the data at every node but the first."""
    times = np.linspace(0, data.t[-1], n + 1)[1:]
    return np.apply_along_axis(lambda y: np.interp(times, data.t, y), 0, data.y)


def _well(x: TensorVariable) -> TensorVariable:
    return 4 * x * (1 - x**2)


def _lorenz(state: TensorVariable) -> TensorVariable:
    x, y, z = state[..., 0], state[..., 1], state[..., 2]
    return pt.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis=-1)


class Peer(NamedTuple):
    """A builder and its forms; `contenders` run by default, and `others` on request."""

    build: Callable[[int, str], pm.Model]
    contenders: tuple[str, ...]
    others: tuple[str, ...] = ()


PEERS = {
    peer.build.__name__: peer
    for peer in [
        Peer(bridge, ("brownian", "girsanov"), ("centred",)),
        Peer(crossing, ("brownian", "girsanov"), ("centred",)),
        Peer(observed_well, ("centred",), ("brownian", "noise")),
        Peer(unknown_noise, ("brownian", "centred"), ("noise",)),
        Peer(state_noise, ("brownian", "centred"), ("noise",)),
        Peer(volatility, ("brownian",), ("noise", "centred")),
        Peer(lorenz_initial, ("noise",)),
        Peer(lorenz_white, ("centred",), ("brownian", "noise")),
        Peer(lorenz_forced, ("centred",), ("noise",)),
    ]
}
