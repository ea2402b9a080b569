"""One path for each subject, and paths that drive one another."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.linalg import block_diag

import pymc_pathspace as ps
from tests.probes import Gaussian, assert_same_law, density_function, exact_law, size_of

# As many groups as nodes, and one group of a single row.
TIMES = {"a": [0, 0.5, 0.75], "b": [0.25, 1.0], "c": [0.5]}
ROWS = pd.DataFrame([(g, t) for g, own in TIMES.items() for t in own], columns=["group", "time"])
GRID = ps.Grid.from_times(ROWS.time, groups=ROWS.group)
RATE, SIGMA, START = np.array([[0.5, 1.0, 2.0], [0.3, 0.6, 0.9], [1.0, -1.0, 2.0]])

# Each takes the values of one group, or model variables that hold those of all.
PROCESSES = {
    "brownian": lambda k, s, x0: ps.BrownianMotion(s, x0, k),
    "ou": lambda k, s, x0: ps.OrnsteinUhlenbeck(k, s, x0),
    "matern": lambda k, s, x0: ps.Matern(1.5, k, s, x0),
    "integrated": lambda k, s, x0: ps.IntegratedBrownianMotion(s, x0, k),
    "scalar": lambda k, s, x0: ps.Diffusion(lambda x, t: k * (t - x), lambda x, t: s + t, x0),
    "timed table": lambda k, s, x0: ps.Diffusion(
        lambda x, t: pt.stack([k, s])[(t > 0.4).astype(int)] * x, s, x0
    ),
    "pair": lambda k, s, x0: ps.Diffusion(
        lambda x, t: [-k * x[0], k * x[0] - x[1]], [0, pt.as_tensor(s)], pt.stack([x0, k], -1)
    ),
    "as many components": lambda k, s, x0: ps.Diffusion(
        lambda x, t: [-k * x[0], -k * x[1], x[0] - s],
        pt.as_tensor(s)[..., None, None] * np.tri(3),
        pt.stack([x0, k, s], -1),
    ),
    "forced": lambda k, s, x0: ps.ODE(lambda x, t: -k * x, x0, ps.OrnsteinUhlenbeck(k, s)),
}


@pytest.mark.parametrize("case", PROCESSES)
@pytest.mark.parametrize("wrap", [pm.Data, lambda name, x: x], ids=["variables", "numbers"])
def test_groups_are_the_separate_paths_side_by_side(case, wrap):
    with pm.Model() as model:
        x = PROCESSES[case](*map(wrap, "ksz", (RATE, SIGMA, START), strict=True)).prior("x", GRID)
    found, evidence = exact_law(model, GRID.at(x, ROWS.time, ROWS.group))
    parts = []
    for own, *numbers in zip(TIMES.values(), RATE, SIGMA, START, strict=True):
        with pm.Model() as model:
            x = PROCESSES[case](*numbers).prior("x", ps.Grid.from_times([*own, 2]))
        parts.append(exact_law(model, x[:-1])[0])
    means, covariances = zip(*parts, strict=True)
    assert_same_law(found, Gaussian(np.concatenate(means), block_diag(*covariances)))
    assert evidence == pytest.approx(0, abs=1e-9)


def test_dims_say_whether_a_vector_is_for_groups_or_components():
    variances = {}
    for dim in ("subject", "component"):
        with pm.Model(coords={"subject": list(TIMES), "component": range(3)}) as model:
            sigma = 2 * pm.Data("sigma", SIGMA / 2, dims=dim)
            x = ps.BrownianMotion(sigma).prior("x", GRID, dims="component")
        variances[dim] = np.diag(exact_law(model, x[:2, 1])[0].cov).reshape(2, 3) / [[0.5], [0.75]]
    np.testing.assert_allclose(variances["subject"], np.tile(SIGMA[:2, None] ** 2, 3))
    np.testing.assert_allclose(variances["component"], np.tile(SIGMA**2, (2, 1)))


@pytest.mark.parametrize("sigma", [np.eye(3), lambda x, t: x[:, None] * np.tri(3)])
def test_a_sigma_with_two_readings_is_refused(sigma):
    with pm.Model(), pytest.raises(ValueError, match="Give each group a matrix"):
        ps.Diffusion(lambda x, t: -x, sigma, np.ones((3, 3))).prior("x", GRID)


@pytest.mark.parametrize("form", [lambda s: [s, 2 * s], lambda s: lambda x, t: [s, 2 * s]])
def test_a_list_of_variables_with_the_groups_dim_is_not_a_matrix(form):
    with pm.Model(coords={"subject": list(TIMES)}) as model:
        sigma = form(pm.Data("s", SIGMA, dims="subject"))
        x = ps.Diffusion(lambda x, t: 0 * x, sigma, [0, 0]).prior("x", GRID)
    np.testing.assert_allclose(exact_law(model, x[1, 1])[0].cov, 0.75 * np.diag([0.6, 1.2]) ** 2)


@pytest.mark.parametrize(
    "process",
    [
        lambda k: ps.BrownianMotion(start=pd.Series(START, index=list("cab"))),
        lambda k: ps.BrownianBridge(end=pd.Series(START, index=list("cab"))),
        lambda k: ps.BrownianMotion(pt.exp(k)),
        lambda k: ps.ODE(lambda x, t: -k * x, 1),
    ],
)
def test_groups_in_another_order_are_refused(process):
    with pm.Model(coords={"subject": list("cab")}):
        k = pm.Normal("k", dims="subject")
        with pytest.raises(ValueError, match="another order than the grid"):
            process(k).prior("x", GRID)
        process = ps.BrownianMotion(drift=k[[1, 2, 0]])
        assert process.prior("reordered", GRID).type.shape == (3, 3)


def test_groups_in_another_order_are_refused_if_their_numbers_are_text():
    grid = ps.Grid.from_times([1.0] * 3, start=0, groups=[10, 2, 33])
    with pm.Model(coords={"id": ["10", "2", "33"]}), pytest.raises(ValueError, match="order"):
        ps.BrownianMotion(drift=pm.Normal("k", dims="id")).prior("x", grid)


@pytest.mark.parametrize("doses", [2, 3])
def test_a_drift_may_sum_over_a_groups_doses_but_not_over_the_groups(doses):
    grid = ps.Grid.from_times([4.0] * 3, substeps=4, start=0, groups=list("abc"))
    table = np.array([[0, 1, 3], [2, 3, 9], [1, 9, 9.0]])[:, :doses]
    with pm.Model(coords={"subject": grid.groups, "dose": range(doses)}):
        times = pm.Data("times", table, dims=("subject", "dose"))
        for pooled in (
            lambda x, t: pt.sum(t > times),
            lambda x, t: pt.dot(times[:, 0], x - times[:, 1]),
            lambda x, t: times[:, 0] @ (x - times[:, 1]),
            lambda x, t: pt.einsum("ij,ij->", times, x - times),
        ):
            with pytest.raises(ValueError, match="over all 3 groups"):
                ps.ODE(pooled, 0.0).prior("pooled", grid)
        own = ps.ODE(lambda x, t: pt.sum(t > times, axis=-1) * times.max(), 0.0).prior("x", grid)
    np.testing.assert_allclose(pm.draw(own)[:, -1], 9 * np.maximum(4 - table, 0).sum(axis=1))


@pytest.mark.parametrize(
    ("seen", "listed"), [("acd", "abcd"), ([0, 2, 3], range(4)), ("abc", "ab")]
)
def test_a_subject_on_one_side_only_is_named(seen, listed):
    grid = ps.Grid.from_times([4.0] * 3, start=0, groups=list(seen))
    (odd,) = set(seen) ^ set(listed)
    with pm.Model(coords={"subject": list(listed)}), pytest.raises(ValueError, match=f"s {odd}\\."):
        ps.OrnsteinUhlenbeck(1, 1, pm.Normal("mean", dims="subject")).prior("x", grid)


def test_numbered_components_are_not_taken_for_numbered_groups():
    grid = ps.Grid.from_times([4.0] * 3, start=0, groups=range(3))
    with pm.Model(coords={"axis": range(2)}):
        x = ps.OrnsteinUhlenbeck(1, 1, pm.Normal("mean", dims="axis")).prior("x", grid)
    assert x.type.shape == (3, 2, 2)


def test_a_drift_cannot_pull_a_group_towards_the_mean_of_all():
    grid = ps.Grid.from_times([4.0] * 3, start=0, groups=list("abc"))
    with pm.Model(), pytest.raises(ValueError, match="act on each other"):
        ps.Diffusion(lambda x, t: x.mean() - x, 1.0, 0.0).prior("x", grid)


def test_a_list_of_group_variables_as_long_as_the_groups_is_not_transposed():
    with pm.Model(coords={"subject": list(TIMES)}) as model:
        start = [pm.Data(f"z{i}", x, dims="subject") for i, x in enumerate((RATE, SIGMA, START))]
        x = ps.BrownianMotion(start=start).prior("x", GRID)
    expected = np.column_stack([RATE, SIGMA, START]).ravel()
    np.testing.assert_allclose(exact_law(model, x[:, 0])[0].mean, expected)


def test_the_users_own_name_for_the_groups_is_not_a_state_axis():
    with pm.Model(coords={"subject": list(TIMES)}):
        assert ps.BrownianMotion().prior("x", GRID, dims=("subject", "time")).type.shape == (3, 3)


def test_a_matrix_with_as_many_columns_as_groups_is_a_matrix():
    root = np.array([[1.0, 0.5, 0.2], [0.0, 0.3, 0.7]])
    with pm.Model() as model:
        x = ps.BrownianMotion(root, [0, 0]).prior("x", GRID)
    np.testing.assert_allclose(exact_law(model, x[1, 1])[0].cov, 0.75 * root @ root.T)


def test_shuffling_rows_changes_no_density():
    data = ROWS.assign(exact=[0.1, np.nan, 0.5, 0.7, 0.2, np.nan], noisy=np.arange(6.0))
    results = []
    for rows in (data, data.sample(frac=1, random_state=0), data[::-1]):
        grid = ps.Grid.from_times(rows.time, groups=rows.group, substeps=2, start=-1)
        with pm.Model() as model:
            k = pm.LogNormal("k", shape=3)
            process = ps.Diffusion(lambda x, t: -k * pt.sin(x), 0.5, pm.Normal.dist())  # noqa: B023
            x = process.prior("x", grid, through=(rows.time, rows.exact, rows.group))
            pm.Normal("y", grid.at(x, rows.time, rows.group), observed=rows.noisy)
        results.append(np.append(*density_function(model)(np.cos(np.arange(size_of(model))))))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-12)


@pytest.mark.parametrize("driver_grid", [ps.Grid(0, 1, 4), ps.Grid(0, 2, 4, dim="coarse")])
def test_one_path_drives_another(driver_grid):
    with pm.Model() as model:
        v = ps.BrownianMotion(start=1).prior("v", driver_grid)
        x = ps.ODE(lambda x, t: driver_grid.at(v, t), 0).prior("x", ps.Grid(0, 1, 4))
    h = driver_grid.steps[0]
    cov = np.array([[1 / 3 - h**2 / 12, 1 / 2], [1 / 2, 1]])
    law, _ = exact_law(model, pt.stack([x[-1], driver_grid.at(v, 1.0)]))
    assert_same_law(law, Gaussian(np.ones(2), cov))


def test_each_group_reads_its_own_driver_or_a_common_one():
    common = ps.Grid(0, 1, 4, dim="common")
    with pm.Model() as model:
        own = ps.BrownianMotion(1, START).prior("own", GRID)
        shared = ps.BrownianMotion(1, 10).prior("shared", common)
        process = ps.ODE(lambda x, t: GRID.at(own, t) + common.at(shared, t), 0)
        x = process.prior("x", GRID)
        later = process.conditional("later", [2.0])
    law, _ = exact_law(model, pt.concatenate([x[:, -1], later[:, 0]]))
    np.testing.assert_allclose(law.mean, np.tile(10 + START, 2) * [0.75, 0.75, 0, 2, 1.75, 1.5])
