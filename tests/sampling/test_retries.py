"""A trajectory that blows up is made again with shorter steps."""

import numpy as np
import pymc as pm
from scipy import special

import pymc_pathspace as ps
from tests.moments import assert_moments, run


def test_the_law_is_kept_where_many_steps_are_too_long():
    # The logarithm of a gamma variable has a wall on one side, and is nearly flat on the other.
    with pm.Model() as model:
        pm.Gamma("g", 0.7, 1.0, shape=3)
        step = ps.PathHMC(step_size=1.5, iterations=1)
    idata = run(model, step, draws=60_000, tune=0)
    assert_moments(
        np.log(idata.posterior["g"]), special.digamma(0.7), special.polygamma(1, 0.7) ** 0.5
    )
    assert (idata.sample_stats["n_steps"] > 3).mean() > 0.1
