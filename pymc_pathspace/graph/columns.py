"""Recognise a tensor that only picks some components of a path, at every node."""

import math
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.tensor.subtensor import Subtensor

from pymc_pathspace.graph.static import VIEWS, current_value, is_constant, shape_of


class Columns(NamedTuple):
    """Some columns of a `source`, which is seen as a table with a row for each node."""

    source: Variable
    picked: tuple[int, ...]


def columns_of(tensor: Variable, rows: int) -> Columns:
    """The furthest source with so many rows whose columns the tensor holds; at worst, itself."""
    found = Columns(tensor, tuple(range(math.prod(shape_of(tensor)) // rows)))
    while (node := found.source.owner) and isinstance(node.op, (*VIEWS, Subtensor)):
        source, *indices = node.inputs
        shape = shape_of(source)
        if not all(map(is_constant, indices)) or math.prod(shape) % rows:
            break
        serial = np.arange(math.prod(shape), dtype=source.dtype).reshape(rows, -1)
        numbered = graph_replace(tensor, {source: pt.constant(serial.reshape(shape))})
        table = current_value(numbered).reshape(rows, -1)
        if np.any(table - table[0] != serial[:, :1]) or table[0].max() >= serial.shape[1]:
            break
        found = Columns(source, tuple(map(int, table[0])))
    return found
