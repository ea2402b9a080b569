"""Compile a loop over rows, whose bodies are scalar expressions, to machine code.

The code is built with llvmlite, numba's own back end. That takes hundredths of a second, where
numba's type inference takes seconds for a scalar drift and minutes for forty states.

A compiled loop is ``void loop(double **buffers, int64 *segments, int64 count)``.
"""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.symbolic.emitter import emit
from pymc_pathspace.numerics.symbolic.layout import Access, Body, Buffer, Loop
from pymc_pathspace.numerics.threads import exclusive

__all__ = ["Access", "Body", "Buffer", "Loop", "Program", "compile_loop", "pointers", "run"]

#: On longer source, LLVM's optimiser takes seconds and finds nothing that the emitter has not.
_MAX_OPTIMISED = 150_000
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class Program(NamedTuple):
    """A compiled loop."""

    address: int
    digest: str


def run(
    address: int, segments: NDArray[np.int64], buffers: Sequence[NDArray[Any]] | NDArray[np.int64]
) -> None:
    """Run a compiled loop over the segments, on contiguous float64 arrays or their `pointers`."""
    table = buffers if isinstance(buffers, np.ndarray) else pointers(buffers)
    _SIGNATURE(int(address))(table.ctypes.data, segments.ctypes.data, len(segments))


def pointers(arrays: Sequence[NDArray[Any]]) -> NDArray[np.int64]:
    """The addresses of some arrays, which the caller must keep alive."""
    return np.array([array.ctypes.data for array in arrays], dtype=np.int64)


#: Compiled code is never freed: other compiled code may hold its address.
_ENGINES: dict[str, llvm.ExecutionEngine] = {}


@lru_cache(maxsize=512)
@exclusive
def compile_loop(*loops: Loop) -> Program:
    """Compile a loop, or several that run in turn, once for each process."""
    source = emit(*loops)
    digest = sha256(source.encode()).hexdigest()[:32]
    if digest not in _ENGINES:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
        )
        module = llvm.parse_assembly(source)
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = False
        passes = llvm.create_pass_builder(machine, options)
        manager = passes.getModulePassManager()
        if len(source) > _MAX_OPTIMISED:
            manager = llvm.create_new_module_pass_manager()
            manager.add_sroa_pass()
        manager.run(module, passes)
        _ENGINES[digest] = llvm.create_mcjit_compiler(module, machine)
        _ENGINES[digest].finalize_object()
    return Program(_ENGINES[digest].get_function_address("loop"), digest)
