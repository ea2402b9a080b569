"""Compiled loops against NumPy, and the kernels' normal draws against their law."""

from itertools import pairwise

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.numerics.binding import compiled
from pymc_pathspace.numerics.normals import Bits, fill_normal
from pymc_pathspace.numerics.symbolic.expression import Slot, apply, read
from pymc_pathspace.numerics.symbolic.layout import tiled
from pymc_pathspace.numerics.symbolic.loop import Access, Buffer, Loop, compile_loop, run


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("layout", [Access.ROW, Access.TILES])
def test_segments_of_any_length_give_the_same_bits(reverse, layout):
    state = apply("sin", read(1, 0) * read(0, 0)) + read(1, 1)
    body = (Slot(0, 0), state), (Slot(0, 1), read(0, 1) + state * state), (Slot(2, 0), state)
    buffers = Buffer(2, Access.SHARED), Buffer(2, layout), Buffer(1, Access.ROW)
    program = compile_loop(Loop(buffers, (body,), reverse))
    table = np.random.default_rng(0).normal(size=(23, 2))
    tiles = tiled(table, layout)

    def solve(edges):
        registers, path = np.zeros(2), np.zeros(23)
        segments = np.array([[0, a, b] for a, b in pairwise(edges)])
        run(program.address, segments, [registers, tiles, path])
        return path, registers[1]

    expected, x = np.zeros(23), 0.0
    for k in range(23)[:: -1 if reverse else 1]:
        expected[k] = x = np.sin(table[k, 0] * x) + table[k, 1]
    path, total = solve([0, 23])
    np.testing.assert_allclose(path, expected, rtol=1e-12)
    assert total == pytest.approx(expected @ expected)
    for edges in ([0, 2, 3, 4, 5, 14, 23], range(24)):
        np.testing.assert_array_equal(solve(edges)[0], path)


def applied(name, x):
    y, body = np.zeros(len(x)), ((Slot(1, 0), apply(name, read(0, 0))),)
    program = compile_loop(Loop((Buffer(1, Access.ROW),) * 2, (body,)))
    run(program.address, np.array([[0, 0, len(x)]]), [x, y])
    return y


def test_the_exponential_for_small_arguments_is_accurate():
    x = np.linspace(-4, 4, 101)
    np.testing.assert_allclose(applied("small_exp", x), np.exp(x), rtol=1e-11)


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_elementary_functions_match_the_c_library_in_loops_and_in_likelihoods(name):
    sizes = np.concatenate([np.logspace(-323, 308, 5000), np.linspace(0, 750, 5000), [1, np.inf]])
    x = np.concatenate([sizes, -sizes, np.linspace(0.5, 2, 1000), [np.nan]])
    given, found = pt.vector(), np.zeros(len(x))
    native = NativeFunction({0: given}, {0: getattr(pt, name)(given)})
    (node,) = native.function.maker.fgraph.apply_nodes
    assert node.op.scalar_op.original is getattr(pt, name).scalar_op
    assert native.bind({0: x}, {0: found})()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    for result in (applied(name, x), found):
        np.testing.assert_allclose(result, expected, rtol=1e-15, atol=1e-323)


def test_normal_draws_have_the_right_law_far_into_the_tails():
    rng, draws = np.random.default_rng(0), np.empty(10_000_000)
    compiled(fill_normal.py_func)(Bits.of(rng), draws)
    edges = np.concatenate([[-np.inf], np.linspace(-4.5, 4.5, 181), [np.inf]])
    counts, _ = np.histogram(draws, edges)
    assert stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * len(draws)).pvalue > 1e-3
    for series in (draws, (draws**2 - 1) / 2**0.5):
        for lag in (1, 32, 64):
            assert abs(series[lag:] @ series[:-lag]) < 4 * len(draws) ** 0.5


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65])
def test_normal_draws_fill_their_array_and_no_more(count):
    rng, room = np.random.default_rng(0), np.zeros(200)
    compiled(fill_normal.py_func)(Bits.of(rng), room[:count])
    assert room[:count].all() and not room[count:].any()
