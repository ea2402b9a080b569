"""Write a loop as LLVM code, four rows at a time where that is possible.

Only a small part of a step has to wait for the step before it. That part runs row by row; what
comes before it and after it runs on vectors; what does not depend on the row leaves the loop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from pymc_pathspace.numerics.symbolic.expression import Slot, Value, depending, ordered, read
from pymc_pathspace.numerics.symbolic.instructions import DOUBLE, INTEGER, VECTOR, Builder
from pymc_pathspace.numerics.symbolic.layout import LANES, Access, Body, Loop

#: A larger body runs out of registers, and would only take longer to compile.
_MAX_VECTORISED = 700


class _Schedule:
    """The parts of a body."""

    def __init__(self, loop: Loop, body: Body) -> None:
        def in_rows(slot: Slot) -> bool:
            return loop.buffers[slot.buffer].access in (Access.ROW, Access.TILES)

        order = ordered(value for _, value in body)
        self.stores = [(slot, value) for slot, value in body if in_rows(slot)]
        #: Slots that live in registers during a segment, and their next values.
        self.updates = {read(*slot): value for slot, value in body if not in_rows(slot)}
        moving = {x for x in order if x in self.updates or (x.op == "read" and in_rows(x.tag))}
        moving = depending(order, moving)
        self.fixed = [x for x in order if x not in moving]
        self.moving = [x for x in order if x in moving and x not in self.updates]
        #: Registers that are only added to. Each lane keeps a part of the sum.
        self.sums = [x for x in self.updates if self._is_sum(x, order, body)]
        self.carried = [x for x in self.updates if x not in self.sums]
        self.waiting = depending(order, set(self.carried))
        self.serial = self.waiting & set(ordered(self.updates[x] for x in self.carried))
        self.vectorised = (
            len(self.moving) <= _MAX_VECTORISED
            and not any(slot.lag for slot, _ in self.stores)
            and all(x.op != "call" for x in order)
        )

    def _is_sum(self, x: Any, order: list[Any], body: Body) -> bool:
        value: Any = self.updates[x]
        users = [y for y in order if x in y.args or value in y.args]
        alone = [v for _, v in body].count(value) == 1 and all(v is not x for _, v in body)
        return users == [value] and value.op == "add" and value.args.count(x) == 1 and alone


class _Segment:
    """Writes the code for one body, on the segment that a pointer names."""

    def __init__(self, function: "_Function", segment: ir.Value, body: Body) -> None:
        self.function, self.segment, self.b = function, segment, function.builder
        self.loop, self.plan = function.loop, _Schedule(function.loop, body)
        self.fixed: dict[Any, ir.Value] = {}
        self.registers = {x: self.b.local(DOUBLE) for x in self.plan.updates}

    def emit(self) -> None:
        b, plan = self.b, self.plan
        for x in plan.fixed:
            is_read = x.op == "read"
            self.fixed[x] = b.load(self._home(x.tag)) if is_read else b.operation(x, self._fixed)
        for x, register in self.registers.items():
            b.store(b.load(self._home(x.tag)), register)
        first, end = (b.load(b.offset(self.segment, i)) for i in (1, 2))
        if plan.vectorised:
            self._rows_and_blocks(first, end)
        else:
            with self.function.count(first, end) as k:
                self._row(k)
        for x, register in self.registers.items():
            b.store(b.load(register), self._home(x.tag))

    def _rows_and_blocks(self, first: ir.Value, end: ir.Value) -> None:
        """Single rows up to the edge of a tile, if there are tiles; blocks; and the rest."""
        b, low = self.b, first
        if any(buffer.access is Access.TILES for buffer in self.loop.buffers):
            low = b.add(first, b.and_(b.sub(INTEGER(1), first), INTEGER(LANES - 1)))
            low = b.select(b.icmp_signed("<", low, end), low, end)
        blocks = b.sdiv(b.sub(end, low), INTEGER(LANES))
        high = b.add(low, b.mul(blocks, INTEGER(LANES)))
        # One loop serves both ends, so that the code for a row is written once.
        with self.function.count(INTEGER(0), INTEGER(2)) as side:
            is_head = b.icmp_signed("==", side, INTEGER(0))
            bounds = b.select(is_head, first, high), b.select(is_head, low, end)
            with self.function.count(*bounds) as k:
                self._row(k)
            is_between = b.icmp_signed("==", side, INTEGER(int(self.loop.reverse)))
            with b.if_then(b.and_(is_between, b.icmp_signed(">", blocks, INTEGER(0)))):
                self._blocks(low, blocks)

    def _fixed(self, x: Value) -> ir.Value:
        return DOUBLE(x) if isinstance(x, float) else self.fixed[x]

    def _home(self, slot: Slot) -> ir.Value:
        _, access, index_of = self.loop.buffers[slot.buffer]
        if access is Access.SHARED:
            return self.function.address(slot, INTEGER(0))
        column = 3 + self.function.indexed.index(index_of or slot.buffer)
        return self.function.address(slot, self.b.load(self.b.offset(self.segment, column)))

    def _row(self, k: ir.Value) -> None:
        b, known = self.b, {x: self.b.load(register) for x, register in self.registers.items()}

        def scalar(x: Value) -> ir.Value:
            return known[x] if x in known else self._fixed(x)

        for x in self.plan.moving:
            is_read = x.op == "read"
            known[x] = (
                b.load(self.function.address(x.tag, k)) if is_read else b.operation(x, scalar)
            )
        for slot, value in self.plan.stores:
            b.store(scalar(value), self.function.address(slot, k))
        for x, value in self.plan.updates.items():
            b.store(scalar(value), self.registers[x])

    def _blocks(self, first: ir.Value, count: ir.Value) -> None:
        b, plan = self.b, self.plan
        sums = {x: b.local(VECTOR) for x in plan.sums}
        for register in sums.values():
            b.store(VECTOR([0.0] * LANES), register)
        with self.function.count(INTEGER(0), count) as block:
            _Block(self, b.add(first, b.mul(block, INTEGER(LANES)))).emit(sums)
        for x, register in sums.items():
            total = b.load(self.registers[x])
            for i in range(LANES):
                total = b.fadd(total, b.lane(b.load(register), i))
            b.store(total, self.registers[x])


class _Block:
    """Writes the code for four rows. A value is a vector, or four numbers, or both."""

    def __init__(self, segment: _Segment, first: ir.Value) -> None:
        self.segment, self.first, self.b, self.plan = segment, first, segment.b, segment.plan
        self.vectors: dict[Any, ir.Value] = {}
        self.lanes: list[dict[Any, ir.Value]] = [{} for _ in range(LANES)]

    def _address(self, slot: Slot, i: int) -> ir.Value:
        return self.segment.function.address(slot, self.b.add(self.first, INTEGER(i)), lane=i)

    def _whole(self, slot: Slot) -> ir.Value | None:
        """A pointer to the slot in all four rows, if they are adjacent."""
        width, access, _ = self.segment.loop.buffers[slot.buffer]
        adjacent = width == 1 or access is Access.TILES
        return self.b.bitcast(self._address(slot, 0), VECTOR.as_pointer()) if adjacent else None

    def _lane(self, x: Any, i: int) -> ir.Value:
        if isinstance(x, float) or x in self.segment.fixed:
            return self.segment._fixed(x)
        if x not in self.lanes[i]:
            in_memory = x.op == "read"
            found = self.b.load(self._address(x.tag, i)) if in_memory else self._vector(x)
            self.lanes[i][x] = found if in_memory else self.b.lane(found, i)
        return self.lanes[i][x]

    def _vector(self, x: Any) -> ir.Value:
        if x not in self.vectors:
            outside = isinstance(x, float) or x in self.segment.fixed or x in self.plan.carried
            if not outside and x.op == "read" and (pointer := self._whole(x.tag)):
                self.vectors[x] = self.b.load(pointer, align=8)
            else:
                self.vectors[x] = self.b.pack([self._lane(x, i) for i in range(LANES)])
        return self.vectors[x]

    def emit(self, sums: dict[Any, ir.Value]) -> None:
        b, plan, registers = self.b, self.plan, self.segment.registers
        computed = [x for x in plan.moving if x.op != "read"]
        self.vectors |= {x: b.load(register) for x, register in sums.items()}
        for x in computed:
            if x not in plan.waiting:
                self.vectors[x] = b.operation(x, self._vector)
        for i in reversed(range(LANES)) if self.segment.loop.reverse else range(LANES):
            self.lanes[i] |= {x: b.load(registers[x]) for x in plan.carried}
            for x in computed:
                if x in plan.serial:
                    self.lanes[i][x] = b.operation(x, lambda y, i=i: self._lane(y, i))  # type: ignore[misc]
            for x in plan.carried:
                b.store(self._lane(plan.updates[x], i), registers[x])
        for x in computed:
            if x in plan.waiting and x not in plan.serial:
                self.vectors[x] = b.operation(x, self._vector)
        for x, register in sums.items():
            b.store(self._vector(plan.updates[x]), register)
        for slot, value in plan.stores:
            if value in self.vectors and (pointer := self._whole(slot)):
                b.store(self.vectors[value], pointer, align=8)
            else:
                for i in range(LANES):
                    b.store(self._lane(value, i), self._address(slot, i))


class _Function:
    """Writes the function for one loop."""

    def __init__(self, loop: Loop, module: ir.Module) -> None:
        self.loop = loop
        arguments = [DOUBLE.as_pointer().as_pointer(), INTEGER.as_pointer(), INTEGER]
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), "loop")
        self.builder = b = Builder(function.append_basic_block())
        self.indexed = [
            i for i, x in enumerate(loop.buffers) if x.access is Access.INDEXED and not x.index_of
        ]
        table, segments, count = function.args
        self.bases = [b.load(b.offset(table, i)) for i in range(len(loop.buffers))]
        width = 3 + len(self.indexed)
        with self.count(INTEGER(0), count) as s:
            segment = b.gep(segments, [b.mul(s, INTEGER(width))])
            kind = b.load(segment)
            for number, body in enumerate(loop.bodies):
                with b.if_then(b.icmp_signed("==", kind, INTEGER(number))):
                    _Segment(self, segment, body).emit()
        b.ret_void()

    @contextmanager
    def count(self, first: ir.Value, end: ir.Value) -> Iterator[ir.Value]:
        """Loop over a range, in the loop's direction."""
        b = self.builder
        counter = b.local(INTEGER)
        b.store(first, counter)
        test, body, after = (b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        i = b.load(counter)
        b.cbranch(b.icmp_signed("<", i, end), body, after)
        b.position_at_end(body)
        yield b.sub(b.add(first, end), b.add(i, INTEGER(1))) if self.loop.reverse else i
        b.store(b.add(i, INTEGER(1)), counter)
        b.branch(test)
        b.position_at_end(after)

    def address(self, slot: Slot, row: ir.Value, lane: int | None = None) -> ir.Value:
        """Where a slot is, for a row, whose place in its block may be known."""
        b, (width, access, _) = self.builder, self.loop.buffers[slot.buffer]
        if access is Access.TILES:
            place = b.and_(b.sub(row, INTEGER(1)), INTEGER(LANES - 1))
            place = place if lane is None else INTEGER(lane)
            tile = b.mul(b.sub(b.add(row, INTEGER(LANES - 1)), place), INTEGER(width))
            return b.offset(
                b.gep(self.bases[slot.buffer], [b.add(tile, place)]), LANES * slot.column
            )
        start = b.gep(self.bases[slot.buffer], [b.mul(row, INTEGER(width))])
        return b.offset(start, slot.column - slot.lag * width)


def emit(loop: Loop) -> str:
    """The LLVM source of a loop, as a function named "loop"."""
    module = ir.Module()
    _Function(loop, module)
    return str(module)
