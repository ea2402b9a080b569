"""The priors of the discrete variables that move together with a path."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.switching import Switch
from pymc_pathspace.numerics.target import Target

#: A jump is too long if the prior's log density falls by so much at both of its ends.
_FALL = 10.0


class DiscretePrior:
    """That of one variable, with a reach that suits it at a point."""

    def __init__(self, model: Any, name: str, point: Mapping[str, Any], mode: Any) -> None:
        density = model.logp(model[name])
        inputs = list(explicit_graph_inputs([density]))
        self.name, self._inputs = name, [x.name for x in inputs]
        self._function = compile_graph(inputs, density, mode=mode, trust_input=True)
        self.reach, least = 1, self._log_density(point) - _FALL
        first = (np.arange(np.size(point[name])) == 0).reshape(np.shape(point[name]))
        while self.reach < 2**30 and any(
            self._log_density({**point, name: point[name] + jump * first}) > least
            for jump in (self.reach, -self.reach)
        ):
            self.reach *= 2
        self.reach = max(self.reach - 1, 1)

    def _log_density(self, point: Mapping[str, Any]) -> float:
        types = (x.type for x in self._function.maker.fgraph.inputs)
        pairs = zip(self._inputs, types, strict=False)
        return float(self._function(*(np.asarray(point[k], kind.dtype) for k, kind in pairs)))

    def switch(self, posterior: Posterior, target: Target) -> Switch:
        """The variable as a chain on a target sees it."""

        def is_possible(snapshot: Array) -> bool:
            return self._log_density(target.fixed | posterior.values(target, snapshot)) > -np.inf

        return Switch(self.name, self.reach, is_possible)
