"""The one representation of a process on a grid: a recursion driven by white noise.

Row k holds the state ``z[k] = step(z[k - 1], xi[k], blocks)`` and adds a log weight. The law of
the path is N(0, I) on the noise xi, times the exponential of the summed weights. Rows differ in
their kind of step: a start ignores the row before, so independent groups simply follow one
another, and pins and padding are kinds too.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
    Values,
    externals,
    ordered,
    read,
    reads,
    slots,
    substitute,
    total,
    values,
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


def added_to(targets: Mapping[int, int], used: Sequence[Slot], changes: Values) -> Body:
    """Add to each slot's twin, which is in the buffer that `targets` names for its own."""
    sums = (slot._replace(buffer=targets[slot.buffer]) for slot in used)
    return tuple((slot, read(*slot) + x) for slot, x in zip(sums, changes, strict=True))


def pulled_back(
    results: Sequence[Value],
    carried: Values,
    known: Sequence[Any],
    state: list[Any],
    others: list[Any],
) -> tuple[Values, Values]:
    """The gradients, in a state and in other inputs, of a weighted sum of results.

    The weights are `known`, plus for the first results some that are `carried` from row to row.
    """
    weights = [*(carried + known[: len(carried)]), *known[len(carried) :]]
    gradient, rest = np.split(pullback(results, weights, state + others), [len(state)])
    if len(state) > _MAX_EXPLICIT:
        return gradient, rest
    # The same values, by the Jacobian, which need not wait for the next row.
    slopes = jacobian(results, state)
    modes, slopes = (pullback(results, known, state), known @ slopes), slopes[: len(carried)]
    early = min(modes, key=lambda x: len(ordered([*x, *slopes.ravel(), *rest])))
    pairs = zip(early, slopes.T, strict=True)
    return values([total([first, *(column * carried)]) for first, column in pairs]), rest


def _lagged(slot: Slot) -> Value | None:
    return read(STATE, slot.column, 1) if slot.buffer == STATE else None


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
        return [step.substitute(_lagged) for step in self.steps]

    def forward_loop(self) -> Loop:
        """Solve the recursion.

        Buffers: the running state, noise, blocks; then the path, the running log weight and
        log Jacobian, and the records.
        """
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
        """`forward_loop`, compiled."""
        return compile_loop(self.forward_loop())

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
        return compile_loop(self.forward_loop()._replace(abreast=True, common=frozenset(constant)))

    @property
    def variable_blocks(self) -> list[int]:
        """The positions of the blocks that have a gradient."""
        return [i for i, block in enumerate(self.blocks) if not block.constant]

    @property
    def gradient_buffers(self) -> dict[int, int]:
        """For the buffer of each variable block, that of its gradient in the adjoint."""
        first = FIRST_BLOCK + len(self.blocks) + 4
        return {FIRST_BLOCK + b: first + i for i, b in enumerate(self.variable_blocks)}

    def adjoint_loop(self) -> Loop:
        """Pull gradients in the path and the log weight back to the noise and the blocks.

        Buffers: the path, noise, blocks; the gradients in the path and the log weight; the
        running adjoint; the gradient in the noise, and those in the variable blocks, which are
        added to. An indexed block's gradient reads the same index as the block.
        """
        inputs, targets = self.inputs(Access.ROW), self.gradient_buffers
        d_path, d_weight, carried, d_noise = range(len(inputs), len(inputs) + 4)
        outputs = (
            inputs[STATE],
            Buffer(1, Access.SHARED),
            Buffer(self.states, Access.SHARED),
            inputs[NOISE],
            *(inputs[source]._replace(index_of=source) for source in targets),
        )
        weights = reads(carried, self.states), [*reads(d_path, self.states), read(d_weight, 0)]
        z, xi = list(reads(STATE, self.states, lag=1)), list(reads(NOISE, self.noises))

        def body(step: Step) -> Body:
            results = [*step.state, step.log_weight]
            used = [slot for slot in slots(results) if slot.buffer in targets]
            in_state, rest = pulled_back(results, *weights, z, xi + [read(*x) for x in used])
            sums = added_to(targets, used, rest[len(xi) :])
            return assign(carried, in_state) + assign(d_noise, rest[: len(xi)]) + sums

        return Loop(inputs + outputs, tuple(map(body, self.on_stored_path())), reverse=True)

    def on_path(self, rows: list[Values], inputs: tuple[Buffer, ...] | None = None) -> Loop:
        """The loop that writes these rows, one for each kind of step, along a stored path.

        Buffers: by default the path, its xi and the blocks; then the result.
        """
        inputs = inputs or self.inputs(Access.ROW)
        bodies = tuple(assign(len(inputs), substitute(row, _lagged)) for row in rows)
        return Loop((*inputs, Buffer(len(rows[0]), Access.ROW)), bodies)

    @cached_property
    def programs(self) -> tuple[Program, Program]:
        """The forward and the adjoint loop."""
        return self.forward(), compile_loop(self.adjoint_loop()) if self.differentiable else idle()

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
