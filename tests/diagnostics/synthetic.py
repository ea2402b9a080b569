"""Results whose faults are known, because they are made by hand."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter


def autoregression(rng, shape, correlation):
    """Return stationary N(0, 1) chains, correlated along axis 1."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def brownian(rng, chains=4, draws=500, n=40, correlation=0.3):
    """Return chains of Brownian paths on [0, 1] from a fixed start."""
    steps = autoregression(rng, (chains, draws, n), correlation) / np.sqrt(n)
    return np.concatenate([np.zeros((chains, draws, 1)), steps.cumsum(axis=-1)], axis=-1)


def result(x, *, times=None, dims=("time",), nodes=None, coords=None, stats=None, **parameters):
    """Lay draws out as sampling on a grid does."""
    sample = ("chain", "draw")
    grid_dims = dims[: dims.index("time") + 1]
    size = x.shape[1 + len(grid_dims)]
    nodes = np.linspace(0, 1, size) if nodes is None else nodes
    if times is None:
        times = nodes if nodes.ndim == 1 else np.arange(size)
    coords = {"time": times, **(coords or {})}
    posterior = xr.Dataset(
        {"x": ((*sample, *dims), x)} | {k: (sample, v) for k, v in parameters.items()},
        {"chain": np.arange(x.shape[0]), "draw": np.arange(x.shape[1]), **coords},
    )
    constants = xr.Dataset(
        {"time_nodes": (grid_dims, nodes)}, {dim: posterior[dim].values for dim in grid_dims}
    )
    groups = {"posterior": posterior, "constant_data": constants}
    if stats:
        groups["sample_stats"] = xr.Dataset(
            {k: ((*sample, f"{k}_dim_0")[: v.ndim], v) for k, v in stats.items()}
        )
    return xr.DataTree.from_dict(groups)


def grouped_vector(rng, groups=("b", "a"), states=("u", "v", "w")):
    """Return a vector path in two groups, the second of them short and so padded."""
    x = autoregression(rng, (2, 200, 2, 6, 3), 0.2)
    x[:, :, 1, 4:] = x[:, :, 1, 3:4]
    nodes = np.array([[0, 1, 2, 3, 4, 5], [10, 11, 12, 13, 13, 13.0]])
    coords = {"subject": list(groups), "state": list(states)}
    return result(x, dims=("subject", "time", "state"), nodes=nodes, coords=coords)
