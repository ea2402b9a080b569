"""`pm.sample` with our step, a lean trace and checks that suit paths."""

import logging
import multiprocessing
import os
import time
from collections.abc import Sequence
from typing import Any

import pymc as pm
from pymc.pytensorf import resolve_backend_compile_kwargs
from pytensor.tensor import TensorVariable

from pymc_pathspace.diagnostics import report
from pymc_pathspace.processes.omitted import mark_omitted, with_sources
from pymc_pathspace.sampling.base import PathStep
from pymc_pathspace.sampling.direct import Run
from pymc_pathspace.sampling.result import Draws, allocate, assemble, check_size
from pymc_pathspace.sampling.steps import PathHMC
from pymc_pathspace.sampling.trace import LeanTrace, Recorder

_log = logging.getLogger("pymc")
#: The keywords of `pm.sample` that a direct run honours. Any other is left to PyMC's loop.
_DIRECT = {
    *("tune", "cores", "random_seed", "initvals", "idata_kwargs", "backend", "compile_kwargs"),
    *("progressbar", "progressbar_theme", "quiet", "mp_ctx", "target_accept"),
}


def recorded_variables(model: Any, var_names: Sequence[str] | None) -> list[Any]:
    """The variables that a result holds. A path brings all that its forecasts need."""
    known = {variable.name: variable for variable in model.unobserved_RVs}
    if unknown := [name for name in var_names or () if name not in known]:
        raise KeyError(f"var_names has {unknown}, but the model's variables are {list(known)}.")
    wanted = set(known) if var_names is None else with_sources(model, var_names)
    mark_omitted(model, wanted)
    return [variable for name, variable in known.items() if name in wanted]


def _can_fork(context: Any) -> bool:
    if context is None or isinstance(context, str):
        context = multiprocessing.get_context(context)
    return context.get_start_method() == "fork"


def _directly(step: PathStep, room: Draws, cores: int, options: dict[str, Any]) -> Any:
    """The result of a direct run, or None if the variables to keep need Python."""
    tune = step.default_tune_steps if options.get("tune") is None else options["tune"]
    if tune < 0:
        raise ValueError(f"tune must not be negative, as {tune} is.")
    run = Run(step, room, tune, cores, options.get("random_seed"), options.get("initvals"))
    if run.recorder.function.needs_python:
        return None
    quiet, begun = options.get("quiet", False), time.time()
    if not quiet:
        names = ", ".join(variable.name for variable in step.model.free_RVs)
        _log.info(f"{type(step).__name__}: [{names}], {run.chains} chains, {cores} at a time")
    bar = not quiet and options.get("progressbar", True)
    run.complete(progressbar=bar, progressbar_theme=options.get("progressbar_theme"))
    attrs = {"sampling_time": time.time() - begun, "tuning_steps": tune}
    return assemble(step.model, *run.kept(), attrs, options.get("idata_kwargs") or {})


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
        The draws that each chain keeps. By default 300 more are spent on tuning.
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
    cores = kwargs.get("cores") or min(4, (os.cpu_count() or 2) // 2)  # PyMC's defaults
    chains = max(2, cores) if chains is None else chains
    cores = min(cores, chains)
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
    if kwargs.get("trace") is None:
        check_size([x for x in variables if isinstance(x, TensorVariable)], chains, draws)
    direct = lean and set(kwargs) <= _DIRECT and (cores <= 1 or _can_fork(kwargs.get("mp_ctx")))
    room = allocate(variables, chains, draws, shared=direct and cores > 1) if lean else None
    options = resolve_backend_compile_kwargs(kwargs.get("backend"), kwargs.get("compile_kwargs"))
    if step is not None and "target_accept" in kwargs:
        raise ValueError("with step=, give target_accept to the step: PathHMC(target_accept=...).")
    if step is None and model.continuous_value_vars and kwargs.get("nuts_sampler") is None:
        accept = kwargs.pop("target_accept", None)
        step = PathHMC(model=model, target_accept=accept, compile_kwargs=options)
    result = None
    whole = isinstance(step, PathStep) and step.model is model and step.vars == model.value_vars
    if room and direct and whole:
        result = _directly(step, room, cores, kwargs)
    if result is None:
        if room:
            recorder = Recorder(model, variables, options.get("mode"))
            kwargs["trace"] = LeanTrace(model, room, recorder)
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
