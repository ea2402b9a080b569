"""The drift compiler against PyTensor's own evaluation of the same function."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.ops import wrap_py
from pytensor.gradient import NullTypeGradError

import pymc_pathspace as ps
from pymc_pathspace.numerics.symbolic.expression import externals
from tests.probes import MODE

GRID = ps.Grid(0.25, 1.75, 2)
MATRIX = np.random.default_rng(0).normal(size=(4, 4)) * (np.arange(16).reshape(4, 4) % 3 > 0)
KNOTS = np.linspace(0, 2, 300)

# Each takes two vectors of four entries and the time, and returns another such vector.
OPERATIONS = {
    "roll": lambda a, b, t: pt.roll(a, 1) * pt.roll(b, -2),
    "sum": lambda a, b, t: a - b.sum() + a.mean() * b[:2].prod(),
    "extremes": lambda a, b, t: pt.maximum(a, 0.9 * b) - b.min() + pt.clip(a, -0.5, 0.7),
    "matrix": lambda a, b, t: MATRIX @ a + b @ MATRIX,
    "outer": lambda a, b, t: pt.outer(a, b).sum(axis=0) + pt.diag(a) @ b,
    "reshape": lambda a, b, t: (a.reshape((2, 2)) @ b.reshape((2, 2)).T).ravel(),
    "einsum": lambda a, b, t: pt.einsum("ij,j,i->i", MATRIX, a, b),
    "concatenate": lambda a, b, t: pt.concatenate([a[:1], b[::-2], [t]]),
    "stack": lambda a, b, t: pt.stack([a[3], 1.5, b[0] * t, a[-2]]),
    "gather": lambda a, b, t: a[[0, 0, 3, 1]] + pt.repeat(b[:2], 2) + pt.tile(b[2:], 2),
    "update": lambda a, b, t: a[1:3].set(b[:2])[[0, 0]].inc(b[2:]),
    "differences": lambda a, b, t: pt.cumsum(a) + pt.concatenate([pt.diff(b), pt.zeros(1)]),
    "switch": lambda a, b, t: pt.switch((a > 0.11) & ~(t >= 0.7), b, -a) + (b < 0.13) * a,
    "smooth": lambda a, b, t: pt.tanh(a) * pt.exp(-(b**2)) + pt.sigmoid(a) * pt.softplus(b),
    "powers": lambda a, b, t: (1 + a**2) ** pt.sin(b) + (2 + b**2) ** -1.5 + pt.log1p(a**2),
    "angles": lambda a, b, t: pt.arctan2(a, 1 + b**2) + pt.erf(b) + pt.arcsinh(a) * pt.cos(t),
    "arcs": lambda a, b, t: pt.arcsin(pt.sin(a) / 2) * pt.arccos(pt.cos(b) / 2) + pt.arctan(a),
    "hyperbolic": lambda a, b, t: pt.sinh(pt.sin(a)) * pt.cosh(pt.sin(b)) + pt.tan(pt.cos(a)),
    "areas": lambda a, b, t: pt.arctanh(pt.sin(a) / 2) * pt.arccosh(2 + b**2) + pt.erfc(a),
    "logarithms": lambda a, b, t: pt.log(2 + a**2) * pt.log2(1 + b**2) - pt.log10(t + pt.sqr(a)),
    "exponentials": lambda a, b, t: pt.expm1(pt.sin(a)) * pt.exp2(-(b**2)) / pt.sqrt(1 + a**2),
    "rounding": lambda a, b, t: b * pt.ceil(a + 0.123) + a * pt.trunc(3.21 * b) + pt.sign(a - 0.17),
    "logic": lambda a, b, t: (
        pt.minimum(a, 0.9 * b) * (pt.eq(t // 1, 1) | (a <= 0.19)) + pt.neq(a, 1)
    ),
    "modulo": lambda a, b, t: (a + 0.123) % 0.7 + b * (t % 0.5) + abs(b + 0.321),
    "interpolate": lambda a, b, t: a * pt.interp(t, KNOTS, np.sin(KNOTS)) + b,
    "look up": lambda a, b, t: a * pt.as_tensor(MATRIX)[pt.floor(2 * t).astype(int)] + b,
    "doses": lambda a, b, t: a + b * pt.sum((t > KNOTS) * pt.exp(KNOTS - t)) / 100,
}


def compare(function, start, weights, gradient=True):
    """Two Euler steps and their gradient, compiled by us and interpreted by PyTensor."""
    with pm.Model():
        x0, theta = pm.Data("x0", start), pm.Data("theta", weights)
        found = ps.ODE(lambda x, t: function(x, theta, t), x0, scheme="euler").prior("x", GRID)
    expected = pt.specify_shape(x0, 4)
    for t in GRID.nodes[:-1]:
        expected = expected + 0.75 * function(expected, theta, pt.constant(t, dtype="float64"))
    graphs = [found[-1], expected]
    if gradient:
        slopes = [
            pytensor.grad(end @ MATRIX[1], [x0, theta], disconnected_inputs="ignore")
            for end in graphs
        ]
        graphs = [pt.concatenate([end, *g]) for end, g in zip(graphs, slopes, strict=True)]
    with pytensor.config.change_flags(cxx=""):
        results = pytensor.function([], graphs, mode=pytensor.compile.Mode("py", None))()
    np.testing.assert_allclose(*results, rtol=1e-8, atol=1e-9)
    return found


def calls(path):
    recursion = path.owner.inputs[0].owner.op.law.recursion
    return externals(x for step in recursion.steps for x in step.values())


START, WEIGHTS = np.array([0.3, -0.8, 0.55, 1.1]), np.array([0.9, -0.2, 0.4, -0.65])


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_compiles_without_a_call(name):
    operation = OPERATIONS[name]
    assert not calls(compare(lambda x, theta, t: operation(x, theta * x, t), START, WEIGHTS))


TREES = st.recursive(
    st.sampled_from(["x", "theta"]),
    lambda tree: st.tuples(st.sampled_from(sorted(OPERATIONS)), tree, tree),
    max_leaves=4,
)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(TREES, st.integers(0, 1000))
def test_compositions(tree, seed):
    def function(x, theta, t, tree=tree):
        if isinstance(tree, str):
            return {"x": x, "theta": theta}[tree]
        a, b = (function(x, theta, t, part) for part in tree[1:])
        return OPERATIONS[tree[0]](a, b, t)

    compare(function, *np.random.default_rng(seed).uniform(-1, 1, (2, 4)))


def test_other_operations_are_called():
    assert calls(compare(lambda x, theta, t: pt.gammaln(2 + x**2) * theta, START, WEIGHTS))


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_a_python_function_works_without_a_gradient():
    black_box = wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])(lambda x: np.sort(x))
    path = compare(lambda x, theta, t: black_box(x) * theta, START, WEIGHTS, gradient=False)
    with pytest.raises(NullTypeGradError):
        pytensor.grad(path.sum(), path.owner.inputs[0].owner.inputs[-1])


def test_a_branch_that_is_not_taken_does_not_spoil_the_gradient():
    with pm.Model():
        start = pm.Data("start", -1.0)
        x = ps.ODE(lambda x, t: pt.switch(x > 0, 3 * pt.sqrt(x), 0.0), start).prior("x", GRID)
    assert pytensor.grad(x[-1], start).eval(mode=MODE) == 1


@pytest.mark.parametrize(
    ("drift", "formula"),
    [
        (ps.lorenz63(), lambda x, y, z: [10 * (y - x), 28 * x - y - x * z, x * y - 8 / 3 * z]),
        (
            ps.lorenz96(7),
            lambda *x: [(x[i - 39] - x[i - 2]) * x[i - 1] - x[i] + 7 for i in range(40)],
        ),
    ],
)
def test_lorenz_systems(drift, formula):
    start = np.random.default_rng(0).normal(size=3 if formula.__code__.co_argcount else 40)
    with pm.Model():
        x = ps.ODE(drift, start, scheme="euler").prior("x", GRID)
    np.testing.assert_allclose(x[1].eval(mode=MODE), start + 0.75 * np.array(formula(*start)))
