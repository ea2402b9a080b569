import tracemalloc

import arviz_stats
import numpy as np
import pandas as pd
import pytest

from pymc_pathspace.diagnostics import summary
from tests.diagnostics.synthetic import autoregression, brownian, grouped_vector, result


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_a_parameter_has_arviz_row_and_a_path_its_worst_node(rng):
    idata = result(brownian(rng, n=20), s=rng.normal(size=(4, 500)))
    table = summary(idata)
    expected = arviz_stats.summary(idata, coords={"time": slice(0.01, 1)}, round_to="none")
    nodes = expected.drop("s")
    assert list(table.index) == ["s", "x"]
    np.testing.assert_allclose(table.loc["s", expected.columns], expected.loc["s"])
    np.testing.assert_allclose(
        table.loc["x", ["ess_bulk", "ess_tail", "r_hat"]],
        [nodes.ess_bulk.min(), nodes.ess_tail.min(), nodes.r_hat.max()],
    )
    assert table.loc["x", "r_hat_time"] == pytest.approx((nodes.r_hat.argmax() + 1) / 20)


def test_the_worst_time_is_a_date_on_a_grid_of_dates(rng):
    x = autoregression(rng, (2, 300, 500), 0.0)
    x[..., 321] = autoregression(rng, (2, 300), 0.95)
    dates = pd.date_range("2020-01-01", periods=500)
    assert summary(result(x, times=dates)).loc["x", "ess_time"] == dates[321]


def test_the_worst_group_and_component_are_named(rng):
    idata = grouped_vector(rng)
    idata["posterior"]["x"].values[:, :, 1, 2, 1] = autoregression(rng, (2, 200), 0.97)
    row = summary(idata).loc["x"]
    assert (row.ess_time, row.ess_series) == (12, "a, v")


def test_hidden_states_are_shown_only_on_request(rng):
    idata = result(brownian(rng, n=3))
    x = idata["posterior"]["x"]
    idata["posterior"]["x_state"] = x.expand_dims(derivative=2, axis=-1)
    idata["posterior"]["x_forcing"] = 2 * x
    assert list(summary(idata).index) == ["x", "x_forcing"]
    assert list(summary(idata, "x_state").index) == ["x_state"]
    with pytest.raises(KeyError, match="x_forcing"):
        summary(idata, ["y"])


def test_a_result_without_a_grid_has_a_row_for_each_element(rng):
    idata = result(rng.normal(size=(2, 50, 3)))
    del idata["constant_data"]
    assert len(summary(idata)) == 3


def test_a_posterior_cut_to_some_times_keeps_its_own_times(rng):
    idata = result(brownian(rng, n=10))
    idata["posterior"] = idata["posterior"].isel(time=[5])
    assert summary(idata).loc["x", "ess_time"] == 0.5


def test_a_long_path_is_never_copied(rng):
    idata = result(rng.normal(size=(2, 250, 20_000)))
    tracemalloc.start()
    summary(idata)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.15 * idata["posterior"]["x"].nbytes
