"""The summary table: a row for each parameter and one for each path."""

from collections.abc import Sequence
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr

from pymc_pathspace.diagnostics.mixing import Mixing, examine
from pymc_pathspace.diagnostics.results import Variable, read_variables, reported_variables

# Nodes of each path that ArviZ examines.
_BUDGET = 64
# An array with more elements than this gets one row, as a path does.
_MAX_ROWS = 200


def summary(
    idata: xr.DataTree,
    var_names: str | Sequence[str] | None = None,
    *,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> pd.DataFrame:
    """Summarise a posterior with a row for each parameter and one for each path.

    Parameters
    ----------
    idata : DataTree
        The result of ``ps.sample`` or ``pm.sample``.
    var_names : str or sequence of str, optional
        The variables to show, or with ``~`` to leave out. By default all, but for the ``_state``
        that repeats a path.
    ci_prob : float, optional
        The mass of the credible interval, as in ``arviz.summary``.
    ci_kind : str, optional
        "eti" or "hdi", likewise.

    Returns
    -------
    DataFrame
        A parameter's row is that of ``arviz.summary``, unrounded. A path's row has its lowest
        ``ess_bulk`` and ``ess_tail``, its highest ``r_hat``, and in ``ess_time`` and
        ``r_hat_time`` the times where they occur. If a path has groups or a vector state,
        ``ess_series`` and ``r_hat_series`` name them.

    Notes
    -----
    Every node is screened with cheap statistics, and ArviZ examines up to 64: the worst and an
    even spread. Constant nodes, such as a fixed start, are left out. So are the known entries of
    a variable that is partly imputed.
    """
    variables = reported_variables(idata)
    if var_names is not None:
        known = read_variables(idata)
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if names and all(name.startswith("~") and name[1:] in known for name in names):
            names = [name for name in variables if f"~{name}" not in names]
        if missing := [name for name in names if name not in known]:
            raise KeyError(f"{missing} not in the posterior, which has {list(known)}.")
        variables = {name: known[name] for name in names}

    rows = {
        name: _worst_row(examine(variable, _BUDGET))
        for name, variable in variables.items()
        if variable.nodes is not None or np.prod(variable.draws.shape[2:]) > _MAX_ROWS
    }
    tables = [pd.DataFrame(list(rows.values()), index=list(rows))]
    parameters = {name: v.draws.astype(float) for name, v in variables.items() if name not in rows}
    if parameters:
        with np.errstate(all="ignore"):
            table = arviz_stats.summary(
                xr.Dataset(parameters), ci_prob=ci_prob, ci_kind=ci_kind, round_to="none"
            )
        tables.insert(0, table.drop(_known_entries(idata, parameters), errors="ignore"))
    return pd.concat(tables)


def _known_entries(idata: xr.DataTree, parameters: dict[str, xr.DataArray]) -> list[str]:
    """Return the rows that are data, in the variables whose other entries PyMC imputed."""
    observed = idata["observed_data"].data_vars if "observed_data" in idata.children else ()
    return [
        Variable(draws).label(int(element))
        for name, draws in parameters.items()
        if f"{name}_observed" in observed
        for element in np.flatnonzero(np.ptp(draws.values, axis=(0, 1)) == 0)
    ]


def _worst_row(mixing: Mixing) -> dict[str, Any]:
    if not (mixing.screen.elements.size and mixing.screen.finite):
        return dict.fromkeys(("ess_bulk", "ess_tail", "r_hat"), np.nan)
    row = {
        "ess_bulk": mixing.ess_bulk.min(),
        "ess_tail": mixing.ess_tail.min(),
        "r_hat": mixing.r_hat.max(),
    }
    for statistic, worst in (("ess", mixing.ess.argmin()), ("r_hat", mixing.r_hat.argmax())):
        time, series = mixing.variable.locate(mixing.screen.elements[worst])
        if time is not None:
            row[f"{statistic}_time"] = time
        if series:
            row[f"{statistic}_series"] = series
    return row
