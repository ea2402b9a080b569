"""PyTensor operations that run a recursion and its adjoint.

The compiled loops arrive as an input, by address. So the numba code around them is the same for
every drift and every grid, and is compiled once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from typing import Any, override

import llvmlite.binding as llvm
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.intrinsics import run_loop, symbol_address
from pymc_pathspace.grid import Grid
from pymc_pathspace.numerics.recursion import Recursion
from pymc_pathspace.numerics.symbolic.loop import run
from pymc_pathspace.numerics.whitening import whitening

#: Positions among the inputs of `Solve`.
NOISE_INPUT, FIRST_BLOCK_INPUT = 2, 3


@dataclass(frozen=True, eq=False)
class Law:
    """A recursion on a grid, with the shape of one state."""

    recursion: Recursion
    grid: Grid
    state_shape: tuple[int, ...]

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the white noise that drives the path."""
        return (*self.grid.shape, self.recursion.noises)

    @cached_property
    def inverse(self) -> Law:
        """The law whose path is this one's noise, and whose weight is this one's density."""
        return Law(whitening(self.recursion), self.grid, (self.recursion.noises,))

    def solve(
        self, noise: Variable | None, blocks: Sequence[Variable]
    ) -> tuple[TensorVariable, TensorVariable]:
        """The path and its log weight. No noise means zero noise."""
        noise = pt.constant(np.zeros(self.noise_shape)) if noise is None else noise
        segments = pt.constant(self.recursion.segments)
        path, weight, *_ = Solve(self).make_node(Programs(self)(), segments, noise, *blocks).outputs
        return path, weight


class Programs(Op):
    """The addresses, in this process, of a law's forward and adjoint loops."""

    __props__ = ("law",)

    def __init__(self, law: Law) -> None:
        self.law = law

    @override
    def make_node(self) -> Apply:
        return Apply(self, [], [pt.tensor(dtype="int64", shape=(2,))])

    @override
    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.law.recursion.addresses()

    @override
    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return "Programs"


@cache
def _interpreted(source: str) -> Callable[..., Any]:
    return compile_numba_function_src(source, "sweep", {"np": np, "run_loop": run})


class _Sweep(Op):
    """An operation written once, as source that runs under NumPy and under numba."""

    __props__ = ("law",)

    def __init__(self, law: Law) -> None:
        self.law = law

    def body(self, names: list[str]) -> list[str]:
        """The lines of the function, given the names of the arguments after the segments."""
        raise NotImplementedError

    def source(self, node: Apply) -> str:
        """The whole function."""
        names = [f"a{i}" for i in range(len(node.inputs) - 2)]
        arrays = [name for name, x in zip(names, node.inputs[2:], strict=True) if x.type.ndim]
        lines = [f"{name} = np.ascontiguousarray({name})" for name in arrays] + self.body(names)
        return "\n    ".join([f"def sweep(programs, segments, {', '.join(names)}):", *lines])

    @override
    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        results = _interpreted(self.source(node))(*map(np.asarray, inputs))
        for cell, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            cell[0] = result

    def __str__(self) -> str:
        return type(self).__name__


class Solve(_Sweep):
    """From ``(programs, segments, noise, *blocks)`` to ``(path, log weight, records, log J)``.

    J is the Jacobian of any change of variables. The weight includes it, and carries its gradient.
    """

    @override
    def make_node(self, *inputs: Variable) -> Apply:
        law, arguments = self.law, list(inputs)
        arguments[NOISE_INPUT] = pt.specify_shape(arguments[NOISE_INPUT], law.noise_shape)
        records = law.recursion.rows, law.recursion.records
        shapes = (law.grid.shape + law.state_shape, (), records, ())
        return Apply(self, arguments, [pt.tensor(dtype="float64", shape=s) for s in shapes])

    @override
    def body(self, names: list[str]) -> list[str]:
        recursion = self.law.recursion
        return [
            f"path = np.empty(a0.shape[:-1] + {self.law.state_shape})",
            f"records = np.empty((path.size // {recursion.states}, {recursion.records}))",
            f"state, sums = np.zeros({recursion.states}), np.zeros(2)",
            f"run_loop(programs[0], segments, (state, {', '.join(names)}, path, sums, records))",
            "return path, np.array(sums[0]), records, np.array(sums[1])",
        ]

    @override
    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[int, ...]]:
        return [output.type.shape for output in node.outputs]

    def _differentiable(self) -> list[int]:
        return [NOISE_INPUT, *(FIRST_BLOCK_INPUT + b for b in self.law.recursion.variable_blocks)]

    @override
    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        connected = self._differentiable()
        return [[i in connected, i in connected, False, False] for i in range(len(node.inputs))]

    @override
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        seeds = [
            pt.zeros_like(output) if isinstance(seed.type, DisconnectedType) else seed
            for output, seed in zip(outputs[:2], cotangents, strict=False)
        ]
        found = Adjoint(self.law).make_node(*inputs, outputs[0], *seeds).outputs
        gradients = [DisconnectedType()() for _ in inputs]
        for i, gradient in zip(self._differentiable(), found, strict=True):
            known = self.law.recursion.differentiable
            gradients[i] = gradient if known else grad_not_implemented(self, i, inputs[i])
        return gradients


class Adjoint(_Sweep):
    """From `Solve`'s inputs, its path and the gradients in its outputs, to those in its inputs."""

    def _sources(self) -> list[int]:
        return [0, *(1 + b for b in self.law.recursion.variable_blocks)]

    @override
    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[NOISE_INPUT + i].type() for i in self._sources()])

    @override
    def body(self, names: list[str]) -> list[str]:
        *given, path, d_path, d_weight = names
        results = ", ".join(f"d{i}" for i in self._sources())
        buffers = f"{path}, {', '.join(given)}, {d_path}, {d_weight}, carried, {results}"
        return [
            "d0 = np.empty(a0.shape)",
            *(f"d{i} = np.zeros(a{i}.shape)" for i in self._sources()[1:]),
            f"carried = np.zeros({self.law.recursion.states})",
            f"run_loop(programs[1], segments, ({buffers}))",
            f"return {results}",
        ]

    @override
    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[NOISE_INPUT + i] for i in self._sources()]


def _jit(source: str, name: str) -> tuple[Callable[..., Any], str]:
    scope = {"__name__": __name__, "np": np, "run_loop": run_loop, "symbol_address": symbol_address}
    function = numba_njit(compile_numba_function_src(source, name, scope))
    return function, sha256(source.encode()).hexdigest()


@register_funcify_and_cache_key(_Sweep)
def _jit_sweep(op: _Sweep, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    return _jit(op.source(node), "sweep")


@register_funcify_and_cache_key(Programs)
def _jit_programs(op: Programs, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    lines = ["def programs():", "addresses = np.empty(2, np.int64)"]
    for i, program in enumerate(op.law.recursion.programs):
        llvm.add_symbol(f"pathspace_{program.digest}", program.address)
        lines.append(f"addresses[{i}] = symbol_address('pathspace_{program.digest}')")
    return _jit("\n    ".join([*lines, "return addresses"]), "programs")
