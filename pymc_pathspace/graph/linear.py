"""Find the tensors that are fixed linear functions of another, and their sparse matrices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Variable, graph_replace
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from scipy.sparse import coo_array

from pymc_pathspace.graph.static import (
    MOVES,
    UPDATES,
    VIEWS,
    is_constant,
    loose_shapes,
    value_parents,
)
from pymc_pathspace.numerics.recursion import Array

#: The sets into which a matrix's rows are split at random, and how often.
_COLOURS, _ROUNDS = 4, 12


def _adds(node: Apply, varying: list[bool]) -> bool | None:
    """Whether a node adds up entries of its `varying` inputs. None unless it is affine in them."""
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
    if len(node.outputs) > 1:
        return None
    if isinstance(op, Sum) or (isinstance(op, CumOp) and op.mode == "add"):
        return True
    if isinstance(op, scalar.Add | scalar.Sub):
        return sum(varying) > 1
    if isinstance(op, (*MOVES, *VIEWS, DimShuffle, scalar.Neg, scalar.Identity)):
        return isinstance(op, UPDATES) and not op.set_instead_of_inc
    if isinstance(op, scalar.Mul | Dot) and sum(varying) == 1:
        return isinstance(op, Dot)
    return False if isinstance(op, scalar.TrueDiv) and varying == [True, False] else None


def sums_in(graph: FunctionGraph, given: Iterable[Variable]) -> dict[Variable, Variable]:
    """The last sums in each chain of fixed affine operations on one given source, with that source.

    One that only ever enters the outputs linearly is left out, since it joins no entries.
    """
    sources = {x: x for x in given}
    sums, bent = defaultdict[Variable, set[Variable]](set), set[Variable]()
    for node in graph.toposort():
        result, found = node.outputs[0], {sources[x] for x in node.inputs if x in sources}
        adds = _adds(node, [x in sources for x in node.inputs]) if len(found) == 1 else None
        others = (x for x in node.inputs if x not in sources)
        if adds is not None and _is_double(result) and all(map(_is_fixed, others)):
            sources[result] = found.pop()
        if before := set().union(*(sums[x] for x in value_parents(result))):
            linear = _adds(node, [bool(sums[x]) for x in node.inputs]) is not None
            (sums[result] if linear else bent).update(before)
        if adds and result in sources:
            sums[result] = {result}
    return {x: source for x, source in sources.items() if x in bent}


def _is_double(x: Variable) -> bool:
    return isinstance(x, pt.TensorVariable) and x.dtype == "float64"


def _is_fixed(x: Variable) -> bool:
    return is_constant(x) and not loose_shapes(x)


class Affine(NamedTuple):
    """A tensor is ``offset + matrix @ source``, with both flattened but for the offset."""

    offset: Array
    matrix: coo_array


def affine_map(tensor: Variable, source: Variable) -> Affine | None:
    """That of a tensor from `sums_in`, unless many of its entries read one of the source's.

    The gradient of some entries' sum holds their rows side by side. Weighted by the entries'
    numbers, it also tells whose row is where. Rows that collided fail a test, and are tried again.
    """
    x, weights = source.type(), tensor.type()
    value = graph_replace(tensor, {source: x})
    with pytensor.config.change_flags(cxx=""):
        evaluate = pytensor.function([x], value, mode="FAST_COMPILE")
        gradient = pytensor.grad(None, x, known_grads={value: weights})
        pull = pytensor.function([x, weights], gradient, "FAST_COMPILE", on_unused_input="ignore")
    rng, zero = np.random.default_rng(0), np.zeros(source.type.shape)
    offset, test = np.asarray(evaluate(zero)), np.asarray(rng.standard_normal(zero.shape))
    if not (offset.size and np.isfinite(offset).all()):
        return None
    wanted, serial = (evaluate(test) - offset).ravel(), np.arange(offset.size)
    missing, parts = np.ones(offset.size, dtype=bool), []
    for turn in range(_ROUNDS):
        if turn > 1 and missing.all():
            break
        colours = rng.integers(_COLOURS, size=offset.size) if turn else serial % _COLOURS
        for colour in range(_COLOURS):
            chosen = missing & (colours == colour)
            entries, numbered = (
                pull(zero, (1.0 * own).reshape(offset.shape)).ravel()
                for own in (chosen, chosen * serial)
            )
            (columns,) = np.nonzero(abs(entries) > 1e-13 * abs(entries).max())
            rows = np.clip(np.rint(numbered[columns] / entries[columns]), 0, serial[-1]).astype(int)
            terms = entries[columns] * test.ravel()[columns]
            found, size = (np.bincount(rows, x, offset.size) for x in (terms, abs(terms)))
            solved = chosen & (abs(found - wanted) <= 1e-11 * (size + abs(offset.ravel())))
            parts.append(np.array([entries[columns], rows, columns])[:, solved[rows]])
            missing &= ~solved
        if not missing.any():
            entries, *indices = np.hstack(parts)
            shape = offset.size, zero.size
            return Affine(offset, coo_array((entries, np.array(indices, dtype=int)), shape))
    return None
