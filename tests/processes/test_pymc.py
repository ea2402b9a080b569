"""Paths in the rest of PyMC's workflow."""

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.model_graph import ModelGraph
from scipy import stats

import pymc_pathspace as ps
from tests.probes import INTERPRETED, MODE, Gaussian, assert_same_law, draw, exact_law

DATES = pd.date_range("2024-01-01", periods=6, freq="2D")
GRID = ps.Grid.from_times(DATES, unit="1D")
DATA = np.array([0.3, 1.2, 0.8, -0.4, 0.1, 1.5])
QUIET = {"progressbar": False, "random_seed": 0}
RUN = {"chains": 2, "cores": 1, "compute_convergence_checks": False, **QUIET}


def build(wrap=lambda name, value: value, noise=0.7):
    with pm.Model() as model:
        process = ps.OrnsteinUhlenbeck(0.3, wrap("sigma", 0.8), mean=pm.Normal("mu"))
        pm.Normal("y", process.prior("x", GRID), noise, observed=DATA, dims="time")
    return model, process


def prior(times=GRID.nodes, sigma=0.8, mean_variance=1):
    cov = sigma**2 / 0.6 * np.exp(-0.3 * np.abs(np.subtract.outer(times, times)))
    return Gaussian(np.zeros(len(times)), cov + mean_variance)


def posterior(**options):
    return prior(**options).given(np.arange(6), DATA, noise=0.7)[0]


def assert_chains_follow(draws, law):
    errors = draws - law.mean
    for found, expected in [(errors, 0), (errors**2, np.diag(law.cov))]:
        error = az.mcse(found.to_dataset(name="f"))["f"]
        assert np.all(np.abs(found.mean(("chain", "draw")) - expected) < 4 * error)


@pytest.fixture(scope="module")
def fitted():
    model, _ = build()
    return model, ps.sample(500, model=model, **RUN)


@pytest.mark.parametrize("sampler", ["ours", "pymc", "nutpie"])
def test_every_sampler_gives_the_exact_posterior_after_a_conditional(sampler):
    model, process = build()
    with model:
        new = process.conditional("new", DATES[[1, -1]] + pd.Timedelta("1D"))
        pm.Normal("y_new", new, 0.7, dims="new_time")
        idata = (
            ps.sample(600, **RUN)
            if sampler == "ours"
            else pm.sample(600, tune=400, nuts_sampler=sampler, **RUN)
        )
    exact = posterior(times=np.append(GRID.nodes, [3, 11]))
    assert_chains_follow(idata.posterior["x"], exact.take(np.arange(6)))
    assert_chains_follow(idata.posterior["new"], exact.take([6, 7]))


def test_forecast_and_posterior_predictive(fitted):
    model, process = build()
    with model:
        process.conditional("new", DATES[-1] + pd.Timedelta("1D"))
        found = pm.sample_posterior_predictive(fitted[1], var_names=["new", "y"], **QUIET)
    exact = posterior(times=np.append(GRID.nodes, 11))
    assert_chains_follow(found.posterior_predictive["new"], exact.take([6]))
    noisy = posterior()._replace(cov=posterior().cov + 0.7**2 * np.eye(6))
    assert_chains_follow(found.posterior_predictive["y"], noisy)


def test_prior_predictive():
    found = pm.sample_prior_predictive(800, model=build()[0], random_seed=0, **INTERPRETED)
    assert_chains_follow(found.prior["x"], prior())


def test_log_densities_and_loo():
    # The importance ratios have a finite variance only if one observation says little.
    model, _ = build(noise=2.5)
    idata = ps.sample(500, model=model, **RUN)
    pm.compute_log_likelihood(idata, model=model, progressbar=False, **INTERPRETED)
    pm.stats.compute_log_prior(idata, model=model, progressbar=False, **INTERPRETED)
    x, mu = idata.posterior["x"], idata.posterior["mu"]
    np.testing.assert_allclose(idata.log_likelihood["y"], stats.norm(x, 2.5).logpdf(DATA))
    np.testing.assert_allclose(idata.log_prior["x"], prior(mean_variance=0).logpdf(x - mu))
    evidences = [
        prior().given(which, DATA[which], noise=2.5)[1]
        for which in (np.delete(np.arange(6), i) for i in ([], *range(6)))
    ]
    ratios = np.exp(-idata.log_likelihood["y"])
    relative = az.mcse(ratios.to_dataset(name="r"))["r"] / ratios.mean(("chain", "draw"))
    exact = np.subtract(evidences[0], evidences[1:])
    assert np.all(np.abs(az.loo(idata, pointwise=True).elpd_i - exact) < 4 * relative)


