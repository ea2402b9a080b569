"""Evaluate models without compiling them, and read off Gaussian laws exactly."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import stats

MODE = "FAST_COMPILE"
INTERPRETED = {"compile_kwargs": {"mode": MODE}}


def size_of(model):
    return sum(int(np.prod(value.type.shape)) for value in model.value_vars)


def flat_function(model, graphs):
    """Graphs of the value variables, as a function of one vector that holds them all."""
    function = model.compile_fn(
        graphs, inputs=model.value_vars, on_unused_input="ignore", mode=MODE
    )
    shapes = {value.name: value.type.shape for value in model.value_vars}
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()]).astype(int)

    def evaluate(vector):
        parts = np.split(np.asarray(vector, dtype=float), ends[:-1])
        return function({k: x.reshape(shapes[k]) for k, x in zip(shapes, parts, strict=False)})

    return evaluate


def values_function(model, variable):
    """A variable of the model, as a function of that vector."""
    return flat_function(model, model.replace_rvs_by_values([variable])[0])


def density_function(model):
    """The log density and its gradient, as a function of that vector."""
    logp = model.logp()
    gradients = pytensor.grad(logp, model.value_vars)
    return flat_function(model, [logp, pt.concatenate([g.ravel() for g in gradients])])


def log_density(path, value):
    return pm.logp(path, value).eval(mode=MODE)


def draw(variable, draws=1, seed=0):
    return pm.draw(variable, draws, random_seed=seed, mode=MODE)


class Gaussian(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray

    def take(self, which):
        return Gaussian(self.mean[which], self.cov[np.ix_(which, which)])

    def logpdf(self, x):
        return stats.multivariate_normal(self.mean, self.cov).logpdf(x)

    def given(self, which, seen, noise=0.0):
        """The law given some entries, and their log density."""
        margin = self.take(which)
        margin = margin._replace(cov=margin.cov + noise**2 * np.eye(len(which)))
        gain = np.linalg.solve(margin.cov, self.cov[which]).T
        law = Gaussian(self.mean + gain @ (seen - margin.mean), self.cov - gain @ self.cov[which])
        return law, margin.logpdf(seen)


def exact_law(model, variable):
    """The posterior of a flattened variable in a linear Gaussian model, and the log evidence."""
    size, density, value = size_of(model), density_function(model), values_function(model, variable)
    zero, units = np.zeros(size), np.eye(size)
    height, slope = density(zero)
    precision = np.array([slope - density(unit)[1] for unit in units])
    mode = np.linalg.solve(precision, slope)
    origin = value(zero).ravel()
    response = np.array([value(unit).ravel() - origin for unit in units]).T
    law = Gaussian(origin + response @ mode, response @ np.linalg.solve(precision, response.T))
    volume = size * np.log(2 * np.pi) - np.linalg.slogdet(precision)[1]
    return law, height + (slope @ mode + volume) / 2


def assert_same_law(found, expected, tolerance=1e-9):
    scale = np.sqrt(np.abs(expected.cov).max())
    np.testing.assert_allclose(found.mean, expected.mean, rtol=tolerance, atol=tolerance * scale)
    np.testing.assert_allclose(found.cov, expected.cov, rtol=0, atol=tolerance * scale**2)


def assert_draws_follow(draws, law):
    """Independent draws match every mean and covariance within 4.5 standard errors."""
    errors = draws.reshape(len(draws), -1) - law.mean
    variance = np.abs(np.diag(law.cov))
    mean_error = np.sqrt(variance / len(draws))
    cov_error = np.sqrt((np.outer(variance, variance) + law.cov**2) / len(draws))
    assert np.all(np.abs(errors.mean(axis=0)) <= 4.5 * mean_error + 1e-9)
    assert np.all(np.abs(errors.T @ errors / len(draws) - law.cov) <= 4.5 * cov_error + 1e-9)
