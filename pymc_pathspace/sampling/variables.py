"""From the variables that users name to those that a step moves."""

from typing import Any

import numpy as np
from pymc.blocking import PointType
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_pathspace.numerics.threads import exclusive


def value_variables(chosen: Any, model: Any) -> list[Variable]:
    """The value variables for some model variables, in the model's order.

    A path brings the variables that its process declared for it: start, state and forcing.
    """
    if chosen is None:
        return list(model.continuous_value_vars)
    wanted = set()
    for given in chosen if isinstance(chosen, list | tuple) else [chosen]:
        if given in model.value_vars:
            wanted.add(given)
            continue
        variable = model[given] if isinstance(given, str) else given
        own = tuple(
            f"{variable.name}_{part}" for part in ("start", "slope_start", "state", "forcing")
        )
        found = [
            rv
            for rv in set(ancestors([variable])) & set(model.free_RVs)
            if rv is variable or rv.name.startswith(own)
        ]
        if not found:
            raise ValueError(f"{variable} is neither a free variable nor a path of this model.")
        wanted |= {model.rvs_to_values[rv] for rv in found}
    if discrete := wanted - set(model.continuous_value_vars):
        names = sorted(value.name for value in discrete)
        raise ValueError(f"{names} are discrete. Leave them out, and PyMC will give them a step.")
    return [value for value in model.value_vars if value in wanted]


@exclusive
def explain_start(model: Any, point: PointType) -> str:
    """Say which variables have no finite density at a point."""
    with np.errstate(all="ignore"):
        densities = model.point_logps(point, mode="FAST_COMPILE")
    guilty = ", ".join(f"{name!r} ({x})" for name, x in densities.items() if not np.isfinite(x))
    cause = f"the log density of {guilty} is" if guilty else "the gradient is"
    return (
        f"No start with a finite density was found. At the initial point {cause} not finite. Check "
        "that the data lie in the likelihood's support, and that the path does not overflow (use "
        "a finer grid); or pass other initvals."
    )
