"""The machine instructions for each operation, on one number or on a vector of them.

Arithmetic is strict IEEE, with fused multiply-adds placed by the shape of the expression alone.
So an expression gives the same bits in every loop that contains it, vectorised or not.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir

from pymc_pathspace.numerics.symbolic.elementary import FUNCTIONS, instruction
from pymc_pathspace.numerics.symbolic.expression import COMPARISONS, Expression, Value, is_op
from pymc_pathspace.numerics.symbolic.layout import LANES

DOUBLE, INTEGER = ir.DoubleType(), ir.IntType(64)
VECTOR = ir.VectorType(DOUBLE, LANES)
_WORD = ir.IntType(32)

type Operand = Callable[[Value], ir.Value]


def _lanes(order: Iterable[int]) -> ir.Value:
    order = list(order)
    return ir.VectorType(_WORD, len(order))(order)


class Builder(ir.IRBuilder):
    """An LLVM builder that knows our operations."""

    def local(self, kind: ir.Type, count: int | None = None) -> ir.Value:
        """A variable on the stack, which LLVM keeps in a register if it can."""
        with self.goto_entry_block():
            return self.alloca(kind, count)

    def offset(self, pointer: ir.Value, offset: int) -> ir.Value:
        """A pointer, some items further on."""
        return self.gep(pointer, [INTEGER(offset)])

    def pack(self, lanes: list[ir.Value]) -> ir.Value:
        """A vector of these numbers."""
        vector = VECTOR(ir.Undefined)
        for i, lane in enumerate(lanes):
            vector = self.insert_element(vector, lane, INTEGER(i))
        return vector

    def splat(self, x: ir.Value, count: int = LANES) -> ir.Value:
        """A vector with this number in every lane."""
        first = self.insert_element(ir.VectorType(x.type, 1)(ir.Undefined), x, INTEGER(0))
        return self.shuffle([first], [0] * count)

    def shuffle(self, vectors: list[ir.Value], order: Iterable[int]) -> ir.Value:
        """Some lanes of vectors of one type, numbered as if those were joined."""
        while len(vectors) > 1:
            lanes = _lanes(range(2 * vectors[0].type.count))
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[0]], strict=False)
            vectors = [self.shuffle_vector(*pair, lanes) for pair in pairs]
        return self.shuffle_vector(vectors[0], vectors[0], _lanes(order))

    def total(self, vector: ir.Value) -> ir.Value:
        """The sum of the lanes."""
        while half := vector.type.count // 2:
            vector = self.fadd(*(self.shuffle([vector], range(i, i + half)) for i in (0, half)))
        return self.lane(vector, 0)

    def larger(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """The larger of two integers."""
        return self.select(self.icmp_signed(">", a, b), a, b)

    def smaller(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """The smaller of two integers."""
        return self.select(self.icmp_signed("<", a, b), a, b)

    def _masked(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        count = next(x.type.count for x in args if isinstance(x.type, ir.VectorType))
        kind = ir.FunctionType(result, [x.type for x in args])
        name = f"llvm.masked.{name}.v{count}f64.p0"
        return self.call(self.module.declare_intrinsic(name, (), kind), args)

    def masked_load(self, pointer: ir.Value, mask: ir.Value) -> ir.Value:
        """Adjacent numbers. Where the mask is off they are 0, and memory is not touched."""
        kind = ir.VectorType(DOUBLE, mask.type.count)
        return self._masked("load", kind, pointer, _WORD(8), mask, kind(None))

    def masked_store(self, vector: ir.Value, pointer: ir.Value, mask: ir.Value) -> None:
        """Store the lanes where the mask is on."""
        self._masked("store", ir.VoidType(), vector, pointer, _WORD(8), mask)

    def lane(self, vector: ir.Value, i: int) -> ir.Value:
        """One number of a vector."""
        return self.extract_element(vector, INTEGER(i))

    def operation(self, x: Expression, operand: Operand) -> ir.Value:
        """Compute an expression, given a function that supplies those before it."""
        if x.op == "add":
            return self._sum(x.args[0], x.args[1], operand)
        args = [operand(arg) for arg in x.args]
        match x.op:
            case "mul":
                return self.fmul(*args)
            case "neg":
                return self.fneg(*args)
            case "reciprocal":
                return self.fdiv(operand(1.0), *args)
            case "keep":
                return args[0]
            case "snap":  # Veltkamp's splitting
                scaled = self.fmul(args[0], operand(2.0**13 + 1))
                return self.fsub(scaled, self.fsub(scaled, args[0]))
            case op if op in FUNCTIONS:
                return FUNCTIONS[op](self, *args)
            case "sqrt" | "fabs" | "floor" | "ceil" | "trunc":
                return instruction(self, x.op, *args)
            case "select":
                return self.select(self.fcmp_unordered("!=", args[0], operand(0.0)), *args[1:])
            case "limit":
                return self._limit(args[0], operand(1.0))
            case "call":
                return self._external(x, args)
            case "result":
                return self.load(self.offset(args[0], x.tag))
            case op if op in COMPARISONS:
                compare = self.fcmp_unordered if op == "!=" else self.fcmp_ordered
                return self.select(compare(op, *args), operand(1.0), operand(0.0))
        return self._function(x.op, args)

    def _sum(self, left: Any, right: Any, operand: Operand) -> ir.Value:
        for term, rest in ((right, left), (left, right)):
            product = term.args[0] if is_op(term, "neg") else term
            if is_op(product, "mul"):
                u, v = map(operand, product.args)
                signed = u if product is term else self.fneg(u)
                return instruction(self, "fmuladd", signed, v, operand(rest))
        return self.fadd(operand(left), operand(right))

    def _limit(self, x: ir.Value, one: ir.Value) -> ir.Value:
        """A number is seldom beyond the limit, and a branch that is foreseen costs no time."""
        beyond = self.fcmp_ordered(">", instruction(self, "fabs", x), one)
        if x.type == VECTOR:
            return self.select(beyond, instruction(self, "copysign", one, x), x)
        result = self.local(DOUBLE)
        self.store(x, result)
        with self.if_then(beyond, likely=False):
            # LLVM would turn a branch without side effects back into a selection.
            self.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
            self.store(instruction(self, "copysign", one, x), result)
        return self.load(result)

    def _function(self, op: str, args: list[ir.Value]) -> ir.Value:
        """Call the C library, lane by lane."""
        if args[0].type == VECTOR:
            lanes = [[self.lane(arg, i) for arg in args] for i in range(LANES)]
            return self.pack([self._function(op, lane) for lane in lanes])
        if op not in self.module.globals:
            declared = ir.Function(self.module, ir.FunctionType(DOUBLE, [DOUBLE] * len(args)), op)
            for attribute in ("readnone", "nounwind"):
                declared.attributes.add(attribute)
        return self.call(self.module.globals[op], args)

    def _external(self, x: Expression, args: list[ir.Value]) -> ir.Value:
        """Call through a table on the stack, so that threads can share the loop."""
        address, template, input_at, output_at = x.tag.entry()
        inputs, outputs = self.local(DOUBLE, len(args)), self.local(DOUBLE, x.tag.size)
        table = self.local(INTEGER, len(template))
        words = [INTEGER(word) for word in template]
        words[input_at], words[output_at] = (self.ptrtoint(p, INTEGER) for p in (inputs, outputs))
        failed = [DOUBLE(np.nan)] * x.tag.size
        for pointer, items in ((inputs, args), (outputs, failed), (table, words)):
            for i, item in enumerate(items):
                self.store(item, self.offset(pointer, i))
        kind = ir.FunctionType(INTEGER, [INTEGER.as_pointer()])
        self.call(self.inttoptr(INTEGER(address), kind.as_pointer()), [table])
        return outputs
