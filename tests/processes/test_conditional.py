"""Paths between their nodes and after them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy.integrate import solve_ivp

import pymc_pathspace as ps
from tests.probes import (
    INTERPRETED,
    Gaussian,
    assert_draws_follow,
    assert_same_law,
    draw,
    exact_law,
)
from tests.processes.dense import CASES, brownian

TIMES = np.array([0, 0.4, 0.5, 1.5])
GRID = ps.Grid.from_times(TIMES)
NEW = np.array([2.7, 0.9, 0.2, 0.9, 0.5, 1.6, 1.1, 0.4 + 1e-9, 0.5 - 1e-9, 0])


def predict(posterior, name):
    found = pm.sample_posterior_predictive(
        posterior, var_names=[name], random_seed=0, progressbar=False, **INTERPRETED
    )
    return found.posterior_predictive[name]


@pytest.mark.parametrize("case", CASES)
def test_joint_law_with_the_nodes_given_data(case):
    process, dense = CASES[case]
    seen = np.array([1.0, -0.5])
    with pm.Model() as model:
        x = (process := process()).prior("x", GRID)
        pm.Normal("y", x.ravel()[-2:], 0.3, observed=seen)
        new = process.conditional("new", NEW)
    last = np.prod(x.type.shape) - np.array([2, 1])
    expected, density = dense(np.append(TIMES, NEW)).given(last, seen, noise=0.3)
    found, evidence = exact_law(model, pt.concatenate([x, new]))
    assert_same_law(found, expected)
    assert evidence == pytest.approx(density)


def test_forecast_shares_its_parameters_and_path_with_the_model():
    with pm.Model() as model:
        process = ps.BrownianMotion(1, drift=pm.Normal("mu"))
        x = process.prior("x", GRID)
        new = process.conditional("new", [3.5])
    law, _ = exact_law(model, pt.stack([x[-1], new[0]]))
    np.testing.assert_allclose(law.cov, [[1.5 + 1.5**2, 1.5 + 5.25], [1.5 + 5.25, 3.5 + 3.5**2]])


def test_a_bridge_is_filled_in_and_goes_on_as_brownian_motion():
    with pm.Model() as model:
        process = ps.BrownianBridge(1.3, 0.4, 2.0)
        process.prior("x", GRID)
        new = process.conditional("new", NEW)
    law = brownian(np.append(NEW, 1.5))._replace(mean=np.full(len(NEW) + 1, 0.4))
    expected = law.given([len(NEW)], np.array([2.0]))[0].take(np.arange(len(NEW)))
    assert_same_law(exact_law(model, new)[0], expected)


def test_nile_forecast_matches_the_kalman_filter():
    flow = sm.datasets.nile.load_pandas().data[-30:]
    kalman = sm.tsa.UnobservedComponents(flow.volume.to_numpy(), "local level")
    kalman.ssm.initialize_known(np.array([1000.0]), np.array([[300.0**2]]))
    expected = kalman.smooth([15099.0, 1469.1]).get_forecast(5)
    grid = ps.Grid.from_times(flow.year)
    with pm.Model() as model:
        process = ps.BrownianMotion(np.sqrt(1469.1), pm.Normal.dist(1000, 300))
        pm.Normal("y", process.prior("level", grid), np.sqrt(15099.0), observed=flow.volume)
        future = process.conditional("future", np.arange(1971, 1976))
    law, _ = exact_law(model, future)
    np.testing.assert_allclose(law.mean, expected.predicted_mean, rtol=1e-7)
    np.testing.assert_allclose(np.diag(law.cov) + 15099, expected.var_pred_mean, rtol=1e-7)


def test_prediction_continues_the_stored_path_and_its_slope():
    stored = np.broadcast_to([5.0, -2.0], (1, 600, 4, 2))
    with pm.Model():
        process = ps.IntegratedBrownianMotion(0.5)
        process.prior("x", GRID)
        process.conditional("new", [3.5])
        new = predict(xr.Dataset({"x_state": (("chain", "draw", "a", "b"), stored)}), "new")
    assert_draws_follow(new.values[0], Gaussian(np.array([1.0]), np.array([[0.25 * 8 / 3]])))


def linear_diffusion():
    return ps.Diffusion(lambda x, t: -1.5 * x + t, lambda x, t: 1 + t, 1.0)


def forced():
    return ps.ODE(lambda x, t: -x, 1.0, forcing=ps.Matern(1.5, 1.0))


def driven():
    v = ps.OrnsteinUhlenbeck(1, 1).prior("v", GRID)
    return ps.Diffusion(lambda x, t: GRID.at(v, t) - x, 0.3, 1.0)


@pytest.mark.parametrize("process", [linear_diffusion, forced, driven])
def test_law_does_not_depend_on_the_other_times(process):
    laws = []
    for others in ([], [0.6, 0.85, 1.55, 2.1, 2.25, 3.7]):
        with pm.Model() as model:
            (own := process()).prior("x", GRID)
            laws.append(exact_law(model, own.conditional("new", [0.9, 2.2, *others])[:2])[0])
    assert_same_law(*laws)


@pytest.mark.parametrize("process", [linear_diffusion, forced, driven])
def test_forecast_has_the_law_of_a_longer_grid(process):
    with pm.Model() as model:
        (own := process()).prior("x", GRID)
        found, _ = exact_law(model, own.conditional("new", [2.0, 3.0]))
    longer = ps.Grid.from_times([*TIMES, 2, 2.5, 3])
    with pm.Model() as model:
        if process is driven:
            v = ps.OrnsteinUhlenbeck(1, 1).prior("v", longer)
            own = ps.Diffusion(lambda x, t: longer.at(v, t) - x, 0.3, 1.0)
        else:
            own = process()
        expected, _ = exact_law(model, own.prior("x", longer)[[-3, -1]])
    assert_same_law(found, expected)


def test_a_function_of_a_path_drives_a_forecast():
    with pm.Model() as model:
        v = ps.BrownianMotion(1, [5, 1]).prior("v", GRID)
        rate = pm.Deterministic("rate", 2 * v[:, 1] + pm.Data("base", 1.0))
        process = ps.ODE(lambda x, t: GRID.at(rate, t), 0)
        x = process.prior("x", GRID)
        law, _ = exact_law(model, process.conditional("new", [2.0]) - x[-1])
    assert_same_law(law, Gaussian(np.array([1.5]), np.array([[1.5 + 0.5 / 4]])))


def test_an_spde_is_filled_in_but_does_not_go_on():
    with pm.Model() as model:
        process = ps.StationarySPDE()
        process.prior("u", GRID)
        law, _ = exact_law(model, process.conditional("new", [0.9, 0.2]))
        with pytest.raises(ValueError, match="no values after its last node"):
            process.conditional("later", [2.0])
    np.testing.assert_allclose(law.cov, [[0.36, 0.08], [0.08, 0.26 / 1.5]])


def test_ode_keeps_its_order_between_and_after_the_nodes():
    times = np.array([0.033, 0.5, 0.777, 1.234, 2.01])
    with pm.Model():
        process = ps.ODE(lambda x, t: [x[1], pt.cos(t) - pt.sin(x[0])], [1.0, 0.0])
        process.prior("x", ps.Grid(0, 1, 50))
        found = draw(process.conditional("new", times))
    exact = solve_ivp(
        lambda t, x: [x[1], np.cos(t) - np.sin(x[0])], (0, 3), [1, 0], t_eval=times, rtol=1e-12,
        atol=1e-12,
    )  # fmt: skip
    np.testing.assert_allclose(found, exact.y.T, atol=1e-8)


def test_geometric_brownian_motion_is_exact_at_any_time():
    with pm.Model() as model:
        process = ps.Diffusion(lambda x, t: 0.545 * x, lambda x, t: 1.3 * x, np.exp(0.4), lower=0)
        process.prior("x", GRID)
        new = process.conditional("new", NEW)
    assert_same_law(exact_law(model, pt.log(new))[0], brownian(NEW))


def test_groups_continue_from_their_own_ends_with_their_own_parameters():
    grid = ps.Grid.from_times([0, 1, 2, 0, 0.5, 1], groups=list("aaabbc"))
    sigma, first = np.array([1.0, 2.0, 3.0]), np.array([0, 0, 1])
    times, codes = np.array([1.5, 1.5, 4, 0.25, 1.5, 2.5]), np.array([1, 0, 2, 1, 2, 0])
    with pm.Model() as model:
        process = ps.Diffusion(lambda x, t: sigma, sigma, [10, 20, 30])
        process.prior("x", grid)
        rows = process.conditional("rows", times, groups=grid.groups[codes])
        table = process.conditional("table", [3, 1.25])
    age = times - first[codes]
    cov = np.equal.outer(codes, codes) * sigma[codes] ** 2 * np.minimum.outer(age, age)
    mean = 10 * (codes + 1) + sigma[codes] * age
    assert_same_law(exact_law(model, rows)[0], Gaussian(mean, cov))
    assert model.named_vars_to_dims["table"] == ("group", "table_time")
    variance = sigma[:, None] ** 2 * np.subtract.outer([3, 1.25], first).T
    np.testing.assert_allclose(np.diag(exact_law(model, table)[0].cov), variance.ravel())


def test_dates_come_back_in_the_callers_order():
    dates = pd.date_range("2024-03-29", periods=3, tz="Europe/London")
    new = pd.DatetimeIndex(["2024-04-02", "2024-03-29 12:00", "2024-04-02"], tz="Europe/London")
    with pm.Model():
        process = ps.BrownianMotion(1e-9, drift=1)
        process.prior("x", ps.Grid.from_times(dates, unit="1h"))
        process.conditional("new", new)
        found = pm.sample_prior_predictive(2, random_seed=0, **INTERPRETED).prior["new"]
    np.testing.assert_allclose(found[0, 0], [95, 12, 95], atol=1e-6)
    np.testing.assert_array_equal(found["new_time"], new.tz_convert(None))


@pytest.mark.parametrize("process", [linear_diffusion, forced, lambda: ps.ODE(lambda x, t: -x, 1)])
def test_conditional_in_a_copy_of_the_model(process):
    with pm.Model() as model:
        pm.Normal("unrelated")
        (own := process()).prior("x", GRID)
    laws = []
    for which in (model.copy(), model):
        with which:
            laws.append(exact_law(which, own.conditional("new", [0.7, 2]) + which["unrelated"])[0])
    assert_same_law(*laws)


def test_forecast_follows_an_intervention():
    with pm.Model() as model:
        process = ps.BrownianMotion(1, drift=pm.Normal("mu"))
        process.prior("x", GRID)
    with pm.do(model, {"mu": 3}) as changed:
        assert exact_law(changed, process.conditional("new", 4.0))[0].mean == pytest.approx(12)


def test_one_process_with_several_paths():
    process = ps.BrownianMotion()
    with pm.Model(coords={"day": ["a", "b"]}) as model:
        x, _ = process.prior("x", GRID), process.prior("z", GRID)
        with pytest.raises(ValueError, match="Choose one with path="):
            process.conditional("new", [1.0])
        new = process.conditional("new", [0.5, 1.5], dims="day", path=x)
    np.testing.assert_array_equal(*draw([new, x[2:]]))
    assert model.named_vars_to_dims["new"] == ("day",)
    with pm.Model(), pytest.raises(ValueError, match="no path in this model"):
        process.conditional("new", [1.0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": [1, -1]}, "before the path's first node in row 1"),
        ({"times": [1, np.nan]}, "missing"),
        ({"times": []}, "empty"),
        ({"times": [1], "groups": ["a"]}, "has no groups"),
        ({"times": [1], "dims": "time"}, "has length 4, but there are 1 times"),
        ({"times": [1.7e9]}, "Check the units"),
    ],
)
def test_bad_requests(arguments, message):
    with pm.Model():
        (process := linear_diffusion()).prior("x", GRID)
        with pytest.raises(ValueError, match=message):
            process.conditional("new", **arguments)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t: 10.0 * (t % 12 < 0.1),
        lambda t: 10.0 * ((t >= 12.0 * np.arange(5)) & (t <= 12.0 * np.arange(5) + 0.1)).sum(),
        lambda t: pt.as_tensor(np.tile([10.0, 0], 5))[
            pt.searchsorted(np.add.outer(12.0 * np.arange(5), [0, 0.1]).ravel(), t, "right") - 1
        ],
    ],
)
@pytest.mark.parametrize("noisy", [False, True])
def test_a_forecast_steps_onto_the_times_at_which_the_drift_jumps(rate, noisy):
    grid = ps.Grid.from_times([0.1, 5, 12, 12.1, 17], start=0)
    with pm.Model():
        drift = lambda x, t: rate(t)  # noqa: E731
        process = ps.Diffusion(drift, 1e-9, 0.0) if noisy else ps.ODE(drift, 0.0)
        process.prior("x", grid)
        later = process.conditional("later", [24, 24.05, 30, 50])
    np.testing.assert_allclose(draw(later), [2, 2.5, 3, 5], atol=1e-7)


def test_a_forecast_takes_short_steps_if_a_parameter_sets_the_time_of_a_jump():
    with pm.Model():
        duration = pm.Normal("duration", 0.7, 1e-9)
        process = ps.ODE(lambda x, t: 1.0 * (t % 12 < duration) * (t > 6), 0.0)
        process.prior("x", ps.Grid(0, 6, 12))
        later = process.conditional("later", [14, 30])
    np.testing.assert_allclose(draw(later), [0.7, 1.4], rtol=0.01)


def test_a_forecast_finds_both_corners_of_a_steep_ramp():
    knots, rates = [0, 3.3, 3.3 + 1e-5, 3.9, 3.9 + 1e-5, 9], [0, 0, 10, 10, 0, 0]
    with pm.Model():
        process = ps.ODE(lambda x, t: pt.interp(t, knots, rates), 0.0)
        process.prior("x", ps.Grid(0, 2, 4))
        later = process.conditional("later", [6.0])
    np.testing.assert_allclose(draw(later), [6.0])


def test_a_forecast_is_refused_once_new_data_move_a_jump_inside_a_step():
    with pm.Model():
        given, amount = pm.Data("given", 2.3), pm.Data("amount", 1.0)
        process = ps.ODE(lambda x, t: amount * (t > given), 0.0)
        process.prior("x", ps.Grid(0, 2, 4))
        later = process.conditional("later", [7.0])
        pm.set_data({"given": 4.0, "amount": 2.0})
        np.testing.assert_allclose(draw(later), [6.0])
        pm.set_data({"given": 4.2})
        with pytest.raises(ValueError, match="moved a jump"):
            draw(later)


def test_each_group_is_forecast_across_its_own_dose():
    panel = ps.Grid.from_times([1.0, 3.0], start=0, groups=["a", "b"])
    with pm.Model():
        given = pm.Data("given", [2.3, 4.9])
        process = ps.ODE(lambda x, t: 1.0 * (t > given), 0.0)
        process.prior("x", panel)
        later = process.conditional("later", [7.0])
    np.testing.assert_allclose(draw(later), [[4.7], [2.1]])
