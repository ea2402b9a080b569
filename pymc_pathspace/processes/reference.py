"""The Brownian reference of a path: the Gaussian law that it resembles on fine scales."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.solve import Law
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import Array, Step
from pymc_pathspace.numerics.symbolic.expression import Values, slots, values
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.brownian import BrownianMotion
from pymc_pathspace.processes.declared import in_model
from pymc_pathspace.processes.diffusion import Diffusion
from pymc_pathspace.processes.ornstein_uhlenbeck import OrnsteinUhlenbeck
from pymc_pathspace.processes.process import Process


class Roughness(NamedTuple):
    """A constant sigma, as a matrix, and the alpha / beta of any Robin ends."""

    root: Values
    left: Values | float = 0.0
    right: Values | float = 0.0


def process_of(path: TensorVariable) -> Process | None:
    """The process whose path this random variable is, unless it also holds hidden states."""
    declared = getattr(path.tag, "declared", None)
    return declared and declared.process


@singledispatch
def roughness_of(process: Any, arguments: Arguments) -> Roughness | None:
    """How a process looks on fine scales, if that is like Brownian motion."""
    return None


@roughness_of.register
def _gaussian(process: BrownianMotion | OrnsteinUhlenbeck, arguments: Arguments) -> Roughness:
    return Roughness(arguments.noise(process.sigma))


@roughness_of.register
def _diffusion(process: Diffusion, arguments: Arguments) -> Roughness | None:
    if callable(process.sigma) or process.lower is not None:
        return None
    return Roughness(arguments.noise(process.sigma))


class BrownianReference:
    """The reference of one of a model's paths. A ValueError says why there is none.

    Attributes
    ----------
    free : ndarray
        Which entries of the path are random, with the axes (row, component).
    widths : ndarray
        The cell before each row; 0 at a start and in padding.
    table : TensorVariable
        Sigma and the ends as functions of the model's variables. `split` reads its value.
    """

    def __init__(self, model: Any, path: TensorVariable) -> None:
        law = path.owner.op.law
        self.grid: Grid = law.grid
        arguments = Arguments(Inputs(self.grid), law.state_shape[:1])
        roughness, d = roughness_of(process_of(path), arguments), law.recursion.states
        if roughness is None or roughness.root.shape != (d, d):
            raise ValueError(
                f"{path.name!r} has no Brownian reference. That takes a StationarySPDE, or a "
                "Diffusion, BrownianMotion, BrownianBridge or OrnsteinUhlenbeck whose sigma is "
                "invertible and depends on neither the state nor the time, without lower=."
            )
        self.free, self.widths = _free_entries(law), arguments.inputs.widths
        ends = (np.broadcast_to(values(end), d) for end in roughness[1:])
        step = Step(tuple(np.concatenate([roughness.root.ravel(), *ends])))
        recursion, blocks = arguments.inputs.finish([step], np.zeros(len(self.free), np.int64), 0)
        table, _ = Law(recursion, self.grid, (recursion.states,)).solve(None, blocks)
        self.table = in_model(model, table)

    def split(self, table: Array) -> tuple[Array, Array]:
        """For each row of the table's value: sigma, and the stiffness that the ends add."""
        rows, d = self.free.shape
        roots, left, right = np.split(table.reshape(rows, -1), [d * d, d * d + d], axis=1)
        cell_before, cell_after = self.widths > 0, np.append(self.widths[1:], 0) > 0
        springs = left * (cell_after & ~cell_before)[:, None]
        springs += right * (cell_before & ~cell_after)[:, None]
        return np.ascontiguousarray(roots).reshape(rows, d, d), springs


def _free_entries(law: Law) -> NDArray[np.bool_]:
    recursion = law.recursion
    free = np.zeros((len(recursion.steps), recursion.states), dtype=bool)
    for row, step in zip(free, recursion.steps, strict=True):
        row[[slot.column for slot in slots(step.coordinates)]] = True
    return free[recursion.kinds]
