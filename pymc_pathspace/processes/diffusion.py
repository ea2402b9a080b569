"""Diffusions with any drift and noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import current_value, is_constant
from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.schemes import STOCHASTIC_SCHEMES, Equation, Scheme, euler, floods
from pymc_pathspace.numerics.symbolic.expression import Values, apply, reads, slots
from pymc_pathspace.numerics.transition import Chart, Transition
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.assembly import Dynamics
from pymc_pathspace.processes.bridges import Cell, brownian_bridge, flooded
from pymc_pathspace.processes.given import as_argument, as_positive, check_drift, check_scheme
from pymc_pathspace.processes.pins import Pins, for_each_group
from pymc_pathspace.processes.process import Process, Roughness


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
    scheme : str, optional
        "midpoint" has weak order 2, and is the default wherever the noise (after `lower`'s
        logarithm) does not depend on the state. Otherwise the default is "euler", which is
        Euler-Maruyama, or with `lower` its variant "lognormal", which is stable near the bound.

    Examples
    --------
    >>> with pm.Model():
    ...     a = pm.LogNormal("a", 0.5, 0.5)
    ...     well = ps.Diffusion(lambda x, t: a * x * (1 - x**2), 0.7, start=1.0)
    ...     x = well.prior("x", ps.Grid(0, 5, 100))
    >>> x.type.shape
    (101,)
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
        self.end = None if end is None else as_argument(end, "end", free=np.nan)
        self.lower = None if lower is None else as_argument(lower, "lower", free=-np.inf)
        self.scheme = None if scheme is None else check_scheme(scheme, STOCHASTIC_SCHEMES)

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.start]

    def _functions(self) -> list[Callable[..., Any]]:
        return [x for x in (self.drift, self.sigma) if callable(x)]

    def _roughness(self, arguments: Arguments) -> Roughness | None:
        if callable(self.sigma) or self.lower is not None:
            return None
        return Roughness(arguments.noise(self.sigma))

    def _chart(self, arguments: Arguments) -> Chart:
        if self.lower is None:
            return Chart.plain(arguments.size)
        lower = arguments.vector(self.lower, "lower")
        if not is_constant(self.lower):
            return Chart(tuple(lower))
        free = np.isneginf(self._table(self.lower, arguments))
        if np.any(free.any(axis=0) != free.all(axis=0)):
            raise ValueError("lower must leave a component free in every group, or in none.")
        return Chart(tuple(None if f else low for f, low in zip(free[0], lower, strict=True)))

    def _table(self, tensor: TensorVariable, arguments: Arguments) -> Any:
        return current_value(for_each_group(tensor, arguments.inputs.grid, arguments.shape))

    def _check_above(self, arguments: Arguments, pins: Pins) -> None:
        if self.lower is None or not is_constant(self.lower):
            return
        grid, lower = arguments.inputs.grid, self._table(self.lower, arguments)
        for name, tensor, bound in (
            ("start", for_each_group(self.start, grid, arguments.shape), lower),
            ("end or through", pins.values, lower[pins.rows // (grid.n + 1)]),
        ):
            if is_constant(tensor) and (outside := current_value(tensor) <= bound).any():
                raise ValueError(
                    f"{name} has the value {current_value(tensor)[outside][0]}, but the path stays "
                    f"above lower={bound[outside][0]}. Lower the bound, or treat the data as noisy."
                )

    def _equation(self, arguments: Arguments) -> tuple[Equation, Scheme]:
        """The equation, and the scheme that solves it."""
        fields = arguments.drift(self.drift), arguments.noise_field(self.sigma)
        equation = Equation(*fields, self._chart(arguments))
        y, _, sigma = equation.in_chart(reads(STATE, arguments.size))
        additive = all(slot.buffer != STATE for slot in slots(sigma(y, 0.0).ravel()))
        default = "midpoint" if additive else "euler" if self.lower is None else "lognormal"
        scheme = STOCHASTIC_SCHEMES[self.scheme or default]
        if scheme.needs_additive_noise and not additive:
            raise ValueError(
                f"scheme={self.scheme!r} needs noise that does not depend on the state. "
                "Leave scheme out, or use 'euler'."
            )
        return equation, scheme

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        equation, scheme = self._equation(arguments)
        self._check_above(arguments, pins)
        first = Transition.of(start)
        arguments.conditions += [
            apply("<", low, first.mean[i]) for i, low in equation.chart.bounds()
        ]
        step = scheme.step(equation, reads(STATE, arguments.size), arguments.inputs.width)
        return Dynamics(first, step, equation.chart)

    def _between(self, arguments: Arguments, cell: Cell) -> Values:
        """The bridge of the process whose coefficients stay as they are at the node before."""
        equation, scheme = self._equation(arguments)
        # The midpoint scheme's root holds a term of the drift, which a bridge cancels.
        step = euler if scheme.needs_additive_noise else scheme.step
        root = step(equation, cell.left, cell.width).root
        cell = flooded(cell, floods(equation, cell.left, cell.width), equation.chart)
        return brownian_bridge(cell, root / apply("sqrt", cell.width), equation.chart)
