"""Compile a PyTensor graph to a function that machine code can call by its address.

PyTensor rewrites the graph and supplies the numba code of each operation. We join those in one
function that reads every array through a table, constants included, so that new data or another
grid finds the compiled function in the cache. An operation is skipped if no wanted output needs it.
"""

import ctypes
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any, NoReturn

import numba
import numpy as np
import pytensor
from numba.core.unsafe.eh import end_try_block, exception_check, mark_try_block
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.ops import DeepCopyOp
from pytensor.graph import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    cache_key_for_constant,
    numba_funcify_ensure_cache,
    numba_njit,
    numba_typify,
)
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor import TensorType
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.type_other import NoneTypeT

from pymc_pathspace.graph.intrinsics import attempt, copy_out, new_owners, release
from pymc_pathspace.graph.solve import Programs, Solve
from pymc_pathspace.graph.vector_math import vector_mode
from pymc_pathspace.numerics.binding import ENTRY, SIGNATURE, Arrays, Binding, pointer
from pymc_pathspace.numerics.threads import exclusive

_OBJECT_MODE = "Numba will use object mode"
#: Compiled entry points by cache key. They are never freed: bindings hold their addresses.
_ENTRIES: dict[str, Any] = {}


#: A Ctrl-C that arrived while compiled code was calling back into Python, which cannot pass it on.
_INTERRUPTS: list[KeyboardInterrupt] = []


def raise_interrupt() -> None:
    """Raise any Ctrl-C that compiled code has held back. Until then, every callback fails."""
    if _INTERRUPTS:
        raise _INTERRUPTS.pop()


