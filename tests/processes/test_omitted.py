"""Forecasts from a result that `var_names` has thinned."""

import numpy as np
import pymc as pm
import pytest

import pymc_pathspace as ps
from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.sampling.sample import recorded_variables
from tests.moments import run

GRID = ps.Grid(0, 1, 3)
QUIET = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 0}


def drifting():
    """The data put the drift near 5, far from its prior mean."""
    with pm.Model() as model:
        process = ps.BrownianMotion(0.1, drift=pm.Normal("mu", 0, 10))
        x = process.prior("x", GRID)
        pm.Normal("y", pm.Deterministic("last", x[-1]), 0.1, observed=5.0)
    return process, model


def predict(idata, names, options=QUIET):
    found = pm.sample_posterior_predictive(idata, var_names=names, progressbar=False, **options)
    return found.posterior_predictive


def test_a_path_brings_the_parameters_of_its_forecast():
    process, model = drifting()
    idata = run(model, draws=50, var_names=["x"])
    with model:
        process.conditional("later", [2])
        np.testing.assert_allclose(predict(idata, ["later"])["later"], 10, atol=1.5)


@pytest.mark.parametrize("copied", [False, True])
def test_a_path_brings_its_drivers_and_nothing_else(copied):
    with pm.Model() as model:
        v = ps.Matern(1.5, pm.HalfNormal("ls")).prior("v", GRID)
        forcing = ps.Matern(1.5, 1)
        x = ps.ODE(lambda x, t: GRID.at(v, t), pm.Normal.dist(), forcing).prior("x", GRID)
        ps.BrownianMotion(pm.HalfNormal("other")).prior("z", GRID)
        pm.Deterministic("last", x[-1])
    model = model.copy() if copied else model
    kept = {variable.name for variable in recorded_variables(model, ["x"])}
    assert kept == {"ls", "v", "v_state", "x", "x_start", "x_forcing", "x_forcing_state"}
    assert [variable.name for variable in recorded_variables(model, ["last"])] == ["last"]


@pytest.mark.parametrize(
    ("kept", "asked", "options"),
    [
        (["last"], ["later"], QUIET),
        (["mu"], ["later", "x"], QUIET),
        (["mu"], ["later"], {}),
    ],
)
def test_a_forecast_without_its_path_is_an_error(kept, asked, options):
    process, model = drifting()
    idata = run(model, draws=5, var_names=kept)
    with model.copy():
        process.conditional("later", [2])
        with pytest.raises(ValueError, match=r"'later' would draw \[.*'x'\] from the prior"):
            predict(idata, asked, options)


def test_a_forecast_of_data_without_their_noise_level_is_an_error():
    process, model = drifting()
    with model:
        noise = pm.HalfNormal("noise")
        idata = pm.sample_prior_predictive(2, **QUIET).prior.to_dataset()[["mu", "x"]]
        recorded_variables(model, ["x"])
        pm.Normal("y_later", process.conditional("later", [2]), noise)
        assert "later" in predict(idata, ["later"])
        with pytest.raises(ValueError, match=r"would draw \['noise'\]"):
            predict(idata, ["y_later"])


def test_a_thinned_result_leaves_other_draws_alone():
    process, model = drifting()
    whole = run(model, draws=5)
    run(model, draws=5, var_names=["last"])
    with model:
        pm.Normal("y_later", process.conditional("later", [2, 3]), 0.1, dims="later_time")
        assert predict(whole, ["later"])["later"].min() > 8
        assert "later" in pm.sample_prior_predictive(2, **QUIET).prior
    assert shape_of(model["y_later"]) == (2,)


def test_the_refusal_outlasts_a_later_run_and_spares_the_forecasts_own_noise():
    process, model = drifting()
    with model:
        process.conditional("later", [2, 3])
        thin, kept = (run(model, draws=5, var_names=name) for name in ("mu", "x"))
        assert predict(kept, ["later"])["later"].min() > 8
        with pytest.raises(ValueError, match=r"would draw \['x'\]"):
            predict(thin, ["later"])
