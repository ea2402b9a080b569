import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy.stats import norm

import pymc_pathspace as ps
from tests import two_modes


def run(model, draws=1000, **kwargs):
    options = {"chains": 1, "cores": 1, "random_seed": 1, "compute_convergence_checks": False}
    return ps.sample_tempered(draws, model=model, progressbar=False, **options | kwargs)


def assert_mean(draws, truth, least_ess):
    draws = np.asarray(draws, float)
    assert az.ess(draws, method="mean") > least_ess
    assert abs(draws.mean() - truth) < 4 * az.mcse(draws, method="mean")


def test_every_chain_weighs_the_mirrored_lorenz_modes():
    mean = (0.3, 0.3, 25)
    idata = run(two_modes.lorenz_model(mean), chains=2)
    positive = idata.posterior["x_start"].values[..., :2].sum(axis=-1) > 0
    truth = two_modes.lorenz_weight(mean)
    np.testing.assert_allclose(positive.mean(axis=1), truth, atol=0.05)
    assert_mean(positive, truth, least_ess=1000)
    assert (idata.sample_stats["n_modes"] == 2).all()


def test_plain_chains_start_in_both_lorenz_modes_and_say_so(caplog):
    """The modes have equal mass, so twelve chains all take the same one once in 2048 runs."""
    model = two_modes.lorenz_model((0, 0, 25))
    with pytest.warns(ps.PathSamplingWarning, match="sample_tempered"):
        idata = ps.sample(100, chains=12, cores=1, random_seed=1, progressbar=False, model=model)
    positive = idata.posterior["x_start"].values[..., :2].sum(axis=-1) > 0
    assert set(positive.mean(axis=1).round()) == {0, 1}
    assert "at least 2 modes" in caplog.text


def test_jumps_between_stochastic_paths_survive_refinement():
    rates = []
    for n in (64, 1024):
        idata = run(two_modes.square_model(n), 600, max_rungs=1)
        assert_mean(idata.posterior["x"][..., -1] > 0, two_modes.square_answer(n)[0], 300)
        rates.append(idata.sample_stats["n_jumps"].mean())
    assert rates[1] > 0.7 * rates[0]


def test_ladder_alone_weighs_the_modes():
    idata = run(two_modes.square_model(), 1000, max_modes=1)
    stats = idata.sample_stats
    assert stats["n_jumps"].sum() == 0
    assert stats["n_round_trips"].sum() > 20
    assert_mean(idata.posterior["x"][..., -1] > 0, two_modes.square_answer()[0], 25)


def cubic_model(square=lambda x: x**2):
    """Two humps of different widths, close enough for their references to overlap."""
    with pm.Model() as model:
        x = pm.Normal("x", 0.4, 1)
        pm.Normal("y", square(x) + 0.15 * x**3, 0.4, observed=1.2)
    return model


def cubic_log_density(x):
    return norm.logpdf(x, 0.4, 1) + norm.logpdf(1.2, x**2 + 0.15 * x**3, 0.4)


def assert_cubic(draws, least_ess):
    x = np.linspace(-8, 8, 8000)
    density = np.exp(cubic_log_density(x))
    for function in (lambda x: x > 0, lambda x: abs(x) < 0.6, np.square):
        assert_mean(function(draws), np.average(function(x), weights=density), least_ess)


def test_overlapping_modes_keep_their_shapes_and_lp_is_untempered():
    idata = run(cubic_model(), 2000)
    x = idata.posterior["x"].values
    assert_cubic(x, 500)
    np.testing.assert_allclose(idata.sample_stats["lp"], cubic_log_density(x), atol=1e-6)


def test_pcn_tempers_a_model_without_a_gradient():
    model = cubic_model(wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(x**2)))
    idata = run(model, 400, tune=200, step=ps.PCN(model=model))
    assert_cubic(idata.posterior["x"].values, 100)


def test_draws_do_not_depend_on_the_cores():
    model = two_modes.square_model()
    one, two = (run(model, 20, tune=40, chains=2, cores=cores).posterior["x"] for cores in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(one[0], one[1])


def test_a_short_ladder_is_reported(caplog):
    run(two_modes.square_model(), 10, tune=20, max_rungs=2)
    assert caplog.text.count("raise max_rungs") == 1


def test_refusals():
    with pm.Model() as model:
        pm.Bernoulli("switch", 0.5)
    with pytest.raises(ValueError, match="discrete variables.*switch"):
        run(model)
    model = two_modes.square_model()
    with pytest.raises(ValueError, match="max_rungs"):
        run(model, max_rungs=0)
    with pytest.raises(ValueError, match="moves every variable"):
        run(model, step=[])
