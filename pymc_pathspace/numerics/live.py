"""Gains that are worked out afresh, from the present parameters, in every evaluation.

Dials follow the parameters to first order. That fails when one of them ranges widely: an unknown
noise of the data that may be nearly zero, or each group's own rate. Here a backward pass first
finds V, the energy of all the data from each row on, as a quadratic in the state. It linearises the
step along a fixed path, but with the present parameters. The forward pass then draws each noise
from its law under V, given the state at which it has really arrived. For a Gaussian model eta is
exactly N(0, I), so the path is as good as integrated out.

u is the state less the fixed path; for a bounded component, a multiple of that in its logarithm,
which is linear in the noise. A quadratic in u is a symmetric matrix that acts on ``(u, 1)``, packed
without its constant. The data of a row are ``sum_j D_j (r_j' (u, 1))^2 / 2``, with r_j zero before
entry j, and r_jj = 1 as fitted. Each variance 1 / D is a floor plus a part whose logarithm is
linear in the parameters; r is linear in them, or in their exponentials. That is exact for a noise
level, alone or beside known errors, and for an offset or a factor on the path; see `coupling`.

References
----------
van der Meulen and Schauer (2020). Automatic backward filtering forward guiding for Markov
processes and graphical models.
"""

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pymc_pathspace.numerics.anatomy import depends_on, expansion
from pymc_pathspace.numerics.recursion import (
    FIRST_BLOCK,
    NOISE,
    STATE,
    Block,
    Indices,
    Recursion,
    Step,
    added_to,
    assign,
    pulled_back,
)
from pymc_pathspace.numerics.shortcut import Shortcut, steered
from pymc_pathspace.numerics.symbolic.calculus import jacobian, pullback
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
    total,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.symbolic.layout import (
    LANES,
    Access,
    Body,
    Buffer,
    Loop,
    Place,
    in_tiles,
)
from pymc_pathspace.numerics.symbolic.loop import Program, compile_loop
from pymc_pathspace.numerics.transition import dot

#: The passes grow with the cube of the number of states.
_MAX_STATES = 6


def packed(states: int) -> tuple[Indices, Indices]:
    """The entries of a quadratic that are stored."""
    return np.triu_indices(states, m=states + 1)


def in_room(rows: Indices, columns: Indices, states: int) -> tuple[Indices, int]:
    """The places of some of the data's changes, and the way from them to their gradients."""
    count, (tiles, _, lanes) = len(packed(states)[0]), in_tiles(rows, LANES)
    half = 2 * count + states
    return (tiles * 2 * half + count + columns) * LANES + lanes, half * LANES


def suits(recursion: Recursion) -> bool:
    """Whether a recursion with noise can have live gains. They take its second derivatives."""
    return recursion.states <= _MAX_STATES and recursion.can_run_abreast


def _bound(x: Value, recursion: Recursion) -> tuple[Value, Value] | None:
    """For ``lower + exp(y)``, with a fixed bound and noise in y: those two."""
    lower, rest = x.args if isinstance(x, Expression) and x.op == "add" else (0.0, x)
    moving = [STATE, NOISE, *(FIRST_BLOCK + b for b in recursion.variable_blocks)]
    if not (isinstance(rest, Expression) and rest.op == "exp" and depends_on(NOISE, rest)):
        return None
    return None if any(depends_on(buffer, lower) for buffer in moving) else (lower, rest.args[0])


@lru_cache(maxsize=16)
def bends(recursion: Recursion) -> Program:
    """The loop that writes each state's second derivative in its u, along a path."""

    def bend(x: Value) -> Value:
        return apply("exp", -bound[1]) if (bound := _bound(x, recursion)) else 0.0

    rows = [values(list(map(bend, step.state))) for step in recursion.steps]
    return compile_loop(recursion.on_path(rows))


def _acting(step: Step, shortcut: Shortcut | None) -> Step:
    """The step on whose noise the gains act."""
    return shortcut.step._replace(residual=step.residual) if shortcut else step


def _mirrored(upper: Values) -> Values:
    """The symmetric matrix with this upper triangle, whose entries are then computed only once."""
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


