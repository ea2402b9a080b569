"""`pm.sample` with our step, a lean trace and checks that suit paths."""

import os
import sys
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import pymc as pm
from pymc.pytensorf import resolve_backend_compile_kwargs
from pytensor.tensor import TensorVariable

from pymc_pathspace.diagnostics import report
from pymc_pathspace.processes.omitted import mark_omitted, with_sources
from pymc_pathspace.sampling.base import PathStep
from pymc_pathspace.sampling.direct import sample_directly
from pymc_pathspace.sampling.result import allocate, check_size
from pymc_pathspace.sampling.steps import PathHMC
from pymc_pathspace.sampling.trace import LeanTrace, Recorder


def recorded_variables(model: Any, var_names: Sequence[str] | None) -> list[Any]:
    """The variables that a result holds. A path brings all that its forecasts need."""
    known = {variable.name: variable for variable in model.unobserved_RVs}
    if isinstance(var_names, str):
        var_names = [var_names]
    if var_names is not None and not len(var_names):
        raise ValueError("var_names is empty, so nothing would be kept. None keeps everything.")
    if unknown := [name for name in var_names or () if name not in known]:
        raise KeyError(f"var_names has {unknown}, but the model's variables are {list(known)}.")
    wanted = set(known) if var_names is None else with_sources(model, var_names)
    mark_omitted(model, wanted)
    return [variable for name, variable in known.items() if name in wanted]


def _check_counts(**counts: tuple[Any, int]) -> None:
    for name, (count, least) in counts.items():
        if count is not None and not (isinstance(count, Integral) and int(count) >= least):
            raise ValueError(f"{name} must be a whole number, {least} or more, not {count!r}.")


def _is_lean(variables: list[Any], options: dict[str, Any]) -> bool:
    """Whether the result holds nothing but the draws of these variables, and can be ours."""
    return (
        options.get("nuts_sampler") in (None, "pymc")
        and options.get("trace") is None
        and options.get("discard_tuned_samples", True)
        and options.get("return_inferencedata", True)
        and set(options.get("idata_kwargs") or {}) <= {"coords", "dims"}
        and all(isinstance(variable, TensorVariable) for variable in variables)
    )


def compile_options(options: dict[str, Any]) -> dict[str, Any]:
    """What the keywords of `pm.sample` say about compiling."""
    return resolve_backend_compile_kwargs(options.get("backend"), options.get("compile_kwargs"))


def default_step(model: Any, options: dict[str, Any]) -> PathHMC:
    """The step for a call that names none. It takes `target_accept` out of the keywords."""
    accept = options.pop("target_accept", None)
    return PathHMC(model=model, target_accept=accept, compile_kwargs=compile_options(options))


def _start_method() -> str | None:
    """Forked chains start at once, with the compiled model. Only Linux without JAX forks safely."""
    return "fork" if sys.platform == "linux" and "jax" not in sys.modules else None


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

    This is ``pm.sample(step=PathHMC())``, with the same keywords and result, and to round-off the
    same draws. It holds neither the warm-up draws nor the paths' noise in memory, unless
    ``discard_tuned_samples=False`` or ``idata_kwargs={"include_transformed": True}`` asks for them.
    It ends with at most one `PathSamplingWarning`, in place of PyMC's checks of every node.

    Parameters
    ----------
    draws : int, default 1000
        The draws that each chain keeps. By default about 100 more are spent on tuning.
    step : step method or list of them, optional
        By default `PathHMC` takes every continuous variable, and PyMC assigns the rest.
    var_names : list of str, optional
        The variables to keep; a path brings its hidden states, parameters and drivers. For a long
        path, keep a Deterministic of the times that you need.
    **kwargs
        Passed to `pymc.sample`. `target_accept` goes to the default step.

    Returns
    -------
    xarray.DataTree
    """
    model = pm.modelcontext(model)
    _check_counts(draws=(draws, 0), chains=(chains, 1), tune=(kwargs.get("tune"), 0))
    cores = kwargs.get("cores") or min(4, (os.cpu_count() or 2) // 2)  # PyMC's defaults
    chains = max(2, cores) if chains is None else chains
    variables = recorded_variables(model, var_names)
    if kwargs.get("trace") is None:
        check_size([x for x in variables if isinstance(x, TensorVariable)], chains, draws)
    if step is not None and "target_accept" in kwargs:
        raise ValueError("with step=, give target_accept to the step: PathHMC(target_accept=...).")
    if step is None and model.continuous_value_vars and kwargs.get("nuts_sampler") is None:
        step = default_step(model, kwargs)
    lean, result = draws > 0 and _is_lean(variables, kwargs), None
    if lean and isinstance(step, PathStep) and step.model is model:
        result = sample_directly(step, variables, draws, chains, min(cores, chains), kwargs)
    if result is None:
        if lean:
            recorder = Recorder(model, variables, compile_options(kwargs).get("mode"))
            kwargs["trace"] = LeanTrace(model, allocate(variables, chains, draws), recorder)
        kwargs.setdefault("mp_ctx", _start_method())
        result = pm.sample(
            draws,
            step=step,
            chains=chains,
            var_names=None if var_names is None else [variable.name for variable in variables],
            compute_convergence_checks=False,
            model=model,
            **kwargs,
        )
        if lean:
            kwargs["trace"].fill(result, kwargs.get("idata_kwargs") or {})
    if compute_convergence_checks and draws > 0 and kwargs.get("return_inferencedata", True):
        report(result)
    return result
