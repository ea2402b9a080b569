"""What the samplers use of the parameters' prior: draws to start from, and its Gaussian parts."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import Flat, HalfFlat, LogNormal, MvNormal, Normal
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import compile as compile_graph

from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.graph.variable import PathRV
from pymc_pathspace.numerics.fitting.reference import Gaussian, Prior
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import Target
from pymc_pathspace.numerics.threads import exclusive

_DRAWS = 48


def _start_strategy(rv: Any) -> Any:
    """Where a variable's starts come from: its prior, or something broad if that is improper."""
    if isinstance(rv.owner.op, Flat):
        return Normal.dist(0, 1000, shape=shape_of(rv))
    if isinstance(rv.owner.op, HalfFlat):
        return LogNormal.dist(0, 3, shape=shape_of(rv))
    return "support_point" if isinstance(rv.owner.op, PathRV) else "prior"


class Priors:
    """The prior of a posterior's parameters. Its graphs are interpreted: they are seldom run."""

    def __init__(self, model: Any, posterior: Posterior) -> None:
        self.model, self.posterior = model, posterior
        plain = dict.fromkeys(model.free_RVs, "support_point")
        self._default = make_initial_point_fn(model=model, overrides=plain)
        drawn = {rv: _start_strategy(rv) for rv in plain}
        self._draw = make_initial_point_fn(model=model, overrides=drawn)
        self._thetas = self._draw_thetas()

    @exclusive
    def _default_position(self) -> Array:
        return self.posterior.position(self._default(0))

    def chosen(self, position: Array) -> Array | None:
        """A starting position, unless it is where PyMC starts without being told."""
        return None if np.array_equal(position, self._default_position()) else position

    def _draw_thetas(self) -> Array:
        count = sum(int(np.prod(shape)) for shape in self.posterior.layout.parameters.values())
        default, draws = self._default_position()[:count], []
        for seed in range(_DRAWS if count else 0):
            try:
                with np.errstate(all="ignore"):
                    draws.append(self.posterior.position(self._draw(seed))[:count])
            except NotImplementedError, ValueError, np.linalg.LinAlgError:
                # Some priors have only a density, and vague ones draw impossible arguments.
                draws.append(default + np.random.default_rng(seed).standard_normal(count))
        return np.array([default, *(draw for draw in draws if np.isfinite(draw).all())])

    @cached_property
    def _gaussian_parts(self) -> tuple[list[str], Any]:
        model, names, outputs = self.model, [], []
        for rv in model.free_RVs:
            name, op = model.rvs_to_values[rv].name, rv.owner.op
            gaussian = isinstance(op, Normal) or (isinstance(op, MvNormal) and rv.ndim == 1)
            if gaussian and name in self.posterior.layout.parameters and name == rv.name:
                mean, spread = op.dist_params(rv.owner)
                names.append(name)
                outputs += [
                    mean,
                    pt.linalg.cholesky(spread) if isinstance(op, MvNormal) else spread,
                ]
        graphs = model.replace_rvs_by_values(outputs)
        function = compile_graph(
            model.value_vars, graphs, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        return names, function

    def for_chain(self, target: Target, point: Mapping[str, Any]) -> Prior:
        """The prior, with the variables that other steps move held as the target has them."""
        start = {name: np.array(value) for name, value in point.items()}
        positions = target.named(np.arange(target.parameters))

        @exclusive
        def gaussians(theta: Array) -> list[Gaussian]:
            names, function = self._gaussian_parts
            results, found = iter(function(**start | target.fixed | target.named(theta))), []
            for name, mean, root in zip(names, results, results, strict=True):
                shape = positions[name].shape
                dense = isinstance(self.model[name].owner.op, MvNormal)
                root = root if dense else np.broadcast_to(root, shape).ravel()
                found.append(
                    Gaussian(positions[name].ravel(), np.broadcast_to(mean, shape).ravel(), root)
                )
            return found

        return Prior(self._thetas, gaussians)
