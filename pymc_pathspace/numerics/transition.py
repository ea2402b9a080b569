"""Gaussian transitions, and the steps made from them: free, or guided towards a pin.

A pin is a noise-free observation. The bridge towards it is part of the step, and the log weight
is the ratio of the free transition density to the guided one. Solving only for the last noise
would give the same law, but no sampler on it would survive refinement.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import structural_rank

from pymc_pathspace.numerics.recursion import NEXT, NOISE, Step
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Value,
    Values,
    apply,
    divide,
    reads,
    total,
    values,
    with_buffer,
)

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Chart(NamedTuple):
    """The coordinates of a state: ``log(x - lower)`` where there is a bound, else x itself."""

    lower: tuple[Value | None, ...]

    @classmethod
    def plain(cls, size: int) -> Chart:
        """The chart of a state without bounds."""
        return cls((None,) * size)

    def bounds(self) -> list[tuple[int, Value]]:
        """Each bounded component, with its bound."""
        return [(i, low) for i, low in enumerate(self.lower) if low is not None]

    def coordinates(self, state: Sequence[Any] | Values) -> Values:
        """The coordinates of a state."""
        pairs = zip(state, self.lower, strict=True)
        return values([x if low is None else apply("log", x - low) for x, low in pairs])

    def state(self, coordinates: Sequence[Any] | Values) -> Values:
        """The state with these coordinates."""
        pairs = zip(coordinates, self.lower, strict=True)
        return values([y if low is None else low + apply("exp", y) for y, low in pairs])


class Transition(NamedTuple):
    """The next coordinates are ``mean + root @ xi``, with xi standard normal."""

    mean: Values
    root: Values
    #: The components that noise enters directly, and that can therefore be pinned.
    random: tuple[int, ...]
    #: A cheaper transition that is nearly the same; see `shortcut`.
    rough: Transition | None = None

    @classmethod
    def of(cls, mean: Any, root: Any = None) -> Transition:
        """A transition whose random components are those with any noise. No root, no noise."""
        mean = values(mean).ravel()
        root = values(np.zeros((len(mean), 0)) if root is None else root)
        return cls(mean, root, tuple(i for i, row in enumerate(root) if any(row != 0)))

    def independent(self) -> list[int]:
        """As many random components as there are sources of noise. They determine the rest."""
        chosen: list[int] = []
        for i in self.random:
            pattern = (self.root[[*chosen, i]] != 0).astype(float)
            if structural_rank(csr_array(pattern)) > len(chosen):
                chosen.append(i)
        return chosen

    def noise(self) -> Values:
        """The noise that this transition uses."""
        return reads(NOISE, self.root.shape[1])


def dot(a: Any, b: Any) -> Value:
    """The inner product of two vectors of values."""
    return total(x * y for x, y in zip(a, b, strict=True))


def times(matrix: Values, vector: Any) -> Values:
    """The product of a matrix and a vector of values."""
    return values([dot(row, vector) for row in matrix])


def cholesky(covariance: Values) -> Values:
    """The lower triangular root, without the columns of components that have no variance."""
    root = values(np.zeros(covariance.shape))
    noisy = [j for j in range(len(root)) if covariance[j, j] != 0]
    for j in noisy:
        rest = covariance[j:, j] - times(root[j:, :j], root[j, :j])
        root[j, j] = apply("sqrt", rest[0])
        root[j + 1 :, j] = [divide(x, root[j, j]) for x in rest[1:]]
    return root[:, noisy]


class Triangular(NamedTuple):
    """A matrix as ``lower @ basis``, with the rows of `basis` orthonormal."""

    lower: Values
    basis: Values

    @classmethod
    def of(cls, matrix: Values) -> Triangular:
        """Factorise by modified Gram-Schmidt."""
        lower, basis = values(np.zeros((len(matrix), len(matrix)))), matrix.copy()
        for i in range(len(matrix)):
            for j in range(i):
                lower[i, j] = dot(basis[i], basis[j])
                basis[i] = basis[i] - lower[i, j] * basis[j]
            entries = basis[i][basis[i] != 0]
            lower[i, i] = entries[0] if len(entries) == 1 else apply("sqrt", dot(entries, entries))
            basis[i] = [divide(x, lower[i, i]) for x in basis[i]]
        return cls(lower, basis)

    def solve(self, right: Any) -> Values:
        """The solution x of ``lower @ x = right``."""
        solution: list[Value] = []
        for i, row in enumerate(self.lower):
            solution.append(divide(right[i] - dot(row[:i], solution), row[i]))
        return values(solution)

    def log_density(self, standardised: Values) -> Value:
        """The log density of N(0, lower lower') at ``lower @ standardised``."""
        scale = total(apply("log", apply("fabs", x)) for x in np.diagonal(self.lower))
        return -0.5 * dot(standardised, standardised) - scale - len(self.lower) * LOG_ROOT_TWO_PI


def standardise(affine: Any, result: Any, noises: int) -> tuple[Triangular, Values]:
    """The root of an affine function of the noise, and in its basis the noise for a result."""
    factor = Triangular.of(jacobian(list(affine), list(reads(NOISE, noises))))
    misfit = values(result) - with_buffer(affine, NOISE, np.zeros(noises))
    return factor, factor.solve(misfit)


def _step(
    free: Transition, chart: Chart, new: Values, landed: Sequence[int] = (), **fields: Any
) -> Step:
    """The step to the coordinates `new`, of which those in `landed` are no longer random."""
    landed_first = (*landed, *(i for i in free.random if i not in landed))
    random = free._replace(random=landed_first).independent()[len(landed) :]
    coordinates = chart.coordinates(reads(NEXT, len(new)))
    return Step(
        state=tuple(chart.state(new)),
        gaussian=tuple(new[random]),
        coordinates=tuple(coordinates[random]),
        **fields,
    )


def _moved(free: Transition, noise: Values) -> Values:
    return free.mean + times(free.root, noise)


def _ratio(noise: Values, free_noise: Values) -> Value:
    return 0.5 * total((a - b) * (a + b) for a, b in zip(noise, free_noise, strict=True))


def free_step(free: Transition, chart: Chart) -> Step:
    """The transition itself."""
    return _step(free, chart, _moved(free, free.noise()), residual=tuple(free.noise()))


class Pin(NamedTuple):
    """The components that are known at the next pinned node, and the state there."""

    components: list[int]
    state: Values


def landing_step(free: Transition, chart: Chart, pin: Pin) -> Step:
    """The step onto a pin, weighted by the density of the pin.

    The noise that would have moved the pinned components is left unused.
    """
    rows, xi = pin.components, free.noise()
    factor, target = Triangular.of(free.root[rows]), chart.coordinates(pin.state)
    needed = factor.solve(target[rows] - free.mean[rows])
    free_noise = xi + times(factor.basis.T, needed - times(factor.basis, xi))
    stretch = total(target[i] for i, _ in chart.bounds() if i in rows)
    step = _step(
        free,
        chart,
        _moved(free, free_noise),
        rows,
        log_weight=factor.log_density(needed) - stretch,
        residual=(*needed, *xi),
    )
    state = values(step.state)
    state[rows] = pin.state[rows]
    return step._replace(state=tuple(state))


class Pull(NamedTuple):
    """With r the cell's share of the time left to the pin: r, sqrt(1 - r) and its logarithm."""

    share: Value
    shrink: Value
    log_shrink: Value


def bridge_step(free: Transition, chart: Chart, current: Values, pin: Pin, pull: Pull) -> Step:
    """Durham and Gallant's bridge: ``y + r (pin - y) + sqrt(1 - r) root xi`` where pinned.

    The pull is in the units of the state, so it stays right when the noise level changes.
    """
    rows, xi = pin.components, free.noise()
    factor, target = Triangular.of(free.root[rows]), chart.coordinates(pin.state)
    centre = current[rows] + pull.share * (target[rows] - current[rows])
    along = times(factor.basis, xi)
    needed = factor.solve(centre - free.mean[rows]) + pull.shrink * along
    free_noise = (xi - times(factor.basis.T, along)) + times(factor.basis.T, needed)
    new = _moved(free, free_noise)
    # The state comes last, because the next step has to wait for whatever follows it.
    rest = pull.share * target[rows] + times(pull.shrink * free.root[rows], xi)
    new[rows] = rest + (1 - pull.share) * current[rows]
    weight = _ratio(along, needed) + len(rows) * pull.log_shrink
    return _step(free, chart, new, log_weight=weight, residual=tuple(free_noise))


def conditioned_step(
    free: Transition, chart: Chart, pin: Pin, onwards: Callable[[Values], Transition]
) -> Step:
    """The exact bridge of a Gaussian process, by Potter's square-root update.

    `onwards(state)` is the transition from the end of this step to the pin. It is affine in the
    state, and its root does not depend on it.
    """
    rows, xi = pin.components, free.noise()
    ahead, anywhere = onwards(free.mean), reads(NEXT, len(free.mean))
    factor = Triangular.of(ahead.root[rows])
    misfit = factor.solve(pin.state[rows] - ahead.mean[rows])
    slope = jacobian(list(onwards(anywhere).mean[rows]), list(anywhere))
    responses = [factor.solve(times(slope, column)) for column in free.root.T]
    mean, root = values(np.zeros(len(xi))), values(np.eye(len(xi)))
    log_determinant: Value = 0.0
    for response, observed in zip(values(responses).T, misfit, strict=True):
        a = times(root.T, response)
        variance, direction = 1 + dot(a, a), times(root, a)
        mean = mean + direction * divide(observed - dot(response, mean), variance)
        root = root - np.outer(direction, a) * divide(1.0, variance + apply("sqrt", variance))
        log_determinant -= 0.5 * apply("log", variance)
    free_noise = mean + times(root, xi)
    weight = _ratio(xi, free_noise) + log_determinant
    new = _moved(free, free_noise)
    return _step(free, chart, new, log_weight=weight, residual=tuple(free_noise))
