"""The examples in the API reference, with the imports that it states."""

import doctest
import inspect
from importlib import import_module

import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_pathspace as ps
from tests.manual.pages import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("pymc_pathspace/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_give_their_answers(name):
    result = doctest.testmod(import_module(name), globs={"pm": pm, "ps": ps, "pt": pt})
    assert result.attempted and not result.failed


def test_signatures_can_be_read_although_the_plotting_library_loads_late():
    assert "PlotCollection" in str(inspect.signature(ps.plot_path))
