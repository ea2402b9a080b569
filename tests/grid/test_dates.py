"""Dates, units and time zones."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pymc_pathspace.grid import Grid

DAYS = pd.to_datetime(["2024-03-04", "2024-02-29", "2024-03-01"])


@pytest.mark.parametrize(
    "dates",
    [
        *(DAYS.as_unit(unit) for unit in ["s", "ms", "us", "ns"]),
        DAYS.to_numpy().astype("datetime64[D]"),
        DAYS.to_numpy()[:, None],
        pd.Series(DAYS, index=[5, 2, 9]),
        list(DAYS.date),
        list(DAYS),
    ],
)
def test_dates_in_any_form_give_elapsed_units(dates):
    grid = Grid.from_times(dates, unit="1D", max_step="12h")
    assert_array_equal(grid.nodes, np.arange(9) / 2)
    assert list(grid.times) == list(pd.date_range("2024-02-29", "2024-03-04", freq="12h"))
    assert_array_equal(grid.index(dates), [8, 0, 2])
    assert grid == Grid.from_times(DAYS, unit="24h", max_step=0.5)


def test_daylight_saving_shortens_a_day_and_any_zone_finds_the_node():
    dates = pd.date_range("2024-03-30", periods=3, freq="D", tz="Europe/Berlin")
    grid = Grid.from_times(dates, unit="1h")
    assert_array_equal(grid.steps, [24, 23])
    assert list(grid.times) == list(dates) and grid.times.tz == dates.tz
    assert_array_equal(grid.index(dates.tz_convert("Asia/Tokyo")), [0, 1, 2])
    assert grid.index(dates[1]) == 1


def test_start_becomes_the_origin():
    grid = Grid.from_times(DAYS, unit="1D", start=date(2024, 2, 27))
    assert_array_equal(grid.nodes, [0, 2, 3, 6])
    assert grid.to_numbers(pd.Timestamp("2024-03-08 06:00")) == 10.25
    assert grid.to_times(10.25) == pd.Timestamp("2024-03-08 06:00")


def test_a_short_gap_after_centuries_keeps_its_digits():
    dates = np.array(["1500-01-01", "2024-01-01", "2024-01-01T00:00:00.01"], "datetime64[ms]")
    grid = Grid.from_times(dates, unit="1s")
    assert_allclose(grid.steps[1], 0.01, rtol=1e-15)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.lists(st.integers(0, 10**6), min_size=2, max_size=20, unique=True),
    st.sampled_from([101, 10**6, 10**12 + 1]),
    st.sampled_from([None, "America/New_York"]),
)
def test_dates_come_back_exactly(counts, nanoseconds, zone):
    dates = pd.Timestamp("2001-01-01", tz=zone) + pd.to_timedelta(np.array(counts) * nanoseconds)
    grid = Grid.from_times(dates, unit="365.25D", substeps=3).refine()
    assert (grid.times[grid.index(dates)] == dates).all()
    assert_array_equal(grid.index(grid.times), np.arange(grid.n + 1))
    assert_array_equal(grid.index(grid.to_times(grid.nodes)), np.arange(grid.n + 1))


def test_groups_share_one_origin():
    dates = DAYS.tz_localize("Asia/Tokyo")
    grid = Grid.from_times(dates, unit="1D", groups=["a", "b", "a"])
    assert_array_equal(grid.nodes, [[1, 4], [0, 0]])
    assert_array_equal(grid.index(grid.times[0], "a"), [0, 1])


@pytest.mark.parametrize(
    ("times", "unit", "error", "message"),
    [
        (DAYS, None, ValueError, "unit='1D'"),
        (DAYS, 1, TypeError, "fixed duration"),
        (DAYS, "1 month", ValueError, "fixed duration"),
        (DAYS, "-1D", ValueError, "positive"),
        (["2024-01-01", "2024-01-02"], "1D", TypeError, "pd.to_datetime"),
        (DAYS.to_period("D"), "1D", TypeError, "to_timestamp"),
        (DAYS - DAYS[0], "1D", TypeError, "Divide durations"),
        (DAYS.insert(1, pd.NaT), "1D", ValueError, "row 1"),
        ([datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2)], "1D", ValueError, "tz_localize"),
    ],
)
def test_bad_dates_name_the_cure(times, unit, error, message):
    with pytest.raises(error, match=message):
        Grid.from_times(times, unit=unit)


def test_times_of_another_kind_than_the_grid_are_refused():
    grid = Grid.from_times(DAYS, unit="1D")
    with pytest.raises(ValueError, match="tz_localize"):
        grid.index(DAYS.tz_localize("UTC"))
    with pytest.raises(TypeError, match="to_times"):
        grid.index([0.0])
    with pytest.raises(TypeError, match="from_times"):
        Grid(0, 1, 2).index(DAYS)
    with pytest.raises(ValueError, match=r"2024-03-02.* \(row 0\) is not a node"):
        grid.index([date(2024, 3, 2)])
