"""The total variation distance between a model on a grid and on a refinement of it.

With p the coarse density, P the fine one and q the Brownian bridges that fill in the new nodes b,
the weight is ``w = P(u, b) / (p(u) q(b | u))``. Its mean over b is the ratio of the two laws of the
coarse nodes u and the parameters, up to a constant, so the distance is ``E |w / E w - 1|``.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from pymc_pathspace.analysis.verdicts import UNRESOLVED
from pymc_pathspace.graph.centred import Centred
from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.graph.variable import PathRV
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.processes.reference import BrownianReference

_DENSITY = ("log density",)
#: The upper figure holds the noise of the fills. Where that is most of it, the bracket is wide.
_MAX_BRACKET, _MIN_ERRORS = 2.0, 3.0
#: Between two levels that have one law, the log densities still differ by their round-off.
_ROUND_OFF = 1e-8


class _Density:
    """A model's log density, at the values that the caller has written to `point`."""

    def __init__(self, model: Any, refined: Sequence[str]) -> None:
        centred = Centred(model, model.free_RVs)
        self.references = {name: BrownianReference(model, model[name]) for name in refined}
        tables = centred.in_values([reference.table for reference in self.references.values()])
        outputs = {_DENSITY: centred.log_density} | dict(zip(refined, tables, strict=True))
        with model:
            function = NativeFunction({rv.name: x for rv, x in centred.values.items()}, outputs)
        self.point = {rv.name: np.zeros(shape_of(rv), rv.dtype) for rv in model.free_RVs}
        self.results = {key: np.zeros(x.type.shape) for key, x in outputs.items()}
        self._binding = function.bind(self.point, self.results)

    def __call__(self) -> float:
        value = float(self.results[_DENSITY]) if self._binding() else np.nan
        return value if np.isfinite(value) else -np.inf


