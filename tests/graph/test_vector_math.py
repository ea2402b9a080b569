"""Sums over intervals in compiled likelihoods."""

from itertools import pairwise

import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.grid import Grid


@pytest.mark.parametrize(("edges", "even"), [([2, 6, 10, 14], True), ([2, 5, 10, 14], False)])
def test_only_even_integrals_become_plain_sums(edges, even):
    x, values = pt.vector(shape=(17,)), np.random.default_rng(0).normal(size=17)
    sums = Grid(0, 16, 16).integral(lambda u: u**2, x, between=(edges[:-1], edges[1:]))
    native, found = NativeFunction({0: x}, {0: sums}), np.zeros(3)
    assert native.bind({0: values}, {0: found})()
    expected = [np.trapezoid(values[a : b + 1] ** 2) for a, b in pairwise(edges)]
    np.testing.assert_allclose(found, expected)
    assert any("Reshape" in str(x.op) for x in native.function.maker.fgraph.apply_nodes) == even
