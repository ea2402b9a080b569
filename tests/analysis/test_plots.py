import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from pymc_pathspace.analysis import plot_path, plot_path_ess, plot_phase
from tests.diagnostics.synthetic import autoregression, brownian, grouped_vector, result

BACKENDS = ["matplotlib", "bokeh", "plotly"]
AWKWARD = r"$$\bad$$ <b>x</b>"


@pytest.fixture
def rng():
    yield np.random.default_rng(2)
    plt.close("all")


def drawn(collection, visual, **panel):
    return collection.get_viz(visual, "x", panel)


def test_band_mean_draws_and_truth_are_those_of_the_path(rng):
    x = brownian(rng, 2, 100, n=10)
    plot = plot_path(result(x), "x", truth=x[0, 7], draws=2, ci_prob=0.8, backend="none")
    band = drawn(plot, "band")
    np.testing.assert_allclose(band["x"], np.linspace(0, 1, 11))
    np.testing.assert_allclose(
        [band["y_bottom"], band["y_top"]], np.quantile(x, [0.1, 0.9], (0, 1))
    )
    np.testing.assert_allclose(drawn(plot, "mean")["y"], x.mean((0, 1)))
    np.testing.assert_allclose(drawn(plot, "truth")["y"], x[0, 7])
    np.testing.assert_allclose(drawn(plot, "draws")["y"], np.r_[x[0, 0], np.nan, x[1, -1], np.nan])


@pytest.mark.parametrize("coords", [None, {"state": "v"}, {"subject": "a"}])
def test_each_group_has_its_own_times_and_data(rng, coords):
    data = ([13, 2, 11], np.arange(9).reshape(3, 3), ["a", "b", "a"])
    plot = plot_path(grouped_vector(rng), "x", data=data, coords=coords, backend="none")
    assert drawn(plot, "mean", subject="a", state="v")["x"].tolist() == [10, 11, 12, 13, 13, 13]
    points = drawn(plot, "data", subject="a", state="v")
    assert (points["x"].tolist(), points["y"].tolist()) == ([11, 13], [7, 1])


def test_groups_of_dates_are_drawn_against_their_dates(rng):
    idata = grouped_vector(rng)
    idata["constant_data"]["time_dates"] = idata["constant_data"]["time_nodes"] * 86400e6
    times = drawn(plot_path(idata, "x", backend="none"), "mean", subject="a", state="u")["x"]
    assert times[0] == np.datetime64("1970-01-11")


def test_data_with_a_time_zone_and_gaps_land_on_the_grids_dates(rng):
    dates = pd.date_range("2021-03-27", periods=5, tz="Europe/Paris")
    idata = result(brownian(rng, n=4), times=dates.tz_convert(None))
    data = (pd.Series(dates), pd.Series([1, pd.NA, 3, 4, 5], dtype="Int64"))
    plot = plot_path(idata, "x", data=data, backend="none")
    assert (drawn(plot, "data")["x"] == drawn(plot, "mean")["x"]).all()
    np.testing.assert_array_equal(drawn(plot, "data")["y"], [1, np.nan, 3, 4, 5])


def test_a_long_path_is_thinned_within_the_chosen_times(rng):
    idata = result(brownian(rng, 1, 10, n=1000))
    plot = plot_path(idata, "x", coords={"time": slice(0.5, 1)}, max_nodes=11, backend="none")
    np.testing.assert_allclose(drawn(plot, "mean")["x"], np.linspace(0.5, 1, 11))


def test_the_phase_portrait_pairs_the_chosen_components(rng):
    idata = grouped_vector(rng)
    mean = drawn(plot_phase(idata, "x", ("w", "u"), backend="none"), "mean", subject="b")
    expected = idata["posterior"]["x"].values[:, :, 0].mean((0, 1))
    np.testing.assert_allclose([mean["x"], mean["y"]], expected[:, [2, 0]].T)


def test_ess_dips_where_the_path_is_slow_and_skips_a_fixed_start(rng):
    x = brownian(rng, n=10)
    x[..., 6] = autoregression(rng, (4, 500), 0.98)
    ess = drawn(plot_path_ess(result(x), "x", backend="none"), "bulk")["y"]
    assert np.isnan(ess).tolist() == [True] + [False] * 10
    assert np.nanargmin(ess) == 6


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("plot", [plot_path, plot_phase, plot_path_ess])
def test_every_plot_renders_the_users_text_as_text(rng, tmp_path, plot, backend):
    idata = grouped_vector(rng, groups=(AWKWARD, "a"))
    collection = plot(idata, "x", backend=backend, coords={"state": ["u", "v"]})
    # Matplotlib would raise here on the unknown TeX command.
    collection.savefig(tmp_path / ("plot.png" if backend == "matplotlib" else "plot.html"))
    if backend == "plotly":
        titles = [note.text for note in collection.get_viz("figure").layout.annotations]
        assert any("&#36;&#36; &lt;b&gt;" in title for title in titles)
    if backend == "bokeh":
        assert "$$" not in collection.iget_target(0, 0).title.text


def test_a_second_result_is_laid_over_the_first(rng):
    first = plot_path(result(brownian(rng)), "x", draws=0, backend="matplotlib")
    visuals = {"mean": {"color": "red"}, "band": False, "draws": False}
    second = plot_path(result(brownian(rng)), "x", plot_collection=first, visuals=visuals)
    lines = second.get_target("x", {}).lines
    assert [line.get_color() == "red" for line in lines] == [False, True]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("s", {}, r"Its paths are \['x'\]"),
        ("x", {"truth": np.zeros(3)}, "pass a tuple"),
        ("x", {"data": ([0, 1], [1, 2, 3])}, "2 times"),
        ("x", {"data": (pd.to_datetime(["2020"]), [1])}, "must be numbers"),
        ("x", {"data": ([0], [1], ["a"])}, r"must be \(times, values\)"),
        ("x", {"coords": {"tim": 0}}, "tim"),
        ("x", {"visuals": {"bands": False}}, "Unknown visuals"),
    ],
)
def test_bad_arguments_are_explained(rng, name, options, message):
    idata = result(brownian(rng), s=np.zeros((4, 500)))
    with pytest.raises(ValueError, match=message):
        plot_path(idata, name, backend="none", **options)


def test_a_scalar_path_has_no_phase_portrait(rng):
    with pytest.raises(ValueError, match="x_state"):
        plot_phase(result(brownian(rng)), "x")
