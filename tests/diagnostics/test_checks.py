import warnings

import numpy as np
import pytest

from pymc_pathspace.diagnostics import PathSamplingWarning, check, report
from tests.diagnostics.synthetic import autoregression, brownian, grouped_vector, result

SHAPE = (4, 500)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def kinds(idata):
    return [finding.kind for finding in check(idata)]


@pytest.mark.parametrize("seed", range(20))
def test_healthy_runs_raise_nothing(seed):
    rng = np.random.default_rng(seed)
    chains, draws = [(4, 1000), (2, 500), (2, 100), (1, 300), (4, 200)][seed % 5]
    x = brownian(rng, chains, draws, n=300)
    x += autoregression(rng, x.shape, 0.3) * (np.arange(301) > 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert report(result(x, s=autoregression(rng, (chains, draws), 0.5))) == []


@pytest.mark.parametrize("draws", [1, 3, 7, 30])
def test_tiny_runs_raise_nothing(rng, draws):
    assert check(result(brownian(rng, 2, draws))) == []


def test_groups_and_vector_states_raise_nothing(rng):
    assert check(grouped_vector(rng)) == []


def test_a_pin_that_drifts_by_round_off_is_no_fault(rng):
    x = brownian(rng)
    x[..., 0] += 1e-16 * np.arange(4)[:, None]
    assert check(result(x)) == []


def test_a_chain_that_stops_halfway_is_named(rng):
    x = brownian(rng)
    x[2, 200:] = x[2, 200]
    [finding] = check(result(x))
    assert (finding.kind, finding.chains) == ("stuck", (2,))
    assert "chain 2" in finding.message


def test_chains_that_never_leave_their_common_start_are_stuck():
    [finding] = check(result(np.zeros((*SHAPE, 5))))
    assert (finding.kind, finding.chains) == ("stuck", (0, 1, 2, 3))


def test_one_stuck_step_of_a_compound_is_seen(rng):
    acceptance = np.full((*SHAPE, 2), 0.8)
    acceptance[..., 1] = 0
    stats = {"acceptance_rate": acceptance}
    assert kinds(result(np.zeros((*SHAPE, 5)), s=rng.normal(size=SHAPE), stats=stats)) == ["stuck"]


@pytest.mark.parametrize(
    ("steps", "chains"), [([0.8, 0.9, 0.01, 0.7], (2,)), ([1e-5] * 4, (0, 1, 2, 3))]
)
def test_a_collapsed_step_is_named(rng, steps, chains):
    stats = {"step_size": np.ones(SHAPE) * np.c_[steps]}
    [finding] = check(result(brownian(rng), stats=stats))
    assert (finding.kind, finding.chains) == ("collapsed_step", chains)


@pytest.mark.parametrize(
    ("stat", "kind"),
    [
        ("diverging", "divergences"),
        ("sampler_0__diverging", "divergences"),
        ("n_nonfinite", "nonfinite"),
    ],
)
def test_failed_proposals_are_counted(rng, stat, kind):
    failed = np.zeros(SHAPE, bool)
    failed[1, :17] = True
    [finding] = check(result(brownian(rng), stats={stat: failed}))
    assert (finding.kind, finding.chains) == (kind, (1,))
    assert "17" in finding.message


@pytest.mark.parametrize(
    ("deficit", "chains", "words"), [(40, (3,), "worse in chain 3"), (0, (), "equally well")]
)
def test_modes_are_named_with_the_chains_that_fit_worse(rng, deficit, chains, words):
    x, fit = brownian(rng), rng.normal(-50, 3, SHAPE)
    x[3, :, 20:] += 6
    fit[3] -= deficit
    [finding] = check(result(x, stats={"log_likelihood_total": fit}))
    assert (finding.kind, finding.chains) == ("modes", chains)
    assert words in finding.message
    assert "sample_tempered" in finding.message


def test_a_slow_chain_is_not_taken_for_modes(rng):
    [finding] = check(result(brownian(rng), s=autoregression(rng, SHAPE, 0.998)))
    assert finding.kind == "mixing"
    assert "for s" in finding.message


def test_one_slow_node_among_thousands_is_found(rng):
    x = autoregression(rng, (2, 400, 3001), 0.0)
    x[..., 1234] = autoregression(rng, (2, 400), 0.97)
    [finding] = check(result(x, nodes=np.arange(3001.0)))
    assert "x at time 1234" in finding.message


def test_chains_with_different_spreads_are_found(rng):
    s = rng.normal(size=SHAPE) * np.c_[[1, 1, 1, 0.4]]
    [finding] = check(result(brownian(rng), s=s))
    assert "R-hat" in finding.message


@pytest.mark.parametrize(
    "scale", [np.linspace(0.3, 1, 500)[:, None], np.reshape([1, 1, 1, 0.5], (4, 1, 1))]
)
def test_wrong_roughness_is_found_though_every_node_looks_fine(rng, scale):
    smooth = rng.normal(size=(*SHAPE, 1))
    assert kinds(result(smooth + 0.02 * scale * rng.normal(size=(*SHAPE, 200)))) == ["roughness"]


def test_nan_draws_are_named(rng):
    x = brownian(rng)
    x[0, 7, 3] = np.nan
    assert kinds(result(x)) == ["nonfinite_draws"]


def test_several_faults_make_one_warning_at_the_callers_line(rng):
    stats = {"diverging": np.ones(SHAPE, bool), "step_size": np.full(SHAPE, 1e-6)}
    with pytest.warns(PathSamplingWarning, match="(?s)collapsed.*Divergences") as caught:
        report(result(brownian(rng), stats=stats))
    assert [warning.filename for warning in caught] == [__file__]
