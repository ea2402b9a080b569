"""Models beyond one path and Gaussian noise, each with an exact answer."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import pymc_pathspace as ps
from tests.moments import assert_moments, gaussian_posterior, run, weighted_moments

GRID = ps.Grid(0, 1, 32)
BROWNIAN = np.minimum.outer(GRID.times, GRID.times)


def one_observation(likelihood):
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", GRID)
        pm.Potential("y", likelihood(x[-1]))
    return model


def black_box(function):
    return wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.asarray(function(x)))


@pytest.mark.parametrize("end", [None, 2.0])
def test_a_potential_sees_the_path_whose_parameters_pymc_rewrites(end):
    with pm.Model() as model:
        drag = pm.Normal("drag")
        process = ps.Diffusion(lambda x, t: -drag + 0 * x, 1.0, 0.0, end=end)
        x = process.prior("x", GRID)
        pm.Potential("y", -0.5 * ((x[16] - 1.5) / 0.2) ** 2)
    # The drag, and the path at the times 1/2 and 1.
    covariance = np.array([[1, -0.5, -1], [-0.5, 0.75, 1], [-1, 1, 2]])
    design, y = (np.eye(3)[1:2], [1.5]) if end is None else (np.diag([0, 1, 1e6])[1:], [1.5, 2e6])
    mean, sd = gaussian_posterior(np.zeros(3), covariance, design, y, 0.2)
    found = run(model).posterior
    assert_moments(np.stack([found["drag"], found["x"][..., 16]], axis=-1), mean[:2], sd[:2])


@pytest.mark.parametrize(("noise", "mean", "variance"), [(1, 0.5, 0.5), (2, 0.2, 0.8)])
def test_the_prior_counts_once_and_the_acceptance_has_the_right_sign(noise, mean, variance):
    model = one_observation(lambda x: -0.5 * ((x - 1) / noise) ** 2)
    idata = run(model, ps.PCN(reference="prior", model=model))
    assert_moments(idata.posterior["x"][..., -1], mean, variance**0.5)


@pytest.mark.parametrize("step", [ps.PCN, ps.SPDELangevin, ps.PathHMC])
def test_no_draw_enters_a_region_where_the_density_is_nan(step):
    model = one_observation(lambda x: pt.switch(x > 0.5, np.nan, 0.0))
    idata = run(model, step(model=model))
    end, law = idata.posterior["x"][..., -1], stats.truncnorm(-np.inf, 0.5)
    assert (end <= 0.5).all()
    assert idata.sample_stats["n_nonfinite"].sum() > 0
    assert np.isfinite(idata.sample_stats["step_size"]).all()
    assert_moments(end, law.mean(), law.std())


def test_a_path_that_overflows_is_rejected_counted_and_reported():
    with pm.Model() as model:
        x = ps.ODE(lambda x, t: x**2, pm.Normal.dist()).prior("x", GRID)
        pm.Normal("y", x[-1], 1.0, observed=0.0)
    idata = run(model, ps.PCN(reference="prior", model=model))
    # The solution is x0 / (1 - t x0), which has no value at t = 1 if x0 >= 1.
    starts = np.linspace(-7, 0.99, 4000)
    weights = stats.norm.pdf(starts) * stats.norm.pdf(starts / (1 - starts))
    assert_moments(idata.posterior["x_start"], *weighted_moments(starts, weights))
    assert [finding.kind for finding in ps.check(idata)] == ["nonfinite"]


def test_tied_counts_all_count_and_the_path_does_not_sink_in_a_gap():
    times, counts = [1, 0, 0, 1, 0], np.array([14, 5, 9, 11, 7])
    with pm.Model() as model:
        x = ps.BrownianMotion(start=pm.Normal.dist(2, 1)).prior("x", GRID)
        pm.Poisson("y", pt.exp(GRID.at(x, times)), observed=counts)
    ends = np.array(np.meshgrid(*[np.linspace(0, 4, 201)] * 2))
    weights = stats.norm.pdf(ends[0], 2) * stats.norm.pdf(ends[1], ends[0])
    weights *= stats.poisson.pmf(counts[:, None, None], np.exp(ends[times])).prod(axis=0)
    t = GRID.times[::8]
    mean, sd = np.transpose([weighted_moments((1 - s) * ends[0] + s * ends[1], weights) for s in t])
    assert_moments(run(model).posterior["x"][..., ::8], mean, np.sqrt(sd**2 + t * (1 - t)))


def test_pcn_takes_a_black_box_with_a_parameter_and_rejects_its_exceptions(caplog):
    def likelihood(x):
        if x > 2:
            raise ArithmeticError("out of range")
        return -0.5 * (x - 2) ** 2

    with pm.Model() as model:
        shift = pm.Normal("shift", 0, 1)
        total = pm.Deterministic("total", ps.BrownianMotion().prior("x", GRID)[-1] + shift)
        pm.Potential("y", black_box(likelihood)(total))
        with pytest.raises(ValueError, match="ps.PCN"):
            ps.PathHMC()
    with caplog.at_level("INFO", logger="pymc"):
        idata = run(model, ps.PCN(model=model))
    sd = np.sqrt(2 / 3)
    law = stats.truncnorm(-np.inf, (2 - 4 / 3) / sd, 4 / 3, sd)
    assert_moments(idata.posterior["total"], law.mean(), law.std())
    assert "keeps the prior" in caplog.text
    assert "out of range" in caplog.text


def test_pcn_takes_a_black_box_as_a_drift():
    drift = black_box(np.negative)
    with pm.Model() as model:
        ps.Diffusion(lambda x, t: drift(x), 1, 1, scheme="euler").prior("x", ps.Grid(0, 1, 2))
    end = run(model, ps.PCN(model=model), draws=300, tune=50).posterior["x"][..., -1]
    assert_moments(end, 0.25, np.sqrt(0.5 / 4 + 0.5))


def test_a_mean_that_another_step_moves_is_never_stale():
    with pm.Model() as model:
        level = pm.Normal("level", 0, 1)
        x = ps.BrownianMotion(start=level).prior("x", GRID)
        pm.Normal("y", x[-1], 1.0, observed=3.0)
        steps = [ps.PCN([x]), pm.Metropolis([level])]
    idata = run(model, steps, draws=3000, progressbar=True)
    assert_moments(idata.posterior["level"], 1, np.sqrt(2 / 3))
    assert_moments(idata.posterior["x"][..., -1], 2, np.sqrt(2 / 3))


def test_discrete_variables_go_to_pymc():
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.5)
        x = ps.BrownianMotion(drift=2.0 * on).prior("x", GRID)
        pm.Normal("y", x[-1], 1.0, observed=1.5)
    p = 1 / (1 + stats.norm.pdf(1.5, 0, 2**0.5) / stats.norm.pdf(1.5, 2, 2**0.5))
    assert_moments(run(model, draws=3000).posterior["on"] * 1.0, p, np.sqrt(p * (1 - p)))


def test_two_paths_seen_through_their_sum():
    y = np.sin(8 * GRID.times)
    with pm.Model() as model:
        trend = ps.BrownianMotion().prior("trend", GRID)
        rest = ps.OrnsteinUhlenbeck(8.0, 4.0).prior("rest", GRID)
        pm.Normal("y", trend + rest, 0.05, observed=y)
    stationary = np.exp(-8 * np.abs(np.subtract.outer(GRID.times, GRID.times)))
    zero = np.zeros_like(BROWNIAN)
    covariance, design = np.block([[BROWNIAN, zero], [zero, stationary]]), np.tile(np.eye(33), 2)
    mean, sd = gaussian_posterior(np.zeros(66), covariance, design, y, 0.05)
    idata = run(model)
    assert_moments(idata.posterior["trend"][..., 4::7], mean[4:33:7], sd[4:33:7])
    assert idata.sample_stats["n_steps"].mean() < 5


@pytest.mark.parametrize("kind", ["integrals", "increments"])
@pytest.mark.parametrize("hidden", [False, True])
def test_likelihoods_that_join_nodes(kind, hidden):
    edges = np.arange(0, 33, 8)
    design = np.eye(33)[edges[1:]] - np.eye(33)[edges[:-1]]
    if kind == "integrals":
        design = np.array([np.convolve(np.arange(32) // 8 == i, [0.5, 0.5]) / 8 for i in range(4)])
    y = np.array([0.5, -0.3, 0.8, 0.1])
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", GRID)
        pm.Normal("y", design @ (pm.math.clip(x, -99, 99) if hidden else x), 0.01, observed=y)
    mean, sd = gaussian_posterior(np.zeros(33), BROWNIAN, design, y, 0.01)
    idata = run(model)
    assert_moments(idata.posterior["x"][..., 3::5], mean[3::5], sd[3::5])
    assert idata.sample_stats["n_steps"].mean() < 15


@pytest.mark.parametrize(
    ("step", "reference"), [(ps.PathHMC, "fitted"), (ps.PCN, "fitted"), (ps.PCN, "prior")]
)
def test_a_gaussian_prior_that_is_not_one_of_ours(step, reference):
    covariance, y = BROWNIAN[1::4, 1::4] + 0.5, np.linspace(4, 6, 8)
    with pm.Model() as model:
        pm.Normal("y", pm.MvNormal("f", np.full(8, 5.0), covariance), 1.0, observed=y)
    idata = run(model, step(reference=reference, model=model))
    assert_moments(
        idata.posterior["f"], *gaussian_posterior(5 + 0 * y, covariance, np.eye(8), y, 1)
    )


def test_pcn_preserves_such_a_prior_with_its_mean():
    with pm.Model() as model:
        pm.MvNormal("f", np.full(8, 5.0), BROWNIAN[1::4, 1::4] + 0.5)
    idata = run(model, ps.PCN(reference="prior", model=model), draws=50)
    np.testing.assert_allclose(idata.sample_stats["acceptance_rate"], 1, atol=1e-9)


def test_hundreds_of_parameters_beside_a_path():
    rng = np.random.default_rng(0)
    nodes, features = rng.integers(33, size=400), rng.normal(size=(400, 200)) + 0.5
    y = rng.normal(size=400)
    with pm.Model() as model:
        x, beta = ps.BrownianMotion().prior("x", GRID), pm.Normal("beta", 0, 1, shape=200)
        pm.Normal("y", x[nodes] + features @ beta, 0.5, observed=y)
    covariance = np.eye(233)
    covariance[:33, :33] = BROWNIAN
    design = np.hstack([np.eye(33)[nodes], features])
    mean, sd = gaussian_posterior(np.zeros(233), covariance, design, y, 0.5)
    idata = run(model)
    assert_moments(idata.posterior["beta"][..., ::20], mean[33::20], sd[33::20])
    assert_moments(idata.posterior["x"][..., 8::8], mean[8:33:8], sd[8:33:8])
    assert idata.sample_stats["n_steps"].mean() < 8


def test_a_long_partly_observed_chaotic_path_is_found_and_stored():
    grid, start = ps.Grid(0, 50, 10_000), [1.5, -1.5, 25.0]
    with pm.Model() as model:
        rho = pm.LogNormal("rho", np.log(27), 0.1)
        x = ps.Diffusion(ps.lorenz63(rho=rho), 2.0, pm.Normal.dist(start)).prior("x", grid)
        truth = pm.draw(x, random_seed=0, mode="FAST_COMPILE")
        y = truth[20::20, 0] + np.random.default_rng(0).normal(size=500)
        pm.Normal("y", grid.at(x, grid.times[20::20])[:, 0], 1.0, observed=y)
    draws = run(model, draws=30, tune=30).posterior["x"].to_numpy()
    assert np.sqrt(np.mean((draws - truth) ** 2, axis=(2, 3))).max() < 2


@pytest.mark.parametrize("prior", [pm.Flat, lambda name: pm.Normal(name, 0, 1, dtype="float32")])
def test_data_far_outside_a_flat_or_single_precision_prior(prior):
    with pm.Model() as model:
        x = ps.BrownianMotion(start=prior("level")).prior("x", GRID)
        pm.Normal("y", x[-1], 1.0, observed=3000.0)
    exact = (3000, 2**0.5) if prior is pm.Flat else (1000, (2 / 3) ** 0.5)
    assert_moments(run(model).posterior["level"], *exact)


def test_a_model_in_single_precision():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        x = ps.BrownianMotion(start=pm.Normal("level")).prior("x", GRID)
        pm.Normal("y", x[-1], 1.0, observed=3.0)
        assert_moments(run(model).posterior["level"], 1, (2 / 3) ** 0.5)


def test_a_driver_with_hidden_states_shares_the_reference_of_its_path():
    with pm.Model():
        x = ps.ODE(lambda x, t: -x, 0.0, forcing=ps.Matern(1.5, 2.0)).prior("x", GRID)
        pm.Normal("y", x[-1], observed=1.0)
        assert [len(laws) for laws in ps.PathHMC().posterior.laws] == [2]


@pytest.mark.parametrize("approximation", [False, True])
def test_a_pymc_gaussian_process_with_an_unknown_amplitude(approximation):
    t = np.linspace(0, 1, 25)[:, None]
    y = np.sin(6 * t[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=25)
    with pm.Model() as model:
        kernel = pm.LogNormal("eta", 0, 0.5) ** 2 * pm.gp.cov.ExpQuad(1, 0.2)
        gp = (
            pm.gp.HSGP([30], c=3, cov_func=kernel)
            if approximation
            else pm.gp.Latent(cov_func=kernel)
        )
        pm.Normal("y", gp.prior("f", t), 0.3, observed=y)
    etas, unit = np.exp(np.linspace(-3, 3, 200)), np.exp(-0.5 * ((t - t.T) / 0.2) ** 2)
    weights = stats.norm.pdf(np.log(etas), 0, 0.5) * [
        stats.multivariate_normal.pdf(y, cov=eta**2 * unit + 0.09 * np.eye(25)) for eta in etas
    ]
    assert_moments(run(model).posterior["eta"], *weighted_moments(etas, weights))


@pytest.mark.parametrize("process", ["linear", "nonlinear"])
def test_an_unknown_noise_level_mixes_when_the_data_are_precise(process):
    grid, rng = ps.Grid(0, 10, 1000), np.random.default_rng(0)
    changes = 0.7 * 0.2**0.5 * rng.normal(size=50)
    with pm.Model() as model:
        s = pm.LogNormal("s", 0, 0.5)
        # The drift is too weak to matter, but makes the recursion nonlinear.
        weak = ps.Diffusion(lambda x, t: -1e-6 * x**3, s, start=0, scheme="euler")
        x = (ps.BrownianMotion(s) if process == "linear" else weak).prior("x", grid)
        pm.Normal("y", x[20::20], 1e-3, observed=changes.cumsum())
    sigmas = np.exp(np.linspace(-1.5, 1, 500))
    weights = stats.norm.pdf(np.log(sigmas), 0, 0.5)
    weights *= stats.norm.pdf(changes, 0, sigmas[:, None] * 0.2**0.5).prod(axis=1)
    idata = run(model)
    assert_moments(idata.posterior["s"], *weighted_moments(sigmas, weights))
    assert idata.sample_stats["n_steps"].mean() < 10


def test_the_search_finds_smooth_data_from_a_wide_prior_on_their_noise():
    y = np.sin(np.arange(50) / 3)
    with pm.Model() as model:
        a, s, e = pm.LogNormal("a"), pm.HalfNormal("s"), pm.HalfCauchy("e", 5.0)
        x = ps.Diffusion(lambda x, t: a * x * (1 - x**2), s, 0.0).prior("x", ps.Grid(0, 10, 500))
        pm.Normal("y", x[10::10] + pm.Laplace("b", 0, 1), e, observed=y)
    # Noise adds sqrt(6) times its sd to second differences.
    assert run(model, draws=100).posterior["e"].median() < np.diff(y, 2).std()
