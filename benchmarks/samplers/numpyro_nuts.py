"""NumPyro's NUTS."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
from numpyro.infer.hmc import hmc

from benchmarks.case import Case
from benchmarks.measure import Run
from benchmarks.samplers.chains import NUTS, kernel_runs
from benchmarks.samplers.flat import Flat
from benchmarks.samplers.jax_kernel import Algorithm, JaxKernel, scalar_function


def run(case: Case, form: str, seeds: Sequence[int], cap: float) -> Iterator[tuple[str, Run]]:
    """Run with a diagonal mass matrix, and with a dense one too if the form is small."""
    label = f"NumPyro, {form}"
    yield from kernel_runs(label, partial(_kernel, case, form, dense=False), seeds, cap)
    if form in case.low_rank:
        yield from kernel_runs(f"{label}, dense", partial(_kernel, case, form, True), seeds, cap)


def _kernel(case: Case, form: str, dense: bool) -> JaxKernel:
    flat = Flat(case, form)
    init_kernel, sample_kernel = hmc(scalar_function(flat, -flat.log_density), algo="NUTS")

    def init(key: jax.Array, position: jax.Array) -> Any:
        return init_kernel(
            position, NUTS.tune, dense_mass=dense, trajectory_length=None, rng_key=key
        )

    def step(tuning: bool, key: jax.Array, state: Any) -> tuple[Any, jax.Array, jax.Array]:
        # The state holds a key of its own, and counts the tuning draws.
        state = sample_kernel(state)
        return state, state.z, state.num_steps

    return JaxKernel(flat, Algorithm(init, step, NUTS))
