"""A folder of finished runs, from which an interrupted study resumes."""

import os
import sys
import uuid
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_pathspace.diagnostics import warn


class Stamp(NamedTuple):
    """What made a run: digests of the model and the settings, and values of the model."""

    model: str
    settings: str
    probe: np.ndarray
    #: The digest of the settings without their functions' bytecode, and the Python that wrote that.
    outline: str
    python: str = sys.implementation.cache_tag
    #: Raise this when a model that is declared alike gets another graph. 0.1.0 stored none.
    graphs: int = 3


class Archive:
    """One netCDF file for each run, stamped with what made it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.folder.mkdir(parents=True, exist_ok=True)

    def load(self, name: str, stamp: Stamp) -> xr.DataTree | None:
        """Return a saved run, or None if there is none. Refuse one with another stamp."""
        path = self.folder / f"{name}.nc"
        if not path.exists():
            return None
        try:
            idata = xr.load_datatree(path, engine="h5netcdf")
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} cannot be read. Delete it to repeat that run.") from error
        if difference := _difference(idata.attrs, stamp):
            raise ValueError(
                f"{path} was made with {difference}. Use another folder, or delete this one to "
                "start again."
            )
        if idata.attrs["study_settings"] != stamp.settings:
            advice = "Its steps cannot be compared. If you have changed any setting, delete it."
            warn(f"Another Python saved the folder {self.folder}", [advice])
        if idata.attrs["study_model"] != stamp.model:
            advice = "The model has the same values. If you have changed it at all, delete it."
            warn(f"Another release saved the folder {self.folder}", [advice])
        return idata

    def save(self, name: str, stamp: Stamp, idata: xr.DataTree) -> None:
        """Write a run so that its file is either absent or complete, even after a crash."""
        idata = idata.copy()
        for node in idata.subtree:
            node.attrs = {key: _storable(value) for key, value in node.attrs.items()}
        idata.attrs |= {f"study_{key}": value for key, value in stamp._asdict().items()}
        partial = self.folder / f".{name}.{uuid.uuid4().hex}.partial"
        try:
            idata.to_netcdf(partial, engine="h5netcdf")
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(self.folder / f"{name}.nc")
        finally:
            partial.unlink(missing_ok=True)


def _difference(attrs: dict[Any, Any], stamp: Stamp) -> str | None:
    probe = np.ravel(attrs.get("study_probe", ()))
    same_model = (
        (attrs.get("study_model") == stamp.model or attrs.get("study_graphs") != stamp.graphs)
        and probe.shape == stamp.probe.shape
        # The last digits of these values depend on the processor.
        and np.allclose(probe, stamp.probe, rtol=1e-9, atol=1e-9, equal_nan=True)
    )
    if not same_model:
        return "another model, other data or another grid"
    if stamp.outline != stamp.settings and attrs.get("study_python") != stamp.python:
        # Each Python writes other bytecode for the same function. 0.1.0 stored no outline.
        same = attrs.get("study_outline", stamp.outline) == stamp.outline
    else:
        same = attrs.get("study_settings") == stamp.settings
    return None if same else "other settings"


def _storable(value: Any) -> Any:
    """Return an attribute as it is if netCDF can hold it, else as text."""
    return value if isinstance(value, Real) and not isinstance(value, bool) else str(value)
