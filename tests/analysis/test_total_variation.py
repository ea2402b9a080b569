"""The distance between levels, against transfer matrices and closed forms."""

import json

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_pathspace as ps
from benchmarks.datasets import DATA
from benchmarks.laws import model_of
from pymc_pathspace.analysis.refinement import RefinementStudy

EXACT = json.loads((DATA / "marginals.json").read_text())["tv"]
OPTIONS = {"chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}


def exact(formula, column, n):
    (case,) = (case for case in EXACT["cases"] if case["F"] == formula)
    return np.array(case[column])[np.searchsorted(EXACT["n"], n)]


def study_of(F, levels=4):
    process = ps.StationarySPDE(F, rule="fe")
    return ps.refinement_study(lambda g: model_of(process, g), ps.Grid(0, 1, 8), levels, **OPTIONS)


def test_finite_elements_converge_at_order_one():
    table = study_of(lambda u: 2 * pt.cos(3 * u)).total_variation()
    expected = 0.75 * exact("2*cos(3*x)", "fe", table.index)
    assert (table["lower"] - 3 * table["mcse"] < expected).all()
    assert (table["upper"] + 3 * table["mcse"] > expected).all()
    assert (table["upper"] - table["lower"] < expected / 3).all()
    assert (table["verdict"] == "resolved").all()
    assert table["slope"].iloc[0] == pytest.approx(-1, abs=0.15)


def test_a_quadratic_potential_is_unresolved_until_it_is_embedded():
    study = study_of(lambda u: -2 * u**2, levels=3)
    table = study.total_variation()
    assert (table["verdict"] == "unresolved").all()
    assert table["slope"].isna().all()
    table = study.total_variation(embedded=True)
    # The log weight is nearly normal, and the fine grid holds 1 - 1/16 of its variance.
    expected = np.sqrt(15 / 16) * exact("-2*x**2", "bridge_embedded", table.index)
    assert (np.abs(table["upper"] - expected) < 4 * table["mcse"]).all()
    assert table["slope"].iloc[0] == pytest.approx(-1, abs=0.15)


def test_an_exact_process_is_at_no_distance_whatever_its_sigma():
    def build(grid):
        with pm.Model() as model:
            sigma = pm.LogNormal("sigma", 0, 0.5) * np.array([[1, 0], [0.5, 0.7]])
            u = ps.BrownianMotion(sigma, start=np.zeros(2)).prior("u", grid)
            pm.Normal("y", grid.at(u, 1, "a"), 0.5, observed=[1.0, 0.2])
        return model

    grid = ps.Grid.from_times([0, 0.3, 1, 0, 0.5, 0, 2], groups=list("aaabbcc"))
    # The weight is one constant everywhere, so any draws will do.
    variables = build(grid).free_RVs
    draws = pm.draw(variables, 50, random_seed=1, mode="FAST_COMPILE")
    posterior = {rv.name: x[None] for rv, x in zip(variables, draws, strict=True)}
    study = RefinementStudy(build, [grid], [az.from_dict({"posterior": posterior})])
    table = study.total_variation(embedded=True)
    assert table["upper"].iloc[0] < 1e-9
    assert table["verdict"].iloc[0] == "unresolved"
