"""Move the discrete variables on which a path's law or its likelihood depends.

Another step would change one with the path's noise held fixed. That throws the path off precise
data, and is never accepted. Here the gains are fitted for each proposal, and eta is held fixed, so
the path stays on the data. For a Gaussian model this integrates the path out.

The gains depend on the variables and on an anchor, but not on the present path. So each proposal is
a Metropolis step in the coordinates (variable, eta).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.chain import Chain
from pymc_pathspace.numerics.fitting.smoother import Smoother
from pymc_pathspace.numerics.fitting.steering import steer
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY, Reference

#: For one variable and draw. Each takes a fit of the whole path.
_MAX_PROPOSALS = 32
#: The most that the kept kernels' positions may hold between them.
_MAX_ENTRIES = 50_000


class Switch(NamedTuple):
    """One of a target's `fixed` variables, and the longest jump to propose for an entry."""

    name: str
    reach: int
    #: Whether its prior allows its present value, given a snapshot. If not, it may be a bad index.
    is_possible: Callable[[Array], bool]


class Switcher:
    """Proposes new values for a chain's switches, and keeps its gains suited to them."""

    def __init__(self, chain: Chain, switches: Sequence[Switch]) -> None:
        self.chain, self.target, self.switches = chain, chain.target, switches
        self._smoother = Smoother(chain.target)
        self._kernels: dict[bytes, Kernel | None] = {}
        self._frame: Frame | None = None

    def _fitted_kernel(self, near: Array) -> Kernel | None:
        chain, target, (steering, frame) = self.chain, self.target, self.chain.kernel.reference
        if (mode := self._smoother.fit(target.theta_of(near), near, iterations=5)) is None:
            return None
        secants = np.minimum(frame.scale, 0.5 * chain.prior.scale)
        fit = partial(self._smoother.fit, iterations=1)
        reference = Reference(steer(target, mode, steering.form, fit, secants), frame)
        return Kernel(target, reference, chain.method.kicks)

    @np.errstate(all="ignore")
    def suit(self) -> None:
        """Give a reference that was fitted at a mode the gains for the present values."""
        chain, progress = self.chain, self.chain.progress
        if progress.mode is None or progress.routes:
            return
        crowded = len(self._kernels) > min(64, _MAX_ENTRIES // self.target.size)
        if crowded or progress.reference.frame is not self._frame:
            self._kernels, self._frame = {}, progress.reference.frame
        key = b"".join(self.target.fixed[switch.name].tobytes() for switch in self.switches)
        if key not in self._kernels:
            self._kernels[key] = self._fitted_kernel(progress.mode)
        kernel = self._kernels[key]
        if kernel and kernel is not chain.kernel and kernel.resume(chain.snapshot):
            chain.use(kernel)

    def _weighed(self, position: Array, anchor: Array) -> tuple[Array, float]:
        """The snapshot at a position, for the present values, and its energy in eta."""
        mode = self._smoother.fit(position[: self.target.parameters], anchor, iterations=1)
        if mode is None:
            return anchor, np.inf
        snapshot = self._smoother.steered(position)
        return snapshot, snapshot[ENERGY] - mode.steering.log_determinant

    def _sweep(self, position: Array, anchor: Array, energy: float) -> Array | None:
        """Propose changes to some entries. Returns the snapshot, if any was accepted."""
        rng, start = self.chain.rng, self.chain.snapshot
        snapshot = start
        for name, reach, is_possible in self.switches:
            value = self.target.fixed[name]
            for _ in range(min(2 * value.size + 2, _MAX_PROPOSALS)):
                entry, jump = rng.integers(value.size), int((reach + 1) ** rng.random())
                jump *= 1 if rng.random() < 0.5 else -1
                value.flat[entry] += jump
                possible = is_possible(snapshot)
                trial, found = self._weighed(position, anchor) if possible else (start, np.inf)
                value.flat[entry] -= jump
                if found - energy < rng.exponential() and is_possible(trial):
                    value.flat[entry] += jump
                    snapshot, energy = trial, found
        return None if snapshot is start else snapshot

    @np.errstate(all="ignore")
    def advance(self, tuning: bool) -> None:
        """Move the switches and the path together. In tuning, the anchor follows them."""
        chain, target, progress = self.chain, self.target, self.chain.progress
        anchor = chain.snapshot.copy() if progress.anchor is None else progress.anchor
        mode = self._smoother.fit(target.theta_of(chain.snapshot), anchor, iterations=1)
        progress.anchor = (mode and mode.snapshot) if tuning else anchor
        if mode is None:
            return
        position = target.position_of(chain.snapshot, mode.steering)
        energy = self._smoother.steered(position)[ENERGY] - mode.steering.log_determinant
        before = {name: value.copy() for name, value in target.fixed.items()}
        snapshot = self._sweep(position, anchor, energy)
        if snapshot is not None and not chain.kernel.resume(snapshot):
            for name, value in target.fixed.items():
                value[...] = before[name]
