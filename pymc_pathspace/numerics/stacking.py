"""Run several recursions on one grid as one, so that the reference sees how they are coupled."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.recursion import (
    FIRST_BLOCK,
    NEXT,
    NOISE,
    STATE,
    Recursion,
    Step,
    number_kinds,
)
from pymc_pathspace.numerics.symbolic.expression import (
    Slot,
    Value,
    apply,
    read,
    reads,
    slots,
    substitute,
    total,
)


class Driver(NamedTuple):
    """The position of an earlier member, and its state for each column of a block."""

    member: int
    states: tuple[int, ...]


class Member(NamedTuple):
    """A recursion, and its blocks that come from an earlier member's path."""

    recursion: Recursion
    drivers: Mapping[int, Driver]

    @property
    def own_blocks(self) -> list[int]:
        """The blocks that remain inputs of the stack."""
        return [b for b in range(len(self.recursion.blocks)) if b not in self.drivers]


def _with_all_noise(step: Step, noises: int) -> Step:
    """Noise that the residual does not mention is standard normal."""
    mentioned = set(slots(step.residual))
    rest = [x for x in reads(NOISE, noises) if x.tag not in mentioned]
    return step._replace(residual=(*step.residual, *rest))


def stack(members: Sequence[Member]) -> Recursion:
    """The recursion whose states, noise and blocks are those of the members, in order."""
    states = np.cumsum([0] + [member.recursion.states for member in members]).tolist()
    noises = np.cumsum([0] + [member.recursion.noises for member in members]).tolist()
    places = [(i, b) for i, member in enumerate(members) for b in member.own_blocks]

    def combine(kinds: tuple[int, ...]) -> Step:
        steps = [member.recursion.steps[kind] for member, kind in zip(members, kinds, strict=True)]
        parts: list[Step] = []

        def relocate(i: int, solved: bool, slot: Slot) -> Value | None:
            block = slot.buffer - FIRST_BLOCK
            if block < 0:
                return read(
                    slot.buffer, (noises if slot.buffer == NOISE else states)[i] + slot.column
                )
            if (driver := members[i].drivers.get(block)) is None:
                return read(FIRST_BLOCK + places.index((i, block)), slot.column, slot.lag)
            column = driver.states[slot.column]
            if slot.lag or solved:
                return read(STATE if slot.lag else NEXT, states[driver.member] + column)
            return apply("keep", parts[driver.member].state[column])

        def for_shortcut(fields: Iterable[tuple[Value, ...]]) -> tuple[Value, ...]:
            """Each member's expressions, given the next states of its drivers."""
            moved = (substitute(own, partial(relocate, i, True)) for i, own in enumerate(fields))
            return tuple(chain.from_iterable(moved)) if any(x.rough for x in steps) else ()

        for i, step in enumerate(steps):
            bare = step._replace(gaussian=(), coordinates=(), rough=())
            whole = _with_all_noise(bare, members[i].recursion.noises)
            parts.append(whole.substitute(partial(relocate, i, False)))
        return Step(
            state=tuple(x for part in parts for x in part.state),
            log_weight=total(part.log_weight for part in parts),
            residual=tuple(x for part in parts for x in part.residual),
            potential=total(part.potential for part in parts),
            gaussian=for_shortcut(step.gaussian for step in steps),
            coordinates=for_shortcut(step.coordinates for step in steps),
            rough=for_shortcut(step.rough or step.state for step in steps),
        )

    keys, kinds = number_kinds([member.recursion.kinds for member in members])
    blocks = tuple(members[i].recursion.blocks[b] for i, b in places)
    pairs = zip(states, members, strict=False)
    sums = tuple(first + i for first, member in pairs for i in member.recursion.accumulators)
    return Recursion(states[-1], noises[-1], tuple(map(combine, keys)), kinds, blocks, sums)
