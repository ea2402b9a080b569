"""The advice and the rows fit the run that they describe."""

import numpy as np
import pymc as pm
import pytest

import pymc_pathspace as ps
from tests.diagnostics.synthetic import autoregression, brownian, result
from tests.moments import run


@pytest.mark.parametrize("tempered", [False, True])
@pytest.mark.parametrize(("kind", "correlation", "gap"), [("modes", 0.2, 10), ("mixing", 0.95, 0)])
def test_tempering_is_advised_only_where_it_was_not_used(kind, correlation, gap, tempered):
    rng = np.random.default_rng(1)
    s = autoregression(rng, (4, 500), correlation) + gap * np.arange(4)[:, None]
    stats = {"n_rungs": np.full(s.shape, 5)} if tempered else None
    (finding,) = ps.check(result(brownian(rng, n=5), s=s, stats=stats))
    assert finding.kind == kind
    assert ("sample_tempered" in finding.message) != tempered
    assert ("max_modes" in finding.message) == tempered


def test_a_pinned_start_has_no_row_but_a_stuck_parameter_has():
    grid = ps.Grid.from_times([0, 1, 0, 1, 0, 1], groups=list("aabbcc"))
    with pm.Model() as model:
        pm.Normal("stuck")
        process = ps.BrownianMotion(start=pm.Normal.dist([0, 0]))
        process.prior("x", grid, through=([0, 0], [[1.0, np.nan], [2.0, 3.0]], ["a", "b"]))
    idata = run(model, draws=20)
    idata.posterior["stuck"].values[...] = 0
    rows = ps.summary(idata).index
    starts = [row for row in rows if row.startswith("x_start[")]
    assert starts == ["x_start[a, 1]", "x_start[c, 0]", "x_start[c, 1]"]
    assert "stuck" in rows
