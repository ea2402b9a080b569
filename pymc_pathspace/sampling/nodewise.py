"""The step behind ``SPDELangevin(preconditioned=False)`` and ``SPDELangevin(theta=...)``."""

from typing import Any, ClassVar

import numpy as np
from pymc import modelcontext
from pymc.blocking import PointType, StatsType
from pymc.exceptions import SamplingError
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator

from pymc_pathspace.graph.native import raise_interrupt
from pymc_pathspace.graph.variable import PathRV, Whitening
from pymc_pathspace.numerics.elements import factorise
from pymc_pathspace.numerics.langevin import ladder
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.processes.field import PathEnergy, PathField
from pymc_pathspace.processes.reference import process_of
from pymc_pathspace.processes.spde import StationarySPDE
from pymc_pathspace.sampling.base import as_bytes, check_tuning
from pymc_pathspace.sampling.variables import explain_start, value_variables

_MAX_ITERATIONS = 200
#: Each sweep of the ladder leaves about a tenth of a mode's missing variance.
_ROUGHENING_SWEEPS = 12


@dataclass_state
class NodewiseState(StepMethodState):
    """What PyMC stores in order to continue a chain."""

    tune: bool
    delta: float
    draws_made: int


def _paths(chosen: Any, model: Any) -> list[Any]:
    """The value variables of the paths among some variables."""
    variables = {value: model.values_to_rvs[value] for value in value_variables(chosen, model)}
    found = [value for value, rv in variables.items() if isinstance(rv.owner.op, PathRV)]
    if chosen is None:
        found = [value for value in found if process_of(variables[value])] or found
    if not found:
        raise ValueError("this form of SPDELangevin moves only paths, and was given none.")
    return found


class NodewiseLangevin(BlockedStep):
    """The theta scheme on one path's nodes, with a Metropolis test. See `SPDELangevin`."""

    name = "nodewise_langevin"
    default_blocked = False
    default_tune_steps = 300
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        **{name: (np.float64, []) for name in ("acceptance_rate", "step_size", "theta", "lp")},
        **{name: (np.int64, []) for name in ("n_steps", "n_nonfinite")},
    }
    _state_class = NodewiseState

    def __new__(cls, vars: Any = None, **kwargs: Any) -> Any:
        """Several paths get a step each."""
        paths = _paths(vars, modelcontext(kwargs.get("model")))
        return super().__new__(cls, paths, **kwargs | {"blocked": False})

    def __init__(
        self,
        vars: Any = None,
        *,
        preconditioned: bool = False,
        theta: float = 0.5,
        step_size: float | None = None,
        target_accept: float | None = None,
        iterations: int | None = None,
        model: Any = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
        blocked: bool = False,
    ) -> None:
        _validate(theta, step_size, target_accept, iterations)
        self.preconditioned, self.theta, self.step_size = preconditioned, theta, step_size
        self.target_accept, self.iterations = target_accept or 0.6, iterations
        self.model = modelcontext(model)
        self.vars = _paths(vars, self.model)
        path = self.model.values_to_rvs[self.vars[0]]
        if not isinstance(self.model.rvs_to_transforms[path], Whitening):
            raise ValueError(
                f"{path.name!r} has lost its default transform, which this step needs."
            )
        self.energy = PathEnergy(self.model, path, (compile_kwargs or {}).get("mode"))
        free, grid = self.energy.reference.free, self.energy.reference.grid
        if not isinstance(process_of(path), StationarySPDE) and np.any(free[:, 0] != free.T):
            raise ValueError(
                f"{path.name!r} has a node at which only some components are fixed, which this "
                "form of SPDELangevin cannot keep. Leave out preconditioned= and theta=."
            )
        pinned_ends = not free[[0, grid.lengths[0] - 1]].any()
        #: The relaxation time of the slowest mode of the heat equation.
        self._slowest = (grid.steps.sum(axis=-1).max() / np.pi) ** 2 * (1 if pinned_ends else 4)
        self._relaxation = 1.0 if preconditioned else self._slowest
        self.rng = get_random_generator(rng)
        self._forget_chain(tune=True)

    def _forget_chain(self, tune: bool) -> None:
        self.tune, self.draws_made = tune, 0
        self.delta = self.step_size or self._relaxation / 4
        self._field: PathField | None = None
        self._returned: list[bytes] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_field": None, "_returned": []}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain."""
        super().setup_chain(rng, tune, draws)
        self._forget_chain(tune > 0)

    def _start(self, field: PathField) -> None:
        """Give the path its roughness, which steps of one length would take for ever to do."""
        stiffness = field.equation.elements.stiffness
        if self.preconditioned and not all(factorise(stiffness, 0.0, stiffness).diagonal > 1e-6):
            raise ValueError("a preconditioned theta scheme needs a path with a pinned node.")
        rungs = ladder(4 * self._slowest, self.energy.reference.widths)
        field.advance(np.tile(rungs, _ROUGHENING_SWEEPS), self.rng)

    def _deltas(self) -> tuple[Array, int]:
        """The lengths of this draw's steps, and how many of them are of full length."""
        wanted = np.ceil(2 * self._relaxation / self.delta)
        count = int(self.iterations or min(wanted, _MAX_ITERATIONS))
        if self.step_size is not None:
            return np.full(count, float(self.delta)), count
        # The jitter frees a chain from a stiff tail of the potential.
        delta = self.delta * self.rng.uniform(0.5, 1.5)
        deltas = np.full(count, delta)
        if not self.preconditioned:
            deltas = np.append(deltas, ladder(delta, self.energy.reference.widths))
        return deltas, count

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        """Make one stored draw."""
        field = self._field = self._field or PathField(self.energy, point)
        valid = self._returned == as_bytes(point) or field.move_to(point)
        if not self.draws_made:
            if not valid:
                raise SamplingError(explain_start(self.model, point))
            self._start(field)
        deltas, count = self._deltas()
        ratios, self._returned = np.array([-np.inf]), []
        if valid:
            ratios = field.advance(deltas, self.rng, self.theta, True, self.preconditioned)
            raise_interrupt()
            point = point | {self.energy.noise_name: field.noise()}
            self._returned = as_bytes(point)
        acceptance = np.exp(np.minimum(ratios[:count], 0)).mean()
        stats = {
            "acceptance_rate": acceptance,
            "step_size": self.delta,
            "theta": self.theta,
            "lp": -field.state.energy[0],
            "n_steps": len(ratios) + 1,
            "n_nonfinite": np.count_nonzero(ratios == -np.inf),
        }
        self.draws_made += 1
        if self.tune and self.step_size is None:
            change = 2 * (acceptance - self.target_accept) / self.draws_made**0.6
            # A longer step would only flip the sign of the slowest mode too.
            self.delta = min(self.delta * np.exp(change), 2 * self._relaxation)
        return point, [stats]


def _validate(
    theta: float, step_size: float | None, accept: float | None, iterations: int | None
) -> None:
    if not 0 <= theta <= 1:
        raise ValueError(f"theta must lie between 0 and 1, not {theta}.")
    if step_size is not None and not 0 < step_size < np.inf:
        raise ValueError(f"step_size is a time step, and must be positive, not {step_size}.")
    check_tuning(accept, iterations)
