"""pymc-extras' Kalman filter: NUTS on the parameters alone, and then a path for each draw.

As in its ``sample_conditional_posterior``, each node is drawn from its own smoothed law. That
gives the marginals that the measure looks at, for less work than a joint draw of the path.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.case import Case
from benchmarks.datasets import Array
from benchmarks.measure import Run
from benchmarks.samplers import SAMPLERS


def run(case: Case, form: str, seeds: Sequence[int], cap: float) -> Iterator[tuple[str, Run]]:
    """Run under nutpie and under NumPyro, so that the filter has both numba and JAX."""
    begun = time.process_time()
    smooth, rng = _smoother(case.marginals[form](), case.parameters), np.random.default_rng(0)
    setup = time.process_time() - begun
    marginal = replace(case, peers=case.marginals, paths=())
    for sampler in ("nutpie", "numpyro"):
        for label, result in SAMPLERS[sampler].run(marginal, form, seeds, cap):
            if result.draws:
                begun = time.process_time()
                mean, sd = smooth(*(result.draws[name] for name in case.parameters))
                draws = result.draws | {"x": rng.normal(mean, sd)}
                seconds = result.seconds + time.process_time() - begun
                result = result._replace(draws=draws, seconds=seconds)
            yield label, result._replace(setup_seconds=result.setup_seconds + setup)


def _smoother(model: pm.Model, parameters: Sequence[str]) -> Callable[..., tuple[Array, Array]]:
    """Return the path's mean and sd, as a function of arrays of the scalar parameters."""
    outputs = [model["x_mean"], pt.sqrt(model["x_variance"])]
    function = pm.compile([model[name] for name in parameters], outputs)
    # The first call compiles.
    function(*np.ones(len(parameters)))
    signature = ",".join(["()"] * len(parameters)) + "->(n),(n)"
    return np.vectorize(lambda *values: tuple(function(*values)), signature=signature)
