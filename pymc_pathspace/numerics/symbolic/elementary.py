"""The commonest functions as plain instructions, on a number or a vector of them.

A call of the C library takes one number at a time, and stops a loop from running on vectors.
These are accurate to a few units in the last place, and treat NaN and infinity as it does.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir

_ROOT_HALF_BITS, _ONE_BITS = np.array([0.5**0.5, 1.0]).view(np.int64).tolist()
#: The leading bits of log(2), whose product with an exponent is exact, and the rest.
_LOG_TWO = 0.6931471803691238, 1.9082149292705877e-10
#: Three numbers whose sum is pi, to 160 bits.
_PI = math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33


def instruction(b: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions on arguments of one floating-point type."""
    kind = args[0].type
    vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if vector else kind.intrinsic_name
    signature = ir.FunctionType(kind, [kind] * len(args))
    return b.call(b.module.declare_intrinsic(f"llvm.{name}.{suffix}", (), signature), args)


def polynomial(b: ir.IRBuilder, terms: list[float], x: ir.Value) -> ir.Value:
    """Estrin's scheme, which sums in pairs to keep chains short. The constant term comes first."""
    sums = [x.type(term) for term in terms]
    while len(sums) > 1:
        pairs, odd = zip(sums[::2], sums[1::2], strict=False), sums[-1:] * (len(sums) % 2)
        sums = [instruction(b, "fmuladd", high, x, low) for low, high in pairs] + odd
        x = b.fmul(x, x)
    return sums[0]


def _integers(kind: ir.Type) -> ir.Type:
    word = ir.IntType(64)
    return ir.VectorType(word, kind.count) if isinstance(kind, ir.VectorType) else word


def _power_of_two(b: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    real, word = exponent.type, _integers(exponent.type)
    return b.bitcast(b.shl(b.bitcast(b.fadd(exponent, real(2.0**52 + 1023)), word), word(52)), real)


def _clipped(b: ir.IRBuilder, x: ir.Value, low: float, high: float) -> ir.Value:
    for beyond, bound in (("<", x.type(low)), (">", x.type(high))):
        x = b.select(b.fcmp_ordered(beyond, x, bound), bound, x)
    return x


def _reduced(b: ir.IRBuilder, x: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """With x = k log(2) + r: k, r, and the series for (exp(r) - 1) / r."""
    k = instruction(b, "rint", b.fmul(x, x.type(1 / math.log(2))))
    for term in _LOG_TWO:
        x = instruction(b, "fmuladd", k, x.type(-term), x)
    return k, x, polynomial(b, [1 / math.factorial(j) for j in range(1, 14)], x)


def exp(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The series for exp(r) times 2^k."""
    real = x.type
    k, r, rest = _reduced(b, _clipped(b, x, -746.0, 710.0))
    result = instruction(b, "fmuladd", r, rest, real(1.0))
    # Two factors, since 2^k itself may not be a normal number.
    half = instruction(b, "floor", b.fmul(k, real(0.5)))
    return b.fmul(b.fmul(result, _power_of_two(b, half)), _power_of_two(b, b.fsub(k, half)))


def small_exp(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The 16th power of the series for exp(x / 16). Its error is under 1e-11 for |x| < 4."""
    result = polynomial(b, [1 / (math.factorial(k) * 16**k) for k in range(10)], x)
    for _ in range(4):
        result = b.fmul(result, result)
    return result


def near_log(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """With x = (1 + t) / (1 - t), the series for 2 atanh(t). It suits x from 2/3 to 3/2."""
    t = b.fdiv(b.fsub(x, x.type(1.0)), b.fadd(x, x.type(1.0)))
    return b.fmul(t, polynomial(b, [2 / (2 * j + 1) for j in range(10)], b.fmul(t, t)))


def log(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """With x = 2^k m, k log(2) plus the logarithm of m, which is near 1."""
    real, word = x.type, _integers(x.type)
    tiny = b.fcmp_ordered("<", x, real(2.0**-1022))
    bits = b.bitcast(b.select(tiny, b.fmul(x, real(2.0**54)), x), word)
    bits = b.add(bits, word(_ONE_BITS - _ROOT_HALF_BITS))
    m = b.bitcast(b.add(b.and_(bits, word(2**52 - 1)), word(_ROOT_HALF_BITS)), real)
    k = b.bitcast(b.or_(b.lshr(bits, word(52)), b.bitcast(real(2.0**52), word)), real)
    k = b.fsub(k, b.select(tiny, real(2.0**52 + 1077), real(2.0**52 + 1023)))
    result = instruction(b, "fmuladd", k, real(math.log(2)), near_log(b, m))
    result = b.select(b.fcmp_ordered("<", x, real(math.inf)), result, x)
    edge = b.select(b.fcmp_ordered("==", x, real(0.0)), real(-math.inf), real(math.nan))
    return b.select(b.fcmp_ordered(">", x, real(0.0)), result, edge)


def log1p(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The logarithm of the rounded sum, corrected for the rounding."""
    real = x.type
    u = b.fadd(x, real(1.0))
    lost = b.fdiv(b.fsub(x, b.fsub(u, real(1.0))), u)
    return b.fadd(log(b, u), b.select(b.fcmp_ordered("==", lost, lost), lost, real(0.0)))


def tanh(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """With m = exp(2 x) - 1, which is formed without cancellation, m / (m + 2)."""
    real = x.type
    k, r, rest = _reduced(b, _clipped(b, b.fadd(x, x), -80.0, 80.0))
    scale = _power_of_two(b, k)
    m = instruction(b, "fmuladd", b.fmul(r, scale), rest, b.fsub(scale, real(1.0)))
    return b.fdiv(m, b.fadd(m, real(2.0)))


def _wave(b: ir.IRBuilder, x: ir.Value, lead: float) -> ir.Value:
    """With x + lead pi = k pi + r, the series for sin(r) times (-1)^k. It suits |x| < 1e14."""
    real, word = x.type, _integers(x.type)
    k = instruction(b, "rint", instruction(b, "fmuladd", x, real(1 / math.pi), real(lead)))
    for term in _PI:
        x = instruction(b, "fma", b.fsub(k, real(lead)), real(-term), x)
    square = b.fmul(x, x)
    rest = polynomial(b, [(-1) ** j / math.factorial(2 * j + 1) for j in range(1, 11)], square)
    result = _clipped(b, instruction(b, "fmuladd", b.fmul(x, square), rest, x), -1.0, 1.0)
    sign = b.shl(b.bitcast(b.fadd(k, real(1.5 * 2.0**52)), word), word(63))
    return b.bitcast(b.xor(b.bitcast(result, word), sign), real)


FUNCTIONS: dict[str, Callable[[ir.IRBuilder, ir.Value], ir.Value]] = {
    **{function.__name__: function for function in (exp, small_exp, near_log, log, log1p, tanh)},
    "sin": partial(_wave, lead=0.0),
    "cos": partial(_wave, lead=0.5),
}
