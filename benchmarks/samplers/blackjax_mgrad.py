"""BlackJAX's marginal gradient sampler for a latent Gaussian (Titsias and Papaspiliopoulos 2018).

It is given the coordinates in which the Gaussian's covariance is diagonal. The chain is the same
as with a dense covariance, and is spared three products with its eigenvectors in each step.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc import marginal_latent_gaussian as mgrad

from benchmarks.case import Case
from benchmarks.datasets import Array
from benchmarks.measure import Run
from benchmarks.samplers.chains import DIFFUSIVE, kernel_runs
from benchmarks.samplers.flat import Flat
from benchmarks.samplers.jax_kernel import Algorithm, JaxKernel, scalar_function

ACCEPTANCE = 0.55
TRANSITIONS = 2
"""For each stored draw."""
MAX_DENSE = 2048
"""The most cells on which the covariance of the states is decomposed."""


def run(case: Case, form: str, seeds: Sequence[int], cap: float) -> Iterator[tuple[str, Run]]:
    """Run with the noise as the latent Gaussian, at O(n) a step, and with the states, at O(n^2)."""
    for latent in ("noise", "states") if case.n <= MAX_DENSE else ("noise",):
        build = partial(_kernel, case, form, latent)
        yield from kernel_runs(f"mGrad, {form}, on the {latent}", build, seeds, cap)


class _Identity:
    """The identity matrix, at no cost."""

    def __matmul__(self, vector: jax.Array) -> jax.Array:
        return vector


def _kernel(case: Case, form: str, latent: str) -> JaxKernel:
    flat = Flat(case, form)
    sds, axes = _spectrum(flat) if latent == "states" else (np.ones(flat.centre.size), None)
    log_weight = scalar_function(flat, flat.log_weight)
    transition = mgrad.build_kernel(mgrad.CovarianceSVD(_Identity(), sds**2, _Identity()))
    begin, adapt, settle = dual_averaging_adaptation(ACCEPTANCE)

    def noise(u: jax.Array) -> jax.Array:
        return u if axes is None else (u / sds) @ axes

    def log_likelihood(u: jax.Array) -> jax.Array:
        return log_weight(noise(u))

    def init(key: jax.Array, position: jax.Array) -> Any:
        u = position if axes is None else sds * (axes @ position)
        return mgrad.init(u, log_likelihood, _Identity()), begin(1.0)

    def advance(tuning: bool, state: Any, key: jax.Array) -> tuple[Any, None]:
        point, learnt = state
        delta = jnp.exp(learnt.log_step_size) if tuning else settle(learnt)
        point, info = transition(key, point, log_likelihood, delta)
        return (point, adapt(learnt, info.acceptance_rate) if tuning else learnt), None

    def step(tuning: bool, key: jax.Array, state: Any) -> tuple[Any, jax.Array, int]:
        state, _ = jax.lax.scan(partial(advance, tuning), state, jax.random.split(key, TRANSITIONS))
        return state, noise(state[0].position), TRANSITIONS

    return JaxKernel(flat, Algorithm(init, step, DIFFUSIVE))


def _spectrum(flat: Flat) -> tuple[Array, Array]:
    """Return the singular values of the linear map from noise to path, and its rows of axes."""
    path, size = flat.compile(flat.monitored["x"]), flat.centre.size
    linear = np.array([path(unit) for unit in np.eye(size)]) - path(np.zeros(size))
    _, sds, axes = np.linalg.svd(linear.T, full_matrices=False)
    return sds, axes
