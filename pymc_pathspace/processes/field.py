"""One path of a model as a field that the Langevin SPDE moves, with the rest held fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.pytensorf import compile as compile_graph
from pytensor.gradient import NullTypeGradError, grad
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.centred import Centred
from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.numerics import langevin
from pymc_pathspace.numerics.elements import elements
from pymc_pathspace.numerics.normals import Bits
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.processes.reference import BrownianReference

type Point = Mapping[str, Any]


class PathEnergy:
    """The compiled energy of a model as a function of one path's nodes. It can be pickled."""

    def __init__(self, model: Any, path: TensorVariable, mode: Any = None) -> None:
        self.reference = BrownianReference(model, path)
        self.noise_name: str = model.rvs_to_values[path].name
        self.shape = path.type.shape
        centred = Centred(model, [path])
        nodes, energy = centred.values[path], -centred.log_density
        try:
            gradient = grad(energy, nodes, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise ValueError(
                "the Langevin equation needs the gradient of the model, and part of this one has "
                "none. Use ps.PCN(), which does not."
            ) from error
        blocks = centred.in_values(path.owner.inputs[1:])
        noise, _ = path.owner.op.law.inverse.solve(None, [*blocks, nodes])
        inputs = {model.rvs_to_values[rv].name: x for rv, x in centred.values.items()}
        with model:
            outputs = {"energy": energy, "gradient": gradient, "noise": noise}
            self.function = NativeFunction(inputs, outputs, mode)
            # Interpreted, since it runs only when another step has moved something.
            self.read = compile_graph(
                model.value_vars,
                model.replace_rvs_by_values([path, self.reference.table]),
                mode="FAST_COMPILE",
                on_unused_input="ignore",
            )
        self.names = [value.name for value in model.value_vars]
        self.function.compile()


class PathField:
    """A chain of the theta scheme. It starts with `move_to`."""

    def __init__(self, energy: PathEnergy, point: Point) -> None:
        self.energy, self.free = energy, energy.reference.free
        self._point = {name: np.array(point[name], order="C") for name in energy.names}
        path, gradient, self._found = (np.zeros(self.free.shape) for _ in range(3))
        value, shape = np.zeros(1), energy.shape
        self._binding = energy.function.bind(
            self._point | {energy.noise_name: path.reshape(shape)},
            {"energy": value, "gradient": gradient, "noise": self._found},
        )
        self._model = langevin.Energy(
            self._binding.address, self._binding.table_address, path, value, gradient
        )
        self.state = langevin.Field(path.copy(), value.copy(), np.zeros(self.free.sum()))
        #: The path, with its usual axes. Each step overwrites it.
        self.path = self.state.path.reshape(shape)

    def move_to(self, point: Point, nodes: Any = None) -> bool:
        """Go to a point, or to other values of its free nodes. False if it has no density."""
        for name, array in self._point.items():
            array[...] = point[name]
        reference = self.energy.reference
        self.path[...], table = self.energy.read(*self._point.values())
        if nodes is not None:
            np.copyto(self.path, nodes, where=self.free.reshape(self.path.shape))
        roots, springs = reference.split(table)
        matrices = elements(reference.widths, springs, self.free)
        self.equation = langevin.Equation(self._model, matrices, roots)
        self._model.path[...] = self.state.path
        self.state.energy[0] = langevin.evaluate(self.equation, self.state.slope)
        return bool(self.state.energy[0] < np.inf)

    def advance(
        self,
        deltas: Array,
        rng: np.random.Generator,
        theta: float = 0.5,
        metropolis: bool = True,
        preconditioned: bool = False,
    ) -> Array:
        """Take a step of each length, and return the log acceptance ratios."""
        matrices = self.equation.elements
        metric = matrices.stiffness if preconditioned else matrices.mass
        return langevin.advance(
            self.equation, self.state, metric, deltas, float(theta), metropolis, Bits.of(rng)
        )

    def noise(self) -> Array:
        """The noise that gives the present path. What the path does not determine is kept."""
        self._model.path[...] = self.state.path
        self._binding()
        kept = self._point[self.energy.noise_name]
        return np.where(self.free.reshape(kept.shape), self._found.reshape(kept.shape), kept)
