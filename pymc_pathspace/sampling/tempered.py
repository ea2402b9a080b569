"""Sample a posterior with several modes."""

from typing import Any, ClassVar

import numpy as np
from pymc import modelcontext
from pymc.blocking import PointType, StatsType
from pymc.exceptions import SamplingError
from pymc.stats.convergence import SamplerWarning, WarningType
from pymc.step_methods.compound import BlockedStep

from pymc_pathspace.graph.native import raise_interrupt
from pymc_pathspace.numerics.chain import NoStartError
from pymc_pathspace.numerics.target import LOG_DENSITY, LOG_LIKELIHOOD
from pymc_pathspace.numerics.tempering.ladder import Ladder, Limits, Sweep
from pymc_pathspace.sampling.base import PathStep
from pymc_pathspace.sampling.sample import default_step, sample
from pymc_pathspace.sampling.variables import explain_start


class Tempered(BlockedStep):
    """A step method that holds a whole `Ladder`, made of the kernel of a `PathStep`."""

    name = "tempered"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = PathStep.stats_dtypes_shapes | {  # type: ignore[misc]
        "swap_rate": (np.float64, []),
        "n_rungs": (np.int64, []),
        "n_jumps": (np.int64, []),
        "n_round_trips": (np.int64, []),
    }
    _progressbar_config = staticmethod(PathStep._progressbar_config)
    _make_progressbar_update_functions = staticmethod(PathStep._make_progressbar_update_functions)

    def __init__(self, vars: Any, *, inner: PathStep, limits: Limits, model: Any) -> None:
        self.vars, self.inner, self.limits, self.model = vars, inner, limits, model
        self.default_tune_steps = max(inner.default_tune_steps, 300)
        self.setup_chain(inner.rng, self.default_tune_steps, 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ladder": None}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain. PyMC reuses one step for all chains when it has one core."""
        super().setup_chain(rng, tune, draws)
        self.tune, self._tuning_draws, self._draws_left = tune > 0, tune, draws
        self.ladder: Ladder | None = None
        self._round_trips = 0

    def _start(self, point: PointType) -> Ladder:
        posterior, priors = self.inner.posterior, self.inner.priors
        target, position = posterior.target(point), posterior.position(point)
        prior = priors.for_chain(target, point)
        ladder = Ladder(target, prior, self.inner.method, self.limits, self.rng)
        try:
            ladder.start(priors.chosen(position), self._tuning_draws)
        except NoStartError:
            raise_interrupt()
            raise SamplingError(explain_start(self.model, point)) from posterior.function.error
        return ladder

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        """Make one stored draw."""
        ladder = self.ladder = self.ladder or self._start(point)
        sweep = ladder.tune() if self.tune else ladder.draw()
        raise_interrupt()
        values = self.inner.posterior.values(ladder.target, ladder.snapshot)
        moved = {name: value.astype(point[name].dtype, order="C") for name, value in values.items()}
        cold = ladder.rungs[0]
        log = *sweep.outcome, ladder.snapshot[LOG_DENSITY], ladder.snapshot[LOG_LIKELIHOOD]
        stats = self.inner.stats(log, cold.chains[0].angle, len(cold.chains)) | {
            "warning": None if self.tune else self._advice(ladder, sweep),
            "swap_rate": sweep.swap_rate,
            "n_rungs": len(ladder.rungs),
            "n_jumps": sweep.jumps,
            "n_round_trips": sweep.round_trips,
        }
        return point | moved, [stats]

    def _advice(self, ladder: Ladder, sweep: Sweep) -> SamplerWarning | None:
        """After the last draw, say if the ladder gave no protection against missing a mode."""
        self._round_trips += sweep.round_trips
        self._draws_left -= 1
        if self._draws_left or (ladder.complete and self._round_trips):
            return None
        rungs = ladder.rungs
        fault = "No state came down from the hottest rung: raise draws."
        if not ladder.complete:
            fault = (
                f"The ladder ends short of the prior, at the power {rungs[-1].power:.2g} after "
                f"{len(rungs)} rungs: raise max_rungs, and use proper priors."
            )
        message = f"{fault} Modes beyond the {len(rungs[0].chains)} found in tuning may be missing."
        return SamplerWarning(WarningType.BAD_PARAMS, message, "warn")


def sample_tempered(
    draws: int = 1000,
    *,
    step: PathStep | None = None,
    max_rungs: int = 40,
    max_modes: int = 12,
    model: Any = None,
    **kwargs: Any,
) -> Any:
    """Sample a posterior with several modes, so that every chain gives each mode its weight.

    Each chain runs parallel tempering on a ladder that it builds for itself, from the posterior
    to near the prior. The likelihood and the Potentials are tempered; priors and pins are not.
    Each mode that is found in tuning gets its own reference, and the chain also jumps between
    those directly. A draw costs about as much as one of `sample` for each rung.

    Parameters
    ----------
    draws : int, default 1000
        The draws that each chain keeps.
    step : PathHMC, SPDELangevin or PCN, optional
        The kernel on every rung, by default `PathHMC`. It must move all the free variables.
    max_rungs : int, default 40
        The most temperatures. With 1 there are only jumps, between the modes that a search finds.
    max_modes : int, default 12
        The most modes that get a reference. Any others are reached through the ladder alone.
    **kwargs
        Passed to `sample`.

    Returns
    -------
    xarray.DataTree
        As from `sample`. ``n_steps`` counts the evaluations on all rungs. The further statistics
        are ``n_rungs``, ``n_modes``, ``swap_rate``, ``n_jumps`` (accepted jumps between modes) and
        ``n_round_trips`` (states that arrived from the hottest rung).
    """
    model = modelcontext(model)
    for name, limit in (("max_rungs", max_rungs), ("max_modes", max_modes)):
        if not (limit >= 1 and limit == int(limit)):
            raise ValueError(f"{name} must be a positive whole number, not {limit}.")
    if discrete := [value.name for value in model.discrete_value_vars]:
        raise ValueError(
            f"sample_tempered cannot move the discrete variables {discrete}. Sum them out, for "
            "example with pm.Mixture."
        )
    if kwargs.get("nuts_sampler") is not None:
        raise ValueError("sample_tempered runs its own kernels. Leave out nuts_sampler.")
    if step is None:
        step = default_step(model, kwargs)
    if not isinstance(step, PathStep) or set(step.vars) != set(model.value_vars):
        raise ValueError(
            "step must be one PathHMC, SPDELangevin or PCN that moves every variable, such as "
            "ps.PCN(), because the rungs exchange whole states."
        )
    limits = Limits(int(max_rungs), int(max_modes))
    tempered = Tempered(step.vars, inner=step, limits=limits, model=model)
    return sample(draws, step=tempered, model=model, **kwargs)
