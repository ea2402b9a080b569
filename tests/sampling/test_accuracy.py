"""The samplers against answers that they did not produce."""

from itertools import pairwise

import arviz as az
import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pymc_pathspace as ps
from benchmarks.measure import moment_error
from benchmarks.problems import PROBLEMS
from tests.moments import LIMIT, assert_moments, run, weighted_moments

STEPS = [ps.PCN, ps.SPDELangevin, ps.PathHMC]


def assert_solves(name, step, draws=1000, **options):
    model = PROBLEMS[name].build()
    posterior = run(model, step(model=model, **options), draws).posterior
    found = {name: array.to_numpy() for name, array in posterior.data_vars.items()}
    assert az.ess(found["x"][:, :, found["x"].shape[2] // 2].reshape(2, draws, -1)[..., 0]) > 100
    assert moment_error(PROBLEMS[name], found) < LIMIT


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "name",
    ["bridge", "crossing", "observed_well", "unknown_noise", "state_noise", "lorenz_initial"],
)
def test_reference_problems(name, step):
    assert_solves(name, step)


@pytest.mark.parametrize("step", STEPS)
def test_the_prior_reference_gives_the_same_law(step):
    assert_solves("bridge", step, reference="prior")


def test_evaluations_for_each_effective_draw_do_not_grow_with_the_grid():
    def cost(n):
        idata = run(PROBLEMS["unknown_noise"].build(n), draws=2000, var_names=["s"])
        return idata.sample_stats["n_steps"].sum() / az.ess(idata)["s"]

    assert cost(16_000) < 1.5 * cost(500)


@pytest.mark.parametrize("step", STEPS)
def test_the_nile_agrees_with_the_kalman_smoother(step):
    data = sm.datasets.nile.load_pandas().data
    kalman = sm.tsa.UnobservedComponents(data["volume"].to_numpy(), "local level")
    kalman.ssm.initialize_known([1000.0], [[500.0**2]])
    smoothed = kalman.smooth([15099.0, 1469.1]).level
    grid = ps.Grid.from_times(data["year"])
    with pm.Model() as model:
        level = ps.BrownianMotion(1469.1**0.5, pm.Normal.dist(1000, 500)).prior("x", grid)
        pm.Normal("y", grid.at(level, data["year"]), 15099.0**0.5, observed=data["volume"])
    draws = run(model, step(model=model)).posterior["x"][:, :, ::9]
    assert_moments(draws, smoothed.smoothed[::9], np.sqrt(smoothed.smoothed_cov[::9]))


T = np.array([0.25, 0.5, 1.5])
GAUSSIAN_PRIORS = {
    "motion": (lambda: ps.BrownianMotion(0.7, 3, drift=-2), 3 - 2 * T, 0.7 * np.sqrt(T)),
    "random start": (
        lambda: ps.BrownianMotion(1, pm.Normal.dist(5, 2)),
        np.full(3, 5),
        np.sqrt(4 + T),
    ),
    "bridge": (lambda: ps.BrownianBridge(2, 1, -3), 1 - 2 * T, 2 * np.sqrt(T * (2 - T) / 2)),
    "stationary": (lambda: ps.OrnsteinUhlenbeck(2, 3, mean=4), np.full(3, 4), np.full(3, 1.5)),
    "integrated": (
        lambda: ps.IntegratedBrownianMotion(2, 1, slope=3),
        1 + 3 * T,
        2 * np.sqrt(T**3 / 3),
    ),
    "matern": (lambda: ps.Matern(2.5, 0.4, 1.5, mean=-7), np.full(3, -7), np.full(3, 1.5)),
}


@pytest.mark.parametrize("name", GAUSSIAN_PRIORS)
def test_without_data_pcn_accepts_everything_and_returns_the_prior(name):
    process, mean, sd = GAUSSIAN_PRIORS[name]
    with pm.Model() as model:
        process().prior("x", ps.Grid(0, 2, 64))
    idata = run(model, ps.PCN(reference="prior", model=model))
    np.testing.assert_allclose(idata.sample_stats["acceptance_rate"], 1, atol=1e-9)
    assert_moments(idata.posterior["x"].sel(time=T), mean, sd)


def vasicek_by_quadrature(rates):
    k, mu, s = np.meshgrid(
        np.linspace(0.002, 0.7, 70), np.linspace(-3, 13, 50), np.linspace(1.35, 2.3, 40)
    )
    log_density = stats.norm.logpdf(k) + stats.norm.logpdf(mu, 5, 2) + stats.norm.logpdf(s, 0, 2)
    decay, sd = np.exp(-k / 4), s * np.sqrt(-np.expm1(-k / 2) / (2 * k))
    for before, after in pairwise(rates):
        log_density -= 0.5 * ((after - mu - decay * (before - mu)) / sd) ** 2 + np.log(sd)
    return weighted_moments(s, np.exp(log_density - log_density.max()))


def test_exact_observations_of_interest_rates_match_quadrature():
    rates = sm.datasets.macrodata.load_pandas().data["tbilrate"].to_numpy()
    times = np.arange(len(rates)) / 4
    with pm.Model() as model:
        k, mu, s = pm.HalfNormal("k", 1), pm.Normal("mu", 5, 2), pm.HalfNormal("s", 2)
        process = ps.Diffusion(lambda x, t: k * (mu - x), s, start=rates[0])
        process.prior("x", ps.Grid.from_times(times, substeps=4), through=(times, rates))
    assert_moments(run(model).posterior["s"], *vasicek_by_quadrature(rates))
