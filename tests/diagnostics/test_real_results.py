"""The readers of results, on what PyMC's samplers and back ends really return."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from pymc_pathspace.diagnostics import check, summary
from pymc_pathspace.diagnostics.results import read_stat
from pymc_pathspace.grid import Grid

DATES = pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-05", "2024-06-01", "2024-06-03"])


def sample(**options):
    grid = Grid.from_times(DATES, unit="1D", groups=list("aaabb"))
    with pm.Model() as model:
        grid.register(model)
        pm.Normal("s")
        pm.Normal("x", dims=grid.dims)
        return pm.sample(200, tune=200, chains=2, cores=1, random_seed=0, quiet=True, **options)


def assert_readable(idata):
    table = summary(idata)
    assert list(table.index) == ["s", "x"]
    assert table.loc["x", "ess_time"] in DATES
    assert check(idata) == []
    assert 0.5 < read_stat(idata, "acceptance_rate").mean() < 1
    assert np.all(read_stat(idata, "n_steps") >= 1)


def test_nuts():
    assert_readable(sample(nuts_sampler="pymc"))


def test_nutpie():
    pytest.importorskip("nutpie")
    assert_readable(sample(nuts_sampler="nutpie"))


def test_zarr_trace():
    pytest.importorskip("zarr")
    from pymc.backends.zarr import ZarrTrace

    assert_readable(sample(nuts_sampler="pymc", trace=ZarrTrace(draws_per_chunk=200)))
