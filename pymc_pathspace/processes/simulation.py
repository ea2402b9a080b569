"""The field u(tau, t) of an SPDE, integrated in algorithmic time without a Metropolis test."""

from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from pytensor.tensor import TensorVariable

from pymc_pathspace.numerics.memory import require_memory
from pymc_pathspace.processes.field import PathEnergy, PathField


def simulate(
    model: Any,
    path: TensorVariable,
    duration: float,
    time_step: float,
    frames: int,
    initial: Any,
    theta: float,
    random_seed: int | np.random.Generator | None,
) -> xr.DataArray:
    """Integrate the equation of a model's only path. See `StationarySPDE.simulate`."""
    _validate(duration, time_step, frames, theta)
    # The allowance stops round-off in the quotient from adding a step.
    steps = int(np.ceil(duration / time_step * (1 - 1e-12)))
    frames = min(frames, steps)
    between = -(-steps // frames)
    deltas = np.full(between, duration / (frames * between))
    rng, energy = np.random.default_rng(random_seed), PathEnergy(model, path)
    point = {energy.noise_name: rng.standard_normal(path.owner.op.law.noise_shape)}
    field = PathField(energy, point)
    if not field.move_to(point, _initial_nodes(initial, energy.shape)):
        raise ValueError("the potential is not finite on the first field. Pass another initial=.")
    needed = 8.0 * (frames + 1) * np.prod(energy.shape)
    require_memory(needed, f"{frames} frames", "Ask for fewer frames.")
    tau, fields = np.linspace(0, duration, frames + 1), np.empty((frames + 1, *energy.shape))
    fields[0] = field.path
    for frame in range(1, frames + 1):
        if field.advance(deltas, rng, theta, metropolis=False).min() == -np.inf:
            raise FloatingPointError(
                f"the field overflowed or left the potential's domain before tau = {tau[frame]:g}. "
                f"The scheme is explicit in F', so lower time_step from {time_step:g}."
            )
        fields[frame] = field.path
    dims = model.named_vars_to_dims[path.name]
    coords = {"tau": tau} | {dim: np.asarray(model.coords[dim]) for dim in dims}
    attrs = {"time_step": deltas[0], "theta": theta}
    return xr.DataArray(fields, coords, ("tau", *dims), path.name, attrs)


def _validate(duration: float, time_step: float, frames: int, theta: float) -> None:
    for name, value in (("duration", duration), ("time_step", time_step)):
        if not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive and finite, not {value}.")
    if not isinstance(frames, Integral) or frames < 1:
        raise ValueError(f"frames must be a positive integer, not {frames!r}.")
    if not 0.5 <= theta <= 1:
        raise ValueError(f"theta must lie between 0.5 and 1, not {theta}. Below, it is unstable.")


def _initial_nodes(initial: Any, shape: tuple[int, ...]) -> Any:
    try:
        return None if initial is None else np.broadcast_to(np.asarray(initial, float), shape)
    except ValueError:
        raise ValueError(
            f"initial has shape {np.shape(initial)}, but a field on this grid has shape {shape}."
        ) from None
