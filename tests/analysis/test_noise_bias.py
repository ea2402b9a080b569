"""A study of a model with data, whose noise level a coarse grid biases."""

import pymc_pathspace as ps
from benchmarks import datasets, problems


def test_a_study_says_from_which_n_the_noise_level_is_unbiased():
    study = ps.refinement_study(
        lambda grid: problems.unknown_noise(grid.n),
        ps.Grid(0, 20, 100),
        levels=6,
        cores=1,
        random_seed=1,
        progressbar=False,
        var_names=["s"],
    )
    table, exact = study.summary().loc["s"], datasets.posterior("unknown_noise")["s"]
    passed = table[table["verdict"] == "fine enough"]
    assert table.loc[100, "verdict"] == "refine further"
    assert study.verdict() == f"fine enough from n = {passed.index[0]}"
    assert (abs(passed["mean"] - exact["mean"]) < 0.25 * exact["sd"]).all()
    assert abs(table.loc[100, "mean"] - exact["mean"]) > exact["sd"]
