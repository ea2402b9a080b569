"""The study's conclusions, on independent draws with a known bias."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import zscore

from pymc_pathspace.analysis import RefinementStudy
from pymc_pathspace.grid import Grid
from tests.diagnostics.synthetic import brownian, result


def study_of(shift=0.0, inflation=0.0, levels=4, draws=2000):
    """Return a study in which the draws of s have mean shift / n and sd 1 + inflation / n."""
    rng = np.random.default_rng(3)
    grids = [Grid(0, 1, 4 * 2**level) for level in range(levels)]
    idatas = [
        result(
            brownian(rng, 4, draws, grid.n, correlation=0),
            s=shift / grid.n + (1 + inflation / grid.n) * zscore(rng.normal(size=(4, draws)), None),
        )
        for grid in grids
    ]
    return RefinementStudy(None, grids, idatas)


def test_a_bias_is_measured_and_the_first_sufficient_grid_is_named():
    study = study_of(shift=4)
    rows = study.summary(tolerance=0.35).loc["s"]
    assert list(rows.index) == [4, 8, 16, 32]
    np.testing.assert_allclose(rows["mcse"], 8000**-0.5, rtol=0.1)
    np.testing.assert_allclose(rows["change"], [np.nan, -0.5, -0.25, -0.125], atol=0.05)
    assert rows["order"].iloc[0] == pytest.approx(1, abs=0.2)
    assert abs(rows["extrapolated"].iloc[0]) < 3 * rows["extrapolated_error"].iloc[0] < 0.15
    assert list(rows["verdict"]) == ["refine further"] * 2 + ["fine enough"] * 2
    assert study.verdict(tolerance=0.35) == "fine enough from n = 16"


def test_the_path_is_compared_at_the_same_times_without_its_fixed_start():
    table = study_of().summary(times=[0, 0.25, 1])
    assert list(table.index.unique("quantity")) == ["x at time 0.25", "x at time 1", "s"]
    np.testing.assert_allclose(table.loc["x at time 0.25", "sd"], 0.5, rtol=0.03)


def test_groups_are_compared_at_their_own_times():
    rng = np.random.default_rng(4)
    grid = Grid.from_times([0, 1, 2, 5, 7], groups=list("aaabb"))
    grids = [grid, grid.refine(), grid.refine(4)]
    idatas = [
        result(rng.normal(g.nodes, 0.01, (2, 50, *g.shape)), dims=("group", "time"), nodes=g.nodes)
        for g in grids
    ]
    means = RefinementStudy(None, grids, idatas).summary()["mean"].unstack("n")
    np.testing.assert_allclose(means.T, [[0, 1, 2, 5, 7]] * 3, atol=0.01)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"shift": 30}, "refine further: n = 32 still biases s"),
        ({"inflation": 16}, "refine further: n = 32 still biases s"),
        ({"draws": 15}, "unresolved by these draws"),
        ({"levels": 2}, "unresolved: two grids"),
    ],
)
def test_a_grid_is_not_passed_without_evidence(options, verdict):
    assert study_of(**options).verdict().startswith(verdict)


def test_chains_in_different_modes_leave_the_study_unresolved():
    study = study_of()
    study.idatas[0]["posterior"]["s"].values[0] += 10
    assert set(study.summary()["verdict"]) == {"unresolved"}
    assert "the chains failed at n = " in study.verdict()


def test_a_time_off_the_coarsest_grid_is_refused():
    with pytest.raises(ValueError, match="0.125 is not a node"):
        study_of(draws=10).summary(times=[0.125])


def test_the_plot_shows_the_error_falling_on_log_axes():
    axes = study_of(shift=8).plot(backend="matplotlib").iget_target(0, 0)
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    n, error = axes.lines[1].get_data()
    np.testing.assert_allclose(error, 8 / n, atol=0.1)
    plt.close("all")


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_the_plot_has_log_axes_in_a_browser(tmp_path, backend):
    study_of(shift=8, draws=100).plot(backend=backend).savefig(tmp_path / "plot.html")
    marker = {"bokeh": "LogAxis", "plotly": '"type":"log"'}[backend]
    assert marker in (tmp_path / "plot.html").read_text()
