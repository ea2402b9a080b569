"""What users do with a result once the model has a forecast in it."""

import numpy as np
import pymc as pm
import pytest

import pymc_pathspace as ps
from tests.moments import run

GRID = ps.Grid(0, 1, 3)


@pytest.fixture(scope="module")
def fitted():
    process = ps.BrownianMotion()
    with pm.Model() as model:
        pm.Normal("y", process.prior("x", GRID)[-1], 1.0, observed=1.0)
        idata = run(model, chains=4, draws=300)
        process.conditional("later", [2, 3])
    return process, model, idata


def test_the_evidence_ignores_the_forecast(fitted):
    _, model, idata = fitted
    estimate, mcse = ps.log_evidence(idata, model)
    assert estimate == pytest.approx(-0.25 - np.log(4 * np.pi) / 2, abs=4 * mcse + 1e-6)


def test_a_second_forecast_needs_another_name(fitted):
    process, model, _ = fitted
    with model, pytest.raises(ValueError, match="already has a variable 'later'"):
        process.conditional("later", [2, 3, 4])


def test_the_forecast_is_drawn_over_the_fit(fitted):
    _, model, idata = fitted
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 0}
    forecast = pm.sample_posterior_predictive(idata, model, var_names=["later"], **options)
    plot = ps.plot_path(idata, "x", backend="matplotlib")
    ps.plot_path(forecast, "later", group="posterior_predictive", plot_collection=plot)
    assert plot.get_target("x", {}).dataLim.intervalx.tolist() == [0, 3]
    assert plot.get_target("x", {}).get_xlabel() == "time"


def test_the_grid_reads_draws_by_their_dims_with_as_many_chains_as_nodes(fitted):
    x = fitted[2].posterior["x"]
    found = GRID.at(x, [1, 0, 1])
    assert found.dims == ("chain", "draw", "row")
    np.testing.assert_array_equal(found, x[..., [3, 0, 3]])


def predicted(fitted, times):
    process, model, idata = fitted
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 0}
    with model.copy():
        process.conditional("new", times)
        return pm.sample_posterior_predictive(
            idata.isel(draw=slice(5)), var_names=["new"], **options
        )


def test_a_forecast_in_any_order_is_drawn_in_time_order(fitted):
    forecast = predicted(fitted, [3, 1.5, 4, 2])
    shown = {"group": "posterior_predictive", "coords": {"new_time": slice(1, 3.5)}}
    plot = ps.plot_path(forecast, "new", backend="matplotlib", draws=0, **shown)
    times, values = plot.get_target("new", {}).lines[0].get_data()
    assert list(times) == [1.5, 2, 3]
    mean = forecast.posterior_predictive["new"].mean(["chain", "draw"])
    np.testing.assert_allclose(values, mean[[1, 3, 0]])


def test_a_dim_cannot_label_a_forecast_with_other_times(fitted):
    process, model, _ = fitted
    with model.copy():
        process.conditional("same", [2, 3], dims="later_time")
        with pytest.raises(ValueError, match="labelled with other times"):
            process.conditional("other", [2, 4], dims="later_time")


def test_a_forecast_in_a_copy_leaves_the_model_fit_for_its_result(fitted):
    process = ps.BrownianMotion()
    with pm.Model() as model:
        pm.Normal("y", process.prior("x", GRID)[-1], 1.0, observed=1.0)
    idata = fitted[2].isel(draw=slice(5))
    predicted((process, model, idata), [2])
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    assert "y" in pm.compute_log_likelihood(idata, model=model, **options).log_likelihood
