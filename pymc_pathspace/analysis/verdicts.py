"""Judge the bias that each grid leaves in one quantity."""

import numpy as np
import pandas as pd

from pymc_pathspace.analysis.extrapolation import Extrapolation, extrapolate

FINE, REFINE, UNRESOLVED = "fine enough", "refine further", "unresolved"

# With fewer effective draws the Monte Carlo error is itself too uncertain to pass a grid.
_MIN_ESS = 100


def judge(n: np.ndarray, values: np.ndarray, errors: np.ndarray, tolerance: float) -> pd.DataFrame:
    """Tabulate one quantity from the rows (means, sds) of its values and errors."""
    mean, sd = (extrapolate(n, *row) for row in zip(values, errors, strict=True))
    trusted = errors[0] <= values[1] / np.sqrt(_MIN_ESS)
    columns = {
        "mean": values[0],
        "sd": values[1],
        "mcse": errors[0],
        "change": np.diff(values[0], prepend=np.nan),
        "change_mcse": np.r_[np.nan, np.hypot(errors[0, 1:], errors[0, :-1])],
        "order": mean.order,
        "extrapolated": mean.limit,
        "extrapolated_error": mean.limit_error,
        "bias": mean.bias,
        "bias_error": mean.bias_error,
        "sd_extrapolated": sd.limit,
        "sd_bias": sd.bias,
        "sd_bias_error": sd.bias_error,
        "verdict": _verdicts(mean, sd, tolerance * values[1, -1], trusted),
    }
    return pd.DataFrame(columns, pd.Index(n, name="n"))


def _verdicts(
    mean: Extrapolation, sd: Extrapolation, allowance: float, trusted: np.ndarray
) -> np.ndarray:
    excess = np.abs([mean.bias, sd.bias]) - [[allowance], [allowance / 2]]
    margin = 2 * np.array([mean.bias_error, sd.bias_error])
    inside = trusted & (excess < -margin).all(axis=0)
    # A coarse grid may be right by luck, so all the finer ones must be right as well.
    fine = np.logical_and.accumulate(inside[::-1])[::-1]
    return np.select([fine, (excess > margin).any(axis=0)], [FINE, REFINE], UNRESOLVED)
