"""Recording a grid in a PyMC model, so that results carry its times."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.basic import Constant


def register(
    model: pm.Model, coords: dict[str, NDArray[Any]], data: dict[str, NDArray[Any]]
) -> None:
    """Add the `coords`, and the `data` that span them, unless the model has them already."""
    # Submodels share their dims with the root, so what describes a dim belongs there too.
    root = model.root
    held = {name: root.named_vars.get(root.name_for(name)) for name in data}
    clashes = [
        name
        for name, values in coords.items()
        if name in root.named_vars
        or (name in root.coords and not np.array_equal(tuple(values), root.coords[name]))
    ] + [name for name, var in held.items() if var is not None and not _holds(var, data[name])]
    if clashes:
        raise ValueError(
            f"the model already uses the name {clashes[0]!r} for another grid or other values. "
            "Give this grid a dimension of its own, as in Grid(..., dim='time2')."
        )
    for name, values in coords.items():
        if name not in root.coords:
            root.add_coord(name, values)
    with root:
        for name, values in data.items():
            if held[name] is None:
                pm.Data(name, values.copy(), dims=tuple(coords))


def _holds(var: Any, values: NDArray[Any]) -> bool:
    if var.owner is not None:
        return False
    # Freezing a model turns its data into constants.
    return np.array_equal(var.data if isinstance(var, Constant) else var.get_value(), values)
