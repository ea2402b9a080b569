"""ArviZ's ESS and R-hat on the elements that the screen chose."""

from typing import NamedTuple

import numpy as np
from arviz_base import rcParams
from arviz_stats.base import array_stats

from pymc_pathspace.diagnostics.results import Variable
from pymc_pathspace.diagnostics.screening import Screen, element_draws, screen

# The fewest draws from which ArviZ can compare the halves of a single chain.
MIN_DRAWS = 8


class Mixing(NamedTuple):
    """How one variable mixed. Arrays have one entry for each of ``screen.elements``."""

    variable: Variable
    screen: Screen
    draws: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray

    @property
    def ess(self) -> np.ndarray:
        """The lower of the bulk and the tail ESS."""
        return np.fmin(self.ess_bulk, self.ess_tail)

    def label(self, index: int) -> str:
        """Name one of the examined elements."""
        return self.variable.label(self.screen.elements[index])


def examine(variable: Variable, budget: int) -> Mixing:
    """Screen all elements of a variable, and measure at most `budget` of them."""
    found = screen(variable, budget)
    if variable.draws.sizes["draw"] < MIN_DRAWS:
        found = found._replace(elements=found.elements[:0])
    draws = element_draws(variable.draws, found.elements)
    return Mixing(variable, found, draws, ess(draws), ess(draws, "tail"), r_hat(draws))


def ess(draws: np.ndarray, method: str = "bulk") -> np.ndarray:
    """Return ArviZ's ESS of draws with axes ``(..., chain, draw)``, with its default tails."""
    prob = (1 - rcParams["stats.ci_prob"]) / 2 if method == "tail" else None
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.ess(draws, method=method, prob=prob))


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Return ArviZ's rank R-hat. A lone chain, which ArviZ refuses, is compared with itself."""
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.rhat(halve(draws) if draws.shape[-2] == 1 else draws))


def halve(draws: np.ndarray) -> np.ndarray:
    """Return the first and the last halves of the chains as twice as many chains."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., draws.shape[-1] - half :]], axis=-2)
