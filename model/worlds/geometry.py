"""The shapes of links, and the coordinate system that they are in."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from bihrl.model.io.cells import as_cell, is_missing, shortened
from bihrl.model.support.arrays import Bools, Floats, Ints, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Layout, Parts
from bihrl.model.worlds.sources.network import Edge

type Lines = NDArray[np.object_]  # of shapely.LineString

GEOMETRY = "geometry"
LONGITUDE_AND_LATITUDE = "EPSG:4326"
PLANE = "plane"  # the `crs` of a map whose x and y are in one unit, and that lies nowhere on Earth

_SAME_COURSE = 0.05  # of a link's length: how far another may stray from it, and still be the same road


def as_crs(given: Any) -> str | None:
    """Return a coordinate system as text that pyproj reads, or None if `given` names none."""
    text = str(given)
    if text.casefold() == PLANE:
        return PLANE
    if outdated := re.search(r"init\W+(epsg:\d+)", text, re.IGNORECASE):  # as early versions of OSMnx wrote it
        text = outdated[1]
    system = _system_of(text)
    return None if system is None else system.to_string()


def is_in_degrees(layout: Layout) -> bool:
    """Whether x and y are known to be longitude and latitude."""
    return layout.crs not in (None, PLANE) and _system_of(str(layout.crs)).is_geographic


def in_longitude_and_latitude(lines: Lines, crs: str | None) -> Lines:
    """Project lines as GeoJSON wants them. Those that lie nowhere on Earth stay as they are."""
    if crs in (None, PLANE):
        return lines
    import pyproj

    projection = pyproj.Transformer.from_crs(crs, LONGITUDE_AND_LATITUDE, always_xy=True)
    return shapely.transform(lines, lambda points: np.column_stack(projection.transform(*points.T)))


def _system_of(text: str) -> Any:
    import pyproj  # which opens its database, and few worlds need it

    try:
        return pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        return None


def with_geometry(layout: Layout, edges: Sequence[Edge]) -> Layout:
    """Add the lines that the pairs' edges have, as Shapely's objects or as well-known text."""
    cells = [edge.attributes.get(GEOMETRY) for edge in edges]
    given = [
        at
        for at, cell in enumerate(cells)
        if cell is not None and (isinstance(cell, shapely.Geometry) or not is_missing(as_cell(cell)))
    ]
    if not given:
        return layout
    lines = np.full(len(edges), None, object)
    for at in given:
        cell = cells[at]
        lines[at] = cell if isinstance(cell, shapely.Geometry) else shapely.from_wkt(str(cell), on_invalid="ignore")
    is_in_parts = shapely.get_type_id(lines) == shapely.GeometryType.MULTILINESTRING  # as QGIS saves any line
    lines[is_in_parts] = shapely.line_merge(lines[is_in_parts], directed=True)
    is_line = shapely.get_type_id(lines) == shapely.GeometryType.LINESTRING
    if bad := [at for at in given if not is_line[at]]:
        tail, head, *_ = edges[bad[0]]
        found = shortened(repr(str(cells[bad[0]])), 60)
        fault = f"the geometry of the edge from {tail!r} to {head!r} is {found}, which is no LINESTRING"
        return layout._replace(geometry_fault=f"{fault}; mend it, or remove the attribute")
    lines[shapely.is_empty(lines)] = None
    lines = shapely.force_2d(lines)
    return layout._replace(geometry=_reversed_where(np.array([edge.is_reversed for edge in edges]), lines))


def fitted_to_places(parts: Parts) -> Layout:
    """Turn each line to run from its tail's place to its head's. Lines that lie elsewhere become a fault."""
    layout = parts.layout
    if layout.geometry is None:
        return layout
    lines = layout.geometry
    tail, head = shapely.points(_ends_of_links(parts)).T
    first, last = shapely.get_point(lines, 0), shapely.get_point(lines, -1)
    gap = shapely.distance(first, tail) + shapely.distance(last, head)
    gap_if_reversed = shapely.distance(last, tail) + shapely.distance(first, head)
    is_astray = np.minimum(gap, gap_if_reversed) > shapely.length(lines)
    if is_astray.sum() > shapely.is_geometry(lines).sum() / 2:
        fault = "the links' geometry does not meet the nodes' places; give both in one coordinate system"
        return layout._replace(geometry=None, geometry_fault=fault)
    return layout._replace(geometry=_reversed_where(gap_if_reversed < gap, lines))


def link_lines(parts: Parts) -> Lines:
    """Return each pair's line in the layout's `crs`: its own geometry, or else straight from place to place."""
    layout = parts.layout
    if layout.geometry_fault:
        raise InputError(layout.geometry_fault)
    if layout.geometry is not None and shapely.is_geometry(layout.geometry).all():
        return layout.geometry
    straight = shapely.linestrings(_ends_of_links(parts))
    return (
        straight
        if layout.geometry is None
        else np.where(shapely.is_geometry(layout.geometry), layout.geometry, straight)
    )


def end_segments(lines: Lines) -> tuple[Floats, Floats]:
    """Return the first and the last segment of each line that has a length, as [line, its start and end, x and y]."""
    points, line = shapely.get_coordinates(shapely.remove_repeated_points(lines), return_index=True)
    bounds = starts_of(np.bincount(line, minlength=len(lines)))[:, None]
    return points[bounds[:-1] + np.array([0, 1])], points[bounds[1:] - np.array([2, 1])]


def retraces(lines: Lines, there: Ints, back: Ints) -> Bools:
    """Whether each line `back` follows its line `there` in reverse. The two sides of a road may be drawn apart."""
    share = np.linspace(0, 1, 9)
    outward = shapely.line_interpolate_point(lines[there, None], share, normalized=True)
    homeward = shapely.line_interpolate_point(lines[back, None], share[::-1], normalized=True)
    gap = shapely.distance(outward, homeward)
    return gap.max(axis=1) <= gap[:, 0] + gap[:, -1] + _SAME_COURSE * shapely.length(lines[there])


def _ends_of_links(parts: Parts) -> Floats:
    """Return [pair, tail and head, x and y]."""
    if parts.layout.coordinates is None:
        raise InputError("a link without geometry runs straight between its nodes, which have no places; give `places`")
    pairs = parts.pairs
    if pairs.transitions.nnz != len(pairs.state):
        raise InputError("an action with several outcomes follows no one line")
    return parts.layout.coordinates[np.column_stack([pairs.state, pairs.transitions.indices])]


def _reversed_where(is_reversed: Bools, lines: Lines) -> Lines:
    return np.where(is_reversed, shapely.reverse(lines), lines)
