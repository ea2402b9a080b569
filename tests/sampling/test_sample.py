"""`ps.sample`: its result, its keywords and its refusals."""

import tracemalloc

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError

import pymc_pathspace as ps
from tests.moments import assert_moments, run


def observed_end(n=16, y=1.0):
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", ps.Grid(0, 1, n))
        pm.Normal("y", x[-1], 1.0, observed=pm.Data("seen", y))
    return model


def test_the_result_shows_the_path_and_not_its_noise():
    idata = run(observed_end(), draws=50)
    assert list(idata.posterior.data_vars) == ["x"]
    assert idata.posterior["x"].dims == ("chain", "draw", "time")
    np.testing.assert_array_equal(idata.posterior["time"], np.linspace(0, 1, 17))
    assert {"acceptance_rate", "step_size", "lp", "n_steps"} <= set(idata.sample_stats)
    assert idata.posterior.attrs["tuning_steps"] == 50


def test_warm_up_and_noise_are_kept_on_request():
    kept = {"discard_tuned_samples": False, "idata_kwargs": {"include_transformed": True}}
    idata = run(observed_end(), draws=5, tune=7, **kept)
    assert idata.warmup_posterior["x_noise__"].shape == (2, 7, 17, 1)
    np.testing.assert_array_equal(
        idata.posterior["x"], run(observed_end(), None, 5, tune=7).posterior["x"]
    )


def test_memory_is_little_more_than_the_result():
    model = observed_end(20_000)
    run(model, draws=5, tune=5)
    tracemalloc.start()
    idata = run(model, draws=200)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * idata.posterior["x"].nbytes


def test_a_trace_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"16000.2 GB.*var_names"):
        run(observed_end(100_000), draws=10_000_000)


def test_a_step_built_before_set_data_uses_the_new_data():
    with observed_end() as model:
        step = ps.PathHMC()
        run(model, step, draws=5, tune=5)
        pm.set_data({"seen": -6.0})
    assert_moments(run(model, step).posterior["x"][..., -1], -3, 0.5**0.5)


@pytest.mark.parametrize("cores", [1, 2])
def test_an_interrupt_returns_the_draws_so_far(cores):
    def interrupt(trace, draw):
        if draw.draw_idx == 60:
            raise KeyboardInterrupt

    whole = run(observed_end(), draws=100, tune=20).posterior["x"].to_numpy()
    part = run(observed_end(), draws=100, tune=20, cores=cores, callback=interrupt).posterior["x"]
    count = part.sizes["draw"]
    assert 0 < count <= 41
    for chain in part.to_numpy():
        assert any(np.array_equal(chain, own[:count]) for own in whole)


def test_a_start_with_no_finite_density_names_the_variable():
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", ps.Grid(0, 1, 16))
        pm.Potential("impossible", pt.switch(x[-1] > 1e6, 0.0, -np.inf))
    with pytest.raises(SamplingError, match="'impossible'"):
        run(model)


def test_initvals_choose_the_mode():
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", ps.Grid(0, 1, 16))
        pm.Normal("y", x[-1] ** 2, 0.2, observed=4.0)
    line = np.linspace(0, 2, 17)
    idata = run(model, draws=50, initvals=[{"x": line}, {"x": -line}])
    assert (idata.posterior["x"][0, :, -1] > 1).all()
    assert (idata.posterior["x"][1, :, -1] < -1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "laplace"}, "'fitted' or 'prior'"),
        ({"step_size": 2.0}, "pi / 2"),
        ({"target_accept": 80}, "between 0 and 1"),
        ({"iterations": 0}, "positive whole"),
        ({"vars": ["y"]}, "neither a free variable nor a path"),
    ],
)
def test_bad_options_are_refused(options, message):
    with observed_end(), pytest.raises(ValueError, match=message):
        ps.PathHMC(**options)


def test_arviz_works_on_the_result():
    results = {}
    for noise in (0.3, 3.0):
        with pm.Model() as model:
            x = ps.BrownianMotion(pm.LogNormal("s")).prior("x", ps.Grid(0, 1, 16))
            pm.Normal("y", x[1:], pm.Data("noise", noise), observed=np.sin(np.arange(16) / 5))
            results[noise] = idata = run(model)
            pm.compute_log_likelihood(
                idata, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
            )
    assert az.summary(idata, var_names="s").loc["s", "ess_bulk"] > 400
    assert az.compare({str(noise): idata for noise, idata in results.items()}).index[0] == "0.3"
    for plot in (az.plot_trace, az.plot_rank):
        assert "s" in plot(idata, var_names="s", backend="none").data


def test_var_names_keep_chosen_times_or_a_path_with_its_hidden_states():
    grid = ps.Grid(0, 1, 16)
    with pm.Model() as model:
        x = ps.Matern(1.5, 0.5).prior("x", grid)
        pm.Deterministic("ends", grid.at(x, [0, 1]))
    path, ends = (run(model, draws=5, var_names=[name]).posterior for name in ("x", "ends"))
    assert (set(path.data_vars), set(ends.data_vars)) == ({"x", "x_state"}, {"ends"})
    np.testing.assert_array_equal(ends["ends"], path["x"][..., [0, -1]])


@pytest.mark.parametrize(
    "options", [{"chains": 0}, {"draws": -1}, {"draws": 1e2}, {"tune": 1.5}, {"var_names": []}]
)
def test_impossible_counts_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        run(observed_end(), **options)
