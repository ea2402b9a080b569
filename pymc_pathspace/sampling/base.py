"""A chain as a PyMC step method."""

import logging
from dataclasses import field
from typing import Any, ClassVar, Literal

import numpy as np
from pymc import modelcontext
from pymc.blocking import PointType, StatsType
from pymc.exceptions import SamplingError
from pymc.stats.convergence import SamplerWarning, WarningType
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator
from rich.progress import TextColumn
from rich.table import Column

from pymc_pathspace.graph.discrete import DiscretePrior
from pymc_pathspace.graph.native import raise_interrupt
from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.graph.priors import Priors
from pymc_pathspace.numerics.chain import Chain, NoStartError
from pymc_pathspace.numerics.method import Method
from pymc_pathspace.numerics.moves import Outcome
from pymc_pathspace.numerics.progress import Progress
from pymc_pathspace.numerics.starting import Common
from pymc_pathspace.numerics.switching import Switcher
from pymc_pathspace.numerics.target import LOG_DENSITY, LOG_LIKELIHOOD
from pymc_pathspace.sampling.variables import explain_start, value_variables

_log = logging.getLogger("pymc")


@dataclass_state
class PathStepState(StepMethodState):
    """What PyMC stores in order to continue a chain."""

    tune: bool
    tuning_draws: int
    progress: Progress | None = field(default=None)


