"""The Langevin SPDE on the nodes, as a step and as a simulation, against exact answers."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError

import pymc_pathspace as ps
from benchmarks.laws import LAWS, SLOW, grid_of, misfit, model_of
from pymc_pathspace.analysis.quantities import moments
from pymc_pathspace.numerics import langevin
from pymc_pathspace.numerics.elements import Bands
from pymc_pathspace.numerics.normals import Bits
from pymc_pathspace.processes.field import PathEnergy, PathField
from tests import exact

#: In Monte Carlo errors. About 150 figures are compared.
LIMIT = 4.0

COSINE = ps.StationarySPDE(lambda u: 2 * pt.cos(3 * u))


def run(model, draws=1000, tune=200, chains=2, cores=1, others=list, **options):
    with model:
        step = [ps.SPDELangevin(**{"preconditioned": False} | options), *others()]
        settings = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
        return ps.sample(draws, tune=tune, chains=chains, cores=cores, step=step, **settings)


def assert_moments(draws, mean, sd):
    values, errors = moments(np.moveaxis(np.asarray(draws), -1, 0))
    assert np.abs((values - [mean, sd]) / errors).max() < LIMIT
    assert np.max(errors / sd) < 0.1


@pytest.mark.parametrize("options", [{}, {"preconditioned": True, "reference": "prior"}], ids=str)
@pytest.mark.parametrize(
    ("name", "rule"),
    [(name, "fe") for name in LAWS] + [(name, "trapezoid") for name in LAWS if name != SLOW],
)
def test_both_forms_match_the_exact_marginals(name, rule, options):
    model = model_of(LAWS[name](rule), grid_of(name, 16))
    iterations = 600 if name == SLOW else 20
    idata = run(model, iterations=iterations, **options)
    error, mcse = misfit(name, rule, idata.posterior["u"])
    assert np.abs(error / mcse).max() < LIMIT
    assert mcse.max() < 0.1


def test_a_diffusion_has_the_law_of_the_spde_of_its_drift():
    name = "double_well_0_to_0"
    bridge = ps.Diffusion(lambda x, t: 4 * x * (1 - x**2), 1, start=0, end=0)
    idata = run(model_of(bridge, grid_of(name, 128)), iterations=60)
    error, mcse = misfit(name, None, idata.posterior["u"])
    assert np.abs(error / mcse).max() < LIMIT
    assert mcse.max() < 0.03


def test_a_free_end_a_sigma_and_an_observation():
    grid, times = ps.Grid(0, 1, 64), [0.25, 0.5, 1.0]
    with pm.Model() as model:
        u = ps.Diffusion(lambda x, t: -2 * x, 0.5, start=1).prior("u", grid)
        pm.Normal("y", grid.at(u, 0.5), 0.3, observed=0.9)
    law = exact.diffusion(
        lambda x: -2 * x,
        lambda x: -2 + 0 * x,
        1,
        1.0,
        None,
        0.5,
        [(0.5, 0.9, 0.3)],
        lambda x: -x * x,
    )
    draws = run(model).posterior["u"][..., grid.index(times)]
    assert_moments(draws, *exact.continuum(law, times, (-3, 3)))


def test_the_gaussian_part_is_kept_exactly_with_correlated_noise_and_groups():
    sigma, end = np.array([[0.5, 0], [0.4, 0.2]]), np.array([1.0, -2.0])
    grid = ps.Grid.from_times([0, 0.3, 1, 0, 0.5, 0, 2], substeps=3, groups=list("aaabbcc"))
    bridge = ps.BrownianBridge(sigma, np.zeros(2), end)
    idata = run(model_of(bridge, grid), step_size=0.1)
    np.testing.assert_allclose(idata.sample_stats["acceptance_rate"], 1, atol=1e-9)
    mixed = idata.posterior["u"].to_numpy()[:, :, 0, 3] @ [[1, 0, 1], [0, 1, -1]]
    sd = np.sqrt(0.3 * 0.7) * np.linalg.norm([*sigma, sigma[0] - sigma[1]], axis=1)
    assert_moments(mixed, 0.3 * np.array([1, -2, 3]), sd)


@pytest.mark.parametrize("n", [8, 256])
def test_an_unknown_sigma_is_left_to_another_step_and_mixes_on_any_grid(n):
    grid = ps.Grid(0, 1, n)
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", 0, 0.5)
        u = ps.BrownianMotion(sigma).prior("u", grid)
        pm.Normal("y", u[-1], 1, observed=2.5)
    idata = run(model, 500, others=lambda: [ps.PCN([sigma], reference="prior")])
    s = np.exp(np.linspace(-4, 4, 2001))
    weights = np.exp(-2 * np.log(s) ** 2 - 2.5**2 / (2 + 2 * s**2)) / np.sqrt(1 + s**2)
    mean, square = (np.average(s**k, weights=weights) for k in (1, 2))
    draws = idata.posterior["sigma"].to_numpy()[..., None]
    assert_moments(draws, [mean], [np.sqrt(square - mean**2)])


def test_only_one_half_survives_refinement():
    def acceptance(n, **options):
        idata = run(model_of(COSINE, ps.Grid(0, 1, n)), 1000, 0, 1, iterations=1, **options)
        return float(idata.sample_stats["acceptance_rate"].mean())

    coarse, fine = (acceptance(n, step_size=0.1) for n in (16, 1024))
    assert fine > 0.4
    assert abs(fine - coarse) < 0.1
    assert acceptance(16, step_size=0.1, theta=0.49) > 0.2
    assert acceptance(256, step_size=0.1, theta=0.49) < 0.01
    assert acceptance(256, step_size=0.1, theta=0.51) < 0.01
    assert acceptance(16, step_size=1, theta=1, preconditioned=True) > 0.4
    assert acceptance(1024, step_size=1, theta=1, preconditioned=True) < 0.01


@pytest.mark.parametrize("options", [{}, {"theta": 1, "preconditioned": True}], ids=str)
def test_any_theta_keeps_the_law(options):
    name = "robin_spde"
    model = model_of(LAWS[name]("fe"), grid_of(name, 16))
    error, mcse = misfit(name, "fe", run(model, **{"theta": 0.7} | options).posterior["u"])
    assert np.abs(error / mcse).max() < LIMIT
    assert mcse.max() < 0.05


def test_the_first_draw_is_as_rough_as_it_should_be():
    n = 4096
    idata = run(model_of(COSINE, ps.Grid(0, 1, n)), 1, 0, 1, step_size=0.1, iterations=1)
    variation = np.square(np.diff(idata.posterior["u"])).sum()
    assert abs(variation - 1) < LIMIT * np.sqrt(2 / n)


def test_a_region_without_a_density_is_never_entered_and_the_step_is_frozen():
    idata = run(
        model_of(ps.StationarySPDE(lambda u: 0.1 * pt.sqrt(0.4 - u)), ps.Grid(0, 1, 8)), 300
    )
    assert (idata.posterior["u"] <= 0.4).all()  # xarray's max would skip NaN
    assert idata.sample_stats["n_nonfinite"].sum() > 0
    steps = idata.sample_stats["step_size"].to_numpy()
    assert (steps > 0).all()
    assert (steps == steps[:, :1]).all()


def test_chains_are_the_same_in_other_processes_and_after_pickling():
    model = model_of(COSINE, ps.Grid(0, 1, 8))
    here, forked = (run(model, 20, 20, cores=cores).posterior["u"] for cores in (1, 2))
    np.testing.assert_array_equal(here, forked)
    step, point = ps.SPDELangevin(preconditioned=False, model=model, rng=1), model.initial_point()
    point, _ = step.step(point)
    copy = cloudpickle.loads(cloudpickle.dumps(step))
    np.testing.assert_allclose(*(s.step(point)[0]["u_noise__"] for s in (step, copy)), atol=1e-9)


@pytest.mark.parametrize(
    ("process", "options", "error", "message"),
    [
        (ps.Matern(1.5, 1), {}, ValueError, "no Brownian reference"),
        (ps.Diffusion(lambda x, t: -x, lambda x, t: 1 + x * x, 0), {}, ValueError, "no Brownian"),
        (ps.BrownianMotion([1, 0], [0, 0]), {}, ValueError, "no Brownian reference"),
        (COSINE, {"theta": 2}, ValueError, "theta must"),
        (COSINE, {"step_size": 0}, ValueError, "time step"),
        (ps.StationarySPDE(lambda u: pt.log(u - 0.5)), {}, SamplingError, "No start"),
    ],
)
def test_what_cannot_be_sampled_is_explained(process, options, error, message):
    with pytest.raises(error, match=message):
        run(model_of(process, ps.Grid(0, 1, 4)), 1, 0, **options)


@pytest.mark.parametrize("metric", ["mass", "stiffness", "uneven"])
def test_a_preconditioner_leaves_the_law_unchanged(metric):
    """No Metropolis test is made, so it is the equation itself that must keep the law."""
    name, rng = "robin_spde", np.random.default_rng(1)
    model = model_of(LAWS[name]("fe"), grid_of(name, 16))
    field = PathField(PathEnergy(model, model["u"]), point := model.initial_point())
    field.move_to(point)
    matrices = field.equation.elements._asdict()
    A = matrices.get(metric, Bands(np.linspace(0.02, 0.2, 17), np.zeros(17)))
    draws, deltas = np.empty((1, 4000, 17)), np.full(100, 0.004)
    for draw in draws[0]:
        langevin.advance(field.equation, field.state, A, deltas, 0.5, False, Bits.of(rng))
        draw[:] = field.path
    error, mcse = misfit(name, "fe", draws)
    assert np.abs(error / mcse).max() < LIMIT
    assert mcse.max() < 0.05


@pytest.mark.parametrize("name", ["double_well_0_to_0", "robin_spde", "neumann_dirichlet_spde"])
def test_a_simulation_with_short_steps_matches_the_exact_marginals(name):
    field = LAWS[name]("fe").simulate(grid_of(name, 16), 500, 0.0005, frames=5000, random_seed=1)
    error, mcse = misfit(name, "fe", field.to_numpy()[None])
    assert np.abs(error / mcse).max() < LIMIT
    assert mcse.max() < 0.05


def test_the_bias_of_a_simulation_falls_with_its_step():
    """With F = -c u^2 / 2 and one free node, the variance is 1 / ((K + cM) (1 - c step / 2))."""
    process, grid = ps.StationarySPDE(lambda u: -5.0 * u**2, rule="fe"), ps.Grid(0, 1, 2)
    for step in (0.1, 0.01):
        field = process.simulate(grid, 2000, step, frames=10_000, random_seed=1)
        sd = ((4 + 10 / 3) * (1 - 5 * step)) ** -0.5
        assert_moments(field.to_numpy()[None, :, 1:2], [0], [sd])


def test_a_simulation_is_a_labelled_field_that_keeps_its_ends():
    grid, process = ps.Grid(0, 2, 8), ps.StationarySPDE(pt.cos, ps.Dirichlet(0.5))
    field = process.simulate(grid, 1, 0.03, frames=10, initial=3, random_seed=1)
    assert field.dims == ("tau", "time")
    np.testing.assert_allclose(field["tau"], np.linspace(0, 1, 11))
    np.testing.assert_array_equal(field["time"], grid.times)
    np.testing.assert_array_equal(field[0], [0.5, *[3] * 7, 0])
    np.testing.assert_array_equal(field[-1, [0, -1]], [0.5, 0])
    assert field.attrs["time_step"] == pytest.approx(0.025)


def test_a_simulation_that_overflows_says_so():
    with pytest.raises(FloatingPointError, match="lower time_step"):
        LAWS["double_well_0_to_0"]("fe").simulate(ps.Grid(0, 1, 8), 100, 0.5, random_seed=1)
