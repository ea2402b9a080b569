"""Of the theta schemes for the Langevin SPDE, only theta = 1/2 survives refinement.

Any other gives the fine scales of a proposal the wrong variance, and every new node adds to the
evidence against it.
"""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import pymc as pm
import pytensor.tensor as pt

import pymc_pathspace as ps

FORMS = {
    "Mass matrix, time step 0.1": ({"preconditioned": False, "step_size": 0.1}, [0.49, 0.51]),
    "Preconditioned, time step 1": ({"preconditioned": True, "step_size": 1.0}, [0.4, 1.0]),
}


def acceptance(n, theta, options, proposals):
    if options["preconditioned"] and theta == 0.5:
        # This is the ordinary step, which takes an angle: its time step is 2 tan(angle / 2)^2.
        options = {"reference": "prior", "step_size": 2 * math.atan(math.sqrt(1 / 2))}
    with pm.Model():
        ps.StationarySPDE(lambda u: 2 * pt.cos(3 * u)).prior("u", ps.Grid(0, 1, n))
        step = ps.SPDELangevin(theta=theta, iterations=proposals // 10, **options)
        quiet = {"progressbar": False, "quiet": True, "compute_convergence_checks": False}
        idata = ps.sample(10, tune=0, chains=1, step=step, random_seed=1, **quiet)
    return float(idata.sample_stats["acceptance_rate"].mean())


def main(quick: bool = False):
    sizes, proposals = ([8, 4096], 2000) if quick else ([4, 8, 16, 32, 64, 256, 1024, 4096], 20_000)
    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained", sharey=True)
    for ax, (title, (options, others)) in zip(axes, FORMS.items(), strict=True):
        for theta in (0.5, *others):
            rates = [acceptance(n, theta, options, proposals) for n in sizes]
            print(f"{title}, theta = {theta}:", *(f"{rate:.2f}" for rate in rates))
            assert rates[-1] > 0.4 if theta == 0.5 else rates[-1] < 0.05 < rates[0]
            ax.semilogx(sizes, rates, "o-", label=f"θ = {theta}")
        ax.set(title=title, xlabel="cells n")
        ax.legend()
    axes[0].set(ylabel="acceptance rate", ylim=(-0.03, 1))
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/theta_scheme.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
