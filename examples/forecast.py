"""Forecast carbon dioxide at Mauna Loa, from weekly readings with dates and gaps.

A smooth trend, passing anomalies and a seasonal cycle are fitted up to 1998, and compared with the
three years that follow. The data are Keeling and Whorf's, from statsmodels.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import statsmodels.api as sm

import pymc_pathspace as ps


def harmonics(dates):
    angles = 2 * np.pi * np.outer(dates.day_of_year / 365.25, [1, 2])
    return np.hstack([np.sin(angles), np.cos(angles)])


def main(quick: bool = False):
    co2 = sm.datasets.co2.load_pandas().data.co2.dropna()
    past, future = co2["1992" if quick else "1980" : "1998"], co2["1999":]
    grid = ps.Grid.from_times(past.index, unit="365.25D")
    with pm.Model():
        start, slope = pm.Normal.dist(350, 20), pm.Normal.dist(1.5, 1)
        trend = ps.IntegratedBrownianMotion(pm.LogNormal("bend", -2, 0.5), start, slope)
        # Without this, the trend would take a passing surge for a lasting change of slope.
        anomaly = ps.OrnsteinUhlenbeck(pm.LogNormal("rate", 1, 0.5), pm.HalfNormal("sigma", 2))
        season, noise = pm.Normal("season", 0, 3, shape=4), pm.HalfNormal("noise", 1)
        level = grid.at(trend.prior("trend", grid) + anomaly.prior("anomaly", grid), past.index)
        pm.Normal("co2", level + harmonics(past.index) @ season, noise, observed=past)
        options = {"random_seed": 1, "progressbar": False}
        idata = ps.sample(300 if quick else 1000, chains=2, cores=1, **options)

        later = trend.conditional("later_trend", future.index)
        later += anomaly.conditional("later_anomaly", future.index)
        pm.Normal("forecast", later + harmonics(future.index) @ season, noise)
        predicted = pm.sample_posterior_predictive(idata, var_names=["forecast"], **options)
    print(ps.summary(idata))

    forecast = predicted.posterior_predictive["forecast"]
    low, median, high = forecast.quantile([0.025, 0.5, 0.975], ["chain", "draw"]).to_numpy()
    covered = np.mean((low < future) & (future < high))
    print(f"The 95% band holds {covered:.0%} of {len(future)} later readings")
    assert covered > 0.9
    # The forecast continues the fitted path, and forgets it with time.
    assert abs(median[0] - future.iloc[0]) < 3 * idata.posterior["noise"].mean()
    assert (high - low)[-1] > 2 * (high - low)[0]

    figure, ax = plt.subplots(figsize=(9, 4), layout="constrained")
    ax.plot(co2["1994":], "k.", markersize=2, label="readings")
    ax.plot(future.index, median, label="forecast")
    ax.fill_between(future.index, low, high, alpha=0.25, label="95% band")
    ax.set(ylabel="CO₂ (ppm)")
    ax.legend(loc="upper left")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/forecast.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
