"""Choose the parameters that act on the gains; see `feedback`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_pathspace.graph.solve import Solve
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.anatomy import depends_on
from pymc_pathspace.numerics.feedback import gain_count
from pymc_pathspace.numerics.recursion import FIRST_BLOCK, STATE, Array, Recursion
from pymc_pathspace.numerics.symbolic.expression import Slot, slots
from pymc_pathspace.numerics.symbolic.loop import Access

#: Each dial adds a set of gains that every evaluation reads.
_MAX_DIALS, _MAX_LOCAL, _MAX_GAINS = 8, 4, 200


class Stacked(NamedTuple):
    """A stack's recursion, its grid, and the tensors of its blocks."""

    recursion: Recursion
    grid: Grid
    blocks: list[Variable]


class Dials(NamedTuple):
    """The choice for one model."""

    #: The value variables that are dials, and the order of all in theta, with those first.
    values: list[Variable]
    order: list[Variable]
    #: Each stack's local dials, and `Layout.local_moves`.
    local: list[list[Slot]]
    moves: Array


def _by_group(stack: Stacked, sizes: dict[Variable, int]) -> dict[Variable, int]:
    """The parameters that may have entries for each group, and how many."""
    groups = 0 if stack.grid.groups is None else len(stack.grid.groups)
    return {x: size // groups for x, size in sizes.items() if groups > 1 and size % groups == 0}


def _local(stack: Stacked, sizes: dict[Variable, int]) -> list[Slot]:
    """The inputs of the dynamics that come from a parameter for each group, and from no path."""
    recursion, by_group = stack.recursion, _by_group(stack, sizes)
    if not (by_group and recursion.noises):
        return []

    def is_local(b: int) -> bool:
        found = set(ancestors([stack.blocks[b]]))
        driven = any(x.owner and isinstance(x.owner.op, Solve) for x in found)
        shared = recursion.blocks[b].access is Access.SHARED
        return not (driven or shared or found.isdisjoint(by_group))

    buffers = {FIRST_BLOCK + b for b in recursion.variable_blocks if is_local(b)}
    dynamics = [x for step in recursion.steps if depends_on(STATE, *step.state) for x in step.state]
    return sorted(slot for slot in slots(dynamics) if slot.buffer in buffers and not slot.lag)


def _moves(sizes: dict[Variable, int], entries: dict[Variable, int]) -> Array:
    """Directions that move some parameters, which have so many entries that act on one group.

    A group's rows follow that group's inputs alone, so one direction serves for all groups.
    """
    rng, ends = np.random.default_rng(0), np.cumsum([0, *sizes.values()])
    moves = [np.zeros((0, ends[-1]))]
    for (value, size), first in zip(sizes.items(), ends, strict=False):
        if count := min(entries.get(value, 0), _MAX_LOCAL):
            own = np.ones((1, size)) if count == 1 else rng.uniform(-1, 1, (2 * count, size))
            moves.append(np.pad(own, [(0, 0), (first, ends[-1] - first - size)]))
    return np.vstack(moves)


def choose_dials(
    model: Any, sizes: dict[Variable, int], stacks: Sequence[Stacked], data: list[Variable]
) -> Dials:
    """The parameters most likely to be scales: small ones, and those with bounds first.

    One that reaches the `data` through local dials alone needs no dial of its own.
    """
    width = max((gain_count(r.states, r.noises) for r, *_ in stacks), default=0)
    room = width and min(_MAX_DIALS, _MAX_GAINS // width)
    local = [_local(stack, sizes) for stack in stacks]
    local = [own if len(own) <= min(room, _MAX_LOCAL) else [] for own in local]
    room -= max(map(len, local), default=0)
    inputs, entries = [], dict(sizes)
    for stack, own in zip(stacks, local, strict=True):
        inputs += [stack.blocks[slot.buffer - FIRST_BLOCK] for slot in own]
        entries |= _by_group(stack, sizes)
    behind, direct = set(ancestors(inputs)), set(ancestors(data, inputs) if inputs else sizes)

    def rank(value: Variable) -> tuple[bool, int]:
        return model.rvs_to_transforms[model.values_to_rvs[value]] is None, sizes[value]

    chosen = []
    for value in sorted((value for value in sizes if value in direct), key=rank):
        if sizes[value] <= min(room, 4) and not model.values_to_rvs[value].name.endswith("_start"):
            chosen.append(value)
            room -= sizes[value]
    ordered = {value: sizes[value] for value in [*chosen, *sizes]}
    moved = {value: entries[value] for value in sizes if value in behind and value not in chosen}
    return Dials(chosen, list(ordered), local, _moves(ordered, moved))
