"""A large variable whose last axis repeats itself, stored once for each distinct column.

Trajectories that took the same steps have the same log-likelihood in every draw. The file holds the distinct columns in
a group of their own, and the variable itself as an HDF5 virtual data set, which any netCDF reader sees as it was.
"""

import io
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import xarray as xr

from bihrl.model.support.arrays import Ints

GROUP = "distinct_columns"
COMPRESSED = {"zlib": True, "complevel": 1, "shuffle": True}  # its checksum also shows up damage
_LEAST_SAVING = 20_000_000  # bytes; a plain variable is quicker to read


class Repeating(NamedTuple):
    """A variable at `path` in a tree. Its column i is ``distinct[source[i]]``."""

    path: str
    variable: xr.Variable
    distinct: np.ndarray  # [distinct column, ...]
    source: Ints


def take_out(groups: dict[str, xr.Dataset]) -> list[Repeating]:
    """Replace, in place, each variable that repeats enough by its distinct columns."""
    for stale in [group for group in groups if group.split("/")[1] == GROUP]:  # from a file that ArviZ opened
        del groups[stale]
    found: list[Repeating] = []
    for group, dataset in list(groups.items()):
        for name, array in dataset.data_vars.items():
            is_suited = array.dtype == np.float64 and array.ndim > 1 and set(array.dims) <= set(dataset.coords)
            if is_suited and array.nbytes > _LEAST_SAVING and len(array.coords) == array.ndim:
                repeating = _repeating(f"{group.rstrip('/')}/{name}", array.variable)
                if array.nbytes - repeating.distinct.nbytes > _LEAST_SAVING:
                    groups[f"/{GROUP}/{len(found)}"] = _as_dataset(repeating)
                    groups[group] = groups[group].drop_vars([name])
                    found.append(repeating)
    return found


def link(content: io.BytesIO, taken_out: list[Repeating]) -> None:
    """Give a written file those variables again, as views."""
    with h5py.File(content, "r+") as file:
        for number, (path, variable, distinct, source) in enumerate(taken_out):
            columns = h5py.VirtualSource(".", f"/{GROUP}/{number}/distinct", distinct.shape, distinct.dtype)
            layout = h5py.VirtualLayout(variable.shape, variable.dtype)
            for column, place in enumerate(source.tolist()):
                layout[..., column] = columns[place]
            view = file.create_virtual_dataset(path, layout, fillvalue=np.nan)
            view.attrs.update(variable.attrs)
            for axis, dim in zip(view.dims, variable.dims, strict=True):
                axis.attach_scale(view.parent[dim])


def put_back(tree: xr.DataTree, path: Path) -> None:
    """Fill those variables of a file's tree that is not loaded yet, which is far quicker than reading the views."""
    if GROUP not in tree.children:
        return
    with h5py.File(path) as file:
        for node in tree[GROUP].children.values():
            name = node.attrs["path"]
            if name in file and file[name].is_virtual:  # not once another program has saved it, perhaps changed
                columns = np.moveaxis(node["distinct"].to_numpy(), 0, -1)
                tree[name].variable.data = columns.take(node["source"].to_numpy(), axis=-1)
    del tree[GROUP]


def _repeating(path: str, variable: xr.Variable) -> Repeating:
    columns = np.moveaxis(variable.to_numpy(), -1, 0)
    places: dict[bytes, int] = {}
    source = np.array([places.setdefault(column.tobytes(), len(places)) for column in columns])
    return Repeating(path, variable, columns[np.unique(source, return_index=True)[1]], source)


def _as_dataset(repeating: Repeating) -> xr.Dataset:
    *leading, last = repeating.variable.dims
    encoding = COMPRESSED | {"chunksizes": (1, *repeating.distinct.shape[1:])}
    distinct = xr.Variable(["distinct_column", *leading], repeating.distinct, encoding=encoding)
    return xr.Dataset({"distinct": distinct, "source": ([last], repeating.source)}, attrs={"path": repeating.path})
