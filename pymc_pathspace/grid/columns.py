"""Columns of times and of group labels, from whatever container the user has."""

from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
_DATES = {"datetime64", "datetime", "date"}
_CURES = {
    "string": "Convert text with pd.to_datetime(...) or pd.to_numeric(...) first.",
    "period": "Convert periods with .to_timestamp() first.",
    "timedelta": "Divide durations by a unit first, such as pd.Timedelta('1D').",
    "timedelta64": "Divide durations by a unit first, such as pd.Timedelta('1D').",
}


class Times(NamedTuple):
    """A checked column of times.

    Attributes
    ----------
    values : ndarray
        One axis of float64, or of datetime64 (in UTC if there is a time zone).
    zone : tzinfo or None
        The time zone of aware dates.
    scalar : bool
        Whether one bare time was given.
    slack : ndarray or float
        The rounding error of numbers that came in less than double precision.
    """

    values: NDArray[Any]
    zone: tzinfo | None
    scalar: bool
    slack: NDArray[np.float64] | float = 0.0

    @property
    def dated(self) -> bool:
        """Whether the times are dates."""
        return self.values.dtype.kind == "M"


def name_rows(mask: NDArray[np.bool_]) -> str:
    """Name the first few positions at which `mask` holds, for an error message."""
    rows = np.flatnonzero(mask)
    listed = ", ".join(map(str, rows[:5]))
    more = f" and {rows.size - 5} more" if rows.size > 5 else ""
    return f"row{'s' if rows.size > 1 else ''} {listed}{more}"


def read_times(times: Any, name: str = "times") -> Times:
    """Check a scalar or a column of numbers or dates; `name` is for error messages."""
    column = _as_series(times, name)
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"{name} is missing (NaN or NaT) in {name_rows(missing)}. Drop those rows first."
        )
    scalar = np.ndim(times) == 0
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMBERS or column.empty:
        return _read_numbers(column, scalar, name)
    if kind in _DATES:
        return _read_dates(column, scalar, name)
    cure = _CURES.get(kind, "Convert them with pd.to_numeric(...) or pd.to_datetime(...) first.")
    raise TypeError(f"{name} must be numbers or dates, not {kind} values. {cure}")


def read_groups(groups: Any, rows: int) -> tuple[NDArray[np.intp], pd.Index]:
    """Return each row's group number, and the labels: sorted, or in a Categorical's order."""
    column = _as_series(groups, "groups")
    if len(column) != rows:
        raise ValueError(f"groups has {len(column)} labels for {rows} times. Give one for each.")
    codes, labels = pd.factorize(column, sort=True)
    if (codes < 0).any():
        raise ValueError(f"groups is missing in {name_rows(codes < 0)}. Drop those rows first.")
    return codes, pd.Index(labels.tolist())


def match_groups(groups: Any, labels: pd.Index) -> NDArray[np.intp]:
    """Return the position in `labels` of each label in `groups`."""
    column = _as_series(groups, "groups")
    codes = labels.get_indexer(column)
    if (unknown := codes < 0).any():
        raise ValueError(
            f"group {column[unknown].tolist()[0]!r} ({name_rows(unknown)}) is not a group of the "
            "grid. Use the labels in grid.groups, or build the grid with these rows too."
        )
    return codes


def _as_series(values: Any, name: str) -> pd.Series:
    if isinstance(values, Variable):
        raise TypeError(
            f"{name} must be known when the model is built, not a PyTensor variable. "
            "Pass the array itself, in place of pm.Data."
        )
    shape = np.shape(values)
    if shape[1:] not in [(), (1,)]:
        raise ValueError(f"{name} must be one column, but has shape {shape}. Select one column.")
    if isinstance(values, pd.DataFrame):
        values = values.iloc[:, 0]
    elif len(shape) != 1 or not isinstance(values, list | pd.Series | pd.Index | pd.Categorical):
        values = np.ravel(values)
    return pd.Series(values)


def _read_numbers(column: pd.Series, scalar: bool, name: str) -> Times:
    values = column.to_numpy()
    if (infinite := np.isinf(values.astype(np.float64))).any():
        raise ValueError(f"{name} is infinite in {name_rows(infinite)}. Drop those rows first.")
    if values.dtype in (np.float16, np.float32):
        # The shortest decimal is what the user wrote: float32(0.1) means 0.1, not 0.10000000149.
        slack = np.spacing(np.abs(values)).astype(np.float64)
        return Times(values.astype(str).astype(np.float64), None, scalar, slack)
    return Times(values.astype(np.float64), None, scalar)


def _read_dates(column: pd.Series, scalar: bool, name: str) -> Times:
    zone = getattr(column.iloc[0], "tzinfo", None)
    if column.dtype == object:
        naive = np.array([getattr(date, "tzinfo", None) is None for date in column])
        if naive.any() and not naive.all():
            raise ValueError(
                f"{name} mixes dates with a time zone and dates without ({name_rows(naive)}). "
                "Give them all a zone with tz_localize(...)."
            )
    dates = pd.DatetimeIndex(pd.to_datetime(column, utc=True)).tz_localize(None)
    # Nanoseconds overflow after 292 years, so they are kept only where the data use them.
    return Times(dates.as_unit("ns" if dates.nanosecond.any() else "us").to_numpy(), zone, scalar)
