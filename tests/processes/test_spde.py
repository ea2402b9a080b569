"""The law of StationarySPDE, against closed forms. Nothing here samples by MCMC."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, linalg, stats

import pymc_pathspace as ps
from benchmarks.laws import model_of
from pymc_pathspace.processes import log_normaliser
from tests import exact

T = 1.7
UNEVEN = ps.Grid(0, T, 5, include=[0.05, 0.9, 1.6])
#: Each end as (alpha, beta, value).
ENDS = {
    "dirichlet": ((1, 0, 0.3), (1, 0, -1.2)),
    "neumann_dirichlet": ((0, 1, 0), (1, 0, 0.7)),
    "dirichlet_neumann": ((1, 0, 0.4), (0, 1, 0)),
    "robin": ((1, 1, 0), (2, 0.5, 0)),
    "robin_neumann": ((1.5, 0.7, 0.2), (0, 1, 0)),
    "dirichlet_robin": ((1, 0, -0.5), (2, 0.5, 1.1)),
    "negative_left": ((-0.3, 1, 0), (3, 0.5, 0.4)),
    "negative_right": ((1, 0, 0), (-0.4, 1, 0)),
}


@pytest.fixture(autouse=True)
def _interpreted():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def spde(kind, potential=None, rule="trapezoid"):
    return ps.StationarySPDE(potential, *(ps.Robin(*end) for end in ENDS[kind]), rule)


def continuum(kind, t):
    """The solution of u'' = 0 with these ends, and the Green function."""
    (a0, b0, v0), (a1, b1, v1) = ENDS[kind]
    span = t[-1]
    level, slope = np.linalg.solve([[a0, -b0], [a1, a1 * span + b1]], [a0 * v0, a1 * v1])
    green = (b0 + a0 * np.minimum.outer(t, t)) * (b1 + a1 * (span - np.maximum.outer(t, t)))
    return level + slope * t, green / (a0 * b1 + a1 * b0 + a0 * a1 * span)


def gaussian(kind, t):
    mean, covariance = continuum(kind, t)
    free = np.diag(covariance) > 1e-12
    return free, mean, stats.multivariate_normal(mean[free], covariance[free][:, free])


def some_path(kind, t, seed=0):
    free, path, law = gaussian(kind, t)
    path[free] = law.rvs(random_state=seed)
    return path, law.logpdf(path[free])


def moments_of(model):
    """The mean and covariance of a path that is an affine function of its noise."""
    (noise,), (path,) = model.value_vars, model.replace_rvs_by_values([model["u"]])
    solve, shape = pytensor.function([noise], path), noise.type.shape
    mean = solve(np.zeros(shape)).ravel()
    root = np.array([solve(e.reshape(shape)).ravel() - mean for e in np.eye(np.prod(shape))])
    return mean, root.T @ root


def logp(model, path):
    return pm.logp(model["u"], path).eval()


@pytest.mark.parametrize("kind", ENDS)
def test_without_a_potential_the_nodes_have_the_continuum_law(kind):
    process, (mean, covariance) = spde(kind), continuum(kind, UNEVEN.times)
    found = moments_of(model_of(process, UNEVEN))
    np.testing.assert_allclose(found[0], mean, rtol=0, atol=1e-10)
    np.testing.assert_allclose(found[1], covariance, rtol=0, atol=1e-10)
    precision = process.stiffness_matrix(UNEVEN).toarray()
    expected = gaussian(kind, UNEVEN.times)[2].cov
    np.testing.assert_allclose(np.linalg.inv(precision), expected, rtol=0, atol=1e-10)
    corners = covariance[[0, -1, 0], [0, -1, -1]]
    np.testing.assert_allclose(process.end_covariance(UNEVEN), corners, rtol=0, atol=1e-10)


def test_the_mass_matrix_holds_the_inner_products_of_the_hat_functions():
    t = UNEVEN.times

    def inner(a, b):
        return integrate.quad(lambda s: np.interp(s, t, a) * np.interp(s, t, b), 0, T, points=t)[0]

    hats = np.eye(len(t))[:-1]
    found = spde("neumann_dirichlet").mass_matrix(UNEVEN).toarray()
    np.testing.assert_allclose(found, [[inner(a, b) for a in hats] for b in hats], atol=1e-12)


@pytest.mark.parametrize("rule", ["fe", "trapezoid"])
@pytest.mark.parametrize("kind", ["dirichlet", "robin", "neumann_dirichlet"])
def test_the_density_is_the_gaussian_one_times_the_stated_rule(kind, rule):
    path, expected = some_path(kind, UNEVEN.times)
    h, a, b = UNEVEN.steps, path[:-1], path[1:]
    # The antiderivative of F = u - u^4 gives its integral along a chord.
    chord = np.diff(path**2 / 2 - path**5 / 5) / (b - a)
    expected += h @ (chord if rule == "fe" else (a - a**4 + b - b**4) / 2)
    model = model_of(spde(kind, lambda u: u - u**4, rule), UNEVEN)
    assert logp(model, path) == pytest.approx(expected, abs=1e-10)


def test_components_may_have_different_ends_and_share_a_potential():
    kinds = ["dirichlet_robin", "neumann_dirichlet"]
    left, right = (ps.Robin(*end) for end in np.transpose([ENDS[k] for k in kinds], (1, 2, 0)))
    process = ps.StationarySPDE(lambda u: -((u[0] - u[1]) ** 2), left, right)
    paths, densities = zip(*(some_path(kind, UNEVEN.times) for kind in kinds), strict=True)
    expected = sum(densities) - np.trapezoid((paths[0] - paths[1]) ** 2, UNEVEN.times)
    assert logp(model_of(process, UNEVEN), np.transpose(paths)) == pytest.approx(expected)
    blocks = [spde(kind).stiffness_matrix(UNEVEN).toarray() for kind in kinds]
    whole = process.stiffness_matrix(UNEVEN).toarray()
    np.testing.assert_allclose(whole, linalg.block_diag(*blocks))


def test_each_group_has_its_own_interval():
    grid = ps.Grid.from_times([0, 0.4, 1, 1.5, 0, 0.3, 0.8], groups=list("aaaabbb"))
    process = spde("robin", lambda u: pt.cos(u))
    own = [np.unique(nodes) for nodes in grid.nodes]
    paths, densities = zip(*(some_path("robin", t) for t in own), strict=True)
    expected = sum(densities) + sum(map(np.trapezoid, map(np.cos, paths), own, strict=True))
    model = model_of(process, grid)
    assert logp(model, np.array([paths[0], paths[1][[0, 1, 2, 2]]])) == pytest.approx(expected)
    apart = sum(log_normaliser(model_of(process, ps.Grid.from_times(t))) for t in own)
    assert log_normaliser(model) == pytest.approx(apart)


@pytest.mark.parametrize("kind", ["robin", "dirichlet"])
def test_exact_observations_give_the_conditional_law(kind):
    with pm.Model() as model:
        spde(kind).prior("u", UNEVEN, through=([0.9], [0.6]))
    (mean, covariance), k = continuum(kind, UNEVEN.times), UNEVEN.index(0.9)
    gain = covariance[k] / covariance[k, k]
    found = moments_of(model)
    np.testing.assert_allclose(found[0], mean + gain * (0.6 - mean[k]), atol=1e-10)
    np.testing.assert_allclose(found[1], covariance - np.outer(gain, covariance[k]), atol=1e-10)
    free, _, joint = gaussian(kind, UNEVEN.times)
    assert logp(model, found[0]) == pytest.approx(joint.logpdf(found[0][free]))


def test_without_a_potential_the_ends_may_be_unknown():
    path, expected = some_path("robin", UNEVEN.times)
    with pm.Model() as model:
        alpha = pm.Normal("alpha")
        ps.StationarySPDE(None, ps.Robin(alpha, 1), ps.Robin(2, 0.5)).prior("u", UNEVEN)
    density = pm.logp(model["u"], path)
    assert density.eval({alpha: 1.0}) == pytest.approx(expected)
    assert not np.isfinite(density.eval({alpha: -3.0}))


def test_between_nodes_the_path_follows_brownian_bridges():
    process, draws = spde("robin"), 1500
    with model_of(process, ps.Grid(0, T, 2)):
        values = pm.draw(process.conditional("new", [0.3, 1.2]), draws, random_seed=1)
        with pytest.raises(ValueError, match="last node"):
            process.conditional("later", [2.0])
    variance = np.diag(continuum("robin", np.array([0.3, 1.2, T]))[1])[:2]
    assert np.abs(values.var(axis=0) / variance - 1).max() < 4 * np.sqrt(2 / draws)


def test_a_drift_gives_girsanovs_potential():
    process = ps.StationarySPDE.from_drift(lambda x, t: 4 * x * (1 - x**2), 0.3, -1.2)
    law = exact.diffusion(lambda x: 4 * x * (1 - x**2), lambda x: 4 - 12 * x**2, T, 0.3, -1.2)
    path, expected = some_path("dirichlet", UNEVEN.times)
    expected += np.trapezoid(law.F(path), UNEVEN.times)
    assert logp(model_of(process, UNEVEN), path) == pytest.approx(expected)


def test_a_gradient_drift_gives_the_density_of_its_bridge():
    """For dX = -A X dt + dW the bridge is known, in the eigenvectors of A."""
    A, grid = np.array([[2.0, 0.7], [0.7, 1.0]]), ps.Grid(0, 1, 400)
    rates, vectors = np.linalg.eigh(A)
    process = ps.StationarySPDE.from_drift(lambda x, t: -pt.dot(A, x), np.zeros(2), np.zeros(2))
    model, h = model_of(process, grid), 1 / grid.n
    paths = np.sin(np.pi * grid.times)[:, None] * np.array([[[1, 0.5]], [[-0.3, 1.2]]])
    y, sd = paths @ vectors, np.sqrt(-np.expm1(-2 * rates * h) / (2 * rates))
    expected = stats.norm.logpdf(y[:, 1:], y[:, :-1] * np.exp(-rates * h), sd).sum(axis=(1, 2))
    found = [logp(model, path) for path in paths]
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-4)


@pytest.mark.parametrize("rule", ["fe", "trapezoid"])
@pytest.mark.parametrize("kind", ["dirichlet", "negative_left", "dirichlet_neumann"])
def test_the_normaliser_of_a_quadratic_potential_is_a_determinant(kind, rule):
    h = UNEVEN.steps
    around = np.append(h, 0) + np.append(0, h)
    Q = np.diag(around / 3) + np.diag(h / 6, 1) + np.diag(h / 6, -1)
    Q = 4 * (Q if rule == "fe" else np.diag(around / 2))
    mean, covariance = continuum(kind, UNEVEN.times)
    B = np.eye(len(Q)) + covariance @ Q
    expected = -(np.linalg.slogdet(B)[1] + mean @ Q @ np.linalg.solve(B, mean)) / 2
    model = model_of(spde(kind, lambda u: -2 * u**2, rule), UNEVEN)
    assert log_normaliser(model) == pytest.approx(expected, abs=1e-7)


def test_the_normaliser_tends_to_cameron_and_martins_and_survives_a_copy():
    model = model_of(ps.StationarySPDE(lambda u: -2 * u**2), ps.Grid(0, 1, 1000))
    with model:
        ps.BrownianMotion().prior("other", ps.Grid(0, 1, 1000))
    for copy in (model.copy(), pm.observe(model, {"u": np.zeros(1001)})):
        assert log_normaliser(copy) == pytest.approx(np.log(2 / np.sinh(2)) / 2, abs=1e-6)


def test_an_unknown_normaliser_is_refused():
    vector = ps.StationarySPDE(lambda u: -pt.sum(u**2), ps.Dirichlet([0, 0]))
    with pytest.raises(NotImplementedError, match="scalar path"):
        log_normaliser(model_of(vector, UNEVEN))
    with pm.Model(coords={"axis": [0, 1]}) as model:
        ps.StationarySPDE(lambda u: -pt.sum(u**2)).prior("u", UNEVEN, dims="axis")
    with pytest.raises(NotImplementedError, match="scalar path"):
        log_normaliser(model)
    with pytest.raises(NotImplementedError, match="bounded above"):
        log_normaliser(model_of(ps.StationarySPDE(lambda u: u**4), ps.Grid(0, 1, 4)))


def test_a_law_with_a_potential_has_no_direct_draws():
    with pytest.raises(NotImplementedError, match="no direct draws"):
        pm.draw(model_of(spde("robin", lambda u: -(u**4)), UNEVEN)["u"])


@pytest.mark.parametrize(
    ("left", "right"),
    [((0, 1), (0, 1)), ((-1, 1), (1, 0)), ((1, 0), (-1, 1)), ((-3, 1), (-3, 1))],
    ids=["neumann", "left", "right", "positive determinant"],
)
def test_ends_without_a_stationary_law_are_refused(left, right):
    with pytest.raises(ValueError, match="not negative definite"):
        model_of(ps.StationarySPDE(None, ps.Robin(*left), ps.Robin(*right)), UNEVEN)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda a: ps.StationarySPDE(lambda u: -a * u**2), ValueError, "normalising constant"),
        (lambda a: ps.StationarySPDE(pt.cos, ps.Dirichlet(a)), ValueError, "normalising constant"),
        (lambda a: ps.StationarySPDE.from_drift(lambda x, t: a * x), ValueError, "normalising"),
        (lambda a: ps.StationarySPDE.from_drift(lambda x, t: t - x), ValueError, "on the time"),
        (
            lambda a: ps.StationarySPDE.from_drift(lambda x, t: [-3 * x[1], 3 * x[0]], [0, 0]),
            ValueError,
            "not a gradient",
        ),
        (lambda a: ps.StationarySPDE(pt.cos, ps.Dirichlet([0, 0])), ValueError, "one number"),
        (lambda a: ps.StationarySPDE(lambda u, t: u), TypeError, "the state alone"),
        (lambda a: ps.StationarySPDE(left=0.0), TypeError, "Dirichlet"),
        (lambda a: ps.StationarySPDE(rule="simpson"), ValueError, "rule must be"),
        (lambda a: ps.StationarySPDE(left=ps.Robin(0, 0)), ValueError, "alpha must be positive"),
        (lambda a: ps.StationarySPDE(left=ps.Robin(1, -1)), ValueError, "not be negative"),
    ],
)
def test_mistakes_are_explained(make, error, message):
    with pm.Model(), pytest.raises(error, match=message):
        make(pm.Normal("a")).prior("u", UNEVEN)
