"""Derivatives of scalar expressions, in reverse and in forward mode."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pymc_pathspace.numerics.symbolic.expression import (
    Expression,
    Value,
    Values,
    apply,
    as_value,
    call,
    depending,
    ordered,
    select,
    values,
)

_ERF_SLOPE = 2 / math.sqrt(math.pi)

# Each rule takes the result y and the arguments. An operation without a rule is locally constant.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "mul": lambda y, a, b: (b, a),
    "neg": lambda y, a: (-1.0,),
    "keep": lambda y, a: (1.0,),
    "snap": lambda y, a: (1.0,),
    "reciprocal": lambda y, a: (-(y * y),),
    "exp": lambda y, a: (y,),
    "small_exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "near_log": lambda y, a: (1 / a,),
    "limit": lambda y, a: (select(apply("==", y, a), 1.0, 0.0),),
    "log1p": lambda y, a: (1 / (1 + a),),
    "sqrt": lambda y, a: (0.5 / y,),
    "sin": lambda y, a: (apply("cos", a),),
    "cos": lambda y, a: (-apply("sin", a),),
    "tan": lambda y, a: (1 + y * y,),
    "sinh": lambda y, a: (apply("cosh", a),),
    "cosh": lambda y, a: (apply("sinh", a),),
    "tanh": lambda y, a: (1 - y * y,),
    "asin": lambda y, a: ((1 - a * a) ** -0.5,),
    "acos": lambda y, a: (-((1 - a * a) ** -0.5),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "asinh": lambda y, a: ((a * a + 1) ** -0.5,),
    "acosh": lambda y, a: ((a * a - 1) ** -0.5,),
    "atanh": lambda y, a: (1 / (1 - a * a),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "pow": lambda y, a, b: (b * apply("pow", a, b - 1), select(a, y * apply("log", a), 0.0)),
    "fabs": lambda y, a: (apply("<", 0, a) - apply("<", a, 0),),
    "erf": lambda y, a: (_ERF_SLOPE * apply("exp", -(a * a)),),
    "erfc": lambda y, a: (-_ERF_SLOPE * apply("exp", -(a * a)),),
}


def _edges(y: Expression) -> Iterable[tuple[Value, Value]]:
    """Each argument of `y` with the partial derivative in it."""
    if y.op == "select":
        condition, a, b = y.args
        return (a, select(condition, 1.0, 0.0)), (b, select(condition, 0.0, 1.0))
    if y.op == "result":
        (called,) = y.args
        assert isinstance(called, Expression)
        matrix = call(called.tag.derivative(), called.args).reshape(-1, len(called.args))
        return zip(called.args, matrix[y.tag], strict=True)
    if y.op in _PARTIALS:
        return zip(y.args, map(as_value, _PARTIALS[y.op](y, *y.args)), strict=True)
    return ()


def _chain(slope: Value, change: Value) -> Value:
    """Slope times change, where a branch not taken counts as zero even if it is not finite."""
    for switch, other in ((slope, change), (change, slope)):
        if isinstance(switch, Expression) and switch.op == "select" and 0.0 in switch.args[1:]:
            condition, a, b = switch.args
            return select(condition, a * other, b * other)
    return slope * change


def pullback(outputs: Sequence[Any], weights: Sequence[Any], inputs: Sequence[Any]) -> Values:
    """The gradient of ``sum(weights * outputs)`` in the inputs, with the weights held fixed."""
    order = ordered(outputs)
    needed = depending(order, inputs)
    adjoint: dict[Any, Value] = {}
    for output, weight in zip(outputs, weights, strict=True):
        adjoint[output] = adjoint.get(output, 0.0) + weight
    for y in reversed(order):
        if y in needed and y in adjoint:
            for x, slope in _edges(y):
                if x in needed:
                    adjoint[x] = adjoint.get(x, 0.0) + _chain(slope, adjoint[y])
    return values([adjoint.get(x, 0.0) for x in inputs])


def jacobian(outputs: Sequence[Any], inputs: Sequence[Any]) -> Values:
    """The matrix of derivatives, at a cost that follows its number of non-zero entries."""
    order = ordered(outputs)
    needed = depending(order, inputs)
    rows: dict[Any, dict[int, Value]] = {x: {j: 1.0} for j, x in enumerate(inputs)}
    for y in order:
        if y in needed and y not in rows:
            row = rows[y] = {}
            for x, slope in _edges(y):
                for j, change in rows.get(x, {}).items():
                    row[j] = row.get(j, 0.0) + _chain(slope, change)
    matrix = np.full((len(outputs), len(inputs)), 0.0, dtype=object)
    for i, y in enumerate(outputs):
        for j, change in rows.get(y, {}).items():
            matrix[i, j] = change
    return matrix
