"""The record of one chain."""

from dataclasses import dataclass, field

from pymc_pathspace.numerics.method import Method
from pymc_pathspace.numerics.moves import Outcome
from pymc_pathspace.numerics.recursion import Array, Indices
from pymc_pathspace.numerics.routes import Routes
from pymc_pathspace.numerics.state import State
from pymc_pathspace.numerics.target import Reference
from pymc_pathspace.numerics.trials import Kind
from pymc_pathspace.numerics.tuning import QUARTER_TURN, AngleTuner


@dataclass
class Progress:
    """All that a chain has learnt, and where it is. It holds no addresses, so it can be stored."""

    method: Method
    reference: Reference
    state: State
    queue: Indices
    tuner: AngleTuner
    length: float
    kind: Kind = "prior"
    #: A snapshot at a mode of the paths, if the reference is fitted around one.
    mode: Array | None = None
    #: The number of modes with appreciable mass that the search met.
    modes: int = 1
    #: While most transitions are independent proposals: their acceptance probabilities in tuning.
    rates: list[float] | None = None
    #: Among those proposals, the trajectories for each draw. They explore the tails.
    excursions: float = 0.1
    routes: Routes | None = None
    iterations: int = 1
    #: Whether the reference has so far shown no need to be fitted again.
    settled: bool = False
    #: Its angle is the share of the length to go, which is less if boundaries block most paths.
    reach: AngleTuner = field(default_factory=lambda: AngleTuner(0.5, angle=1.0, largest=1.0))
    #: A snapshot around which the gains for discrete proposals are fitted; see `switching`.
    anchor: Array | None = None
    tuned: int = 0
    thetas: list[Array] = field(default_factory=list)
    series: list[Array] = field(default_factory=list)
    snapshots: list[Array] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def angle(self) -> float:
        """The step size."""
        return self.method.angle or min(self.tuner.angle, QUARTER_TURN)
