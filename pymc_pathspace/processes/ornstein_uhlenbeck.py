"""The Ornstein-Uhlenbeck process."""

from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply, select, values
from pymc_pathspace.numerics.transition import Transition, cholesky
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.bridges import Exact
from pymc_pathspace.processes.given import as_argument, as_positive
from pymc_pathspace.processes.linear import LinearProcess
from pymc_pathspace.processes.process import Roughness


def _decayed_time(rate: Value, gap: Value) -> Value:
    """The integral of exp(-rate t) from 0 to the gap, smooth through rate = 0."""
    x = rate * gap
    tiny = apply("<", apply("fabs", x), 1e-6)
    return gap * select(tiny, 1 - x * (0.5 - x / 6), -apply("expm1", -x) / select(tiny, 1.0, x))


class OrnsteinUhlenbeck(LinearProcess):
    """``dX = rate (mean - X) dt + sigma dW``, exact on any grid.

    Parameters
    ----------
    rate : tensor_like
        The speed of the return to the mean. A stationary start needs it positive.
    sigma : tensor_like
        A scalar, one entry for each component, or a matrix for correlated noise.
    mean : tensor_like, default 0
        The level that the path returns to.
    start : tensor_like or distribution, optional
        The value at the first node. By default it has the stationary law, whose variance is
        ``sigma**2 / (2 rate)``.
    """

    def __init__(self, rate: Any, sigma: Any, mean: Any = 0, start: Any = None) -> None:
        self.rate = (as_positive if start is None else as_argument)(rate, "rate")
        self.sigma = as_positive(sigma, "sigma", zero_allowed=True)
        self.mean = as_argument(mean, "mean")
        self.start = None if start is None else as_argument(start, "start")

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [self.start, self.mean, self.rate]

    def _roughness(self, arguments: Arguments) -> Roughness:
        return Roughness(arguments.noise(self.sigma))

    def _transitions(self, arguments: Arguments) -> tuple[Transition | None, Exact]:
        rate = arguments.vector(self.rate, "rate", positive=self.start is None)
        mean, sigma = arguments.vector(self.mean, "mean"), arguments.noise(self.sigma)
        rates = np.add.outer(rate, rate)

        def root(durations: Any) -> Values:
            # With one rate, sigma itself is a root, and it may be one of lower rank.
            if len(set(rate)) == 1:
                return sigma * apply("sqrt", durations[0, 0])
            return cholesky(values(sigma @ sigma.T * durations))

        def exact(state: Values, gap: Value) -> Transition:
            decay = values([apply("exp", -(r * gap)) for r in rate])
            durations = np.frompyfunc(_decayed_time, 2, 1)(rates, values(gap))
            return Transition.of(mean + decay * (state - mean), root(durations))

        return Transition.of(mean, root(1 / rates)) if self.start is None else None, exact
