"""Every example, at its small size. Each asserts its own answer."""

import runpy

import pytest

from tests.manual.pages import ROOT


@pytest.mark.manual
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_runs_and_draws(example, tmp_path):
    runpy.run_path(str(example))["main"](quick=True)
    assert list(tmp_path.glob("output/*.png"))
