"""Gather the paths in a model's log density into the stacks that run as one recursion."""

from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Apply, FunctionGraph, Variable, clone_replace
from pytensor.graph.traversal import ancestors

from pymc_pathspace.graph.columns import columns_of
from pymc_pathspace.graph.solve import FIRST_BLOCK_INPUT, NOISE_INPUT, Solve
from pymc_pathspace.numerics.stacking import Driver, Member
from pymc_pathspace.numerics.symbolic.layout import Access

#: Paths on one grid run as one recursion, in case the likelihood couples them, up to this size.
_MAX_STACKED_STATES = 12


class Group(NamedTuple):
    """The nodes that run as one stack."""

    nodes: list[Apply]
    members: list[Member]

    def drivers(self, node: Apply) -> dict[int, Driver]:
        """A node's blocks that are columns of these paths."""
        paths, recursion, found = [own.outputs[0] for own in self.nodes], node.op.law.recursion, {}
        for b in recursion.variable_blocks:
            if recursion.blocks[b].access is Access.ROW:
                source, picked = columns_of(node.inputs[FIRST_BLOCK_INPUT + b], recursion.rows)
                if source in paths:
                    found[b] = Driver(paths.index(source), picked)
        return found

    @property
    def blocks(self) -> list[Variable]:
        """The inputs of the stack."""
        pairs = zip(self.nodes, self.members, strict=True)
        return [node.inputs[FIRST_BLOCK_INPUT + b] for node, x in pairs for b in x.own_blocks]

    def admits(self, node: Apply, solved: set[Variable]) -> bool:
        """Whether a node may join, and gains by it, given the paths that are solved before it."""
        law, drivers = node.op.law, self.drivers(node)
        others = [x for b, x in enumerate(node.inputs[FIRST_BLOCK_INPUT:]) if b not in drivers]
        if law.grid != self.nodes[0].op.law.grid or not solved.isdisjoint(ancestors(others)):
            return False
        recursions = [law.recursion, *(member.recursion for member in self.members)]
        small = sum(r.states for r in recursions) <= _MAX_STACKED_STATES
        return bool(drivers) or (small and law.recursion.noises > 0 and recursions[1].noises > 0)


def find_groups(graph: FunctionGraph, own: set[Variable]) -> list[Group]:
    """The stacks of the paths that depend on a step's `own` variables, in the order of solving."""
    groups: list[Group] = []
    solved: set[Variable] = set()
    for node in graph.toposort():
        if not isinstance(node.op, Solve):
            continue
        is_ode = not node.op.law.recursion.noises and not graph.clients[node.outputs[1]]
        if node.inputs[NOISE_INPUT] in own or (is_ode and own & set(ancestors(node.inputs))):
            group = next((group for group in groups if group.admits(node, solved)), None)
            if group is None:
                groups.append(group := Group([], []))
            group.members.append(Member(node.op.law.recursion, group.drivers(node)))
            group.nodes.append(node)
            solved.add(node.outputs[0])
    return groups


def copied_paths(groups: list[Group]) -> list[tuple[Variable, int, slice]]:
    """A copy of each path's graph, with its stack and its columns there."""
    found = []
    for i, group in enumerate(groups):
        copies = clone_replace([node.outputs[0] for node in group.nodes])
        ends = np.cumsum([0, *(member.recursion.states for member in group.members)]).tolist()
        found += [(path, i, slice(*ends[k : k + 2])) for k, path in enumerate(copies)]
    return found


def find_switches(model: Any, graph: FunctionGraph, groups: list[Group]) -> list[str]:
    """The discrete variables that share a term with a noisy path, other than their own prior."""
    noisy = {x for group in groups for x in group.nodes if x.op.law.recursion.noises}
    found: set[Variable] = set()
    for own, term in zip_longest(model.value_vars, graph.outputs):
        sources = set(ancestors([term]))
        if not noisy.isdisjoint(x.owner for x in sources):
            found |= sources - {own}
    return [value.name for value in model.discrete_value_vars if value in found]
