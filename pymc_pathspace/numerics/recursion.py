"""The one representation of a process on a grid: a recursion driven by white noise.

Row k holds the state ``z[k] = step(z[k - 1], xi[k], blocks)`` and adds a log weight. The law of
the path is N(0, I) on the noise xi, times the exponential of the summed weights. Rows differ in
their kind of step: a start ignores the row before, so independent groups simply follow one
another, and pins and padding are kinds too.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.symbolic.calculus import jacobian, pullback
from pymc_pathspace.numerics.symbolic.expression import (
    External,
    Slot,
    Value,
    externals,
    ordered,
    read,
    reads,
    slots,
    substitute,
    total,
)
from pymc_pathspace.numerics.symbolic.loop import Access, Body, Buffer, Loop, Program, compile_loop

type Array = NDArray[np.float64]
type Indices = NDArray[np.int64]

#: Buffers that a step reads: the state before it, its noise, and then its blocks in order.
STATE, NOISE, FIRST_BLOCK = 0, 1, 2
#: Stands for the state after the step, in `Step.coordinates` and in a stack's drivers.
NEXT = -1
#: Up to this many states, the adjoint is faster if it forms the Jacobian of a step.
_MAX_EXPLICIT = 3
_COMPILED = ("programs", "abreast")


class Block(NamedTuple):
    """An array of inputs: parameters, cell widths, pins, or another path."""

    width: int
    access: Access = Access.SHARED
    constant: bool = True
    #: For `Access.INDEXED`, the row of the block that each step reads.
    row_of_step: Indices | None = None


class Step(NamedTuple):
    """One kind of step, as expressions in the state before it, its noise and the blocks."""

    state: tuple[Value, ...]
    log_weight: Value = 0.0
    #: Half its squared norm approximates ``|xi|^2 / 2 - log_weight - potential``.
    residual: tuple[Value, ...] = ()
    #: The part of ``-log_weight`` that is a function of the state before the step alone.
    potential: Value = 0.0
    #: The coordinates in which the step is Gaussian, each as an affine function of the noise...
    gaussian: tuple[Value, ...] = ()
    #: ...and as a function of the `NEXT` state.
    coordinates: tuple[Value, ...] = ()
    #: A cheaper state with nearly the same law, if the scheme has one; see `shortcut`.
    rough: tuple[Value, ...] = ()
    #: Values to store for each row. They carry no gradient.
    record: tuple[Value, ...] = ()
    #: The part of `log_weight` that a change of variables added, and so is not the model's.
    log_jacobian: Value = 0.0

    def values(self) -> list[Value]:
        """Every expression in the step."""
        return [x for field in self for x in (field if isinstance(field, tuple) else (field,))]

    def substitute(self, replace: Callable[[Slot], Value | None]) -> Step:
        """The step with other values in place of some slots."""
        new = iter(substitute(self.values(), replace))
        fields: list[Any] = [
            tuple(next(new) for _ in field) if isinstance(field, tuple) else next(new)
            for field in self
        ]
        return Step(*fields)


def assign(buffer: int, row: Iterable[Any]) -> Body:
    """Store values in the columns of a buffer."""
    return tuple((Slot(buffer, column), value) for column, value in enumerate(row))


@dataclass(frozen=True, eq=False)
class Recursion:
    """Steps, the kind of each row, and the layout of the inputs."""

    states: int
    noises: int
    steps: tuple[Step, ...]
    kinds: Indices
    blocks: tuple[Block, ...]
    #: The states that only add up others for the likelihood, and so act on none.
    accumulators: tuple[int, ...] = ()

    @property
    def core(self) -> list[int]:
        """The other states."""
        return [i for i in range(self.states) if i not in self.accumulators]

    @property
    def rows(self) -> int:
        """The number of nodes, over all groups."""
        return len(self.kinds)

    @property
    def records(self) -> int:
        """The number of values recorded in each row."""
        return max(len(step.record) for step in self.steps)

    @cached_property
    def segments(self) -> Indices:
        """The runs of rows that share a kind and their indexed inputs."""
        return self.split(np.zeros(0, dtype=np.int64))

    def split(self, breaks: Indices) -> Indices:
        """The segments, with a new one also beginning at each row of `breaks`."""
        indices = [block.row_of_step for block in self.blocks if block.row_of_step is not None]
        begins = np.zeros(self.rows + 1, dtype=bool)
        begins[[0, -1]] = begins[breaks] = True
        for column in (self.kinds, *indices):
            begins[1:-1] |= column[1:] != column[:-1]
        edges = np.flatnonzero(begins)
        first = edges[:-1]
        return np.column_stack([self.kinds[first], first, edges[1:], *(i[first] for i in indices)])

    def inputs(self, state: Access) -> tuple[Buffer, ...]:
        """The leading buffers of every loop over this recursion: state, noise and blocks."""
        blocks = (Buffer(block.width, block.access) for block in self.blocks)
        return (Buffer(self.states, state), Buffer(self.noises, Access.ROW), *blocks)

    def on_stored_path(self) -> list[Step]:
        """The steps, reading the state from the row before in a buffer that holds a path."""
        return [
            step.substitute(lambda s: read(STATE, s.column, 1) if s.buffer == STATE else None)
            for step in self.steps
        ]

    def _forward(self) -> Loop:
        inputs = self.inputs(Access.SHARED)
        path, weight, record = range(len(inputs), len(inputs) + 3)
        outputs = (
            Buffer(self.states, Access.ROW),
            Buffer(2, Access.SHARED),
            Buffer(self.records, Access.ROW),
        )
        bodies = tuple(
            assign(STATE, step.state)
            + assign(path, step.state)
            + assign(weight, reads(weight, 2) + np.array([step.log_weight, step.log_jacobian]))
            + assign(record, step.record)
            for step in self.steps
        )
        return Loop(inputs + outputs, bodies)

    def forward(self) -> Program:
        """Solve the recursion.

        Buffers: the running state, noise, blocks; then the path, the running log weight and
        log Jacobian, and the records.
        """
        return compile_loop(self._forward())

    def _externals(self) -> Collection[External]:
        return externals(x for step in self.steps for x in step.values())

    @cached_property
    def can_run_abreast(self) -> bool:
        """False if a step calls an external function, which takes no vectors."""
        return not self._externals()

    @property
    def needs_python(self) -> bool:
        """Whether the forward or the adjoint loop calls back into the interpreter."""
        pairs = ((function, function.derivative()) for function in self._externals())
        return any(function.needs_python for pair in pairs for function in pair if function)

    @cached_property
    def abreast(self) -> Program:
        """As `forward`, for a path in each lane. They share the constant blocks."""
        constant = (FIRST_BLOCK + b for b, block in enumerate(self.blocks) if block.constant)
        return compile_loop(self._forward()._replace(abreast=True, common=frozenset(constant)))

    @property
    def variable_blocks(self) -> list[int]:
        """The positions of the blocks that have a gradient."""
        return [i for i, block in enumerate(self.blocks) if not block.constant]

    def adjoint(self) -> Program:
        """Pull gradients in the path and the log weight back to the noise and the blocks.

        Buffers: the path, noise, blocks; the gradients in the path and the log weight; the
        running adjoint; the gradient in the noise, and those in the variable blocks, which are
        added to. An indexed block's gradient reads the same index as the block.
        """
        inputs = self.inputs(Access.ROW)
        d_path, d_weight, carried, d_noise = range(len(inputs), len(inputs) + 4)
        targets = {FIRST_BLOCK + b: d_noise + 1 + i for i, b in enumerate(self.variable_blocks)}
        outputs = (
            inputs[STATE],
            Buffer(1, Access.SHARED),
            Buffer(self.states, Access.SHARED),
            inputs[NOISE],
            *(inputs[source]._replace(index_of=source) for source in targets),
        )
        weights = [*(reads(carried, self.states) + reads(d_path, self.states)), read(d_weight, 0)]
        own = [*reads(STATE, self.states, lag=1), *reads(NOISE, self.noises)]

        def body(step: Step) -> Body:
            results = [*step.state, step.log_weight]
            used = [slot for slot in slots(results) if slot.buffer in targets]
            gradient = pullback(results, weights, own + [read(*slot) for slot in used])
            if self.states <= _MAX_EXPLICIT:
                # The same values, by the Jacobian, which need not wait for the next row.
                z, known = own[: self.states], [*reads(d_path, self.states), weights[-1]]
                slopes, rest = jacobian(results, z), gradient[self.states :]
                modes = pullback(results, known, z), known @ slopes
                early = min(modes, key=lambda x: len(ordered([*x, *slopes[:-1].ravel(), *rest])))
                for i, column in enumerate(slopes[:-1].T):
                    gradient[i] = total([early[i], *(column * reads(carried, self.states))])
            sums = [slot._replace(buffer=targets[slot.buffer]) for slot in used]
            return (
                assign(carried, gradient[: self.states])
                + assign(d_noise, gradient[self.states : len(own)])
                + tuple((s, read(*s) + g) for s, g in zip(sums, gradient[len(own) :], strict=True))
            )

        bodies = tuple(map(body, self.on_stored_path()))
        return compile_loop(Loop(inputs + outputs, bodies, reverse=True))

    @cached_property
    def programs(self) -> tuple[Program, Program]:
        """The forward and the adjoint loop."""
        return self.forward(), self.adjoint() if self.differentiable else idle()

    def addresses(self) -> Indices:
        """The addresses of `programs`."""
        return np.array([program.address for program in self.programs])

    @cached_property
    def differentiable(self) -> bool:
        """False if a step calls an external function that has no gradient."""
        return all(function.derivative() is not None for function in self._externals())

    def _is_affine(self, expressions: Iterable[Value]) -> bool:
        inputs = [*reads(STATE, self.states), *reads(NOISE, self.noises)]
        slopes = jacobian(list(expressions), inputs).ravel()
        return all(slot.buffer not in (STATE, NOISE) for slot in slots(slopes))

    @cached_property
    def linear(self) -> bool:
        """Whether every step is affine in the state and the noise."""
        return self._is_affine(x for step in self.steps for x in step.state)

    @cached_property
    def gaussian(self) -> bool:
        """Whether the steps are linear and their weights quadratic."""
        inputs = [*reads(STATE, self.states), *reads(NOISE, self.noises)]
        weights = [step.log_weight for step in self.steps]
        return self.linear and self._is_affine(jacobian(weights, inputs).ravel())

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled loops: an address means nothing in another process."""
        return {key: value for key, value in vars(self).items() if key not in _COMPILED}


def idle() -> Program:
    """A loop that does nothing, to stand in for an adjoint that is not wanted."""
    return compile_loop(Loop((), ()))


def number_kinds(columns: Sequence[Indices]) -> tuple[list[tuple[int, ...]], Indices]:
    """The distinct combinations of some columns of small integers, and each row's number."""
    sizes = tuple(int(column.max()) + 1 for column in columns)
    codes, kinds = np.unique(np.ravel_multi_index(tuple(columns), sizes), return_inverse=True)
    return [tuple(map(int, np.unravel_index(code, sizes))) for code in codes], kinds
