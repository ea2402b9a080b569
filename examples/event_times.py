"""A Cox process: the rate of events, from their exact times and with no bins.

The events are simulated.
"""

from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps

END, CEILING = 50, 12


def true_rate(t):
    return 1 + 7 * np.exp(-(((t - 12) / 5) ** 2)) + 10 * np.exp(-(((t - 35) / 4) ** 2))


def main(quick: bool = False):
    rng = np.random.default_rng(1)
    candidates = rng.uniform(0, END, rng.poisson(CEILING * END))
    events = candidates[rng.uniform(0, CEILING, len(candidates)) < true_rate(candidates)]

    grid = ps.Grid(0, END, 100 if quick else 400, include=events)
    with pm.Model():
        ls, eta = pm.LogNormal("ls", 2, 0.5), pm.HalfNormal("eta", 1.5)
        log_rate = ps.Matern(1.5, ls, eta, mean=pm.Normal("mean", 1, 1)).prior("log_rate", grid)
        expected = pm.Deterministic("expected", grid.integral(pt.exp, log_rate))
        pm.Potential("events", grid.at(log_rate, events).sum() - expected)
        pm.Deterministic("rate", pt.exp(log_rate), dims=grid.dims)
        draws = 400 if quick else 1000
        idata = ps.sample(draws, chains=2, cores=1, random_seed=1, progressbar=False)
    print(ps.summary(idata))

    # Under a wide prior on the level, the total given k events is close to Gamma(k, 1).
    total, sd = idata.posterior["expected"], np.sqrt(len(events))
    assert abs(total.mean() - len(events)) < sd / 4
    assert abs(total.std() / sd - 1) < 0.15
    truth = true_rate(grid.times)
    low, high = idata.posterior["rate"].quantile([0.025, 0.975], ["chain", "draw"]).to_numpy()
    covered = np.mean((low < truth) & (truth < high))
    print(f"{len(events)} events; the 95% band holds the true rate at {covered:.0%} of the nodes")
    assert covered > 0.8

    Path("output").mkdir(exist_ok=True)
    plot = ps.plot_path(idata, "rate", data=(events, np.zeros(len(events))), truth=truth, draws=0)
    plot.savefig("output/event_times.png", dpi=110)


if __name__ == "__main__":
    main()
