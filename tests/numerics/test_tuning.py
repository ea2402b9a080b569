import numpy as np
import pytest

from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.matching import Forces
from pymc_pathspace.numerics.thinning import proposals
from pymc_pathspace.numerics.tuning import AngleTuner


def matched(draws, scores, parameters):
    """The frame matched to draws of a law in white coordinates, and its energy's gradients."""
    forces = Forces(draws.shape[1], parameters)
    for w, score in zip(draws, scores, strict=True):
        forces.add(w, score - w)
    return forces.matched(Frame.of(np.zeros(draws.shape[1]), np.eye(parameters)))


def test_the_forces_give_a_gaussians_mean_spread_and_shear():
    rng = np.random.default_rng(0)
    mean, root = rng.normal(size=6), np.eye(6)
    root[:, :2] += 0.3 * rng.normal(size=(6, 2))
    white = rng.normal(size=(4000, 6))
    frame = matched(mean + white @ root.T, white @ np.linalg.inv(root), parameters=2)
    found = frame.parameter_root
    np.testing.assert_allclose(frame.centre, mean, atol=0.05)
    np.testing.assert_allclose(found @ found.T, root[:2] @ root[:2].T, atol=0.1)
    np.testing.assert_allclose(frame.shear.T, root[2:, :2] @ np.linalg.inv(root[:2, :2]), atol=0.1)


def test_the_forces_show_the_skew_of_a_gamma_variables_logarithm():
    gammas = np.random.default_rng(0).gamma(9, size=(300, 1))
    frame = matched(3 * np.log(gammas / 9), (gammas - 9) / 3, parameters=1)
    # Its skewness is -0.34, and that of the warp is three times the skew.
    assert frame.skews[0] == pytest.approx(-0.34 / 3, rel=0.3)


def test_the_angle_recovers_from_a_burst_of_failures():
    tuner = AngleTuner(0.96, angle=0.2)
    for _ in range(2):
        tuner.update(-3.0)
    assert tuner.angle < 0.001
    for _ in range(200):
        tuner.update(1 - tuner.angle**2)
    assert 0.06 < tuner.angle < 0.3


def test_rejections_in_runs_call_for_more_proposals_than_scattered_ones():
    assert proposals([1.0] * 40) == 1
    assert proposals([0.0, 1.0, 1.0, 1.0] * 10) == 2
    assert proposals(([0.0] * 10 + [1.0] * 30) * 2) > 4
