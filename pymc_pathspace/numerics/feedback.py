"""The change of variables from the sampler's noise eta to the model's noise xi.

In each row, ``xi = a + K z + S eta``, with z the state before the step and S upper triangular.
The true step runs on this xi. The map is triangular, so its Jacobian is the product of the
diagonals of S, whatever the step does; and the feedback K tames chaos.

A few parameters, the dials, also act on the gains, to first order: each dial adds its value times
a further set of gains, and multiplies the diagonal of S by an exponential. So the reference
follows the posterior of the path when a noise level or a length scale moves.

A scalar diffusion also has a straight form, whose xi cancels the drift. The path is then linear in
eta, and the drift enters only the weight. Where data hold the path, that is nearer to Gaussian,
and faster, because no step waits for the drift.
"""

from collections.abc import Callable
from dataclasses import replace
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
    Value,
    Values,
    apply,
    divide,
    read,
    reads,
    slots,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.symbolic.loop import Access, Body, Buffer, Loop, Program, compile_loop
from pymc_pathspace.numerics.transition import Triangular, dot, times


def gain_count(states: int, noises: int) -> int:
    """The length of one row of gains: a, then K and the upper triangle of S, by rows."""
    return noises + noises * states + noises * (noises + 1) // 2


class Feedback:
    """The variants of one recursion that a sampler runs. All take the same inputs.

    After the recursion's own blocks come the gains, a given path, and the dials if there are any.
    Each variant records xi, has ``-|xi|^2 / 2`` in its log weight, and has one more kind of step,
    which copies the given path.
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

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled loops: an address means nothing in another process."""
        return {key: x for key, x in vars(self).items() if not isinstance(x, Program)}

    def _row(self, step: Step, dials: int) -> tuple[Values, Values]:
        """``a + K z`` and S."""
        d, m = self.recursion.states, self.recursion.noises
        row, *slopes = reads(self._gains, self.width * (1 + dials)).reshape(1 + dials, -1)
        if dials:
            change = times(np.transpose(slopes), reads(self._gains + 2, dials))
            growth = values([apply("small_exp", x) for x in change[self.diagonal_columns]])
            diagonal, row = row[self.diagonal_columns] * growth, row + change
            row[self.diagonal_columns] = diagonal
        centre, scale = row[:m], values(np.zeros((m, m)))
        scale[np.triu_indices(m)] = row[self.gain_columns.stop :]
        if any(slot.buffer == STATE for slot in slots(step.state)):
            return centre, np.hstack([scale, row[self.gain_columns].reshape(m, d)])
        return centre, np.hstack([scale, values(np.zeros((m, d)))])

    def _steered(self, step: Step, dials: int) -> Values:
        centre, matrix = self._row(step, dials)
        # The state comes last, because the next step has to wait for whatever follows it.
        inputs = [*reads(NOISE, len(centre)), *reads(STATE, self.recursion.states)]
        return values(
            [dot([1.0, *row], [a, *inputs]) for a, row in zip(centre, matrix, strict=True)]
        )

    @cached_property
    def _drifts(self) -> dict[Step, tuple[Value, Value]]:
        """For each step that can be straightened: its drift in units of noise, and its scale."""
        if not self.recursion.states == self.recursion.noises == 1:
            return {}
        found, z, xi = {}, read(STATE, 0), read(NOISE, 0)
        for step in self.recursion.steps:
            (mean,), (scale,) = with_buffer(step.state, NOISE, [0]), jacobian(step.state, [xi])[0]
            affine = scale != 0 and xi.tag not in slots([scale])
            if affine and step.log_weight == 0 and z.tag in slots(jacobian([mean], [z])[0]):
                found[step] = divide(mean - z, scale), scale
        return found

    @property
    def can_straighten(self) -> bool:
        """Whether the straight form exists, and differs from the usual one."""
        return bool(self._drifts)

    def _variant(
        self, noise: Callable[[Step], Values], gains: Block, straight: bool = False
    ) -> Recursion:
        def steer(step: Step) -> Step:
            xi = values([apply("keep", x) for x in noise(step)])
            *state, weight = with_buffer([*step.state, step.log_weight], NOISE, xi)
            if straight and step in self._drifts:
                drift, scale = self._drifts[step]
                state, xi = [read(STATE, 0) + scale * xi[0]], xi - drift
            return Step(tuple(state), weight - 0.5 * dot(xi, xi), record=tuple(xi))

        recursion = self.recursion
        given = Step(tuple(reads(self._gains + 1, recursion.states)))
        blocks = [gains, Block(recursion.states, Access.ROW)]
        blocks += [Block(self.dials, constant=False)] * bool(self.dials)
        steps = (*map(steer, recursion.steps), given)
        return replace(recursion, steps=steps, blocks=(*recursion.blocks, *blocks))

    @cached_property
    def plain(self) -> Recursion:
        """The prior as the reference: xi is eta."""
        return self._variant(lambda step: reads(NOISE, self.recursion.noises), Block(0))

    @cached_property
    def fixed(self) -> Recursion:
        """Gains by rows, as the smoother writes them, that ignore the dials."""
        return self._variant(lambda step: self._steered(step, 0), Block(self.width, Access.ROW))

    def _with_dials(self, straight: bool) -> Recursion:
        gains = Block(
            self.width * (1 + self.dials), Access.COLUMNS if self.order == "F" else Access.ROW
        )
        return self._variant(lambda step: self._steered(step, self.dials), gains, straight)

    @cached_property
    def dialled(self) -> Recursion:
        """Gains in `order`, that follow the dials."""
        return self._with_dials(straight=False)

    @cached_property
    def straight(self) -> Recursion:
        """As `dialled`, in the straight form."""
        return self._with_dials(straight=True)

    def compile(self, fitted: bool) -> None:
        """Compile the loops of the prior, and of a fitted reference if there will be one."""
        self.plain.addresses()
        if fitted and self.width:
            for variant in (self.fixed, self.dialled, *[self.straight] * self.can_straighten):
                variant.addresses()

    def variant(self, gains: Any, straight: bool = False) -> Recursion:
        """The variant that takes this array of gains. None is the prior."""
        if gains is None or not self.width:
            return self.plain
        if gains.flags.c_contiguous and gains.shape[1] == self.width:
            return self.fixed
        return self.straight if straight else self.dialled

    @cached_property
    def drift_terms(self) -> Program:
        """What straightens the gains around a path. Buffers: the path, xi, the blocks, the terms.

        The terms of a row are the intercept and the slope of the drift in units of noise, and
        the factor by which the step multiplies an error.
        """
        inputs, z = self.recursion.inputs(Access.ROW), read(STATE, 0)

        def body(step: Step) -> Body:
            drift = self._drifts.get(step, (0.0,))[0]
            slope, growth = jacobian([drift, *step.state], [z])[:, 0]
            terms = with_buffer([drift - slope * z, slope, growth], STATE, [read(STATE, 0, 1)])
            return assign(len(inputs), terms)

        bodies = tuple(map(body, self.recursion.steps))
        return compile_loop(Loop((*inputs, Buffer(3, Access.ROW)), bodies))

    def segments(self, horizon: int | None = None) -> Indices:
        """The segments, copying the given path from the row `horizon` on."""
        if horizon is None:
            return self.recursion.segments
        segments = self.recursion.split(np.array([horizon]))
        segments[segments[:, 1] >= horizon, 0] = len(self.recursion.steps)
        return segments

    @cached_property
    def inverse(self) -> Program:
        """From a path and its xi to eta. Buffers: the path, xi, the dialled blocks, and eta."""
        m = self.recursion.noises
        before = reads(STATE, self.recursion.states, lag=1)
        inputs = self.dialled.inputs(Access.ROW)
        bodies = []
        for step in self.recursion.steps:
            centre, matrix = self._row(step, self.dials)
            misfit = reads(NOISE, m) - centre - times(matrix[:, m:], before)
            reversed_scale = Triangular(matrix[::-1, :m][:, ::-1], values(np.eye(m)))
            bodies.append(assign(len(inputs), reversed_scale.solve(misfit[::-1])[::-1]))
        return compile_loop(Loop((*inputs, Buffer(m, Access.ROW)), tuple(bodies)))
