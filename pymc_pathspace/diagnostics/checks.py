"""Name what went wrong in a run, and say what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import chdtri

from pymc_pathspace.diagnostics.mixing import Mixing, ess, examine, halve, r_hat
from pymc_pathspace.diagnostics.results import read_stat, reported_variables
from pymc_pathspace.diagnostics.warning import warn

# Overflow in fewer draws than this comes from wild proposals, which would be rejected anyway.
_RARE_OVERFLOW = 0.005
# A draw holds several transitions, so even a well-explored tail gives the odd divergence.
_RARE_DIVERGENCES = 0.001
# Elements of each variable that ArviZ examines; each costs a few milliseconds.
_BUDGET = 8
# Shorter chains say nothing reliable about ESS and R-hat, and PyMC tells the user so.
_MIN_DRAWS_TO_COMPARE = 100
# Shorter chains may stand still by chance.
_MIN_DRAWS_TO_STICK = 20
# The chance that R-hat condemns a healthy run, shared between all of its elements.
_FALSE_ALARM = 1e-3
_MIN_ACCEPTANCE = 0.01
_MIN_STEP = 1e-3
_MAX_STEP_RATIO = 30
# A chain with this ESS of its own has settled somewhere, rather than being on its way.
_SETTLED_ESS = 15
_LARGE_R_HAT = 1.1
_UNCENTRE = "If there is a hierarchical prior, write it as centre + spread * offsets."
_FIND_MORE_MODES = (
    "Raise tune, in which modes are collected, and max_modes or max_rungs if the statistic "
    "n_modes or n_rungs has reached it."
)


class Finding(NamedTuple):
    """One fault of a run.

    Attributes
    ----------
    kind : str
        One of "nonfinite_draws", "stuck", "collapsed_step", "divergences", "nonfinite", "modes",
        "roughness" and "mixing".
    message : str
        What was seen, and what to do.
    chains : tuple
        The chains at fault, where they can be told from the others.
    """

    kind: str
    message: str
    chains: tuple[int, ...] = ()

    @property
    def is_fatal(self) -> bool:
        """Whether the run's Monte Carlo errors mean nothing after this fault."""
        return self.kind in ("nonfinite_draws", "stuck", "modes", "roughness")


def check(idata: xr.DataTree) -> list[Finding]:
    """Return the faults of a run: an empty list if it looks healthy.

    Parameters
    ----------
    idata : DataTree
        The result of ``ps.sample`` or ``pm.sample``. A check is skipped if the sampler did not
        record the statistic that it needs.

    Returns
    -------
    list of Finding
        Causes only: a stuck chain or separate modes also spoil ESS and R-hat, which then go
        unmentioned.
    """
    if "posterior" not in idata.children or not idata["posterior"].sizes.get("draw"):
        return []
    chains = np.asarray(idata["posterior"]["chain"])
    mixings = {name: examine(v, _BUDGET) for name, v in reported_variables(idata).items()}
    stuck = list(_stuck(idata, mixings, chains))
    findings = [*_nonfinite_draws(mixings), *stuck, *_collapsed_step(idata, chains)]
    findings += _rejections(idata, chains)
    if stuck or idata["posterior"].sizes["draw"] < _MIN_DRAWS_TO_COMPARE:
        return findings
    moving = {name: mixing for name, mixing in mixings.items() if mixing.screen.elements.size}
    tempered = read_stat(idata, "n_rungs") is not None
    modes = list(_modes(idata, moving, chains, tempered))
    return findings + (modes or [*_roughness(moving), *_slow_mixing(moving, tempered)])


def report(idata: xr.DataTree) -> list[Finding]:
    """Run `check`, and put all that it finds into one `PathSamplingWarning`."""
    findings = check(idata)
    if findings:
        warn("The draws may not represent the posterior", [f.message for f in findings])
    return findings


def _nonfinite_draws(mixings: dict[str, Mixing]) -> Iterator[Finding]:
    if names := [name for name, mixing in mixings.items() if not mixing.screen.finite]:
        yield Finding(
            "nonfinite_draws",
            f"Draws of {', '.join(names)} are NaN or infinite. Look at model.debug(), and at "
            "any Deterministic that can overflow.",
        )


