"""`ps.sample` without PyMC's loop."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.graph import graph_replace
from pytensor.raise_op import Assert

import pymc_pathspace as ps
from pymc_pathspace.graph.recorder import SnapshotRecorder
from pymc_pathspace.sampling.direct import Run
from tests.moments import run


def observed_end():
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", ps.Grid(0, 1, 16))
        pm.Normal("y", x[-1], 1.0, observed=pm.Data("seen", 1.0))
    return model


def test_the_result_is_that_of_pymcs_loop_and_a_counterfactual_is_solved_again():
    with pm.Model(coords={"pair": ["a", "b"]}) as model:
        k = pm.LogNormal("k")
        x = ps.ODE(lambda x, t: -k * x, 1.0).prior("x", ps.Grid(0, 1, 16))
        pm.Deterministic("faster", graph_replace(x, {k: 2 * k})[-1])
        pm.Deterministic("above", x[np.array([4, 12])] > 0.5, dims="pair")
        pm.Normal("y", x[-1], 0.1, observed=pm.Data("seen", 0.4))
    options = {"draws": 30, "chains": 3, "initvals": [None, {"k": 2.0}, None]}
    direct, looped = run(model, **options), run(model, callback=lambda **_: None, **options)
    assert list(direct.children) == list(looped.children)
    for name, group in looped.children.items():
        xr.testing.assert_allclose(direct[name].dataset, group.dataset, atol=1e-9)
        assert direct[name].dataset.dtypes == group.dataset.dtypes
    found = direct.posterior
    np.testing.assert_allclose(found["faster"], np.exp(-2 * found["k"]), rtol=1e-3)


def test_a_path_is_copied_although_pymc_rewrites_its_parameters():
    with pm.Model() as model:
        k = pm.LogNormal("k")
        x = ps.Diffusion(lambda x, t: -k * x, 1 / k, 0.0).prior("x", ps.Grid(0, 1, 16))
        pm.Normal("y", x[-1], 1.0, observed=1.0)
    recorder = SnapshotRecorder(model, ps.PathHMC(model=model).posterior, [x], mode=None)
    assert (0, "path") in recorder.function.input_keys


@pytest.mark.parametrize("cores", [1, 2])
def test_an_error_in_a_recorded_variable_reaches_the_caller(cores):
    with observed_end() as model:
        pm.Deterministic("small", Assert("too large")(model["x"][-1], pt.lt(model["x"][-1], 1.5)))
    with pytest.raises(AssertionError, match="too large"):
        run(model, cores=cores)


@pytest.mark.parametrize("cores", [1, 2])
def test_an_interrupt_keeps_the_draws_so_far_and_starts_no_further_chain(cores, monkeypatch):
    def interrupt(self, bar, number, draws):
        if draws[-1] > self.tune + 5:
            raise KeyboardInterrupt

    model = observed_end()
    whole = run(model, draws=5, chains=3).posterior["x"].to_numpy()
    monkeypatch.setattr(Run, "_show", interrupt)
    part = run(model, draws=500_000, chains=3, cores=cores, progressbar=True)
    assert part.posterior.sizes["chain"] <= cores
    assert 5 < part.posterior.sizes["draw"] == part.sample_stats.sizes["draw"] < 500_000
    assert (part.posterior["x"][..., -1] != 0).all()
    for chain in part.posterior["x"].to_numpy():
        assert any(np.array_equal(chain[:5], own) for own in whole)


@pytest.mark.parametrize("style", [True, "combined"])
def test_the_progress_bar_counts_draws(style, capsys):
    run(observed_end(), draws=777, progressbar=style)
    assert str(777 * (1 if style is True else 2)) in capsys.readouterr().out
