"""The stationary law of a semilinear stochastic heat equation."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_pathspace.graph.static import current_value, is_random, shape_of
from pymc_pathspace.grid import Grid
from pymc_pathspace.grid.quadrature import rule_points
from pymc_pathspace.numerics.elements import Elements, elements
from pymc_pathspace.numerics.recursion import STATE
from pymc_pathspace.numerics.symbolic.expression import Value, Values, apply, reads, values
from pymc_pathspace.numerics.transition import Transition
from pymc_pathspace.processes import ends
from pymc_pathspace.processes.arguments import Arguments
from pymc_pathspace.processes.assembly import Dynamics
from pymc_pathspace.processes.ends import Dirichlet, End, EndCovariance, Robin
from pymc_pathspace.processes.given import as_argument
from pymc_pathspace.processes.pins import Pins, last_rows
from pymc_pathspace.processes.potential import Function, Potential, girsanov_potential
from pymc_pathspace.processes.process import Process, Roughness
from pymc_pathspace.processes.simulation import simulate

type Rule = Literal["trapezoid", "fe"]


class StationarySPDE(Process):
    """The stationary law of ``du = (u'' + F'(u)) dtau + sqrt(2) dw``, as a law on paths u(t).

    It has the density ``exp(int F(u(t)) dt) / Z`` with respect to the Gaussian law that the ends
    define, and that Gaussian law is exact on any grid.

    Parameters
    ----------
    potential : callable, optional
        F: a PyTensor function from one state to a number, bounded above. With a potential,
        neither it nor the ends may hold free parameters, since Z would depend on them.
    left : Robin
        The condition at the first node: a `Dirichlet`, a `Neumann` or a `Robin`. The shape of its
        arguments is the shape of a state.
    right : Robin
        The same at the last node.
    rule : {"trapezoid", "fe"}
        How F is integrated. "fe" follows the linear interpolant, which gives the finite element
        law, with errors of order 1/n. Those of "trapezoid" fall faster.

    Examples
    --------
    >>> spde = ps.StationarySPDE(lambda u: 2 * pt.cos(3 * u), right=ps.Robin(2, 0.5))
    >>> with pm.Model():
    ...     u = spde.prior("u", ps.Grid(0, 1, 64))
    >>> u.type.shape
    (65,)

    References
    ----------
    Voss (2012). The effect of finite element discretisation on the stationary distribution of
    SPDEs.
    """

    def __init__(
        self,
        potential: Function | None = None,
        left: Robin = Dirichlet(0),  # noqa: B008 (an end is never changed)
        right: Robin = Dirichlet(0),  # noqa: B008
        rule: Rule = "trapezoid",
    ) -> None:
        if potential is not None and not callable(potential):
            raise TypeError(f"potential must be a function of the state, not {potential!r}.")
        for name, end in (("left", left), ("right", right)):
            if not isinstance(end, Robin):
                raise TypeError(
                    f"{name} must be Dirichlet(value), Neumann() or Robin(alpha, beta), "
                    f"not {end!r}."
                )
        rule_points(rule)
        self.potential, self.left, self.right, self.rule = potential, left, right, rule
        self.start = left.value if left.pinned else None

    @classmethod
    def from_drift(
        cls, drift: Callable[..., Any], start: Any = 0, end: Any = 0, rule: Rule = "trapezoid"
    ) -> StationarySPDE:
        """The SPDE whose law is that of ``dX = drift(X) dt + dW`` from `start`, given `end`.

        Its potential is ``-(|g|^2 + div g) / 2`` for the drift g, which takes ``(x, t)`` as that
        of a `Diffusion` does. It must not depend on t, and for vectors it must be a gradient.
        """
        shape = np.broadcast_shapes(*(shape_of(as_argument(x, "an end")) for x in (start, end)))
        return cls(girsanov_potential(drift, shape), Dirichlet(start), Dirichlet(end), rule)

    def mass_matrix(self, grid: Grid) -> sparse.csr_array:
        """``M[i, j] = <phi_i, phi_j>`` for the hat functions of the nodes that no end pins.

        The components of a vector state follow one another.
        """
        return self._elements(grid).mass.to_sparse()

    def stiffness_matrix(self, grid: Grid) -> sparse.csr_array:
        """``K[i, j] = <phi_i', phi_j'>``, plus alpha / beta in the corners, laid out as M is.

        It is minus the finite element form of u'', and the precision of the Gaussian part.
        """
        return self._elements(grid).stiffness.to_sparse()

    def end_covariance(self, grid: Grid) -> EndCovariance:
        """The named tuple ``(left, right, cross)``: sigma_L^2, sigma_R^2 and sigma_LR.

        They describe the Gaussian part, and have the shape of a state.
        """
        return ends.end_covariance(*self._fixed_ends(grid), grid.steps.sum())

    def simulate(
        self,
        grid: Grid,
        duration: float,
        time_step: float,
        *,
        frames: int = 1000,
        initial: Any = None,
        theta: float = 0.5,
        random_seed: int | np.random.Generator | None = None,
    ) -> xr.DataArray:
        """Integrate ``M dU = (-K U + f(U)) dtau + sqrt(2 M) dW`` in algorithmic time tau.

        The scheme is implicit in K and explicit in f, and a step costs O(n). There is no
        Metropolis test, so with a potential the law has a bias of the order of `time_step`.

        Parameters
        ----------
        grid : Grid
            The nodes.
        duration : float
            The last tau.
        time_step : float
            The longest step allowed.
        frames : int, default 1000
            How many fields to keep after the first, evenly spaced and at most one a step.
        initial : array_like, optional
            The field at tau = 0, of which pinned nodes are ignored. By default it is a draw of
            the Gaussian part, because at theta = 1/2 a smooth field roughens too slowly.
        theta : float, default 0.5
            From 1/2 (Crank-Nicolson, which alone keeps the Gaussian part exact) to 1 (implicit).
        random_seed : int or Generator, optional
            For the noise and the first field.

        Returns
        -------
        DataArray
            The field, with the dims ``("tau", [group,] time[, "u_component"])``.
        """
        if any(map(is_random, self._shaping_arguments())):
            raise ValueError("the ends hold model variables. To simulate, give them numbers.")
        with pm.Model(model=None) as model:
            path = self.prior("u", grid)
        return simulate(model, path, duration, time_step, frames, initial, theta, random_seed)

    def _shaping_arguments(self) -> list[TensorVariable | None]:
        return [*self.left.arguments.values(), *self.right.arguments.values()]

    def _has_exact_bridges(self, pins: Pins) -> bool:
        return bool(pins.known.all())

    def _refusal(self, name: str, pins: Pins, grid: Grid) -> str | None:
        if self.potential is None:
            return super()._refusal(name, pins, grid)
        return (
            f"{name!r} has a potential, and its law has no direct draws. Sample it with "
            "ps.sample() in a model without a likelihood."
        )

    def _fixed_ends(self, grid: Grid) -> tuple[End, End]:
        if grid.groups is not None or any(map(is_random, self._shaping_arguments())):
            raise ValueError("this needs a grid without groups, and ends that are numbers.")
        shape = self._own_shape(grid)
        left, right = (
            End(*(np.broadcast_to(x, shape)[()] for x in end.numbers))
            for end in (self.left, self.right)
        )
        ends.check_definite(left, right, grid.steps.sum())
        return left, right

    def _elements(self, grid: Grid) -> Elements:
        pair = self._fixed_ends(grid)
        springs = np.zeros((grid.n + 1, np.size(pair[0].beta)))
        free = np.ones(springs.shape, dtype=bool)
        for row, end in zip((0, -1), pair, strict=True):
            free[row] = end.beta > 0
            np.divide(end.alpha, end.beta, out=springs[row], where=free[row])
        return elements(np.append(0, grid.steps), springs, free)

    def _ends(self, arguments: Arguments) -> list[End]:
        return [
            End(*(arguments.vector(x, name, name == "beta") for name, x in end.arguments.items()))
            for end in (self.left, self.right)
        ]

    def _roughness(self, arguments: Arguments) -> Roughness:
        rates = (
            values([0.0 if b == 0 else a / b for a, b in zip(end.alpha, end.beta, strict=True)])
            for end in self._ends(arguments)
        )
        return Roughness(values(np.eye(arguments.size)), *rates)

    def _dynamics(self, arguments: Arguments, start: Values | None, pins: Pins) -> Dynamics:
        inputs, (left, right) = arguments.inputs, self._ends(arguments)
        self._check_ends(inputs.grid, pins)
        # Summed from the end, so that the time left is exactly 0 there.
        widths = np.atleast_2d(inputs.grid.steps)
        remaining = np.pad(np.cumsum(widths[:, ::-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])
        after, h = inputs.per_row(remaining.ravel()).item(), inputs.width
        state = reads(STATE, arguments.size)
        if start is not None:
            left = left._replace(value=start)
        for x in ends.definiteness(left, right, after).values():
            arguments.conditions += [apply("<", 0, entry) for entry in x]
        variance = ends.end_covariance(left, right, after).left
        return Dynamics(
            start=_independent(ends.left_mean(left, right, after), variance),
            step=_towards(right, state, h, after),
            exact=lambda z, gap: _towards(right, z, gap, after - gap),
            final=_towards(right, state, h, 0.0),
            weigh=self._weigher(arguments),
        )

    def _check_ends(self, grid: Grid, pins: Pins) -> None:
        if self.right.pinned and np.isin(last_rows(grid), pins.rows).any():
            raise ValueError("through= gives a value at the last node, which right= already fixes.")
        coefficients = [x for end in (self.left, self.right) for x in (end.alpha, end.beta)]
        if any(map(is_random, coefficients)):
            return
        a0, b0, a1, b1 = map(current_value, coefficients)
        spans = np.unique(grid.steps.sum(axis=-1))
        # Where the ends may differ between groups, the density's own conditions stand guard.
        for span in spans if len(spans) == 1 or not np.ndim(a0 + b0 + a1 + b1) else ():
            ends.check_definite(End(a0, b0, 0), End(a1, b1, 0), span)

    def _weigher(self, arguments: Arguments) -> Any:
        if self.potential is None:
            return None
        potential = Potential(self.potential, arguments.shape, self.rule)
        if any(map(is_random, [potential.traced.result, *self._shaping_arguments()])):
            raise ValueError(
                "the potential or the ends hold model variables, and the normalising constant of "
                "the SPDE's law would depend on them. For an unknown drift use Diffusion(end=...). "
                "If exp(int F) is meant as a likelihood, leave out potential= and add "
                "pm.Potential('weight', grid.integral(F, u))."
            )
        return potential.weigher(arguments)


def _independent(mean: Values, variance: Values) -> Transition:
    return Transition.of(mean, np.diag([apply("sqrt", x) for x in variance]))


def _towards(right: End, state: Values, gap: Value, after: Value) -> Transition:
    """Brownian motion over a gap, weighted by the right end, which is `after` further on."""
    ratio = right.reach(after) / right.reach(after + gap)
    return _independent(right.value + ratio * (state - right.value), ratio * gap)
