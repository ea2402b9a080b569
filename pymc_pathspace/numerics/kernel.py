"""The compiled moves, bound to one target and one reference."""

import numpy as np

from pymc_pathspace.numerics.batching import Batcher, can_batch
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.independent import Batch
from pymc_pathspace.numerics.moves import (
    LOG_WIDTH,
    NO_SINK,
    Arrays,
    Move,
    Outcome,
    Sink,
    entry,
)
from pymc_pathspace.numerics.normals import Bits
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.state import Model, State
from pymc_pathspace.numerics.target import Reference, Target


class Kernel:
    """Transitions on a target, in the coordinates of one reference."""

    def __init__(self, target: Target, reference: Reference, gradient: bool) -> None:
        self.target, self.reference, self._gradient = target, reference, gradient
        brief = target.bind(reference.steering, gradient=gradient)
        full = target.bind(reference.steering, gradient=gradient, snapshot=True)
        plain = target.bind(reference.steering, snapshot=True)
        self._bindings = brief, full, plain
        self._rng: np.random.Generator | None = None
        tables = brief.table_address, full.table_address, plain.table_address
        arrays = target.position, target.gradient, target.snapshot, np.zeros((2, target.parameters))
        self.model = Model(full.address, *tables, *arrays)
        self.state = State(*map(np.zeros, (target.size, target.size, len(target.snapshot))))
        w, force, velocity, impulse, end_w, end_force = np.zeros((6, target.size))
        trial, end = State(w, force, np.zeros(1)), State(end_w, end_force, np.zeros(1))
        #: That of the independent proposals.
        self.queue = np.zeros(2, np.int64)
        self._batcher: Batcher | None = None
        self.can_batch = can_batch(target, reference.steering)
        self._batch = Batch.single(self.model, target.parameters, self.queue)
        self._arrays = Arrays(
            reference.frame, self.model, self.state, trial, velocity, impulse, end
        )
        self._log = np.zeros((1, LOG_WIDTH))

    @property
    def steepness(self) -> float:
        """The squared force at the present state; zero without a gradient."""
        return float(self.state.force @ self.state.force)

    def reframe(self, frame: Frame) -> None:
        """Change the frame. The chain must then be moved, or put back."""
        self.reference = self.reference._replace(frame=frame)
        self._arrays = self._arrays._replace(frame=frame)

    def saved(self) -> State:
        """A copy of the state."""
        return State(*map(np.copy, self.state))

    def put_back(self, saved: State) -> None:
        """Return to a state that was saved with the present reference."""
        for own, old in zip(self.state, saved, strict=True):
            own[:] = old

    def move_to(self, w: Array) -> bool:
        """Put the chain at these white coordinates, unless the density there is not finite."""
        self._arrays.trial.w[:] = w
        move = Move(0.0, 0.0, self._gradient)
        return bool(entry()(self._arrays, self._batch, move, Bits(0, 0), -1, NO_SINK, self._log))

    def resume(self, snapshot: Array) -> bool:
        """Put the chain at a snapshot, which may come from any reference."""
        steering, frame = self.reference
        return self.move_to(frame.whiten(self.target.position_of(snapshot, steering)))

    def draw(
        self, rng: np.random.Generator, move: Move, iterations: int, sink: Sink, log: Array
    ) -> int:
        """Make a draw of some transitions for each row of the log. Returns how many the sink took.

        A row gets the fields of an `Outcome`, the log density and the log likelihood. With no
        iterations it keeps the first, and the present state is the draw.
        """
        if self.can_batch and move.is_often_independent and not self._batcher:
            self._batcher = Batcher(self.target, self.reference.steering, self._batch)
            self._batch = self._batcher.batch
        if rng is not self._rng:
            self._rng, self._bits = rng, Bits.of(rng)
        return entry()(self._arrays, self._batch, move, self._bits, iterations, sink, log)

    def acceptances(self, rng: np.random.Generator, move: Move, count: int) -> Array:
        """Make some transitions, and return the probability with which each was accepted."""
        log = np.empty((count, LOG_WIDTH))
        self.draw(rng, move, 1, NO_SINK, log)
        return log[:, 0]

    def advance(self, rng: np.random.Generator, move: Move, iterations: int = 1) -> Outcome:
        """Make some transitions."""
        self.draw(rng, move, iterations, NO_SINK, self._log)
        acceptance, *counts, blocked, rescued, _, _ = self._log[0].tolist()
        evaluations, divergences, nonfinite = map(int, counts)
        return Outcome(acceptance, evaluations, divergences, nonfinite, blocked, rescued)
