"""`pm.sample` with our step, a lean trace and checks that suit paths."""

import os
from collections.abc import Sequence
from typing import Any

import pymc as pm
from pymc.pytensorf import resolve_backend_compile_kwargs
from pytensor.tensor import TensorVariable

from pymc_pathspace.diagnostics import report
from pymc_pathspace.processes.omitted import mark_omitted, with_sources
from pymc_pathspace.sampling.steps import PathHMC
from pymc_pathspace.sampling.trace import LeanTrace, Recorder, allocate


def recorded_variables(model: Any, var_names: Sequence[str] | None) -> list[Any]:
    """The variables that a result holds. A path brings all that its forecasts need."""
    known = {variable.name: variable for variable in model.unobserved_RVs}
    if unknown := [name for name in var_names or () if name not in known]:
        raise KeyError(f"var_names has {unknown}, but the model's variables are {list(known)}.")
    wanted = set(known) if var_names is None else with_sources(model, var_names)
    mark_omitted(model, wanted)
    return [variable for name, variable in known.items() if name in wanted]


def default_chains(cores: int | None) -> int:
    """As many chains as PyMC would run."""
    return max(2, cores or min(4, (os.cpu_count() or 2) // 2))


def sample(
    draws: int = 1000,
    *,
    step: Any = None,
    chains: int | None = None,
    var_names: Sequence[str] | None = None,
    compute_convergence_checks: bool = True,
    model: Any = None,
    **kwargs: Any,
) -> Any:
    """Sample a model with `PathHMC`, and check the result path by path.

    This is ``pm.sample(step=PathHMC())``, with the same keywords, draws and result. It holds
    neither the warm-up draws nor the paths' noise in memory, unless ``discard_tuned_samples=False``
    or ``idata_kwargs={"include_transformed": True}`` asks for them. It ends with at most one
    `PathSamplingWarning`, in place of PyMC's checks of every node.

    Parameters
    ----------
    draws : int, default 1000
        The draws that each chain keeps. By default 300 more are spent on tuning.
    step : step method or list of them, optional
        By default `PathHMC` takes every continuous variable, and PyMC assigns the rest.
    var_names : list of str, optional
        The variables to keep; a path's hidden states are kept with it. For a long path, keep a
        Deterministic of the times that you need.
    **kwargs
        Passed to `pymc.sample`. `target_accept` goes to the default step.

    Returns
    -------
    xarray.DataTree
    """
    model = pm.modelcontext(model)
    chains = default_chains(kwargs.get("cores")) if chains is None else chains
    variables = recorded_variables(model, var_names)
    idata_kwargs = kwargs.get("idata_kwargs") or {}
    external = kwargs.get("nuts_sampler") not in (None, "pymc")
    lean = (
        draws > 0
        and not external
        and kwargs.get("trace") is None
        and kwargs.get("discard_tuned_samples", True)
        and kwargs.get("return_inferencedata", True)
        and set(idata_kwargs) <= {"coords", "dims"}
        and all(isinstance(variable, TensorVariable) for variable in variables)
    )
    room = allocate(variables, chains, draws) if lean else None
    options = resolve_backend_compile_kwargs(kwargs.get("backend"), kwargs.get("compile_kwargs"))
    if step is not None and "target_accept" in kwargs:
        raise ValueError("with step=, give target_accept to the step: PathHMC(target_accept=...).")
    if step is None and model.continuous_value_vars and kwargs.get("nuts_sampler") is None:
        accept = kwargs.pop("target_accept", None)
        step = PathHMC(model=model, target_accept=accept, compile_kwargs=options)
    if room:
        kwargs["trace"] = LeanTrace(model, room, Recorder(model, variables, options.get("mode")))
    result = pm.sample(
        draws,
        step=step,
        chains=chains,
        var_names=None if var_names is None else [variable.name for variable in variables],
        compute_convergence_checks=False,
        model=model,
        **kwargs,
    )
    if room:
        kwargs["trace"].fill(result, idata_kwargs)
    if compute_convergence_checks and draws > 0 and kwargs.get("return_inferencedata", True):
        report(result)
    return result