class PathStep(BlockedStep):
    """What `PCN`, `SPDELangevin` and `PathHMC` share.

    Parameters
    ----------
    vars : list of variables, optional
        What to move, as the model shows it. A path brings its own start, hidden states and
        forcing. By default, every continuous variable.
    reference : {"fitted", "prior"}
        The Gaussian that proposals preserve. "fitted" approximates the posterior and is learnt
        in tuning. "prior" gives the textbook algorithm.
    step_size : float, optional
        The angle of a step, up to pi / 2. By default it is tuned.
    target_accept : float, optional
        The acceptance rate that tuning aims for.
    iterations : int, optional
        Transitions for each stored draw. By default, enough to make draws nearly independent.
    model : Model, optional
        By default, the one on the context stack.
    """

    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "acceptance_rate": (np.float64, []),
        "step_size": (np.float64, []),
        "lp": (np.float64, []),
        "log_likelihood_total": (np.float64, []),
        "n_steps": (np.int64, []),
        "n_nonfinite": (np.int64, []),
        "n_modes": (np.int64, []),
        "diverging": (bool, []),
        "warning": (SamplerWarning, None),
    }
    default_tune_steps = 100
    _state_class = PathStepState
    _method: ClassVar[Method]

    def __new__(cls, vars: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Give PyMC the value variables, since it would refuse None."""
        model = modelcontext(kwargs.get("model"))
        return super().__new__(cls, value_variables(vars, model), *args, **kwargs)

    def __init__(
        self,
        vars: Any = None,
        reference: Literal["fitted", "prior"] = "fitted",
        *,
        step_size: float | None = None,
        target_accept: float | None = None,
        iterations: int | None = None,
        model: Any = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        self.method = _chosen(self._method, reference, step_size, target_accept, iterations)
        self.model = modelcontext(model)
        self.vars = value_variables(vars, self.model)
        self.rng = get_random_generator(rng)
        self.tune, self.tuning_draws = True, self.default_tune_steps
        self.mode = (compile_kwargs or {}).get("mode")
        self._forget_chain()
        self._build(initial_point or self.model.initial_point(0))

    def _build(self, point: PointType) -> None:
        self.posterior = Posterior(self.model, self.vars, point, self.mode)
        if not self.posterior.layout.differentiable:
            if self.method.kicks:
                raise ValueError(
                    f"{type(self).__name__} needs the gradient of the model, and part of this one "
                    "has none. Use ps.PCN(), which does not."
                )
            self.default_tune_steps = 1000
            _log.info("The model has no gradient, so PCN keeps the prior as the paths' reference.")
        elif self.posterior.fixed:
            self.default_tune_steps = 300
        elif not self.posterior.layout.parameters:
            states = [stack.feedback.recursion.states for stack in self.posterior.layout.stacks]
            quick = states == [1] and self.method.gliding and self.method.kicks
            self.default_tune_steps = 50 if quick else 150
        self.priors = Priors(self.model, self.posterior)
        names = self.posterior.switches if self.posterior.layout.differentiable else []
        self._discrete = [DiscretePrior(self.model, name, point, self.mode) for name in names]
        self.posterior.compile()

    def _forget_chain(self) -> None:
        self.chain: Chain | None = None
        self._stored: Progress | None = None
        self._advised: set[str] = set()
        self._returned: list[bytes] = []
        self._viewed: Any = None
        self._switcher: Switcher | None = None

    def __getstate__(self) -> dict[str, Any]:
        bound = dict.fromkeys(["chain", "_viewed", "_switcher"])
        return vars(self) | bound | {"_stored": self.progress}

    @property
    def progress(self) -> Progress | None:
        """What the present chain has learnt, once it has started."""
        return self.chain.progress if self.chain else self._stored

    @progress.setter
    def progress(self, progress: Progress | None) -> None:
        self.chain, self._stored = None, progress

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain. PyMC reuses one step for all chains when it has one core."""
        super().setup_chain(rng, tune, draws)
        self.tune, self.tuning_draws = tune > 0, tune
        self._forget_chain()

    def follow_data(self, point: PointType) -> None:
        """Compile again if `pm.set_data` has changed what the compiled model holds fixed."""
        if not self.posterior.suits(point):
            self._build(point)

    def start(self, point: PointType, common: Common | None = None) -> Chain:
        """Begin a chain from a point, as `Chain.start` does, or continue a stored one."""
        chain = self.chain = self._started(point, common or Common.of_siblings(self.rng))
        switches = [prior.switch(self.posterior, chain.target) for prior in self._discrete]
        self._switcher = Switcher(chain, switches) if switches else None
        return chain

    def _started(self, point: PointType, common: Common) -> Chain:
        self.follow_data(point)
        posterior, target = self.posterior, self.posterior.target(point)
        if self._stored is not None:
            chain = Chain(target, self.priors.for_chain(target, point), self.method, self.rng)
            chain.restore(self._stored)
            return chain
        # The chain gets a generator of its own, of the fastest kind.
        self.rng = np.random.Generator(np.random.SFC64(self.rng.integers(2**63, size=4)))
        chain = Chain(target, self.priors.for_chain(target, point), self.method, self.rng)
        position = posterior.position(point)
        try:
            if not np.isfinite(position).all():
                raise NoStartError
            chain.start(self.priors.chosen(position), common)
        except NoStartError:
            raise_interrupt()
            raise SamplingError(explain_start(self.model, point)) from posterior.function.error
        return chain

    def _follow(self, chain: Chain, point: PointType) -> bool:
        """Take over whatever another step changed. False if the point has no density."""
        fixed = chain.target.fixed
        if self._returned == as_bytes(point):
            return True
        self._returned = []
        for name, value in fixed.items():
            value[...] = point[name]
        return chain.jump(self.posterior.position(point))

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        """Make one stored draw."""
        chain = self.chain
        if chain is None:
            restored = self._stored is not None
            chain = self.start(point)
            # A new chain has moved to its own start. A restored one should be at this point.
            self._returned = as_bytes(self._moved(chain, point) if restored else point)
        if not self._follow(chain, point):
            return point, [self._stats(chain, Outcome(0.0, 1, 0, 1))]
        if self._switcher:
            self._switcher.suit()
        outcome = chain.warm_up(self.tuning_draws) if self.tune else chain.draw()
        if self._switcher:
            self._switcher.advance(self.tune)
            point = point | {x.name: chain.target.fixed[x.name].copy() for x in self._discrete}
        raise_interrupt()
        point = self._moved(chain, point)
        self._returned = as_bytes(point)
        return point, [self._stats(chain, outcome)]

    def _moved(self, chain: Chain, point: PointType) -> PointType:
        """The point, with this step's variables where the chain has them."""
        if chain.snapshot is not self._viewed:
            self._viewed = chain.snapshot
            self._views = self.posterior.values(chain.target, chain.snapshot)
        return point | {k: x.astype(point[k].dtype, order="C") for k, x in self._views.items()}

    def stats(self, log: Any, angle: Any, modes: Any) -> dict[str, Any]:
        """The statistics of one draw or of many, from the fields of the kernel's log."""
        acceptance, evaluations, divergences, nonfinite, *_, density, likelihood = log
        return {
            "acceptance_rate": acceptance,
            "step_size": angle,
            "lp": density,
            "log_likelihood_total": likelihood,
            "n_steps": evaluations,
            "n_nonfinite": nonfinite,
            "n_modes": modes,
            "diverging": divergences > 0,
        }

    def _stats(self, chain: Chain, outcome: Outcome) -> dict[str, Any]:
        log = *outcome, chain.snapshot[LOG_DENSITY], chain.snapshot[LOG_LIKELIHOOD]
        stats = self.stats(log, chain.angle, chain.progress.modes) | {"warning": None}
        for topic, message in ({} if self.tune else self.advice(outcome.nonfinite > 0)).items():
            if topic not in self._advised:
                self._advised.add(topic)
                return stats | {"warning": SamplerWarning(WarningType.BAD_PARAMS, message, "warn")}
        return stats

    def advice(self, failed: bool) -> dict[str, str]:
        """What only the step can know, by topic. A proposal `failed` if it had no density."""
        messages, modes = {}, self.progress.modes if self.progress else 1
        if modes > 1:
            messages["modes"] = (
                f"The posterior has at least {modes} modes with appreciable mass, and a chain "
                "stays in one. Use ps.sample_tempered to weigh them."
            )
        if failed and (error := self.posterior.function.error):
            messages["error"] = f"The model raised {error!r}. Such proposals are rejected."
        return messages

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[Any], dict[str, list[float]]]:
        shown = {"path_acceptance": "Accept", "path_angle": "Angle", "path_steps": "Evals"}
        columns = [
            TextColumn(f"{{task.fields[{name}]:.3g}}", table_column=Column(title, ratio=1))
            for name, title in shown.items()
        ]
        return columns, {name: [0.0] * n_chains for name in shown}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Any]:
        def update(stats: dict[str, Any]) -> dict[str, Any]:
            return {
                "path_acceptance": stats["acceptance_rate"],
                "path_angle": stats["step_size"],
                "path_steps": stats["n_steps"],
            }

        return (update,)


