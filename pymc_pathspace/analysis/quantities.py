"""The scalar quantities that several results have in common, and their moments."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from pymc_pathspace.diagnostics.results import Variable, reported_variables
from pymc_pathspace.diagnostics.screening import element_draws, even_spread, is_varying

# A larger array is represented by an even spread of its elements.
_MAX_ELEMENTS = 200


def shared_quantities(
    idatas: Sequence[xr.DataTree], times: int | np.ndarray
) -> tuple[list[str], list[np.ndarray]]:
    """Return labels, and for each result draws with axes ``(quantity, chain, draw)``.

    The quantities are the elements of the variables that have one shape in all results, and the
    paths at `times`: model times, or how many to spread over the first result's nodes. Those that
    have one value throughout, such as a fixed start, are left out.
    """
    results = [reported_variables(idata) for idata in idatas]
    labels: list[str] = []
    sizes = [idata["posterior"].sizes for idata in idatas]
    draws = [[np.empty((0, size["chain"], size["draw"]))] for size in sizes]
    for name in results[0]:
        if not all(name in result for result in results):
            continue
        versions = [result[name] for result in results]
        elements = _shared_elements(versions, times)
        if not elements.size:
            continue
        columns = [element_draws(v.draws, e) for v, e in zip(versions, elements, strict=True)]
        pooled = np.hstack([column.reshape(len(column), -1) for column in columns])
        axis = None if versions[0].nodes is None else 0
        keep = is_varying(pooled.mean(axis=1), pooled.std(axis=1), axis)
        labels += [versions[0].label(element) for element in elements[0][keep]]
        for collected, column in zip(draws, columns, strict=True):
            collected.append(column[keep])
    return labels, [np.concatenate(collected) for collected in draws]


def moments(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and sds of ``(quantity, chain, draw)`` as two rows, and their MCSEs."""
    values = np.array([draws.mean(axis=(1, 2)), draws.std(axis=(1, 2), ddof=1)])
    with np.errstate(all="ignore"):
        # ArviZ takes a spread under 1e-15 for none, so it is given standardised draws.
        standard = (draws - values[0, :, None, None]) / values[1, :, None, None]
        standard = np.nan_to_num(standard, posinf=0, neginf=0)
        errors = np.array([array_stats.mcse(standard, method=method) for method in ("mean", "sd")])
    return values, np.where(values[1] > 0, errors * values[1], 0)


def _shared_elements(versions: list[Variable], times: int | np.ndarray) -> np.ndarray:
    """Return flat indices with axes ``(version, element)`` that mean the same in each version."""
    shapes = {version.draws.shape[2:] for version in versions}
    grids = [np.atleast_2d(v.nodes.values) for v in versions if v.nodes is not None]
    if grids:
        wanted = [_choose_times(nodes, times) for nodes in grids[0]]
        positions = np.array([_positions(nodes, wanted) for nodes in grids])
        positions = positions[:, (positions >= 0).all(axis=0)]
        width = int(np.prod(versions[0].draws.shape[2:])) // grids[0].size
        elements = (positions[..., None] * width + np.arange(width)).reshape(len(versions), -1)
    else:
        size = int(np.prod(shapes.pop())) if len(shapes) == 1 else 0
        elements = np.tile(np.arange(size), (len(versions), 1))
    return elements[:, even_spread(elements.shape[1], _MAX_ELEMENTS)]


def _choose_times(nodes: np.ndarray, times: int | np.ndarray) -> np.ndarray:
    if isinstance(times, np.ndarray):
        return np.unique(times)
    distinct = np.unique(nodes)
    return distinct[even_spread(distinct.size, times)]


def _positions(nodes: np.ndarray, wanted: list[np.ndarray]) -> np.ndarray:
    """Return where each group's wanted times lie in the flattened nodes; -1 where they do not."""
    positions = []
    for group, (row, times) in enumerate(zip(nodes, wanted, strict=True)):
        distance = np.abs(row - times[:, None])
        found = distance.min(axis=1) <= 1e-12 * np.ptp(row) + 2 * np.spacing(np.abs(times))
        positions.append(np.where(found, group * row.size + distance.argmin(axis=1), -1))
    return np.concatenate(positions)
