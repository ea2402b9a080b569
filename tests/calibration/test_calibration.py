"""A quick part of the calibration, and proof that it can fail."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest, norm

from calibration.__main__ import WRONG, experiment
from calibration.ranks import STEPS
from calibration.uniformity import LEVEL, corrected, p_values


@pytest.mark.parametrize("step", STEPS)
def test_pinned_diffusion_is_calibrated(step):
    ranks = experiment("through").ranks(STEPS[step], replicates=60, seed=1)
    assert corrected(p_values(ranks)) > LEVEL / len(STEPS)


def test_counting_the_data_twice_fails():
    ranks = experiment(WRONG).ranks(STEPS["PathHMC"], replicates=60, seed=1)
    assert corrected(p_values(ranks)) < LEVEL / len(STEPS)


def test_uniform_ranks_give_uniform_p_values():
    ranks = pd.DataFrame(np.random.default_rng(1).random((200, 1000)))
    assert kstest(p_values(ranks), "uniform").pvalue > LEVEL
    assert corrected(p_values(ranks)) > LEVEL


@pytest.mark.parametrize(("shift", "width"), [(0.5, 1), (0, 0.6), (0, 1.6)])
def test_a_shifted_narrow_or_wide_posterior_is_seen(shift, width):
    truth = np.random.default_rng(1).normal(size=200)
    assert corrected(p_values(pd.DataFrame(norm.cdf(truth, shift, width)))) < LEVEL
