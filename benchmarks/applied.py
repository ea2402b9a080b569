"""Models that PyMC has its own tools for: a Matern process, and a diffusion with gaps."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from statsmodels.datasets import macrodata

import pymc_pathspace as ps
from benchmarks import forms
from benchmarks.case import OURS, Case
from benchmarks.comparison import Options, progress
from benchmarks.datasets import Array
from benchmarks.measure import MAX_ERROR, disagreement, monitored
from benchmarks.runners import run_pathspace
from benchmarks.samplers import nutpie_nuts

BASES = (32, 48, 64, 96, 128, 192, 256, 384, 512)
BASIS_BIAS = 0.1
"""The error of a mean or sd that a basis may have, beyond Monte Carlo's, as a share of the sd."""


def matern_counts(rng: np.random.Generator, n: int = 1999, basis: int = BASES[-1]) -> Case:
    """Return Matern 3/2 with counts at n + 1 irregular times, against an `HSGP` of `basis`."""
    t, span, length = np.sort(rng.uniform(0, 100, n + 1)), 100.0, 5.0
    distance = np.sqrt(3) * abs(t[:, None] - t) / length
    covariance = (1 + distance) * np.exp(-distance) + 1e-9 * np.eye(n + 1)
    y = rng.poisson(np.exp(1 + np.linalg.cholesky(covariance) @ rng.standard_normal(n + 1)))
    # The rule of Riutort-Mayol and others (2023) for the margin around the data.
    margin = max(1.2, 4.5 * length / (span / 2))

    def build(form: str) -> pm.Model:
        with pm.Model() as model:
            ls, eta = pm.LogNormal("ls", np.log(length), 0.5), pm.LogNormal("eta", 0, 0.5)
            mean = pm.Normal("mean", 1, 1)
            if form == OURS:
                x = ps.Matern(1.5, ls, eta, mean).prior("x", ps.Grid.from_times(t))
            else:
                kernel = eta**2 * pm.gp.cov.Matern32(1, ls)
                gp = pm.gp.HSGP([basis], c=margin, parametrization=form, cov_func=kernel)
                x = pm.Deterministic("x", mean + gp.prior("f", t[:, None]))
            pm.Poisson("y", pt.exp(x), observed=y)
        return model

    peers = {f"HSGP {basis} {form}": partial(build, form) for form in ("noncentered", "centered")}
    parameters = ("ls", "eta", "mean")
    return Case("matern_counts", n, partial(build, OURS), peers, parameters, low_rank=tuple(peers))


def matern_at_equal_accuracy(options: Options, n: int = 1999) -> Case:
    """Return `matern_counts` with the smallest basis that is not shown to miss our posterior.

    A run too short to judge ends the search, so that the cap can only favour the peer.
    """
    case = matern_counts(options.rng(), n)
    if not options.lineup.samplers:
        return case
    exact = monitored(case, next(run_pathspace(case, [0], draws=2000)).draws)
    for basis in BASES:
        case = matern_counts(options.rng(), n, basis)
        _, run = next(
            nutpie_nuts.run(replace(case, low_rank=()), next(iter(case.peers)), [0], options.cap)
        )
        gap = disagreement(monitored(case, run.draws), exact, BASIS_BIAS) if run.draws else np.nan
        progress(f"{case.name}, {basis} basis functions: {gap:.1f} standard errors too far")
        if not gap > MAX_ERROR:
            return case
    raise RuntimeError(f"No basis of up to {BASES[-1]} functions matches the exact posterior.")


def tbill(substeps: int = 16) -> Case:
    """Return Vasicek's model through the quarterly T-bill rates, by Euler's scheme."""
    rates = macrodata.load_pandas().data["tbilrate"].to_numpy()
    t, h = np.arange(rates.size) / 4, 0.25 / substeps

    def build(form: str) -> pm.Model:
        with pm.Model() as model:
            k, mu, s = pm.HalfNormal("k", 1), pm.Normal("mu", 5, 2), pm.HalfNormal("s", 2)
            if form == OURS:
                vasicek = ps.Diffusion(lambda x, t: k * (mu - x), s, rates[0], scheme="euler")
                vasicek.prior("x", ps.Grid.from_times(t, substeps), through=(t, rates))
            else:
                _imputed(form, rates, substeps, h, (k, mu, s))
        return model

    peers = {form: partial(build, form) for form in ("EulerMaruyama", "bridges")}
    n = substeps * (rates.size - 1)
    return Case("tbill", n, partial(build, OURS), peers, ("k", "mu", "s"), pinned_every=substeps)


def _imputed(form: str, rates: Array, substeps: int, h: float, parameters: tuple[Any, ...]) -> None:
    """Fill the gaps with free states, or with Brownian bridges that scale with the noise."""
    k, mu, s = parameters
    chords = np.linspace(rates[:-1], rates[1:], substeps + 1, axis=1)[:, 1:-1]
    if form == "bridges":
        inner = chords + s * forms.bridges(chords.shape, h)
    else:
        inner = pm.Flat("states", shape=chords.shape, initval=chords)
    quarters = pt.concatenate([inner, rates[1:, None]], axis=1)
    x = pm.Deterministic("x", forms.prepend(rates[0], quarters.ravel()))
    if form == "bridges":
        pm.Normal("changes", 0, s * np.sqrt(h * substeps), observed=np.diff(rates))
        pm.Potential("weight", forms.log_euler_weight(x, lambda x: k * (mu - x), s, h))
    else:
        law = pm.EulerMaruyama.dist(
            h,
            lambda x, k, mu, s: (k * (mu - x), s),
            parameters,
            init_dist=pm.Normal.dist(rates[0]),
            steps=substeps * (rates.size - 1),
        )
        pm.Potential("weight", pm.logp(law, x))
