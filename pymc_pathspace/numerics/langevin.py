"""The theta scheme for the Langevin SPDE, on the values at the nodes.

With G the gradient of the energy (minus the log density) and K the stiffness of the Brownian
reference, a step of length delta from u to v solves

    (A + theta delta K) (v - u) = -delta G(u) + sqrt(2 delta) A^(1/2) xi.

The metric A is the mass matrix, or K for the preconditioned equation. Only theta = 1/2 keeps the
reference. The equation holds for ``inverse(sigma) u``, whose components K does not couple.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.binding import allocating, invoke
from pymc_pathspace.numerics.elements import Bands, Elements, factorise, solve_lower, solve_upper
from pymc_pathspace.numerics.normals import Bits, fill_normal, uniform
from pymc_pathspace.numerics.recursion import Array

#: A step refreshes the modes whose relaxation time is within about this factor of its length.
_RUNG = 4.0


class Energy(NamedTuple):
    """A compiled model, and the arrays that it reads and writes. Paths are (row, component)."""

    address: int
    table: int
    path: Array
    value: Array
    gradient: Array


class Field(NamedTuple):
    """The state of the chain: the path, its energy, and G on the free nodes."""

    path: Array
    energy: Array
    slope: Array


class Equation(NamedTuple):
    """The energy, the matrices, and sigma in each row."""

    energy: Energy
    elements: Elements
    roots: Array


def ladder(longest: float, widths: Array) -> Array:
    """Ever shorter steps, down to the relaxation time of the finest mode of the grid.

    A long step only flips the sign of the fine modes, so their size needs the short ones.
    """
    shortest = widths[widths > 0].min() ** 2 / 6
    return longest / _RUNG ** np.arange(1, 1 + np.log(longest / shortest) / np.log(_RUNG))


@allocating
def evaluate(equation: Equation, slope: Array) -> float:
    """The energy at ``equation.energy.path``, or infinity, with G written to `slope`."""
    energy, elements, roots = equation
    if not invoke(energy.address, (energy.table,)):
        return np.inf
    for i in range(len(slope)):
        row, component, projected = elements.rows[i], elements.components[i], 0.0
        for j in range(roots.shape[1]):
            projected += roots[row, j, component] * energy.gradient[row, j]
        slope[i] = projected
    finite = abs(energy.value[0]) < np.inf and abs(slope.sum()) < np.inf
    return energy.value[0] if finite else np.inf


@allocating
def _copy(source: Array, target: Array) -> None:
    for row in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[row, j] = source[row, j]


@allocating
def _propose(
    equation: Equation, field: Field, root: Bands, implicit: Bands, delta: float, xi: Array
) -> None:
    """Write v where the model reads it. `root` and `implicit` are Cholesky factors."""
    energy, elements, roots = equation
    change, last, scale = np.empty_like(xi), 0.0, np.sqrt(2 * delta)
    for i in range(len(xi)):
        noise, last = root.diagonal[i] * xi[i] + root.below[i] * last, xi[i]
        change[i] = scale * noise - delta * field.slope[i]
    solve_lower(implicit, change)
    solve_upper(implicit, change)
    _copy(field.path, energy.path)
    for i in range(len(xi)):
        row, component = elements.rows[i], elements.components[i]
        for j in range(roots.shape[1]):
            energy.path[row, j] += roots[row, j, component] * change[i]


@allocating
def _log_proposal_ratio(root: Bands, delta: float, before: Array, after: Array, xi: Array) -> float:
    """The step back has the noise ``s - xi``: ``s = sqrt(delta/2) A^(-1/2) (G(u) + G(v))``."""
    s, scale, result = np.empty_like(xi), np.sqrt(delta / 2), 0.0
    for i in range(len(s)):
        s[i] = scale * (before[i] + after[i])
    solve_lower(root, s)
    for i in range(len(s)):
        result += s[i] * (xi[i] - 0.5 * s[i])
    return result


@allocating
def advance(
    equation: Equation,
    field: Field,
    metric: Bands,
    deltas: Array,
    theta: float,
    metropolis: bool,
    bits: Bits,
) -> NDArray[np.float64]:
    """Take a step of each length, and return the log acceptance ratios.

    A proposal without a finite energy has the ratio -inf, and is rejected in any case.
    """
    stiffness, ratios = equation.elements.stiffness, np.empty(len(deltas))
    root = implicit = factorise(metric, 0.0, stiffness)
    xi, slope = np.empty_like(field.slope), np.empty_like(field.slope)
    for k, delta in enumerate(deltas):
        if k == 0 or delta != deltas[k - 1]:
            implicit = factorise(metric, theta * delta, stiffness)
        fill_normal(bits, xi)
        _propose(equation, field, root, implicit, delta, xi)
        energy, ratios[k] = evaluate(equation, slope), -np.inf
        if energy == np.inf:
            continue
        ratio = field.energy[0] - energy + _log_proposal_ratio(root, delta, field.slope, slope, xi)
        if abs(ratio) < np.inf:
            ratios[k] = ratio
        if not metropolis or uniform(bits) < np.exp(ratios[k]):
            _copy(equation.energy.path, field.path)
            field.energy[0] = energy
            for i in range(len(slope)):
                field.slope[i] = slope[i]
    return ratios