def _stuck(idata: xr.DataTree, mixings: dict[str, Mixing], chains: np.ndarray) -> Iterator[Finding]:
    n_draws = idata["posterior"].sizes["draw"]
    if n_draws < _MIN_DRAWS_TO_STICK or not mixings:
        return
    draws = np.concatenate([mixing.draws for mixing in mixings.values()])
    moved = (np.diff(draws, axis=-1) != 0).any(axis=0)
    pauses = np.array([np.diff(np.flatnonzero(np.r_[True, row, True])).max() for row in moved])
    stuck = pauses >= max(_MIN_DRAWS_TO_STICK, n_draws / 2)
    # One step of a compound may reject everything while the others move.
    if (acceptance := read_stat(idata, "acceptance_rate")) is not None:
        stuck |= (acceptance.mean(axis=1) < _MIN_ACCEPTANCE).any(axis=-1)
    if stuck.any():
        yield _blame(
            "stuck",
            chains[stuck],
            "Stuck: {chains} rejected nearly every proposal for half of the run or more. Raise "
            "tune, start elsewhere with initvals, and check that the likelihood is finite and "
            "smooth near the start.",
        )


def _collapsed_step(idata: xr.DataTree, chains: np.ndarray) -> Iterator[Finding]:
    if (steps := read_stat(idata, "step_size")) is None:
        return
    typical = np.median(steps, axis=1)
    # The theta scheme's step is a time, in the model's units, and not an angle.
    floor = _MIN_STEP if read_stat(idata, "theta") is None else 0.0
    collapsed = typical < np.maximum(floor, typical.max(axis=0) / _MAX_STEP_RATIO)
    if collapsed.any():
        yield _blame(
            "collapsed_step",
            chains[collapsed.any(axis=-1)],
            f"The step size collapsed to {typical[collapsed].min():.1g} in {{chains}}. Raise tune "
            "and use reference='fitted'. Give nearly exact data to the prior as through=, and "
            "use a finer grid if the drift is stiff. If a parameter or the state decides a switch, "
            "smooth that with a sigmoid, or use ps.PCN().",
        )


def _rejections(idata: xr.DataTree, chains: np.ndarray) -> Iterator[Finding]:
    diverging = read_stat(idata, "diverging")
    if diverging is not None and diverging.any(axis=-1).mean() > _RARE_DIVERGENCES:
        draws = diverging.any(axis=-1)
        yield _blame(
            "divergences",
            chains[draws.any(axis=1)],
            f"Divergences in {draws.sum()} of {draws.size} draws ({{chains}}): the tails may be "
            f"missed. Raise target_accept to 0.95. {_UNCENTRE} If a drift is stiff, use a finer "
            "grid.",
        )
    nonfinite = read_stat(idata, "n_nonfinite")
    if nonfinite is not None and nonfinite.any(axis=-1).mean() > _RARE_OVERFLOW:
        yield _blame(
            "nonfinite",
            chains[nonfinite.any(axis=(1, 2))],
            f"Proposals rejected for overflow or NaN: {nonfinite.sum():.0f} ({{chains}}). Use a "
            "finer grid if the scheme is unstable, lower= for a state that must stay positive, "
            "and priors that keep the likelihood defined. If a Potential of -inf is meant to "
            "reject them, they do no harm.",
        )


def _modes(
    idata: xr.DataTree, mixings: dict[str, Mixing], chains: np.ndarray, tempered: bool
) -> Iterator[Finding]:
    """Report chains that each mix well, but around different values or in one of several modes."""
    places = (
        mixing.label(i)
        for mixing in mixings.values()
        for i in np.argsort(-mixing.r_hat)
        if mixing.r_hat[i] > _LARGE_R_HAT and _settled_apart(mixing.draws[i])
    )
    if (place := next(places, None)) is None:
        if not tempered and (met := read_stat(idata, "n_modes")) is not None and met.max() > 1:
            yield Finding(
                "modes",
                f"The search for a start met {met.max():.0f} modes with appreciable mass, and a "
                "chain stays in one of them. Use ps.sample_tempered to weigh them.",
            )
        return
    worse, verdict = np.zeros(len(chains), bool), ""
    if (fit := read_stat(idata, "log_likelihood_total")) is not None:
        level = np.median(fit[..., -1], axis=1)
        deficit = level.max() - level
        worse = deficit > max(1.0, fit[level.argmax(), :, -1].std())
        verdict = " All chains fit the data about equally well."
        if worse.any():
            verdict = (
                f" The fit to the data is worse in {{chains}}, by up to {deficit.max():.3g} in "
                "log likelihood."
            )
    cure = "More draws will not weigh the modes; use ps.sample_tempered."
    cure += f" A funnel can look the same. {_UNCENTRE}"
    if tempered:
        cure = f"Tempering did not join them. Raise draws. {_FIND_MORE_MODES}"
    yield _blame(
        "modes",
        chains[worse],
        f"The chains are in different modes: they settled on different values of {place}."
        f"{verdict} {cure}",
    )


