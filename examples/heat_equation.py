"""The stochastic heat equation with pinned ends has the Brownian bridge as its stationary law."""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import pymc_pathspace as ps


def main(quick: bool = False):
    grid, heat = ps.Grid(0, 1, 128), ps.StationarySPDE()
    opening = heat.simulate(grid, 0.5, 2e-5, frames=400, initial=0, random_seed=1)
    duration = 200 if quick else 2000
    field = heat.simulate(grid, duration, 1e-3, frames=50 * duration, random_seed=2)

    squares = field.sel(time=0.5).to_numpy() ** 2
    error = az.mcse(squares[None]).item()
    print(f"Var u(1/2): {squares.mean():.4f} +- {error:.4f}; the bridge has 0.25")
    assert abs(squares.mean() - 0.25) < 4 * error

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    opening.plot(ax=left, x="tau", y="time", cbar_kwargs={"label": "u"})
    left.set(title="The field, from u = 0", xlabel="algorithmic time τ", ylabel="t")
    middle.plot(grid.times, field[1000::1000][:5].T, linewidth=0.8)
    sd = np.sqrt(grid.times * (1 - grid.times))
    middle.fill_between(grid.times, -2 * sd, 2 * sd, color="0.9", label="bridge, two sds")
    middle.set(title="Five of its sections", xlabel="t", ylabel="u")
    running = np.cumsum(squares) / np.arange(1, len(squares) + 1)
    right.semilogx(field["tau"][1:], running[1:], label="average up to τ")
    right.axhline(0.25, color="black", linestyle="--", label="bridge")
    right.set(title="The ergodic average of u(τ, ½)²", xlabel="algorithmic time τ")
    middle.legend()
    right.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/heat_equation.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
