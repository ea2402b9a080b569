"""Lorenz-96 with white model error: recover the whole ring from every other site."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_pathspace as ps


def main(quick: bool = False):
    sites, count, draws = (8, 20, 150) if quick else (40, 50, 300)
    times = np.arange(1, count + 1) / 10
    grid = ps.Grid.from_times(times, substeps=10, start=0)
    with pm.Model() as model:
        start = pm.Normal.dist(2 + 3 * np.sin(np.arange(sites) * np.pi / 4), 1)
        x = ps.Diffusion(ps.lorenz96(forcing=8), sigma=0.5, start=start).prior("x", grid)
        seen = pm.Normal("y", grid.at(x, times)[:, ::2], 0.5)
    truth, y = pm.draw([x, seen], random_seed=1, mode="FAST_COMPILE")
    with pm.observe(model, {seen: y}):
        idata = ps.sample(draws, chains=2, cores=1, random_seed=1, progressbar=False)

    paths = idata.posterior["x"].values.reshape(-1, *truth.shape)
    mean, sd = paths.mean(axis=0), paths.std(axis=0)
    error = np.sqrt(np.mean((mean - truth)[:, 1::2] ** 2))
    print(f"RMSE at the hidden sites {error:.2f}; the truth has sd {truth.std():.2f}")
    assert error < truth.std() / 5
    # The truth is one more draw from the posterior, so it lies as far from the mean as they do.
    distances = np.array([np.log(np.mean(((path - mean) / sd) ** 2)) for path in [truth, *paths]])
    assert abs(distances[0] - distances.mean()) < 3.5 * distances.std()

    figure, axes = plt.subplots(1, 3, figsize=(15, 4), layout="constrained", sharey=True)
    colours = {"cmap": "RdBu_r", "vmin": -12, "vmax": 12}
    panels = ("Truth", truth, colours), ("Posterior mean", mean, colours), ("Posterior sd", sd, {})
    for ax, (title, field, style) in zip(axes, panels, strict=True):
        figure.colorbar(ax.pcolormesh(np.arange(sites), grid.times, field, **style))
        ax.set(title=title, xlabel="site (the even ones are observed)")
    axes[0].set_ylabel("time")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/lorenz96.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
