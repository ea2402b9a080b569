"""The Brownian reference of a path: the Gaussian law that it resembles on fine scales."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.inputs import Inputs
from pymc_pathspace.graph.solve import Law
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import Array, Step
from pymc_pathspace.numerics.symbolic.expression import slots, values
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.declared import in_model
from pymc_pathspace.processes.process import Process


def process_of(path: TensorVariable) -> Process | None:
    """The process that declared this random variable, if one did."""
    declared = getattr(path.tag, "declared", None)
    return declared and declared.process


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
        process, d = process_of(path), law.recursion.states
        roughness = process._roughness(arguments) if process else None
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
