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


def test_the_grid_reads_draws_by_their_dims_with_as_many_chains_as_nodes(fitted):
    x = fitted[2].posterior["x"]
    found = GRID.at(x, [1, 0, 1])
    assert found.dims == ("chain", "draw", "row")
    np.testing.assert_array_equal(found, x[..., [3, 0, 3]])
