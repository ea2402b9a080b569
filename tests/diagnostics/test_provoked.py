"""Each failure that the checks name, provoked in our own samplers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

import pymc_pathspace as ps
from benchmarks.problems import PROBLEMS
from tests.moments import run

GRID = ps.Grid(0, 1, 64)


def kinds(idata):
    return {finding.kind: finding for finding in ps.check(idata)}


def test_a_stuck_chain():
    model = PROBLEMS["observed_well"].build(200)
    step = ps.PCN(reference="prior", step_size=1.5, iterations=1, model=model)
    assert "stuck" in kinds(run(model, step, 200))


def test_a_collapsed_step():
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", GRID)
        pm.Normal("y", x[-1], 1e-7, observed=1.0)
    assert "collapsed_step" in kinds(run(model, ps.PCN(reference="prior", model=model), 200))


def test_divergences():
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", GRID)
        pm.Normal("y", x[-1], 0.01, observed=1.0)
        step = ps.PathHMC(reference="prior", step_size=0.6)
    assert "divergences" in kinds(run(model, step, 200))


def test_chains_in_different_modes_with_the_worse_one_named():
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", GRID)
        pm.Normal("y", pt.stack([x[-1] ** 2, 0.2 * x[-1]]), 0.2, observed=[4.0, 0.4])
    starts = [{"x": 2 * GRID.times}, {"x": -2 * GRID.times}]
    with pytest.warns(ps.PathSamplingWarning, match="worse in chain 1.*sample_tempered") as caught:
        run(model, draws=300, initvals=starts, compute_convergence_checks=True)
    assert len([w for w in caught if w.category is ps.PathSamplingWarning]) == 1


def test_wrong_roughness_from_a_smooth_start():
    flat = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.zeros(()))
    grid = ps.Grid(0, 1, 512)
    with pm.Model() as model:
        pm.Potential("y", flat(ps.BrownianMotion().prior("x", grid)[-1]))
        step = ps.PCN(step_size=0.05, iterations=1)
    assert "roughness" in kinds(run(model, step, 400, tune=0, initvals={"x": grid.times}))


def test_twenty_healthy_runs_raise_nothing():
    model = PROBLEMS["unknown_noise"].build(400)
    step = ps.PathHMC(model=model)
    assert [ps.check(run(model, step, random_seed=seed)) for seed in range(20)] == [[]] * 20
