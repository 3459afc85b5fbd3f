"""Saving and opening results."""

import io
import json
import os
import re
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bihrl.analysis.results import distinct_columns
from bihrl.analysis.results.migration import migrate
from bihrl.analysis.results.rounding import rounded_if_large
from bihrl.model.io.cells import shortened
from bihrl.model.runtime.whole_files import write_bytes
from bihrl.model.support.errors import InputError

FORMAT_VERSION = 2
_SCORES = "/log_likelihood"
_MOST_UNCOMPRESSED = 1000  # numbers
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def save_result(idata: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a result as netCDF, which ArviZ and xarray open too. The file appears whole or not at all.

    Parameters
    ----------
    idata : xarray.DataTree
        It is left as it is. In the file, attributes that netCDF cannot hold (None, booleans, dicts) become JSON
        text, and labels that it cannot hold (tuples) become their text. Lists of unequal lengths are padded with NaN.
        In a large log-likelihood, trajectories that agree in every draw are stored once; if the rest take over 20 MB,
        each one's draws are rounded to a thousandth of their standard deviation or better.
    path : path
    overwrite : bool
        Without it, an existing file raises ``FileExistsError``.
    """
    groups = {node.path: _storable(node.to_dataset(inherit=False)) for node in idata.subtree}
    for name, scores in groups.get(_SCORES, xr.Dataset()).items():
        groups[_SCORES][name] = rounded_if_large(scores)
    repeating = distinct_columns.take_out(groups)
    groups.setdefault("/", xr.Dataset()).attrs["format_version"] = FORMAT_VERSION
    content = io.BytesIO()  # HDF5 itself crashes on a full disk
    with h5netcdf.File(content, "w") as file:
        for name, dataset in groups.items():  # `to_netcdf` would ask any Dask scheduler for a lock
            dataset.dump_to_store(xr.backends.H5NetCDFStore(file, group=name, mode="w", lock=False))
    distinct_columns.link(content, repeating)
    write_bytes(Path(path), content.getbuffer(), overwrite=overwrite)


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
    Path(path).open("rb").close()  # the system words a missing file best
    try:
        with h5py.File(path) as file:
            version = int(np.ravel(dict(file.attrs).get("format_version", 1))[0])
        if version <= FORMAT_VERSION:
            with xr.open_datatree(Path(path).resolve(), engine="h5netcdf") as idata:
                distinct_columns.put_back(idata, Path(path))
                idata.load()
    except MemoryError:
        raise
    except Exception:  # a damaged file fails in whichever layer meets the damage
        raise InputError(f"{path} is not a netCDF result, or is damaged") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which needs a newer bihrl")
    migrate(idata)
    return idata


def require_storable_text(dataset: xr.Dataset) -> None:
    """Refuse a label that netCDF cannot hold."""
    for variable in dataset.variables.values():
        if variable.dtype.kind in "OU":
            texts = {item for item in variable.to_numpy().flat if isinstance(item, str)}
            if bad := min(filter(_UNSTORABLE.search, texts), default=None):
                shown = shortened(ascii(str(bad)))
                raise InputError(f"a result cannot hold the text {shown}, which has a NUL or half a character")


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    require_storable_text(dataset)
    dataset = dataset.copy()
    for name, labels in list(dataset.indexes.items()):
        if name in dataset.dims and labels.dtype == object:
            dataset = dataset.drop_vars(dataset.xindexes.get_all_coords(name))
            dataset = dataset.assign_coords({name: [str(label) for label in labels]})
    for name, variable in list(dataset.data_vars.items()):
        if variable.dtype == object and not all(isinstance(item, str) for item in variable.to_numpy().flat):
            dataset[name] = _as_numbers(variable)
    for array in dataset.data_vars.variables.values():
        if array.dtype.kind in "biuf":
            array.encoding = dict(distinct_columns.COMPRESSED) if array.size > _MOST_UNCOMPRESSED else {}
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