def _eliminated(step: Step, noises: int, u: list[Value], V: Values) -> tuple[Values, Values]:
    """Minimise a step's energy plus V(u) over its noise, around the state before it and no noise.

    Returns for each noise a row with its variance, on the diagonal, and its regression on the
    later ones, the change of the state and 1; and the quadratic in that change that is left.
    """
    variables = [*reads(NOISE, noises), *reads(STATE, len(u))]
    (gradient, curvature), count = expansion(step, variables), len(variables)
    F, Q = values(np.eye(1 + count)[-1 - len(u) :]), values(np.zeros((1 + count, 1 + count)))
    F[:-1], Q[:-1] = np.c_[jacobian(u, variables), u], np.c_[curvature, gradient]
    F, Q = (with_buffer(x.ravel(), NOISE, np.zeros(noises)).reshape(x.shape) for x in (F, Q))
    Q, rows = _mirrored(Q + F.T @ (V @ F)), values(np.zeros((noises, 1 + count)))
    for i, row in enumerate(rows):
        row[i] = divide(1.0, Q[i, i])
        row[i + 1 :] = Q[i, i + 1 :] * row[i]
        Q = _mirrored(Q - np.outer(Q[i], Q[i]) * row[i])
    return rows, Q[noises:, noises:]


class Live:
    """The loops for one recursion. They take the same inputs as the variants of its `Feedback`.

    By row, the gains hold the data's D and r, their floors, the fixed path before and after the
    step, and the usual log Jacobian. In place of a given path comes room, in tiles, for V and for
    the data's changes, and then for the gradients in both. The changes are packed like the data,
    and followed by those of each r_jj. `zeros` are the entries to skip, among the data, their
    changes and their floors.
    """

    def __init__(
        self,
        recursion: Recursion,
        shortcuts: list[Shortcut | None],
        dials: int,
        zeros: frozenset[int],
    ) -> None:
        self._plain, self._shortcuts, d = recursion, shortcuts, recursion.states
        self._steps = list(map(_acting, recursion.steps, shortcuts, strict=True))
        self._table, count = FIRST_BLOCK + len(recursion.blocks), len(packed(d)[0])
        row, self.room = reads(self._table, count + 3 * d + 1), 2 * (2 * count + d)
        data, (self._usual,) = row[:count], row[-1:]
        floors, self._before, self._centre = row[count:-1].reshape(3, d)
        self._stored, changes = np.split(reads(self._table + 1, self.room // 2), [count])
        terms = np.concatenate([data, changes, floors])
        terms[list(zeros)] = 0.0
        self._data = self._moved(*np.split(terms, [count, 2 * count, -d]))
        blocks = [Block(len(row), Access.TILES), Block(self.room, Access.TILES, constant=False)]
        blocks += [Block(dials, constant=False)] * bool(dials)
        steps = tuple(map(self._steered, recursion.steps, shortcuts, strict=True))
        self._variant = replace(recursion, steps=steps, blocks=(*recursion.blocks, *blocks))

    def _unpacked(self, entries: Values) -> Values:
        d = self._plain.states
        upper = values(np.zeros((d + 1, d + 1)))
        upper[packed(d)] = entries
        return upper

    def _moved(self, data: Values, changes: Values, leads: Values, floors: Values) -> Values:
        """A row's data as a packed quadratic."""
        fitted, change = self._unpacked(data), self._unpacked(changes)
        growth = values([apply("exp", x) for x in np.diagonal(change)])
        weights = np.diagonal(fitted) * growth / (1 + np.append(floors, 0.0) * (growth - 1))
        rows = np.triu(fitted + change, 1) + np.diag(1 + np.append(leads, 0.0))
        return values(rows.T @ (weights[:, None] * rows))[packed(len(fitted) - 1)]

    def _deviations(self, step: Step) -> list[Value]:
        """The u after a step."""
        u = list(step.state - self._centre)
        for i, (x, centre) in enumerate(zip(step.state, self._centre, strict=True)):
            if bound := _bound(x, self._plain):
                u[i] = (centre - bound[0]) * (bound[1] - apply("log", centre - bound[0]))
        return u

    def _eliminated(self, step: Step, V: Values) -> tuple[Values, Values]:
        u = self._deviations(step)
        return _eliminated(step, self._plain.noises, u, _mirrored(self._unpacked(V)))

    def _or_else(self, step: Step, results: Values, others: Any) -> Values:
        """The others where the parameters have left the fixed path outside the step's domain."""
        if self._plain.gaussian:
            return results
        probe = [total([*self._deviations(step), step.log_weight])]
        (x,) = with_buffer(
            with_buffer(probe, STATE, self._before), NOISE, [0.0] * self._plain.noises
        )
        return values([select(apply("==", x, x), *pair) for pair in np.broadcast(results, others)])

    def _onwards(self, step: Step, V: Values) -> Values:
        """From the V of a row to that of the row before, without the latter's own data."""
        rest = self._eliminated(step, V)[1][packed(self._plain.states)]
        return with_buffer(rest, STATE, self._before)

    def _law(self, step: Step) -> tuple[Values, Values, Values]:
        """Each noise is an offset, plus a row times the later noises, plus an sd times its eta."""
        rows, m = self._eliminated(step, self._stored)[0], self._plain.noises
        sds = values([apply("sqrt", x) for x in np.diagonal(rows)])
        return -rows[:, -1], values(-np.triu(rows[:, :m], 1)), sds

    def _steered(self, step: Step, shortcut: Shortcut | None) -> Step:
        acting = _acting(step, shortcut)
        (offsets, rows, sds), eta = self._law(acting), reads(NOISE, self._plain.noises)
        xi = values(np.zeros(len(eta)))
        for i in reversed(range(len(xi))):
            xi[i] = apply("keep", sds[i] * eta[i] + dot(rows[i], xi) + offsets[i])
        log_jacobian = apply("log", math.prod(sds)) - self._usual
        return steered(step, shortcut, with_buffer(acting.state, NOISE, xi), xi, log_jacobian)

    def _with_register(self, loop: Loop) -> tuple[Loop, int]:
        """The loop with one more buffer, of its own, that carries a quadratic from row to row."""
        places = loop.places or tuple(map(Place, range(len(loop.buffers))))
        buffers = (*loop.buffers, Buffer(len(self._stored), Access.SHARED))
        return loop._replace(buffers=buffers, places=(*places, None)), len(places)

    @cached_property
    def _backward(self) -> Loop:
        loop, carried = self._with_register(Loop(self._variant.inputs(Access.SHARED), (), True))
        V = reads(carried, len(self._stored)) + self._data
        used = [slot for slot in slots([*self._stored, *self._data]) if slot.buffer > self._table]
        gradients = (slot._replace(column=slot.column + self.room // 2) for slot in used)
        stored = assign(self._table + 1, V) + tuple((slot, 0.0) for slot in gradients)
        results = (self._or_else(step, self._onwards(step, V), 0.0) for step in self._steps)
        return loop._replace(bodies=tuple(stored + assign(carried, own) for own in results))

    def _adjoints(self) -> tuple[Loop, Loop]:
        """That of the forward pass, and then that of the backward pass."""
        first, targets = self._variant.adjoint_loop(), self._variant.gradient_buffers
        own, count = targets[self._table + 1], len(self._stored)
        places = list(map(Place, range(len(first.buffers) - 1)))
        places.insert(own, Place(self._table + 1, self.room // 2 * LANES))
        first = first._replace(places=tuple(places))
        second, carried = self._with_register(first._replace(reverse=False))
        known, V = [*[0.0] * count, *reads(own, count)], list(self._stored)

        def body(step: Step) -> Body:
            results = [*self._onwards(step, self._stored), *V]
            found = slots([*results, *self._data])
            used = [x for x in found if x.buffer in targets and read(*x) not in V]
            inputs = [read(*slot) for slot in used]
            in_V, rest = pulled_back(results, reads(carried, count), known, V, inputs)
            in_V = self._or_else(step, in_V, reads(own, count))
            rest = self._or_else(step, rest, 0.0) + pullback(list(self._data), list(in_V), inputs)
            return assign(carried, in_V) + added_to(targets, used, rest)

        return first, second._replace(bodies=tuple(map(body, self._steps)))

    @cached_property
    def programs(self) -> tuple[Program, Program]:
        """The forward and the adjoint loop."""
        forward = compile_loop(self._backward, self._variant.forward_loop())
        return forward, compile_loop(*self._adjoints())

    @cached_property
    def inverse(self) -> Program:
        """From a path and its xi to eta. Buffers: the path, xi, the blocks, and eta."""

        def solve(step: Step, shortcut: Shortcut | None) -> Values:
            xi = shortcut.rough_noise if shortcut else reads(NOISE, self._plain.noises)
            offsets, rows, sds = self._law(step)
            return values(list(map(divide, xi - offsets - rows @ xi, sds, strict=True)))

        rows = list(map(solve, self._steps, self._shortcuts, strict=True))
        return compile_loop(self._backward, self._variant.on_path(rows))
