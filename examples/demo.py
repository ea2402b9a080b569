"""Fit the flow of the Nile, and a noisy Lorenz system of which one component is seen.

The Nile data are Cobb's (1978), from statsmodels. The Lorenz data are simulated.
"""

from pathlib import Path

import numpy as np
import pymc as pm
import statsmodels.api as sm

import pymc_pathspace as ps

COLUMNS = ["mean", "sd", "ess_bulk", "ess_tail", "r_hat"]


def nile(**options):
    data = sm.datasets.nile.load_pandas().data
    grid = ps.Grid.from_times(data.year, dim="year")
    with pm.Model():
        sigma, noise = pm.HalfNormal("sigma", 100), pm.HalfNormal("noise", 300)
        level = ps.BrownianMotion(sigma, start=pm.Normal.dist(1000, 500)).prior("level", grid)
        pm.Normal("flow", grid.at(level, data.year), noise, observed=data.volume)
        idata = ps.sample(**options)
    summary = ps.summary(idata)
    print(summary[COLUMNS].round(3))
    # Durbin and Koopman's maximum-likelihood variances are 1469.1 and 15099.
    for name, variance in {"sigma": 1469.1, "noise": 15099}.items():
        assert abs(summary.loc[name, "mean"] - variance**0.5) < summary.loc[name, "sd"]
    plot = ps.plot_path(idata, "level", data=(data.year, data.volume), draws=2)
    plot.savefig("output/nile.png", dpi=110)


def lorenz(horizon, **options):
    grid = ps.Grid(0, horizon, 200 * horizon)
    times, start = grid.times[20::20], pm.Normal.dist([1.5, -1.5, 25], 1)
    with pm.Model():
        system = ps.Diffusion(ps.lorenz63(rho=28), sigma=2, start=start)
        truth = pm.draw(system.prior("x", grid), random_seed=1, mode="FAST_COMPILE")
    seen = grid.at(truth, times)[:, 0] + np.random.default_rng(1).normal(size=len(times))

    with pm.Model(coords={"component": ["x1", "x2", "x3"]}):
        rho, sigma = pm.Normal("rho", 25, 5), pm.LogNormal("sigma", 0.5, 0.5)
        x = ps.Diffusion(ps.lorenz63(rho=rho), sigma, start).prior("x", grid, dims="component")
        pm.Normal("seen", grid.at(x, times)[:, 0], 1, observed=seen)
        idata = ps.sample(**options)
    summary = ps.summary(idata)
    print(summary[COLUMNS].round(3))
    assert abs(summary.loc["rho", "mean"] - 28) < 4 * summary.loc["rho", "sd"]
    assert np.sqrt(np.mean((idata.posterior["x"].mean(["chain", "draw"]) - truth) ** 2)) < 1.3
    data = times, np.column_stack([seen, np.full((len(times), 2), np.nan)])
    ps.plot_path(idata, "x", data=data, truth=truth, draws=0).savefig("output/lorenz.png", dpi=110)
    ps.plot_phase(idata, "x", ["x1", "x3"], truth=truth).savefig("output/lorenz_phase.png", dpi=110)


def main(quick: bool = False):
    Path("output").mkdir(exist_ok=True)
    options = {"random_seed": 1} | (
        {"chains": 2, "cores": 1, "progressbar": False} if quick else {}
    )
    nile(**options)
    lorenz(2 if quick else 10, **options)
    print("The pictures are in output/.")


if __name__ == "__main__":
    main()
