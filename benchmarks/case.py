"""What is compared: a model of ours, the same law for the peers, and what to monitor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from benchmarks.datasets import Array

type Builder = Callable[[], pm.Model]
type Draws = dict[str, Array]

OURS = "pathspace"
PATH_TIMES = 15


@dataclass(frozen=True)
class Case:
    """One posterior on one grid.

    Attributes
    ----------
    name : str
    n : int
        The number of cells.
    model : callable
        Builds the model with this library.
    peers : dict of callable
        Builders of the same law in plain PyMC, by the name of the form.
    parameters : tuple of str
        Variables that are monitored whole.
    paths : tuple of str
        Variables whose first axis is time, monitored at `nodes`.
    low_rank : tuple of str
        The forms small enough for a low-rank or dense metric, which run with one too.
    slow : tuple of str
        The forms that run only on request.
    whitened : tuple of str
        The forms whose variables have the prior N(0, I), and whose path is linear in them.
    marginals : dict of callable
        Builders of the law with the path integrated out. Given the parameters, the path's
        nodes have the moments "x_mean" and "x_variance".
    jitter : bool
        Whether a peer may scatter its start. False keeps it in the mode that it is told.
    error : callable, optional
        The largest distance of the draws' moments from exact ones, in standard errors.
    pinned_every : int, optional
        The spacing of nodes that are fixed by data, and so have no ESS.
    """

    name: str
    n: int
    model: Builder
    peers: Mapping[str, Builder] = field(default_factory=dict)
    parameters: tuple[str, ...] = ()
    paths: tuple[str, ...] = ("x",)
    low_rank: tuple[str, ...] = ()
    slow: tuple[str, ...] = ()
    whitened: tuple[str, ...] = ()
    marginals: Mapping[str, Builder] = field(default_factory=dict)
    jitter: bool = True
    error: Callable[[Draws], float] | None = None
    pinned_every: int | None = None

    @property
    def variables(self) -> list[str]:
        """The names of all that is monitored."""
        return [*self.paths, *self.parameters]

    @property
    def nodes(self) -> NDArray[np.intp]:
        """Evenly spaced nodes between the ends, or with pins the middles of their gaps."""
        nodes = np.rint(np.linspace(0, self.n, PATH_TIMES + 2)[1:-1]).astype(int)
        if gap := self.pinned_every:
            return nodes // gap * gap + gap // 2
        return nodes

    def thinned(self) -> Case:
        """Our side alone, storing only the monitored nodes, for paths too long to keep."""

        def model() -> pm.Model:
            with self.model() as built:
                for name in self.paths:
                    pm.Deterministic(f"{name}_kept", built[name][self.nodes])
            return built

        kept = tuple(f"{name}_kept" for name in self.paths)
        return replace(
            self, model=model, peers={}, parameters=(*kept, *self.parameters), paths=(), error=None
        )
