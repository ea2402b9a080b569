"""One small model for each family of process, each with unknown parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps

END = 2.0
#: Neither observed nor pinned, so that only the process carries the data there.
WATCHED = {"middle": 0.625, "end": END}


class Family(NamedTuple):
    """A process with priors on its parameters, and how its first component is observed."""

    process: Callable[[], Any]
    cells: int = 16
    times: tuple[float, ...] = (0.25, 0.75, 1.25, 1.75)
    noise: float = 0.3
    pins: tuple[float, ...] = ()
    #: Whether `noise` is only the scale of a half-normal prior.
    unknown_noise: bool = False


def _positive(name: str, median: float = 1.0) -> Any:
    return pm.LogNormal(name, np.log(median), 0.4)


def _brownian() -> Any:
    return ps.BrownianMotion(_positive("sigma"), pm.Normal.dist(0, 1), pm.Normal("drift"))


def _bridge() -> Any:
    return ps.BrownianBridge(_positive("sigma"), start=0, end=pm.Normal("last"))


def _ornstein_uhlenbeck() -> Any:
    return ps.OrnsteinUhlenbeck(_positive("rate"), _positive("sigma"), pm.Normal("mean"))


def _matern() -> Any:
    return ps.Matern(2.5, _positive("ls"), _positive("eta"))


def _integrated() -> Any:
    return ps.IntegratedBrownianMotion(_positive("sigma"), pm.Normal.dist(0, 1))


def _double_well() -> Any:
    depth = _positive("depth")
    return ps.Diffusion(lambda x, t: depth * x * (1 - x**2), _positive("sigma", 0.6), start=0.5)


def _state_noise() -> Any:
    rate, scale = _positive("rate"), _positive("scale", 0.6)
    return ps.Diffusion(lambda x, t: -rate * x, lambda x, t: scale * pt.sqrt(1 + x**2), start=0.5)


def _square_root() -> Any:
    rate, scale = _positive("rate"), _positive("scale", 0.6)
    return ps.Diffusion(
        lambda x, t: rate * (1.5 - x), lambda x, t: scale * pt.sqrt(x), start=1.0, lower=0
    )


def _pendulum() -> Any:
    friction = _positive("friction")

    def swing(x: Any, t: Any) -> list[Any]:
        return [x[1], -4 * pt.sin(x[0]) - friction * x[1]]

    return ps.ODE(swing, start=pm.Normal.dist([1, 0], 0.5))


def _forced_lorenz() -> Any:
    forcing = ps.OrnsteinUhlenbeck(rate=2, sigma=_positive("sigma", 10))
    drift = ps.lorenz63(rho=pm.Normal("rho", 28, 2))
    return ps.ODE(drift, start=pm.Normal.dist([1.5, -1.5, 25], 1), forcing=forcing)


FAMILIES = {
    "forced_lorenz": Family(_forced_lorenz, 80, tuple(np.arange(1, 20) / 10), noise=1.0),
    "brownian": Family(_brownian),
    "bridge": Family(_bridge),
    "ornstein_uhlenbeck": Family(_ornstein_uhlenbeck),
    "matern": Family(_matern),
    "integrated": Family(_integrated),
    "additive_noise": Family(_double_well),
    "state_noise": Family(_state_noise),
    "lower": Family(_square_root),
    "through": Family(_double_well, pins=(0.5, 1.0, 1.5)),
    "faint_noise": Family(_double_well, 32, tuple(np.arange(1, 17) / 8), 0.1, unknown_noise=True),
    "ode": Family(_pendulum),
}


def build(family: Family, fitted: bool) -> pm.Model:
    """The free process that makes the data, or the model that is fitted to them.

    Both have the Deterministic ``ranked``, and the first has a variable for each `pm.Data` of the
    second.
    """
    grid, times, pins = ps.Grid(0, END, family.cells), list(family.times), list(family.pins)
    with pm.Model() as model:
        through = (pins, pm.Data("pins", np.zeros(len(pins)))) if pins and fitted else None
        state = family.process().prior("x", grid, through=through)
        path = state[:, 0] if state.ndim > 1 else state
        seen = grid.at(path, times)
        noise = pm.HalfNormal("noise", family.noise) if family.unknown_noise else family.noise
        if fitted:
            y = pm.Data("y", np.zeros(len(times)))
            pm.Normal("likelihood", seen, noise, observed=y)
        else:
            y = pm.Normal("y", seen, noise)
            if pins:
                pm.Deterministic("pins", grid.at(path, pins))

        quantities = {rv.name: rv for rv in model.free_RVs if rv.ndim == 0 and rv.name != "x_start"}
        for label, time in WATCHED.items():
            # The last component of a vector is hidden, and so the hardest.
            quantities[label] = grid.at(state, [time]).ravel()[-1]
        quantities["roughness"] = pt.sum(pt.diff(path) ** 2)
        # Draws from the prior would pass on everything else.
        quantities["misfit"] = pt.sum((y - seen) ** 2)
        model.add_coord("quantity", list(quantities))
        pm.Deterministic("ranked", pt.stack(list(quantities.values())), dims="quantity")
    return model
