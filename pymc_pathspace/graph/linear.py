"""Find the tensors that are affine functions of another, and their sparse matrices."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, graph_replace
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from scipy.sparse import coo_array

from pymc_pathspace.graph.static import MOVES, UPDATES, VIEWS, core_op, is_random, value_parents

#: The sets into which a matrix's rows are split at random, and how often.
_COLOURS, _ROUNDS = 4, 12
#: Rows that are left are taken one by one, up to about so many operations on a dense matrix.
_MAX_WORK = 1e9


def _adds(node: Apply, varying: list[bool]) -> bool | None:
    """Whether a node adds up entries of its `varying` inputs. None unless it is affine in them."""
    op = core_op(node.outputs[0])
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


#: The scalar variables by which a tensor is multiplied, each with its power.
type Factors = frozenset[tuple[Variable, int]]


def _is_fixed(x: Variable) -> bool:
    """Whether it depends on nothing but constants and data."""
    roots = (root for root in walk([x], value_parents) if root.owner is None)
    return all(isinstance(root, Constant | SharedVariable) for root in roots) and not is_random(x)


def _factors(node: Apply, known: dict[Variable, Factors]) -> Factors | None:
    """Those of an affine node's result, unless parameters do more than scale it or add to it."""
    (own, *rest), op = {known[x] for x in node.inputs if x in known}, core_op(node.outputs[0])
    loose = [x for x in node.inputs if x not in known and not _is_fixed(x)]
    if rest or getattr(node.outputs[0].type, "dtype", None) != "float64":
        return None
    if not loose or isinstance(op, scalar.Add | scalar.Sub):
        return own
    if not (
        isinstance(op, scalar.Mul | scalar.TrueDiv) and all(all(x.broadcastable) for x in loose)
    ):
        return None
    powers = Counter(dict(own))
    (powers.update if isinstance(op, scalar.Mul) else powers.subtract)(loose)
    return frozenset(powers.items())


def sums_in(graph: FunctionGraph, source: Variable) -> dict[Variable, Factors]:
    """The last sums in each chain of affine operations on a source, with their factors.

    One that only ever enters the outputs linearly is left out, since it joins no entries.
    """
    known, touched = {source: frozenset[tuple[Variable, int]]()}, {source}
    sums, bent = defaultdict[Variable, set[Variable]](set), set[Variable]()
    for node in graph.toposort():
        result = node.outputs[0]
        if not (parents := touched.intersection(value_parents(result))):
            continue
        touched.update(node.outputs)
        adds = _adds(node, [x in known for x in node.inputs]) if parents <= known.keys() else None
        if adds is not None and (factors := _factors(node, known)) is not None:
            known[result] = factors
        if before := set().union(*(sums[x] for x in parents)):
            linear = _adds(node, [bool(sums[x]) for x in node.inputs]) is not None
            (sums[result] if linear else bent).update(before)
        if adds and result in known:
            sums[result] = {result}
    return {x: factors for x, factors in known.items() if x in bent}


def matrix_of(
    tensor: Variable, source: Variable, values: Mapping[Variable, Any]
) -> tuple[coo_array, tuple[int, ...]] | None:
    """A sum's slope in its source, both flattened, and its shape, given other variables' `values`.

    The gradient of some entries' sum holds their rows side by side. Weighted by the entries'
    numbers, it also tells whose row is where. Rows that collided fail a test, and are tried again.
    If very many rows share a column, the result is None.
    """
    x, weights = source.type(), tensor.type()
    given = {own: pt.constant(np.asarray(value, own.dtype)) for own, value in values.items()}
    value = graph_replace(tensor, given | {source: x}, strict=False)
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

    def solve(chosen: Any) -> None:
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
        missing[solved] = False

    for turn in range(_ROUNDS):
        if not missing.any() or (turn > 1 and missing.all()):
            break
        colours = rng.integers(_COLOURS, size=offset.size) if turn else serial % _COLOURS
        for colour in range(_COLOURS):
            solve(missing & (colours == colour))
    if missing.sum() * (missing.sum() + 100.0) * (zero.size + offset.size) < _MAX_WORK:
        for row in np.flatnonzero(missing):
            solve(serial == row)
    if missing.any():
        return None
    entries, *indices = np.hstack(parts)
    shape = offset.size, zero.size
    return coo_array((entries, np.array(indices, dtype=int)), shape), offset.shape
