"""The default scheme against Euler's at equal bias, which a filter on a lattice gives exactly."""

from functools import partial

import numpy as np
from scipy import stats

from benchmarks import datasets, problems
from benchmarks.case import Case
from benchmarks.comparison import Options, Rows
from benchmarks.datasets import SCALAR_NOISE, Array
from benchmarks.measure import score
from benchmarks.runners import run_pathspace
from pymc_pathspace.numerics.schemes import STOCHASTIC_SCHEMES, Equation
from pymc_pathspace.numerics.symbolic.expression import values
from pymc_pathspace.numerics.transition import Chart

STATES = np.linspace(-2.2, 2.2, 133)
#: The logarithms of a and s, over nearly all of their posterior.
DEPTHS, NOISES = np.linspace(-0.7, 1.2, 11), np.linspace(-0.75, 0.1, 11)
#: Finer grids have steps that the lattice cannot resolve.
FINE = 3200
DRAWS = 10_000


def _log_likelihood(scheme: str, n: int, a: float, s: float) -> float:
    y = datasets.observations("unknown_noise").y
    equation = Equation(lambda x, _: a * x * (1 - x**2), lambda *_: values([[s]]), Chart.plain(1))
    steps = [STOCHASTIC_SCHEMES[scheme].step(equation, values([x]), 20 / n) for x in STATES]
    means, sds = np.array([(step.mean.item(), abs(step.root.item())) for step in steps]).T
    moves = stats.norm.pdf(STATES, means[:, None], sds[:, None]) * (STATES[1] - STATES[0])
    moves = np.linalg.matrix_power(np.where(moves > 1e-30, moves, 0.0), n // y.size)
    law, total = np.isclose(STATES, 1.0), 0.0
    for density in stats.norm.pdf(y[:, None], STATES, SCALAR_NOISE):
        law = (law @ moves) * density
        law, total = law / law.sum(), total + np.log(law.sum())
    return total


def exact_moments(scheme: str, n: int) -> tuple[Array, Array]:
    """Return the posterior means and sds of a and s in unknown_noise."""
    points = np.stack(np.meshgrid(DEPTHS, NOISES), axis=-1).reshape(-1, 2)
    logs = stats.norm.logpdf(points, [0.5, 0], 0.5).sum(axis=1)
    logs += [_log_likelihood(scheme, n, *np.exp(point).tolist()) for point in points]
    weights = np.exp(logs - logs.max())
    mean = np.average(np.exp(points), axis=0, weights=weights)
    return mean, np.sqrt(np.average((np.exp(points) - mean) ** 2, axis=0, weights=weights))


def _seconds_an_effective_draw(scheme: str, n: int, options: Options) -> float:
    build = partial(problems.unknown_noise, n, scheme)
    case = Case("unknown_noise", n, build, parameters=("a", "s"), paths=())
    runs = run_pathspace(case, options.seeds, DRAWS)
    return float(1 / np.median([score(case, run).rate for run in runs]))


def schemes(options: Options) -> Rows:
    """The cost of each scheme on unknown_noise, with Euler's grid refined to the default's bias.

    The bias is the larger error of the means of a and s, in their sds. Euler's falls as 1 / n.
    """
    limit, sd = exact_moments("midpoint", FINE)

    def bias(scheme: str, n: int) -> float:
        return np.max(abs(exact_moments(scheme, n)[0] - limit) / sd)

    constant = FINE * bias("euler", FINE)
    for n in options.n or (100, 200, 300):
        error = bias("midpoint", n)
        equal = 100 * max(1, round(constant / error / 100))
        own = _seconds_an_effective_draw("midpoint", n, options)
        euler = _seconds_an_effective_draw("euler", equal, options)
        row = {"bias in sds": error, "default's n": n, "Euler's n": equal}
        yield row | {"default's us/ESS": 1e6 * own, "Euler's": 1e6 * euler, "ratio": euler / own}