def as_bytes(point: PointType) -> list[bytes]:
    """A copy of a point's values that is quick to compare."""
    return [value.tobytes() for value in point.values()]


def check_tuning(accept: float | None, iterations: int | None) -> None:
    """Refuse an acceptance rate or a number of iterations that cannot be meant."""
    if accept is not None and not 0 < accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, not {accept}.")
    if iterations is not None and not (iterations >= 1 and iterations == int(iterations)):
        raise ValueError(f"iterations must be a positive whole number, not {iterations}.")


def _chosen(
    method: Method,
    reference: str,
    angle: float | None,
    accept: float | None,
    iterations: int | None,
) -> Method:
    if reference not in ("fitted", "prior"):
        raise ValueError(f"reference must be 'fitted' or 'prior', not {reference!r}.")
    if angle is not None and not 0 < angle <= np.pi / 2:
        raise ValueError(f"step_size is an angle above 0 and up to pi / 2, not {angle}.")
    check_tuning(accept, iterations)
    fitted, tuned = reference == "fitted", angle is None and accept is None
    return method._replace(
        fitted=fitted,
        acceptance=accept or method.acceptance,
        gliding=method.gliding and fitted and (tuned or not method.kicks),
        angle=angle and float(angle),
        iterations=iterations and int(iterations),
    )
