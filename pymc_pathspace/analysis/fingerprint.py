"""Fingerprints of models and settings that are the same in every process."""

import functools
import hashlib
import re
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors

# How far to follow functions that refer to other functions.
_MAX_DEPTH = 8


def digest(value: Any, depth: int = _MAX_DEPTH) -> str:
    """Hash containers, arrays and functions by their content; at depth 0, functions by name."""
    return hashlib.sha256(repr(_describe(value, depth)).encode()).hexdigest()


def model_digest(model: pm.Model) -> str:
    """Hash a model's graph, with its data, names and coordinates."""
    graph = _describe_graph(list(model.named_vars.values()))
    labels = {dim: np.asarray(values) for dim, values in model.coords.items()}
    return digest([list(model.named_vars), labels, graph])


def model_probe(model: pm.Model) -> np.ndarray:
    """Return the size of each variable and each term of the log density, at two fixed points.

    They reveal what the graph hides inside an opaque Op: a drift, or a black-box likelihood.
    """
    initial = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=dict.fromkeys(model.free_RVs, "support_point"),
        return_transformed=True,
    )
    outputs = [*model.replace_rvs_by_values(model.unobserved_RVs), *model.logp(sum=False)]
    # So few evaluations do not repay compiling.
    options = {"mode": "FAST_COMPILE", "random_seed": 0, "on_unused_input": "ignore"}
    centre = [np.asarray(value) for value in pm.pytensorf.compile([], initial, **options)()]
    evaluate = pm.pytensorf.compile(model.value_vars, outputs, **options)
    rng = np.random.default_rng(0)
    sizes = []
    # The far point sees more of the model, and the near one serves if the far one overflows.
    for distance in (0.1, 1.0):
        point = [
            np.asarray(x + rng.normal(0, distance, x.shape), x.dtype) if x.dtype.kind == "f" else x
            for x in centre
        ]
        with np.errstate(all="ignore"):
            sizes += [np.abs(value).sum() for value in evaluate(*point)]
    return np.array(sizes, dtype=float)


def _describe_graph(outputs: list[Variable]) -> str:
    variables = list(ancestors(outputs))
    numbers = {variable: number for number, variable in enumerate(variables)}
    parts: list[Any] = [[numbers[output] for output in outputs]]
    for variable in variables:
        if node := variable.owner:
            inner = isinstance(node.op, HasInnerGraph) and _describe_graph(node.op.inner_outputs)
            inputs = [numbers[source] for source in node.inputs]
            parts.append([_without_addresses(str(node.op)), inner, inputs, variable.index])
        elif isinstance(variable, Constant):
            parts.append(variable.data)
        elif isinstance(variable, SharedVariable):
            value = variable.get_value(borrow=True)
            parts.append(None if isinstance(value, np.random.Generator) else value)
    return digest(parts)


def _describe(value: Any, depth: int) -> Any:
    describe = functools.partial(_describe, depth=depth - 1)
    if isinstance(value, type) or (depth <= 0 and callable(value)):
        return getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, Mapping):
        return sorted((str(key), describe(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType):
        used = {name: value.__globals__.get(name) for name in value.__code__.co_names}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return describe([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])
    if isinstance(value, CodeType):
        return describe([value.co_code, value.co_consts, value.co_names])
    if hasattr(value, "toarray"):
        return describe([value.shape, value.nonzero(), value.data])
    if hasattr(value, "__array__") and not isinstance(value, Variable):
        array = np.asarray(value)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return array.shape, array.dtype.str, hashlib.sha256(content).hexdigest()
    # A module's repr holds the place where it is installed.
    return getattr(value, "__name__", None) or _without_addresses(repr(value))


def _without_addresses(text: str) -> str:
    return re.sub(r"0x[0-9a-fA-F]+", "", text)
