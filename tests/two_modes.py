"""Posteriors with mirrored modes, and their answers by methods that use none of the package."""

import numpy as np
import pymc as pm
from scipy.stats import norm

import pymc_pathspace as ps

LORENZ_TIMES = np.arange(1, 11) / 10
SQUARE_TIMES = np.arange(1, 9) / 4
SQUARES = np.array([2.0, 2.3, 1.8, 1.5, 1.9, 1.4, 1.6, 1.2])


def lorenz_heights(start):
    """x3 at the observed times, by RK4 with steps of 0.01. States are columns."""

    def drift(x):
        return np.stack([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])

    x, heights = np.asarray(start, float), []
    for _ in range(100):
        a = drift(x)
        b = drift(x + 0.005 * a)
        c = drift(x + 0.005 * b)
        x = x + 0.01 / 6 * (a + 2 * b + 2 * c + drift(x + 0.01 * c))
        heights.append(x[2])
    return np.array(heights[9::10])


HEIGHTS = lorenz_heights([1, 1, 25]) + np.random.default_rng(1).standard_normal(10)


def lorenz_model(mean):
    grid = ps.Grid(0, 1, 100)
    with pm.Model() as model:
        x = ps.ODE(ps.lorenz63(), pm.Normal.dist(np.array(mean, float), 1.0)).prior("x", grid)
        pm.Normal("y", grid.at(x, LORENZ_TIMES)[:, 2], 1, observed=HEIGHTS)
    return model


def lorenz_weight(mean):
    """P(x1 + x2 > 0 at the start), by the midpoint rule."""
    axis = np.linspace(-4.5, 4.5, 48)
    total, difference, height = (x.ravel() for x in np.meshgrid(axis, axis[::2], axis[::2]))
    start = np.array([(total + difference) / 2**0.5, (total - difference) / 2**0.5, 25 + height])
    misfit = np.sum((lorenz_heights(start).T - HEIGHTS) ** 2, axis=1)
    density = np.exp(-0.5 * (misfit + np.sum((start.T - mean) ** 2, axis=1)))
    return density[total > 0].sum() / density.sum()


def square_model(n=64, y=SQUARES):
    """dX = -X/2 dt + 0.6 dW from N(0.3, 1), seen through its square."""
    grid = ps.Grid(0, 2, n)
    with pm.Model() as model:
        start = pm.Normal.dist(0.3, 1.0)
        x = ps.Diffusion(lambda x, t: -0.5 * x, 0.6, start, scheme="euler").prior("x", grid)
        pm.Normal("y", grid.at(x, SQUARE_TIMES) ** 2, 0.2, observed=y)
    return model


def square_answer(n=64, y=SQUARES):
    """P(X(2) > 0) and the log evidence, by a filter on a grid of states."""
    factor, x = 1 - 1 / n, np.linspace(-4, 4, 800)
    decay = factor ** (n // 8)
    variance = 0.72 / n * (1 - decay**2) / (1 - factor**2)
    move = norm.pdf(x, decay * x[:, None], variance**0.5) * (x[1] - x[0])
    mass = norm.pdf(x, 0.3, 1) * (x[1] - x[0])
    for value in y:
        mass = mass @ move * norm.pdf(value, x**2, 0.2)
    return mass[x > 0].sum() / mass.sum(), np.log(mass.sum())
