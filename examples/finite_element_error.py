"""The finite element law of an SPDE is within O(1/n) of the true one, in total variation."""

from pathlib import Path

import matplotlib.pyplot as plt
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps

POTENTIALS = {"F = 2 cos 3u": lambda u: 2 * pt.cos(3 * u), "F = -2u²": lambda u: -2 * u**2}


def study_of(potential, levels):
    def build(grid):
        with pm.Model() as model:
            ps.StationarySPDE(potential, rule="fe").prior("u", grid)
        return model

    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    return ps.refinement_study(build, ps.Grid(0, 1, 8), levels, **options)


def main(quick: bool = False):
    figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained", sharey=True)
    tables = []
    for ax, (title, potential) in zip(axes, POTENTIALS.items(), strict=True):
        study = study_of(potential, levels=3 if quick else 6)
        table, embedded = study.total_variation(), study.total_variation(embedded=True)
        print(title, table, sep="\n")
        tables.append(table)
        n, slopes = table.index, [t["slope"].iloc[0] for t in (table, embedded)]
        resolved = (table["verdict"] == "resolved").any()
        label = f"slope {slopes[0]:.2f}" if resolved else "unresolved"
        ax.loglog(n, embedded["upper"], "s-", label=f"embedded by bridges: slope {slopes[1]:.2f}")
        ax.loglog(n, table["upper"], "v-", label=f"projected on the nodes: {label}")
        ax.fill_between(n, table["lower"].clip(1e-5), table["upper"], color="C1", alpha=0.25)
        ax.loglog(n, 2 / n, "k:", label="order 1/n")
        ax.set(title=title, xlabel="cells n", ylim=(1e-5, 0.5))
        ax.set_xticks(n, labels=n)
        ax.set_xticks([], minor=True)
        ax.legend(loc="lower left")
    axes[0].set_ylabel("distance to the grid of 4n cells")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/finite_element_error.png", dpi=110)
    plt.close(figure)

    cosine, quadratic = tables
    assert abs(cosine["slope"].iloc[0] + 1) < 0.15
    # A quadratic potential converges at order 2, below the noise of the estimate.
    assert (quadratic["verdict"] == "unresolved").all()


if __name__ == "__main__":
    main()
