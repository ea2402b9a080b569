"""Studies of a real diffusion with the package's samplers, against Euler's closed form."""

import numpy as np
import pymc as pm
import pytest

import pymc_pathspace as ps
from pymc_pathspace.analysis import compare_samplers, refinement_study
from pymc_pathspace.diagnostics import check

START, RATE = 10.0, 2.0
GRID = ps.Grid(0, 1, 8)
OPTIONS = {"chains": 2, "cores": 1, "tune": 300, "random_seed": 0, "progressbar": False}


def build(grid, power=1):
    with pm.Model() as model:
        decay = ps.Diffusion(lambda x, t: -RATE * x**power, 1.0, START, scheme="euler")
        decay.prior("x", grid)
    return model


def test_a_study_finds_eulers_bias_and_the_limit(tmp_path):
    study = refinement_study(build, GRID, draws=8000, folder=tmp_path, **OPTIONS)
    rows = study.summary().loc["x at time 1"]
    n = rows.index.to_numpy()
    assert np.all(abs(rows["mean"] - START * (1 - RATE / n) ** n) < 4 * rows["mcse"])
    limit, error = rows.loc[8, ["extrapolated", "extrapolated_error"]]
    assert abs(limit - START * np.exp(-RATE)) < 4 * error < 0.2
    assert (rows.loc[8, "verdict"], rows.loc[64, "verdict"]) == ("refine further", "fine enough")
    assert not any(study.findings.values())

    resumed = refinement_study(build, GRID, draws=8000, folder=tmp_path, **OPTIONS)
    assert resumed.summary().equals(study.summary())
    with pytest.raises(ValueError, match="another model"):
        refinement_study(lambda g: build(g, 0), GRID, draws=8000, folder=tmp_path, **OPTIONS)


def test_the_samplers_agree_and_report_their_costs():
    samplers = [ps.PCN, ps.SPDELangevin, ps.PathHMC]
    comparison = compare_samplers(build, GRID, samplers, levels=1, seeds=2, draws=500, **OPTIONS)
    table = comparison.summary()
    assert list(table.index.unique("sampler")) == ["PCN", "SPDELangevin", "PathHMC"]
    assert not table["disagrees"].any()
    assert (table[["acceptance", "ess_per_evaluation", "ess_per_second"]] > 0).all(axis=None)
    assert not any(map(check, comparison.idatas.values()))
