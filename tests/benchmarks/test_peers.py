"""The forms of a peer must be one law, or the comparison means nothing."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pymc.blocking import DictToArrayBijection, RaveledVars
from scipy.stats import norm

from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS
from benchmarks.samplers.flat import Flat

# Coarse grids with nodes between the observations, on which Euler's scheme is stable.
SIZES = {
    "bridge": 8,
    "crossing": 32,
    "observed_well": 60,
    "unknown_noise": 200,
    "state_noise": 200,
    "volatility": 18,
    "lorenz_white": 240,
    "lorenz_forced": 240,
}


def compile_outputs(model):
    (x,) = model.replace_rvs_by_values([model["x"]])
    return model.compile_fn([model.logp(), x], inputs=model.value_vars, mode="FAST_COMPILE")


def log_jacobian(name, form, scaled, point, x):
    """Of the map from the noise to the states, up to a constant. The map is triangular.

    `scaled` variables are multiplied by the noise level.
    """
    s = point.get("s_log__", 0.0)
    if name != "state_noise":
        return scaled * s
    return scaled * s + np.log1p((x[:-1] if form == "noise" else x[1:]) ** 2).sum() / 2


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (name, form)
        for name in SIZES
        for form in PEERS[name].contenders + PEERS[name].others
        if form not in ("centred", "girsanov")
    ],
)
def test_each_form_has_the_density_of_the_centred_one(name, form):
    n, rng = SIZES[name], np.random.default_rng(0)
    model, centred = PEERS[name].build(n, form), PEERS[name].build(n, "centred")
    evaluate, evaluate_centred = compile_outputs(model), compile_outputs(centred)
    start = DictToArrayBijection.map(model.initial_point())
    differences = []
    for _ in range(3):
        moved = start.data + 0.2 * rng.standard_normal(start.data.size)
        point = DictToArrayBijection.rmap(RaveledVars(moved, start.point_map_info))
        logp, x = evaluate(point)
        scaled, _ = point.pop("z").size, point.pop("w", None)
        states = x[1:-1] if name in ("bridge", "crossing") else x[1:]
        logp_centred, _ = evaluate_centred({**point, "states": states})
        differences.append(logp - logp_centred - log_jacobian(name, form, scaled, point, x))
    assert np.isfinite(differences).all()
    assert_allclose(differences, differences[0], rtol=0, atol=1e-5)


def test_girsanovs_weight_is_the_limit_of_eulers():
    n, rng = 2**16, np.random.default_rng(0)
    euler, girsanov = (
        compile_outputs(PEERS["bridge"].build(n, form)) for form in ("brownian", "girsanov")
    )
    points = [{"z": rng.standard_normal(n - 1)} for _ in range(8)]
    assert np.ptp([euler(point)[0] - girsanov(point)[0] for point in points]) < 0.1


@pytest.mark.parametrize(
    ("name", "form"), [(name, form) for name in SIZES for form in PEERS[name].whitened]
)
def test_a_whitened_form_is_a_linear_map_of_white_noise(name, form):
    flat = Flat(PEERS[name].join(PROBLEMS[name].case(SIZES[name])), form)
    outputs = [flat.log_density - flat.log_weight, flat.monitored["x"]]
    evaluate = pm.compile([flat.position], outputs, mode="FAST_COMPILE")
    u, v = flat.start(0), flat.start(1)
    assert evaluate(u)[0] == pytest.approx(norm.logpdf(u).sum())
    assert_allclose(evaluate(u)[1] + evaluate(v)[1], 2 * evaluate((u + v) / 2)[1], atol=1e-12)


def test_every_problem_has_a_peer():
    assert list(PEERS) == list(PROBLEMS)
