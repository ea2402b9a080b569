"""The map between the user's times, which may be dates, and the model's, which are numbers."""

from dataclasses import dataclass
from datetime import timedelta, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymc_pathspace.grid.columns import Times

Array = NDArray[np.float64]


@dataclass(frozen=True)
class NumberClock:
    """Times that are numbers already: the model sees the user's own t."""

    resolution = 0.0

    def check(self, times: Times, name: str) -> None:
        """Refuse times of another kind than the grid's."""
        if times.dated:
            raise TypeError(
                f"{name} holds dates, but the grid is in numbers. "
                "For dates, build it with Grid.from_times(dates, unit='1D') or another unit."
            )

    def elapsed(self, values: NDArray[Any], since: Any = 0.0) -> Array:
        """Return the model time from `since` to `values`."""
        return values - since

    def length(self, span: Any, name: str) -> float:
        """Return a length of time as a number."""
        if isinstance(span, str | timedelta | np.timedelta64):
            raise TypeError(f"{name} must be a number, as the times are, not {span!r}.")
        return float(span)

    def stamps(self, numbers: Array) -> NDArray[Any]:
        """Return model times as the plain array that a result stores."""
        return numbers

    def present(self, stamps: NDArray[Any]) -> Any:
        """Return `stamps` in the form in which the user gave times."""
        return stamps[()]


@dataclass(frozen=True)
class DateClock:
    """Dates, which the model sees as the number of `unit` elapsed since `origin` (in UTC)."""

    origin: np.datetime64
    unit: pd.Timedelta
    zone: tzinfo | None

    @property
    def resolution(self) -> float:
        """The model time between neighbouring dates."""
        return float(self._tick / self.unit.to_timedelta64())

    @property
    def _tick(self) -> np.timedelta64:
        return np.timedelta64(1, "ns" if self.origin.dtype == "datetime64[ns]" else "us")

    def check(self, times: Times, name: str) -> None:
        """Refuse times of another kind than the grid's."""
        if not times.dated:
            raise TypeError(
                f"{name} holds numbers, but the grid is in dates. Pass dates; "
                "grid.to_times(numbers) converts elapsed time to them."
            )
        if (times.zone is None) != (self.zone is None):
            has, lacks = (name, "the grid") if self.zone is None else ("the grid", name)
            raise ValueError(
                f"{has} has a time zone and {lacks} has none. Give both one with tz_localize(...)."
            )

    def elapsed(self, values: NDArray[Any], since: Any = None) -> Array:
        """Return the model time from `since` (the origin by default) to `values`."""
        return (values - (self.origin if since is None else since)) / self.unit.to_timedelta64()

    def length(self, span: Any, name: str) -> float:
        """Return a duration, or a number of units, as a number of units."""
        if isinstance(span, str | timedelta | np.timedelta64):
            return _duration(span, name) / self.unit
        return float(span)

    def stamps(self, numbers: Array) -> NDArray[Any]:
        """Return model times as datetime64, in UTC if there is a time zone."""
        ticks = numbers / self.resolution
        # Digits below the round-off are noise, and would turn midnight into 23:59:59.999999.
        noise = 4 * np.spacing(np.abs(ticks).max(initial=1.0))
        quantum = 10 ** max(0, int(np.ceil(np.log10(noise))))
        return self.origin + np.rint(ticks / quantum).astype(np.int64) * quantum * self._tick

    def present(self, stamps: NDArray[Any]) -> Any:
        """Return `stamps` as a Timestamp, a DatetimeIndex, or an array if there are more axes."""
        dates = pd.DatetimeIndex(np.ravel(stamps))
        if self.zone is not None:
            dates = dates.tz_localize("UTC").tz_convert(self.zone)
        if stamps.ndim > 1:
            return dates.to_numpy().reshape(stamps.shape)
        return dates if stamps.ndim else dates[0]


Clock = NumberClock | DateClock


def choose_clock(times: Times, unit: Any) -> Clock:
    """Return the clock for `times`; that of dates starts at the earliest."""
    if not times.dated:
        if unit is not None:
            raise ValueError(
                f"unit={unit!r} applies to dates, but the times are numbers. "
                "Leave it out, or convert them with pd.to_datetime(...)."
            )
        return NumberClock()
    if unit is None:
        raise ValueError(
            "dates need a unit of time, which rates and noise levels then refer to. "
            "Pass unit='1D' for days, unit='1h' for hours, or another duration."
        )
    return DateClock(times.values.min(), _duration(unit, "unit"), times.zone)


def _duration(span: Any, name: str) -> pd.Timedelta:
    problem = f"{name} must be a positive, fixed duration such as '1h', '1D' or '365.25D'"
    # pandas would read a bare number as nanoseconds.
    if not isinstance(span, str | timedelta | np.timedelta64):
        raise TypeError(f"{problem}, not {span!r}.")
    try:
        duration = pd.Timedelta(span)
    except ValueError as error:
        raise ValueError(f"{problem}, not {span!r}.") from error
    if not duration > pd.Timedelta(0):
        raise ValueError(f"{problem}, not {span!r}.")
    return duration if duration.nanoseconds else duration.as_unit("us")
