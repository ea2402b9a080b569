"""Compare draws with exact moments, in units of Monte Carlo error."""

import arviz as az
import numpy as np
import xarray as xr

import pymc_pathspace as ps

#: Each test makes up to some tens of comparisons.
LIMIT = 4.0


def run(model, step=None, draws=1000, **kwargs):
    """Two quiet chains on one core."""
    defaults = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    options = defaults | {"compute_convergence_checks": False} | kwargs
    return ps.sample(draws, step=step, model=model, **options)


def errors(draws, mean, sd):
    """The errors of the means and sds of an array (chain, draw, ...), in standard errors."""
    draws = np.asarray(draws)
    sample = xr.DataArray(draws.reshape(*draws.shape[:2], -1), dims=["chain", "draw", "entry"])
    assert az.ess(sample).min() > 100, "too few effective draws to judge"
    found = sample.mean(["chain", "draw"]), sample.std(["chain", "draw"])
    return np.concatenate(
        [
            (estimate - np.ravel(exact)) / az.mcse(sample, method=moment)
            for moment, estimate, exact in zip(("mean", "sd"), found, (mean, sd), strict=True)
        ]
    )


def assert_moments(draws, mean, sd):
    np.testing.assert_array_less(np.abs(errors(draws, mean, sd)), LIMIT)


def weighted_moments(points, weights):
    """The mean and sd of a law given by quadrature."""
    mean = np.average(points, weights=weights)
    return mean, np.sqrt(np.average((points - mean) ** 2, weights=weights))


def gaussian_posterior(mean, covariance, design, y, noise):
    """The mean and sds of N(mean, covariance) given y = design @ x + N(0, noise^2)."""
    innovation = design @ covariance @ design.T + noise**2 * np.eye(len(y))
    gain = np.linalg.solve(innovation, design @ covariance).T
    variances = np.diag(covariance - gain @ design @ covariance)
    return mean + gain @ (y - design @ mean), np.sqrt(variances)
