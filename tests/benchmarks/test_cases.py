"""Each case's peers must have the law of our model, and the command must refuse bad input."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.stats import norm

from benchmarks import applied, linear, odes, untuned
from benchmarks.__main__ import parse_arguments
from benchmarks.problems import PROBLEMS


def evaluate(model, point):
    """The log density and the path."""
    (x,) = model.replace_rvs_by_values([model["x"]])
    function = model.compile_fn([model.logp(), x], inputs=model.value_vars, mode="FAST_COMPILE")
    return function(point)


def test_the_solvers_give_lotka_volterra_one_density(tmp_path):
    pelts = pd.DataFrame({"year": [1900, 1901, 1903], "hare": [30, 47, 77], "lynx": [4, 6, 35]})
    pelts.to_csv(tmp_path / "pelts.csv")
    case = odes.lotka_volterra(None, tmp_path / "pelts.csv")
    # `pm.ode` compiles its right-hand side in the default mode, which takes seconds.
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        scan, solver = (build() for build in case.peers.values())
    point = solver.initial_point()
    expected_logp, expected_x = evaluate(solver, point)
    assert expected_x.shape == (31, 2)
    logp, x = evaluate(scan, point)
    assert_allclose(x, expected_x, rtol=1e-4)
    assert logp == pytest.approx(expected_logp, abs=1e-3)


def test_the_tbill_bridges_have_the_density_of_euler_maruyama():
    centred, bridges = (build() for build in applied.tbill(3).peers.values())
    rng, differences = np.random.default_rng(0), []
    for _ in range(2):
        point = {name: rng.normal(0, 0.5, v.shape) for name, v in bridges.initial_point().items()}
        logp, x = evaluate(bridges, point)
        jacobian = point.pop("z").size * point["s_log__"]
        expected, _ = evaluate(centred, point | {"states": x[1:].reshape(-1, 3)[:, :-1]})
        differences.append(logp - expected - jacobian)
    assert differences[0] == pytest.approx(differences[1], abs=1e-6)


@pytest.mark.parametrize("name", ["integrals", "coupled", "groups"])
def test_an_untuned_model_has_the_density_of_its_centred_peer(name):
    rng = np.random.default_rng(0)
    case = untuned.UNTUNED[name](rng, 20 if name == "groups" else 400)
    paths = ["panel"] if name == "groups" else list(case.paths)
    ours, peer = remove_value_transforms(case.model(), paths), case.peers["centred"]()
    functions = [model.compile_logp(mode="FAST_COMPILE") for model in (ours, peer)]
    differences = []
    for _ in range(2):
        point = {k: rng.uniform(0.9, 1.1, v.shape) for k, v in peer.initial_point().items()}
        same = {}
        for key, value in point.items():
            if key.endswith("states"):
                key = key[0] if key[0] in paths else "panel"
                value = np.insert(value, 0, untuned.START, axis=0).T
            same[key] = value
        differences.append(functions[0](same) - functions[1](point))
    assert differences[0] == pytest.approx(differences[1], abs=1e-6)


def test_the_exact_local_level_matches_importance_sampling():
    rng, y, nodes = np.random.default_rng(0), np.array([0.5, 2.0, 1.0]), np.array([1, 3])
    s, noise = rng.lognormal(np.log([linear.SIGMA, linear.NOISE]), linear.PRIOR_SD, (10**6, 2)).T
    x = s[:, None] * rng.standard_normal((s.size, 3)).cumsum(axis=1)
    weights = norm.pdf(y, x, noise[:, None]).prod(axis=1)
    for exact, draws in zip(linear.exact_moments(y, nodes), [x[:, ::2], s, noise], strict=True):
        mean = np.average(draws, 0, weights)
        assert_allclose(exact.mean, mean, rtol=0.01)
        assert_allclose(exact.sd**2, np.average((draws - mean) ** 2, 0, weights), rtol=0.03)


@pytest.mark.parametrize("substeps", [2, 4, 16, 256])
def test_no_pinned_node_is_monitored(substeps):
    case = applied.tbill(substeps)
    assert np.unique(case.nodes).size == 15
    assert (case.nodes % substeps).all()


def test_a_thinned_case_keeps_the_monitored_nodes():
    case = PROBLEMS["unknown_noise"].case(100)
    thinned = case.thinned()
    model = thinned.model()
    kept = model["x_kept"].eval({model["x"]: np.arange(101.0)}, mode="FAST_COMPILE")
    assert thinned.variables == ["x_kept", "a", "s"]
    assert_allclose(kept, case.nodes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ode"], "nothing is named 'ode'"),
        (["--cap", "0"], "positive"),
        (["--data"], "'lynx'"),
        (["--peers", "stan"], "invalid choice"),
        (["--draws", "3"], "at least"),
        (["--csv", "no/such/folder/table.csv"], "a folder that exists"),
    ],
)
def test_bad_arguments_are_refused(words, message, tmp_path, capsys):
    (tmp_path / "pelts.csv").write_text("year,hare\n1900,30\n")
    with pytest.raises(SystemExit):
        parse_arguments([*words, str(tmp_path / "pelts.csv")] if "--data" in words else words)
    assert message in capsys.readouterr().err