def test_netcdf_keeps_the_dates(fitted, tmp_path):
    fitted[1].to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as saved:
        np.testing.assert_array_equal(saved.posterior["x"], fitted[1].posterior["x"])
        np.testing.assert_array_equal(saved.posterior["time"], DATES)


@pytest.mark.parametrize(
    "transform",
    [pm.Model.copy, freeze_dims_and_data, lambda m: cloudpickle.loads(cloudpickle.dumps(m))],
)
def test_copies_have_the_same_law(transform):
    model, process = build(pm.Data)
    with model:
        process.conditional("new", DATES[-1] + pd.Timedelta("1D"))
    copy = transform(model)
    assert_same_law(exact_law(copy, copy["x"])[0], posterior())


def test_set_data_and_do():
    model, _ = build(pm.Data)
    pm.set_data({"sigma": 2.0}, model=model)
    assert_same_law(exact_law(model, model["x"])[0], posterior(sigma=2))
    changed = pm.do(model, {"mu": 0, "sigma": 3})
    assert_same_law(exact_law(changed, changed["x"])[0], posterior(sigma=3, mean_variance=0))
    np.testing.assert_array_equal(draw(pm.do(model, {"x": DATA})["x"]), DATA)


@pytest.mark.parametrize("start", [lambda seen: seen[0], lambda seen: pm.Normal.dist()])
def test_set_data_moves_the_pins(start):
    with pm.Model() as model:
        seen = pm.Data("seen", [0.5, 1.0])
        x = ps.BrownianMotion(1, start(seen)).prior("x", GRID, through=(DATES[[0, -1]], seen))
        pm.set_data({"seen": [2.0, -3.0]})
    np.testing.assert_allclose(exact_law(model, x)[0].mean, np.linspace(2, -3, 6), atol=1e-12)


def test_set_data_cannot_part_a_pin_from_the_start():
    with pm.Model():
        x = ps.BrownianMotion().prior("x", GRID, through=(DATES[:1], pm.Data("seen", [0.0])))
        pm.set_data({"seen": [2.0]})
    with pytest.raises(ValueError, match="now differ"):
        draw(x)


def test_an_observed_path_informs_its_parameters():
    model = pm.observe(build()[0], {"x": DATA})
    precision = np.linalg.inv(prior(mean_variance=0).cov).sum(axis=0)
    variance = 1 / (1 + precision.sum())
    expected = Gaussian(np.array([variance * precision @ DATA]), np.array([[variance]]))
    assert_same_law(exact_law(model, model["mu"])[0], expected)


def test_an_observed_path_needs_its_unknown_start_observed_too():
    with pm.Model() as model:
        ps.BrownianMotion(start=pm.Normal.dist(pm.Normal("mu"), 1)).prior("x", GRID)
    with pytest.raises(ValueError, match=r"its start depends on \['x_start'\]"):
        pm.observe(model, {"x": DATA}).logp()
    both = pm.observe(model, {"x": DATA, "x_start": DATA[0]})
    assert_same_law(exact_law(both, both["mu"])[0], Gaussian(DATA[:1] / 2, np.array([[0.5]])))


def forced():
    ps.ODE(lambda x, t: 0 * x, 0.0, forcing=ps.Matern(1.5, 2.0)).prior("x", GRID)
    return "x_forcing"


def driven():
    v = ps.ODE(lambda x, t: -x, pm.Normal("level")).prior("v", GRID)
    ps.ODE(lambda x, t: GRID.at(v, t), 0.0).prior("x", GRID)
    return "v"


