import numpy as np
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy.special import betaln
from scipy.stats import beta, multivariate_normal

import pymc_pathspace as ps
from benchmarks import datasets
from benchmarks.problems import PROBLEMS
from tests import two_modes

QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def sample(model, draws=500, sampler=ps.sample, **kwargs):
    return sampler(draws, model=model, compute_convergence_checks=False, **QUIET | kwargs)


def assert_matches(evidence, truth):
    assert 0 < evidence.mcse < 0.1
    assert abs(evidence.estimate - truth) < 4 * evidence.mcse


@pytest.mark.parametrize("name", ["observed_well", "unknown_noise", "state_noise"])
def test_reference_problems(name):
    model = PROBLEMS[name].build()
    evidence = ps.log_evidence(sample(model, 1000), model)
    assert_matches(evidence, datasets.posterior(name)["log_evidence"])


PINS, SEEN = ([0.5, 1.25], [0.4, -0.3]), ([0.25, 1.0, 2.0], [0.5, 0.1, -0.8])


def pinned_model(y=SEEN[1]):
    grid = ps.Grid(0, 2, 8)
    with pm.Model() as model:
        motion = ps.BrownianMotion(0.7, start=0.0, drift=pm.Normal("drift", 0, 1.5))
        pm.Normal("y", grid.at(motion.prior("x", grid, through=PINS), SEEN[0]), 0.3, observed=y)
    return model


@pytest.fixture(scope="module")
def pinned():
    model = pinned_model()
    return model, sample(model)


def pinned_evidence():
    t = np.array(PINS[0] + SEEN[0])
    noise = np.diag([0, 0, 0.09, 0.09, 0.09])
    covariance = 0.49 * np.minimum.outer(t, t) + 2.25 * np.outer(t, t) + noise
    return multivariate_normal(cov=covariance).logpdf(PINS[1] + SEEN[1])


def test_pins_are_data(pinned):
    model, idata = pinned
    assert_matches(ps.log_evidence(idata, model), pinned_evidence())


def test_result_of_nuts(pinned):
    with pinned[0] as model:
        evidence = ps.log_evidence(sample(model, 300, pm.sample, tune=200, nuts_sampler="pymc"))
    assert_matches(evidence, pinned_evidence())


def test_tempered_draws_give_the_mass_of_both_modes():
    model = two_modes.square_model()
    idata = sample(model, sampler=ps.sample_tempered, max_rungs=1)
    assert_matches(ps.log_evidence(idata, model), two_modes.square_answer()[1])


def test_chains_in_different_modes_are_refused():
    model = two_modes.square_model()
    starts = [{"x_start": sign * 1.5, "x": np.full(65, sign * 1.5)} for sign in (1, -1)]
    with pytest.raises(ValueError, match="different modes"):
        ps.log_evidence(sample(model, 200, initvals=starts), model)


def test_chaotic_path_is_not_solved_for_again():
    grid, times = ps.Grid(0, 50, 2500), np.arange(1, 501) / 10
    with pm.Model() as prior:
        x = ps.Diffusion(ps.lorenz63(), 2.0, [1.5, -1.5, 25.0]).prior("x", grid)
        pm.Normal("y", grid.at(x, times), 1.0)
    model = pm.observe(prior, {"y": pm.draw(prior["y"], random_seed=0, mode="FAST_COMPILE")})
    first, second = (
        ps.log_evidence(sample(model, 200, chains=1, random_seed=seed), model) for seed in (1, 2)
    )
    assert_matches(first._replace(mcse=np.hypot(first.mcse, second.mcse)), second.estimate)


def coin_model():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 0.5, 0.5), observed=np.zeros(6))
    return model


def test_error_allows_for_autocorrelation():
    """Exact draws, each held for ten iterations, as by a chain that mixes slowly."""
    model, truth, scores = coin_model(), betaln(0.5, 6.5) - betaln(0.5, 0.5), []
    for seed in range(12):
        p = beta(0.5, 6.5).rvs((2, 100), random_state=seed).repeat(10, axis=1)
        estimate, mcse = ps.log_evidence(
            from_dict({"posterior": {"p": p}}), model, random_seed=seed
        )
        scores.append((estimate - truth) / mcse)
    assert abs(np.mean(scores)) < 1
    assert 0.5 < np.std(scores, ddof=1) < 1.6


def test_wrong_results_are_refused(pinned):
    model, idata = pinned
    with pytest.raises(ValueError, match=r"lacks \['drift'\]"):
        ps.log_evidence(from_dict({"posterior": {"x": idata.posterior["x"].values}}), model)
    with pytest.raises(ValueError, match="shape"):
        ps.log_evidence(idata.isel(time=slice(4), missing_dims="ignore"), model)
    with pytest.raises(ValueError, match="Raise draws"):
        ps.log_evidence(idata.isel(draw=slice(20), missing_dims="ignore"), model)
    with pytest.raises(ValueError, match="same data"):
        ps.log_evidence(idata, pinned_model(y=[0.9, 0.1, -0.8]))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Flat("a"), "improper"),
        (lambda: pm.GaussianRandomWalk("a", init_dist=pm.Flat.dist(), steps=3), "improper"),
        (lambda: pm.Poisson("a", 1), "discrete"),
        (lambda: pm.VonMises("a", 0, 1), "does not integrate"),
        (
            lambda: pm.Normal("a", shape=2, transform=pm.distributions.transforms.ordered),
            "does not integrate",
        ),
    ],
)
def test_models_without_an_evidence_are_refused(declare, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        declare()
        ps.log_evidence(from_dict({"posterior": {"a": np.zeros((1, 100))}}))
