"""Compile a loop over rows, whose bodies are scalar expressions, to machine code.

The code is built with llvmlite, numba's own back end. That takes hundredths of a second, where
numba's type inference takes seconds for a scalar drift and minutes for forty states. Arithmetic
is strict IEEE with fused multiply-adds placed by the shape of the expression alone, so an
expression gives the same bits in every loop that contains it.

A compiled loop is ``void loop(double **buffers, int64 *segments, int64 count)``. A segment is a
run of rows with one body: ``(body, first row, end row, index of each indexed buffer...)``.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from pymc_pathspace.numerics.symbolic.expression import (
    COMPARISONS,
    Expression,
    Slot,
    Value,
    is_op,
    ordered,
    slots,
)

_DOUBLE, _INTEGER = ir.DoubleType(), ir.IntType(64)
_INTRINSICS = {"sqrt", "fabs", "floor", "ceil", "trunc", "exp", "log", "sin", "cos", "fmuladd"}
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class Access(Enum):
    """Which row of a buffer a step sees."""

    SHARED = "the only row"
    INDEXED = "the row that the segment names"
    ROW = "the step's own row"


class Buffer(NamedTuple):
    """The layout of a C-ordered float64 array."""

    width: int
    access: Access
    #: Another indexed buffer, whose column of the segments this one shares.
    index_of: int | None = None


#: Assignments, all made at once at the end of a step.
type Body = tuple[tuple[Slot, Value], ...]


class Loop(NamedTuple):
    """What to compile."""

    buffers: tuple[Buffer, ...]
    bodies: tuple[Body, ...]
    reverse: bool = False


class Program(NamedTuple):
    """A compiled loop."""

    address: int
    digest: str


def run(address: int, segments: NDArray[np.int64], buffers: Sequence[NDArray[Any]]) -> None:
    """Run a compiled loop over the segments, on C-contiguous float64 arrays."""
    table = pointers(buffers)
    _SIGNATURE(int(address))(table.ctypes.data, segments.ctypes.data, len(segments))


def pointers(arrays: Sequence[NDArray[Any]]) -> NDArray[np.int64]:
    """The addresses of some arrays, which the caller must keep alive."""
    return np.array([array.ctypes.data for array in arrays], dtype=np.int64)


class _Emitter:
    """Writes the function for one loop."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.module = ir.Module()
        arguments = [_DOUBLE.as_pointer().as_pointer(), _INTEGER.as_pointer(), _INTEGER]
        self.function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), arguments), "loop")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.indexed = [
            i for i, b in enumerate(loop.buffers) if b.access is Access.INDEXED and not b.index_of
        ]

    def emit(self) -> str:
        b = self.builder
        table, segments, count = self.function.args
        self.bases = [b.load(self._offset(table, i)) for i in range(len(self.loop.buffers))]
        with self._range(_INTEGER(0), count) as s:
            segment = b.gep(segments, [b.mul(s, _INTEGER(3 + len(self.indexed)))])
            kind = b.load(segment)
            for number, body in enumerate(self.loop.bodies):
                with b.if_then(b.icmp_signed("==", kind, _INTEGER(number))):
                    self._segment(segment, body)
        b.ret_void()
        return str(self.module)

    def _offset(self, pointer: ir.Value, offset: int) -> ir.Value:
        return self.builder.gep(pointer, [_INTEGER(offset)])

    def _local(self, kind: ir.Type, count: int | None = None) -> ir.Value:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind, count)

    @contextmanager
    def _range(self, first: ir.Value, end: ir.Value) -> Iterator[ir.Value]:
        b = self.builder
        counter = self._local(_INTEGER)
        b.store(first, counter)
        test, body, after = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        i = b.load(counter)
        b.cbranch(b.icmp_signed("<", i, end), body, after)
        b.position_at_end(body)
        yield b.sub(b.add(first, end), b.add(i, _INTEGER(1))) if self.loop.reverse else i
        b.store(b.add(i, _INTEGER(1)), counter)
        b.branch(test)
        b.position_at_end(after)

    def _address(self, slot: Slot, row: ir.Value) -> ir.Value:
        width = self.loop.buffers[slot.buffer].width
        start = self.builder.gep(self.bases[slot.buffer], [self.builder.mul(row, _INTEGER(width))])
        return self._offset(start, slot.column - slot.lag * width)

    def _segment(self, segment: ir.Value, body: Body) -> None:
        """One run of rows. Slots that do not move with the row live in registers meanwhile."""
        b = self.builder
        written, results = [slot for slot, _ in body], [value for _, value in body]
        homes, registers = {}, {}
        for slot in dict.fromkeys(slots(results) + written):
            _, access, index_of = self.loop.buffers[slot.buffer]
            if access is not Access.ROW:
                row = _INTEGER(0)
                if access is Access.INDEXED:
                    column = 3 + self.indexed.index(index_of or slot.buffer)
                    row = b.load(self._offset(segment, column))
                homes[slot], registers[slot] = self._address(slot, row), self._local(_DOUBLE)
                b.store(b.load(homes[slot]), registers[slot])
        with self._range(b.load(self._offset(segment, 1)), b.load(self._offset(segment, 2))) as k:
            self.known: dict[Expression, ir.Value] = {}
            for x in ordered(results):
                if x.op == "read":
                    self.known[x] = b.load(registers.get(x.tag) or self._address(x.tag, k))
                else:
                    self.known[x] = self._operation(x)
            for slot, value in body:
                b.store(self._value(value), registers.get(slot) or self._address(slot, k))
        for slot in written:
            if slot in registers:
                b.store(b.load(registers[slot]), homes[slot])

    def _value(self, x: Value) -> ir.Value:
        return self.known[x] if isinstance(x, Expression) else _DOUBLE(x)

    def _operation(self, x: Expression) -> ir.Value:
        b = self.builder
        args = [self._value(arg) for arg in x.args]
        match x.op:
            case "add":
                return self._sum(*x.args)
            case "mul":
                return b.fmul(*args)
            case "neg":
                return b.fneg(*args)
            case "reciprocal":
                return b.fdiv(_DOUBLE(1.0), *args)
            case "keep":
                return args[0]
            case "snap":  # Veltkamp's splitting
                scaled = b.fmul(args[0], _DOUBLE(2.0**13 + 1))
                return b.fsub(scaled, b.fsub(scaled, args[0]))
            case "select":
                return b.select(b.fcmp_unordered("!=", args[0], _DOUBLE(0.0)), *args[1:])
            case "call":
                return self._external(x, args)
            case "result":
                return b.load(self._offset(args[0], x.tag))
            case op if op in COMPARISONS:
                compare = b.fcmp_unordered if op == "!=" else b.fcmp_ordered
                return b.uitofp(compare(op, *args), _DOUBLE)
        return self._library(x.op, args)

    def _sum(self, left: Any, right: Any) -> ir.Value:
        for term, rest in ((right, left), (left, right)):
            product = term.args[0] if is_op(term, "neg") else term
            if is_op(product, "mul"):
                u, v = map(self._value, product.args)
                signed = u if product is term else self.builder.fneg(u)
                return self._library("fmuladd", [signed, v, self._value(rest)])
        return self.builder.fadd(self._value(left), self._value(right))

    def _library(self, op: str, args: list[ir.Value]) -> ir.Value:
        name = f"llvm.{op}.f64" if op in _INTRINSICS else op
        if name not in self.module.globals:
            kind = ir.FunctionType(_DOUBLE, [_DOUBLE] * len(args))
            declared = ir.Function(self.module, kind, name)
            # Declared pure, so that calls which do not depend on the row leave the loop.
            for attribute in ("readnone", "nounwind"):
                declared.attributes.add(attribute)
        return self.builder.call(self.module.globals[name], args)

    def _external(self, x: Expression, args: list[ir.Value]) -> ir.Value:
        """Call through a table on the stack, so that threads can share the loop."""
        b = self.builder
        address, template, input_at, output_at = x.tag.entry()
        inputs, outputs = self._local(_DOUBLE, len(args)), self._local(_DOUBLE, x.tag.size)
        table = self._local(_INTEGER, len(template))
        words = [_INTEGER(word) for word in template]
        words[input_at], words[output_at] = (b.ptrtoint(p, _INTEGER) for p in (inputs, outputs))
        failed = [_DOUBLE(np.nan)] * x.tag.size
        for pointer, items in ((inputs, args), (outputs, failed), (table, words)):
            for i, item in enumerate(items):
                b.store(item, self._offset(pointer, i))
        kind = ir.FunctionType(_INTEGER, [_INTEGER.as_pointer()])
        b.call(b.inttoptr(_INTEGER(address), kind.as_pointer()), [table])
        return outputs


#: Compiled code is never freed: other compiled code may hold its address.
_ENGINES: dict[str, llvm.ExecutionEngine] = {}


@lru_cache(maxsize=512)
def compile_loop(loop: Loop) -> Program:
    """Compile a loop, once for each process."""
    source = _Emitter(loop).emit()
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
        passes.getModulePassManager().run(module, passes)
        _ENGINES[digest] = llvm.create_mcjit_compiler(module, machine)
        _ENGINES[digest].finalize_object()
    return Program(_ENGINES[digest].get_function_address("loop"), digest)
