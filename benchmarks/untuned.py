"""Inputs that the samplers were not tuned to, simulated afresh in each run.

Each model is written once, and a `Sketch` draws its paths with this library or in one of the
peers' forms, so that every side has the same law.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor.tensor import TensorVariable

import pymc_pathspace as ps
from benchmarks import forms
from benchmarks.case import OURS, Case
from benchmarks.datasets import Array

FORMS = ("bridges", "centred", "brownian", "noise")
DEPTH, NOISE, START = 1.5, 0.8, 1.0


class Sketch(NamedTuple):
    """A double well, dX = aX(1 - X^2) dt + s dW from 1, on `n` cells of width `h`."""

    n: int
    h: float

    @property
    def grid(self) -> ps.Grid:
        """The cells, for this library."""
        return ps.Grid(0, self.n * self.h, self.n)

    def rows(self, count: int) -> Array:
        """Return `count` evenly spaced nodes, of which the last is the end."""
        if self.n % count:
            raise ValueError(f"n must be a multiple of the {count} observations.")
        return np.arange(1, count + 1) * (self.n // count)

    def simulate(self, rng: Generator, a: Any = DEPTH, push: Array | None = None) -> Array:
        """Return a true path, with a column for each `a`; `push` is added to the drift."""
        x = np.full((self.n + 1, *np.shape(a)), START)
        for k in range(self.n):
            drift = _well(a, x[k]) + (0 if push is None else push[k])
            x[k + 1] = rng.normal(x[k] + self.h * drift, NOISE * np.sqrt(self.h))
        return x

    def guide(self, rows: Array, values: Array, every: int = 1) -> tuple[Array, int]:
        """Return rough values at every node but the first, and the cells in `every` gaps."""
        guess = np.apply_along_axis(partial(np.interp, np.arange(1, self.n + 1), rows), 0, values)
        return guess, every * self.n // rows.size

    def path(
        self, form: str, guide: tuple[Array, int], name: str = "x", push: Any = None
    ) -> TensorVariable:
        """Add a path and its parameters to the model; `push` is a path added to the drift."""
        a, s = _parameters(name)
        if form != OURS:
            with pm.Model(f"{name}_{form}"):
                drift = partial(_well, a) if push is None else lambda x: _well(a, x) + push[:-1]
                x = forms.diffusion(form, drift, s, START, self.h, *guide)
            return pm.Deterministic(name, x)
        grid = self.grid

        def pushed(x: Any, t: Any) -> Any:
            return _well(a, x) if push is None else _well(a, x) + grid.at(push, t)

        return ps.Diffusion(pushed, s, START, scheme="euler").prior(name, grid)

    def case(
        self, name: str, declare: Callable[[str], Any], *parameters: str, tried: Any = FORMS
    ) -> Case:
        """Return the case whose variables ``declare(form)`` adds to a model."""

        def build(form: str) -> pm.Model:
            with pm.Model() as model:
                declare(form)
            return model

        peers = {form: partial(build, form) for form in tried}
        slow = tuple(form for form in tried if form.startswith("noise"))
        ours = partial(build, OURS)
        return Case(name, self.n, ours, peers, parameters or ("x_a", "x_s"), slow=slow)


def counts(rng: Generator, n: int = 2000) -> Case:
    """Return 200 Poisson counts with the log rate 1 + X."""
    well = Sketch(n, 20 / n)
    rows = well.rows(200)
    y = rng.poisson(np.exp(1 + well.simulate(rng)[rows]))
    guide = well.guide(rows, np.log(y + 0.5) - 1, every=4)
    return well.case(
        "counts", lambda form: pm.Poisson("y", pt.exp(1 + well.path(form, guide)[rows]), observed=y)
    )


def heavy_tails(rng: Generator, n: int = 2000) -> Case:
    """Return 200 observations with Student's errors of 3 degrees of freedom."""
    well = Sketch(n, 20 / n)
    rows = well.rows(200)
    y = well.simulate(rng)[rows] + 0.1 * rng.standard_t(3, rows.size)

    def declare(form: str) -> None:
        x = well.path(form, well.guide(rows, y))
        pm.StudentT("y", nu=3, mu=x[rows], sigma=0.1, observed=y)

    return well.case("heavy_tails", declare)


def every_node(rng: Generator, n: int = 1000) -> Case:
    """Return a coarse grid with data at every node, which is NUTS's best ground."""
    return _gaussian("every_node", rng, Sketch(n, 0.05), n, 0.2)


def precise(rng: Generator, n: int = 2000) -> Case:
    """Return 100 observations with an sd of 0.0001."""
    return _gaussian("precise", rng, Sketch(n, 20 / n), 100, 1e-4)


