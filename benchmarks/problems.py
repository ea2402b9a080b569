"""The benchmark problems, written with this library.

Each builder takes the number of cells and returns a model whose path is named "x". Where there
are observations, n must be a multiple of their number, so that they fall on nodes. Diffusions
use Euler's scheme, so that the peers sample the same law.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

import pymc_pathspace as ps
from benchmarks import datasets
from benchmarks.case import Case
from benchmarks.datasets import LORENZ_NOISE, LORENZ_START, SCALAR_NOISE, Array
from benchmarks.measure import moment_error


def bridge(n: int = 1024) -> pm.Model:
    """Build dX = 4X(1 - X^2) dt + dW, from 0 to 0 on [0, 1]."""
    return _well_bridge(ps.Grid(0, 1, n), start=0.0, end=0.0)


def crossing(n: int = 1024) -> pm.Model:
    """Build dX = 4X(1 - X^2) dt + dW, from -1 to 1 on [0, 4]."""
    return _well_bridge(ps.Grid(0, 4, n), start=-1.0, end=1.0)


def observed_well(n: int = 1000) -> pm.Model:
    """Build dX = 10X(1 - X^2)/(1 + X^2) dt + dW from 0 on [0, 10], with 20 observations."""
    with pm.Model() as model:
        well = ps.Diffusion(
            lambda x, t: 10 * x * (1 - x**2) / (1 + x**2), sigma=1.0, start=0.0, scheme="euler"
        )
        _observe(well, ps.Grid(0, 10, n), "observed_well", SCALAR_NOISE)
    return model


def unknown_noise(n: int = 2000, scheme: str | None = "euler") -> pm.Model:
    """Build dX = aX(1 - X^2) dt + s dW from 1 on [0, 20], with 100 observations."""
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0.5, 0.5), pm.LogNormal("s", 0, 0.5)
        well = ps.Diffusion(lambda x, t: a * x * (1 - x**2), sigma=s, start=1.0, scheme=scheme)
        _observe(well, ps.Grid(0, 20, n), "unknown_noise", SCALAR_NOISE)
    return model


def state_noise(n: int = 2000) -> pm.Model:
    """Build dX = -aX dt + s sqrt(1 + X^2) dW from 1 on [0, 20], with 100 observations."""
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0.5, 0.5), pm.LogNormal("s", 0, 0.5)
        process = ps.Diffusion(
            lambda x, t: -a * x, sigma=lambda x, t: s * pt.sqrt(1 + x**2), start=1.0, scheme="euler"
        )
        _observe(process, ps.Grid(0, 20, n), "state_noise", SCALAR_NOISE)
    return model


def volatility(n: int = 2769) -> pm.Model:
    """Build dX = -aX dt + s dW from 0, with a return ~ Normal(0, exp(X/2)) at n unit steps."""
    grid, (t, y) = ps.Grid(0, n, n), datasets.returns(n)
    with pm.Model() as model:
        a, s = pm.LogNormal("a", -4, 1), pm.LogNormal("s", -2, 1)
        x = ps.Diffusion(lambda x, t: -a * x, sigma=s, start=0.0, scheme="euler").prior("x", grid)
        pm.Normal("y", 0, pt.exp(grid.at(x, t) / 2), observed=y)
    return model


def lorenz_initial(n: int = 400) -> pm.Model:
    """Build Lorenz-63 by RK4 on [0, 2] from an unknown start, with 20 observations."""
    with pm.Model() as model:
        system = ps.ODE(ps.lorenz63(), start=_lorenz_start(), scheme="rk4")
        _observe(system, ps.Grid(0, 2, n), "lorenz_initial", LORENZ_NOISE)
    return model


def lorenz_white(n: int = 2000) -> pm.Model:
    """Build Lorenz-63 plus 2 dW in each component on [0, 4], with 40 observations."""
    with pm.Model() as model:
        system = ps.Diffusion(ps.lorenz63(), sigma=2.0, start=_lorenz_start(), scheme="euler")
        _observe(system, ps.Grid(0, 4, n), "lorenz_white", LORENZ_NOISE)
    return model


def lorenz_forced(n: int = 2000) -> pm.Model:
    """Build Lorenz-63 forced by a stationary dv = -2v dt + 10 dW, with 40 observations."""
    with pm.Model() as model:
        forcing = ps.OrnsteinUhlenbeck(rate=2.0, sigma=10.0)
        system = ps.ODE(ps.lorenz63(), start=_lorenz_start(), forcing=forcing, scheme="euler")
        _observe(system, ps.Grid(0, 4, n), "lorenz_forced", LORENZ_NOISE)
    return model


def _well_bridge(grid: ps.Grid, start: float, end: float) -> pm.Model:
    with pm.Model() as model:
        ps.Diffusion(
            lambda x, t: 4 * x * (1 - x**2), sigma=1.0, start=start, end=end, scheme="euler"
        ).prior("x", grid)
    return model


def _observe(process: ps.Diffusion | ps.ODE, grid: ps.Grid, name: str, noise: float) -> None:
    t, y = datasets.observations(name)
    pm.Normal("y", grid.at(process.prior("x", grid), t), noise, observed=y)


def _lorenz_start() -> TensorVariable:
    return pm.Normal.dist(LORENZ_START, 1.0)


class Exact(NamedTuple):
    """The exact posterior mean and sd of a parameter, or of the path at `times`."""

    variable: str
    mean: Array
    sd: Array
    times: Array | None = None


@dataclass(frozen=True)
class Problem:
    """A builder, with what is needed to judge a run on it.

    Attributes
    ----------
    build : callable
        ``build(n)`` returns the model, and ``build()`` the one of the default size.
    horizon : float or None
        The last time of the path, or None if that is n.
    parameters : tuple of str
        The free variables besides the path.
    exact : tuple of Exact
        Posterior moments at the default n.
    bias : float
        If `exact` holds the limit of fine grids: the scheme's error to allow, as a share of the sd.
    """

    build: Callable[..., pm.Model]
    horizon: float | None
    parameters: tuple[str, ...] = ()
    exact: tuple[Exact, ...] = ()
    bias: float = 0.0

    @property
    def name(self) -> str:
        """The name of the builder."""
        return self.build.__name__

    @property
    def n(self) -> int:
        """The default number of cells."""
        return inspect.signature(self.build).parameters["n"].default

    def exact_at(self, n: int) -> tuple[Exact, ...]:
        """Return the exact moments that hold with `n` cells, if any."""
        finer = self.bias > 0 and n % self.n == 0
        return self.exact if n == self.n or finer else ()

    def case(self, n: int | None = None) -> Case:
        """Return our side of the comparison with `n` cells."""
        n, error = n or self.n, partial(moment_error, self)
        return Case(self.name, n, partial(self.build, n), parameters=self.parameters, error=error)


def _exact(variable: str, moments: dict[str, list[float]], times: list[float] | None) -> Exact:
    at = None if times is None else np.array(times)
    return Exact(variable, np.array(moments["mean"]), np.array(moments["sd"]), at)


def _pinned(build: Callable[..., pm.Model], case: str) -> Problem:
    law = datasets.marginals(case)
    return Problem(build, law["T"], exact=(_exact("x", law["continuum"], law["times"]),), bias=0.01)


def _observed(build: Callable[..., pm.Model], horizon: float, *parameters: str) -> Problem:
    answer = datasets.posterior(build.__name__)
    exact = [_exact(name, answer[name], None) for name in parameters]
    return Problem(build, horizon, parameters, (_exact("x", answer["x"], answer["times"]), *exact))


PROBLEMS = {
    problem.name: problem
    for problem in [
        _pinned(bridge, "double_well_0_to_0"),
        _pinned(crossing, "double_well_transition"),
        _observed(observed_well, 10),
        _observed(unknown_noise, 20, "a", "s"),
        _observed(state_noise, 20, "a", "s"),
        Problem(volatility, None, ("a", "s")),
        Problem(
            lorenz_initial,
            2,
            exact=(_exact("x", datasets.posterior("lorenz_initial")["start"], [0.0]),),
        ),
        Problem(lorenz_white, 4),
        Problem(lorenz_forced, 4),
    ]
}
