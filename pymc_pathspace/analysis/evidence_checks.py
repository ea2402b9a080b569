"""The models and results whose evidence cannot be estimated."""

from typing import Any

import xarray as xr
from pymc.distributions import ICAR, Flat, HalfFlat
from pymc.distributions.transforms import CircularTransform, Ordered, SumTo1
from pytensor.graph.traversal import ancestors

from pymc_pathspace.diagnostics import check
from pymc_pathspace.diagnostics.results import SAMPLE_DIMS
from pymc_pathspace.graph.static import shape_of

_MIN_DRAWS = 100


def check_model(model: Any) -> None:
    """Refuse a model whose prior is not a continuous law with a known constant."""
    if not model.free_RVs:
        raise ValueError("The model has no free variables, so its evidence is model.logp().")
    if discrete := [value.name for value in model.discrete_value_vars]:
        raise ValueError(
            f"log_evidence cannot bridge over the discrete variables {discrete}. Sum them out, or "
            "compare one model for each of their values."
        )
    for rv in model.free_RVs:
        parts = ancestors([rv], blockers=[other for other in model.free_RVs if other is not rv])
        own = [x for x in parts if x.owner and (x is rv or x not in model.free_RVs)]
        if any(isinstance(x.owner.op, Flat | HalfFlat | ICAR) for x in own):
            raise ValueError(
                f"The prior of {rv.name!r} is improper, so the evidence is not defined. Give it a "
                "proper one: the evidence depends on its width."
            )
        transform = model.rvs_to_transforms[rv]
        for link in getattr(transform, "transform_list", [transform]):
            if isinstance(link, Ordered | SumTo1 | CircularTransform):
                raise ValueError(
                    f"Under its {link.name} transform the prior of {rv.name!r} does not integrate "
                    "to 1, so the evidence would be wrong. Write the constraint in other variables."
                )


def check_result(idata: xr.DataTree, model: Any) -> None:
    """Refuse draws that are not a sound sample of every free variable."""
    if "posterior" not in idata.children:
        raise ValueError("The result has no posterior. Pass what ps.sample or pm.sample returned.")
    posterior = idata["posterior"]
    if missing := [rv.name for rv in model.free_RVs if rv.name not in posterior.data_vars]:
        raise ValueError(
            f"The result lacks {missing}, and the evidence needs every free variable. Sample "
            "this model again without var_names."
        )
    for rv in model.free_RVs:
        found = posterior[rv.name].transpose(*SAMPLE_DIMS, ...).shape[2:]
        if found != shape_of(rv):
            raise ValueError(
                f"{rv.name!r} has shape {found} in the result and {shape_of(rv)} in the model. "
                "Pass the model that was sampled, and the whole of each variable."
            )
    if posterior.sizes["draw"] < _MIN_DRAWS:
        raise ValueError(
            f"log_evidence needs {_MIN_DRAWS} draws in each chain to judge its error, and the "
            f"result has {posterior.sizes['draw']}. Raise draws."
        )
    if faults := [finding.message for finding in check(idata) if finding.is_fatal]:
        raise ValueError(f"These draws cannot give the evidence. {' '.join(faults)}")
