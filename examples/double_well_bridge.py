"""A diffusion in a double well, pinned at the top of the barrier, sampled in two ways.

The SPDE that is built from the drift has the law of the conditioned diffusion.
"""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_pathspace as ps

#: The sd at t = 1/2 without a grid, from the Feynman-Kac semigroup.
EXACT_SD = 0.69760518


def drift(x, t):
    return 4 * x * (1 - x**2)


def sample(process, grid, draws, **options):
    with pm.Model():
        process.prior("u", grid)
        step = ps.SPDELangevin(iterations=40, **options)
        idata = ps.sample(draws, step=step, chains=2, cores=1, random_seed=1, progressbar=False)
    return idata.posterior["u"]


def main(quick: bool = False):
    grid, draws = ps.Grid(0, 1, 128), 1500 if quick else 10_000
    spde, diffusion = ps.StationarySPDE.from_drift(drift), ps.Diffusion(drift, 1, start=0, end=0)
    paths = {
        "SPDE, with the mass matrix": sample(spde, grid, draws, preconditioned=False),
        "Diffusion, preconditioned": sample(diffusion, grid, draws, reference="prior"),
    }

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    field = spde.simulate(grid, 20, 2e-4, frames=600, random_seed=1)
    field.plot(ax=left, x="tau", y="time", cbar_kwargs={"label": "u"})
    left.set(title="The field changes wells", xlabel="algorithmic time τ", ylabel="t")
    for (label, u), style in zip(paths.items(), ["-", "--"], strict=True):
        centre = u.sel(time=0.5).to_numpy()
        error = az.mcse(centre, method="sd").item()
        print(f"{label}: sd at t = 1/2 is {centre.std():.4f} +- {error:.4f}; exact {EXACT_SD:.4f}")
        assert abs(centre.std() - EXACT_SD) < 4 * error
        middle.plot(grid.times, u.std(["chain", "draw"]), style, label=label)
        right.hist(centre.ravel(), np.linspace(-1.8, 1.8, 46), density=True, histtype="step")
    middle.plot(grid.times, np.sqrt(grid.times * (1 - grid.times)), "0.6", label="Brownian bridge")
    middle.plot(0.5, EXACT_SD, "ko", label="exact")
    middle.set(title="The sd of the path", xlabel="t")
    middle.legend()
    right.set(title="The law of u(½)", xlabel="u")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/double_well_bridge.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
