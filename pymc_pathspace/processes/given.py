"""What a user gives to a process's constructor: checked, and turned into tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import current_value, is_constant
from pymc_pathspace.numerics.schemes import Scheme

_KINDS = "must be a number, an array or a model variable"


def as_argument(value: Any, name: str, free: float = 0.0) -> TensorVariable:
    """A number, an array, a model variable or a list of these, as a tensor.

    Numbers must be finite, or be `free`: the NaN or infinity that leaves a component free.
    """
    if callable(value):
        raise TypeError(f"{name} {_KINDS}. For a function of (x, t), use Diffusion.")
    if holds_variables(value):
        return _stacked(value)
    try:
        numbers = np.ma.filled(np.ma.asarray(value, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} {_KINDS}, not {value!r}.") from error
    if not (np.isfinite(numbers) | np.isclose(numbers, free, equal_nan=True)).all():
        raise ValueError(f"{name} must be finite, but is {value}.")
    tensor = pt.constant(numbers)
    # A default index only counts rows, and labels nothing.
    if isinstance(value, pd.Series | pd.DataFrame) and not isinstance(value.index, pd.RangeIndex):
        tensor.tag.labels = tuple(value.index)
    return tensor


def _stacked(value: Any) -> TensorVariable:
    """A nested list as a tensor. In ``[0, s]``, the axis of s is the groups', and comes first."""
    if not isinstance(value, list | tuple):
        return pt.as_tensor(value)
    parts = list(map(_stacked, value))
    if len({part.ndim for part in parts}) > 1:
        return pt.stack(pt.broadcast_arrays(*parts), axis=-1)
    tensor = pt.stack(parts)
    tensor.tag.listed = True
    return tensor


def holds_variables(value: Any) -> bool:
    """Whether a value is a PyTensor variable, or a nested list with one in it."""
    if isinstance(value, list | tuple):
        return any(map(holds_variables, value))
    return isinstance(value, Variable)


def as_positive(value: Any, name: str, zero_allowed: bool = False) -> TensorVariable:
    """As `as_argument`, refusing a negative number. A matrix is a square root, of any signs."""
    tensor = as_argument(value, name)
    if is_constant(tensor) and tensor.ndim < 2:
        given = current_value(tensor)
        if np.any(given < 0 if zero_allowed else given <= 0):
            bound = "must not be negative" if zero_allowed else "must be positive"
            raise ValueError(f"{name} {bound}, but is {given}.")
    return tensor


def check_drift(drift: Any) -> Callable[..., Any]:
    """Refuse a drift that is not a function."""
    if not callable(drift):
        raise TypeError(
            f"drift must be a function of (x, t), such as lambda x, t: -x, not {drift!r}."
        )
    return drift


def check_scheme(scheme: str, schemes: dict[str, Scheme]) -> str:
    """Refuse a scheme that does not exist."""
    if scheme not in schemes:
        raise ValueError(f"scheme must be one of {list(schemes)}, not {scheme!r}.")
    return scheme
