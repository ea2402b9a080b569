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
from pymc_pathspace.numerics.symbolic.layout import LANES, tiled
from pymc_pathspace.numerics.symbolic.loop import Access, Buffer, Loop, compile_loop, pointers, run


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


@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
def test_bounded_functions_match_the_c_library_and_keep_their_bounds(name):
    quarters = np.pi / 2 * np.arange(1000)
    sizes = [*np.logspace(-300, 14, 5000), *np.linspace(0, 50, 5000), *quarters, np.inf, np.nan]
    x = np.concatenate([sizes, np.negative(sizes)])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(applied(name, x), getattr(np, name)(x), rtol=1e-15)
    assert np.nanmax(abs(applied(name, x))) == 1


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


def test_runs_abreast_give_the_bits_of_single_runs():
    state = apply("limit", read(1, 0) * read(0, 0)) + apply("sin", read(2, 0)) / read(1, 1)
    body = (Slot(0, 0), state), (Slot(3, 0), state), (Slot(3, 1), state * state)
    buffers = (
        Buffer(1, Access.SHARED),
        Buffer(2, Access.TILES),
        *map(Buffer, (1, 2), [Access.ROW] * 2, strict=True),
    )
    loop, rng, segments = Loop(buffers, (body,)), np.random.default_rng(0), np.array([[0, 0, 23]])
    table, noises = tiled(rng.normal(size=(23, 2)), Access.TILES), rng.normal(size=(LANES, 23))
    single, abreast = (
        [[np.full(1, 0.1 * j), table, noises[j], np.zeros(46)] for j in range(LANES)]
        for _ in range(2)
    )
    for arrays in single:
        run(compile_loop(loop).address, segments, arrays)
    program = compile_loop(loop._replace(abreast=True, common=frozenset([1])))
    run(program.address, segments, np.array(list(map(pointers, abreast))))
    assert len({arrays[3][-1] for arrays in single}) == LANES
    for one, other in zip(single, abreast, strict=True):
        np.testing.assert_array_equal(one[3], other[3])


@pytest.mark.parametrize("width", [1, 3, 6])
@pytest.mark.parametrize(("first", "end"), [(1, 4), (3, 9), (2, 30), (8, 24)])
def test_a_segment_touches_only_its_own_rows(width, first, end):
    body = tuple((Slot(1, c), 2 * read(0, c) + read(0, 0, lag=1)) for c in range(width))
    body += ((Slot(2, 0), read(2, 0) + read(0, 0) * read(0, 0)),)
    buffers = Buffer(width, Access.ROW), Buffer(width, Access.ROW), Buffer(1, Access.SHARED)
    x, y, total = np.full((40, width), np.nan), np.full((40, width), 7.0), np.zeros(1)
    x[first - 1 : end] = np.random.default_rng(0).normal(size=(end - first + 1, width))
    expected = y.copy()
    expected[first:end] = 2 * x[first:end] + x[first - 1 : end - 1, :1]
    run(compile_loop(Loop(buffers, (body,))).address, np.array([[0, first, end]]), [x, y, total])
    np.testing.assert_allclose(y, expected)
    assert total == pytest.approx(np.sum(x[first:end, 0] ** 2))
