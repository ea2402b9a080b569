"""A model's log density in terms of the values at a path's nodes, and not of its noise."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pytensor.tensor import TensorVariable


class Centred:
    """A model in which the `plain` variables are their own values, without a transform.

    Attributes
    ----------
    values : dict
        The input that stands for each free variable.
    log_density : TensorVariable
        With respect to Lebesgue measure on the inputs; for a plain path, on its random entries.
    """

    def __init__(self, model: Any, plain: Sequence[TensorVariable]) -> None:
        values = dict(model.rvs_to_values) | {rv: rv.type(name=rv.name) for rv in plain}
        transforms = dict(model.rvs_to_transforms) | dict.fromkeys(plain)
        self._maps = {"rvs_to_values": values, "rvs_to_transforms": transforms}
        self.values = {rv: values[rv] for rv in model.free_RVs}
        terms = transformed_conditional_logp(model.basic_RVs, **self._maps)
        terms = [*terms, *self.in_values(model.potentials)]
        sums = (pt.as_tensor(term, allow_xtensor_conversion=True).sum() for term in terms)
        self.log_density = rewrite_pregrad(sum(sums, pt.constant(0.0, dtype="float64")))

    def in_values(self, graphs: Sequence[TensorVariable]) -> list[TensorVariable]:
        """Graphs of the model's variables as graphs of `values`."""
        return list(replace_rvs_by_values(graphs, **self._maps)) if graphs else []
