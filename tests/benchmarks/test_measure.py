"""The measure, on made-up draws whose quality is known."""

import numpy as np
import pytest

from benchmarks import report
from benchmarks.measure import Run, disagreement, monitored, score
from benchmarks.problems import PROBLEMS

PROBLEM = PROBLEMS["unknown_noise"]
CASE = PROBLEM.case()


@pytest.fixture
def draws():
    """Independent draws with the exact moments."""
    rng = np.random.default_rng(0)
    path, *parameters = PROBLEM.exact
    x = rng.standard_normal((2, 500, PROBLEM.n + 1))
    x[:, :, 400::400] = path.mean + path.sd * x[:, :, 400::400]
    return {"x": x} | {p.variable: rng.normal(p.mean, p.sd, (2, 500)) for p in parameters}


def test_independent_exact_draws_converge(draws):
    result = score(CASE, Run(draws, evaluations=4000, seconds=2, setup_seconds=9))
    assert result.converged
    assert 600 < result.ess < 1000
    assert (result.rate, result.evaluations_per_ess) == (result.ess / 2, 4000 / result.ess)


def test_the_slowest_quantity_sets_the_ess(draws):
    draws["s"] = np.repeat(draws["s"][:, :50], 10, axis=1)
    assert score(CASE, Run(draws, 1, 1, 1)).ess < 150


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: s + 0.03,
        lambda s: s.mean() + 1.3 * (s - s.mean()),
        lambda s: s + np.array([[0.02], [-0.02]]),
        lambda s: s * np.nan,
    ],
    ids=["mean", "sd", "chains apart", "nan"],
)
def test_wrong_draws_do_not_converge(draws, spoil):
    draws["s"] = spoil(draws["s"])
    assert not score(CASE, Run(draws, 1, 1, 1)).converged


def test_the_ratio_is_to_the_best_peer(draws):
    runs = {
        report.OURS: Run(draws, 1, 0.5, 1),
        "slow": Run(draws, 1, 40, 1),
        "fast": Run(draws, 1, 10, 1),
        "stopped": Run({}, np.nan, 60, 1, capped=True),
    }
    table = report.tabulate([report.record(CASE, *item) for item in runs.items()])
    np.testing.assert_allclose(table["ratio"], [20, 0.25, 1, np.nan])
    assert list(table["converged"]) == ["1/1", "1/1", "1/1", "0/1"]
    assert "20.00" in report.render(table)


def test_a_gap_counts_only_beyond_the_allowance(draws):
    shifted = draws | {"s": draws["s"] + 0.5 * draws["s"].std()}
    pair = monitored(CASE, shifted), monitored(CASE, draws)
    assert disagreement(*pair) == pytest.approx(0.5 / np.sqrt(2 / 1000), rel=0.2)
    assert disagreement(*pair, allowance=0.51) < 0
