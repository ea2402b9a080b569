"""Do the data call for model error? Compare the evidence of models with more and more of it.

One data set comes from the Lorenz equations themselves, and one from a system with a random force.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_pathspace as ps

TIMES = np.arange(1, 21) / 10
GRID = ps.Grid.from_times(TIMES, substeps=10, start=0)


def build(sigma, y=None):
    with pm.Model() as model:
        forcing = ps.OrnsteinUhlenbeck(rate=2, sigma=sigma) if sigma else None
        start = pm.Normal.dist([5, 7, 20], 1)
        x = ps.ODE(ps.lorenz63(), start, forcing=forcing).prior("x", GRID)
        pm.Normal("y", GRID.at(x, TIMES), 0.5, observed=y)
    return model


def main(quick: bool = False):
    sigmas, draws = ([0, 10], 200) if quick else ([0, 1, 2.5, 5, 10, 20, 40], 1000)
    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for true_sigma, ax in zip([0, 10], axes, strict=True):
        y = pm.draw(build(true_sigma)["y"], random_seed=1, mode="FAST_COMPILE")
        found = []
        for sigma in sigmas:
            with build(sigma, y):
                idata = ps.sample(draws, chains=2, cores=1, random_seed=1, progressbar=False)
                found.append(ps.log_evidence(idata))
        estimates, errors = np.transpose(found)
        log_factor = estimates[sigmas.index(10)] - estimates[0]
        print(f"True sigma {true_sigma}: log Bayes factor of sigma 10 to 0 is {log_factor:.2f}")
        assert log_factor > 3 if true_sigma else log_factor < -3
        ax.errorbar(list(map(str, sigmas)), estimates, 2 * errors, fmt="o-")
        ax.set(title=f"Data simulated with sigma = {true_sigma}", xlabel="sigma of the model error")
    axes[0].set_ylabel("log evidence")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/model_error_evidence.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
