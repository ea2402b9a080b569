"""Sums over windows of a path become states of its stack, and leave the posterior as it is."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_pathspace as ps
from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.target import LOG_DENSITY
from tests.moments import assert_moments, run, weighted_moments

GRID = ps.Grid(0, 3, 24)
EDGES = GRID.times[::4]
SHUFFLED = np.array([[4, 0, 2, 5], [5, 1, 3, 6]])
PANEL = ps.Grid.from_times([1, 2, 3, 1, 2], substeps=3, start=0, groups=list("aaabb"))


def scalar(grid=GRID):
    return ps.Diffusion(lambda x, t: x - x**3, pm.LogNormal("s"), 1.0).prior("x", grid)


def pair():
    return ps.Diffusion(lambda x, t: -pt.sin(x[::-1]), 0.5, [1.0, 0.0]).prior("x", GRID)


#: What is seen, and the accumulators that it takes.
CASES = {
    "integrals": (lambda: GRID.integral(lambda x: x, scalar(), between=(EDGES[:-1], EDGES[1:])), 1),
    "unsorted": (
        lambda: GRID.integral(lambda x: 2 * x + 1, scalar(), "fe", tuple(EDGES[SHUFFLED])),
        1,
    ),
    "means": (lambda: scalar()[1:].reshape((2, 3, 4)).sum(axis=-1) / 4, 1),
    "increments": (lambda: pt.diff(scalar()[::6]), 1),
    "every increment": (lambda: pt.diff(scalar()), 1),
    "moving sums": (lambda: (x := scalar())[:-2] + x[1:-1] + x[2:], 2),
    "from a baseline": (lambda: (x := scalar())[2::2] - x[0], 1),
    "running means": (lambda: pt.cumsum(scalar())[2::2] / np.arange(3, 26, 2), 1),
    "running totals": (lambda: GRID.integral(lambda x: x, scalar(), between=(0 * EDGES, EDGES)), 1),
    "smooth": (lambda: pt.diff(ps.Matern(1.5, 1.0).prior("x", GRID)[::4]), 1),
    "components": (lambda: pt.diff(pair()[::4], axis=0), 2),
    "groups": (lambda: PANEL.integral(lambda x: x, scalar(PANEL)), 1),
    "across groups": (lambda: scalar(PANEL)[:, 3].sum(keepdims=True), 0),
    "between nodes": (lambda: 0.4 * (x := scalar())[2:-1:7] + 0.6 * x[3::7], 0),
    "at one node": (lambda: pair().sum(axis=1), 0),
    "clipped": (lambda: pt.clip(scalar(), -50, 50)[1:].reshape((6, 4)).sum(axis=1), 0),
    "dense": (lambda: np.random.default_rng(0).normal(size=(12, 25)) @ scalar(), 0),
    "data": (lambda: pm.Data("w", np.ones((1, 25))) @ scalar() / 9, 1),
    "scaled": (
        lambda: pt.diff((a := pm.Normal("a")) - a * scalar()[::4] * a / pm.LogNormal("b")),
        1,
    ),
    "shifted": (lambda: (scalar()[1:] + pm.Normal("a", shape=24)).reshape((6, 4)).mean(1), 1),
    "two paths": (lambda: pt.diff((scalar() + 2 * ps.BrownianMotion().prior("v", GRID))[::4]), 2),
    "scaled apart": (lambda: (x := scalar())[4::4] - pm.Normal("a") * x[:-4:4], 0),
    "scaled by node": (lambda: pt.diff((pm.Normal("a", shape=25) * scalar())[::4]), 0),
    "scaled by itself": (lambda: pt.diff((x := scalar())[::4] * x[-1]), 0),
    "shifted by itself": (lambda: pt.diff(((x := scalar()) + x**2)[::4]), 0),
}


@pytest.mark.parametrize("name", CASES)
def test_the_density_and_its_gradient_are_the_models(name):
    (seen, count), rng = CASES[name], np.random.default_rng(0)
    with pm.Model() as model:
        pm.Potential("y", -pt.cosh(seen() - 0.3).sum())
    point = {key: rng.normal(0, 0.5, x.shape) for key, x in model.initial_point().items()}
    posterior = Posterior(model, model.value_vars, point, "FAST_COMPILE")
    target = posterior.target(point)
    target.position[:] = posterior.position(point)
    assert target.bind(target.prior, gradient=True)()
    assert [len(recursion.accumulators) for recursion in target.recursions] == [count]
    assert target.snapshot[LOG_DENSITY] == pytest.approx(
        model.compile_logp(mode="FAST_COMPILE")(point)
    )
    exact, first = model.compile_dlogp(mode="FAST_COMPILE")(point), 0
    for key, x in point.items():
        point[key], first = exact[first : first + x.size].reshape(x.shape), first + x.size
    np.testing.assert_allclose(-target.gradient, posterior.position(point), atol=1e-9)


def test_a_step_follows_new_indices_of_its_increments():
    with pm.Model() as model:
        x, first = ps.BrownianMotion().prior("x", GRID), pm.Data("first", [0, 8])
        pm.Normal("y", x[first + 4] - x[first], 1e-3, observed=[1.0, -2.0])
        step = ps.PathHMC()
        pm.set_data({"first": [16, 2]})
    draws = run(model, step, draws=20).posterior["x"].to_numpy()
    np.testing.assert_allclose(draws[..., [20, 6]] - draws[..., [16, 2]] - [1, -2], 0, atol=0.01)


def test_a_sum_that_enters_linearly_takes_none():
    with pm.Model() as model:
        pm.Potential("tilt", pm.Normal("b") * scalar().sum())
    posterior = Posterior(model, model.value_vars, model.initial_point(), "FAST_COMPILE")
    assert not posterior.layout.stacks[0].feedback.recursion.accumulators


def test_many_precise_means_give_the_exact_posterior_and_evidence_in_few_steps():
    grid, rng = ps.Grid(0, 10, 1000), np.random.default_rng(0)
    design = np.kron(np.eye(200), np.full(5, 0.2))
    shape = design @ np.minimum.outer(grid.times[1:], grid.times[1:]) @ design.T
    y = rng.multivariate_normal(np.zeros(200), 0.7**2 * shape + 1e-6 * np.eye(200))
    with pm.Model() as model:
        x = ps.BrownianMotion(pm.LogNormal("s")).prior("x", grid)
        pm.Normal("y", x[1:].reshape((200, 5)).mean(axis=1), 1e-3, observed=y)
    logs = np.linspace(-0.8, 0.1, 46)
    covariances = (np.exp(2 * log) * shape + 1e-6 * np.eye(200) for log in logs)
    weights = [stats.multivariate_normal.pdf(y, cov=own) for own in covariances] * stats.norm.pdf(
        logs
    )
    result = run(model)
    assert_moments(result.posterior["s"], *weighted_moments(np.exp(logs), weights))
    assert result.sample_stats["n_steps"].mean() < 10
    evidence = ps.log_evidence(result, model=model, random_seed=1)
    assert abs(evidence.estimate - np.log(weights.sum() * 0.02)) < 4 * evidence.mcse


def test_a_scalar_diffusion_keeps_its_shortcut_beside_an_accumulator():
    with pm.Model() as model:
        pm.Normal("y", pt.diff(scalar()[::6]), 0.1, observed=np.zeros(4))
    posterior = Posterior(model, model.value_vars, model.initial_point(), "FAST_COMPILE")
    feedback = posterior.layout.stacks[0].feedback
    assert feedback.prefers_straight and feedback.takes_shortcuts(Form.STRAIGHT)
