"""The comparison's measures, on chains whose efficiency is known."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from pymc_pathspace.analysis import SamplerComparison, compare_samplers
from pymc_pathspace.analysis.comparison import tabulate
from pymc_pathspace.grid import Grid
from tests.diagnostics.synthetic import brownian, result

# Lag-one correlation, and a factor on the path that should be 1.
SAMPLERS = {"good": (0, 1), "slow": (0.8, 1), "wrong": (0.3, 0.8), "stuck": (0, 0)}


@pytest.fixture(scope="module")
def comparison():
    rng = np.random.default_rng(5)
    stats = {"mean_tree_accept": np.full((2, 500), 0.7), "n_steps": np.full((2, 500), 4)}
    idatas = {}
    for name, (correlation, factor) in SAMPLERS.items():
        for n, seed in np.ndindex(2, 3):
            idata = result(factor * brownian(rng, 2, 500, 4 * 2**n, correlation), stats=stats)
            idata["posterior"].attrs["sampling_time"] = 2.0 + seed
            idatas[name, 4 * 2**n, seed] = idata
    return SamplerComparison(tabulate(idatas), idatas, {})


def test_each_run_has_its_cost_and_its_worst_ess(comparison):
    table = comparison.table
    assert len(table) == 24
    np.testing.assert_allclose(table["acceptance"], 0.7)
    np.testing.assert_allclose(table["ess_per_evaluation"], table["ess"] / 4000)
    np.testing.assert_allclose(table["ess_per_second"], table["ess"] / (2 + table["seed"]))
    ess = table.groupby("sampler")["ess"].mean()
    assert ess["stuck"] == 0
    assert 1000 / 9 / 2 < ess["slow"] < 1000 / 9 < 700 < ess["good"] < 1000


def test_errors_are_taken_over_seeds(comparison):
    runs = comparison.table.query("sampler == 'slow' and n == 8")["ess"]
    row = comparison.summary().loc["slow", 8]
    assert (row["ess"], row["ess_se"]) == pytest.approx((runs.mean(), runs.std() / 3**0.5))


def test_only_wrong_posteriors_are_flagged(comparison):
    flagged = comparison.summary().query("disagrees").index
    assert list(flagged) == [("wrong", 4), ("wrong", 8), ("stuck", 4), ("stuck", 8)]


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_the_plot_has_a_panel_for_each_measure(comparison, tmp_path, backend):
    plot = comparison.plot(backend=backend)
    plot.savefig(tmp_path / ("plot.png" if backend == "matplotlib" else "plot.html"))
    assert plot.viz["disagrees"]["study"].notnull().sum() == 3
    plt.close("all")


@pytest.mark.parametrize(
    ("samplers", "message"),
    [([], "empty"), (["gibbs"], "Unknown sampler"), ([lambda: None], "distinct names")],
)
def test_bad_samplers_are_refused_before_any_work(samplers, message):
    with pytest.raises(ValueError, match=message):
        compare_samplers(None, Grid(0, 1, 4), samplers)