class _Bridges:
    """Brownian bridges over the cells of a path's grid, each split into `factor`."""

    def __init__(self, reference: BrownianReference, factor: int) -> None:
        self.reference, self.factor = reference, factor
        self.steps = np.atleast_2d(reference.grid.steps)
        self.fractions = np.arange(1, factor) / factor
        s = self.fractions
        self.root = np.linalg.cholesky(np.minimum.outer(s, s) - np.outer(s, s))

    def fill(
        self, path: Array, table: Array, pairs: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Fine paths with the axes (pair, sign, ...), and each pair's log q up to a constant."""
        (groups, n), d = self.steps.shape, self.reference.free.shape[1]
        sigma = self.reference.split(table)[0][:: n + 1]
        nodes = path.reshape(groups, n + 1, 1, d)
        chords = nodes[:, :-1] + self.fractions[:, None] * np.diff(nodes, axis=1)
        real = self.steps > 0
        z = rng.standard_normal((pairs, *chords.shape)) * real[..., None, None]
        unit = np.sqrt(self.steps)[..., None, None] * np.einsum("ab,pgnbd->pgnad", self.root, z)
        bridges = np.einsum("ged,pgnad->pgnae", sigma, unit)
        fine = np.empty((pairs, 2, groups, n + 1, self.factor, d))
        fine[...] = nodes
        fine[..., :-1, 1:, :] = chords + np.stack([bridges, -bridges], axis=1)
        fine = fine.reshape(pairs, 2, groups, -1, d)[..., : n * self.factor + 1, :]
        scale = (self.factor - 1) * real.sum(axis=1) @ np.linalg.slogdet(sigma)[1]
        return fine, -0.5 * np.square(z).reshape(pairs, -1).sum(axis=1) - scale


def _refined_paths(coarse: Any, fine: Any, factor: int) -> list[str]:
    """The names of the paths that get new nodes. Nothing else may change with the grid."""
    before, after = ({rv.name: rv for rv in model.free_RVs} for model in (coarse, fine))
    refined = [
        name
        for name in before
        if name in after
        and isinstance(before[name].owner.op, PathRV)
        and after[name].owner.op.law.grid == before[name].owner.op.law.grid.refine(factor)
    ]
    for name in sorted({*before, *after} - {*refined}):
        if len({shape_of(own[name]) if name in own else None for own in (before, after)}) > 1:
            raise ValueError(
                f"{name!r} changes with the grid but is not a path on it, so the two levels "
                "have no common space on which to compare them."
            )
    return refined


def log_weights(
    models: tuple[Any, Any], idata: xr.DataTree, factor: int, pairs: int, rng: np.random.Generator
) -> Array:
    """``log w`` for the coarse model's draws, with the axes (chain, draw, pair, sign)."""
    refined, posterior = _refined_paths(*models, factor), idata["posterior"]
    if missing := [rv.name for rv in models[0].free_RVs if rv.name not in posterior]:
        raise ValueError(f"the study has no draws of {missing}. Run it without var_names=.")
    coarse, fine = (_Density(model, refined) for model in models)
    bridges = {name: _Bridges(coarse.references[name], factor) for name in refined}
    draws = {name: posterior[name].to_numpy() for name in coarse.point}
    result = np.zeros((posterior.sizes["chain"], posterior.sizes["draw"], pairs, 2))
    for draw in np.ndindex(result.shape[:2]):
        for name, values in draws.items():
            coarse.point[name][...] = values[draw]
            if name not in bridges:
                fine.point[name][...] = values[draw]
        result[draw], fills = -coarse(), {}
        for name, own in bridges.items():
            paths, log_q = own.fill(coarse.point[name], coarse.results[name], pairs, rng)
            fills[name] = paths.reshape(2 * pairs, *fine.point[name].shape)
            result[draw] -= log_q[:, None]
        weights = result[draw].reshape(-1)
        for k in range(2 * pairs):
            for name, paths in fills.items():
                fine.point[name][...] = paths[k]
            weights[k] += fine()
    return result


class Distance(NamedTuple):
    """Two estimates that bracket a distance in expectation, and their Monte Carlo error."""

    lower: float
    upper: float
    mcse: float


def _signed_terms(signs: Array, w: Array) -> Array:
    """Terms whose mean is that of ``signs (w / E w - 1)``, and whose spread counts E w's error."""
    excess = w / w.mean() - 1
    return (signs * excess - np.mean(signs * (excess + 1)) * excess).mean(axis=-1)


def distance(log_w: Array, embedded: bool) -> Distance:
    """Estimate the distance from `log_weights`.

    The noise of a mean over the fills inflates its absolute value, which gives the upper figure.
    Taking the sign from one half of the fills and the value from the other gives the lower.
    """
    w = np.exp(log_w - log_w.max())

    def terms(signed_by: Array, valued_by: Array) -> Array:
        return _signed_terms(np.sign(signed_by - signed_by.mean()), valued_by)

    if embedded:
        each = w.reshape(*w.shape[:2], -1)
        lower = upper = terms(each, each)
    else:
        halves = np.array_split(w.mean(axis=-1), 2, axis=-1)
        a, b, both = (x.mean(axis=-1, keepdims=True) for x in (*halves, w.mean(axis=-1)))
        lower, upper = (terms(a, b) + terms(b, a)) / 2, terms(both, both)
    errors = [array_stats.mcse(x / x.std()) * x.std() if x.std() else 0.0 for x in (lower, upper)]
    return Distance(lower.mean(), upper.mean(), float(max(errors)))


def total_variation(
    build: Callable[[Grid], Any],
    levels: Sequence[tuple[Grid, xr.DataTree]],
    embedded: bool,
    factor: int,
    pairs: int,
    random_seed: int | np.random.Generator | None,
) -> pd.DataFrame:
    """The table of `RefinementStudy.total_variation`."""
    if factor < 2 or pairs < 2:
        raise ValueError(f"factor and pairs must be at least 2, not {factor} and {pairs}.")
    rng, rows = np.random.default_rng(random_seed), []
    for grid, idata in levels:
        models = build(grid), build(grid.refine(factor))
        rows.append(distance(log_weights(models, idata, factor, pairs, rng), embedded))
    table = pd.DataFrame(rows, pd.Index([grid.n for grid, _ in levels], name="n"))
    floor = np.maximum(_MIN_ERRORS * table["mcse"], _ROUND_OFF)
    resolved = table["lower"] > np.maximum(table["upper"] / _MAX_BRACKET, floor)
    middle = table[resolved][["lower", "upper"]].mean(axis=1)
    slope = np.polyfit(np.log(middle.index), np.log(middle), 1)[0] if len(middle) > 2 else np.nan
    return table.assign(verdict=np.where(resolved, "resolved", UNRESOLVED), slope=slope)