def driven_by_a_constant():
    v = ps.ODE(lambda x, t: -x, 1.0).prior("v", GRID)
    ps.ODE(lambda x, t: GRID.at(v, t), 0.0).prior("x", GRID)
    return "v"


@pytest.mark.parametrize("declare", [forced, driven, driven_by_a_constant])
def test_do_reaches_a_drift_through_a_deterministic_path(declare):
    with pm.Model() as model:
        name = declare()
    np.testing.assert_allclose(draw(pm.do(model, {name: np.full(6, 5.0)})["x"]), 5 * GRID.nodes)


def through_a_matern():
    process = ps.Matern(1.5, 2.0)
    process.prior("u", GRID)
    return process


def through_a_deterministic():
    u = pm.Deterministic("u", pm.math.exp(ps.BrownianMotion().prior("v", GRID)))
    process = ps.ODE(lambda x, t: GRID.at(u, t), 0.0)
    process.prior("x", GRID)
    return process


@pytest.mark.parametrize("declare", [through_a_matern, through_a_deterministic])
def test_a_forecast_refuses_a_deterministic_that_do_has_set(declare):
    with pm.Model() as model:
        declare().conditional("later", DATES[-1:] + pd.Timedelta("1D"))
    assert np.isfinite(draw(model.copy()["later"])).all()
    with pytest.raises(ValueError, match="continues 'u' from its definition"):
        draw(pm.do(model, {"u": DATA})["later"])


def test_a_drift_follows_a_table_of_a_new_length():
    with pm.Model():
        times, rates = pm.Data("times", [0.0, 10.0]), pm.Data("rates", [0.0, 1.0])
        process = ps.ODE(lambda x, t: pt.interp(t, times, rates), 0.0)
        x = process.prior("x", GRID)
        pm.set_data({"times": [0.0, 4.0, 10.0, 13.0], "rates": [0.0, 2.0, 0.0, 4.0]})
        later = process.conditional("later", DATES[-1:] + pd.Timedelta("3D"))
    assert (draw(x)[-1], draw(later)[0]) == pytest.approx((10, 16))


def test_a_length_that_is_compiled_into_a_drift_cannot_change():
    with pm.Model():
        doses = pm.Data("doses", [1.0, 2.0])
        x = ps.ODE(lambda x, t: x / doses.shape[0], 1.0).prior("x", GRID)
        pm.set_data({"doses": [1.0, 2.0, 3.0]})
    with pytest.raises(ValueError, match="length has changed"):
        draw(x)


def test_initvals_for_a_path():
    model, _ = build()
    point = pm.initial_point.make_initial_point_fn(model=model, overrides={"x": DATA, "mu": 3})(0)
    path = model.compile_fn(model.replace_rvs_by_values([model["x"]]), mode=MODE)(point)
    np.testing.assert_allclose(path[0], DATA)


def test_nested_models_keep_their_paths_apart():
    with pm.Model() as model:
        for name, order, size in [("a", 1.5, 2), ("b", 2.5, 3)]:
            with pm.Model(name):
                process = ps.ODE(
                    lambda x, t: -x, pm.Normal.dist(shape=size), forcing=ps.Matern(order, 1)
                )
                process.prior("x", GRID)
                process.conditional("new", DATES[:size] + pd.Timedelta("9D"))
    found = pm.sample_prior_predictive(1, model=model, random_seed=0, **INTERPRETED).prior
    assert found["a::x"].shape[2:] == found["a::x_forcing"].shape[2:] == (6, 2)
    assert found["b::new"].shape[2:] == (3, 3)


def test_graph_and_text_show_the_path_and_no_internals():
    model, _ = build(pm.Data)
    parents = ModelGraph(model).make_compute_graph()
    assert parents["x"] == {"mu", "sigma"} and parents["y"] == {"x"}
    assert "x ~ OrnsteinUhlenbeck" in model.str_repr()
    assert r"\operatorname{OrnsteinUhlenbeck}" in model.str_repr("latex")
    assert "Solve" not in model.str_repr()
