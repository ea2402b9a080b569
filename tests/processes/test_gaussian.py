"""Gaussian processes against dense formulas."""

import numpy as np
import pymc as pm
import pytest

import pymc_pathspace as ps
from tests.probes import (
    Gaussian,
    assert_draws_follow,
    assert_same_law,
    draw,
    exact_law,
    log_density,
)
from tests.processes.dense import CASES, ROOT

TIMES = np.array([0, 0.1, 0.45, 0.5, 1.4, 3.0])
GRID = ps.Grid.from_times(TIMES)


@pytest.mark.parametrize("case", CASES)
def test_law_is_exact_and_normalised_with_tiny_and_huge_gaps(case):
    process, dense = CASES[case]
    times = np.array([0, 1e-9, 0.3, 0.3 + 1e-9, 0.3 + 2e-9, 0.31, 1.4, 40])
    with pm.Model() as model:
        x = process().prior("x", ps.Grid.from_times(times))
    law, evidence = exact_law(model, x)
    assert_same_law(law, dense(times), 1e-11)
    assert evidence == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize(("nu", "slope_variance"), [(1.5, 3.0), (2.5, 5 / 3)])
def test_matern_increment_over_a_tiny_gap_is_its_slope(nu, slope_variance):
    with pm.Model() as model:
        x = ps.Matern(nu, ls=2.0).prior("x", ps.Grid.from_times([0, 1e-9, 1]))
    law, _ = exact_law(model, (x[1] - x[0]) / 1e-9)
    assert law.cov.item() == pytest.approx(slope_variance / 4, rel=1e-5)


@pytest.mark.parametrize(
    "case", ["brownian", "correlated brownian", "started ou", "correlated ou", "matern 1/2"]
)
def test_density_of_a_path(case):
    process, dense = CASES[case]
    with pm.Model():
        x = process().prior("x", GRID)
    value, law = draw(x), dense(TIMES)
    random = np.flatnonzero(np.diag(law.cov) > 1e-14)
    assert log_density(x, value) == pytest.approx(law.take(random).logpdf(value.ravel()[random]))


@pytest.mark.parametrize("case", CASES)
def test_pins_give_the_conditional_law_and_their_own_density(case):
    process, dense = CASES[case]
    law = dense(TIMES)
    width = len(law.mean) // len(TIMES)
    seen = np.array([[0.3, np.nan], [-1.0, 0.7], [0.2, 0.1]])[:, :width]
    nodes = np.array([2, 5, 3])
    with pm.Model() as model:
        x = process().prior("x", GRID, through=(TIMES[nodes], seen))
    known = ~np.isnan(seen)
    expected, density = law.given((nodes[:, None] * width + np.arange(width))[known], seen[known])
    found, evidence = exact_law(model, x)
    assert_same_law(found, expected)
    assert evidence == pytest.approx(density)


@pytest.mark.parametrize("case", ["random start", "stationary ou", "matern 5/2"])
def test_a_pin_on_a_random_start_counts(case):
    process, dense = CASES[case]
    with pm.Model() as model:
        x = process().prior("x", GRID, through=([0, 0.5], [1.0, 0.2]))
    expected, density = dense(TIMES).given([0, 3], np.array([1.0, 0.2]))
    found, evidence = exact_law(model, x)
    assert_same_law(found, expected)
    assert evidence == pytest.approx(density)


def test_bridge_is_normalised_and_other_pins_are_data():
    motion = Gaussian(np.full(6, 1.0), 1.3**2 * np.minimum.outer(TIMES, TIMES))
    bridge, _ = motion.given([5], np.array([-2.0]))
    pinned, density = bridge.given([2], np.array([0.5]))
    for through, expected, weight in [(None, bridge, 0), (([0.45], [0.5]), pinned, density)]:
        with pm.Model() as model:
            x = ps.BrownianBridge(1.3, 1, -2).prior("x", GRID, through=through)
        found, evidence = exact_law(model, x)
        assert_same_law(found, expected)
        assert evidence == pytest.approx(weight, abs=1e-10)


def test_ends_of_a_bridge_keep_their_priors():
    with pm.Model() as model:
        x = ps.BrownianBridge(1.3, pm.Normal.dist(1, 2), pm.Normal("end", -2, 3)).prior("x", GRID)
    assert_same_law(exact_law(model, x[[0, -1]])[0], Gaussian(np.array([1, -2]), np.diag([4, 9])))


@pytest.mark.parametrize(
    "process",
    [ps.BrownianMotion([[1.0], [2.0]], [0, 0]), ps.OrnsteinUhlenbeck(0.7, [[0.3], [0.6]], [0, 0])],
)
def test_components_can_share_one_noise(process):
    with pm.Model():
        value = draw(process.prior("x", GRID))
    assert value[1:].all()
    np.testing.assert_allclose(value[:, 1], 2 * value[:, 0])


@pytest.mark.parametrize("case", ["random start", "correlated ou", "integrated", "matern 5/2"])
def test_prior_draws(case):
    process, dense = CASES[case]
    with pm.Model():
        assert_draws_follow(draw(process().prior("x", GRID), 1500), dense(TIMES))


@pytest.mark.parametrize("case", ["brownian", "stationary ou", "matern 1/2"])
def test_prior_draws_through_pins(case):
    process, dense = CASES[case]
    with pm.Model():
        x = process().prior("x", GRID, through=([0.45, 1.4], [3.0, -2.0]))
    assert_draws_follow(draw(x, 1500), dense(TIMES).given([2, 4], np.array([3.0, -2.0]))[0])


@pytest.mark.parametrize(
    ("process", "seen"),
    [
        (lambda: ps.Diffusion(lambda x, t: -(x**3), 1, 0), 1.0),
        (lambda: ps.Matern(1.5, 1), 1.0),
        (lambda: ps.BrownianMotion(1, pm.Normal.dist()), 1.0),
        (lambda: ps.BrownianMotion(ROOT, [0, 0]), [1.0, np.nan]),
    ],
)
def test_prior_draws_that_would_follow_another_law_are_refused(process, seen):
    with pm.Model():
        x = process().prior("x", GRID, through=([0.5, 3], [seen, seen]))
    with pytest.raises(NotImplementedError, match="'x' is conditioned on exact values"):
        draw(x)
