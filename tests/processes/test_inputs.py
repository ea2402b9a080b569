"""What users bring to a process, and what they are told when it will not do."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_pathspace as ps
from tests.probes import MODE, assert_same_law, draw, exact_law

GRID = ps.Grid(0, 1, 10)
FILTERED = {"index": [7, 3, 9]}


def pinned_law(through, grid=GRID, start=0):
    with pm.Model() as model:
        return exact_law(model, ps.BrownianMotion(0.7, start).prior("x", grid, through=through))


@pytest.mark.parametrize(
    "through",
    [
        ([1, 0.3], [-1, 2]),
        ([0.1 + 0.2, 1, 0.3], [2, -1, 2]),
        ([0, 0.3, 1], [0, 2, -1]),
        (np.float32([0.3, 1]), np.float32([2, -1])),
        (np.array([[0.3], [1]]), np.array([[2], [-1]])),
        (pd.Series([0.3, 0.5, 1], **FILTERED), pd.Series([2, np.nan, -1], **FILTERED)),
        ([0.3, 0.5, 1], pd.Series([2, pd.NA, -1], dtype="Int64")),
        ([0.3, 0.5, 1], [2, pd.NA, -1]),
        ([0.3, 0.5, 1], [2, None, -1]),
        ([0.3, 0.3, 1], [2, np.nan, -1]),
        ([0.3, 0.5, 1], np.ma.masked_equal([2, 99, -1], 99)),
        ([1, 0.3], [pt.constant(-1.0), 2]),
        ([0.3, 1], pd.DataFrame({"y": [2, -1]})),
    ],
)
def test_every_form_of_the_same_pins(through):
    (found, weight), (expected, density) = pinned_law(through), pinned_law(([0.3, 1], [2.0, -1.0]))
    assert_same_law(found, expected)
    assert weight == pytest.approx(density)


def test_pins_that_are_all_missing_are_no_pins():
    assert_same_law(pinned_law(([0.5], [np.nan]))[0], pinned_law(None)[0])
    assert_same_law(pinned_law(([], []))[0], pinned_law(None)[0])


def test_pins_at_dates_and_at_epoch_seconds():
    dates = pd.to_datetime(["2024-01-05", "2024-01-08", "2024-01-09"])
    expected, density = pinned_law(([3], [2.0]), ps.Grid.from_times([0, 3, 4], max_step=1))
    for times, unit in [(dates, "1D"), (1.7e9 + np.array([0, 3, 4]), None)]:
        grid = ps.Grid.from_times(times, max_step=1, unit=unit)
        found, weight = pinned_law((times[1:2], [2.0]), grid)
        assert_same_law(found, expected)
        assert weight == pytest.approx(density)


def test_one_missing_component_at_a_random_start():
    with pm.Model() as model:
        process = ps.BrownianMotion(1, pm.Normal.dist([1, 2], 3))
        x = process.prior("x", GRID, through=([0], [[np.nan, 5]]))
        found = pm.draw(x[0], 3, random_seed=0, mode=MODE)
    assert np.all(found[:, 1] == 5) and np.ptp(found[:, 0]) > 0
    assert model.point_logps(round_vals=9, mode=MODE)["x_start_observed"] == pytest.approx(
        -0.5 - np.log(3 * np.sqrt(2 * np.pi))
    )


def test_a_drift_sees_the_users_own_time():
    with pm.Model():
        x = ps.ODE(lambda x, t: t - 2460000, 0).prior("x", ps.Grid(2460000, 2460002, 4))
    assert draw(x)[-1] == pytest.approx(2)


@pytest.mark.parametrize(
    "drift",
    [
        lambda x, t: (x[1], 1),
        lambda x, t: np.array([x[1], 1]),
        lambda x, t: pm.math.stack([x[1], np.exp(0 * x[0])]),
        lambda x, t: np.array([[0, 1], [0, 0]]) @ x + [0, 1],
    ],
)
def test_ways_to_write_a_vector_drift(drift):
    with pm.Model():
        np.testing.assert_allclose(draw(ps.ODE(drift, (0, 0)).prior("x", GRID))[-1], [0.5, 1])


def decay(x, t):
    return -x


def positive(start=1, **options):
    return ps.Diffusion(decay, lambda x, t: x, start, lower=0, **options)


def path():
    return ps.BrownianMotion().prior("v", GRID)


def foreign():
    with pm.Model(model=None):
        return pm.HalfNormal("s")


MISTAKES = [
    (lambda: ps.Diffusion(lambda x, t: math.sin(x), 1, 0), "pt.sin"),
    (lambda: ps.Diffusion(lambda x, t: x if x > 0 else -x, 1, 0), "pt.switch"),
    (lambda: ps.Diffusion(lambda x: -x, 1, 0), r"takes \(x, t\)"),
    (lambda: ps.Diffusion(lambda x, t: None, 1, 0), "drift failed"),
    (lambda: ps.Diffusion(lambda x, t: np.interp(t, [0, 1], [1, 2]), 1, 0), "pt.interp"),
    (lambda: ps.Diffusion(lambda x, t: np.ones(5)[t.astype(int)], 1, 0), "pt.as_tensor"),
    (lambda: ps.Diffusion(lambda x, t: pt.ones(5)[(9 * t).astype(int)], 1, 0), "too short"),
    (lambda: ps.Diffusion(lambda x, t: [x[0], x[1]], 1, [0, 0, 0]), r"result has shape \(2,\)"),
    (lambda: ps.Diffusion(lambda x, t: x.sum(), 1, [0, 0]), r"result has shape \(\)"),
    (lambda: ps.Diffusion(ps.lorenz63(), 1, 0), "shape of start"),
    (lambda: ps.Diffusion(lambda x, t: path() - x, 1, 0), r"grid.at\(v, t\)"),
    (lambda: ps.Diffusion(lambda x, t: GRID.at(path(), t - 1), 1, 0), "its own time"),
    (lambda: ps.Diffusion(decay, lambda x, t: math.sqrt(x), 1), "sigma failed"),
    (lambda: ps.Diffusion(0.5, 1, 0), "drift must be a function"),
    (lambda: ps.Diffusion(decay, [1, 1], [0, 0, 0]), r"sigma has shape \(2,\)"),
    (lambda: ps.Diffusion(decay, [1, 1], 0), r"sigma has shape \(2,\)"),
    (lambda: ps.Diffusion(decay, -1, 0), "sigma must not be negative"),
    (lambda: ps.Diffusion(decay, 1, np.nan), "start must be finite"),
    (lambda: ps.Diffusion(decay, 1, None), "start must be finite"),
    (lambda: ps.Diffusion(decay, 1, "0.5x"), "start must be a number"),
    (lambda: ps.Diffusion(decay, 1, np.zeros((2, 2))), "give the grid groups"),
    (
        lambda: ps.Diffusion(decay, 1, np.zeros(201)),
        r"up to 200 .* \(201,\).* give the grid groups",
    ),
    (lambda: ps.Diffusion(decay, 1, [0, 0], end=[1, 1, 1]), "end has shape"),
    (lambda: ps.Diffusion(decay, 1, 0, end=np.inf), "end must be finite"),
    (lambda: ps.Diffusion(decay, 1, 0, scheme="milstein"), "scheme must be one of"),
    (lambda: ps.Diffusion(decay, lambda x, t: x, 1, scheme="midpoint"), "does not depend on the"),
    (lambda: ps.Diffusion(decay, [[1], [2]], [0, 0], end=[1, 1]), "independently"),
    (lambda: ps.Diffusion(decay, 1, 1, lower=np.nan), "lower must be"),
    (lambda: positive(0), "start has the value 0.0"),
    (lambda: positive(end=-1), "has the value -1.0"),
    (lambda: ps.BrownianMotion(pt.exp(path())), r"grid.at\(v, t\)"),
    (lambda: ps.BrownianMotion(drift=decay), "use Diffusion"),
    (lambda: ps.BrownianMotion(pm.HalfNormal.dist()), "Only start may be"),
    (lambda: ps.BrownianMotion(foreign()), "not a variable of this model"),
    (lambda: ps.BrownianMotion(start=pm.Normal.dist() + 1), "not a variable of this model"),
    (lambda: ps.OrnsteinUhlenbeck(0, 1), "rate must be positive"),
    (lambda: ps.OrnsteinUhlenbeck(1, 1, mean=GRID.times), "constant in time"),
    (lambda: ps.Matern(2, 1), "nu must be"),
    (lambda: ps.Matern(1.5, 0), "ls must be positive"),
    (lambda: ps.ODE(decay, 1, forcing=np.sin), "forcing must be a process"),
    (lambda: ps.ODE(decay, [1, 1], forcing=ps.Matern(1.5, [1, 1, 1])), r"ls has shape \(3,\)"),
]


@pytest.mark.parametrize(("process", "message"), MISTAKES)
def test_a_bad_process_is_refused_at_once(process, message):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=message):
        process().prior("x", GRID)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"through": ([0.5, 0.2, 0.5], [1, 2, 3])}, r"rows \[0, 2\]"),
        ({"through": ([0.37], [1])}, "not a node"),
        ({"through": ([np.nan], [1])}, "missing"),
        ({"through": ([0.5, 1], [1, 2, 3])}, "2 times"),
        ({"through": ([0.5], [np.inf])}, "infinite"),
        ({"through": ([0.5], ["n/a"])}, "pd.to_numeric"),
        ({"through": ([0.5], [0])}, "has the value 0.0"),
        ({"through": ([0], [2])}, "but start is 1.0"),
        ({"through": np.ones(11)}, r"\(times, values\)"),
        ({"dims": ("year", "state")}, "does not fit"),
        ({"grid": np.arange(5)}, "Grid.from_times"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=message):
        positive().prior("x", **{"grid": GRID} | options)


def test_the_users_own_name_for_the_times_is_not_a_state_axis():
    with pm.Model(coords={"year": range(11)}), pytest.raises(ValueError, match="names the time"):
        ps.BrownianMotion().prior("x", GRID, dims="year")


def test_an_ode_cannot_be_pinned():
    with pm.Model(), pytest.raises(ValueError, match="likelihood with a small sd"):
        ps.ODE(decay, pm.Normal.dist()).prior("x", GRID, through=([1], [0.5]))


@pytest.mark.parametrize(
    "process",
    [
        lambda a: ps.BrownianMotion(a),
        lambda a: ps.OrnsteinUhlenbeck(a, 1),
        lambda a: ps.Matern(1.5, 1, a),
        lambda a: positive(a),
    ],
)
def test_a_variable_outside_its_range_has_no_density(process):
    with pm.Model() as model:
        process(pm.Normal("a", -1)).prior("x", GRID)
    point = {value.name: np.full(value.type.shape, -1.0) for value in model.value_vars}
    assert model.compile_logp(mode=MODE)(point) == -np.inf
