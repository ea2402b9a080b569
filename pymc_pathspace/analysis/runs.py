"""The runs of a study: sampled here or on an executor, and saved as they finish."""

import os
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing
from functools import cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr
from rich.progress import track

from pymc_pathspace.analysis.archive import Archive, Stamp
from pymc_pathspace.analysis.fingerprint import digest, model_digest, model_probe
from pymc_pathspace.diagnostics import warn
from pymc_pathspace.grid import Grid
from pymc_pathspace.sampling import sample

Build = Callable[[Grid], pm.Model]
Folder = str | os.PathLike[str] | None
Outcome = xr.DataTree | Exception

# These change how the work is shared out and shown, and not the draws.
_INCIDENTAL = {"cores", "blas_cores", "mp_ctx", "quiet", "progressbar_theme"}
# PyTensor does not compile safely in several threads, which an executor may well use.
_ONE_AT_A_TIME = threading.Lock()


class Run(NamedTuple):
    """One call of the sampler.

    Attributes
    ----------
    name : str
        Names the run in messages, and its file.
    grid : Grid
        The grid to build the model on.
    settings : mapping
        The keywords of ``ps.sample``, but ``step`` is a function that makes the step.
    stream : tuple of int
        Picks the run's own random stream from the study's seed.
    warm_up : bool
        Whether to sample briefly first, so that compiling stays out of the sampling time.
    """

    name: str
    grid: Grid
    settings: Mapping[str, Any]
    stream: tuple[int, ...]
    warm_up: bool = False


def nested_grids(grid: Grid, levels: int) -> list[Grid]:
    """Return `grid` and its refinements, each with half the cell width of the last."""
    if not isinstance(levels, Integral) or levels < 1:
        raise ValueError(f"levels must be a positive integer, not {levels!r}.")
    return [grid.refine(2**level) if level else grid for level in range(levels)]


def run_all(
    build: Build,
    runs: Sequence[Run],
    executor: Executor | None,
    folder: Folder,
    random_seed: int | np.random.Generator | None,
    progressbar: bool,
) -> list[Outcome]:
    """Return each run's result, or the exception that ended it. Raise if every run failed."""
    _validate(runs, executor)
    if isinstance(random_seed, np.random.Generator):
        random_seed = int(random_seed.integers(2**63))
    outcomes: dict[str, Outcome] = {}
    archive = None if folder is None else Archive(folder)
    stamps = {} if archive is None else _stamps(build, runs, random_seed, outcomes)
    for name, stamp in stamps.items():
        if archive and (saved := archive.load(name, stamp)) is not None:
            outcomes[name] = saved

    entropy = np.random.SeedSequence(random_seed).entropy
    jobs = {
        run.name: partial(_sample, build, run, entropy, remote=executor is not None)
        for run in runs
        if run.name not in outcomes
    }
    with closing(_finished(jobs, executor)) as finished:
        hidden = not (progressbar and jobs)
        for name, outcome in track(finished, "Sampling", len(jobs), disable=hidden):
            outcomes[name] = outcome
            if archive and isinstance(outcome, xr.DataTree):
                archive.save(name, stamps[name], outcome)

    failures = {name: error for name, error in outcomes.items() if isinstance(error, Exception)}
    if len(failures) == len(runs):
        raise failures[runs[0].name]
    if failures:
        warn("Some runs failed and are left out", [f"{k}: {e!r}" for k, e in failures.items()])
    return [outcomes[run.name] for run in runs]


def _validate(runs: Sequence[Run], executor: Executor | None) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
    for run in runs:
        step = run.settings.get("step")
        if step is not None and not callable(step):
            raise TypeError(
                "A step belongs to one model, and a study builds several. Pass its class, as in "
                "ps.PCN, or a function, as in lambda: ps.PCN(reference='prior')."
            )


def _stamps(
    build: Build, runs: Sequence[Run], random_seed: int | None, failures: dict[str, Outcome]
) -> dict[str, Stamp]:
    """Stamp each run, and enter those whose model cannot be built in `failures`."""

    @cache
    def identify(grid: Grid) -> tuple[str, np.ndarray]:
        model = _model(build, grid)
        return model_digest(model), model_probe(model)

    stamps = {}
    seed = None if random_seed is None else str(random_seed)
    for run in runs:
        try:
            graph, probe = identify(run.grid)
        except Exception as error:
            failures[run.name] = error
            continue
        settings = {key: value for key, value in run.settings.items() if key not in _INCIDENTAL}
        chosen = [settings, seed, run.stream]
        stamps[run.name] = Stamp(graph, digest(chosen), probe, digest(chosen, depth=0))
    return stamps


def _finished(
    jobs: Mapping[str, Callable[[], xr.DataTree]], executor: Executor | None
) -> Generator[tuple[str, Outcome]]:
    """Yield each job's outcome as soon as it is known."""
    if executor is None:
        for name, job in jobs.items():
            yield name, _attempt(job)
        return
    # Pickled here, because the standard library's pools cannot send a lambda or a closure.
    futures = {executor.submit(_call, cloudpickle.dumps(job)): name for name, job in jobs.items()}
    try:
        for future in as_completed(futures):
            yield futures[future], _attempt(future.result)
    finally:
        for future in futures:
            future.cancel()


def _attempt(job: Callable[[], xr.DataTree]) -> Outcome:
    try:
        return job()
    except Exception as error:
        return error


def _call(pickled_job: bytes) -> xr.DataTree:
    with _ONE_AT_A_TIME:
        return cloudpickle.loads(pickled_job)()


def _model(build: Build, grid: Grid) -> pm.Model:
    model = build(grid)
    if not hasattr(model, "free_RVs"):
        raise TypeError(f"build(grid) must return the PyMC model, not {type(model).__name__}.")
    return model


def _sample(build: Build, run: Run, entropy: Any, remote: bool) -> xr.DataTree:
    # PyMC's default number of chains depends on the machine, which a study must not.
    settings = {"chains": 4, "quiet": True, **run.settings}
    settings |= {"progressbar": False, "compute_convergence_checks": False}
    if remote:
        # A worker's process may not start others, and the executor fills the cores already.
        settings.setdefault("cores", 1)
    seed = int(np.random.SeedSequence(entropy, spawn_key=run.stream).generate_state(1)[0])
    sampler: Callable[..., Any] = pm.sample if "nuts_sampler" in settings else sample
    with _model(build, run.grid):
        if settings.get("step") is not None:
            settings["step"] = settings["step"]()
            if run.warm_up:
                sampler(**settings | {"draws": 1, "tune": 20, "chains": 1}, random_seed=seed)
        idata = sampler(**settings, random_seed=seed)
    # PyMC answers Ctrl-C with the draws so far, which must not pass for a finished run.
    sizes = idata["posterior"].sizes
    if sizes["draw"] < settings.get("draws", 1000) or sizes["chain"] < settings["chains"]:
        raise KeyboardInterrupt
    idata.attrs["uncounted_evaluations"] = _uncounted_evaluations(settings.get("step"))
    return idata


def _uncounted_evaluations(step: Any) -> float:
    """Return the evaluations in each draw that ``n_steps`` leaves out; NaN if unknown."""
    parts = step if isinstance(step, list | tuple) else getattr(step, "methods", None)
    if parts is not None:
        return sum(map(_uncounted_evaluations, parts))
    if isinstance(step, pm.Metropolis):
        return len(step.enum_dims) if step.elemwise_update else 1
    counts = step is None or {"n_steps", "tree_size"} & set(step.stats_dtypes_shapes)
    return 0 if counts else np.nan
