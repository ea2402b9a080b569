"""Diffusions: densities, pins, bounds, degenerate noise and the classic mistakes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import pymc_pathspace as ps
from tests.probes import (
    Gaussian,
    assert_same_law,
    draw,
    exact_law,
    flat_function,
    log_density,
)

GRID = ps.Grid(0, 1, 6, include=[0.07])
T, H = GRID.nodes[:-1], np.diff(GRID.nodes)


def many_paths(process, count, end, n):
    """Independent draws, as the groups of one grid."""
    times, groups = np.tile([0, end], count), np.repeat(np.arange(count), 2)
    with pm.Model():
        return draw(process.prior("x", ps.Grid.from_times(times, n, groups=groups)))


@pytest.mark.parametrize("pins", [{}, {"end": 0.3}])
def test_euler_density_with_time_and_state_dependent_coefficients(pins):
    process = ps.Diffusion(
        lambda x, t: x - x**3 + pt.sin(t), lambda x, t: 1 + t + x**2, 0.5, scheme="euler", **pins
    )
    x = np.array([0.5, 0.1, -0.4, 0.9, 1.2, 0.2, -0.1, 0.3])
    a = x[:-1]
    steps = stats.norm(a + H * (a - a**3 + np.sin(T)), np.sqrt(H) * (1 + T + a**2))
    with pm.Model():
        assert log_density(process.prior("x", GRID), x) == pytest.approx(steps.logpdf(x[1:]).sum())


def test_euler_density_with_more_noises_than_components():
    root = np.array([[1.0, 0.5, 0.0], [-0.3, 0.2, 0.7]])
    process = ps.Diffusion(lambda x, t: [x[1], -x[0] * x[1]], root, [1, 0], scheme="euler")
    with pm.Model():
        x = draw(path := process.prior("x", GRID))
    means = x[:-1] + H[:, None] * np.column_stack([x[:-1, 1], -x[:-1].prod(axis=1)])
    terms = [
        Gaussian(m, h * root @ root.T).logpdf(y) for m, h, y in zip(means, H, x[1:], strict=True)
    ]
    assert log_density(path, x) == pytest.approx(sum(terms))


def test_euler_density_above_a_bound_is_that_of_the_logarithm_by_ito():
    process = ps.Diffusion(lambda x, t: 3 - x, lambda x, t: pt.sqrt(x), 2, lower=1, scheme="euler")
    with pm.Model():
        x = draw(path := process.prior("x", GRID))
    a, g = x[:-1], x[:-1] - 1
    steps = stats.lognorm(np.sqrt(H * a) / g, 1, g * np.exp(H * ((3 - a) / g - a / g**2 / 2)))
    assert log_density(path, x) == pytest.approx(steps.logpdf(x[1:]).sum())


@pytest.mark.parametrize(
    "sigma", [lambda s: [0, s], lambda s: s * np.array([0, 1]), lambda s: pt.diag([0, s])]
)
def test_hypoelliptic_density_is_that_of_the_noisy_component(sigma):
    with pm.Model():
        s = pm.Data("s", 0.7)
        process = ps.Diffusion(lambda x, t: [x[1], -(x[0] ** 3)], sigma(s), [1, 0], scheme="euler")
        x = draw(path := process.prior("x", GRID))
        with pytest.raises(ValueError, match=r"noise does not enter .* \[0\]"):
            process.prior("pinned", GRID, through=([1], [[0.5, np.nan]]))
    np.testing.assert_allclose(np.diff(x[:, 0]), H * x[:-1, 1])
    steps = stats.norm(x[:-1, 1] - H * x[:-1, 0] ** 3, 0.7 * np.sqrt(H))
    assert log_density(path, x) == pytest.approx(steps.logpdf(x[1:, 1]).sum())


def test_hypoelliptic_law_approaches_integrated_brownian_motion():
    with pm.Model() as model:
        x = ps.Diffusion(lambda x, t: [x[1], 0], [0, 1], [0, 0]).prior("x", ps.Grid(0, 1, 20))
    expected = Gaussian(np.zeros(2), np.array([[1 / 3 - 1 / (12 * 20**2), 1 / 2], [1 / 2, 1]]))
    assert_same_law(exact_law(model, x[-1])[0], expected)


def test_geometric_brownian_motion_is_exact():
    times, prices = np.array([0, 1, 4.0]), np.array([2.0, 0.5, 7.0])
    grid = ps.Grid.from_times(times, substeps=3)
    with pm.Model() as model:
        s = pm.Data("s", 0.4)
        process = ps.Diffusion(lambda x, t: 0.1 * x, lambda x, t: 2 * (x * s), 2.0, lower=0)
        x = process.prior("x", grid, through=(times, prices))
    gaps = np.diff(times)
    exact = stats.lognorm(0.8 * np.sqrt(gaps), scale=prices[:-1] * np.exp((0.1 - 0.32) * gaps))
    assert exact_law(model, pt.log(x))[1] == pytest.approx(exact.logpdf(prices[1:]).sum())


@pytest.mark.parametrize("s", [0.8, 2.5])
def test_cir_has_its_exact_moments_also_without_fellers_condition(s):
    process = ps.Diffusion(lambda x, t: 1 - x, lambda x, t: s * pt.sqrt(x), 0.5, lower=0)
    x = many_paths(process, 4000, end=2, n=200)
    assert np.all(x > 0) and np.isfinite(x).all()
    scale = s**2 * (1 - np.exp(-2)) / 4
    exact, last = stats.ncx2(4 / s**2, 0.5 * np.exp(-2) / scale, scale=scale), x[:, -1]
    for f in (lambda x: x, lambda x: np.exp(-x)):
        assert abs(f(last).mean() - exact.expect(f)) < 4 * f(last).std() / np.sqrt(len(x))


@pytest.mark.parametrize("lower", [0.0, -3.0])
def test_a_path_that_is_absorbed_stays_finite_at_its_bound(lower):
    process = ps.Diffusion(
        lambda x, t: 0, lambda x, t: pt.sqrt(x - lower), lower + 0.1, lower=lower
    )
    x = many_paths(process, 200, end=20, n=400)
    assert np.all(x >= lower) and np.median(x[:, -1]) < lower + 1e-12


@pytest.mark.parametrize("k", [0.1, 0.2, 0.5])
def test_a_dose_at_a_trough_is_not_lost_in_the_logarithm(k):
    drift = lambda x, t: 10.0 * (t > 24) - k * x  # noqa: E731
    process = ps.Diffusion(drift, lambda x, t: 0.05 * x, 10.0, lower=0)
    exact = 10 * np.exp(-25 * k) + 10 / k * (1 - np.exp(-k))
    assert many_paths(process, 1000, 25, 400)[:, -1].mean() == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_chain_of_nearly_empty_compartments_fills(order):
    rates = np.array([[-1, 0, 0], [1, -0.5, 0], [0, 0.5, -0.1]])[order, order]
    start = np.array([10, 1e-9, 1e-9])[order]
    process = ps.Diffusion(lambda x, t: pt.dot(rates, x), lambda x, t: 1e-9 * x, start, lower=0)
    with pm.Model():
        end = draw(process.prior("x", ps.Grid(0, 2, 40)))[-1]
    np.testing.assert_allclose(end, linalg.expm(2 * rates) @ start, rtol=0.01)


def test_a_dose_at_a_trough_enters_at_a_steady_rate_within_its_step():
    times = np.array([0.05, 0.125, 0.2, 0.25])
    process = ps.Diffusion(lambda x, t: 40 - x, lambda x, t: 1e-9 * x, 0.05, lower=0)
    with pm.Model():
        process.prior("x", ps.Grid(0, 0.25, 1))
        found = draw(process.conditional("new", times))
    np.testing.assert_allclose(found, 40 - 39.95 * np.exp(-times), rtol=0.1)
    assert found[-1] == pytest.approx(40 - 39.95 * np.exp(-0.25), rel=0.01)


@pytest.mark.parametrize("end", [0.3, 0.1 + 0.2])
def test_eulers_scheme_gives_a_pulse_the_cells_between_its_ends(end):
    process = ps.Diffusion(lambda x, t: 10.0 * (t > 0.1) * (t < end), 1e-9, 0.0, scheme="euler")
    with pm.Model():
        x = process.prior("x", ps.Grid.from_times([0.1, 0.3, 1.0], start=0, max_step=0.1))
    assert draw(x)[-1] == pytest.approx(2.0)


def test_a_drift_that_acts_at_one_instant_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="pulse over a cell"):
        ps.ODE(lambda x, t: 1.0 * pt.eq(t % 0.5, 0), 0.0).prior("x", GRID)


def test_new_times_stay_above_the_bound():
    with pm.Model():
        process = ps.Diffusion(lambda x, t: 1 - x, lambda x, t: 2.5 * pt.sqrt(x), 0.01, lower=0)
        process.prior("x", ps.Grid(0, 5, 100))
        new = draw(process.conditional("new", np.linspace(0, 10, 777)), 20)
    assert new.min() > 0 and new.max() < 100


def test_only_some_components_need_a_bound():
    process = ps.Diffusion(
        lambda x, t: [1 - x[0], -1], lambda x, t: [2 * pt.sqrt(x[0]), 1], [1, 0], lower=[0, -np.inf]
    )
    x = many_paths(process, 100, end=3, n=60)
    assert x[..., 0].min() > 0 > x[:, -1, 1].mean()


def bridge_law(process, n=64):
    with pm.Model() as model:
        x = process.prior("x", ps.Grid(0, 1, n))
    return exact_law(model, x[n // 2 :: n // 2])


def test_a_free_end_feels_the_drift():
    law, _ = bridge_law(ps.Diffusion(lambda x, t: -2 * x, 1, 1))
    assert law.mean[1] == pytest.approx(np.exp(-2), abs=1e-4)


def test_a_bridge_weighs_the_drift_by_sigma():
    law, _ = bridge_law(ps.Diffusion(lambda x, t: -2 * x, 0.5, 1, end=1))
    assert law.mean[0] == pytest.approx(1 / np.cosh(1), abs=1e-3)


def test_a_rotation_does_not_narrow_a_bridge():
    law, _ = bridge_law(ps.Diffusion(lambda x, t: [-3 * x[1], 3 * x[0]], 1, [0, 0], end=[0, 0]))
    np.testing.assert_allclose(np.diag(law.cov)[:2], 0.25, atol=1e-3)


@pytest.mark.parametrize("k", [0.5, 4.0])
def test_an_end_informs_the_drift_by_its_transition_density(k):
    _, evidence = bridge_law(ps.Diffusion(lambda x, t: -k * x, 1, 2, end=0.3))
    exact = stats.norm(2 * np.exp(-k), np.sqrt(-np.expm1(-2 * k) / (2 * k)))
    assert evidence == pytest.approx(exact.logpdf(0.3), abs=5e-3)


def test_double_well_bridge_has_its_width_and_weights_that_survive_refinement():
    sizes = []
    for n in (64, 1024):
        with pm.Model() as model:
            x = ps.Diffusion(lambda x, t: 4 * x * (1 - x**2), 1, 0, end=0).prior(
                "x", ps.Grid(0, 1, n)
            )
        graphs = [model.logp(), model.replace_rvs_by_values([x])[0][n // 2]]
        noises = np.random.default_rng(0).standard_normal((3000, n + 1))
        logp, middle = np.transpose(list(map(flat_function(model, graphs), noises)))
        weights = special.softmax(logp + (noises**2).sum(axis=1) / 2)
        square = weights @ middle**2
        assert abs(square - 0.698**2) < 4 * np.sqrt(weights**2 @ (middle**2 - square) ** 2)
        sizes.append(1 / (weights @ weights))
    assert sizes[1] > sizes[0] / 2 > 200


@pytest.mark.parametrize(
    "rate",
    [
        lambda t: 10.0 * (t < 0.3),
        lambda t: 10.0 * (t <= 0.3),
        lambda t: 10.0 * (t > 0.4) * (t < 0.7),
        lambda t: pt.as_tensor(np.array([4.0, 2.0]))[pt.floor(2 * t).astype(int)],
    ],
)
def test_runge_kutta_is_exact_for_a_rate_that_jumps_at_nodes(rate):
    with pm.Model():
        x = ps.ODE(lambda x, t: rate(t), 0.0).prior("x", ps.Grid(0, 1, 10))
    assert draw(x)[-1] == pytest.approx(3, rel=1e-12)


def test_a_start_may_be_unknown_in_the_components_that_the_first_pin_leaves_free():
    grid, seen = ps.Grid(0, 1, 2), np.array([[0.0, np.nan], [0.3, np.nan], [0.1, np.nan]])

    def density(first, price=0.0):
        with pm.Model() as model:
            variance = pm.LogNormal("variance")
            start = [variance if price is None else price, variance]
            process = ps.Diffusion(lambda x, t: [x[1], -x[1]], 1.0, start)
            process.prior("x", grid, through=(grid.times[first:], seen[first:]))
        return model.compile_logp(mode="FAST_COMPILE")(model.initial_point())

    assert density(0) == pytest.approx(density(1))
    with pytest.raises(ValueError, match="start is a model variable"):
        density(0, price=None)
    with pytest.raises(ValueError, match=r"start is 2\.0"):
        density(0, price=2.0)
