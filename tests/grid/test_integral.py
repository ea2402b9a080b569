"""Integrals along a path, against closed forms and NumPy."""

import math

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from pymc_pathspace.grid import Grid

GRID = Grid.from_times([0, 1, 3, 4])
GROUPED = Grid.from_times([0, 1, 3, 0, 1, 0], groups=list("aaabbc"))


def evaluate(graph, inputs=None):
    return graph.eval(inputs, mode="FAST_COMPILE")


def test_the_trapezoid_rule_takes_one_vector_state_and_closes_over_variables():
    x, a = np.random.default_rng(0).normal(size=(4, 4)), pt.scalar("a")
    total = GRID.integral(lambda u: a * u[0] * u.sum(), x)
    assert_allclose(evaluate(total, {a: 2}), np.trapezoid(2 * x[:, 0] * x.sum(1), GRID.nodes))
    assert_allclose(evaluate(GRID.integral(pt.exp, x)), np.trapezoid(np.exp(x), GRID.nodes, axis=0))


def test_the_fe_rule_is_exact_to_degree_nine():
    assert_allclose(evaluate(GRID.integral(lambda u: u**9, GRID.nodes, "fe")), 4**10 / 10, 1e-13)


def test_a_constant_integrates_to_the_span():
    assert_allclose(evaluate(GRID.integral(lambda u: 2.0, GRID.nodes)), 8)


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ((1, 3), 8),
        ([1, 3], 8),
        ((0, [1, 4]), [1, 16]),
        (([3, 0, 1], [4, 3, 1]), [7, 9, 0]),
        ([(0, 1), (3, 4)], [1, 7]),
        (np.tile([1, 4], (50, 1)), np.full(50, 15)),
    ],
)
def test_intervals(between, expected):
    result = evaluate(GRID.integral(lambda u: 2 * u, GRID.nodes, between=between))
    assert_allclose(result, np.array(expected, float), strict=True)


def test_a_small_interval_after_a_huge_one_keeps_its_digits():
    x = np.array([60.0, 0, 0, 0])
    assert_allclose(evaluate(GRID.integral(pt.exp, x, between=([0, 3], [1, 4])))[1], 1)


def test_intervals_of_dates():
    dates = pd.date_range("2024-01-01", periods=3, freq="2D", tz="Asia/Tokyo")
    grid = Grid.from_times(dates, unit="1D")
    result = grid.integral(lambda u: u, grid.nodes, between=(dates[:-1], dates[1:]))
    assert_allclose(evaluate(result), [2, 6])


@pytest.mark.parametrize("rule", ["trapezoid", "fe"])
def test_groups_ignore_their_padding(rule):
    x = 2 * GROUPED.nodes
    x[1, 2] = x[2, 1:] = np.nan

    def integral(**options):
        return evaluate(GROUPED.integral(lambda u: u, x, rule, **options))

    assert_allclose(integral(), [9, 1, 0])
    assert_allclose(integral(groups=["b", "a"]), [1, 9])
    assert_allclose(integral(between=([0, 1], [1, 3]), groups=["b", "a"]), [1, 8])


def test_an_interval_without_groups_is_taken_in_every_group():
    grid = Grid.from_times([0, 1, 3, 0, 1], groups=list("aaabb"))
    result = grid.integral(lambda u: u, grid.nodes * [[2], [4]], between=(0, [1, 0, 1]))
    assert_allclose(evaluate(result), [[1, 0, 1], [2, 0, 2]])


@pytest.mark.parametrize(
    ("F", "options", "error", "message"),
    [
        (math.sin, {}, TypeError, "pt.sin"),
        (lambda u: u if u > 0 else 0, {}, TypeError, "pt.where"),
        (pt.sin, {"rule": "simpson"}, ValueError, "'trapezoid' or 'fe'"),
        (pt.sin, {"between": (3, 1)}, ValueError, "ends before it starts"),
        (pt.sin, {"between": (0, 2)}, ValueError, "not a node"),
        (pt.sin, {"between": [0, 1, 3]}, ValueError, "one row"),
    ],
)
def test_bad_integrals_are_named(F, options, error, message):
    with pytest.raises(error, match=message):
        GRID.integral(F, GRID.nodes, **options)
