"""Daily returns whose log variance is an Ornstein-Uhlenbeck process. The data are simulated.

Time runs on through weekends, so Monday's volatility is three days away from Friday's.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps

TRUTH = {"rate": 0.02, "sigma": 0.15, "mean": -9.0}


def main(quick: bool = False):
    days = pd.bdate_range("2015-01-01", periods=500 if quick else 2500)
    grid = ps.Grid.from_times(days, unit="1D")
    with pm.Model() as model:
        rate, sigma = pm.LogNormal("rate", -4, 1), pm.LogNormal("sigma", -2, 1)
        process = ps.OrnsteinUhlenbeck(rate, sigma, mean=pm.Normal("mean", -9, 3))
        log_variance = process.prior("log_variance", grid)
        pm.Normal("returns", 0, pt.exp(grid.at(log_variance, days) / 2))

    world = pm.do(model, TRUTH)
    drawn = [world["log_variance"], world["returns"]]
    truth, returns = pm.draw(drawn, random_seed=1, mode="FAST_COMPILE")
    with pm.observe(model, {"returns": returns}):
        draws = 400 if quick else 1000
        idata = ps.sample(draws, chains=2, cores=1, random_seed=1, progressbar=False)
    print(ps.summary(idata))

    for name, value in TRUTH.items():
        assert abs(idata.posterior[name].mean() - value) < 3.5 * idata.posterior[name].std()
    estimate = idata.posterior["log_variance"].mean(["chain", "draw"]).to_numpy()
    error = np.sqrt(np.mean((estimate - truth) ** 2))
    print(f"The log variance has RMSE {error:.2f}; the truth has sd {truth.std():.2f}")
    assert error < 0.75 * truth.std()

    Path("output").mkdir(exist_ok=True)
    plot = ps.plot_path(idata, "log_variance", truth=truth, draws=0)
    plot.savefig("output/stochastic_volatility.png", dpi=110)


if __name__ == "__main__":
    main()
