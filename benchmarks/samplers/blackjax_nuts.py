"""BlackJAX's NUTS, with its staged adaptation."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import blackjax
import jax
from blackjax.adaptation.metric_recipes import lookup_recipe

# The public adaptation is one scan over this engine, which the cap could not stop.
from blackjax.adaptation.staged_adaptation import _make_engine, build_schedule

from benchmarks.case import Case
from benchmarks.measure import Run
from benchmarks.samplers.chains import NUTS, kernel_runs
from benchmarks.samplers.flat import Flat
from benchmarks.samplers.jax_kernel import Algorithm, JaxKernel, scalar_function


def run(case: Case, form: str, seeds: Sequence[int], cap: float) -> Iterator[tuple[str, Run]]:
    """Run with a diagonal metric, and with a dense one too if the form is small.

    The diagonal comes from draws and gradients, as nutpie's does. NumPyro has Stan's.
    """
    recipes = {"fisher_diag": f"BlackJAX, {form}"}
    if form in case.low_rank:
        recipes["welford_dense"] = f"BlackJAX, {form}, dense"
    for recipe, label in recipes.items():
        yield from kernel_runs(label, partial(_kernel, case, form, recipe), seeds, cap)


def _kernel(case: Case, form: str, recipe: str) -> JaxKernel:
    flat, transition = Flat(case, form), blackjax.nuts.build_kernel()
    log_density, schedule = scalar_function(flat, flat.log_density), build_schedule(NUTS.tune)
    begin, adapt, settle = _make_engine(
        lookup_recipe(recipe).build_core(), target_acceptance_rate=0.8
    )

    def init(key: jax.Array, position: jax.Array) -> Any:
        return blackjax.nuts.init(position, log_density), begin(position, 1.0), 0

    def step(tuning: bool, key: jax.Array, state: Any) -> tuple[Any, jax.Array, jax.Array]:
        point, learnt, count = state
        settings = (learnt.step_size, learnt.inverse_mass_matrix) if tuning else settle(learnt)
        point, info = transition(key, point, log_density, *settings)
        if tuning:
            learnt = adapt(
                learnt, schedule[count], point.position, point.logdensity_grad, info.acceptance_rate
            )
        return (point, learnt, count + 1), point.position, info.num_integration_steps

    return JaxKernel(flat, Algorithm(init, step, NUTS))
