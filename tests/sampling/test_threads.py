"""Chains on several cores: threads if the model is all compiled, and otherwise processes."""

import sys
import threading

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

import pymc_pathspace as ps
from pymc_pathspace.numerics.chain import Chain
from pymc_pathspace.sampling.direct import Run
from tests.moments import run

GRID = ps.Grid(0, 2, 40)
ROWS, SEEN = np.array([10, 20, 30, 40]), np.array([0.8, 0.3, -0.6, -1.1])


def observed(drift, likelihood=lambda x: x):
    with pm.Model() as model:
        rate, sigma = pm.Normal("rate", 1.0, 0.3), pm.LogNormal("sigma", 0, 0.3)
        x = ps.Diffusion(lambda x, t: rate * drift(x), sigma, 1.0, scheme="euler").prior("x", GRID)
        pm.Normal("y", likelihood(x[ROWS]), 0.3, observed=SEEN)
    return model


@pytest.fixture
def restless_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.usefixtures("restless_threads")
@pytest.mark.parametrize(
    "make",
    [ps.PathHMC, ps.PCN, lambda model: ps.PCN(reference="prior", model=model)],
    ids=["hmc", "pcn", "textbook"],
)
def test_threads_that_build_the_same_loops_give_the_draws_of_one_core(make, monkeypatch):
    monkeypatch.setattr(pm, "sample", None)
    step = make(model=(model := observed(lambda x: x - 1.01 * x**3)))
    several, one = (
        run(model, step, 30, chains=6, cores=cores, mp_ctx="spawn").posterior for cores in (4, 1)
    )
    np.testing.assert_array_equal(several["x"], one["x"])


@pytest.mark.parametrize("place", ["drift", "likelihood"])
def test_a_black_box_gives_the_draws_of_one_core(place):
    number = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(-np.sin(x)))
    vector = wrap_py([pt.dvector], [pt.dvector])(np.tanh)
    model = observed(number) if place == "drift" else observed(lambda x: -x, vector)
    step = ps.PCN(model=model)
    assert not step.posterior.function.suits_threads
    two, one = (run(model, step, 20, tune=20, cores=cores).posterior["x"] for cores in (2, 1))
    np.testing.assert_allclose(two, one, atol=1e-9)


def test_an_interrupt_ends_a_long_search_for_a_start(monkeypatch):
    searching, finished = threading.Event(), []

    def search(self, *_):
        searching.set()
        for _ in range(5_000_000):
            self.target.at_prior()
        finished.append(self)

    def interrupted(self):
        for _ in (pauses := in_parallel(self)):
            if searching.is_set():
                pauses.throw(KeyboardInterrupt)
            yield

    in_parallel = Run._in_parallel
    monkeypatch.setattr(Chain, "start", search)
    monkeypatch.setattr(Run, "_in_parallel", interrupted)
    with pytest.raises(KeyboardInterrupt, match="before any chain"):
        run(observed(lambda x: -x), chains=3, cores=2)
    assert not finished
    assert not [thread for thread in threading.enumerate() if "pathspace" in thread.name]
