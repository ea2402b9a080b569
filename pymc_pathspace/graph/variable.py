"""The path as a PyMC random variable, whose value variable is the noise that drives it."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transform_value import TransformedValue
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.solve import NOISE_INPUT, Law, Solve
from pymc_pathspace.numerics.anatomy import depends_on
from pymc_pathspace.numerics.recursion import FIRST_BLOCK, NOISE
from pymc_pathspace.numerics.symbolic.expression import slots
from pymc_pathspace.numerics.transition import LOG_ROOT_TWO_PI


class PathRV(SymbolicRandomVariable):
    """A draw of a path, from ``(rng, *blocks)`` to ``(next rng, path)``."""

    law: Law
    #: Why there are no direct draws, if there are none.
    refusal: str | None


def _axes(name: str, ndim: int) -> str:
    return "(" + ",".join(f"{name}{axis}" for axis in "abcdefgh"[:ndim]) + ")"


def path_variable(
    law: Law, blocks: Sequence[Variable], title: str, refusal: str | None = None
) -> TensorVariable:
    """An unnamed random path. With a `refusal`, drawing from it raises that message."""
    rng = pt.random.shared_rng(seed=None)
    inner_rng, *inner_blocks = (x.type() for x in (rng, *blocks))
    next_rng, noise = pt.random.normal(size=law.noise_shape, rng=inner_rng, return_next_rng=True)
    if refusal is not None:
        noise = CheckAndRaise(NotImplementedError, refusal)(noise, np.array(False))
    path, _ = law.solve(noise, inner_blocks)
    arguments = ["[rng]", *(_axes(f"b{i}", x.type.ndim) for i, x in enumerate(blocks))]
    op = PathRV(
        inputs=[inner_rng, *inner_blocks],
        outputs=[next_rng, path],
        extended_signature=f"{','.join(arguments)}->[rng],{_axes('x', path.ndim)}",
        name=title,
    )
    op.law, op.refusal = law, refusal
    op._print_name = (title, rf"\operatorname{{{title}}}")
    return op(rng, *blocks)


def _driving_noise(law: Law, path: Variable) -> Variable | None:
    """The noise, if the path is visibly the solution for some."""
    node = path.owner
    if node and isinstance(node.op, Solve) and node.op.law is law:
        return node.inputs[NOISE_INPUT]
    return None


class Whitening(Transform):
    """From a path to its noise.

    The density of a transformed path is computed directly on its noise, without a round trip
    through the path. So no Jacobian is left to add.
    """

    name = "noise"

    def __init__(self, law: Law) -> None:
        self.law = law
        self.ndim_supp = len(law.grid.shape) + len(law.state_shape)

    @override
    def forward(self, value: Any, *inputs: Any) -> Any:
        noise = _driving_noise(self.law, value)
        if noise is None:
            noise, _ = self.law.inverse.solve(None, [*inputs[1:], _checked(self.law, value)])
        return noise

    @override
    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.law.solve(value, inputs[1:])[0]

    @override
    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.constant(0.0, dtype="float64")


def _checked(law: Law, path: Any) -> TensorVariable:
    return pt.specify_shape(path.astype("float64"), law.grid.shape + law.state_shape)


@_default_transform.register(PathRV)
def _path_transform(op: PathRV, rv: Variable) -> Whitening:
    return Whitening(op.law)


@_support_point.register(PathRV)
def _path_support_point(op: PathRV, rv: Variable, rng: Variable, *blocks: Variable) -> Variable:
    return op.law.solve(None, blocks)[0]


@_logprob.register(PathRV)
def _path_logp(op: PathRV, values: Any, rng: Variable, *blocks: Variable, **kwargs: Any) -> Any:
    (value,) = values
    if value.owner and isinstance(value.owner.op, TransformedValue):
        noise = _driving_noise(op.law, value.owner.inputs[0])
        if noise is not None:
            constant = LOG_ROOT_TWO_PI * float(np.prod(op.law.noise_shape))
            return op.law.solve(noise, blocks)[1] - 0.5 * pt.sum(pt.square(noise)) - constant
    if not _unknowns([value]) and (names := _unknowns(_fixing_the_start(op.law, blocks))):
        raise ValueError(
            f"a path is observed, and so is its first node, but its start depends on {names}. "
            "Observe the start too, as in pm.observe(model, {'x': y, 'x_start': y[0]}), or give "
            "the values to the prior as through=(grid.times, y)."
        )
    return op.law.inverse.solve(None, [*blocks, _checked(op.law, value)])[1]


def _unknowns(graphs: Sequence[Variable]) -> list[str]:
    """The names of the inputs that are not data."""
    return sorted(str(x.name) for x in explicit_graph_inputs(graphs))


def _fixing_the_start(law: Law, blocks: Sequence[Variable]) -> list[Variable]:
    """The blocks from which the first node follows without noise, so that it has no density."""
    recursion = law.recursion
    starts = (recursion.steps[kind] for kind in set(recursion.kinds[:: law.grid.n + 1].tolist()))
    fixed = [x for step in starts for x in step.state if not depends_on(NOISE, x)]
    return [blocks[slot.buffer - FIRST_BLOCK] for slot in slots(fixed)]
