"""What every step promises PyMC and its users, with either reference."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_pathspace as ps
from benchmarks.problems import PROBLEMS
from pymc_pathspace.numerics import moves
from pymc_pathspace.numerics.binding import compiled
from pymc_pathspace.numerics.moves import DIVERGENCE, Plan
from pymc_pathspace.numerics.state import State
from pymc_pathspace.numerics.target import ENERGY
from tests.moments import run

MODEL = PROBLEMS["unknown_noise"].build(400)
integrate = compiled(moves.integrate.py_func)


@pytest.fixture(
    scope="module",
    params=[(s, r) for s in (ps.PCN, ps.SPDELangevin, ps.PathHMC) for r in ("fitted", "prior")],
    ids=lambda choice: f"{choice[0].__name__}-{choice[1]}",
)
def step(request):
    kind, reference = request.param
    return kind(reference=reference, iterations=2, model=MODEL)


def tuned(step, tune=100):
    step.setup_chain(np.random.default_rng(0), tune, 10)
    point = MODEL.initial_point()
    for _ in range(tune):
        point, _ = step.step(point)
    step.stop_tuning()
    # An independent proposal leaves the force out of date.
    assert step.chain.kernel.move_to(step.chain.kernel.state.w)
    return point


def trajectory(step, angle, steps, state=None, velocity=None):
    kernel = step.chain.kernel
    state = State(*map(np.copy, state or kernel.state))
    if velocity is None:
        velocity = np.random.default_rng(1).normal(size=len(state.w))
    frame, kicks = kernel.reference.frame, step.method.kicks
    plan = Plan(angle, steps, kicks, DIVERGENCE)
    error, _ = integrate(frame, kernel.model, state, velocity, plan)
    return error, state._replace(snapshot=kernel.model.snapshot.copy()), velocity


def test_a_trajectory_is_reversible(step):
    tuned(step)
    angle = step.chain.angle / 2
    error, end, velocity = trajectory(step, angle, 3)
    back, start, _ = trajectory(step, angle, 3, end, -velocity)
    assert not np.allclose(end.w, step.chain.kernel.state.w)
    np.testing.assert_allclose(start.w, step.chain.kernel.state.w, atol=1e-8)
    assert back == pytest.approx(-error, abs=1e-7)


def test_the_energy_error_has_the_order_of_the_method(step):
    tuned(step)
    length = step.chain.angle / 4
    if step.method.kicks:
        coarse, fine = (trajectory(step, length / steps, steps)[0] for steps in (8, 16))
        assert coarse / fine == pytest.approx(4, rel=0.05)
    else:
        coarse, fine = (trajectory(step, length / share, 1)[0] for share in (1000, 2000))
        assert coarse / fine == pytest.approx(2, rel=0.05)


def test_the_energy_is_the_models_density_with_the_jacobian_of_the_map(step):
    point = tuned(step)
    logp = MODEL.compile_logp(mode="FAST_COMPILE")
    point, (stats,) = step.step(point)
    assert stats["lp"] == pytest.approx(logp(point), abs=1e-8)
    chain = step.chain
    kernel, target, w = chain.kernel, chain.target, chain.kernel.state.w.copy()

    def values(w):
        assert kernel.move_to(w)
        parts = step.posterior.values(target, kernel.state.snapshot).values()
        return np.concatenate([part.ravel() for part in parts])

    matrix = np.array([values(w + 1e-5 * e) - values(w - 1e-5 * e) for e in np.eye(len(w))]) / 2e-5
    values(w)
    constant = (target.size - target.parameters) * np.log(2 * np.pi) / 2
    claimed = kernel.reference.log_determinant - kernel.state.snapshot[ENERGY] - constant
    assert claimed == pytest.approx(logp(point) + np.linalg.slogdet(matrix)[1], abs=1e-3)


def test_the_force_is_the_gradient_of_the_potential(step):
    tuned(step)
    kernel = type(step.chain.kernel)(step.chain.target, step.chain.kernel.reference, gradient=True)
    w, direction = step.chain.kernel.state.w, np.random.default_rng(2).normal(size=403)

    def potential(w):
        assert kernel.move_to(w)
        return kernel.state.snapshot[ENERGY] - 0.5 * w @ w

    slope = (potential(w + 1e-6 * direction) - potential(w - 1e-6 * direction)) / 2e-6
    potential(w)
    assert kernel.state.force @ direction == pytest.approx(slope, rel=1e-4, abs=1e-4)


def test_tuning_is_frozen_afterwards(step):
    point = tuned(step)
    before = step.progress.reference, step.progress.length, step.progress.iterations
    angles = set()
    for _ in range(50):
        point, (stats,) = step.step(point)
        angles.add(stats["step_size"])
    assert len(angles) == 1
    assert step.progress.reference is before[0]
    assert (step.progress.length, step.progress.iterations) == before[1:]


def test_a_stored_state_and_a_pickled_step_continue_the_chain(step):
    start = tuned(step)
    state, copy = step.sampling_state, cloudpickle.loads(cloudpickle.dumps(step))

    def later(step, point=start):
        for _ in range(10):
            point, _ = step.step(point)
        return point["x_noise__"]

    expected = later(step)
    step.sampling_state = state
    assert not np.allclose(expected, start["x_noise__"])
    np.testing.assert_allclose(later(step), expected, atol=1e-6)
    np.testing.assert_allclose(later(copy), expected, atol=1e-6)


def test_one_core_and_two_give_the_same_draws_from_different_starts(step):
    serial, parallel = (
        run(MODEL, step, draws=20, tune=40, cores=cores).posterior["x"] for cores in (1, 2)
    )
    np.testing.assert_array_equal(serial, parallel)
    assert not np.allclose(serial[0, 0], serial[1, 0])


def test_spawned_processes_and_pm_sample_give_those_draws_too():
    options = {"draws": 20, "tune": 40, "chains": 2, "random_seed": 1}
    with MODEL:
        spawned = pm.sample(
            step=ps.PathHMC(), cores=2, mp_ctx="spawn", compute_convergence_checks=False, **options
        )
    direct = run(MODEL, **options)
    xr.testing.assert_allclose(spawned.posterior.dataset, direct.posterior.dataset, atol=1e-9)
    for group in ("sample_stats", "observed_data"):
        xr.testing.assert_allclose(spawned[group].dataset, direct[group].dataset)
    assert set(spawned.children) == set(direct.children)


def test_one_step_with_kicks_is_the_crank_nicolson_langevin_proposal():
    step = ps.SPDELangevin(model=MODEL)
    tuned(step)
    (u, force, _), angle = step.chain.kernel.state, 0.6
    noise, d = np.random.default_rng(1).normal(size=len(u)), 2 * np.tan(angle / 2) ** 2
    error, (v, new_force, snapshot), _ = trajectory(step, angle, 1)
    np.testing.assert_allclose(v, ((2 - d) * u - 2 * d * force + (8 * d) ** 0.5 * noise) / (2 + d))

    def rho(u, v, force, energy):
        return energy - u @ u / 2 + (v - u) @ force / 2 + d / 4 * (u + v + force) @ force

    ratio = rho(u, v, force, step.chain.snapshot[ENERGY]) - rho(v, u, new_force, snapshot[ENERGY])
    assert -error == pytest.approx(ratio, abs=1e-8)
