"""Diffusions with any drift and noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import current_value, is_constant
from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.schemes import STOCHASTIC_SCHEMES, Scheme, in_chart
from pymc_pathspace.numerics.symbolic.expression import Values, apply, reads, slots
from pymc_pathspace.numerics.transition import Chart, Transition
from pymc_pathspace.processes.arguments import Arguments, as_argument, as_positive
from pymc_pathspace.processes.assembly import Dynamics
from pymc_pathspace.processes.bridges import Cell, brownian_bridge
from pymc_pathspace.processes.pins import Pins
from pymc_pathspace.processes.process import Process


def check_drift(drift: Any) -> Callable[..., Any]:
    """Refuse a drift that is not a function."""
    if not callable(drift):
        raise TypeError(
            f"drift must be a function of (x, t), such as lambda x, t: -x, not {drift!r}."
        )
    return drift


def check_scheme(scheme: str, schemes: dict[str, Scheme]) -> str:
    """Refuse a scheme that does not exist."""
    if scheme not in schemes:
        raise ValueError(f"scheme must be one of {list(schemes)}, not {scheme!r}.")
    return scheme


class Diffusion(Process):
    """``dX = drift(X, t) dt + sigma dW``, in Ito's sense.

    Parameters
    ----------
    drift : callable
        A PyTensor function of one state and a time. It may close over model variables, and read
        another path with ``grid.at(other, t)``.
    sigma : tensor_like or callable
        A scalar, a vector (diagonal, zeros allowed), a matrix with a row for each component, or
        a function of ``(x, t)`` that returns one of these.
    start : tensor_like or distribution
        The state at the first node. Its shape is the shape of a state.
    end : tensor_like, optional
        A noise-free observation at the last node. It is data, so it informs the parameters. NaN
        leaves a component free.
    lower : array_like, optional
        A bound that the path cannot cross; ``-inf`` leaves a component free. The scheme is
        applied to ``log(X - lower)``, by Ito's formula.
    scheme : {"midpoint", "euler", "tamed"}, optional
        "midpoint" has weak order 2, and is the default wherever the noise (after `lower`'s
        logarithm) does not depend on the state. Otherwise the default is "euler", which is
        Euler-Maruyama, or with `lower` its variant "tamed", which cannot overflow near the bound.

    Examples
    --------
    >>> with pm.Model():
    ...     a = pm.LogNormal("a", 0.5, 0.5)
    ...     x = ps.Diffusion(lambda x, t: a * x * (1 - x**2), 0.7, start=1.0).prior("x", grid)
    """

    _chaotic = _forecasts = True
    start: TensorVariable

    def __init__(
        self,
        drift: Callable[..., Any],
        sigma: Any,
        start: Any,
        end: Any = None,
        lower: Any = None,
        scheme: str | None = None,
    ) -> None:
        self.drift = check_drift(drift)
        self.sigma = sigma if callable(sigma) else as_positive(sigma, "sigma", zero_allowed=True)
        self.start = as_argument(start, "start")
        self.end = None if end is None else as_argument(end, "end", finite=False)
        self.lower = None if lower is None else as_argument(lower, "lower", finite=False)
        self.scheme = None if scheme is None else check_scheme(scheme, STOCHASTIC_SCHEMES)

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.start]

    def _chart(self, arguments: Arguments, pins: Pins) -> Chart:
        if self.lower is None:
            return Chart.plain(arguments.size)
        lower = arguments.vector(self.lower, "lower")
        if not is_constant(self.lower) or self.lower.type.shape not in ((), arguments.shape):
            return Chart(tuple(lower))
        bound = np.broadcast_to(current_value(self.lower), arguments.size)
        for name, tensor in (("start", self.start), ("end or through", pins.values)):
            if is_constant(tensor) and (outside := _not_above(current_value(tensor), bound)).size:
                raise ValueError(
                    f"{name} has the value {outside[0]}, but the path stays above lower="
                    f"{current_value(self.lower)}. Lower the bound, or treat the data as noisy."
                )
        return Chart(tuple(x if b > -np.inf else None for x, b in zip(lower, bound, strict=True)))

    def _scheme(self, additive: bool) -> Scheme:
        default = "midpoint" if additive else "euler" if self.lower is None else "tamed"
        scheme = STOCHASTIC_SCHEMES[self.scheme or default]
        if scheme.needs_additive_noise and not additive:
            raise ValueError(
                f"scheme={self.scheme!r} needs noise that does not depend on the state. "
                "Leave scheme out, or use 'euler'."
            )
        return scheme

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        chart, state = self._chart(arguments, pins), reads(STATE, arguments.size)
        first = Transition.of(start)
        for x, low in zip(first.mean, chart.lower, strict=True):
            arguments.conditions += [] if low is None else [apply("<", low, x)]
        fields = arguments.drift(self.drift), arguments.noise_field(self.sigma)
        drift, sigma = in_chart(*fields, chart, state)
        y = chart.coordinates(state)
        additive = all(slot.buffer != STATE for slot in slots(sigma(y, 0.0).ravel()))
        step = self._scheme(additive).step(drift, sigma, y, arguments.inputs.width)
        return Dynamics(first, step, chart)

    def _between(self, arguments: Arguments, cell: Cell) -> Values:
        """The bridge of the process whose coefficients stay as they are at the node before."""
        chart = self._chart(arguments, Pins.none(arguments.size))
        fields = arguments.drift(self.drift), arguments.noise_field(self.sigma)
        _, sigma = in_chart(*fields, chart, cell.left)
        return brownian_bridge(cell, sigma(chart.coordinates(cell.left), 0.0), chart)


def _not_above(given: Any, bound: Any) -> Any:
    given, bound = np.broadcast_arrays(given, bound)
    return given[given <= bound]
