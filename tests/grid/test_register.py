"""What a grid leaves in a model and in its results."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from pymc.model.transform.optimization import freeze_dims_and_data

from pymc_pathspace.grid import Grid

DATES = pd.date_range("2024-03-30", periods=3, freq="D", tz="Europe/Berlin")
UTC = DATES.tz_convert(None).to_numpy()


def saved_result(grid, folder):
    with pm.Model() as model:
        grid.register(model)
        pm.Normal("x", dims=grid.dims)
        idata = pm.sample_prior_predictive(2, compile_kwargs={"mode": "FAST_COMPILE"})
    idata.to_netcdf(folder / "result.nc")
    return xr.load_datatree(folder / "result.nc")


def test_dates_with_a_zone_survive_netcdf(tmp_path):
    grid = Grid.from_times(DATES, unit="1h")
    result = saved_result(grid, tmp_path)
    assert_array_equal(result["prior"]["time"], UTC)
    assert_array_equal(result["constant_data"]["time_nodes"], [0, 24, 47])


def test_grouped_dates_are_recoverable(tmp_path):
    grid = Grid.from_times(DATES, unit="1h", groups=["b", "a", "b"])
    data = saved_result(grid, tmp_path)["constant_data"]
    assert data["time_nodes"].dims == ("group", "time")
    assert list(data["group"].values) == ["a", "b"]
    assert_array_equal(data["time"], [0, 1])
    assert_array_equal(data["time_dates"].values.astype("datetime64[us]"), UTC[[[1, 1], [0, 2]]])


def test_registering_again_changes_nothing():
    with pm.Model(coords={"time": [0, 1, 2]}) as model:
        Grid(0, 2, 2).register(model)
        with pm.Model("inner") as inner:
            Grid(0, 2, 2).register(inner)
    for each in (model, model.copy(), freeze_dims_and_data(model)):
        Grid(0, 2, 2).register(each)
        assert list(each.named_vars) == ["time_nodes"]


@pytest.mark.parametrize("groups", [None, np.array(["a", "a"])])
def test_another_grid_needs_its_own_dim(groups):
    model = pm.Model()
    Grid.from_times([0, 1], groups=groups).register(model)
    with pytest.raises(ValueError, match="dim="):
        Grid.from_times([0, 2], groups=groups).register(model)
    Grid.from_times([0, 2], groups=groups, dim="age").register(model)
    assert_array_equal(model["age_nodes"].get_value().ravel(), [0, 2])
