"""PyTensor's scalar operations as scalar expressions."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import pytensor.scalar as ps

from pymc_pathspace.numerics.symbolic.expression import (
    Value,
    apply,
    divide,
    multiply,
    negate,
    power,
    select,
    subtract,
    total,
)


def _maximum(a: Value, b: Value) -> Value:
    return select(apply("<", a, b), b, a)


def _minimum(a: Value, b: Value) -> Value:
    return select(apply("<", b, a), b, a)


def _modulo(a: Value, b: Value) -> Value:
    rest = a - b * apply("floor", a / b)
    # Division multiplies by a rounded reciprocal, which can fall just short of a whole quotient.
    return select(apply("==", rest, b), 0.0, rest)


def _softplus(a: Value) -> Value:
    positive = apply("<", 0, a)
    return select(positive, a, 0.0) + apply("log1p", apply("exp", select(positive, -a, a)))


def _sigmoid(a: Value) -> Value:
    positive = apply("<", 0, a)
    small = apply("exp", select(positive, -a, a))
    return select(positive, 1.0, small) / (1 + small)


_SAME = {
    ps.Exp: "exp", ps.Expm1: "expm1", ps.Log: "log", ps.Log1p: "log1p", ps.Sqrt: "sqrt",
    ps.Sin: "sin", ps.Cos: "cos", ps.Tan: "tan", ps.Sinh: "sinh", ps.Cosh: "cosh",
    ps.Tanh: "tanh", ps.ArcSin: "asin", ps.ArcCos: "acos", ps.ArcTan: "atan",
    ps.ArcSinh: "asinh", ps.ArcCosh: "acosh", ps.ArcTanh: "atanh", ps.ArcTan2: "atan2",
    ps.Abs: "fabs", ps.Floor: "floor", ps.Ceil: "ceil", ps.Trunc: "trunc", ps.Erf: "erf",
    ps.Erfc: "erfc", ps.Reciprocal: "reciprocal", ps.LT: "<", ps.LE: "<=", ps.EQ: "==",
    ps.NEQ: "!=",
}  # fmt: skip

_RULES: dict[type, Callable[..., Any]] = {
    **{kind: partial(apply, name) for kind, name in _SAME.items()},
    ps.Add: lambda *terms: total(terms),
    ps.Mul: lambda *factors: reduce(multiply, factors),
    ps.Sub: subtract,
    ps.Neg: negate,
    ps.TrueDiv: divide,
    ps.Mod: _modulo,
    ps.Pow: power,
    ps.Sqr: lambda a: a * a,
    ps.Switch: select,
    ps.Maximum: lambda *args: reduce(_maximum, args),
    ps.Minimum: lambda *args: reduce(_minimum, args),
    ps.Clip: lambda a, low, high: _minimum(_maximum(a, low), high),
    ps.GT: lambda a, b: apply("<", b, a),
    ps.GE: lambda a, b: apply("<=", b, a),
    ps.Sign: lambda a: apply("<", 0, a) - apply("<", a, 0),
    ps.Second: lambda a, b: b,
    ps.Identity: lambda a: a,
    ps.Log2: lambda a: apply("log", a) / math.log(2),
    ps.Log10: lambda a: apply("log", a) / math.log(10),
    ps.Exp2: lambda a: apply("exp", a * math.log(2)),
    ps.Sigmoid: _sigmoid,
    ps.Softplus: _softplus,
}

_LOGICAL: dict[type, Callable[..., Any]] = {
    ps.AND: multiply,
    ps.OR: _maximum,
    ps.Invert: lambda a: 1 - a,
}


def scalar_rule(op: Any, dtype: str) -> Callable[..., Any] | None:
    """The expression for a scalar operation with a result of this dtype, if there is one."""
    if isinstance(op, ps.Cast):
        return _RULES[ps.Identity] if dtype.startswith("float") else None
    return (_LOGICAL.get(type(op)) if dtype == "bool" else None) or _RULES.get(type(op))
