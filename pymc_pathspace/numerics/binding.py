"""Calls of a compiled model through its address, on arrays that are fixed beforehand.

The model is ``int64 model(int64 *table)``, and returns 0 if it failed. The table holds the
addresses and shapes of its inputs and outputs, so one compiled kernel serves every model.
"""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from numba import carray, cfunc, njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from pymc_pathspace.numerics.threads import exclusive, heed_stop

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
SIGNATURE = types.int64(types.CPointer(types.int64))

type Arrays = Mapping[Any, NDArray[Any]]


class Binding:
    """A compiled function together with the arrays that it reads and writes."""

    def __init__(self, address: int, table: list[int], keep_alive: Any) -> None:
        self.address = address
        self.table = np.array(table, dtype=np.int64)
        self.table_address = self.table.ctypes.data
        self._keep_alive = keep_alive
        self._function = ENTRY(address)

    def __call__(self) -> bool:
        """Evaluate, and say whether that succeeded."""
        heed_stop()
        return bool(self._function(self.table_address))


class Bindable(Protocol):
    """A compiled function with named inputs and outputs. It computes only the wanted ones."""

    needs_python: bool

    def bind(self, inputs: Arrays, outputs: Arrays) -> Binding:
        """Fix every input, and the outputs that are wanted."""


@intrinsic
def invoke(typing_context: Any, address: Any, words: Any) -> Any:
    """From numba code, call the function at an address on a tuple of integers or addresses."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        word = ir.IntType(64)
        function = builder.inttoptr(
            args[0], ir.FunctionType(word, [word] * len(words)).as_pointer()
        )
        return builder.call(function, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, words), generate


@intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    """An integer as a pointer."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


# Sums may be reordered, but NaN and infinity keep their meaning, so that a proposal with a NaN
# energy is rejected. Most kernels allocate nothing, since counting references slows both
# compiling and a step on a short path.
_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "nogil": True,
}
#: For kernels that Python calls.
compiled = njit(cache=True, **_OPTIONS)
#: For those that do allocate.
allocating = njit(cache=True, **_OPTIONS | {"_nrt": True})
#: For their parts. These compile faster, but a call from Python would crash.
part = njit(no_cpython_wrapper=True, **_OPTIONS)
#: For small parts of an inner loop, to which passing an array would cost more than their work.
inlined = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
#: For large parts with one caller. LLVM works on a part again for every function above it.
spliced = njit(inline="always", **_OPTIONS)


@cache
@exclusive
def _entry(function: Callable[[Any], int]) -> Any:
    return cfunc(SIGNATURE, cache=True)(function)


def wrapped(function: Callable[[Any], int], inner: Binding, arrays: list[NDArray[Any]]) -> Binding:
    """A function of a table, compiled, that works on some arrays around another evaluation."""
    table = [word for x in arrays for word in (x.ctypes.data, x.size)]
    return Binding(
        _entry(function).address, [inner.address, inner.table_address, *table], (inner, arrays)
    )


@spliced
def evaluate_inner(table: Any) -> int:
    """In such a function, make the other evaluation."""
    return invoke(table[0], (table[1],))


@spliced
def argument(table: Any, i: int, dtype: Any = np.float64) -> Any:
    """In such a function, one of the arrays, flattened."""
    return carray(pointer(table[2 + 2 * i]), table[3 + 2 * i], dtype)
