"""Scalar expressions, shared when equal and simplified as they are built.

Known numbers stay Python floats, so structural zeros vanish and sparse systems stay sparse.
Vectors and matrices are NumPy object arrays of these values.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.threads import exclusive

type Value = Expression | float
type Values = NDArray[np.object_]


class Slot(NamedTuple):
    """One number in memory: a column of a buffer, `lag` rows before the current one."""

    buffer: int
    column: int
    lag: int = 0


class External(Protocol):
    """A compiled function from a vector to a vector that expressions can call."""

    size: int

    @property
    def needs_python(self) -> bool:
        """Whether it calls back into the interpreter."""

    def derivative(self) -> External | None:
        """The function that returns this one's Jacobian, flattened by rows, if there is one."""

    def entry(self) -> tuple[int, list[int], int, int]:
        """Its address, its argument table, and where the input and output pointers go."""


class Expression:
    """The operation `op` on `args`. `tag` is the slot read, function called or result taken."""

    __slots__ = ("__weakref__", "args", "op", "tag")
    op: str
    args: tuple[Value, ...]
    tag: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.args, self.tag)

    def __add__(self, other: Any) -> Any:
        return _binary(add, self, other)

    def __radd__(self, other: Any) -> Any:
        return _binary(add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _binary(subtract, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _binary(subtract, other, self)

    def __mul__(self, other: Any) -> Any:
        return _binary(multiply, self, other)

    def __rmul__(self, other: Any) -> Any:
        return _binary(multiply, other, self)

    def __truediv__(self, other: Any) -> Any:
        return _binary(divide, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _binary(divide, other, self)

    def __pow__(self, other: Any) -> Any:
        return _binary(power, self, other)

    def __neg__(self) -> Value:
        return negate(self)


def _binary(function: Callable[[Value, Value], Value], a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return NotImplemented
    return function(as_value(a), as_value(b))


_NODES: WeakValueDictionary[tuple[Any, ...], Expression] = WeakValueDictionary()


@exclusive
def node(op: str, args: tuple[Value, ...], tag: Any = None) -> Expression:
    """The one expression with these parts, without simplification."""
    key = (op, args, tag)
    found = _NODES.get(key)
    if found is None:
        found = _NODES[key] = Expression()
        found.op, found.args, found.tag = key
    return found


def as_value(x: Any) -> Value:
    """An expression as it is, and any real number as a float."""
    return x if isinstance(x, Expression) else float(x)


def values(items: Any) -> Values:
    """An object array of values, from nested sequences or an array."""
    return np.asarray(np.frompyfunc(as_value, 1, 1)(np.asarray(items, dtype=object)), dtype=object)


def read(buffer: int, column: int, lag: int = 0) -> Expression:
    """The number in a slot."""
    return node("read", (), Slot(buffer, column, lag))


def reads(buffer: int, width: int, lag: int = 0) -> Values:
    """A whole row of a buffer."""
    return values([read(buffer, column, lag) for column in range(width)])


def is_op(x: Value, op: str) -> bool:
    """Whether `x` is the result of that operation."""
    return isinstance(x, Expression) and x.op == op


def _operand(x: Value, op: str) -> Value | None:
    return x.args[0] if isinstance(x, Expression) and x.op == op else None


def negate(a: Value) -> Value:
    """Minus a."""
    if isinstance(a, float):
        return -a
    return a.args[0] if a.op == "neg" else node("neg", (a,))


def add(a: Value, b: Value) -> Value:
    """The sum."""
    if isinstance(a, float) and isinstance(b, float):
        return a + b
    if a == 0 or b == 0:
        return b if a == 0 else a
    if _operand(a, "neg") is b or _operand(b, "neg") is a:
        return 0.0
    return node("add", (a, b))


def subtract(a: Value, b: Value) -> Value:
    """The difference."""
    return add(a, negate(b))


def multiply(a: Value, b: Value) -> Value:
    """The product."""
    if isinstance(a, float) and isinstance(b, float):
        return a * b
    for factor, other in ((a, b), (b, a)):
        if factor in (0.0, 1.0, -1.0):
            return 0.0 if factor == 0 else other if factor == 1 else negate(other)
    return node("mul", (a, b))


def divide(a: Value, b: Value) -> Value:
    """A / b, as a product, so that a fixed divisor is inverted once and not at every step."""
    if a is b:
        return 1.0
    if isinstance(a, Expression) and a.op == "mul" and b in a.args:
        return a.args[0] if a.args[1] == b else a.args[1]
    return multiply(a, apply("reciprocal", b))


def power(a: Value, b: Value) -> Value:
    """A ** b, by multiplication for small whole and half exponents."""
    if not (isinstance(b, float) and abs(b) <= 16 and (2 * b).is_integer()):
        return apply("pow", a, b)
    if b < 0:
        return divide(1.0, power(a, -b))
    if not b.is_integer():
        return multiply(power(a, b - 0.5), apply("sqrt", a))
    if b == 0:
        return 1.0
    half = power(a, b // 2)
    return multiply(multiply(half, half), a if b % 2 else 1.0)


def select(condition: Value, a: Value, b: Value) -> Value:
    """`a` where the condition is not zero, else `b`."""
    if isinstance(condition, float):
        return a if condition else b
    return a if a == b else node("select", (condition, a, b))


def total(terms: Iterable[Any]) -> Value:
    """The sum of some values."""
    return reduce(add, map(as_value, terms), as_value(0))


_SIMPLIFIED: dict[str, Callable[..., Value]] = {
    "add": add,
    "mul": multiply,
    "neg": negate,
    "select": select,
}

#: Functions that the C library has under the same name.
LIBRARY: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in [
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "asin",
        "acos",
        "atan",
        "asinh",
        "acosh",
        "atanh",
        "atan2",
        "pow",
        "fabs",
        "floor",
        "ceil",
        "trunc",
    ]
} | {"erf": math.erf, "erfc": math.erfc}

COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}

# "keep" is the identity, but is never fused with the operation that uses it. "snap" rounds
# to 40 bits. Both serve to make two compiled copies of a chaotic recursion agree to the bit.
# "small_exp" is a cheaper exponential, for small arguments, and "near_log" a cheaper logarithm,
# for those near 1. "limit" clips to [-1, 1], and is for arguments that seldom need it.
_OTHERS: dict[str, Callable[..., Any]] = {
    "reciprocal": np.reciprocal,
    "keep": float,
    "snap": float,
    "small_exp": np.exp,
    "near_log": np.log,
    "limit": lambda x: np.clip(x, -1, 1),
}
_NUMERIC = LIBRARY | COMPARISONS | _OTHERS


def apply(op: str, *args: Any) -> Value:
    """Any operation by its name."""
    args = tuple(map(as_value, args))
    if op in _SIMPLIFIED:
        return _SIMPLIFIED[op](*args)
    if all(isinstance(a, float) for a in args):
        with np.errstate(all="ignore"):
            return float(_NUMERIC[op](*args))
    return node(op, args)


def call(function: External, args: Iterable[Value]) -> Values:
    """The results of an external function."""
    called = node("call", tuple(args), function)
    return values([node("result", (called,), i) for i in range(function.size)])


def ordered(outputs: Iterable[Any]) -> list[Expression]:
    """Every expression that the outputs need, each after its arguments."""
    done: dict[Expression, None] = {}
    pending = [(x, False) for x in reversed(list(outputs))]
    while pending:
        x, ready = pending.pop()
        if ready:
            done[x] = None
        elif isinstance(x, Expression) and x not in done:
            pending.append((x, True))
            pending.extend((arg, False) for arg in reversed(x.args))
    return list(done)


def depending(order: list[Expression], inputs: Iterable[Any]) -> set[Any]:
    """The inputs, and those of some ordered expressions that depend on them."""
    found = set(inputs)
    for x in order:
        if not found.isdisjoint(x.args):
            found.add(x)
    return found


def clipped(x: Value, low: Value, high: Value) -> Value:
    """The nearest value between two bounds."""
    x = select(apply("<", low, x), x, low)
    return select(apply("<", x, high), x, high)


def slots(outputs: Iterable[Any]) -> list[Slot]:
    """The slots that the outputs read."""
    return [x.tag for x in ordered(outputs) if x.op == "read"]


def externals(outputs: Iterable[Any]) -> set[External]:
    """The external functions that the outputs call."""
    return {x.tag for x in ordered(outputs) if x.op == "call"}


def substitute(outputs: Iterable[Any], replace: Callable[[Slot], Value | None]) -> Values:
    """The outputs with each slot replaced by `replace(slot)`, unless that is None."""
    outputs = list(outputs)
    new: dict[Any, Value] = {}
    for x in ordered(outputs):
        args = tuple(new.get(arg, arg) for arg in x.args)
        if x.op == "read":
            new[x] = x if (other := replace(x.tag)) is None else as_value(other)
        elif x.tag is None:
            new[x] = apply(x.op, *args)
        else:
            new[x] = node(x.op, args, x.tag)
    return values([new.get(x, x) for x in outputs])


def with_buffer(outputs: Iterable[Any], buffer: int, row: Any) -> Values:
    """The outputs with the values `row` in place of one buffer."""
    return substitute(outputs, lambda slot: row[slot.column] if slot.buffer == buffer else None)
