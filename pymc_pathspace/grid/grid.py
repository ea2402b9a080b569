"""The grid on which a process is discretised."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_pathspace.grid import coords, lookup, mesh, quadrature
from pymc_pathspace.grid.clock import Array, Clock, DateClock, NumberClock, choose_clock
from pymc_pathspace.grid.columns import name_rows, read_groups, read_times
from pymc_pathspace.grid.interpolation import PathAt
from pymc_pathspace.grid.mesh import Indices, Mesh


class Grid:
    """The times at which a path has values. Grids are immutable, and compare by value.

    Parameters
    ----------
    start : float
        The first node. For dates, use `Grid.from_times`.
    end : float
        The last node.
    n : int
        The number of equal cells. A grid may have up to 50 million nodes.
    include : array_like, optional
        Times that become nodes too, splitting the cells in which they fall.
    dim : str, default "time"
        The name of the PyMC dimension. Different grids in one model need different names.

    Attributes
    ----------
    nodes : ndarray
        The model's times, shape ``(n + 1,)`` or ``(groups, n + 1)``: the user's own numbers, or
        for dates the units elapsed since the earliest node. Short groups repeat their last time.
    steps : ndarray
        The cell widths, 0 in padding. Widths that differ by round-off only are identical.
    groups : pandas.Index or None
        The label of each group, in the order of the group axis.
    lengths : ndarray
        The number of real nodes in each group; one number if there are no groups.
    tolerance : float
        Times this close are one node: the larger of 1e-14 of the grid's span and two units in
        the last place of its largest time.

    Examples
    --------
    >>> ps.Grid(0, 1, 4, include=[0.1]).times
    array([0.  , 0.1 , 0.25, 0.5 , 0.75, 1.  ])
    """

    nodes: Array
    steps: Array
    groups: pd.Index | None
    lengths: Indices
    tolerance: float
    dim: str
    _mesh: Mesh
    _clock: Clock

    def __init__(
        self, start: float, end: float, n: int, include: ArrayLike = (), dim: str = "time"
    ) -> None:
        clock = NumberClock()
        first, last = (
            lookup.model_times(clock, time, name).item()
            for name, time in [("start", start), ("end", end)]
        )
        if not first < last:
            raise ValueError(f"end ({end}) must be later than start ({start}).")
        extra = np.atleast_1d(lookup.model_times(clock, include, "include"))
        within = mesh.tolerance(np.array([first, last]), clock)
        if (outside := (extra < first - within) | (extra > last + within)).any():
            raise ValueError(
                f"time {extra[outside][0]} in include ({name_rows(outside)}) lies outside "
                f"[{start}, {end}]. Widen the grid, or leave it out."
            )
        self.__setstate__((mesh.uniform(first, last, _count(n, "n"), extra), clock, None, dim))

    @classmethod
    def from_times(
        cls,
        times: Any,
        substeps: int = 1,
        max_step: Any = None,
        start: Any = None,
        unit: Any = None,
        groups: Any = None,
        dim: str = "time",
    ) -> Grid:
        """Put a node at each time of the data, and divide the gaps between them.

        Parameters
        ----------
        times : array_like
            Numbers or dates, in any order. Tied times share a node.
        substeps : int, default 1
            The least number of equal cells in each gap.
        max_step : float or duration, optional
            The widest cell allowed; long gaps get more cells.
        start : float or date, optional
            A first node before the data, where the process starts. Every group gets it.
        unit : str or timedelta, optional
            For dates, the duration that the model counts as 1, such as ``"1D"``.
        groups : array_like, optional
            A label for each row. Each group gets its own nodes and its own path. Groups are
            sorted, or follow the order of a Categorical.
        dim : str, default "time"
            The name of the PyMC dimension.
        """
        column = read_times(times)
        if not (rows := column.values.size):
            raise ValueError("times is empty. A grid needs at least two different times.")
        codes, labels = (
            (np.zeros(rows, np.intp), None) if groups is None else read_groups(groups, rows)
        )
        clock = choose_clock(column, unit)
        if start is not None:
            every = np.arange(codes.max() + 1)
            firsts = np.repeat(lookup.start_stamp(clock, start, column), every.size)
            column = column._replace(values=np.append(column.values, firsts))
            codes, clock = np.append(codes, every), choose_clock(column, unit)
        widest = np.inf if max_step is None else clock.length(max_step, "max_step")
        if not widest > 0:
            raise ValueError(f"max_step must be positive, not {max_step!r}.")
        cells = mesh.through_times(
            column.values, codes, clock, _count(substeps, "substeps"), widest
        )
        if cells.lengths.max() < 2:
            raise ValueError("a grid needs two different times. Add an earlier one with start=.")
        return cls._assemble(cells, clock, labels, dim)

    def refine(self, factor: int = 2) -> Grid:
        """Split every cell into `factor`, so that every `factor`-th node is exactly an old one."""
        cells = mesh.refined(self._mesh, _count(factor, "factor"), self._clock)
        return self._assemble(cells, self._clock, self.groups, self.dim)

    @property
    def times(self) -> Any:
        """The nodes as the user's times, numbers or dates, with both ends included."""
        return self._clock.present(self._lay_out(self._mesh.stamps))

    @property
    def n(self) -> int:
        """The number of cells; with groups, in the longest one."""
        return self.shape[-1] - 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a scalar path."""
        return self.nodes.shape

    @property
    def dims(self) -> tuple[str, ...]:
        """The PyMC dims of a scalar path. Groups are ``group``, or else ``<dim>_group``."""
        if self.groups is None:
            return (self.dim,)
        return ("group" if self.dim == "time" else f"{self.dim}_group", self.dim)

    def to_numbers(self, times: Any) -> Array:
        """Convert the user's times, which need not be nodes, to model times."""
        return lookup.model_times(self._clock, times, "times")

    def to_times(self, numbers: ArrayLike) -> Any:
        """Convert model times to the user's times."""
        return self._clock.present(self._clock.stamps(np.array(numbers, dtype=np.float64)))

    def index(self, times: Any, groups: Any = None) -> Indices:
        """Return the position of each time in the flattened `nodes`, in the caller's order."""
        return lookup.padded_positions(self._mesh, self._find(times, groups))

    def at(self, x: Any, times: Any, groups: Any = None) -> Any:
        """Read a path at some of the nodes.

        Parameters
        ----------
        x : TensorVariable, ndarray or DataArray
            A path, with axes ``([group,] time[, state])``; or its draws from a result, whose
            rows then lie along the dimension "row".
        times : array_like, scalar or symbolic scalar
            Nodes of the grid, in any order and with any repeats. Inside a drift this may be the
            drift's own ``t``: the path is then interpolated linearly between its nodes.
        groups : array_like, optional
            The group of each row, or one label for all. A grid with groups needs it.

        Returns
        -------
        TensorVariable or ndarray
            One state for each row, or a single state for a scalar time.
        """
        if isinstance(times, Variable):
            if groups is not None:
                raise ValueError("a drift reads the path of its own group. Leave out groups=.")
            return PathAt(self)(x, times)
        nodes = np.unravel_index(self.index(times, groups), self.shape)
        if isinstance(x, xr.DataArray) and set(self.dims) <= set(x.dims):
            self.check_path(x.transpose(*self.dims, ...))
            rows = (xr.DataArray(i, dims=["row"][: np.ndim(i)]) for i in nodes)
            return x.isel(dict(zip(self.dims, rows, strict=True)))
        x = x if isinstance(x, Variable) else np.asarray(x)
        self.check_path(x)
        return x[nodes]

    def integral(
        self,
        F: Callable[[TensorVariable], Any],
        x: Any,
        rule: Literal["trapezoid", "fe"] = "trapezoid",
        between: Any = None,
        groups: Any = None,
    ) -> TensorVariable:
        """Integrate ``F(x(t))`` over model time.

        Parameters
        ----------
        F : callable
            A PyTensor function of one state. It may return an array, and use model variables.
        x : tensor_like
            A path, with axes ``([group,] time[, state])``.
        rule : {"trapezoid", "fe"}
            "trapezoid" uses F at the nodes. "fe" integrates F along the path's linear
            interpolant, by a Gauss rule that is exact for polynomials up to degree 9.
        between : tuple or array_like, optional
            The nodes to integrate between: a tuple ``(start, end)`` of two times or of two
            arrays, or a list or array with one row ``(start, end)`` for each interval.
        groups : array_like, optional
            The group of each interval. By default, each interval is taken in every group.

        Returns
        -------
        TensorVariable
            Axes ``([group,] [interval,] ...)``, ending with those of F's value.
        """
        x = pt.as_tensor(x).astype("float64")
        self.check_path(x)
        first, last = lookup.intervals(self._find, self._mesh, self.groups, between, groups)
        if self.groups is not None:
            real = lookup.padded_positions(self._mesh, np.arange(self._mesh.nodes.size))
            x = x[np.unravel_index(real, self.shape)]
        cells = quadrature.cell_integrals(F, x, self._mesh.widths[:-1], rule)
        return quadrature.sum_between(cells, first, last)

    def check_path(self, x: Any) -> None:
        """Refuse an array or tensor whose leading axes are not the grid's."""
        shape = x.type.shape if isinstance(x, Variable) else x.shape
        if len(shape) < len(self.shape) or any(
            size not in (None, wanted) for size, wanted in zip(shape, self.shape, strict=False)
        ):
            raise ValueError(
                f"a path on this grid has the leading axes {self.dims} of shape {self.shape}, "
                f"but this has shape {shape}. Use the grid that the path was built on."
            )

    def register(self, model: pm.Model) -> None:
        """Add the grid's coordinates to `model`, and its nodes as the data ``<dim>_nodes``.

        Dates with a time zone are stored in UTC, since netCDF has no zones. With groups the time
        coordinate is the node number, and dates are kept in ``<dim>_dates`` as microseconds since
        1970, which ``.astype("datetime64[us]")`` restores. Registering again changes nothing.
        """
        stamps = self._lay_out(self._mesh.stamps)
        data = {f"{self.dim}_nodes": self.nodes}
        axes = [stamps]
        if self.groups is not None:
            axes = [self.groups.to_numpy(), np.arange(self.n + 1)]
            if isinstance(self._clock, DateClock):
                # Floats, because pm.Data narrows integers to 32 bits.
                data[f"{self.dim}_dates"] = stamps.astype("datetime64[us]").astype(np.float64)
        coords.register(model, dict(zip(self.dims, axes, strict=True)), data)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Grid):
            return NotImplemented
        return self is other or (
            (self.dims, self._clock) == (other.dims, other._clock)
            and (self.groups is None or self.groups.equals(other.groups))
            and np.array_equal(self.nodes, other.nodes)
        )

    def __hash__(self) -> int:
        return hash((self.dims, self.shape, self.nodes.flat[0], self.nodes.flat[-1]))

    def __repr__(self) -> str:
        first, last = self._clock.present(np.sort(self._mesh.stamps)[[0, -1]])
        unit = f", unit='{self._clock.unit}'" if isinstance(self._clock, DateClock) else ""
        groups = "" if self.groups is None else f", groups={len(self.groups)}"
        return f"Grid({first} to {last}, n={self.n}{unit}{groups}, dim={self.dim!r})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Grid is immutable. Build a new one to change {name!r}.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Grid is immutable. Build a new one to change {name!r}.")

    def __getstate__(self) -> tuple[Mesh, Clock, pd.Index | None, str]:
        return self._mesh, self._clock, self.groups, self.dim

    def __setstate__(self, state: tuple[Mesh, Clock, pd.Index | None, str]) -> None:
        cells, clock, groups, dim = state
        vars(self).update(_mesh=cells, _clock=clock, groups=groups, dim=dim, lengths=cells.lengths)
        vars(self).update(
            nodes=self._lay_out(cells.nodes),
            steps=np.ascontiguousarray(self._lay_out(cells.widths)[..., :-1]),
            tolerance=mesh.tolerance(cells.nodes, clock),
        )
        for array in (*cells, self.nodes, self.steps):
            array.setflags(write=False)

    @classmethod
    def _assemble(cls, cells: Mesh, clock: Clock, groups: pd.Index | None, dim: str) -> Grid:
        grid = cls.__new__(cls)
        grid.__setstate__((cells, clock, groups, dim))
        return grid

    def _lay_out(self, values: np.ndarray) -> np.ndarray:
        return values if self.groups is None else self._mesh.padded(values)

    def _find(self, times: Any, groups: Any) -> Indices:
        return lookup.find(self._mesh, self._clock, self.groups, times, groups)


def _count(value: Any, name: str) -> int:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    mesh.check_size(int(value) + 1)
    return int(value)