def _settled_apart(draws: np.ndarray) -> bool:
    apart = np.ptp(np.median(draws, axis=1)) > 2 * np.median(draws.std(axis=1))
    return bool(apart and np.median(ess(draws[:, None, :])) > _SETTLED_ESS)


def _roughness(mixings: dict[str, Mixing]) -> Iterator[Finding]:
    """Report quadratic variation that has not converged, which single nodes hardly show."""
    for name, mixing in mixings.items():
        variations = np.moveaxis(mixing.screen.quadratic_variation, -1, 0)
        for variation in variations:
            if not np.isfinite(variation).all() or variation.std() <= 1e-10 * variation.mean():
                continue
            value = float(r_hat(variation))
            if value > _LARGE_R_HAT and value > _chance_r_hat(variation, len(variations)):
                levels = halve(variation).mean(axis=1)
                yield Finding(
                    "roughness",
                    f"The roughness of {name} has not settled: its quadratic variation runs from "
                    f"{levels.min():.3g} to {levels.max():.3g} between and along the chains "
                    f"(R-hat {value:.2f}), so noise scales may be wrong. Raise tune and draws. "
                    "If you chose the steps, let one ps.PathHMC() move the path and its noise "
                    "scale together.",
                )
                break


def _slow_mixing(mixings: dict[str, Mixing], tempered: bool) -> Iterator[Finding]:
    comparisons = sum(mixing.screen.n_varying for mixing in mixings.values())
    faults = []
    for mixing in sorted(mixings.values(), key=lambda mixing: mixing.ess.min()):
        lowest, highest = int(mixing.ess.argmin()), int(mixing.r_hat.argmax())
        value, draws = mixing.r_hat[highest], mixing.draws[highest]
        enough = _enough_ess(draws)
        if mixing.ess[lowest] < enough and _ess_within(mixing.draws[lowest]) < 2 * enough:
            faults.append(f"ESS is {mixing.ess[lowest]:.0f} for {mixing.label(lowest)}")
        elif value > 1.01 and value > _chance_r_hat(draws, comparisons):
            faults.append(f"R-hat is {value:.3f} for {mixing.label(highest)}")
    if faults:
        others = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        cure = (
            "Raise draws and tune. If ps.plot_path shows paths that take different routes, use "
            f"ps.sample_tempered. {_UNCENTRE}"
        )
        if tempered:
            cure = f"Raise draws. {_FIND_MORE_MODES}"
        yield Finding("mixing", f"The chains mix slowly: {'; '.join(faults[:3])}{others}. {cure}")


def _enough_ess(draws: np.ndarray) -> float:
    """Return the ESS asked of the worst element: 50 a chain, or a twentieth of a short run."""
    return min(50 * len(draws), draws.size / 20)


def _ess_within(draws: np.ndarray) -> float:
    """Return the ESS that autocorrelation alone explains.

    ArviZ's also falls when half chains disagree, as those of one node among many will by chance.
    Judging that is left to R-hat, whose law is known.
    """
    halves = halve(draws)
    centred = halves - halves.mean(axis=1, keepdims=True)
    scale = centred.std(axis=1, keepdims=True)
    centred /= np.where(scale > 0, scale, 1)
    return min(float(ess(centred, method)) for method in ("bulk", "tail", "folded"))


def _chance_r_hat(draws: np.ndarray, comparisons: int) -> float:
    """Return the R-hat that the worst of so many healthy elements stays under.

    With m half chains of one law, (R-hat^2 - 1) ESS (m - 1) / m is about chi-squared with m - 1
    degrees of freedom.
    """
    m, within = 2 * len(draws), max(_ess_within(draws), _enough_ess(draws))
    return float(np.sqrt(1 + chdtri(m - 1, _FALSE_ALARM / comparisons) * m / (m - 1) / within))


def _blame(kind: str, chains: np.ndarray, message: str) -> Finding:
    listed = f"chain{'s' * (len(chains) > 1)} {', '.join(map(str, chains))}"
    return Finding(kind, message.replace("{chains}", listed), tuple(chains.tolist()))
