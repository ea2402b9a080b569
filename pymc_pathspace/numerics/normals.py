"""Random numbers inside compiled code, from the bits of a NumPy generator.

Drawing normals one by one costs as much as evaluating a simple model. Here Box and Muller's
transform runs on vectors, in single precision, on words from Steele, Lea and Flood's SplitMix,
which the generator seeds at each call. No draw lies beyond 6.6 standard deviations.
"""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_pathspace.numerics.binding import invoke, part
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.symbolic.elementary import instruction, polynomial
from pymc_pathspace.numerics.symbolic.instructions import DOUBLE, INTEGER

#: One transform is a long chain of operations, so several registers' worth run side by side.
_PAIRS = 32
_WORDS, _HALVES, _SINGLES, _DOUBLES = (
    ir.VectorType(kind, _PAIRS) for kind in (INTEGER, ir.IntType(32), ir.FloatType(), DOUBLE)
)
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
#: Series in the square of x: of sin(x) / x, cos(x) and atanh(x) / x.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(7)]
_ATANH = [1 / (2 * k + 1) for k in range(5)]


class Bits(NamedTuple):
    """The addresses of a generator's function for 64 bits, and of its state."""

    function: int
    state: int

    @classmethod
    def of(cls, rng: np.random.Generator) -> Bits:
        """The bits of a generator, which the caller must keep alive."""
        interface = rng.bit_generator.ctypes
        function = ctypes.cast(interface.next_uint64, ctypes.c_void_p).value
        return cls(function or 0, interface.state_address)


@part
def word(bits: Bits) -> int:
    """64 random bits."""
    return invoke(bits.function, (bits.state,))


@part
def uniform(bits: Bits) -> float:
    """A draw from [0, 1)."""
    return (word(bits) >> 11) * 2.0**-53 + 0.5


def _words(b: ir.IRBuilder, counter: ir.Value) -> ir.Value:
    """SplitMix's next words."""
    first = b.insert_element(_WORDS(None), counter, INTEGER(0))
    offsets = _WORDS([k * _STRIDE % 2**64 for k in range(_PAIRS)])
    mixed = b.add(b.shuffle_vector(first, first, _HALVES(None)), offsets)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = b.mul(b.xor(mixed, b.lshr(mixed, _WORDS(shift))), _WORDS(factor))
    return mixed


def _radius(b: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """The root of -2 log(u), with u = (count + 1/2) / 2^31."""
    u = polynomial(b, [2.0**-32, 2.0**-31], b.sitofp(count, _SINGLES))
    bits, root_half = b.bitcast(u, _HALVES), int(np.float32(0.5**0.5).view(np.int32))
    exponent = b.ashr(b.sub(bits, _HALVES(root_half)), _HALVES(23))
    mantissa = b.bitcast(b.sub(bits, b.shl(exponent, _HALVES(23))), _SINGLES)
    t = b.fdiv(b.fsub(mantissa, _SINGLES(1.0)), b.fadd(mantissa, _SINGLES(1.0)))
    octaves = b.fmul(b.sitofp(exponent, _SINGLES), _SINGLES(-math.log(4)))
    rest = polynomial(b, [-4 * term for term in _ATANH], b.fmul(t, t))
    return instruction(b, "sqrt", instruction(b, "fmuladd", t, rest, octaves))


@intrinsic
def _write_pairs(typing_context: Any, counter: Any, address: Any, count: Any) -> Any:
    """Write the draws that follow a counter to an address, but no more than `count`."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        mixed = _words(b, args[0])
        high, low = b.trunc(b.lshr(mixed, _WORDS(32)), _HALVES), b.trunc(mixed, _HALVES)
        angle = b.fmul(b.sitofp(low, _SINGLES), _SINGLES(math.pi / 2**32))
        radius = _radius(b, b.and_(high, _HALVES(2**31 - 1)))
        # The angle covers half a turn, and the spare bit chooses which half.
        radius = instruction(b, "copysign", radius, b.bitcast(high, _SINGLES))
        square = b.fmul(angle, angle)
        sides = polynomial(b, _COSINE, square), b.fmul(angle, polynomial(b, _SINE, square))
        out, spare = b.inttoptr(args[1], _DOUBLES.as_pointer()), cgutils.alloca_once(b, _DOUBLES, 2)
        short = b.icmp_signed("<", args[2], INTEGER(2 * _PAIRS))
        for i, side in enumerate(sides):
            place = b.gep(b.select(short, spare, out), [INTEGER(i)])
            b.store(b.fpext(b.fmul(radius, side), _DOUBLES), place, align=8)
        with b.if_then(short):
            cgutils.raw_memcpy(b, out, spare, args[2], 8)

    return types.void(types.int64, types.int64, types.int64), generate


@part
def write_normal(seed: int, address: int, count: int) -> None:
    """Write the standard normal draws that follow from a seed."""
    counter = np.uint64(seed)
    for i in range(0, count, 2 * _PAIRS):
        _write_pairs(np.int64(counter), np.int64(address) + 8 * i, count - i)
        counter += np.uint64(_PAIRS) * np.uint64(_STRIDE)


@part
def fill_normal(bits: Bits, out: Array) -> None:
    """Fill a contiguous array with standard normal draws."""
    write_normal(word(bits), out.ctypes.data, len(out))
