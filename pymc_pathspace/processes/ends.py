"""Boundary conditions of an SPDE, and the Gaussian law that a pair of them defines."""

from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.static import current_value, is_constant
from pymc_pathspace.processes.given import as_argument, as_positive


class Robin:
    """The end condition ``alpha (u - value) + beta du/dn = 0``, with n the outward normal.

    With the default value, that is ``alpha u - beta u' = 0`` on the left and
    ``alpha u + beta u' = 0`` on the right. Each argument may have an entry for each component.

    Parameters
    ----------
    alpha : tensor_like
        How hard the end is pulled towards `value`. One end of the two may have a negative one.
    beta : tensor_like
        Not negative. Zero pins the end.
    value : tensor_like, default 0
        The level that the end is pulled towards.
    """

    def __init__(self, alpha: Any, beta: Any, value: Any = 0) -> None:
        self.alpha = as_argument(alpha, "alpha")
        self.beta = as_positive(beta, "beta", zero_allowed=True)
        self.value = as_argument(value, "value")
        if is_constant(self.alpha) and is_constant(self.beta):
            alpha, beta = np.broadcast_arrays(current_value(self.alpha), current_value(self.beta))
            if np.any((beta == 0) & (alpha <= 0)):
                raise ValueError("where beta is 0, alpha must be positive. Use Dirichlet(value).")

    @property
    def arguments(self) -> dict[str, TensorVariable]:
        """The arguments by name, in the order of `End`."""
        return {"alpha": self.alpha, "beta": self.beta, "value": self.value}

    @property
    def numbers(self) -> list[Any]:
        """The values of the arguments, none of which may be random."""
        return [np.asarray(current_value(x), dtype=np.float64) for x in self.arguments.values()]

    @property
    def pinned(self) -> bool:
        """Whether every component is fixed at this end."""
        return is_constant(self.beta) and not np.any(current_value(self.beta))


class Dirichlet(Robin):
    """The end condition ``u = value``."""

    def __init__(self, value: Any = 0) -> None:
        super().__init__(1, 0, value)


class Neumann(Robin):
    """The end condition ``u' = 0``, which leaves the path free there."""

    def __init__(self) -> None:
        super().__init__(0, 1)


class End(NamedTuple):
    """The coefficients of an end, as arrays of numbers or of expressions."""

    alpha: Any
    beta: Any
    value: Any

    def reach(self, distance: Any) -> Any:
        """The solution of ``u'' = 0`` that meets this condition, at a distance from the end."""
        return self.beta + self.alpha * distance


class EndCovariance(NamedTuple):
    """The variances of the two ends of the path without a potential, and their covariance."""

    left: Any
    right: Any
    cross: Any


def wronskian(left: End, right: End, span: Any) -> Any:
    """D in the Green function ``Cov(u(x), u(y)) = left.reach(x) right.reach(span - y) / D``."""
    return left.alpha * right.reach(span) + right.alpha * left.beta


def definiteness(left: End, right: End, span: Any) -> dict[str, Any]:
    """The quantities that are all positive exactly if ``u''`` is negative definite."""
    return {
        "alpha0 beta1 + alpha1 beta0 + alpha0 alpha1 T": wronskian(left, right, span),
        "beta0 + alpha0 T": left.reach(span),
        "beta1 + alpha1 T": right.reach(span),
    }


def end_covariance(left: End, right: End, span: Any) -> EndCovariance:
    """The Green function at the corners."""
    D = wronskian(left, right, span)
    return EndCovariance(
        left.beta * right.reach(span) / D,
        right.beta * left.reach(span) / D,
        left.beta * right.beta / D,
    )


def left_mean(left: End, right: End, span: Any) -> Any:
    """The mean of the first node, without a potential."""
    share = right.alpha * left.beta / wronskian(left, right, span)
    return left.value + share * (right.value - left.value)


def check_definite(left: End, right: End, span: Any) -> None:
    """Refuse ends, given as numbers, for which the linear equation has no stationary law."""
    for formula, value in definiteness(left, right, span).items():
        if np.any(value <= 0):
            raise ValueError(
                "with these ends u'' is not negative definite, so the linear equation has no "
                f"stationary law: {formula} must be positive, but is {np.min(value):g} (0 is the "
                "left end, 1 the right, T the length). Pin one end, or raise an alpha; two "
                "Neumann ends leave the level of the path free."
            )