class NativeFunction:
    """A graph with named inputs and outputs.

    A graph that needs Python, such as a black-box likelihood, is called back through the
    interpreter behind the same interface. An exception makes that call fail, and is kept in
    `error`.
    """

    def __init__(
        self, inputs: Mapping[Any, Variable], outputs: Mapping[Any, Variable], mode: Any = None
    ) -> None:
        self.input_keys, self.output_keys = list(inputs), list(outputs)
        self.error: BaseException | None = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _OBJECT_MODE)
            self.function = compile_graph(
                list(inputs.values()),
                list(outputs.values()),
                mode=mode or vector_mode(),
                on_unused_input="ignore",
                trust_input=True,
                random_seed=0,
            )
        graph = self.function.maker.fgraph
        self.needs_python = (
            any(_OBJECT_MODE in str(warning.message) for warning in caught)
            or not isinstance(self.function.maker.linker, NumbaLinker)
            or not all(isinstance(x.type, TensorType) for x in graph.inputs + graph.outputs)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_entry"}

    @property
    def suits_threads(self) -> bool:
        """Whether neither the graph nor a drift in it needs Python, so that calls can overlap."""
        return not (self.needs_python or _drift_needs_python(self.function.maker.fgraph))

    def compile(self) -> None:
        """Compile now, so that chains need not."""
        if not self.needs_python:
            _ = self._entry

    def bind(self, inputs: Arrays, outputs: Arrays) -> Binding:
        """Fix every input, and the outputs that are wanted. Shared data are read now."""
        arguments = [inputs[key] for key in self.input_keys]
        results = [outputs.get(key) for key in self.output_keys]
        if self.needs_python:
            return self._bind_python(lambda _: (arguments, results))
        address, constants = self._entry
        shared = [x.get_value(borrow=True) for x in self.function.get_shared()]
        arguments += [np.asarray(x, order="C") for x in shared + constants]
        table = [word for x in arguments for word in (x.ctypes.data, *x.shape)]
        for result in results:
            table += (0, 0) if result is None else (result.ctypes.data, result.size)
        return Binding(address, table, (arguments, results))

    @exclusive
    def explain_failure(self, inputs: Arrays) -> NoReturn:
        """Called from Python, the function raises what compiled code could only report."""
        self.function(*(inputs[key] for key in self.input_keys))
        raise ValueError("a recorded variable changed its shape during sampling.")

    def bind_anywhere(self, inputs: int, outputs: int) -> Binding:
        """Bind a function of one vector, whose caller puts its own pointers in the table.

        They go in the first word and in the last but one.
        """
        (argument,), (result,) = self.input_keys, self.output_keys
        if not self.needs_python:
            return self.bind({argument: np.empty(inputs)}, {result: np.empty(outputs)})

        def locate(table: int) -> tuple[list[Any], list[Any]]:
            words = (ctypes.c_int64 * 3).from_address(table)
            x, y = (
                np.frombuffer((ctypes.c_double * size).from_address(address))
                for size, address in zip((inputs, outputs), words, strict=False)
            )
            return [x], [y]

        return self._bind_python(locate)

    def _bind_python(self, locate: Callable[[int], tuple[list[Any], list[Any]]]) -> Binding:
        # Ctrl-C during compiled code is raised on the way back into Python. A function would not
        # have entered its try block yet, and ctypes would drop it. A generator resumes inside.
        def evaluations() -> Generator[int, int]:
            while True:
                try:
                    table = yield 0
                    while not _INTERRUPTS:
                        arguments, results = locate(table)
                        for result, value in zip(results, self.function(*arguments), strict=True):
                            if result is not None:
                                result[...] = np.reshape(value, result.shape)
                        table = yield 1
                except KeyboardInterrupt as interrupt:
                    _INTERRUPTS[:] = [interrupt]
                except Exception as error:
                    self.error = error

        next(waiting := evaluations())
        callback = ENTRY(waiting.send)
        return Binding(ctypes.cast(callback, ctypes.c_void_p).value or 0, [0, 0, 0], callback)

    @cached_property
    def _entry(self) -> tuple[int, list[Any]]:
        """The address of the compiled function, and the arrays that follow the shared data."""
        writer = _Writer(self.function.maker.fgraph)
        return writer.compile().address, writer.constants


def _drift_needs_python(graph: Any) -> bool:
    return any(
        (isinstance(op, Solve) and op.law.recursion.needs_python)
        or (isinstance(op, HasInnerGraph) and _drift_needs_python(op.fgraph))
        for op in (node.op for node in graph.apply_nodes)
    )


@numba_njit
def _check_size(*sizes: Any) -> None:
    if sizes[0] != sizes[1]:
        raise ValueError


def _users(graph: Any) -> dict[Any, frozenset[int]]:
    """For each node, the positions of the outputs that need it."""
    users: dict[Any, frozenset[int]] = defaultdict(frozenset)
    for i, output in enumerate(graph.outputs):
        users[output.owner] |= {i}
    for node in reversed(graph.toposort()):
        for x in node.inputs:
            users[x.owner] |= users[node]
    return users


class _Writer:
    """Writes the source of the entry point for a rewritten graph."""

    def __init__(self, graph: Any) -> None:
        self.scope: dict[str, Any] = {
            "__name__": __name__,  # numba imports this module to load a cached function
            "np": np,
            "carray": numba.carray,
            "pointer": pointer,
            "copy_out": copy_out,
            "attempt": attempt,
            "new_owners": new_owners,
            "release": release,
            "begin": mark_try_block,
            "failed": exception_check,
            "end": end_try_block,
        }
        self.keys: list[str | None] = []
        self.constants: list[Any] = []
        self.names: dict[Variable, str] = {}
        self.lines = ["begin()"]
        self.words = self.results = 0
        for variable in graph.inputs:
            self._read(variable)
        nodes, users = graph.toposort(), _users(graph)
        flags = {own: f"wanted{i}" for i, own in enumerate(dict.fromkeys(map(users.get, nodes)))}
        for node in nodes:
            self._apply(node, flags[users[node]])
        results = [self._name(variable) for variable in graph.outputs]
        for own, flag in flags.items():
            addresses = " | ".join(f"table[{self.words + 2 * i}]" for i in sorted(own or ()))
            self.lines.insert(0, f"{flag} = {addresses}")
        self.lines.insert(0, f"owners = new_owners({self.results})")
        free = f"release(owners, {self.results})"
        self.lines += ["done = not failed()", "end()", f"if not done: {free}; return 0"]
        for name, variable in zip(results, graph.outputs, strict=True):
            array = f"np.{'ascontiguousarray' if variable.type.ndim else 'asarray'}({name})"
            self.lines.append(f"done &= copy_out({self._word()}, {self._word()}, {array})")
        self.lines.append(free)

    def _word(self) -> str:
        self.words += 1
        return f"table[{self.words - 1}]"

    def _new_name(self, variable: Variable) -> str:
        self.names[variable] = f"v{len(self.names)}"
        return self.names[variable]

    def _read(self, variable: Variable) -> None:
        address = self._word()
        shape = "".join(f"{self._word()}, " for _ in range(variable.type.ndim))
        dtype = "np.bool_" if variable.type.dtype == "bool" else f"np.{variable.type.dtype}"
        array = f"carray(pointer({address}), ({shape}), {dtype})"
        self.lines.append(f"{self._new_name(variable)} = {array}")

    def _name(self, variable: Variable) -> str:
        if variable not in self.names:
            assert isinstance(variable, Constant)
            if isinstance(variable.type, TensorType):
                self.constants.append(variable.data)
                self._read(variable)
            else:
                self.scope[self._new_name(variable)] = numba_typify(variable.data)
                self.keys.append(cache_key_for_constant(variable.data))
        return self.names[variable]

    def _apply(self, node: Any, wanted: str) -> None:
        if isinstance(node.op, Programs):
            self.constants.append(node.op.law.recursion.addresses())
            self._read(node.outputs[0])
            return
        names = [self._name(x) for x in node.inputs]
        results = ", ".join(map(self._new_name, node.outputs))
        if isinstance(node.op, DeepCopyOp):  # Outputs are copied out in any case.
            self.lines.append(f"{results} = {names[0]}")
        elif isinstance(node.op, SpecifyShape):  # Its error message takes seconds to compile.
            self.scope["check_size"] = _check_size
            self.lines.append(f"{results} = {names[0]}")
            for axis, size in enumerate(node.inputs[1:]):
                if not isinstance(size.type, NoneTypeT):
                    sizes = f"{results}.shape[{axis}], {names[axis + 1]}"
                    self.lines.append(f"attempt({wanted}, check_size, ({sizes}), 0)")
        else:
            name = f"f{len(self.keys)}"
            function, key = numba_funcify_ensure_cache(node.op, node=node, ofg_memo={})
            # What PyTensor caches already takes its arguments in this way.
            self.scope[name] = function if key else numba_njit(lambda *args: function(*args))
            self.keys.append(key)
            arguments = "".join(x + ", " for x in names)
            owners = f"owners + {8 * self.results}"
            self.lines.append(f"{results} = attempt({wanted}, {name}, ({arguments}), {owners})")
            self.results += len(node.outputs)

    def compile(self) -> Any:
        source = "\n    ".join(["def entry(table):", *self.lines, "return done"])
        identity = (source, self.keys, pytensor.config.numba__fastmath, pytensor.__version__)
        key = None if None in self.keys else sha256(repr(identity).encode()).hexdigest()
        if key in _ENTRIES:
            return _ENTRIES[key]
        function = compile_numba_function_src(source, "entry", self.scope, cache_key=key)
        entry = numba.cfunc(SIGNATURE, cache=key is not None)(function)
        _ENTRIES[key or str(entry.address)] = entry
        return entry
