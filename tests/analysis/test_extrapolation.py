import numpy as np
import pytest

from pymc_pathspace.analysis.extrapolation import extrapolate

N = np.array([8, 16, 32, 64])


@pytest.mark.parametrize("order", [0.5, 1, 2])
@pytest.mark.parametrize("error", [0, 1e-4])
def test_a_power_law_gives_its_order_and_limit(order, error):
    bias = (N / 8) ** -float(order)
    fit = extrapolate(N, 3 + bias, np.full(4, error))
    assert fit.order == pytest.approx(order, rel=0.01)
    assert fit.limit == pytest.approx(3, abs=0.01)
    np.testing.assert_allclose(fit.bias, bias, atol=0.01)


@pytest.mark.parametrize(("size", "order"), [(0, 1), (0.3, 0.5), (0.3, 1), (3, 1), (3, 2)])
def test_two_errors_cover_the_limit(size, order):
    rng = np.random.default_rng(0)
    values = size * (N / 8) ** -float(order) + rng.normal(0, 0.02, (300, 4))
    fits = [extrapolate(N, row, np.full(4, 0.02)) for row in values]
    assert np.mean([abs(fit.limit) < 2 * fit.limit_error for fit in fits]) > 0.9


def test_noise_alone_has_no_order():
    assert np.isnan(extrapolate(N, np.array([0.01, -0.01, 0.02, 0]), np.full(4, 0.02)).order)


def test_two_grids_that_agree_by_luck_do_not_shrink_the_error():
    # Euler's sd in the middle of a double-well bridge, whose limit is 0.872.
    fit = extrapolate(N[1:], np.array([0.873, 0.854, 0.855]), np.full(3, 5e-4))
    assert abs(fit.limit - 0.872) < fit.limit_error


def test_a_coarse_level_outside_the_law_is_dropped():
    fit = extrapolate(N, np.array([-5, 0.5, 0.25, 0.125]), np.full(4, 1e-3))
    assert (fit.order, fit.limit, fit.bias[0]) == pytest.approx((1, 0, -5), abs=0.02)
