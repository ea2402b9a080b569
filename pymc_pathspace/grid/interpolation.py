"""Reading a path at a symbolic time, as when one path drives another's drift."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable

if TYPE_CHECKING:
    from pymc_pathspace.grid.grid import Grid


class PathAt(Op):
    """One state of a path on `grid` at a symbolic model time, by linear interpolation.

    The Op marks the place in a drift where another path is read. Whoever compiles the drift
    knows the times at which it runs, and replaces the Op by rows of `interpolate`. On a grid
    with groups it stands for the state of whichever group the drift is moving.
    """

    __props__ = ("grid",)

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def make_node(self, x: Any, t: Any) -> Apply:
        """Apply the Op to a path `x` and a scalar time `t`."""
        x, t = pt.as_tensor(x), pt.as_tensor(t)
        self.grid.check_path(x)
        if t.ndim:
            raise TypeError(
                "times must be known when the model is built, except for the scalar t of a "
                "drift. Pass the array itself, in place of pm.Data."
            )
        state = pt.tensor(dtype="float64", shape=x.type.shape[len(self.grid.shape) :])
        return Apply(self, [x, t], [state])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        """Interpolate a path given as an array."""
        if self.grid.groups is not None:
            raise ValueError(
                "a path with groups can be read at a symbolic time only inside a drift. "
                "Elsewhere, use grid.at(x, times, groups) with known times."
            )
        output_storage[0][0] = np.asarray(self._blend(*inputs), dtype=np.float64)

    def interpolate(self, x: Any, times: ArrayLike) -> TensorVariable:
        """Build the differentiable graph of the path `x` at known model times.

        Parameters
        ----------
        x : tensor_like
            A path on the grid.
        times : array_like
            Model times within the grid. With groups: shape ``(G, ...)``, a row for each group,
            or one axis of times that all groups share.

        Returns
        -------
        TensorVariable
            Axes ``([group,] *times[, state])``.
        """
        x = pt.as_tensor(x)
        self.grid.check_path(x)
        return self._blend(x, times)

    def _blend(self, x: Any, times: ArrayLike) -> Any:
        grid, times = self.grid, np.asarray(times, dtype=np.float64)
        group: tuple[NDArray[np.intp], ...] = ()
        if grid.groups is None:
            left, right, weight = _bracket(grid.nodes, times, grid.tolerance)
        else:
            count = len(grid.groups)
            rows = times if times.ndim > 1 else np.broadcast_to(times, (count, *times.shape))
            if len(rows) != count:
                raise ValueError(
                    f"the path has {count} groups, but is read for {len(rows)}. "
                    "Build both paths' grids with the same groups."
                )
            brackets = [
                _bracket(nodes[:length], row, grid.tolerance)
                for nodes, length, row in zip(grid.nodes, grid.lengths, rows, strict=True)
            ]
            left, right, weight = (np.stack(part) for part in zip(*brackets, strict=True))
            group = (np.indices(rows.shape)[0],)
        if not weight.any():
            return x[(*group, left)] * np.float64(1)
        weight = weight.reshape(weight.shape + (1,) * (x.ndim - len(grid.shape)))
        return x[(*group, left)] * (1 - weight) + x[(*group, right)] * weight


def _bracket(
    nodes: NDArray[np.float64], times: NDArray[np.float64], tolerance: float
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the nodes on either side of each time, and the weight of the later one."""
    outside = ~((times >= nodes[0] - tolerance) & (times <= nodes[-1] + tolerance))
    if outside.any():
        raise ValueError(
            f"the path is read at time {times[outside][0]}, outside its grid, which runs from "
            f"{nodes[0]} to {nodes[-1]}. Build it on a grid that covers that time."
        )
    left = np.maximum(np.searchsorted(nodes, times + tolerance, side="right") - 1, 0)
    right = np.minimum(left + 1, nodes.size - 1)
    past = times - nodes[left]
    inside = (past > tolerance) & (right > left)
    weight = np.divide(past, nodes[right] - nodes[left], out=np.zeros(times.shape), where=inside)
    return np.asarray(left), np.asarray(right), weight