def long_horizon(rng: Generator, n: int = 10_000) -> Case:
    """Return hundreds of relaxation times, with data at every tenth node."""
    return _gaussian("long_horizon", rng, Sketch(n, 0.05), n // 10, 0.2)


def small(rng: Generator, n: int = 64) -> Case:
    """Return 16 observations on a grid so small that each draw's overhead shows."""
    return replace(_gaussian("small", rng, Sketch(n, 4 / n), 16, 0.2), low_rank=FORMS)


def integrals(rng: Generator, n: int = 2000) -> Case:
    """Return noisy means of the path over 50 intervals."""
    well = Sketch(n, 20 / n)
    ends = well.rows(50)
    cells = ends[0]

    def means(x: Any) -> Any:
        return (x[:-1] + x[1:]).reshape((ends.size, cells)).sum(axis=1) / (2 * cells)

    y = rng.normal(means(well.simulate(rng)), 0.1)

    def declare(form: str) -> None:
        x, grid = well.path(form, well.guide(ends - cells / 2, y)), well.grid
        if form == OURS:
            between = grid.times[ends - cells], grid.times[ends]
            seen = grid.integral(lambda x: x, x, between=between) / (cells * well.h)
        else:
            seen = means(x)
        pm.Normal("y", seen, 0.1, observed=y)

    return well.case("integrals", declare)


def coupled(rng: Generator, n: int = 2000) -> Case:
    """Return a path seen 100 times, whose drift holds a second path seen 20 times."""
    well = Sketch(n, 20 / n)
    often, seldom, driver = well.rows(100), well.rows(20), well.simulate(rng)
    y, w = rng.normal(well.simulate(rng, push=driver)[often], 0.1), rng.normal(driver[seldom], 0.3)

    def declare(form: str) -> None:
        first, _, second = form.partition(" then ")
        v = well.path(first, well.guide(seldom, w), "v")
        x = well.path(second or first, well.guide(often, y), push=v)
        pm.Normal("w", v[seldom], 0.3, observed=w)
        pm.Normal("y", x[often], 0.1, observed=y)

    tried = ("bridges", "centred", "brownian", "noise then brownian", "noise then centred")
    case = well.case("coupled", declare, "x_a", "x_s", "v_a", "v_s", tried=tried)
    return replace(case, paths=("x", "v"))


def groups(rng: Generator, n: int = 100) -> Case:
    """Return 50 subjects, each with its own depth and 10 observations, and a shared noise."""
    well, size = Sketch(n, 4 / n), 50
    rows = well.rows(10)
    y = rng.normal(well.simulate(rng, rng.lognormal(np.log(DEPTH), 0.3, size))[rows], 0.2)

    def declare(form: str) -> None:
        centre, spread = pm.Normal("centre", 0.5, 0.5), pm.HalfNormal("spread", 0.5)
        a = pt.exp(centre + spread * pm.Normal("offsets", shape=size))
        s = pm.LogNormal("s", 0, 0.5)
        if form == OURS:
            times, labels = np.repeat(well.grid.times[1:], size), np.tile(np.arange(size), n)
            panel = ps.Grid.from_times(times, start=0, groups=labels)
            process = ps.Diffusion(lambda x, t: _well(a, x), s, START, scheme="euler")
            x = process.prior("panel", panel).T
        else:
            start = np.full(size, START)
            x = forms.diffusion(form, partial(_well, a), s, start, well.h, *well.guide(rows, y))
        pm.Normal("y", pm.Deterministic("x", x)[rows], 0.2, observed=y)

    return well.case("groups", declare, "centre", "spread", "offsets", "s")


def many_parameters(rng: Generator, n: int = 2000) -> Case:
    """Return 30 parameters: the path's two, and 28 effects of covariates on 200 observations."""
    well = Sketch(n, 20 / n)
    rows, covariates = well.rows(200), rng.standard_normal((200, 28))
    y = rng.normal(well.simulate(rng)[rows] + covariates @ rng.normal(0, 0.3, 28), 0.1)
    guide = well.guide(rows, y - covariates @ np.linalg.lstsq(covariates, y)[0])

    def declare(form: str) -> None:
        effects = pt.dot(covariates, pm.Normal("beta", 0, 0.3, shape=28))
        pm.Normal("y", well.path(form, guide)[rows] + effects, 0.1, observed=y)

    return well.case("many_parameters", declare, "x_a", "x_s", "beta")


def faint_noise(rng: Generator, n: int = 2000) -> Case:
    """Return 200 observations whose unknown sd is so small that it may be zero.

    In the form "residuals", the variables at the observed nodes are the scaled errors.
    """
    well = Sketch(n, 20 / n)
    rows = well.rows(200)
    y = rng.normal(well.simulate(rng)[rows], 0.05)

    def declare(form: str) -> None:
        noise = pm.HalfNormal("noise", 0.5)
        if form != "residuals":
            pm.Normal("y", well.path(form, well.guide(rows, y))[rows], noise, observed=y)
            return
        (a, s), gap = _parameters("x"), n // rows.size
        knots = forms.prepend(START, y + noise * pm.Normal("errors", shape=rows.size))
        x = pm.Deterministic(
            "x", forms.joined(knots, s * forms.bridges((rows.size, gap - 1), well.h))
        )
        pm.Potential(
            "knots", forms.log_transitions(knots, lambda x: (x, s * np.sqrt(well.h * gap)))
        )
        pm.Potential("drift", forms.log_euler_weight(x, partial(_well, a), s, well.h))

    return well.case("faint_noise", declare, "x_a", "x_s", "noise", tried=("residuals", *FORMS))


def _parameters(name: str) -> tuple[TensorVariable, TensorVariable]:
    return pm.LogNormal(f"{name}_a", 0.5, 0.5), pm.LogNormal(f"{name}_s", 0, 0.5)


def _gaussian(name: str, rng: Generator, well: Sketch, count: int, sd: float) -> Case:
    rows = well.rows(count)
    y = rng.normal(well.simulate(rng)[rows], sd)
    guide = well.guide(rows, y)
    return well.case(
        name, lambda form: pm.Normal("y", well.path(form, guide)[rows], sd, observed=y)
    )


def _well(a: Any, x: Any) -> Any:
    return a * x * (1 - x**2)


UNTUNED = {
    make.__name__: make
    for make in (
        *(counts, heavy_tails, every_node, precise, faint_noise, long_horizon),
        *(integrals, coupled, groups, many_parameters, small),
    )
}
