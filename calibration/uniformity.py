"""Test ranks for uniformity."""

import numpy as np
import pandas as pd
from scipy.special import eval_legendre
from scipy.stats import chi2

#: The chance that a correct library fails a whole run.
LEVEL = 0.01
_DEGREES = np.arange(1, 5)


def p_values(ranks: pd.DataFrame) -> pd.Series:
    """Neyman's smooth test of each column.

    Its first two polynomials measure a shifted posterior and one of the wrong width, which a test
    on bins would need more replicates to see.
    """
    means = eval_legendre(_DEGREES, 2 * ranks.to_numpy()[..., None] - 1).mean(axis=0)
    statistics = len(ranks) * means**2 @ (2 * _DEGREES + 1)
    return pd.Series(chi2.sf(statistics, len(_DEGREES)), ranks.columns)


def corrected(p: pd.Series) -> float:
    """Bonferroni's p-value for the claim that all are uniform. They may depend on each other."""
    return min(1.0, len(p) * p.min())
