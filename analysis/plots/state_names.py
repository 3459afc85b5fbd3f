"""A network's states named on its map, as far as there is room."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bihrl.analysis.plots.style import INK, LITERAL
from bihrl.model.io.cells import shortened
from bihrl.model.support.arrays import Bools, Floats

_SIZE = 7  # points, like all lengths here
_LETTER_WIDTH = 0.65 * _SIZE
_MOST_LETTERS = 20
_MOST_STATES = 150  # in a larger network the names would hide the links
_MARGIN = 0.2  # the share of a panel that its axes leave around the states


def name_states(
    panel: Axes, world: xr.Dataset, inches: tuple[float, float], clearance: float, first: Bools | bool = False
) -> None:
    """Write each name `clearance` from its state, in the widest gap between its links.

    The states marked `first` have first claim on the room, and then the busiest. `inches` is about the panel's size,
    which is not settled until the figure is drawn.
    """
    if world.is_grid or world.sizes["state"] > _MOST_STATES:  # a grid's axes name its cells
        return
    places = np.column_stack([world["x"], world["y"]])
    points = places / (np.ptp(places, axis=0) / (72 * (1 - _MARGIN) * np.array(inches))).max(initial=1e-300)
    tail, head = world["tail"].to_numpy(), world["head"].to_numpy()
    visits = np.bincount(head, world["times_taken"], len(places)) + world["starts"].to_numpy()
    centres = list(points)  # of the boxes that are taken, which begin as the states' own marks
    half_sizes = [np.full(2, clearance / 2)] * len(points)
    for state in np.lexsort([-visits, ~np.broadcast_to(first, len(visits))]):
        name = shortened(str(world["state"].data[state]), _MOST_LETTERS)
        half_size = np.array([_LETTER_WIDTH * len(name), _SIZE]) / 2
        direction = _widest_gap(points[np.union1d(head[tail == state], tail[head == state])] - points[state])
        offset = direction * clearance + half_size * direction / abs(direction).max()
        centre = points[state] + offset
        if (abs(np.array(centres) - centre) < np.array(half_sizes) + half_size).all(axis=1).any():
            continue
        centres.append(centre)
        half_sizes.append(half_size)
        where: dict[str, Any] = {"xytext": tuple(offset), "textcoords": "offset points", "ha": "center", "va": "center"}
        panel.annotate(name, tuple(places[state]), size=_SIZE, color=INK, zorder=7, **where, **LITERAL)


def _widest_gap(towards_neighbours: Floats) -> Floats:
    """Return the unit vector that is furthest from every link."""
    x, y = towards_neighbours[towards_neighbours.any(axis=1)].T
    angles = np.sort(np.arctan2(y, x)) if len(x) else np.array([-np.pi / 2])
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
    angle = (angles + gaps / 2)[gaps.round(1).argmax()]  # rounded, so that a lattice's names all lie on one side
    return np.array([np.cos(angle), np.sin(angle)])
