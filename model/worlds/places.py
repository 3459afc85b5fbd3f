"""Where the states lie on the map: by a graph's own attributes, or where a user puts them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bihrl.model.io.cells import as_number
from bihrl.model.io.labels import Vocabulary
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath, ending_of
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.geometry import LONGITUDE_AND_LATITUDE, PLANE, as_crs, fitted_to_places, is_in_degrees
from bihrl.model.worlds.parts import Layout, Parts
from bihrl.model.worlds.sources.network import Network, name_among
from bihrl.model.worlds.sources.spaced_tables import read_tntp_nodes

type Places = Mapping[Any, Sequence[float]] | FilePath | pd.DataFrame

_NODE_COLUMNS = ("state", "node", "node_id", "osmid", "id", "name")
_DEGREES = (("lon", "lat"), ("longitude", "latitude"), ("lng", "lat"), ("long", "lat"))
_AXES = (("x", "y"), ("x_coord", "y_coord"), *_DEGREES)


def with_places_of_nodes(parts: Parts, network: Network, crs: str | None) -> Parts:
    """Take places from attributes such as `x` and `y`, from `pos`, or from labels that are pairs of numbers."""
    crs = _stated(crs) or (None if network.crs is None else as_crs(network.crs))
    parts = parts._replace(layout=parts.layout._replace(crs=crs))
    x, y, implied = _axes_among(set[str]().union(*network.nodes.values()))
    points = {
        node: _as_point((data[x], data[y]) if x in data and y in data else data.get("pos", node))
        for node, data in network.nodes.items()
    }
    unplaced = [node for node, point in points.items() if point is None]
    if len(unplaced) == len(points):
        return parts
    if unplaced:
        fault = f"node {unplaced[0]!r} has no place, though {len(points) - len(unplaced):,} others do"
        return parts._replace(layout=parts.layout._replace(places_fault=fault))
    coordinates = np.pad(np.array(list(points.values())), [(0, len(parts.ending_twin)), (0, 0)])
    return parts._replace(layout=_located(parts, coordinates, crs or implied))


def placed_layout(parts: Parts, places: Places, crs: str | None) -> Layout:
    """See `MDP.with_places`."""
    if parts.layout.is_grid:
        raise InputError("a grid's cells have their places already")
    states = Vocabulary("state", parts.states)
    number = {state: at for at, state in enumerate(parts.states)}
    coordinates = np.full((len(parts.states), 2), np.nan)
    rows, implied = _rows_of(places)
    strays = []  # a file of nodes may list some that no link touches
    for source, label, place in rows:
        try:
            state = states.find(label)
        except InputError as error:
            strays.append(f"{source}{error}")
            continue
        if not np.isnan(coordinates[number[state]]).all():
            raise InputError(f"{source}state {state!r} has a place already")
        coordinates[number[state]] = place
    unplaced = np.setdiff1d(np.flatnonzero(np.isnan(coordinates[:, 0])), list(parts.ending_twin.values()))
    if len(unplaced):
        raise InputError(
            "; ".join([*strays[:1], f"state {parts.states[unplaced[0]]!r} has no place; every state needs one"])
        )
    crs = _stated(crs) or implied
    if parts.layout.coordinates is None:
        return _located(parts, coordinates, crs or parts.layout.crs)
    layout = _located(parts, coordinates, crs)
    return layout._replace(geometry_fault=parts.layout.geometry_fault)  # lines that lie elsewhere were the old map's


def _stated(crs: str | None) -> str | None:
    known = None if crs is None else as_crs(crs)
    if crs is not None and known is None:
        raise InputError(
            f"crs: {crs!r} is no coordinate system; give one such as {LONGITUDE_AND_LATITUDE!r}, "
            f"for longitude and latitude, or {PLANE!r}"
        )
    return known


def _located(parts: Parts, coordinates: Floats, crs: str | None) -> Layout:
    """Return the layout with these coordinates [state, 2]. A twin lies where its state does."""
    coordinates[list(parts.ending_twin.values())] = coordinates[list(parts.ending_twin)]
    layout = parts.layout._replace(position=coordinates, coordinates=coordinates, crs=crs, places_fault="")
    if is_in_degrees(layout):
        if len(bad := np.flatnonzero((abs(coordinates) > [360, 90]).any(axis=1))):
            raise InputError(
                f"state {parts.states[bad[0]]!r} lies at {coordinates[bad[0]].tolist()}, which is no longitude and "
                f"latitude; set `crs` to the system that x and y are in, or to {PLANE!r}"
            )
        # A degree of longitude is the shorter, which would bend every angle.
        layout = layout._replace(position=coordinates * [np.cos(np.radians(coordinates[:, 1].mean())), 1])
    return fitted_to_places(parts._replace(layout=layout))


def _axes_among(names: set[str]) -> tuple[str, str, str | None]:
    """Return the names of x and y, and the coordinate system that these names imply."""
    for axes in _AXES:
        x, y = (name_among(names, axis) for axis in axes)
        if x and y:
            return x, y, LONGITUDE_AND_LATITUDE if axes in _DEGREES else None
    return "x", "y", None


def _rows_of(places: Places) -> tuple[list[tuple[str, Hashable, Sequence[float] | None]], str | None]:
    """Return each state's label and place, after the words that say where they were read; and the implied `crs`."""
    if isinstance(places, Mapping):
        if bad := [label for label, place in places.items() if _as_point(place) is None]:
            raise InputError(f"the place of {bad[0]!r} must be two numbers, x and y, not {places[bad[0]]!r}")
        return [("", label, _as_point(place)) for label, place in places.items()], None
    table = _table_of(places)
    x, y, implied = _axes_among(set(table.columns))
    labels = table.labels(next(filter(table.name_of, _NODE_COLUMNS), "state"))
    rows = zip(labels, table.numbers(x), table.numbers(y), strict=True)
    return [(f"{table.place(row)}: ", label, point) for row, (label, *point) in enumerate(rows)], implied


def _table_of(places: FilePath | pd.DataFrame) -> Table:
    if not isinstance(places, pd.DataFrame) and ending_of(Path(places)) == ".tntp":
        return read_tntp_nodes(Path(places))
    return read_table(places, _NODE_COLUMNS)


def _as_point(place: Any) -> list[float] | None:
    point = list(map(as_number, place)) if isinstance(place, tuple | list | np.ndarray) else []
    return point if len(point) == 2 and all(map(math.isfinite, point)) else None
