"""The initial state of the Lorenz system, as the window of observations grows.

Later data fix the direction in which errors grow, and say little about the one in which they
decay. So the posterior collapses onto a thin sheet, while its length hardly changes.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_pathspace as ps

PRIOR_MEAN, TRUE_START = np.array([1.5, -1.5, 25.0]), np.array([2.0, -0.7, 24.4])


def build(count, y=None, start=None):
    """All three components, seen `count` times at intervals of 0.1."""
    times = np.arange(1, count + 1) / 10
    grid = ps.Grid.from_times(times, substeps=10, start=0)
    with pm.Model() as model:
        start = pm.Normal.dist(PRIOR_MEAN, 1) if start is None else start
        x = ps.ODE(ps.lorenz63(), start).prior("x", grid)
        pm.Normal("y", grid.at(x, times), 1, observed=y)
    return model


def main(quick: bool = False):
    counts, draws = ([2, 20], 300) if quick else ([2, 5, 10, 20, 30], 1000)
    y = pm.draw(build(counts[-1], start=TRUE_START)["y"], random_seed=1, mode="FAST_COMPILE")
    figure, axes = plt.subplots(1, len(counts) + 1, figsize=(18, 3.4), layout="constrained")
    widths = []
    for count, ax in zip(counts, axes, strict=False):
        with build(count, y[:count]):
            idata = ps.sample(draws, chains=2, cores=1, random_seed=1, progressbar=False)
        starts = idata.posterior["x_start"].values.reshape(-1, 3)
        covariance, miss = np.cov(starts.T), starts.mean(axis=0) - TRUE_START
        assert miss @ np.linalg.solve(covariance, miss) < 16.3  # 99.9% of chi-squared(3)
        widths.append(np.sqrt(np.linalg.eigvalsh(covariance)))
        ax.plot(*starts[:, :2].T, ".", markersize=2, alpha=0.4)
        ax.plot(*TRUE_START[:2], "*", color="C1", markersize=12, label="truth")
        ax.set(title=f"Data up to t = {count / 10}", xlabel="$x_1(0)$", xlim=(-2, 5), ylim=(-3, 2))
    assert widths[-1][0] < widths[0][0] / 5
    assert widths[-1][-1] > widths[0][-1] / 2

    axes[0].set_ylabel("$x_2(0)$")
    axes[0].legend()
    axes[-1].semilogy(np.divide(counts, 10), widths, "o-", color="C0")
    axes[-1].set(title="The sd on each principal axis", xlabel="length of the window")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/lorenz_window.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
