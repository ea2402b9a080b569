"""Where the nodes go, and the grid as a value."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pymc_pathspace.grid import Grid

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
rows = st.lists(
    st.tuples(st.integers(1, 10**6).map(lambda k: k / 1000), st.sampled_from("abc")),
    min_size=1,
    max_size=30,
)


def test_equal_cells_have_one_width_and_exact_ends():
    grid = Grid(0.1, 0.7, 1000)
    assert_allclose(grid.times, np.linspace(0.1, 0.7, 1001), rtol=1e-15)
    assert (grid.times[0], grid.times[-1], grid.n) == (0.1, 0.7, 1000)
    assert set(grid.steps) == {(0.7 - 0.1) / 1000}


def test_include_splits_only_the_cells_that_it_falls_in():
    grid = Grid(0, 1, 5, include=[0.7, 0.1 + 0.2, 0.3, 0.35, 0.2 + 0.4, 1])
    assert_allclose(grid.times, [0, 0.2, 0.3, 0.35, 0.4, 0.6, 0.7, 0.8, 1])
    assert_allclose(grid.steps, np.diff(grid.times))


@seeded
@given(rows, st.integers(1, 5), st.sampled_from([None, 7.0]), st.sampled_from([0, 2.46e6, 1.7e9]))
def test_every_row_has_a_node_whatever_the_order(rows, substeps, max_step, origin):
    times, groups = (np.array(column) for column in zip(*rows, strict=True))
    times = times + origin
    options = {"substeps": substeps, "max_step": max_step, "start": origin}
    grid = Grid.from_times(times, groups=groups, **options)
    assert_array_equal(grid.at(grid.nodes, times, groups), times)
    assert_allclose(grid.steps, np.diff(grid.nodes), rtol=0, atol=4 * grid.tolerance)
    assert_array_equal((grid.steps > 0).sum(axis=1), grid.lengths - 1)
    assert grid.steps.max() <= (max_step or np.inf) + grid.tolerance
    backwards = Grid.from_times(times[::-1], groups=groups[::-1], **options)
    assert backwards == grid
    assert_array_equal(backwards.steps, grid.steps)


@seeded
@given(rows, st.integers(1, 50), st.sampled_from([0, -500, 1.7e9]))
def test_included_times_are_nodes_and_the_times_between_are_refused(rows, n, origin):
    times = origin + np.array([time for time, _ in rows])
    plain, grid = (Grid(origin, origin + 1000, n, include=own) for own in ([], times))
    assert_allclose(grid.at(grid.nodes, times), times, rtol=0, atol=grid.tolerance)
    assert {*grid.index(times), *grid.index(plain.times)} == set(range(grid.n + 1))
    assert_allclose(grid.steps, np.diff(grid.nodes), rtol=0, atol=4 * grid.tolerance)
    narrowest = grid.steps.argmin()
    with pytest.raises(ValueError, match="not a node"):
        grid.index(grid.nodes[narrowest] + grid.steps[narrowest] / 2)


@seeded
@given(rows, st.integers(1, 5))
def test_refinement_nests_exactly(rows, factor):
    times, groups = zip(*rows, strict=True)
    for labels in (None, groups):
        grid = Grid.from_times(times, substeps=3, start=0, groups=labels)
        fine = grid.refine(factor)
        assert_array_equal(fine.nodes[..., ::factor], grid.nodes)
        assert_array_equal(fine.steps, np.repeat(grid.steps / factor, factor, axis=-1))


@pytest.mark.parametrize("origin", [0, 2_460_000.5, 1.7e9])
def test_gaps_that_differ_by_round_off_share_one_width(origin):
    grid = Grid.from_times(origin + 0.1 * np.arange(1001), substeps=7)
    assert len(set(grid.steps)) == 1
    assert_allclose(grid.steps.sum(), 100, rtol=1e-9)
    assert grid.nodes[0] == origin


def test_max_step_keeps_long_gaps_fine_without_a_spare_cell():
    grid = Grid.from_times([0, 0.1, 0.1 + 0.3, 1.4], max_step=0.1)
    assert grid.n == 14
    assert len(set(grid.steps)) == 1


def test_round_off_ties_merge_and_real_gaps_stay():
    grid = Grid.from_times([0, 0.1 + 0.2, 0.3, 0.3, 1, 1 + 1e-9, 1 + 3e-9])
    assert_allclose(grid.steps, [0.3, 0.7, 1e-9, 2e-9], rtol=1e-6)
    assert_array_equal(grid.index([0.3, 0.1 + 0.2, 1 + 1e-9]), [1, 1, 3])


def test_a_chain_of_near_ties_leaves_no_time_without_a_node():
    times = 1.7e9 + np.spacing(1.7e9) * np.arange(50)
    grid = Grid.from_times(times)
    assert_allclose(grid.at(grid.nodes, times), times, rtol=0, atol=grid.tolerance)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        lambda t: pd.Series(t, index=[7, 3, 90]),
        lambda t: pd.Series(t, dtype="Float64"),
        lambda t: pd.DataFrame({"t": t}),
        lambda t: np.array(t, dtype=np.float32),
        lambda t: np.array(t)[:, None],
    ],
)
def test_the_container_does_not_matter(wrap):
    times = [0.7, 0.1, 2.3]
    grid = Grid.from_times(wrap(times), substeps=2)
    assert grid == Grid.from_times(times, substeps=2)
    assert_array_equal(grid.at(grid.nodes, wrap(times)), times, strict=True)


def test_integers_and_single_precision_find_their_nodes():
    assert Grid.from_times(np.arange(5, dtype=np.uint8)) == Grid(0, 4, 4)
    grid = Grid(0, 1, 1024)
    assert_array_equal(grid.index(grid.nodes.astype(np.float32)), np.arange(1025))


def test_groups_are_padded_and_sorted():
    grid = Grid.from_times([4, 1, 2, 0], groups=["b", "a", "b", "b"])
    assert list(grid.groups) == ["a", "b"]
    assert_array_equal(grid.nodes, [[1, 1, 1], [0, 2, 4]])
    assert_array_equal(grid.steps, [[0, 0], [2, 2]])
    assert_array_equal(grid.lengths, [1, 3])


def test_a_categorical_orders_the_groups_and_unused_labels_get_no_path():
    groups = pd.Categorical(["low", "high", "low"], categories=["none", "low", "high"])
    assert list(Grid.from_times([1, 2, 3], groups=groups).groups) == ["low", "high"]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Grid(1, 1, 4), ValueError, "later than start"),
        (lambda: Grid(0, 1, 0), ValueError, "at least 1"),
        (lambda: Grid(0, 1, 2.5), TypeError, "integer"),
        (lambda: Grid(0, np.inf, 2), ValueError, "end is infinite"),
        (lambda: Grid(0, 1, 2, include=[0.5, 2]), ValueError, r"\(row 1\) lies outside"),
        (lambda: Grid(1.7e9, 1.7e9 + 1, 10**7), ValueError, "too narrow"),
        (lambda: Grid.from_times([]), ValueError, "empty"),
        (lambda: Grid.from_times([1, 1]), ValueError, "start="),
        (lambda: Grid.from_times([0, np.nan, 2, None]), ValueError, "rows 1, 3"),
        (lambda: Grid.from_times([0, pd.NA]), ValueError, "row 1"),
        (lambda: Grid.from_times(np.ma.masked_equal([0, 9, 2], 9)), ValueError, "row 1"),
        (lambda: Grid.from_times(np.ones((3, 2))), ValueError, "one column"),
        (lambda: Grid.from_times([3, 1], start=2), ValueError, r"\(row 1\) is before start"),
        (lambda: Grid.from_times([0, 1], max_step=0), ValueError, "positive"),
        (lambda: Grid.from_times([0, 1], unit="1D"), ValueError, "applies to dates"),
        (lambda: Grid.from_times([0, 1], groups=["a"]), ValueError, "1 labels for 2"),
        (lambda: Grid.from_times([0, 1], groups=["a", None]), ValueError, "missing in row 1"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(
    "build",
    [
        lambda: Grid(0, 1, 10**30),
        lambda: Grid(0, 1, 1000).refine(10**6),
        lambda: Grid.from_times([0, 1], max_step=1e-30),
        lambda: Grid.from_times(np.r_[1e6, np.ones(99)], max_step=1, start=0, groups=range(100)),
    ],
)
def test_a_huge_grid_is_refused_before_allocating(build):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit is 50,000,000"):
            build()
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda grid: pickle.loads(pickle.dumps(grid))])
def test_a_copy_is_equal_and_immutable(clone):
    grid = Grid.from_times([0, 1, 3, 2], substeps=2, groups=[1, 1, 2, 2])
    twin = clone(grid)
    assert twin == grid
    assert hash(twin) == hash(grid)
    with pytest.raises(AttributeError, match="immutable"):
        twin.dim = "t"
    for array in (twin.nodes, twin.steps, twin.lengths):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_grids_differ_by_nodes_dim_and_groups():
    assert Grid(0, 1, 2) != Grid(0, 1, 1, include=[0.4])
    assert Grid(0, 1, 2) != Grid(0, 1, 2, dim="t")
    assert Grid.from_times([0, 1], groups=["a", "a"]) != Grid.from_times([0, 1], groups=["b", "b"])
    assert repr(Grid(0, 1, 2)) == "Grid(0.0 to 1.0, n=2, dim='time')"
