"""The arrays that hold a result, and the DataTree around them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from numpy.typing import NDArray
from pymc.backends.arviz import coords_and_dims_for_inferencedata
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.numerics.memory import require_memory

#: Arrays by name, whose first axes are the chain and the draw.
type Draws = dict[str, NDArray[Any]]


def check_size(variables: Sequence[TensorVariable], chains: int, draws: int) -> None:
    """Refuse draws of some variables that cannot fit in memory."""
    require_memory(
        8.0 * chains * draws * sum(math.prod(shape_of(variable)) for variable in variables),
        f"{chains} chains of {draws} draws",
        "Keep less: make a pm.Deterministic of the times or functionals that you need and pass "
        "var_names=[...], ask for fewer draws, or pass trace=ZarrTrace(...).",
    )


def allocate(variables: Sequence[TensorVariable], chains: int, draws: int) -> Draws:
    """Room for the draws of some variables."""
    return {v.name: np.zeros((chains, draws, *shape_of(v)), v.dtype) for v in variables}


def dataset(model: Any, draws: Draws, attrs: Any, idata_kwargs: dict[str, Any]) -> xr.Dataset:
    """A group of the result, labelled as PyMC would label it. The arrays are not copied."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(
        draws,
        inference_library=pm,
        coords=coords | (idata_kwargs.get("coords") or {}),
        dims=dims | (idata_kwargs.get("dims") or {}),
        attrs=attrs,
    )


def assemble(
    model: Any, draws: Draws, stats: Draws, attrs: dict[str, Any], idata_kwargs: dict[str, Any]
) -> xr.DataTree:
    """The whole result, with the model's data."""
    data = pm.to_inference_data(prior={}, model=model, **idata_kwargs).children
    groups = {"posterior": draws, "sample_stats": stats}
    return xr.DataTree.from_dict(
        {name: dataset(model, group, attrs, idata_kwargs) for name, group in groups.items()}
        | {name: data[name].dataset for name in ("observed_data", "constant_data") if name in data}
    )
