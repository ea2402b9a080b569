"""Gaussian processes, each with its law at any times from the textbook's dense formula."""

import numpy as np
import pymc as pm

import pymc_pathspace as ps
from tests.probes import MODE, Gaussian

ROOT = np.array([[0.8, 0.0], [-0.5, 0.3]])


def brownian(t):
    return Gaussian(0.4 - 0.3 * t, 1.3**2 * np.minimum.outer(t, t))


def brownian_from_normal(t):
    return Gaussian(np.full(len(t), 2.0), 0.5**2 + 1.3**2 * np.minimum.outer(t, t))


def correlated_brownian(t):
    return Gaussian(np.tile([1.0, -1.0], len(t)), np.kron(np.minimum.outer(t, t), ROOT @ ROOT.T))


def stationary_ou(t):
    lags = np.abs(np.subtract.outer(t, t))
    return Gaussian(np.full(len(t), 0.5), 1.2**2 / 1.4 * np.exp(-0.7 * lags))


def started_ou(t):
    law = stationary_ou(t)
    decay = np.exp(-0.7 * t)
    return Gaussian(0.5 + 1.5 * decay, law.cov - 1.2**2 / 1.4 * np.outer(decay, decay))


def correlated_ou(t):
    rates, lags = np.array([0.5, 2.0]), np.subtract.outer(t, t)[:, None, :, None]
    decay = np.exp(np.where(lags > 0, -rates[:, None, None] * lags, rates * lags))
    cov = decay * (ROOT @ ROOT.T / np.add.outer(rates, rates))[:, None]
    return Gaussian(np.zeros(2 * len(t)), cov.reshape(2 * len(t), -1))


def integrated(t):
    low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)
    return Gaussian(1 + 0.5 * t, 0.9**2 * low**2 * (3 * high - low) / 6 + 0.4**2 * np.outer(t, t))


def matern(kernel):
    def law(t):
        # PyMC adds 1e-12 to squared distances, so its kernels are read at the distances directly.
        distances = np.abs(np.subtract.outer(t, t)) / 0.8
        cov = kernel(1, 0.8).full_from_distance(distances, squared=False).eval(mode=MODE)
        return Gaussian(np.full(len(t), -0.5), 1.5**2 * cov)

    return law


CASES = {
    "brownian": (lambda: ps.BrownianMotion(1.3, 0.4, -0.3), brownian),
    "random start": (lambda: ps.BrownianMotion(1.3, pm.Normal.dist(2, 0.5)), brownian_from_normal),
    "correlated brownian": (lambda: ps.BrownianMotion(ROOT, [1, -1]), correlated_brownian),
    "diffusion": (lambda: ps.Diffusion(lambda x, t: -0.3, 1.3, 0.4), brownian),
    "stationary ou": (lambda: ps.OrnsteinUhlenbeck(0.7, 1.2, 0.5), stationary_ou),
    "started ou": (lambda: ps.OrnsteinUhlenbeck(0.7, 1.2, 0.5, start=2), started_ou),
    "correlated ou": (lambda: ps.OrnsteinUhlenbeck([0.5, 2], ROOT), correlated_ou),
    "integrated": (
        lambda: ps.IntegratedBrownianMotion(0.9, 1, pm.Normal.dist(0.5, 0.4)),
        integrated,
    ),
    "matern 1/2": (lambda: ps.Matern(0.5, 0.8, 1.5, -0.5), matern(pm.gp.cov.Matern12)),
    "matern 3/2": (lambda: ps.Matern(1.5, 0.8, 1.5, -0.5), matern(pm.gp.cov.Matern32)),
    "matern 5/2": (lambda: ps.Matern(2.5, 0.8, 1.5, -0.5), matern(pm.gp.cov.Matern52)),
}
