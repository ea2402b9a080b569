"""The change of variables from the sampler's noise eta to the model's noise xi.

In each row, ``xi = a + K z + S eta``, with z the state before the step and S upper triangular.
The true step runs on this xi. The map is triangular, so its Jacobian is the product of the
diagonals of S, whatever the step does; and the feedback K tames chaos.

A few parameters, the dials, also act on the gains, to first order: each dial adds its value times
a further set of gains, and multiplies the diagonal of S by an exponential. So the reference
follows the posterior of the path when a noise level or a length scale moves. A local dial is an
input that differs from group to group, such as a subject's own rate. It acts on that group's rows.

The pull ``a + K z`` can be written in several `forms`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_pathspace.numerics import guide
from pymc_pathspace.numerics.anatomy import Drift, depends_on, noise_level, with_noise_last
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.live import Live
from pymc_pathspace.numerics.recursion import (
    FIRST_BLOCK,
    NOISE,
    STATE,
    Block,
    Indices,
    Recursion,
    Step,
)
from pymc_pathspace.numerics.shortcut import Shortcut, steered
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Slot,
    Value,
    Values,
    apply,
    clipped,
    divide,
    read,
    reads,
    select,
    total,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.symbolic.loop import Access, Buffer, Program, compile_loop
from pymc_pathspace.numerics.threads import exclusive
from pymc_pathspace.numerics.transition import Triangular, dot, times

#: With more states, undoing the drift costs too much.
_MAX_STRAIGHT = 6
_MAX_TILED = 200


def gain_count(states: int, noises: int) -> int:
    """The length of one row of gains: a, then K and the upper triangle of S, by rows."""
    return noises + noises * states + noises * (noises + 1) // 2


class Feedback:
    """The variants of one recursion that a sampler runs, one for each form.

    All take the same inputs. After the recursion's own blocks come the gains, a given path, and
    the dials if there are any. Each variant records xi, has ``-|xi|^2 / 2`` in its log weight,
    and has one more kind of step, which copies the given path.
    """

    def __init__(self, recursion: Recursion, dials: int, local: Sequence[Slot] = ()) -> None:
        self.recursion, self.dials = recursion, dials
        self.local = values([read(*slot) for slot in local])
        d, m = recursion.states, recursion.noises
        self.width = gain_count(d, m)
        self.gain_columns = slice(m, m + m * d)
        self.diagonal_columns = m + m * d + np.flatnonzero(np.equal(*np.triu_indices(m)))
        self._gains = FIRST_BLOCK + len(recursion.blocks)
        self._built: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled loops: an address means nothing in another process."""
        return vars(self) | {"_built": {}}

    @exclusive
    def _once[K, T](self, make: Callable[[K], T], key: K) -> T:
        if (make.__name__, key) not in self._built:
            self._built[make.__name__, key] = make(key)
        return self._built[make.__name__, key]

    @cached_property
    def guides(self) -> list[guide.Guided]:
        """The components that a guided form steers by more than linear gains."""
        return guide.guidable(self.recursion) if self.recursion.states <= _MAX_STRAIGHT else []

    def dialled_columns(self, form: Form) -> int:
        """The number of leading gains on which a dial acts."""
        return self.width + form.degree * len(self.guides)

    def _columns(self, form: Form) -> int:
        """The gains; their slopes in each dial, local ones last; and those ones' bounds."""
        width = self.width + (form.degree and guide.width(form.degree) * len(self.guides))
        slopes = (self.dials + len(self.local)) * self.dialled_columns(form)
        return width + (form is not Form.FIXED) * (slopes + 2 * len(self.local))

    def access(self, form: Form) -> Access:
        """The layout of the gains. A step with very many runs row by row in any case."""
        few = form is not Form.FIXED and self._columns(form) <= _MAX_TILED
        return Access.TILES if few else Access.ROW

    def _parts[T](
        self, of: Callable[[Step, int], T | None], steps: Iterable[Step]
    ) -> dict[Step, T]:
        d, m = self.recursion.states, self.recursion.noises
        return {x: part for x in steps if 0 < m <= d <= _MAX_STRAIGHT and (part := of(x, m))}

    @cached_property
    def _shortcuts(self) -> dict[Step, Shortcut]:
        return self._parts(Shortcut.of, self.recursion.steps)

    @cached_property
    def _drifts(self) -> dict[Step, Drift]:
        """Those of the steps that can be straightened, rough ones included."""
        rough = (shortcut.step for shortcut in self._shortcuts.values())
        return self._parts(Drift.of, [*self.recursion.steps, *rough])

    def _shortcut(self, step: Step, form: Form) -> Shortcut | None:
        """The one that a form takes. Those that are exact to the bit take only a bridge's."""
        shortcut = self._shortcuts.get(step)
        if shortcut is None or form in (Form.PRIOR, Form.FIXED, Form.LIVE):
            return None
        if form is Form.LIVE_ROUGHLY:  # A rough step knows nothing of the weight.
            return shortcut if step.log_weight == 0 else None
        return (
            shortcut if shortcut.is_bridge or form in (Form.STRAIGHT, Form.GUIDED_ROUGHLY) else None
        )

    def _acting(self, step: Step, form: Form) -> Step:
        """The step on whose noise the gains act."""
        shortcut = self._shortcut(step, form)
        return shortcut.step if shortcut else step

    def takes_shortcuts(self, form: Form) -> bool:
        """Whether the gains of a form act on some rough step."""
        return any(self._shortcut(step, form) for step in self.recursion.steps)

    @property
    def can_straighten(self) -> bool:
        """Whether there is a nonlinear drift for the straight forms to replace."""
        return bool(self._drifts)

    @property
    def prefers_straight(self) -> bool:
        """Whether those forms are also the cheapest."""
        return len(self.recursion.core) == 1 and self.can_straighten

    @cached_property
    def straightened(self) -> list[tuple[Indices, list[int]]]:
        """For each kind of step in which they replace it: the rows, and the components."""
        return [
            (np.flatnonzero(self.recursion.kinds == kind), self._drifts[step].components)
            for kind, step in enumerate(self.recursion.steps)
            if step in self._drifts
        ]

    def _levels(self, step: Step, form: Form) -> Values:
        """For each source of noise, the unit in which its pull is written."""
        m = self.recursion.noises
        if form in (Form.FIXED, Form.NOISE) or not (self.dials or len(self.local)):
            return values(np.ones(m))
        columns = jacobian(step.state, list(reads(NOISE, m))).T
        levels = [noise_level(next((x for x in column if x != 0), 1.0)) for column in columns]
        return values([select(level, level, 1.0) for level in levels])

    def _unpack(self, row: Values, step: Step) -> tuple[Values, Values, Values]:
        """The a, K and S in a row of gains. A start has no state before it, and so no K."""
        d, m = self.recursion.states, self.recursion.noises
        scale = values(np.zeros((m, m)))
        scale[np.triu_indices(m)] = row[self.gain_columns.stop :]
        gain = row[self.gain_columns].reshape(m, d) * float(depends_on(STATE, *step.state))
        return row[:m], gain, scale

    def _dialled(self, form: Form) -> tuple[Values, Value]:
        """A row of gains at the dials' values, and what the local ones add to the log Jacobian."""
        row, dials = reads(self._gains, self._columns(form)), self.dials + len(self.local)
        if form is Form.FIXED or not dials:
            return row, 0.0
        count, end = self.dialled_columns(form), len(row) - 2 * len(self.local)
        row, slopes, bounds = np.split(row, [end - dials * count, end])
        slopes, (centres, radii) = slopes.reshape(dials, count).T, bounds.reshape(2, -1)
        local = [clipped(x, -r, r) for x, r in zip(self.local - centres, radii, strict=True)]
        change = times(slopes, values([*reads(self._gains + 2, self.dials), *local]))
        growth = values([apply("small_exp", x) for x in change[self.diagonal_columns]])
        diagonal = row[self.diagonal_columns] * growth
        row[:count] += change
        row[self.diagonal_columns] = diagonal
        return row, dot(slopes[self.diagonal_columns, self.dials :].sum(axis=0), local)

    def _noise(self, step: Step, form: Form) -> tuple[Values, Values, Value]:
        """The model's noise xi from eta, its Jacobian, and the varying part of the log of that."""
        eta, z = reads(NOISE, self.recursion.noises), reads(STATE, self.recursion.states)
        if form is Form.PRIOR:
            return eta, values(np.eye(len(eta))), 0.0
        row, log_growth = self._dialled(form)
        centre, gain, scale = self._unpack(row[: self.width], step)
        if form.straight and (drift := self._drifts.get(step)):
            pull = centre + times(gain, z) - drift.change
            return times(scale, eta) + drift.noise_for(pull), scale, log_growth
        units = values([divide(1.0, level) for level in self._levels(step, form)])
        centre, gain = centre * units, gain * units[:, None]
        # The state comes last, because the next step has to wait for whatever follows it.
        xi = values([dot(x, [1.0, *eta, *z]) for x in np.column_stack([centre, scale, gain])])
        if form.degree and depends_on(STATE, *step.state):
            parts = np.split(row[self.width :], [form.degree * len(self.guides)])
            pulls, rests = (part.reshape(len(self.guides), -1) for part in parts)
            for (i, j), terms, rest in zip(self.guides, pulls, rests, strict=True):
                pull = values([centre[j], *(terms * units[j])])
                xi[j], Q, log_Q = guide.guided(
                    pull, rest, z[i], dot(gain[j], z), dot(scale[j], eta)
                )
                scale[j], log_growth = scale[j] * Q, log_Q + log_growth
        return xi, scale, log_growth

    def _steered(self, step: Step, form: Form) -> Step:
        acting = self._acting(step, form)
        noise, _, log_jacobian = self._noise(acting, form)
        xi = values([apply("keep", x) for x in noise])
        state = list(with_buffer(acting.state, NOISE, xi))
        if form is Form.STRAIGHT and (drift := self._drifts.get(acting)) and drift.additive:
            centre, gain, scale = self._unpack(self._dialled(form)[0][: self.width], step)
            rest = centre + times(drift.root, times(scale, reads(NOISE, len(xi))))
            z, slopes = reads(STATE, len(state)), np.eye(len(state))[drift.components] + gain
            for i, first, row in zip(drift.components, rest, slopes, strict=True):
                state[i] = dot([first, *row], [1.0, *z])
        if form.degree and len(state) == 1 and step.log_weight != 0:
            state = with_noise_last(acting, xi) or state
        return steered(step, self._shortcut(step, form), values(state), xi, log_jacobian)

    def _variant(self, form: Form) -> Recursion:
        recursion = self.recursion
        blocks = [Block(self._columns(form), self.access(form))]
        blocks += [Block(recursion.states, Access.ROW)]
        blocks += [Block(self.dials, constant=False)] * bool(self.dials)
        given = Step(tuple(reads(self._gains + 1, recursion.states)))
        steps = (*(self._steered(step, form) for step in recursion.steps), given)
        return replace(recursion, steps=steps, blocks=(*recursion.blocks, *blocks))

    def _sparse(self, key: tuple[Form, frozenset[int]]) -> Recursion:
        full, zeros = self.variant(key[0]), {Slot(self._gains, column): 0.0 for column in key[1]}
        return replace(full, steps=tuple(step.substitute(zeros.get) for step in full.steps))

    def variant(self, form: Form, zeros: frozenset[int] = frozenset()) -> Recursion:
        """The recursion that takes eta and gains of this form, and skips their columns of zeros."""
        if zeros:
            return self._once(self._sparse, (form, zeros))
        return self._once(self._variant, form if self.width else Form.PRIOR)

    def _live(self, key: tuple[Form, frozenset[int]]) -> Live:
        shortcuts = [self._shortcut(step, key[0]) for step in self.recursion.steps]
        return Live(self.recursion, shortcuts, self.dials, key[1])

    def live(self, form: Form, zeros: frozenset[int]) -> Live:
        """The loops for a live form, which skip these columns of zeros."""
        return self._once(self._live, (form, zeros))

    def segments(self, horizon: int | None = None) -> Indices:
        """The segments, copying the given path from the row `horizon` on."""
        if horizon is None:
            return self.recursion.segments
        segments = self.recursion.split(np.array([horizon]))
        segments[segments[:, 1] >= horizon, 0] = len(self.recursion.steps)
        return segments

    def on_path(self, rows: list[Values], inputs: tuple[Buffer, ...] | None = None) -> Program:
        """`Recursion.on_path`, compiled."""
        return compile_loop(self.recursion.on_path(rows, inputs))

    def _conversion(self, form: Form) -> Program:
        z, xi = reads(STATE, self.recursion.states), reads(NOISE, self.recursion.noises)
        row = reads(self._gains, self.width)

        def convert(step: Step) -> Values:
            (centre, gain, scale), acting = self._unpack(row, step), self._acting(step, form)
            if shortcut := self._shortcut(step, form):
                centre, gain, scale = shortcut.gains(centre, gain, scale)
            levels, rest = self._levels(acting, form), scale[np.triu_indices(len(xi))]
            if form.straight and (drift := self._drifts.get(acting)):
                state = values(acting.state)[drift.components]
                slope, root = jacobian(list(state), list(z)), jacobian(list(state), list(xi))
                offset = state - times(slope, z) + times(root, centre - xi)
                pull = slope - np.eye(len(z))[drift.components] + root @ gain
                return values([*offset, *pull.ravel(), *rest])
            return values([*(centre * levels), *(gain * levels[:, None]).ravel(), *rest])

        inputs = (*self.recursion.inputs(Access.ROW), Buffer(self.width, Access.ROW))
        return self.on_path(list(map(convert, self.recursion.steps)), inputs)

    def conversion(self, form: Form) -> Program:
        """From fixed gains to this form. Buffers: a path, its xi, the blocks, and both gains."""
        return self._once(self._conversion, form)

    def _acted_on(self, step: Step, form: Form) -> Values:
        """The noise that the gains give, as a function of xi."""
        shortcut = self._shortcut(step, form)
        return shortcut.rough_noise if shortcut else reads(NOISE, self.recursion.noises)

    def _roughening(self, form: Form) -> Program:
        xi = list(reads(NOISE, self.recursion.noises))
        noises = (list(self._acted_on(step, form)) for step in self.recursion.steps)
        return self.on_path([values([*x, *np.diagonal(jacobian(x, xi))]) for x in noises])

    def roughening(self, form: Form) -> Program:
        """The noises on which the gains act, and then the slope of each in its own xi."""
        return self._once(self._roughening, form)

    def _inverse(self, form: Form) -> Program:
        def solve(step: Step) -> Values:
            noise, scale, _ = self._noise(self._acting(step, form), form)
            misfit = self._acted_on(step, form) - with_buffer(noise, NOISE, np.zeros(len(noise)))
            return Triangular(scale[::-1, ::-1], values([])).solve(misfit[::-1])[::-1]

        inputs = self.variant(form).inputs(Access.ROW)
        return self.on_path(list(map(solve, self.recursion.steps)), inputs)

    def inverse(self, form: Form) -> Program:
        """From a path and its xi to eta. Buffers: the path, xi, the variant's blocks, and eta."""
        return self._once(self._inverse, form)

    def _growth(self, _: Form) -> Program:
        z = list(reads(STATE, self.recursion.states))
        slopes = (jacobian(step.state, z) for step in self.recursion.steps)
        return self.on_path(
            [values([total(apply("fabs", x) for x in row) for row in own]) for own in slopes]
        )

    def growth(self) -> Program:
        """For each component, the most by which a step multiplies errors in the state before."""
        return self._once(self._growth, Form.PRIOR)

    def _local_dials(self, _: Form) -> Program:
        return self.on_path([self.local] * len(self.recursion.steps))

    def local_dials(self) -> Program:
        """The values that the local dials read in each row."""
        return self._once(self._local_dials, Form.PRIOR)

    def _units(self, form: Form) -> Program:
        steps = (self._acting(step, form) for step in self.recursion.steps)
        return self.on_path([self._levels(step, form) for step in steps])

    def levels(self, form: Form) -> Program:
        """The unit in which each row's guided pull is written."""
        return self._once(self._units, form)
