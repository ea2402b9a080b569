"""Sort the operations of a loop's body by what they have to wait for."""

from typing import Any

from pymc_pathspace.numerics.symbolic.expression import Slot, depending, ordered, read
from pymc_pathspace.numerics.symbolic.layout import Access, Body, Loop

#: A larger body runs out of registers, and would only take longer to compile.
_MAX_VECTORISED = 2500


class Schedule:
    """The parts of a body, each with its operations in order."""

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
        waiting = depending(order, set(self.carried))
        needed = set(ordered(self.updates[x] for x in self.carried))
        computed = [x for x in self.moving if x.op != "read"]
        last = depending(order, self.sums) | (waiting - needed)
        #: What the next row waits for; what comes before that; and what comes after it.
        self.serial = [x for x in computed if x in waiting and x in needed]
        self.early = [x for x in computed if x not in waiting and x not in last]
        self.late = [x for x in computed if x in last]
        self.vectorised = (
            bool(self.early or self.late)
            and not loop.abreast
            and len(self.moving) <= _MAX_VECTORISED
            and not any(slot.lag for slot, _ in self.stores)
            and all(x.op != "call" for x in order)
        )

    def _is_sum(self, x: Any, order: list[Any], body: Body) -> bool:
        value: Any = self.updates[x]
        users = [y for y in order if x in y.args or value in y.args]
        alone = [v for _, v in body].count(value) == 1 and all(v is not x for _, v in body)
        return users == [value] and value.op == "add" and value.args.count(x) == 1 and alone
