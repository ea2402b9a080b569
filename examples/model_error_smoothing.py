"""The same Lorenz data with and without model error: model error smooths the posterior.

Without it the start must explain every observation, and its density is a needle among many local
maxima. With it, late data no longer bear on the start. Along a line through the true start, the
density with the model error integrated out is the evidence of a model whose start is fixed.
The sampler warns that it mixes slowly on the needle, which is the difficulty being shown.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy.signal import find_peaks

import pymc_pathspace as ps

TRUE_START = np.array([2.0, -0.7, 24.4])
TIMES = np.arange(1, 61) / 10
GRID = ps.Grid.from_times(TIMES, substeps=10, start=0)
OPTIONS = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def build(start, y=None, error=False):
    with pm.Model() as model:
        forcing = ps.OrnsteinUhlenbeck(rate=2, sigma=10) if error else None
        x = ps.ODE(ps.lorenz63(), start, forcing=forcing).prior("x", GRID)
        pm.Normal("y", GRID.at(x, TIMES), 1, observed=y)
    return model


def main(quick: bool = False):
    y = pm.draw(build(TRUE_START)["y"], random_seed=1, mode="FAST_COMPILE")
    prior = pm.Normal.dist([1.5, -1.5, 25], 1)
    fine, coarse = np.linspace(-3, 3, 601), np.linspace(-3, 3, 4 if quick else 21)
    direction = np.array([0, 1, 0])

    perfect = build(prior, y)
    fit = perfect.compile_logp(perfect["y"], mode="FAST_COMPILE")
    rugged = np.array([fit({"x_start": TRUE_START + step * direction}) for step in fine])
    smooth = []
    for step in coarse:
        with build(TRUE_START + step * direction, y, error=True):
            smooth.append(ps.log_evidence(ps.sample(200, **OPTIONS)).estimate)
    assert len(find_peaks(rugged)[0]) > 10
    assert len(find_peaks(smooth)[0]) == 1
    assert np.ptp(smooth) < np.ptp(rugged) / 100

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(15, 4), layout="constrained")
    left.plot(TRUE_START[1] + fine, rugged, linewidth=0.8)
    left.set(title="No model error", xlabel="$x_2(0)$", ylabel="log density of the data")
    middle.plot(TRUE_START[1] + coarse, smooth, "o-", color="C2")
    middle.set(title="Model error, integrated out", xlabel="$x_2(0)$")
    cases = (True, "model error", "C2"), (False, "no model error", "C0")
    for error, label, color in cases[: 1 if quick else 2]:
        idata = ps.sample(200 if quick else 1000, model=build(prior, y, error), **OPTIONS)
        starts = idata.posterior["x_start"].values.reshape(-1, 3)
        right.plot(*starts[:, :2].T, ".", markersize=3, alpha=0.5, color=color, label=label)
    right.plot(*TRUE_START[:2], "*", color="C1", markersize=12, label="truth")
    right.set(title="Posterior draws of the start", xlabel="$x_1(0)$", ylabel="$x_2(0)$")
    right.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/model_error_smoothing.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
