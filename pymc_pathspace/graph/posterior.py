"""Compile a PyMC model to the energy that the samplers see.

The model's paths are gathered into stacks, and each stack's recursion is replaced by one that
takes the sampler's noise and gains. Everything else stays as PyMC built it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import ancestors

from pymc_pathspace.graph.accumulators import add_accumulators
from pymc_pathspace.graph.dials import Stacked, choose_dials
from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.graph.solve import NOISE_INPUT, Law, Solve
from pymc_pathspace.graph.stacks import Group, copied_paths, find_groups, find_switches
from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.graph.variable import Whitening
from pymc_pathspace.numerics.feedback import Feedback, gain_count
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.memory import require_memory
from pymc_pathspace.numerics.recursion import Array, Recursion
from pymc_pathspace.numerics.stacking import stack
from pymc_pathspace.numerics.target import Layout, Stack, Target
from pymc_pathspace.numerics.transition import LOG_ROOT_TWO_PI

type Point = Mapping[str, Any]


def _check_size(recursions: list[Recursion], dials: int) -> None:
    """A chain holds a linearisation, several sets of gains, and some dozens of paths."""
    numbers = 0
    for r in recursions:
        both, gains = r.states + r.noises, gain_count(r.states, r.noises)
        fitting = both * (both + r.states) + gains * (4 + 3 * dials) if r.noises else 0
        numbers += r.rows * (fitting + 20 * both)
    sizes = " and ".join(f"{r.rows:,} nodes with {r.states} states" for r in recursions)
    require_memory(8.0 * numbers, f"A chain's arrays for {sizes}", "Use a coarser grid.")


def _is_path(model: Any, value: Variable) -> bool:
    return isinstance(model.rvs_to_transforms[model.values_to_rvs[value]], Whitening)


def _solved_in(density: Variable, noise: Variable) -> Variable:
    """The path that its own density solves for."""
    solves = (x.owner for x in ancestors([density]) if x.owner and isinstance(x.owner.op, Solve))
    return next(node.outputs[0] for node in solves if node.inputs[NOISE_INPUT] is noise)


def _log_densities(model: Any) -> FunctionGraph:
    """A graph with an output for each free variable, then for each observed one and Potential."""
    factors = model.logp(model.free_RVs + model.observed_RVs, sum=False)
    # PyMC rewrites a path's parameters in these but not in a Potential, which would then hold a
    # second copy of the path.
    paths = {
        rv: _solved_in(factor, value)
        for rv, value, factor in zip(model.free_RVs, model.value_vars, factors, strict=False)
        if _is_path(model, value)
    }
    factors = factors + replace_rvs_by_values(
        model.potentials,
        rvs_to_values=model.rvs_to_values | paths,
        rvs_to_transforms=model.rvs_to_transforms | dict.fromkeys(paths),
    )
    terms = [pt.as_tensor(factor, allow_xtensor_conversion=True).sum() for factor in factors]
    graph = FunctionGraph(outputs=terms, clone=True, copy_inputs=False)
    MergeOptimizer().rewrite(graph)
    return graph


class Posterior:
    """A model compiled for a step that moves the value variables `own`, with the rest fixed."""

    def __init__(self, model: Any, own: Sequence[Variable], point: Point, mode: Any = None) -> None:
        graph = _log_densities(model)
        values = {value: point[value.name] for value in model.value_vars}
        self._frozen = add_accumulators(graph, find_groups(graph, set(own)), values)
        groups = find_groups(graph, set(own))
        fixed = [value for value in model.value_vars if value not in own]
        self.fixed = [value.name for value in fixed]
        #: The discrete variables that act on a path with noise, or on what the data say of it.
        self.switches = find_switches(model, graph, groups)
        #: For each path's value variable: its stack, and its columns of that stack's noise.
        self.noises: dict[str, tuple[int, slice]] = {}
        #: The laws of the paths in each stack, in the order of their states and noises.
        self.laws = [[node.op.law for node in group.nodes] for group in groups]
        #: The graph of each path in the model's value variables, its stack and its columns.
        self.paths = copied_paths(groups)
        self._inputs: dict[Any, Variable] = {("value", value.name): value for value in fixed}
        self._outputs: dict[Any, Variable] = {}

        recursions = [stack(group.members) for group in groups]
        sizes = {value: np.size(point[value.name]) for value in own if not _is_path(model, value)}
        stacked = [
            Stacked(recursion, laws[0].grid, group.blocks)
            for recursion, laws, group in zip(recursions, self.laws, groups, strict=True)
        ]
        data = graph.outputs[len(model.free_RVs) :]
        chosen = choose_dials(model, sizes, stacked, data)
        dials, local = chosen.values, chosen.local
        count = sum(sizes[value] for value in dials)
        _check_size(recursions, count + max(map(len, local), default=0))
        parameters = {value.name: self._add_parameter(graph, value) for value in chosen.order}
        # Entry by entry, because splitting the gradient of a concatenation is slow to compile.
        log_jacobian = self._add_dials(
            [parameters[x.name][i] for x in dials for i in np.ndindex(np.shape(point[x.name]))]
        )
        stacks = [
            self._add_stack(graph, i, group, Feedback(r, count if r.noises else 0, local[i]))
            for i, (group, r) in enumerate(zip(groups, recursions, strict=True))
        ]

        # Each stack's weight stands in for the densities of its paths.
        terms = zip(model.value_vars, graph.outputs, strict=False)
        prior = [term for value, term in terms if value.name not in self.noises]
        prior += [self._outputs.pop((i, "weight")) for i in range(len(stacks))]
        noises = sum(r.rows * r.noises for r in recursions)
        self._add_energy(prior, graph.outputs[len(model.free_RVs) :], log_jacobian, noises)
        differentiable = self._add_gradients(parameters, stacks)
        shapes = {name: np.shape(point[name]) for name in parameters}
        self.layout = Layout(shapes, tuple(stacks), np.arange(count), chosen.moves, differentiable)
        with model:
            # With floatX="float32", some gradients come in single precision.
            outputs = {key: x.astype("float64") for key, x in self._outputs.items()}
            self.function = NativeFunction(self._inputs, outputs, mode)

    def _add_parameter(self, graph: FunctionGraph, value: Variable) -> Variable:
        """The input for a value variable: a float64 tensor, whatever the variable is."""
        parameter = self._input(("value", value.name), value.type.shape)
        if value in graph.variables:
            converted = value.type.filter_variable(parameter.astype(value.type.dtype))
            graph.replace(value, converted, import_missing=True)
        return parameter

    def _input(self, key: Any, shape: tuple[int | None, ...], dtype: str = "float64") -> Any:
        self._inputs[key] = pt.tensor(dtype=dtype, shape=shape)
        return self._inputs[key]

    def _add_dials(self, dials: list[Variable]) -> Any:
        """See `Steering`. Returns the part of the log Jacobian that the dials change."""
        if not dials:
            return 0.0
        centre, radius, slope = (self._input(("dial", i), (len(dials),)) for i in range(3))
        self._outputs["dials"] = radius * pt.tanh((pt.stack(dials) - centre) / radius)
        return pt.sum(slope * self._outputs["dials"])

    def _add_stack(self, graph: FunctionGraph, i: int, group: Group, feedback: Feedback) -> Stack:
        first, recursion = group.nodes[0].op.law, feedback.recursion
        shape = first.state_shape if len(group.nodes) == 1 else (recursion.states,)
        law = Law(feedback.variant(Form.PRIOR), first.grid, shape)
        blocks = group.blocks
        path, weight, noise, log_jacobian = (
            Solve(law)
            .make_node(
                self._input((i, "programs"), (2,), "int64"),
                self._input((i, "segments"), (None, None), "int64"),
                self._input((i, "noise"), law.noise_shape),
                *blocks,
                self._input((i, "gains"), (None,)),
                self._input((i, "given"), (None,)),
                *([self._outputs["dials"]] if feedback.dials else []),
            )
            .outputs
        )
        self._outputs |= {(i, "path"): path, (i, "weight"): weight, (i, "noise"): noise}
        self._outputs[i, "log jacobian"] = log_jacobian
        self._outputs |= {(i, "block", b): block for b, block in enumerate(blocks)}
        states = noises = 0
        parts = []
        for node, (own, _) in zip(*group, strict=True):
            old, new = node.outputs[0], path
            if len(group.nodes) > 1:
                new = path[..., states : states + own.states].reshape(old.type.shape)
            parts.append((old, new))
            if own.noises:
                assert node.inputs[NOISE_INPUT].name not in self.noises, "a path is solved twice"
                self.noises[node.inputs[NOISE_INPUT].name] = i, slice(noises, noises + own.noises)
            states, noises = states + own.states, noises + own.noises
        graph.replace_all(parts[::-1], import_missing=True)
        return Stack(feedback, law.noise_shape, tuple(int(np.prod(shape_of(x))) for x in blocks))

    def _add_energy(
        self, prior: list[Any], data: list[Any], log_jacobian: Any, noises: int
    ) -> None:
        zero = pt.constant(0.0, dtype="float64")
        likelihood = sum(data, zero)
        density = sum(prior, zero) + self._input("power", ()) * likelihood
        self._outputs["energy"] = -(density + log_jacobian)
        added = (self._outputs.pop((i, "log jacobian")) for i in range(len(self.laws)))
        self._outputs["log density"] = density - sum(added, zero) - noises * LOG_ROOT_TWO_PI
        self._outputs["log likelihood"] = likelihood
        self._outputs = dict(
            zip(self._outputs, rewrite_pregrad(list(self._outputs.values())), strict=True)
        )

    def _add_gradients(self, parameters: dict[str, Variable], stacks: list[Stack]) -> bool:
        wanted: dict[Any, Variable] = {("gradient", k): x for k, x in parameters.items()}
        for i, own in enumerate(stacks):
            if own.noise_shape[-1]:
                wanted[i, "noise gradient"] = self._inputs[i, "noise"]
                wanted[i, "path gradient"] = self._outputs[i, "path"]
        try:
            gradients = grad(
                self._outputs["energy"], list(wanted.values()), disconnected_inputs="ignore"
            )
        except NotImplementedError, NullTypeGradError:
            return False
        self._outputs |= dict(zip(wanted, gradients, strict=True))
        return True

    def suits(self, point: Point) -> bool:
        """False once `pm.set_data` has changed a parameter's shape, or the weights of a sum."""
        shapes = (np.shape(point[name]) == shape for name, shape in self.layout.parameters.items())
        data = (
            np.array_equal(x.get_value(), old, equal_nan=True) for x, old in self._frozen.items()
        )
        return all(shapes) and all(data)

    def compile(self) -> None:
        """Compile now what every chain will need."""
        self.function.compile()
        for feedback, *_ in self.layout.stacks:
            forms = [Form.PRIOR]
            if self.layout.differentiable:
                forms += [Form.FIXED, Form.STRAIGHT if feedback.prefers_straight else Form.NOISE]
            for form in forms:
                feedback.variant(form).addresses()

    def target(self, point: Point) -> Target:
        """Fresh arrays to evaluate the model on, with its present data."""
        return Target(
            self.function, self.layout, {name: np.array(point[name]) for name in self.fixed}
        )

    def position(self, point: Point) -> Array:
        """The position of a point, with the prior as the reference."""
        noises = [np.zeros(stack.noise_shape) for stack in self.layout.stacks]
        for name, (i, columns) in self.noises.items():
            noises[i][..., columns] = point[name]
        parts = [point[name] for name in self.layout.parameters] + noises
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)

    def values(self, target: Target, snapshot: Array) -> dict[str, Array]:
        """The value variables that this posterior moves, as views of a snapshot."""
        noises, stacks = target.noises_of(snapshot), self.layout.stacks
        return target.named(target.theta_of(snapshot)) | {
            name: noises[i].reshape(stacks[i].noise_shape)[..., columns]
            for name, (i, columns) in self.noises.items()
        }
