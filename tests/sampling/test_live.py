"""Gains that follow the parameters exactly, as an unknown noise of the data needs."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_pathspace as ps
from pymc_pathspace.numerics.kernel import Kernel
from tests.moments import LIMIT, assert_moments, run, weighted_moments
from tests.sampling.test_references import started

TIMES = np.arange(1.0, 61.0)
WALK = 0.2 * np.cumsum(np.random.default_rng(0).normal(size=len(TIMES)))
LOG_S, LOG_E = np.meshgrid(np.linspace(-3, -0.5, 120), np.linspace(-14, 0, 280))


def exact_weights(y, origin=0.0):
    """On the lattice, for a walk from zero at the origin, plus an offset of sd 1, plus noise."""
    variances, axes = np.linalg.eigh(np.minimum.outer(TIMES, TIMES) - origin)
    variances = np.maximum(variances, 0.0)
    s, e = np.exp(LOG_S), np.exp(LOG_E)
    totals = s[..., None] ** 2 * variances + e[..., None] ** 2
    data, ones = y @ axes, axes.sum(axis=0)
    yy, y1, precision = (np.sum(x / totals, axis=-1) for x in (data**2, data * ones, ones**2))
    misfit = yy - y1**2 / (1 + precision) + np.log1p(precision) + np.log(totals).sum(axis=-1)
    return np.exp(LOG_S + LOG_E - (misfit + s**2 + e**2) / 2)


def walk(positive=False):
    grid = ps.Grid.from_times(TIMES, substeps=3, start=0)
    with pm.Model() as model:
        s, e = pm.HalfNormal("s"), pm.HalfNormal("e")
        if positive:
            growth = ps.Diffusion(lambda x, t: s**2 / 2 * x, lambda x, t: s * x, 1.0, lower=0)
            level = pt.log(grid.at(growth.prior("x", grid), TIMES))
        else:
            level = grid.at(ps.BrownianMotion(s).prior("x", grid), TIMES)
        pm.Normal("y", level + pm.Normal("offset"), e, observed=WALK)
    return model


@pytest.mark.parametrize(
    ("step", "positive"),
    [(ps.PathHMC, False), (ps.SPDELangevin, False), (ps.PCN, False), (ps.PathHMC, True)],
)
def test_a_noise_that_may_be_zero_has_its_exact_posterior(step, positive):
    model, weights = walk(positive), exact_weights(WALK)
    idata = run(model, step(model=model), draws=2000)
    for name, points in (("s", LOG_S), ("e", LOG_E)):
        assert_moments(np.log(idata.posterior[name]), *weighted_moments(points, weights))
    if step is ps.PathHMC:
        assert idata.sample_stats["n_steps"].sum() / az.ess(idata, var_names="e")["e"] < 100


def test_a_datum_on_an_unknown_start_makes_no_funnel_with_it():
    with pm.Model() as model:
        s, e = pm.HalfNormal("s"), pm.HalfNormal("e")
        level = ps.BrownianMotion(s, pm.Normal.dist()).prior("x", ps.Grid.from_times(TIMES))
        pm.Normal("y", level, e, observed=WALK)
    idata, weights = run(model, draws=2000), exact_weights(WALK, TIMES[0])
    for name, points in (("s", LOG_S), ("e", LOG_E)):
        assert_moments(np.log(idata.posterior[name]), *weighted_moments(points, weights))
    assert idata.sample_stats["n_steps"].sum() / az.ess(idata, var_names="e")["e"] < 50
    assert not idata.sample_stats["diverging"].any()


def test_its_evidence_is_the_exact_one():
    model = walk()
    estimate, mcse = ps.log_evidence(run(model), model)
    cell = np.ptp(LOG_S[0, :2]) * np.ptp(LOG_E[:2, 0])
    constants = np.log(2 / np.pi) - len(WALK) * np.log(2 * np.pi) / 2
    assert mcse < 0.02
    assert abs(estimate - np.log(exact_weights(WALK).sum() * cell) - constants) < LIMIT * mcse


PROCESSES = {
    "walk": lambda a, s: ps.BrownianMotion(s, pm.Normal.dist(), drift=a),
    "bridge": lambda a, s: ps.BrownianBridge(s, 0.0, a),
    "mean reverting": lambda a, s: ps.OrnsteinUhlenbeck(a, s),
    "smooth": lambda a, s: ps.Matern(1.5, a, s),
    "pair": lambda a, s: ps.Diffusion(lambda x, t: [x[1], -a * x[0]], [[s, 0], [1, s]], [0, 1]),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_a_gaussian_path_is_integrated_out_at_any_parameters(name):
    grid, rng = ps.Grid(0, 3, 30), np.random.default_rng(1)
    with pm.Model() as model:
        a, s, e = pm.LogNormal("a"), pm.LogNormal("s"), pm.LogNormal("e", 0, 0.5, shape=5)
        seen = PROCESSES[name](a, s).prior("x", grid)[3:28:4].reshape((7, -1)).sum(axis=1)
        effects = rng.normal(size=(7, 10)) @ pm.Normal("effects", shape=10)
        sds = pt.sqrt(e[np.arange(7) % 5] ** 2 + np.linspace(0, 1, 7))
        pm.Normal("y", pm.LogNormal("factor", 0, 0.3) * seen + effects, sds, observed=WALK[:7])
    _, chain = started(model)
    count, frame = chain.target.parameters, chain.kernel.reference.frame
    kernel = Kernel(chain.target, chain._fitter.live([chain.snapshot.copy()], frame.scale), True)
    for w in rng.normal(size=(5, chain.target.size)):
        w[:count] *= 3
        assert kernel.move_to(w)
        np.testing.assert_allclose(kernel.state.force[count:], 0, atol=1e-3)


@pytest.mark.parametrize(
    ("starts", "noise_is_known", "held"), [(3, False, 3), (1, False, 0), (3, True, 0)]
)
def test_only_starts_of_their_own_are_scaled_and_only_by_an_unknown_noise(
    starts, noise_is_known, held
):
    grid = ps.Grid.from_times([1.0] * 3, substeps=3, start=0, groups=range(3))
    with pm.Model() as model:
        start = pm.Normal("start", shape=starts) * np.ones(3)
        x = ps.OrnsteinUhlenbeck(pm.LogNormal("rate"), pm.LogNormal("s"), start=start).prior(
            "x", grid
        )
        noise = 0.1 if noise_is_known else pm.HalfNormal("noise")
        pm.Normal("y", x + pm.Normal("offset"), noise, observed=WALK[:12].reshape(3, 4))
    _, chain = started(model)
    reference = chain._fitter.live([chain.snapshot.copy()], chain.kernel.reference.frame.scale)
    assert len(pinch.means if (pinch := reference.steering.pinch) else []) == held


def test_a_bound_may_pass_the_path_along_which_the_steps_are_linearised():
    with pm.Model() as model:
        lower = pm.Uniform("lower", -3, 0.9)
        decay = ps.Diffusion(lambda x, t: lower - x, lambda x, t: x - lower, 1.0, lower=lower)
        pm.Normal("y", decay.prior("x", ps.Grid(0, 2, 20))[-1], 0.5, observed=0.0)
    _, chain = started(model)
    reference = chain._fitter.live([chain.snapshot.copy()], np.ones(1))
    kernel, position = Kernel(chain.target, reference, True), reference.frame.centre.copy()
    position[0] = 5.0
    assert kernel.move_to(reference.frame.whiten(position))
