"""An ODE of your own: an SIR epidemic with unknown rates, seen through daily counts of the ill."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps

POPULATION, DAYS = 1000, np.arange(1, 31)
TRUTH = {"infection": 0.7, "recovery": 0.2, "first_cases": 3.0}


def main(quick: bool = False):
    grid = ps.Grid.from_times(DAYS, substeps=4, start=0)
    with pm.Model(coords={"state": ["susceptible", "ill"]}) as model:
        infection = pm.LogNormal("infection", np.log(0.5), 0.7)
        recovery = pm.LogNormal("recovery", np.log(0.2), 0.7)
        first_cases = pm.LogNormal("first_cases", np.log(2), 1)

        def sir(x, t):
            new_cases = infection * x[0] * x[1] / POPULATION
            return pt.stack([-new_cases, new_cases - recovery * x[1]])

        start = pt.stack([POPULATION - first_cases, first_cases])
        people = ps.ODE(sir, start).prior("people", grid, dims="state")
        pm.Poisson("ill", grid.at(people, DAYS)[:, 1])

    world = pm.do(model, TRUTH)
    truth, counts = pm.draw([world["people"], world["ill"]], random_seed=1, mode="FAST_COMPILE")
    with pm.observe(model, {"ill": counts}):
        idata = ps.sample(
            300 if quick else 1000, chains=2, cores=1, random_seed=1, progressbar=False
        )
    print(ps.summary(idata))
    for name, value in TRUTH.items():
        draws = idata.posterior[name]
        assert abs(draws.mean() - value) < 3.5 * draws.std() < value

    seen = np.column_stack([np.full(len(DAYS), np.nan), counts])
    Path("output").mkdir(exist_ok=True)
    ps.plot_path(idata, "people", data=(DAYS, seen), truth=truth).savefig("output/epidemic.png")


if __name__ == "__main__":
    main()
