"""Assemble a recursion from a process's transitions and its pins."""

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.numerics.recursion import STATE, Array, Recursion, Step, number_kinds
from pymc_pathspace.numerics.symbolic.expression import Value, Values, reads, select, total, values
from pymc_pathspace.numerics.transition import (
    Chart,
    Pin,
    Pull,
    Transition,
    bridge_step,
    conditioned_step,
    free_step,
    landing_step,
)
from pymc_pathspace.processes.bridges import Exact
from pymc_pathspace.processes.pins import Pins


class Dynamics(NamedTuple):
    """How a process starts and moves."""

    start: Transition
    #: The transition over one cell, from the `STATE` buffer.
    step: Transition
    chart: Chart | None = None
    #: The exact transition from a state over a gap, for a Gaussian process that needs more than
    #: the Brownian bridge to reach a pin.
    exact: Exact | None = None
    #: Added to the log weight of each group.
    log_constant: Value = 0.0
    #: False if the guided steps are the law itself, so that their weights must not count.
    weighted: bool = True
    #: The transition over the last cell of each group, if it differs from the others.
    final: Transition | None = None
    #: Adds a potential to a step over one cell, and is told whether that is the final one.
    weigh: Callable[[Step, bool], Step] | None = None


class _Role(IntEnum):
    START, MOVE, PADDING, FINAL = range(4)


class _Assembler:
    def __init__(self, inputs: Inputs, dynamics: Dynamics, pins: Pins) -> None:
        self.inputs, self.dynamics, self.pins = inputs, dynamics, pins
        self.size = len(dynamics.start.mean)
        self.plain = Chart.plain(self.size)
        grid, rows = inputs.grid, np.arange(inputs.rows)
        node = rows % (grid.n + 1)
        real = node < grid.lengths[inputs.group_of_row]
        self.roles = np.where(node == 0, _Role.START, np.where(real, _Role.MOVE, _Role.PADDING))
        if dynamics.final is not None:
            self.roles[(node > 0) & (node == grid.lengths[inputs.group_of_row] - 1)] = _Role.FINAL
        ahead = np.searchsorted(pins.rows, rows)
        pinned_row = np.append(pins.rows, -1)[ahead]
        guided = pinned_row // (grid.n + 1) == inputs.group_of_row
        if not dynamics.start.random:
            guided &= node > 0
        self.next_pin, self.target_row = ahead * guided, np.where(guided, pinned_row, rows)
        self.patterns, pattern = np.unique(pins.known, axis=0, return_inverse=True)
        self.pattern = np.append(pattern + 1, 0)[ahead] * guided
        self.lands = guided & (pinned_row == rows)

    @cached_property
    def _time_left(self) -> Array:
        """From each node to its pin. Summed widths keep digits that large times would lose."""
        elapsed = np.cumsum(self.inputs.widths, dtype=np.longdouble)
        return (elapsed[self.target_row] - elapsed).astype(np.float64)

    @cached_property
    def _gap(self) -> Value:
        return self.inputs.per_row(self._time_left).item()

    @cached_property
    def _pull(self) -> Pull:
        left = np.where(self._time_left > 0, self._time_left, 1.0)
        before = left + self.inputs.widths
        shrink = np.sqrt(left / before)
        table = np.column_stack([self.inputs.widths / before, shrink, np.log(shrink)])
        return Pull(*self.inputs.per_row(table))

    @cached_property
    def _pinned_values(self) -> Values:
        return self.inputs.indexed(self.pins.values, self.next_pin)

    def _pin(self, pattern: int, free: Transition) -> Pin:
        # A pin holds either whole states, or the first entry of each component.
        stride = self.size // self.patterns.shape[1]
        components = (np.flatnonzero(self.patterns[pattern - 1]) * stride).tolist()
        unreached = [i // stride for i in components if i not in free.random]
        if unreached or free._replace(random=tuple(components)).independent() != components:
            raise ValueError(
                f"the noise does not enter each of the components {unreached or components} "
                "independently, so no step can land on an exact value there. Observe them "
                "through a likelihood with a small sd instead."
            )
        state = values(np.zeros(self.size))
        state[::stride] = self._pinned_values
        return Pin(components, state)

    def step(self, role: int, pattern: int, lands: int) -> Step:
        dynamics = self.dynamics
        if role == _Role.PADDING:
            return Step(tuple(reads(STATE, self.size)))
        free, chart = dynamics.step, dynamics.chart or self.plain
        if role == _Role.START:
            free, chart = dynamics.start, self.plain
        elif role == _Role.FINAL:
            free = dynamics.final or free
        step = self._taken(free, chart, pattern, lands)
        if free.rough is None:
            return step
        return step._replace(rough=self._taken(free.rough, chart, pattern, lands).state)

    def _taken(self, free: Transition, chart: Chart, pattern: int, lands: int) -> Step:
        dynamics, state = self.dynamics, reads(STATE, self.size)
        if not pattern:
            return free_step(free, chart)
        pin, exact = self._pin(pattern, free), dynamics.exact
        if lands:
            step = landing_step(free, chart, pin)
        elif exact is not None:
            step = conditioned_step(free, chart, pin, lambda z: exact(z, self._gap))
        else:
            step = bridge_step(free, chart, chart.coordinates(state), pin, self._pull)
        return step if dynamics.weighted else step._replace(log_weight=0.0, residual=())


def assemble(
    inputs: Inputs, dynamics: Dynamics, pins: Pins, conditions: list[Value]
) -> tuple[Recursion, list[Variable]]:
    """The recursion, and the tensors of its blocks. A failed condition gives zero density."""
    assembler = _Assembler(inputs, dynamics, pins)
    keys, kinds = number_kinds([assembler.roles, assembler.pattern, assembler.lands])
    constant = dynamics.log_constant + total(select(holds, 0.0, -np.inf) for holds in conditions)
    steps = []
    for role, pattern, lands in keys:
        step = assembler.step(role, pattern, lands)
        if dynamics.weigh and role in (_Role.MOVE, _Role.FINAL):
            step = dynamics.weigh(step, role == _Role.FINAL)
        first = role == _Role.START
        steps.append(step._replace(log_weight=step.log_weight + constant) if first else step)
    return inputs.finish(steps, kinds, max(t.root.shape[1] for t in dynamics[:2]))
