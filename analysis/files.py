"""Saving and opening results."""

import io
import json
import os
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr

from bihrl.model.support.whole_files import write_bytes, write_whole  # noqa: F401

FORMAT_VERSION = 1


def save_result(idata: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a result as netCDF, which ArviZ and xarray open too. The file appears whole or not at all.

    Parameters
    ----------
    idata : xarray.DataTree
        It is left as it is. In the file, attributes that netCDF cannot hold (None, booleans, dicts) become JSON
        text, and labels that it cannot hold (tuples) become their text. Lists of unequal lengths are padded with NaN.
    path : path
    overwrite : bool
        Without it, an existing file raises ``FileExistsError``.
    """
    storable = xr.DataTree.from_dict({node.path: _storable(node.to_dataset(inherit=False)) for node in idata.subtree})
    storable.attrs["format_version"] = FORMAT_VERSION
    buffer = io.BytesIO()  # HDF5 itself crashes on a full disk
    with h5netcdf.File(buffer, "w") as file:
        for node in storable.subtree:  # `to_netcdf` would ask any Dask scheduler for a lock
            store = xr.backends.H5NetCDFStore(file, group=node.path, mode="w", lock=False)
            node.to_dataset(inherit=False).dump_to_store(store)
    write_bytes(Path(path), buffer.getbuffer(), overwrite=overwrite)


def load_result(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a result that `save_result`, ``bihrl fit`` or ``bihrl demo`` wrote.

    Parameters
    ----------
    path : path

    Returns
    -------
    xarray.DataTree
        Held in memory, with the file closed.
    """
    with Path(path).open("rb") as file:
        try:
            idata = xr.load_datatree(file, engine="h5netcdf")
        except (OSError, ValueError):
            raise ValueError(f"{path} is not a netCDF result, or is damaged") from None
    if idata.attrs.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {idata.attrs['format_version']}, which needs a newer bihrl")
    return idata


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    dataset = dataset.copy()
    for name, labels in list(dataset.indexes.items()):
        if name in dataset.dims and labels.dtype == object:
            dataset = dataset.drop_vars(dataset.xindexes.get_all_coords(name))
            dataset = dataset.assign_coords({name: [str(label) for label in labels]})
    for name, variable in list(dataset.data_vars.items()):
        if variable.dtype == object and not all(isinstance(item, str) for item in variable.to_numpy().flat):
            dataset[name] = _as_numbers(variable)
    holders: list[xr.Dataset | xr.Variable] = [dataset, *dataset.variables.values()]
    for holder in holders:
        holder.attrs = {key: _storable_attribute(value) for key, value in holder.attrs.items()}
    return dataset


def _as_numbers(variable: xr.DataArray) -> xr.DataArray:
    """Convert numbers, or lists of them, that are held as objects. `pm.sample_smc` gives each chain its own stages."""
    items = variable.to_numpy().ravel()
    if not any(isinstance(item, list | tuple | np.ndarray) for item in items):
        return variable.astype(float)
    padded = pd.DataFrame([np.ravel(item) for item in items], dtype=float).to_numpy().reshape(*variable.shape, -1)
    return xr.DataArray(padded, variable.coords, (*variable.dims, f"{variable.name}_stage"), attrs=variable.attrs)


def _storable_attribute(value: Any) -> Any:
    # Lists of text stay lists: ArviZ's plots read `sample_dims` back.
    items = value if isinstance(value, list | tuple | np.ndarray) and np.iterable(value) else [value]
    if all(isinstance(item, str) for item in items) or all(map(_is_number, items)):
        return value
    return json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))


def _is_number(value: Any) -> bool:
    return np.isscalar(value) and np.asarray(value).dtype.kind in "iuf"
