"""The change of variables from the sampler's noise eta to the model's noise xi.

In each row, ``xi = a + K z + S eta``, with z the state before the step and S upper triangular.
The true step runs on this xi. The map is triangular, so its Jacobian is the product of the
diagonals of S, whatever the step does; and the feedback K tames chaos.

A few parameters, the dials, also act on the gains, to first order: each dial adds its value times
a further set of gains, and multiplies the diagonal of S by an exponential. So the reference
follows the posterior of the path when a noise level or a length scale moves.

The pull ``a + K z`` can be written in several forms, which agree to first order; see `Form`.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pymc_pathspace.numerics.recursion import (
    FIRST_BLOCK,
    NOISE,
    STATE,
    Block,
    Indices,
    Recursion,
    Step,
    assign,
)
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Expression,
    Value,
    Values,
    apply,
    divide,
    read,
    reads,
    select,
    slots,
    substitute,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.symbolic.loop import Access, Buffer, Loop, Program, compile_loop
from pymc_pathspace.numerics.transition import Triangular, dot, times


class Form(Enum):
    """How the gains act."""

    PRIOR = "There are none: xi is eta."
    FIXED = "As the smoother writes them: by rows, without dials."
    NOISE = "With dials, and the pull in units of noise."
    STATE = """The pull is divided by the noise level, so that it still lands on precise data
        when that level changes."""
    STRAIGHT = """The pull replaces the drift of a scalar diffusion, which then enters only the
        weight. The path is linear in eta, and no step waits for the drift. Its xi gives the path
        back only to round-off."""
    STRAIGHT_EXACT = "The same map through the true step, for dynamics that magnify round-off."

    @property
    def straight(self) -> bool:
        """Whether the pull replaces the drift."""
        return self in (Form.STRAIGHT, Form.STRAIGHT_EXACT)


def gain_count(states: int, noises: int) -> int:
    """The length of one row of gains: a, then K and the upper triangle of S, by rows."""
    return noises + noises * states + noises * (noises + 1) // 2


def _reads(buffer: int, *outputs: Value) -> bool:
    return any(slot.buffer == buffer for slot in slots(outputs))


def _level(x: Value) -> Value:
    """What is left of a noise coefficient without the factors and terms that hold the state."""
    if not isinstance(x, Expression) or not (_reads(STATE, x) or _reads(NOISE, x)):
        return x
    parts = [_level(arg) for arg in x.args] if x.op in ("mul", "add") else [1.0]
    if x.op == "mul":
        return parts[0] * parts[1]
    return next((part for part, arg in zip(parts, x.args, strict=False) if part is arg), parts[0])


class Feedback:
    """The variants of one recursion that a sampler runs, one for each form.

    All take the same inputs. After the recursion's own blocks come the gains, a given path, and
    the dials if there are any. Each variant records xi, has ``-|xi|^2 / 2`` in its log weight,
    and has one more kind of step, which copies the given path.
    """

    def __init__(self, recursion: Recursion, dials: int) -> None:
        self.recursion, self.dials = recursion, dials
        d, m = recursion.states, recursion.noises
        self.width = gain_count(d, m)
        self.gain_columns = slice(m, m + m * d)
        self.diagonal_columns = m + m * d + np.flatnonzero(np.equal(*np.triu_indices(m)))
        #: The layout of dialled gains. Columns load as vectors, but many would thrash the cache.
        self.order: Literal["C", "F"] = "F" if self.width * (1 + dials) <= 48 else "C"
        self._gains = FIRST_BLOCK + len(recursion.blocks)
        self._built: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled loops: an address means nothing in another process."""
        return vars(self) | {"_built": {}}

    def _once[T](self, make: Callable[[Form], T], form: Form) -> T:
        if (make.__name__, form) not in self._built:
            self._built[make.__name__, form] = make(form)
        return self._built[make.__name__, form]

    @cached_property
    def _drifts(self) -> dict[Step, tuple[Value, Value]]:
        """For each step that can be straightened: its mean change, and its noise coefficient."""
        if not self.recursion.states == self.recursion.noises == 1:
            return {}
        found, z, xi = {}, read(STATE, 0), read(NOISE, 0)
        for step in self.recursion.steps:
            (mean,), (scale,) = with_buffer(step.state, NOISE, [0]), jacobian(step.state, [xi])[0]
            affine = scale != 0 and not _reads(NOISE, scale)
            if affine and step.log_weight == 0 and _reads(STATE, *jacobian([mean], [z])[0]):
                found[step] = mean - z, scale
        return found

    @property
    def can_straighten(self) -> bool:
        """Whether there is a nonlinear drift for the straight forms to replace."""
        return bool(self._drifts)

    @cached_property
    def straightened_rows(self) -> Indices:
        """The rows in which they replace it."""
        kinds = [kind for kind, step in enumerate(self.recursion.steps) if step in self._drifts]
        return np.flatnonzero(np.isin(self.recursion.kinds, kinds))

    def _levels(self, step: Step, form: Form) -> Values:
        """For each source of noise, the unit in which its pull is written."""
        m = self.recursion.noises
        if form in (Form.FIXED, Form.NOISE) or not self.dials:
            return values(np.ones(m))
        columns = jacobian(step.state, list(reads(NOISE, m))).T
        levels = [_level(next((x for x in column if x != 0), 1.0)) for column in columns]
        return values([select(level, level, 1.0) for level in levels])

    def _unpack(self, row: Values, step: Step) -> tuple[Values, Values, Values]:
        """The a, K and S in a row of gains. A start has no state before it, and so no K."""
        d, m = self.recursion.states, self.recursion.noises
        scale = values(np.zeros((m, m)))
        scale[np.triu_indices(m)] = row[self.gain_columns.stop :]
        gain = row[self.gain_columns].reshape(m, d) * float(_reads(STATE, *step.state))
        return row[:m], gain, scale

    def _row(self, step: Step, form: Form) -> tuple[Values, Values, Values]:
        dials = 0 if form is Form.FIXED else self.dials
        row, *slopes = reads(self._gains, self.width * (1 + dials)).reshape(1 + dials, -1)
        if dials:
            change = times(np.transpose(slopes), reads(self._gains + 2, dials))
            growth = values([apply("small_exp", x) for x in change[self.diagonal_columns]])
            diagonal, row = row[self.diagonal_columns] * growth, row + change
            row[self.diagonal_columns] = diagonal
        return self._unpack(row, step)

    def _noise(self, step: Step, form: Form) -> Values:
        """The model's noise xi, from eta."""
        eta, z = reads(NOISE, self.recursion.noises), reads(STATE, self.recursion.states)
        if form is Form.PRIOR:
            return eta
        centre, gain, scale = self._row(step, form)
        if form.straight and step in self._drifts:
            change, coefficient = self._drifts[step]
            return times(scale, eta) + divide(centre[0] + dot(gain[0], z) - change, coefficient)
        units = values([divide(1.0, level) for level in self._levels(step, form)])
        rows = np.column_stack([centre * units, scale, gain * units[:, None]])
        # The state comes last, because the next step has to wait for whatever follows it.
        return values([dot(row, [1.0, *eta, *z]) for row in rows])

    def _steered(self, step: Step, form: Form) -> Step:
        xi = values([apply("keep", x) for x in self._noise(step, form)])
        *state, weight = with_buffer([*step.state, step.log_weight], NOISE, xi)
        if form is Form.STRAIGHT and step in self._drifts:
            centre, gain, scale = (x.item() for x in self._row(step, form))
            rest = centre + self._drifts[step][1] * (scale * read(NOISE, 0))
            state = [rest + (1 + gain) * read(STATE, 0)]
        return Step(tuple(state), weight - 0.5 * dot(xi, xi), record=tuple(xi))

    def _variant(self, form: Form) -> Recursion:
        recursion = self.recursion
        by_columns = self.order == "F" and form is not Form.FIXED
        width = self.width * (1 if form is Form.FIXED else 1 + self.dials)
        blocks = [Block(width, Access.COLUMNS if by_columns else Access.ROW)]
        blocks += [Block(recursion.states, Access.ROW)]
        blocks += [Block(self.dials, constant=False)] * bool(self.dials)
        given = Step(tuple(reads(self._gains + 1, recursion.states)))
        steps = (*(self._steered(step, form) for step in recursion.steps), given)
        return replace(recursion, steps=steps, blocks=(*recursion.blocks, *blocks))

    def variant(self, form: Form) -> Recursion:
        """The recursion that takes eta and gains of this form."""
        return self._once(self._variant, form if self.width else Form.PRIOR)

    def segments(self, horizon: int | None = None) -> Indices:
        """The segments, copying the given path from the row `horizon` on."""
        if horizon is None:
            return self.recursion.segments
        segments = self.recursion.split(np.array([horizon]))
        segments[segments[:, 1] >= horizon, 0] = len(self.recursion.steps)
        return segments

    def _on_path(self, inputs: tuple[Buffer, ...], rows: list[Values]) -> Program:
        """The loop that writes these rows, one for each kind of step, along a stored path."""
        lagged = (
            substitute(row, lambda s: read(STATE, s.column, 1) if s.buffer == STATE else None)
            for row in rows
        )
        bodies = tuple(assign(len(inputs), row) for row in lagged)
        return compile_loop(Loop((*inputs, Buffer(len(rows[0]), Access.ROW)), bodies))

    def _conversion(self, form: Form) -> Program:
        z, xi, row = read(STATE, 0), read(NOISE, 0), reads(self._gains, self.width)

        def convert(step: Step) -> Values:
            centre, gain, _ = self._unpack(row, step)
            levels, rest = self._levels(step, form), row[self.gain_columns.stop :]
            if form.straight and step in self._drifts:
                slope, level = jacobian(step.state, [z, xi])[0]
                offset = step.state[0] - slope * z + level * (centre[0] - xi)
                return values([offset, slope - 1 + level * gain.item(), *rest])
            return values([*(centre * levels), *(gain * levels[:, None]).ravel(), *rest])

        inputs = (*self.recursion.inputs(Access.ROW), Buffer(self.width, Access.ROW))
        return self._on_path(inputs, list(map(convert, self.recursion.steps)))

    def conversion(self, form: Form) -> Program:
        """From fixed gains to this form. Buffers: a path, its xi, the blocks, and both gains."""
        return self._once(self._conversion, form)

    def _inverse(self, form: Form) -> Program:
        xi = reads(NOISE, self.recursion.noises)

        def solve(step: Step) -> Values:
            misfit = xi - with_buffer(self._noise(step, form), NOISE, np.zeros(len(xi)))
            *_, scale = self._row(step, form)
            return Triangular(scale[::-1, ::-1], values([])).solve(misfit[::-1])[::-1]

        inputs = self.variant(form).inputs(Access.ROW)
        return self._on_path(inputs, list(map(solve, self.recursion.steps)))

    def inverse(self, form: Form) -> Program:
        """From a path and its xi to eta. Buffers: the path, xi, the variant's blocks, and eta."""
        return self._once(self._inverse, form)

    def growth(self) -> Program:
        """The factor by which each step of a scalar path multiplies an error in the one before.

        Buffers: the path, xi, the blocks, and the factors.
        """
        rows = [jacobian(step.state, [read(STATE, 0)])[0] for step in self.recursion.steps]
        return self._on_path(self.recursion.inputs(Access.ROW), rows)
