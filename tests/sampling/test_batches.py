"""Independent proposals that are solved side by side."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_pathspace as ps
from benchmarks.applied import tbill
from benchmarks.linear import local_level
from benchmarks.problems import PROBLEMS
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.moves import Move
from tests.moments import assert_moments, run
from tests.sampling.test_references import own_wells, started


def moving_level():
    """One input has a row for each node, and depends on a parameter."""
    grid = ps.Grid(0, 1, 30)
    with pm.Model() as model:
        level = pm.Normal("slope", 0, 0.2) * grid.times
        process = ps.Diffusion(lambda x, t: pt.sin(grid.at(level, t) - x), 1.0, 0.0)
        pm.Normal("y", process.prior("x", grid)[-1], 0.5, observed=0.3)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: PROBLEMS["bridge"].build(32),
        lambda: PROBLEMS["state_noise"].build(400),
        lambda: PROBLEMS["lorenz_initial"].build(200),
        lambda: PROBLEMS["lorenz_forced"].build(400),
        lambda: tbill(4).model(),
        lambda: own_wells(scheme="euler"),
        moving_level,
    ],
)
def test_an_accepted_proposal_is_what_the_model_makes_of_it_alone(build):
    _, chain = started(build())
    reference, target, rng = chain.kernel.reference, chain.target, np.random.default_rng(0)
    if not chain.kernel.can_batch:
        widths = reference.frame.scale
        reference = chain._fitter.lightly_guided([chain.snapshot.copy()] * 2, widths)
    kernel, alone = (Kernel(target, reference, gradient=True) for _ in range(2))
    assert kernel.can_batch and kernel.resume(chain.snapshot)
    seen = set()
    for _ in range(40):
        kernel.advance(rng, Move(0.0, 0.0, True, independent=1.0))
        assert alone.move_to(kernel.state.w)
        np.testing.assert_allclose(kernel.state.snapshot, alone.state.snapshot, 1e-10, 1e-10)
        seen.add(kernel.state.w[-1])
    assert len(seen) > 8


def test_a_chain_that_is_stored_in_the_middle_of_a_batch_goes_on_alike():
    model = PROBLEMS["observed_well"].build(200)
    step, point = ps.PathHMC(model=model, iterations=1), model.initial_point()
    step.setup_chain(np.random.default_rng(0), 0, 30)
    point, _ = step.step(point)
    assert step.progress.queue[1] > 1
    copy = cloudpickle.loads(cloudpickle.dumps(step))

    def later(step, point=point):
        return [(point := step.step(point)[0])["x_noise__"] for _ in range(20)]

    np.testing.assert_allclose(later(copy), later(step), atol=1e-9)


def test_new_data_reach_the_batches():
    grid = ps.Grid(0, 1, 50)
    with pm.Model() as model:
        sigma = pm.Data("sigma", 1.0)
        x = ps.Diffusion(lambda x, t: -1e-6 * x**3, sigma, 0.0).prior("x", grid)
        pm.Normal("y", x[-1], 1.0, observed=0.0)
        step = ps.PathHMC()
    for value in (1.0, 0.25):
        pm.set_data({"sigma": value}, model=model)
        ends = run(model, step).posterior["x"][..., -1]
        assert step.chain.kernel._batcher
        assert_moments(ends, 0.0, (1 + value**-2) ** -0.5)


def test_the_more_proposals_fail_the_more_draws_take_a_trajectory():
    shares = []
    for case in (PROBLEMS["state_noise"].case(), local_level(np.random.default_rng(0))):
        step = ps.PathHMC(model=(model := case.model()))
        run(model, step, draws=1, chains=1)
        assert step.progress.rates is not None
        shares.append((np.mean(step.progress.rates), step.progress.excursions))
    (_, more), (_, fewer) = sorted(shares)
    assert 0.1 <= fewer < more <= 0.6
