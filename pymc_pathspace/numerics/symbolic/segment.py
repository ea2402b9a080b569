"""What the code for a segment of a loop has at hand: addresses, constants and registers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from pymc_pathspace.numerics.symbolic.expression import Slot, Value
from pymc_pathspace.numerics.symbolic.instructions import DOUBLE, INTEGER, VECTOR, Builder
from pymc_pathspace.numerics.symbolic.layout import LANES, Access, Body, Loop, Place
from pymc_pathspace.numerics.symbolic.schedule import Schedule


class Memory:
    """The buffers of a loop, from a table of pointers."""

    def __init__(self, b: Builder, loop: Loop, table: ir.Value) -> None:
        self.b, self.loop = b, loop
        count, self.kind = len(loop.buffers), VECTOR if loop.abreast else DOUBLE
        runs = (1 if i in loop.common or not loop.abreast else LANES for i in range(count))

        def base(i: int, run: int) -> ir.Value:
            if place := loop.places[i] if loop.places else Place(i):
                return b.offset(b.load(b.offset(table, place.pointer + count * run)), place.offset)
            zeros = b.local(DOUBLE, loop.buffers[i].width)
            for column in range(loop.buffers[i].width):
                b.store(DOUBLE(0.0), b.offset(zeros, column))
            return zeros

        self._bases = [[base(i, run) for run in range(own)] for i, own in enumerate(runs)]
        #: The buffers that have a column in the segments.
        self.indexed = [
            i for i, x in enumerate(loop.buffers) if x.access is Access.INDEXED and not x.index_of
        ]

    def lane_in_tile(self, row: ir.Value) -> ir.Value:
        """The place of a row in its tile."""
        return self.b.and_(self.b.sub(row, INTEGER(1)), INTEGER(LANES - 1))

    def addresses(self, slot: Slot, row: ir.Value, lane: ir.Value | None = None) -> list[ir.Value]:
        """Where a slot is in each run, for a row, whose place in its tile may be known."""
        b, (width, access, _) = self.b, self.loop.buffers[slot.buffer]
        if access is Access.TILES:
            lane = self.lane_in_tile(row) if lane is None else lane
            tile = b.mul(b.sub(b.add(row, INTEGER(LANES - 1)), lane), INTEGER(width))
            start, column = b.add(tile, lane), LANES * slot.column
        else:
            start, column = b.mul(row, INTEGER(width)), slot.column - slot.lag * width
        return [b.offset(b.gep(base, [start]), column) for base in self._bases[slot.buffer]]

    def address(self, slot: Slot, row: ir.Value, lane: ir.Value | None = None) -> ir.Value:
        """The same for a loop with one run."""
        return self.addresses(slot, row, lane)[0]

    def load(self, slot: Slot, row: ir.Value) -> ir.Value:
        """A slot's number, or a vector of those of all the runs."""
        numbers = [self.b.load(address) for address in self.addresses(slot, row)]
        if len(numbers) > 1:
            return self.b.pack(numbers)
        return self.b.splat(numbers[0]) if self.loop.abreast else numbers[0]

    def store(self, value: ir.Value, slot: Slot, row: ir.Value) -> None:
        """The reverse of `load`."""
        for i, address in enumerate(self.addresses(slot, row)):
            self.b.store(self.b.lane(value, i) if self.loop.abreast else value, address)

    @contextmanager
    def count(self, first: ir.Value, end: ir.Value) -> Iterator[ir.Value]:
        """Loop over a range, in the loop's direction."""
        b = self.b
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


class Segment:
    """One body, on the segment that a pointer names. Making it writes what precedes the rows."""

    def __init__(self, memory: Memory, pointer: ir.Value, body: Body) -> None:
        self.memory, self._pointer, b = memory, pointer, memory.b
        self.plan = Schedule(memory.loop, body)
        self.first, self.end = (b.load(b.offset(pointer, i)) for i in (1, 2))
        self.fixed: dict[Any, ir.Value] = {}
        for x in self.plan.fixed:
            is_read = x.op == "read"
            self.fixed[x] = self._load(x.tag) if is_read else b.operation(x, self.constant)
        self.registers = {x: b.local(memory.kind) for x in self.plan.updates}
        for x, register in self.registers.items():
            b.store(self._load(x.tag), register)

    def constant(self, x: Value) -> ir.Value | None:
        """A value, if it is the same in every row."""
        return self.memory.kind(x) if isinstance(x, float) else self.fixed.get(x)

    def _load(self, slot: Slot) -> ir.Value:
        return self.memory.load(slot, self._home(slot))

    def _home(self, slot: Slot) -> ir.Value:
        """The one row of a slot's buffer that this segment uses."""
        memory, (_, access, index_of) = self.memory, self.memory.loop.buffers[slot.buffer]
        if access is Access.SHARED:
            return INTEGER(0)
        column = 3 + memory.indexed.index(index_of or slot.buffer)
        return memory.b.load(memory.b.offset(self._pointer, column))

    def step(
        self, operations: list[Any], updated: Any, find: Callable[[Any], ir.Value]
    ) -> Callable[[Value], ir.Value]:
        """Do some operations for one row, and update some registers. Returns the row's values.

        `find` loads any other value that differs from row to row.
        """
        b = self.memory.b
        known = {x: b.load(self.registers[x]) for x in updated}

        def scalar(x: Value) -> ir.Value:
            if x not in known:
                known[x] = self.constant(x) or find(x)
            return known[x]

        for x in operations:
            known[x] = scalar(x) if x.op == "read" else b.operation(x, scalar)
        for x in updated:
            b.store(scalar(self.plan.updates[x]), self.registers[x])
        return scalar

    def row_by_row(self) -> None:
        """Write the whole body as a plain loop."""
        memory, plan = self.memory, self.plan
        with memory.count(self.first, self.end) as k:
            scalar = self.step(plan.moving, plan.updates, lambda x: memory.load(x.tag, k))
            for slot, value in plan.stores:
                memory.store(scalar(value), slot, k)

    def close(self) -> None:
        """Write the registers back."""
        for x, register in self.registers.items():
            self.memory.store(self.memory.b.load(register), x.tag, self._home(x.tag))
