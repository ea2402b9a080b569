"""What every compiled move works on: a model, and states of a chain."""

import math
from typing import NamedTuple

import numpy as np

from pymc_pathspace.numerics.binding import invoke, part
from pymc_pathspace.numerics.frame import Frame, place, pull_back
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import ENERGY


class Model(NamedTuple):
    """A compiled model: its address, and tables for what an evaluation is to write."""

    address: int
    #: The energy and any gradient; those and a snapshot; a snapshot alone.
    brief_table: int
    full_table: int
    plain_table: int
    position: Array
    gradient: Array
    snapshot: Array
    #: For the frame's work.
    room: Array


class State(NamedTuple):
    """White coordinates, the gradient of Phi there, and the snapshot."""

    w: Array
    force: Array
    snapshot: Array


@part
def is_finite(x: float) -> bool:
    """In numba, `math.isfinite` tests x - x, which reordering folds to zero."""
    return abs(x) < math.inf


@part
def evaluate(frame: Frame, model: Model, state: State, table: int, gradient: bool) -> float:
    """The energy at a state's white coordinates, or NaN. With a `gradient`, write its force."""
    log_jacobian = place(frame, state.w, model.position, model.room)
    if not invoke(model.address, (table,)):
        return np.nan
    if gradient:
        pull_back(frame, model.gradient, state.w, state.force, model.room)
    model.snapshot[ENERGY] -= log_jacobian
    return model.snapshot[ENERGY]
