"""Executors and folders, with a model and a sampler that need no compiling."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pytensor.compile.ops import wrap_py
from pytensor.tensor import dscalar

from pymc_pathspace.analysis import compare_samplers, refinement_study
from pymc_pathspace.analysis.fingerprint import digest
from pymc_pathspace.diagnostics import PathSamplingWarning
from pymc_pathspace.grid import Grid

GRID = Grid(0, 1, 2)
SPAWN = multiprocessing.get_context("spawn")
INTERPRETED = {"mode": "FAST_COMPILE"}


def build(grid, y=0.5, power=1):
    with pm.Model() as model:
        grid.register(model)
        slope = pm.Normal("slope")
        pm.Deterministic("x", slope * grid.nodes**power, dims=grid.dims)
        pm.Normal("y", slope, observed=y)
    return model


def metropolis():
    return pm.Metropolis(compile_kwargs=INTERPRETED)


SETTINGS = {
    "draws": 15,
    "tune": 0,
    "chains": 2,
    "cores": 1,
    "random_seed": 7,
    "progressbar": False,
    "compile_kwargs": INTERPRETED,
}


def study(build=build, grid=GRID, **options):
    return refinement_study(build, grid, **{"levels": 3, "step": metropolis, **SETTINGS, **options})


def assert_same(first, second):
    assert len(first.idatas) == 3
    for one, other in zip(first.idatas, second.idatas, strict=True):
        xr.testing.assert_equal(one["posterior"].dataset, other["posterior"].dataset)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return study(folder=folder), folder


def test_levels_are_nested_and_independent(saved):
    local, _ = saved
    assert [idata["posterior"].sizes["time"] for idata in local.idatas] == [3, 5, 9]
    assert len({idata["posterior"]["slope"].values.tobytes() for idata in local.idatas}) == 3


@pytest.mark.parametrize(
    "pool", [partial(ThreadPoolExecutor, 2), partial(ProcessPoolExecutor, 1, SPAWN)]
)
def test_a_pool_gives_the_same_study_even_from_a_lambda(saved, pool):
    with pool() as executor:
        assert_same(study(lambda grid: build(grid), executor=executor), saved[0])


def test_dask_gives_the_same_study_though_a_worker_is_killed(saved, tmp_path):
    distributed = pytest.importorskip("distributed")

    def dies_once(grid):
        if grid.n == 4 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return build(grid)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same(study(dies_once, executor=client.get_executor()), saved[0])
        with pytest.raises(TypeError, match="get_executor"):
            study(executor=client)
    assert (tmp_path / "died").exists()


def drive_until_killed(folder):
    def dies_on_the_last_level(grid):
        if grid.n == 8 and (folder / "level0.nc").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return build(grid)

    study(dies_on_the_last_level, folder=folder)


def test_a_killed_driver_loses_no_finished_run(saved, tmp_path):
    driver = SPAWN.Process(target=drive_until_killed, args=(tmp_path,))
    driver.start()
    driver.join()
    assert driver.exitcode == -signal.SIGKILL
    written = {path: path.stat().st_mtime_ns for path in sorted(tmp_path.iterdir())}
    assert [path.name for path in written] == ["level0.nc", "level1.nc"]
    assert_same(study(folder=tmp_path), saved[0])
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_a_write_that_breaks_off_leaves_no_file(tmp_path, monkeypatch):
    def breaks_off(self, path, **options):
        path.write_bytes(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", breaks_off)
    with pytest.raises(OSError, match="disk full"):
        study(folder=tmp_path, levels=1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"build": partial(build, y=0.6)}, "other data"),
        ({"build": partial(build, power=2)}, "another model"),
        ({"grid": Grid(0, 2, 2)}, "another grid"),
        ({"draws": 16}, "other settings"),
        ({"random_seed": 8}, "other settings"),
        ({"step": lambda: pm.Metropolis(scaling=2.0)}, "other settings"),
    ],
)
def test_a_folder_refuses_another_study(saved, options, message):
    with pytest.raises(ValueError, match=message):
        study(folder=saved[1], levels=1, **options)


@pytest.mark.parametrize("outlined", [True, False])
def test_a_folder_from_another_python_resumes_with_a_warning(saved, tmp_path, outlined):
    for path in saved[1].glob("*.nc"):
        idata = xr.load_datatree(path)
        idata.attrs |= {"study_settings": "other bytecode", "study_python": "cpython-313"}
        if not outlined:
            del idata.attrs["study_outline"], idata.attrs["study_python"]
        idata.to_netcdf(tmp_path / path.name)
    with pytest.warns(PathSamplingWarning, match="Another Python"):
        assert_same(study(folder=tmp_path), saved[0])
    with pytest.raises(ValueError, match="other settings" if outlined else "other data"):
        study(folder=tmp_path, **({"draws": 16} if outlined else {"build": partial(build, y=0.6)}))


def test_a_folder_from_a_release_with_other_graphs_resumes_with_a_warning(saved, tmp_path):
    for path in saved[1].glob("*.nc"):
        idata = xr.load_datatree(path)
        idata.attrs["study_model"] = "another graph"
        del idata.attrs["study_graphs"]
        idata.to_netcdf(tmp_path / path.name)
    with pytest.warns(PathSamplingWarning, match="Another release"):
        assert_same(study(folder=tmp_path), saved[0])
    with pytest.raises(ValueError, match="other data"):
        study(partial(build, y=0.6), folder=tmp_path)


def test_a_folder_notices_a_change_inside_a_black_box(tmp_path):
    def with_black_box(grid, scale):
        box = wrap_py([dscalar], [dscalar])(lambda slope: np.asarray(-scale * slope**2))
        with build(grid) as model:
            pm.Potential("box", box(model["slope"]))
        return model

    for _ in range(2):
        study(partial(with_black_box, scale=1), folder=tmp_path, levels=1)
    with pytest.raises(ValueError, match="another model"):
        study(partial(with_black_box, scale=2), folder=tmp_path, levels=1)


def test_functions_are_told_apart_by_what_they_close_over():
    def scaled(scale):
        return lambda: pm.Metropolis(scaling=scale)

    assert digest(scaled(np.ones(2000))) == digest(scaled(np.ones(2000)))
    assert digest(scaled(np.ones(2000))) != digest(scaled(np.insert(np.ones(1999), 1000, 2)))


@pytest.mark.parametrize("saving", [False, True])
def test_one_failed_level_does_not_lose_the_others(tmp_path, saving):
    def fails_in_the_middle(grid):
        return build(grid, y=1 / (grid.n - 4))

    with pytest.warns(PathSamplingWarning, match="level1: ZeroDivisionError"):
        partly = study(fails_in_the_middle, folder=tmp_path if saving else None)
    assert list(partly.failures) == [4]
    assert list(partly.summary().loc["slope"].index) == [2, 8]


def test_an_interrupted_run_is_not_saved(tmp_path):
    def interrupt(trace, draw):
        if draw.chain == 1 and draw.draw_idx == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(folder=tmp_path, callback=interrupt)
    assert list(tmp_path.iterdir()) == []


def test_mistakes_that_spoil_every_level_are_raised():
    with pytest.raises(TypeError, match="must return the PyMC model"):
        study(lambda grid: None)
    with build(GRID), pytest.raises(TypeError, match="Pass its class"):
        study(step=metropolis())


def test_a_comparison_resumes_when_a_sampler_is_added(tmp_path):
    compare = partial(compare_samplers, build, GRID, levels=1, seeds=2, folder=tmp_path, **SETTINGS)
    first = compare({"a/b": metropolis}).table
    second = compare({"c": metropolis, "a/b": metropolis}).table
    assert second.iloc[2:].reset_index(drop=True).equals(first)
    assert list(first["evaluations"]) == [30, 30]
