"""Reading a path at nodes and at symbolic times."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pymc_pathspace.grid import Grid, PathAt

GRID = Grid.from_times([0, 1, 3, 4])
SQUARE = Grid.from_times([0, 1, 2, 0, 5, 7], groups=list("aaabbc"))
PATH = np.random.default_rng(0).normal(size=(4, 2))


def evaluate(graph, inputs=None):
    return graph.eval(inputs, mode="FAST_COMPILE")


def test_at_keeps_the_row_order_in_one_gather():
    x = pt.tensor("x", shape=(4, 2))
    rows = GRID.at(x, [4, 0, 4])
    assert rows.type.shape == (3, 2)
    assert rows.owner.inputs[0] is x
    assert_array_equal(evaluate(rows, {x: PATH}), PATH[[3, 0, 3]])


def test_a_scalar_time_gives_one_state():
    assert_array_equal(GRID.at(PATH, 3), PATH[2], strict=True)
    assert GRID.at(pt.tensor(shape=(4, 2)), 3).type.shape == (2,)
    assert GRID.at(PATH, [3]).shape == (1, 2)
    assert GRID.at(PATH, []).shape == (0, 2)


def test_as_many_groups_as_nodes_and_components():
    x = np.arange(27.0).reshape(3, 3, 3)
    expected = x[[2, 0, 1], [0, 2, 1]]
    assert_array_equal(SQUARE.at(x, [7, 2, 5], list("cab")), expected)
    assert_array_equal(evaluate(SQUARE.at(pt.as_tensor(x), [7, 2, 5], list("cab"))), expected)
    assert_array_equal(SQUARE.index([7, 2, 5], list("cab")), [6, 2, 4])
    assert_array_equal(SQUARE.at(x, 0, ["b", "a"]), x[[1, 0], 0])
    assert_array_equal(SQUARE.at(x, 5, "b"), x[1, 1], strict=True)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: GRID.at(PATH, [1, 0.37]), r"time 0.37 \(row 1\) is not a node.*include=times"),
        (lambda: GRID.at(PATH, 5), "nearest is 4.0"),
        (lambda: GRID.at(PATH.T, 1), r"has shape \(2, 4\)"),
        (lambda: GRID.at(PATH, 1, "a"), "no groups"),
        (lambda: SQUARE.index([0]), "groups="),
        (lambda: SQUARE.index([0, 0], ["a", "z"]), r"'z' \(row 1\)"),
        (lambda: SQUARE.index([0, 1], ["a"]), "1 labels for 2"),
        (lambda: SQUARE.index([1], ["b"]), "not a node of group 'b'"),
    ],
)
def test_a_bad_reading_is_named(read, message):
    with pytest.raises(ValueError, match=message):
        read()


def test_a_symbolic_time_interpolates():
    t = pt.scalar("t")
    state = GRID.at(PATH, t)
    assert state.owner.op == pickle.loads(pickle.dumps(PathAt(GRID)))
    assert state.type.shape == (2,)
    assert_allclose(evaluate(state, {t: 1.5}), 0.75 * PATH[1] + 0.25 * PATH[2])
    assert_allclose(evaluate(GRID.at(PATH[:, 0], t), {t: 4.0}), PATH[3, 0])
    with pytest.raises(TypeError, match="pm.Data"):
        GRID.at(PATH, pt.vector())


def test_interpolate_is_differentiable_and_stays_inside_the_grid():
    x, times = pt.vector("x"), np.array([4, 0, 2.5, 0.2])
    values = PathAt(GRID).interpolate(x, times)
    assert_allclose(evaluate(values, {x: PATH[:, 0]}), np.interp(times, GRID.nodes, PATH[:, 0]))
    assert_allclose(evaluate(pytensor.grad(values[2], x), {x: PATH[:, 0]}), [0, 0.25, 0.75, 0])
    with pytest.raises(ValueError, match="outside its grid"):
        PathAt(GRID).interpolate(x, [4.1])


def test_interpolate_reads_each_group_on_its_own_nodes():
    times = np.array([[0.5, 2], [1, 5], [7, 7]])
    assert_allclose(evaluate(PathAt(SQUARE).interpolate(2 * SQUARE.nodes, times)), 2 * times)
