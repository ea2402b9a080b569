"""The Cox-Ingersoll-Ross model through fifty years of quarterly US Treasury bill rates.

The rates have no measurement noise, so they pin the path, and the days between them are imputed.
The data are the Federal Reserve's, from statsmodels.
"""

from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import statsmodels.api as sm
from scipy import stats

import pymc_pathspace as ps


def exact_volatility(rates, gap):
    """The posterior mean and sd of sigma, by quadrature over CIR's own transition density."""
    axes = np.linspace(0.01, 1, 40), np.linspace(0.5, 12, 12), np.linspace(0.3, 0.9, 25)
    speed, level, sigma = np.meshgrid(*axes, indexing="ij")
    scale = sigma**2 * -np.expm1(-speed * gap) / (4 * speed)
    freedom, decay = 4 * speed * level / sigma**2, np.exp(-speed * gap)
    before, after = rates[:-1, None, None, None], rates[1:, None, None, None]
    density = stats.ncx2.logpdf(after, freedom, before * decay / scale, scale=scale).sum(axis=0)
    density -= (speed**2 + ((level - 5) / 2) ** 2 + (sigma / 2) ** 2) / 2
    weights = np.exp(density - density.max())
    mean = np.average(sigma, weights=weights)
    return mean, np.sqrt(np.average((sigma - mean) ** 2, weights=weights))


def main(quick: bool = False):
    data = sm.datasets.macrodata.load_pandas().data[: 80 if quick else None]
    years, rates = (data.year + (data.quarter - 1) / 4).to_numpy(), data.tbilrate.to_numpy()
    # The scheme has order 1, and the rates near zero after 2008 need the finer grid.
    grid = ps.Grid.from_times(years, substeps=8 if quick else 32)
    with pm.Model():
        speed, sigma = pm.HalfNormal("speed", 1), pm.HalfNormal("sigma", 2)
        level = pm.TruncatedNormal("level", 5, 2, lower=0)
        cir = ps.Diffusion(
            drift=lambda r, t: speed * (level - r),
            sigma=lambda r, t: sigma * pt.sqrt(r),
            start=rates[0],
            lower=0,
        )
        cir.prior("rate", grid, through=(years, rates))
        idata = ps.sample(500, chains=2, cores=1, random_seed=1, progressbar=False)
    print(ps.summary(idata))

    found, (mean, sd) = idata.posterior["sigma"], exact_volatility(rates, gap=0.25)
    print(f"sigma is {found.mean():.3f} +- {found.std():.3f}; with no grid, {mean:.3f} +- {sd:.3f}")
    # A quarter of an sd is the bias that a refinement study calls negligible.
    assert abs(found.mean() - mean) < sd / 4
    assert idata.posterior["rate"].min() > 0

    Path("output").mkdir(exist_ok=True)
    shown = {"coords": {"time": slice(years[-40], None)}, "data": (years[-40:], rates[-40:])}
    ps.plot_path(idata, "rate", draws=3, **shown).savefig("output/interest_rates.png", dpi=110)


if __name__ == "__main__":
    main()
