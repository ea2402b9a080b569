"""One contract for every kind of recursion: inverse, change of variables and gradient."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_pathspace as ps
from pymc_pathspace.numerics.symbolic.expression import slots
from tests.probes import MODE, density_function, flat_function, size_of

GRID = ps.Grid(0, 1, 4, include=[0.33])
GROUPS = ps.Grid.from_times([0, 1, 2, 0, 1.5, 0], groups=list("aaabbc"), substeps=2)
NAN = np.nan


def well(x, t):
    return 2 * x * (1 - x**2) + pt.sin(t)


def pendulum(x, t):
    return [x[1], -pt.sin(x[0])]


def cir(s, **options):
    return ps.Diffusion(lambda x, t: 1 - x, lambda x, t: s * pt.sqrt(x), 1, lower=0, **options)


def mixing(s):
    return [[s, 0.3], [-0.4, 1.0]]


def driven(s):
    v = ps.Matern(1.5, s).prior("v", GRID)
    process = ps.Diffusion(lambda x, t: GRID.at(v, t) - x, lambda x, t: pt.exp(GRID.at(v, t)), 0)
    return process.prior("x", GRID, through=([0.5], [1.0]))


CASES = {
    "free": lambda s: ps.Diffusion(well, s, 0.2).prior("x", GRID),
    "end": lambda s: ps.Diffusion(well, s, 0.2, end=-0.3).prior("x", GRID),
    "bridge": lambda s: ps.BrownianBridge(s, 1, s).prior("x", GRID),
    "bridge through": lambda s: ps.BrownianBridge(s, 1, 2).prior("x", GRID, through=(0.5, 1.0)),
    "adjacent pins": lambda s: ps.Diffusion(well, s, 0).prior(
        "x", GRID, through=([0.25, 0.33], [0.1, 0.3])
    ),
    "bound": lambda s: cir(s).prior("x", GRID, through=([0, 0.5], [1, 2])),
    "bound by euler": lambda s: cir(s, end=0.7, scheme="euler").prior("x", GRID),
    "some components": lambda s: ps.Diffusion(pendulum, mixing(s), [1, 0]).prior(
        "x", GRID, through=([0.5, 1], [[NAN, 0.2], [0.4, NAN]])
    ),
    "hypoelliptic": lambda s: ps.Diffusion(pendulum, [0, s], [1, 0], end=[NAN, 1]).prior("x", GRID),
    "shared noise": lambda s: ps.Diffusion(
        lambda x, t: -x, [[s, 0], [1, 0], [0, 1]], [0, 0, 0], scheme="euler"
    ).prior("x", GRID),
    "ou": lambda s: ps.OrnsteinUhlenbeck([s, 2], mixing(s)).prior(
        "x", GRID, through=([0.5, 1], [[NAN, 0.2], [0.4, 0.1]])
    ),
    "matern": lambda s: ps.Matern(2.5, s, s).prior("x", GRID, through=([0, 0.75], [1, 0])),
    "integrated": lambda s: ps.IntegratedBrownianMotion(s, 0, s).prior("x", GRID, through=(1, 1)),
    "groups": lambda s: ps.Diffusion(well, s * np.array([1, 0.5, 2]), [0, 1, 2]).prior(
        "x", GROUPS, through=([1, 1.5], [0.5, 0.1], ["a", "b"])
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_density_in_noise_is_the_density_of_the_path_times_the_jacobian(case):
    with pm.Model() as model:
        CASES[case](pm.Data("s", 0.6))
    (rv,), rng = model.free_RVs, np.random.default_rng(0)
    path = model.replace_rvs_by_values([rv])[0]
    forward = flat_function(model, [path, model.logp()])
    noise = 0.5 * rng.standard_normal(size_of(model))
    value, logp = forward(noise)

    given = pt.constant(value)
    found = model.rvs_to_transforms[rv].forward(given, *rv.owner.inputs).eval(mode=MODE).ravel()
    np.testing.assert_allclose(forward(found)[0], value, atol=1e-10)

    units = 1e-6 * np.eye(len(noise))
    jacobian = np.array([(forward(noise + e)[0] - forward(noise - e)[0]).ravel() for e in units]).T
    law = rv.owner.op.law
    random = np.zeros((law.recursion.rows, law.recursion.states), dtype=bool)
    for row, kind in zip(random, law.recursion.kinds, strict=True):
        row[[slot.column for slot in slots(law.recursion.steps[kind].coordinates)]] = True
    _, stretches, directions = np.linalg.svd(jacobian[random.ravel()] / 2e-6)
    unused = directions[len(stretches) :] @ noise
    expected = pm.logp(rv, given).eval(mode=MODE) + np.log(stretches).sum()
    assert logp == pytest.approx(expected + stats.norm.logpdf(unused).sum(), abs=1e-5)


def driven_from_another_grid(s):
    v = ps.BrownianMotion(s).prior("v", GRID)
    return ps.ODE(lambda x, t: GRID.at(v, t) * x, 1).prior("x", ps.Grid(0, 0.9, 5, dim="own"))


MORE = {
    "driven": driven,
    "forced": lambda s: ps.ODE(
        ps.lorenz63(rho=28 * s), pm.Normal.dist([1, 1, 1]), ps.OrnsteinUhlenbeck(s, 1)
    ).prior("x", ps.Grid(0, 0.1, 4)),
    "other grid": driven_from_another_grid,
    "variable bound": lambda s: ps.Diffusion(lambda x, t: 1 - x, 0.3, 1, lower=-s).prior("x", GRID),
}


@pytest.mark.parametrize("case", CASES | MORE)
def test_gradient(case):
    with pm.Model() as model:
        x = (CASES | MORE)[case](pm.LogNormal("s", -0.5, 0.3))
        pm.Potential("data", pt.sum(pt.cos(x)))
    density, rng = density_function(model), np.random.default_rng(1)
    point = 0.3 * rng.standard_normal(size_of(model))
    slopes = [density(point + e)[0] - density(point - e)[0] for e in 1e-5 * np.eye(len(point))]
    np.testing.assert_allclose(density(point)[1], np.divide(slopes, 2e-5), rtol=1e-5, atol=1e-6)
