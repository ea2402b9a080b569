"""Chains of `ps.sample` jump between the routes that a path can take through the data."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy.stats import norm

import pymc_pathspace as ps
from tests.moments import LIMIT, assert_moments, run, weighted_moments

N, H = 160, 0.05
#: The rows at which u is seen to be near 0, and those at which only its square is seen, as 2.
CENTRED, SQUARED = np.array([60, 70, 80, 90, 150]), np.array([24, 28, 32, 114, 118, 122])


def two_excursions():
    """The state v is the square of u one step before, so nothing tells which way u went."""
    with pm.Model() as model:
        s = pm.LogNormal("s", 0, 0.2)
        process = ps.Diffusion(
            lambda x, t: [0.15 - x[0], (x[0] ** 2 - x[1]) / H], [s, 0.5], [0, 0], scheme="euler"
        )
        x = process.prior("x", ps.Grid(0, N * H, N))
        pm.Normal("u", x[CENTRED, 0], 0.1, observed=np.zeros(len(CENTRED)))
        pm.Normal("v", x[SQUARED + 1, 1], 0.2, observed=np.full(len(SQUARED), 2.0))
    return model


def lattice_answer():
    """The chance that u is positive in each excursion, and the moments of s."""
    u, scales, masses = np.linspace(-3, 3, 301), np.exp(np.linspace(-0.9, 0.9, 31)), []
    for s in scales:
        move = norm.pdf(u, (u + H * (0.15 - u))[:, None], s * H**0.5) * 0.02
        laws = np.tile(np.isclose(u, 0) * norm.pdf(np.log(s), 0, 0.2), (3, 1))
        for k in range(1, N + 1):
            laws = laws @ move
            laws *= norm.pdf(0, u, 0.1) if k in CENTRED else 1
            laws *= norm.pdf(2, u**2, np.hypot(0.2, 0.5 * H**0.5)) if k in SQUARED else 1
            laws[1:] *= (u > 0) | (k != SQUARED[[1, 4], None])
        masses.append(laws.sum(axis=1))
    whole, *positive = np.transpose(masses)
    return np.sum(positive, axis=1) / whole.sum(), weighted_moments(scales, whole)


@pytest.fixture(scope="module")
def model():
    return two_excursions()


def test_every_chain_gives_each_route_its_weight(model):
    idata, (weights, moments) = run(model, draws=3000), lattice_answer()
    assert (abs(weights - 0.5) > 0.1).all()
    for row, weight in zip(SQUARED[[1, 4]], weights, strict=True):
        for positive in (idata.posterior["x"].to_numpy()[:, None, :, row, 0] > 0).astype(float):
            assert az.ess(positive, method="mean") > 300
            assert abs(positive.mean() - weight) < LIMIT * az.mcse(positive, method="mean")
    assert_moments(idata.posterior["s"], *moments)
    assert not ps.check(idata)


def test_pymcs_loop_and_parallel_chains_make_the_same_jumps(model):
    direct = run(model, draws=50).posterior["x"]
    for options in ({"callback": lambda **_: None}, {"cores": 2}):
        np.testing.assert_allclose(
            run(model, draws=50, **options).posterior["x"], direct, atol=1e-8
        )
    assert 0 < (direct[..., SQUARED[1], 0] > 0).mean() < 1


def test_a_step_without_jumps_reports_the_routes(model):
    idata = run(model, ps.PCN(model=model), draws=200, chains=1)
    assert "modes" in [finding.kind for finding in ps.check(idata)]


def assert_half(draws):
    draws = np.asarray(draws, float)
    assert draws.std(axis=1).min() > 0 and az.ess(draws, method="mean") > 100
    assert abs(draws.mean() - 0.5) < LIMIT * az.mcse(draws, method="mean")


def heights_only(process, sd):
    with pm.Model() as model:
        x = process(pm.Normal.dist([0, 0, 25.0], sd)).prior("x", ps.Grid(0, 1, 100))
        heights = [19.2, 16.2, 14.6, 17.9, 32.9, 40.3, 30.0, 23.2, 18.1, 14.6]
        pm.Normal("y", x[10::10, 2], 1, observed=heights)
    return model


def test_routes_that_begin_at_mirrored_starts_share_the_mass():
    model = heights_only(lambda start: ps.Diffusion(ps.lorenz63(), 2.0, start), 1.0)
    assert_half(run(model).posterior["x"][:, :, 50, 0] > 0)


def test_an_odes_mirror_image_is_reported_though_a_wide_prior_brings_it_near():
    idata = run(heights_only(lambda start: ps.ODE(ps.lorenz63(), start), 5.0), draws=100, chains=1)
    assert (idata.sample_stats["n_modes"] == 2).all()


def test_choices_are_told_apart_where_the_routes_nearly_meet():
    with pm.Model() as model:
        process = ps.Diffusion(lambda x, t: [-x[0], 10 * (x[0] ** 2 - x[1])], [1, 0.3], [0.1, 0])
        x = process.prior("x", ps.Grid(0, 4, 200))
        seen = {40: 1.2, 50: 1.5, 60: 1.3, 100: 0.05, 140: 1.1, 150: 1.5, 160: 1.2}
        pm.Normal("y", x[list(seen), 1], 0.2, observed=list(seen.values()))
    positive = run(model).posterior["x"].to_numpy()[:, :, [50, 150], 0] > 0
    for chain in positive:
        assert np.bincount(chain @ [1, 2], minlength=4).min() > 100
