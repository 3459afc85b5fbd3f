"""Vectors over features, options or goals, however a user gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bihrl.model.io.labels import Labels, unknown
from bihrl.model.support.arrays import Floats, as_floats
from bihrl.model.support.errors import InputError

type Weights = ArrayLike | Mapping[Any, float] | None


def require_last_axis(shape: tuple[int, ...], argument: str, axis: str, length: int) -> None:
    """Check that the last axis runs over all features or all options."""
    if shape[-1:] != (length,):
        raise InputError(
            f"{argument} must have one entry per {axis} ({length}) on its last axis, not the shape {shape}"
        )


def as_weights(given: Weights, argument: str, axis: str, labels: Labels, default: float) -> Floats:
    """Check a vector [..., label], given as numbers, by label, or as the names that are 1."""
    if given is None:
        return np.full(len(labels), default)
    if isinstance(given, pd.Series | pd.DataFrame | xr.DataArray):
        given = _in_order(xr.DataArray(given), argument, axis, labels)
    if isinstance(given, list | tuple) and all(isinstance(label, str) for label in given):
        given = dict.fromkeys(given, 1.0)
    if isinstance(given, Mapping):
        for label in given:
            if label not in labels:
                raise InputError(f"{argument}: {unknown(axis, label, labels)}")
        given = _side_by_side([given.get(label, 0.0) for label in labels], argument)
    weights = as_floats(given, argument)
    require_last_axis(weights.shape, argument, axis, len(labels))
    if len(bad := np.argwhere(~np.isfinite(weights))):
        raise InputError(f"{argument} for {axis} {labels[bad[0, -1]]!r} is {weights[tuple(bad[0])]}; it must be finite")
    return weights


def _side_by_side(entries: Sequence[Any], argument: str) -> Floats:
    """Join an entry for each label, which may have leading axes of its own, along the last axis."""
    arrays = [as_floats(entry, argument) for entry in entries]
    try:
        return np.stack(np.broadcast_arrays(*arrays), axis=-1) if arrays else np.zeros(0)
    except ValueError:
        shapes = sorted({array.shape for array in arrays})
        raise InputError(f"the entries of {argument} have the shapes {shapes}, which do not broadcast") from None


def _in_order(given: xr.DataArray, argument: str, axis: str, labels: Labels) -> xr.DataArray:
    """Align a labelled array by its labels. The index 0, 1, … counts as no labels, unless those are the world's."""
    given = given.transpose(..., axis) if axis in given.dims else given
    if not given.ndim or (index := given.indexes.get(given.dims[-1])) is None:
        return given
    place = {str(label): at for at, label in enumerate(index)}
    if len(place) == len(index) and place.keys() == set(map(str, labels)):
        return given[..., [place[str(label)] for label in labels]]
    if index.equals(pd.RangeIndex(len(index))):
        return given
    raise InputError(f"{argument} is labelled, so its labels must be exactly the {axis}s; for a few, pass a dict")
