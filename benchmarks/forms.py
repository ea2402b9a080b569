"""The ways in which an expert writes a path in plain PyMC.

centred
    The states are the variables. They start on the line through the data.
brownian
    The variables are the increments of a Brownian motion or bridge, reweighted to Euler's law.
bridges
    The states at some nodes are variables, and Brownian bridges that scale with the noise join
    them (Roberts and Stramer 2001). The path is reweighted to Euler's law.
noise
    The variables are the driving noise, and a scan integrates the path.
scan, pm.ode
    For an equation without noise: RK4 in a scan, or PyMC's adaptive solver.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from benchmarks.datasets import Array

Field = Callable[[TensorVariable], Any]

ODE_FORMS = ("scan", "pm.ode")


def ode(
    form: str, drift: Callable[[Any, Any], Any], start: Any, theta: Any, h: float, n: int
) -> TensorVariable:
    """Return the solution of dx/dt = drift(x, theta) at n + 1 nodes, `h` apart.

    The drift returns a list of scalars.
    """
    if form == "pm.ode":
        solver = pm.ode.DifferentialEquation(
            lambda x, t, p: drift(x, p),
            h * np.arange(1, n + 1),
            n_states=start.type.shape[0],
            n_theta=theta.type.shape[0],
        )
        return prepend(start, solver(start, theta))

    size = start.type.shape[0]

    def rk4(*inputs: TensorVariable) -> list[TensorVariable]:
        x, p = _entries(inputs[:size]), inputs[size:]
        k1 = _entries(drift(x, p))
        k2 = _entries(drift(x + h / 2 * k1, p))
        k3 = _entries(drift(x + h / 2 * k2, p))
        return list(x + h / 6 * (k1 + 2 * k2 + 2 * k3 + _entries(drift(x + h * k3, p))))

    # A scan over scalars has a cheaper gradient than one over the vector of them.
    columns = pytensor.scan(rk4, None, list(start), list(theta), n, return_updates=False)
    return prepend(start, pt.stack(columns, axis=1))


def _entries(scalars: Sequence[TensorVariable]) -> np.ndarray:
    """Hold scalars in a NumPy array, whose arithmetic builds a graph for each of them."""
    return np.fromiter(scalars, dtype=object)


def diffusion(
    form: str, drift: Field, sigma: Any, start: Any, h: float, guess: Array, gap: int
) -> TensorVariable:
    """Return the Euler path of dX = drift(X) dt + sigma dW.

    `guess` has a row for each cell, and a bridge spans `gap` cells.
    """
    if form in ("brownian", "bridges"):
        x = brownian_motion(form, sigma, start, h, guess, gap)
        pm.Potential("drift", log_euler_weight(x, drift, sigma, h))
        return x
    build = {"centred": centred, "noise": driven}[form]
    return build(lambda x: (x + h * drift(x), sigma * np.sqrt(h)), start, guess)


def brownian_motion(
    form: str, sigma: Any, start: Any, h: float, guess: Array, gap: int
) -> TensorVariable:
    """Return a path of dX = sigma dW in the form "brownian", "bridges" or "centred"."""
    if form == "brownian":
        steps = pm.Normal("z", shape=guess.shape)
        return prepend(start, start + sigma * np.sqrt(h) * pt.cumsum(steps, axis=0))
    gap = {"bridges": gap, "centred": 1}[form]
    rough = guess[gap - 1 :: gap]
    knots = centred(lambda x: (x, sigma * np.sqrt(h * gap)), start, rough)
    return knots if gap == 1 else joined(knots, sigma * bridges((*rough.shape, gap - 1), h))


def joined(knots: TensorVariable, inner: TensorVariable) -> TensorVariable:
    """Return the broken line through `knots`, plus `inner`, whose last axis runs along a gap."""
    count, *state, between = inner.type.shape
    left, right = knots[:-1, ..., None], knots[1:, ..., None]
    chords = left + (right - left) * (np.arange(1, between + 1) / (between + 1))
    pieces = pt.moveaxis(pt.concatenate([chords + inner, right], axis=-1), -1, 1)
    return prepend(knots[0], pieces.reshape((count * (between + 1), *state)))


def largest_gap(n: int, most: int = 16) -> int:
    """Return the length of the bridges where every node has weak data. It divides n."""
    return max(gap for gap in range(1, most + 1) if n % gap == 0)


def centred(step: Field, start: Any, guess: Array) -> TensorVariable:
    """Return a path of free states; `step` gives the mean and sd of each from the last."""
    x = prepend(start, pm.Flat("states", shape=guess.shape, initval=guess))
    pm.Potential("weight", log_transitions(x, step))
    return x


def driven(step: Field, start: Any, guess: Array) -> TensorVariable:
    """Return the path that a scan over `step` makes of white noise."""

    def advance(z: TensorVariable, x: TensorVariable, *_: TensorVariable) -> TensorVariable:
        mean, sd = step(x)
        return mean + sd * z

    # Scan must be told of the random parameters that `step` closes over, or it redraws them.
    parameters = [rv for rv in pm.Model.get_context().root.free_RVs if rv is not start]
    z, start = pm.Normal("z", shape=guess.shape), pt.as_tensor(start).astype("float64")
    return prepend(start, pytensor.scan(advance, [z], [start], parameters, return_updates=False))


def bridges(shape: tuple[int, ...], h: float) -> TensorVariable:
    """Return the inner nodes of Brownian bridges from 0 to 0, along the last axis."""
    left = h * np.arange(shape[-1] + 1, 0, -1)
    scales = np.sqrt(h / (left[:-1] * left[1:]))
    return left[1:] * pt.cumsum(scales * pm.Normal("z", shape=shape), axis=-1)


def log_transitions(x: TensorVariable, step: Field) -> TensorVariable:
    """Return the log density of a path, up to a constant; `step` gives each mean and sd."""
    mean, sd = step(x[:-1])
    return -(((x[1:] - mean) / sd) ** 2 / 2 + pt.log(sd)).sum()


def log_euler_weight(x: TensorVariable, drift: Field, sigma: Any, h: float) -> TensorVariable:
    """Return the log density of Euler's law against that of Brownian motion."""
    f = drift(x[:-1])
    return (f * (x[1:] - x[:-1] - h / 2 * f)).sum() / sigma**2


def prepend(start: Any, states: TensorVariable) -> TensorVariable:
    """Put the start before the other states."""
    return pt.concatenate([pt.as_tensor(start)[None], states])
