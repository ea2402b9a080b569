"""The marginal likelihood of a model, from its posterior draws."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import xarray as xr
from pymc import modelcontext

from pymc_pathspace.analysis.evidence_checks import check_model, check_result
from pymc_pathspace.diagnostics import warn
from pymc_pathspace.diagnostics.mixing import ess, r_hat
from pymc_pathspace.diagnostics.results import SAMPLE_DIMS, read_stat
from pymc_pathspace.graph.posterior import Posterior
from pymc_pathspace.graph.recovery import Recovery
from pymc_pathspace.numerics.bridge import Bridge, Ratios, best_ratios
from pymc_pathspace.numerics.recursion import Array
from pymc_pathspace.numerics.target import LOG_LIKELIHOOD
from pymc_pathspace.processes import log_normaliser
from pymc_pathspace.processes.conditional import without_forecasts

#: The draws on which candidate references are compared.
_PILOT = 100
#: Below these numbers of draws in common, the estimate means nothing, or its error means little.
_NO_OVERLAP, _POOR_OVERLAP = 2, 15
#: The reference is drawn from until the error is under this, or stalls near it, or so many normals
#: have been drawn.
_GOOD_ENOUGH, _BUDGET = 0.03, 1e8


class Evidence(NamedTuple):
    """The log of the marginal likelihood, and its Monte Carlo standard error."""

    estimate: float
    mcse: float


def log_evidence(idata: xr.DataTree, model: Any = None, *, random_seed: Any = None) -> Evidence:
    """Estimate the log density of the data, with the paths and the parameters integrated out.

    The first quarter of each chain fits a reference, and the rest is bridged to it. The error
    allows for autocorrelation. It leaves out the grid: this is the evidence of the discretised
    model.

    Observed variables and pins (``through=`` and ``Diffusion(end=...)``) are data. A Potential
    counts as a factor of the likelihood, so one that belongs to the prior must be normalised.

    Parameters
    ----------
    idata : DataTree
        The result of ``ps.sample``, ``ps.sample_tempered`` or ``pm.sample``, with every free
        variable. Modes that no chain visited are missing from the evidence too.
    model : Model, optional
        The model that was sampled, with the same data. By default, the one on the context stack.
    random_seed : int or Generator, optional
        For the draws from the reference. By default it comes from the result, so that one result
        always gives one answer, and two results have independent errors.

    Returns
    -------
    Evidence
        The named tuple ``(estimate, mcse)``.

    Raises
    ------
    ValueError
        If a variable is discrete, missing or has an improper prior, if the chains are stuck or in
        different modes, or if no reference overlaps the posterior.
    """
    model = without_forecasts(modelcontext(model))
    check_model(model)
    check_result(idata, model)
    if random_seed is None:
        random_seed = crc32(
            idata["posterior"][model.free_RVs[0].name].isel(draw=-1).to_numpy().tobytes()
        )
    rng = np.random.default_rng(random_seed)
    normaliser, draws = log_normaliser(model), _Draws(idata, model, rng)
    with np.errstate(all="ignore"):
        ratios = draws.fit()
        draws.check_data(ratios)
        own = ratios.of_posterior(draws.snapshots(slice(draws.split, None)))
        if np.isnan(own).any():
            raise ValueError(
                f"{np.isnan(own).sum()} of {own.size} draws are not possible under this model. "
                "Pass the model that was sampled, with the same grid and data."
            )
        estimate, mcse = _estimate(own.reshape(draws.chains, -1), ratios, rng)
    return Evidence(estimate - normaliser, mcse)


class _Draws:
    """A result, as states of the compiled model."""

    def __init__(self, idata: xr.DataTree, model: Any, rng: np.random.Generator) -> None:
        stored, point = idata["posterior"], model.initial_point(0)
        posterior = Posterior(model, model.value_vars, point)
        self.idata, self.target, self.rng = idata, posterior.target(point), rng
        self.recovery = Recovery(model, posterior, list(map(str, stored.data_vars)))
        self.arrays = {
            name: stored[name].transpose(*SAMPLE_DIMS, ...).to_numpy()
            for name in self.recovery.needed
        }
        self.chains, self.length = stored.sizes["chain"], stored.sizes["draw"]
        #: Draws that fitted the reference would flatter it, so those before this do nothing else.
        self.split = self.length // 4

    def snapshots(self, draws: slice) -> Iterator[Array]:
        """These draws of each chain in turn."""
        for chain in range(self.chains):
            for draw in range(self.length)[draws]:
                values = {name: array[chain, draw] for name, array in self.arrays.items()}
                yield self.recovery.snapshot(self.target, values, self.rng)

    def fit(self) -> Ratios:
        """Choose a reference."""
        thetas, pilot, stride = [], [], max(1, self.chains * self.split // _PILOT)
        for i, snapshot in enumerate(self.snapshots(slice(self.split))):
            thetas.append(self.target.theta_of(snapshot).copy())
            pilot += [snapshot] * (i % stride == 0)
        return best_ratios(self.target, pilot, np.array(thetas), self.rng)

    def check_data(self, ratios: Ratios) -> None:
        """Compare the likelihood with the sampler's record, if one of our steps made the draws."""
        recorded = read_stat(self.idata, "log_likelihood_total")
        if recorded is None or recorded.shape != (self.chains, self.length, 1):
            return
        # In a compound, later steps change the draw after the record is made.
        if read_stat(self.idata, "acceptance_rate").shape[-1] > 1:  # type: ignore[union-attr]
            return
        some, gaps = slice(None, None, self.length // 10), []
        for snapshot, fit in zip(self.snapshots(some), recorded[:, some].ravel(), strict=True):
            if np.isfinite(ratios.of_posterior([snapshot])[0]):
                gaps.append(abs(self.target.snapshot[LOG_LIKELIHOOD] - fit))
        if gaps and min(gaps) > 1e-2:
            raise ValueError(
                "This model gives the draws another likelihood than the sampler recorded. Pass "
                "the model that was sampled, with the same data."
            )


def _effective(series: Array) -> float:
    """The ESS of the mean. Antithetic chains get no credit, since it is hard to measure."""
    return float(np.fmin(ess(series, "mean"), series.size))


def _bridge(own: Array, other: Array) -> tuple[Bridge, float]:
    first = Bridge.between(own, other, own.size)
    bridge = Bridge.between(own, other, _effective(first.posterior_terms))
    return bridge, bridge.error(_effective(bridge.posterior_terms))


def _estimate(own: Array, ratios: Ratios, rng: np.random.Generator) -> Evidence:
    other = ratios.of_reference(max(own.size, 2000), rng)
    bridge, mcse = _bridge(own, other)
    # Draws from the reference are cheap, and the poorer the overlap the more they help.
    while not mcse < _GOOD_ENOUGH and other.size * (ratios.target.size + 2000) < _BUDGET:
        other = np.concatenate([other, ratios.of_reference(other.size, rng)])
        before, (bridge, mcse) = mcse, _bridge(own, other)
        if _GOOD_ENOUGH * 2 > mcse > 0.93 * before:
            break
    if bridge.overlap < _NO_OVERLAP:
        raise ValueError(
            "The posterior is too far from any fitted reference for bridge sampling: their draws "
            "do not overlap. Raise draws, or compare the models on a shorter window."
        )
    doubts = []
    if bridge.overlap < _POOR_OVERLAP:
        doubts.append(f"Only about {bridge.overlap:.0f} draws overlap the reference. Raise draws.")
    if mcse > 1e-6 and r_hat(bridge.posterior_terms) > 1.1:
        doubts.append("The chains disagree about it. Raise draws and tune.")
    if doubts:
        warn("The error of the evidence may be larger than its mcse", doubts)
    # If the posterior is Gaussian the reference is exact, and round-off is all that is left.
    return Evidence(float(bridge.estimate), float(max(mcse, 1e-9 * (1 + abs(bridge.estimate)))))
