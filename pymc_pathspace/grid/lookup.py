"""Finding the user's times, groups and intervals among the nodes, or saying why not."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymc_pathspace.grid.clock import Array, Clock
from pymc_pathspace.grid.columns import Times, match_groups, name_rows, read_times
from pymc_pathspace.grid.mesh import Indices, Mesh, nearest_in_group, tolerance


def model_times(clock: Clock, times: Any, name: str) -> Array:
    """Convert the user's times to numbers; a scalar gives an array with no axes."""
    column = read_times(times, name)
    numbers = _elapsed(clock, column, name)
    return numbers.reshape(()) if column.scalar else numbers


def start_stamp(clock: Clock, start: Any, times: Times) -> NDArray[Any]:
    """Check that `start` is one time, of the kind of `times` and no later than any of them."""
    first = read_times(start, "start")
    if first.values.size != 1:
        raise ValueError("start must be one time. Leave it out to start each group at its data.")
    clock.check(first, "start")
    numbers = clock.elapsed(times.values)
    if (early := numbers < clock.elapsed(first.values) - tolerance(numbers, clock)).any():
        raise ValueError(
            f"time {clock.present(times.values[early])[0]} ({name_rows(early)}) is before "
            f"start={start}. Start earlier, or drop those rows."
        )
    return first.values


def find(mesh: Mesh, clock: Clock, labels: pd.Index | None, times: Any, groups: Any) -> Indices:
    """Return the position in `mesh.nodes` of each time, within its group."""
    column, codes = read_times(times), _group_codes(labels, groups)
    numbers = _elapsed(clock, column, "times")
    if not (column.scalar or np.ndim(groups) == 0 or codes.size == numbers.size):
        raise ValueError(
            f"groups has {codes.size} labels for {numbers.size} times. Give one for each."
        )
    numbers, codes, stamps = np.broadcast_arrays(numbers, codes, column.values)
    found = nearest_in_group(mesh, numbers, codes)
    off = np.abs(mesh.nodes[found] - numbers) > tolerance(mesh.nodes, clock) + column.slack
    if off.any():
        row = int(off.argmax())
        owner = "the grid" if labels is None else f"group {labels.tolist()[codes[row]]!r}"
        cure = "Grid(..., include=times) or Grid.from_times(times)"
        if labels is not None or column.dated:
            cure = "Grid.from_times(times, ...) from these rows too"
        raise ValueError(
            f"time {clock.present(stamps[off])[0]} ({name_rows(off)}) is not a node of {owner}; "
            f"the nearest is {clock.present(mesh.stamps[found[off]])[0]}. Build it with {cure}."
        )
    return found.reshape(()) if column.scalar and np.ndim(groups) == 0 else found


def padded_positions(mesh: Mesh, positions: Indices) -> Indices:
    """Convert positions in `mesh.nodes` to flat positions in the padded (group, node) array."""
    codes = np.searchsorted(mesh.offsets, positions, side="right") - 1
    return positions - mesh.offsets[codes] + codes * mesh.lengths.max()


def intervals(
    locate: Callable[[Any, Any], Indices],
    mesh: Mesh,
    labels: pd.Index | None,
    between: Any,
    groups: Any,
) -> tuple[Indices, Indices]:
    """Return the positions in `mesh.nodes` of the first and last node of each interval."""
    if between is None:
        first, last = mesh.offsets, mesh.offsets + mesh.lengths - 1
        if labels is not None and groups is None:
            return first, last
        codes = _group_codes(labels, groups).reshape(-1 if np.ndim(groups) else ())
        return np.asarray(first[codes]), np.asarray(last[codes])
    starts, ends = _interval_ends(between)
    if np.ndim(starts) and np.ndim(ends) and len(starts) != len(ends):
        raise ValueError(f"between has {len(starts)} starts for {len(ends)} ends.")

    def pair(group: Any) -> Indices:
        return np.stack(np.broadcast_arrays(locate(starts, group), locate(ends, group)))

    if labels is not None and groups is None:
        first, last = np.stack([pair(label) for label in labels], axis=1)
    else:
        first, last = pair(groups)
    if np.any(backwards := last < first):
        raise ValueError(
            f"between ends before it starts in {name_rows(backwards)}. Give (start, end)."
        )
    return np.asarray(first), np.asarray(last)


def _interval_ends(between: Any) -> tuple[Any, Any]:
    """Split a tuple ``(starts, ends)``, one pair, or rows of pairs into starts and ends."""
    if isinstance(between, tuple):
        if len(between) == 2:
            return between
    elif np.shape(between) == (2,):
        start, end = between
        return start, end
    elif np.shape(between)[1:] == (2,):
        table = pd.DataFrame(between)
        return table.iloc[:, 0], table.iloc[:, 1]
    raise ValueError(
        "between must be a tuple (start, end), of two times or two arrays of times, "
        "or an array with one row (start, end) for each interval."
    )


def _elapsed(clock: Clock, times: Times, name: str) -> Array:
    if not times.values.size:  # an empty column is of neither kind
        return np.empty(0)
    clock.check(times, name)
    return clock.elapsed(times.values)


def _group_codes(labels: pd.Index | None, groups: Any) -> Indices:
    if labels is None:
        if groups is not None:
            raise ValueError("the grid has no groups. Build it with from_times(..., groups=).")
        return np.zeros(1, np.intp)
    if groups is None:
        raise ValueError("the grid has groups. Say which one each time belongs to, with groups=.")
    return match_groups(groups, labels)
