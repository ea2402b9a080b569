"""The standard test systems of data assimilation."""

from collections.abc import Callable
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

type Drift = Callable[[TensorVariable, TensorVariable], Any]


def lorenz63(sigma: Any = 10, rho: Any = 28, beta: Any = 8 / 3) -> Drift:
    """The drift ``(sigma (y - x), rho x - y - x z, x y - beta z)`` of Lorenz's 1963 system.

    Each parameter may be a model variable.
    """

    def drift(state: TensorVariable, t: TensorVariable) -> TensorVariable:
        x, y, z = state
        parts = sigma * (y - x), x * (rho - z) - y, x * y - beta * z
        return pt.stack(pt.broadcast_arrays(*parts), axis=-1)

    return drift


def lorenz96(forcing: Any = 8) -> Drift:
    """The drift ``(x[i+1] - x[i-2]) x[i-1] - x[i] + forcing`` on a ring of four or more states.

    The forcing may be a model variable.
    """

    def drift(x: TensorVariable, t: TensorVariable) -> TensorVariable:
        if x.ndim != 1 or x.type.shape[0] < 4:
            raise ValueError("Lorenz-96 needs at least four components")
        return (pt.roll(x, -1) - pt.roll(x, 2)) * pt.roll(x, 1) - x + forcing

    return drift
