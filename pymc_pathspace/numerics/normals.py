"""Random numbers inside compiled code, from the bits of a NumPy generator.

Drawing the velocity costs as much as evaluating a simple model. This is Marsaglia and Tsang's
ziggurat, as in NumPy, but with finer layers, no branch for the sign, and its bits made in line by
Doty-Humphrey's SFC64, which the generator seeds at each call.
"""

import ctypes
import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import invoke, part
from pymc_pathspace.numerics.recursion import Array

#: The tail begins where that many layers just reach the top.
_LAYERS, _TAIL = 1024, 4.038849846109505


def _edges() -> Array:
    """The right edges of layers of equal area under exp(-x^2 / 2), from the base up."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


class Bits(NamedTuple):
    """The addresses of a generator's function for 64 bits, and of its state."""

    function: int
    state: int

    @classmethod
    def of(cls, rng: np.random.Generator) -> "Bits":
        """The bits of a generator, which the caller must keep alive."""
        interface = rng.bit_generator.ctypes
        function = ctypes.cast(interface.next_uint64, ctypes.c_void_p).value
        return cls(function or 0, interface.state_address)


@part
def uniform(bits: Bits) -> float:
    """A draw from [0, 1)."""
    return (invoke(bits.function, (bits.state,)) >> 11) * 2.0**-53 + 0.5


@part
def _beyond_the_core(bits: Bits, x: float, layer: int) -> float:
    """Finish a draw that fell at the edge of its layer. NaN if it is rejected."""
    if layer > 0:
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + 1]
        return x if low + uniform(bits) * (high - low) < math.exp(-0.5 * x * x) else math.nan
    while True:
        excess = -math.log1p(-uniform(bits)) / _TAIL
        if excess * excess < -2 * math.log1p(-uniform(bits)):
            return math.copysign(_TAIL + excess, x)


@part
def fill_normal(bits: Bits, out: Array) -> None:
    """Fill an array with standard normal draws."""
    a = np.uint64(invoke(bits.function, (bits.state,)))
    b = np.uint64(invoke(bits.function, (bits.state,)))
    c = np.uint64(invoke(bits.function, (bits.state,)))
    counter = filled = np.uint64(0)
    while filled < np.uint64(len(out)):
        counter += np.uint64(1)
        word = a + b + counter
        a, b = b ^ (b >> np.uint64(11)), c + (c << np.uint64(3))
        c = ((c << np.uint64(24)) | (c >> np.uint64(40))) + word
        layer = word & np.uint64(_LAYERS - 1)
        x = (np.int64(word) >> 11) * 2.0**-52 * _EDGES[layer]
        if abs(x) >= _EDGES[layer + np.uint64(1)]:
            x = _beyond_the_core(bits, x, np.int64(layer))
            if x != x:
                continue
        out[filled] = x
        filled += np.uint64(1)
