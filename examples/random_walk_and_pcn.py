"""A random walk on the whole path dies as the grid is refined, and pCN does not.

Both add the same Brownian increment. pCN also shrinks the old path, which keeps the prior
invariant. The random walk makes the path rougher, and every new node adds to the evidence of that.
"""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.arraystep import ArrayStep, metrop_select

import pymc_pathspace as ps

ANGLE = 0.25
TIMES, Y = [0.25, 0.5, 0.75, 1.0], [0.4, -0.2, 0.5, 0.9]


class RandomWalk(ArrayStep):
    """Moves every node at once, where `pm.Metropolis` would move one at a time.

    The value of a path is its white noise, so a white step there is a Brownian step of the path.
    """

    stats_dtypes_shapes: ClassVar = {"acceptance_rate": (float, []), "n_steps": (int, [])}

    def __init__(self):
        model = pm.modelcontext(None)
        super().__init__(model.value_vars, [model.compile_logp()])

    def astep(self, old, logp):
        """Propose, then accept or reject."""
        new = old._replace(data=old.data + np.sin(ANGLE) * self.rng.normal(size=old.data.shape))
        kept, accepted = metrop_select(logp(new) - logp(old), new, old, rng=self.rng)
        return kept, [{"acceptance_rate": accepted, "n_steps": 1}]


def build(grid):
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", grid)
        pm.Normal("y", grid.at(x, TIMES), 0.3, observed=Y)
    return model


def main(quick: bool = False):
    samplers = {
        "random walk": RandomWalk,
        "pCN": lambda: ps.PCN(reference="prior", step_size=ANGLE, iterations=1),
    }
    first, levels, seeds, draws = (128, 3, 1, 1000) if quick else (8, 7, 2, 5000)
    options = {"draws": draws, "tune": 1000, "chains": 2, "random_seed": 1, "progressbar": False}
    # From the default start, a flat path, the random walk would do even worse than it should.
    options["initvals"] = {"x": "prior"}
    grid = ps.Grid(0, 1, first)
    comparison = ps.compare_samplers(build, grid, samplers, levels, seeds=seeds, **options)
    print(comparison.summary()[["acceptance", "ess_per_evaluation"]])

    walk, pcn = (comparison.summary().loc[name, "acceptance"].to_numpy() for name in samplers)
    assert walk[-1] < walk[0] / 10
    assert np.ptp(pcn) < 0.1 < pcn.min()
    Path("output").mkdir(exist_ok=True)
    comparison.plot().savefig("output/random_walk_and_pcn.png", dpi=110)


if __name__ == "__main__":
    main()
