"""Write a loop as LLVM code.

Only a small part of a step has to wait for the step before it. That part runs row by row; what
comes before it and after it runs on vectors; what does not depend on the row leaves the loop.
"""

from llvmlite import ir

from pymc_pathspace.numerics.symbolic.instructions import DOUBLE, INTEGER, Builder
from pymc_pathspace.numerics.symbolic.layout import Loop
from pymc_pathspace.numerics.symbolic.pipeline import Pipeline
from pymc_pathspace.numerics.symbolic.segment import Memory, Segment

#: A shorter segment is faster without vectors.
_LEAST_ROWS = 4


def _write(segment: Segment) -> None:
    b = segment.memory.b
    if segment.plan.vectorised:
        is_short = b.icmp_signed("<", b.sub(segment.end, segment.first), INTEGER(_LEAST_ROWS))
        with b.if_else(is_short) as (short, long):
            with short:
                segment.row_by_row()
            with long:
                Pipeline(segment).emit()
    else:
        segment.row_by_row()
    segment.close()


def _write_loop(b: Builder, loop: Loop) -> None:
    table, segments, count = b.function.args
    memory = Memory(b, loop, table)
    with memory.count(INTEGER(0), count) as s:
        pointer = b.gep(segments, [b.mul(s, INTEGER(3 + len(memory.indexed)))])
        kind = b.load(pointer)
        for number, body in enumerate(loop.bodies):
            with b.if_then(b.icmp_signed("==", kind, INTEGER(number))):
                _write(Segment(memory, pointer, body))


def emit(*loops: Loop) -> str:
    """The LLVM source of a function named "loop", which runs some loops in turn on one table."""
    module = ir.Module()
    arguments = [DOUBLE.as_pointer().as_pointer(), INTEGER.as_pointer(), INTEGER]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), "loop")
    b = Builder(function.append_basic_block())
    for loop in loops:
        _write_loop(b, loop)
    b.ret_void()
    return str(module)
