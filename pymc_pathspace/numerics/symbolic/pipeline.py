"""Run a segment in blocks of rows, with three stages at work on different blocks.

The first does on vectors what need not wait for the row before. The second does the rest of the
recursion row by row. The third does on vectors what follows from that. One block's stages would
wait for each other; some blocks apart, the processor overlaps them.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir

from pymc_pathspace.numerics.symbolic.expression import Slot
from pymc_pathspace.numerics.symbolic.instructions import DOUBLE, INTEGER, VECTOR
from pymc_pathspace.numerics.symbolic.layout import LANES, Access
from pymc_pathspace.numerics.symbolic.segment import Segment

#: The blocks between one stage and the next, and those for which a value is kept.
_DELAY, _RING = 2, 8
#: Rows up to this width are moved whole and shuffled; wider ones, number by number.
_NARROW = 4
#: With more operations in the second stage, the loop around them costs nothing.
_MAX_UNROLLED = 20
_MASKS_ARE_FREE = binding.get_host_cpu_features().get("avx512f", False)


class _Block:
    """Adjacent rows from `base` on, of which the lanes from `low` to `high` are in the segment."""

    def __init__(self, segment: Segment, rings: dict[Any, ir.Value], base: ir.Value) -> None:
        self.segment, self.memory, self._rings, self.base = segment, segment.memory, rings, base
        self.b = b = self.memory.b
        self.low = b.larger(b.sub(segment.first, base), INTEGER(0))
        self.high = b.smaller(b.sub(segment.end, base), INTEGER(LANES))
        self.is_whole = b.icmp_signed("==", b.sub(self.high, self.low), INTEGER(LANES))
        self.vectors: dict[Any, ir.Value] = {}
        self._loaded: dict[Slot, ir.Value] = {}

    def mask(self, width: int = 1) -> ir.Value:
        """For each number in rows of this width, whether it is in the segment."""
        b, count = self.b, LANES * width
        lanes = ir.VectorType(INTEGER, count)([i // width for i in range(count)])
        low, size = b.splat(self.low, count), b.splat(b.sub(self.high, self.low), count)
        return b.icmp_unsigned("<", b.sub(lanes, low), size)

    def either(self, plain: Callable[[], Any], masked: Callable[[], Any]) -> None:
        """Write masked code, and where masks are slow, plain code for a whole block."""
        if _MASKS_ARE_FREE:
            masked()
            return
        with self.b.if_else(self.is_whole, likely=True) as branches:
            for branch, write in zip(branches, (plain, masked), strict=True):
                with branch:
                    write()

    def room(self, x: Any, lane: ir.Value | None = None) -> ir.Value:
        """Where a value waits for a later stage: the vector, or one lane of it."""
        b = self.b
        if x not in self._rings:
            self._rings[x] = b.local(VECTOR, _RING)
        place = b.urem(b.udiv(self.base, INTEGER(LANES)), INTEGER(_RING))
        pointer = b.gep(self._rings[x], [place])
        return pointer if lane is None else b.gep(b.bitcast(pointer, DOUBLE.as_pointer()), [lane])

    def find(self, x: Any, lane: ir.Value) -> ir.Value:
        """A pointer to one lane of a slot, or of a value from the first stage."""
        if x.op == "read":
            return self.memory.address(x.tag, self.b.add(self.base, lane), lane)
        return self.room(x, lane)

    def vector(self, x: Any) -> ir.Value:
        """A value in all the rows."""
        if x not in self.vectors:
            if constant := self.segment.constant(x):
                self.vectors[x] = self.b.splat(constant)
            elif x.op == "read" and x not in self.segment.registers:
                self.vectors[x] = self._load(x)
            else:
                self.vectors[x] = self.b.load(self.room(x))
        return self.vectors[x]

    def _load(self, x: Any) -> ir.Value:
        b, (width, access, _) = self.b, self.memory.loop.buffers[x.tag.buffer]
        if access is Access.TILES:
            return b.load(b.bitcast(self.find(x, INTEGER(0)), VECTOR.as_pointer()), align=8)
        if width > _NARROW:
            last = b.sub(self.high, INTEGER(1))
            lanes = (b.smaller(b.larger(INTEGER(i), self.low), last) for i in range(LANES))
            return b.pack([b.load(self.find(x, lane)) for lane in lanes])
        start = x.tag._replace(column=0)
        if start not in self._loaded:
            pointer = self.memory.address(start, self.base)
            room = b.local(ir.VectorType(DOUBLE, LANES * width))
            self.either(
                lambda: b.store(b.load(b.bitcast(pointer, room.type), align=8), room),
                lambda: b.store(b.masked_load(pointer, self.mask(width)), room),
            )
            self._loaded[start] = b.load(room)
        return b.shuffle([self._loaded[start]], range(x.tag.column, LANES * width, width))

    def _put(self, rows: ir.Value, start: ir.Value) -> None:
        b = self.b
        self.either(
            lambda: b.store(rows, b.bitcast(start, rows.type.as_pointer()), align=8),
            lambda: b.masked_store(rows, start, self.mask(rows.type.count // LANES)),
        )

    def store(self, buffer: int, columns: dict[int, ir.Value]) -> None:
        """Write vectors to some columns of a buffer."""
        b, (width, access, _) = self.b, self.memory.loop.buffers[buffer]
        if access is Access.TILES:
            for column, vector in columns.items():
                self._put(vector, self.memory.address(Slot(buffer, column), self.base, INTEGER(0)))
            return
        start = self.memory.address(Slot(buffer, 0), self.base)
        if len(columns) == width <= _NARROW:
            order = (i + LANES * column for i in range(LANES) for column in range(width))
            self._put(b.shuffle([columns[column] for column in range(width)], order), start)
            return
        mask, spare = self.mask(), b.local(DOUBLE, width)
        for i in range(LANES):
            row = b.select(b.lane(mask, i), b.offset(start, i * width), spare)
            for column, vector in columns.items():
                b.store(b.lane(vector, i), b.offset(row, column))


class Pipeline:
    """Writes the code for a segment whose schedule is vectorised."""

    def __init__(self, segment: Segment) -> None:
        self.segment, self.plan = segment, segment.plan
        self.memory, self.b = segment.memory, segment.memory.b
        self._rings: dict[Any, ir.Value] = {}
        self._sums = {x: self.b.local(VECTOR) for x in self.plan.sums}

    def emit(self) -> None:
        """Write the loop over blocks."""
        b, segment, loop = self.b, self.segment, self.memory.loop
        origin = segment.first
        if any(buffer.access is Access.TILES for buffer in loop.buffers):
            origin = b.sub(origin, self.memory.lane_in_tile(origin))
        blocks = b.udiv(b.add(b.sub(segment.end, origin), INTEGER(LANES - 1)), INTEGER(LANES))
        for register in self._sums.values():
            b.store(VECTOR(None), register)
        # The last stage is written first, so that the others know which values it needs.
        stages, delays = (self._late, self._serial, self._early), (2 * _DELAY, _DELAY, 0)
        with self.memory.count(INTEGER(0), b.add(blocks, INTEGER(max(delays)))) as turn:
            for stage, delay in zip(stages, delays[:: -1 if loop.reverse else 1], strict=True):
                i = b.sub(turn, INTEGER(delay))
                with b.if_then(b.icmp_unsigned("<", i, blocks), likely=True):
                    stage(_Block(segment, self._rings, b.add(origin, b.mul(i, INTEGER(LANES)))))
        for x, register in self._sums.items():
            total = b.fadd(b.load(segment.registers[x]), b.total(b.load(register)))
            b.store(total, segment.registers[x])

    def _early(self, block: _Block) -> None:
        for x in self.plan.early:
            block.vectors[x] = self.b.operation(x, block.vector)
            if x in self._rings:
                self.b.store(block.vectors[x], block.room(x))

    def _row(self, block: _Block, lane: ir.Value) -> None:
        scalar = self.segment.step(
            self.plan.serial, self.plan.carried, lambda x: self.b.load(block.find(x, lane))
        )
        for x in self.plan.carried + self.plan.serial:
            if x in self._rings:
                self.b.store(scalar(x), block.room(x, lane))

    def _rows(self, block: _Block) -> None:
        with self.memory.count(block.low, block.high) as lane:
            self._row(block, lane)

    def _serial(self, block: _Block) -> None:
        if len(self.plan.serial) > _MAX_UNROLLED:
            self._rows(block)
            return
        with self.b.if_else(block.is_whole, likely=True) as (whole, part):
            with whole:
                for i in range(LANES)[:: -1 if self.memory.loop.reverse else 1]:
                    self._row(block, INTEGER(i))
            with part:
                self._rows(block)

    def _late(self, block: _Block) -> None:
        b, plan = self.b, self.plan
        block.vectors |= {x: b.load(register) for x, register in self._sums.items()}
        for x in plan.late:
            block.vectors[x] = b.operation(x, block.vector)
        sums = [
            (block.vector(plan.updates[x]), block.vector(x), at) for x, at in self._sums.items()
        ]
        block.either(
            lambda: [b.store(new, at) for new, _, at in sums],
            lambda: [b.store(b.select(block.mask(), new, old), at) for new, old, at in sums],
        )
        buffers = defaultdict[int, dict[int, ir.Value]](dict)
        for slot, value in plan.stores:
            buffers[slot.buffer][slot.column] = block.vector(value)
        for buffer, columns in buffers.items():
            block.store(buffer, columns)
