"""From a stored draw back to the sampler's state: the parameters, the paths and their noise."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import ancestors

from pymc_pathspace.graph.columns import columns_of
from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.graph.solve import FIRST_BLOCK_INPUT, Law, Solve
from pymc_pathspace.graph.static import is_constant
from pymc_pathspace.graph.variable import PathRV, Whitening
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Target
from pymc_pathspace.numerics.whitening import whitening


def _paths_by_law(model: Any) -> dict[Law, Variable]:
    """Each law's path in the model: its named variable, if it has one."""
    named = model.free_RVs + model.deterministics
    found = {}
    for x in [*ancestors(named + model.observed_RVs + model.potentials), *named]:
        if x.owner and isinstance(x.owner.op, PathRV | Solve):
            found[x.owner.op.law] = x.owner.outputs[isinstance(x.owner.op, PathRV)]
    for x in model.deterministics:
        # A Deterministic is a view of its expression.
        source = x.owner.inputs[0].owner
        if source and isinstance(source.op, Solve) and x.type == source.outputs[0].type:
            first = found[source.op.law] is source.outputs[0]
            found[source.op.law] = x if first else found[source.op.law]
    return found


def _in_model(path: Variable, paths: dict[Law, Variable]) -> Any:
    """A stack's path in the model's random variables. The model itself has no accumulators."""
    law, blocks = path.owner.op.law, path.owner.inputs[FIRST_BLOCK_INPUT:]
    if law in paths:
        return paths[law]
    sources = (columns_of(x, law.recursion.rows).source for x in blocks)
    pairs = zip(blocks, sources, strict=True)
    return law.solve(None, [x if is_constant(x) else paths[y.owner.op.law] for x, y in pairs])[0]


class Recovery:
    """Turns draws into snapshots of a posterior that moves every free variable.

    The paths are taken as stored, because a chaotic one cannot be solved for again from rounded
    noise. Noise that a path does not determine, as at a fixed start or a pin, is standard normal
    under the posterior too, and is drawn afresh.
    """

    def __init__(self, model: Any, posterior: Posterior, stored: Collection[str]) -> None:
        self.posterior = posterior
        self._fills: list[Any] = []
        paths = _paths_by_law(model)
        self._names = [model.rvs_to_values[rv].name for rv in model.free_RVs]
        values = [self._value(model, rv) for rv in model.free_RVs]
        members = [_in_model(path, paths) for path, *_ in posterior.paths]
        solved = [x for x in members if x not in model.free_RVs and x.name in stored]
        given = {x: x.type(name=x.name) for x in model.free_RVs + solved}
        # The copies keep an output that is itself replaced from being returned as it was.
        outputs = graph_replace([x.copy() for x in values + members], given, strict=False)
        #: The variables that each draw must hold.
        self.needed = {x.name: x.dtype for x in given}
        self._function = compile_graph(
            [*given.values(), *self._fills], outputs, mode="FAST_COMPILE", on_unused_input="ignore"
        )

    def _value(self, model: Any, rv: Any) -> Any:
        transform = model.rvs_to_transforms[rv]
        if not isinstance(transform, Whitening):
            return rv if transform is None else transform.forward(rv, *rv.owner.inputs)
        law = transform.law
        inverse = Law(whitening(law.recursion, complete=True), law.grid, law.noise_shape[-1:])
        self._fills.append(pt.tensor(dtype="float64", shape=law.noise_shape))
        return inverse.solve(self._fills[-1], [*rv.owner.inputs[1:], rv])[0]

    def snapshot(self, target: Target, draw: Mapping[str, Any], rng: np.random.Generator) -> Array:
        """The snapshot of a draw. Its leading scalars are left at zero."""
        arguments = [np.asarray(draw[name], dtype) for name, dtype in self.needed.items()]
        fills = [rng.standard_normal(fill.type.shape) for fill in self._fills]
        results, snapshot = iter(self._function(*arguments, *fills)), np.zeros_like(target.snapshot)
        views = self.posterior.values(target, snapshot)
        for name in self._names:
            views[name][...] = next(results)
        for path, laws in zip(target.paths_of(snapshot), self.posterior.laws, strict=True):
            path[:] = np.hstack([next(results).reshape(len(path), -1) for _ in laws])
        return snapshot
