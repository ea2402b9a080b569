"""Every Python block of the README and the manual, from top to bottom of each page."""

import re
from contextlib import ExitStack, nullcontext

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from distributed import LocalCluster

import pymc_pathspace as ps
from tests.manual.pages import ROOT, script
from tests.moments import run

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if script(page)]
MODULES = {"np": np, "pm": pm, "pt": pt, "ps": ps}


def a_result():
    grid, t_obs = ps.Grid(0, 1, 8), np.array([0.5, 1.0])
    y = np.array([[0.3, 0.1, -0.2], [0.5, -0.4, 0.0]])
    with pm.Model() as model:
        x = ps.BrownianMotion(start=np.zeros(3)).prior("x", grid)
        pm.Normal("y", grid.at(x, t_obs), 0.3, observed=y)
        idata = run(model, draws=200)
        idata.update(pm.sample_prior_predictive(200, random_seed=1))
    return MODULES | {"idata": idata, "t_obs": t_obs, "y": y, "x_true": pm.draw(x, random_seed=1)}


def some_data():
    return MODULES | {"t_obs": np.array([0.1, 0.2, 0.3]), "y": np.array([0.9, 1.2, 0.8])}


def an_open_model():
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", 0, 0.5)
        x = ps.BrownianMotion(sigma).prior("x", ps.Grid(0, 1, 64))
    return MODULES | {"x": x, "sigma": sigma, "open_model": model}


def a_model_to_study():
    def build(grid):
        with pm.Model() as model:
            x = ps.BrownianMotion().prior("x", grid)
            pm.Normal("y", grid.at(x, [1]), 0.5, observed=[0.3])
        return model

    return MODULES | {"build": build, "grid": ps.Grid(0, 1, 1)}


#: What a page takes the reader to have already. Every other page starts from nothing.
GIVEN = {
    "diagnostics": a_result,
    "refinement": some_data,
    "spde": an_open_model,
    "studies": a_model_to_study,
}


def execute(program, name, namespace):
    """Run a page. A cluster on loopback stands in for any that it connects to."""
    program = re.sub(r"\bClient\([^)]*\)", "Client(local_cluster())", program)
    with ExitStack() as stack:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        namespace["local_cluster"] = lambda: stack.enter_context(
            LocalCluster(n_workers=1, threads_per_worker=1, **loopback)
        )
        stack.enter_context(namespace.pop("open_model", nullcontext()))
        exec(compile(program, name, "exec"), namespace | {"__name__": "__main__"})


@pytest.mark.manual
@pytest.mark.filterwarnings("error:Some runs failed")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_runs(page):
    execute(script(page), page, GIVEN.get(page.stem, dict)())


def test_blocks_keep_their_lines_and_other_languages_are_left_out(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na = 1\n```\n```sh\nls\n```\n- b\n  ```python\n  b = 2\n  ```\n")
    assert script(page).splitlines() == ["", "a = 1", *[""] * 6, "b = 2"]
