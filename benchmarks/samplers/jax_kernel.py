"""What the samplers in JAX share: PyMC's conversion, and a compiled loop over a block of draws."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from pymc.sampling.jax import get_jaxified_graph
from pytensor.tensor import TensorVariable

from benchmarks.case import Draws
from benchmarks.datasets import Array
from benchmarks.samplers.chains import BLOCK, Length
from benchmarks.samplers.flat import Flat

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
# Handing each call to another thread only costs time on one core.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class Algorithm(NamedTuple):
    """Pure functions of a sampler.

    Attributes
    ----------
    init : callable
        ``init(key, position)`` returns a state.
    step : callable
        ``step(tuning, key, state)`` returns the next state, its position and the evaluations.
    """

    init: Callable[[jax.Array, jax.Array], Any]
    step: Callable[[bool, jax.Array, Any], tuple[Any, jax.Array, Any]]
    length: Length


def scalar_function(flat: Flat, output: TensorVariable) -> Callable[[jax.Array], jax.Array]:
    """Convert a graph of the position."""
    function = get_jaxified_graph([flat.position], [output])
    return lambda position: function(position)[0]


class JaxKernel:
    """An algorithm on a form, as a `Kernel`."""

    def __init__(self, flat: Flat, algorithm: Algorithm) -> None:
        self.length, self._flat = algorithm.length, flat
        show = get_jaxified_graph([flat.position], list(flat.monitored.values()))

        def block(tuning: bool, carry: Any) -> Any:
            def advance(carry: Any, _: None) -> Any:
                key, fresh = jax.random.split(carry[0])
                state, position, steps = algorithm.step(tuning, fresh, carry[1])
                return (key, state), (steps, () if tuning else show(position))

            return jax.lax.scan(advance, carry, length=BLOCK)

        def init(key: jax.Array, position: jax.Array) -> Any:
            key, fresh = jax.random.split(key)
            # A weak type would turn strong in the first block, and the second would compile again.
            return key, jax.tree.map(_strongly_typed, algorithm.init(fresh, position))

        self._init = jax.jit(init)
        self._tune, self._draw = (jax.jit(partial(block, tuning)) for tuning in (True, False))

    def start(self, seed: int) -> Any:
        """Return the key and the state of a new chain."""
        return self._init(jax.random.key(seed), self._flat.start(seed))

    def tune(self, state: Any) -> tuple[Any, Array]:
        """Make a block of tuning draws."""
        state, (steps, _) = self._tune(state)
        return state, steps

    def draw(self, state: Any) -> tuple[Any, Array, Draws]:
        """Make a block of kept draws."""
        state, (steps, values) = self._draw(state)
        return state, steps, dict(zip(self._flat.monitored, values, strict=True))


def _strongly_typed(leaf: Any) -> jax.Array:
    leaf = jax.numpy.asarray(leaf)
    return leaf.astype(leaf.dtype) if leaf.weak_type else leaf
