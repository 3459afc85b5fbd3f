"""Where a user puts the states on the map."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bihrl.model.io.cells import as_number
from bihrl.model.io.labels import Vocabulary
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Layout, Parts

type Places = Mapping[Any, Sequence[float]] | FilePath | pd.DataFrame


def placed_layout(parts: Parts, places: Places) -> Layout:
    """See `MDP.with_places`."""
    if parts.layout.is_grid:
        raise InputError("a grid's cells have their places already")
    states = Vocabulary("state", parts.states)
    number = {state: at for at, state in enumerate(parts.states)}
    position = np.full((len(parts.states), 2), np.nan)
    for source, label, place in _rows_of(places):
        try:
            state = states.find(label)
        except ValueError as error:
            raise InputError(f"{source}{error}") from None
        if not np.isnan(position[number[state]]).all():
            raise InputError(f"{source}state {state!r} has a place already")
        position[number[state]] = place
    for state, twin in parts.ending_twin.items():
        position[twin] = position[state]
    if len(unplaced := np.flatnonzero(np.isnan(position[:, 0]))):
        raise InputError(f"state {parts.states[unplaced[0]]!r} has no place; every state needs one")
    return parts.layout._replace(position=position)


def _rows_of(places: Places) -> list[tuple[str, Hashable, Sequence[float]]]:
    """Return each state's label and place, after the words that say where they were read."""
    if isinstance(places, Mapping):
        return [("", label, _as_point(label, place)) for label, place in places.items()]
    table = read_table(places)
    rows = zip(table.labels("state"), table.numbers("x"), table.numbers("y"), strict=True)
    return [(f"{table.place(row)}: ", label, (x, y)) for row, (label, x, y) in enumerate(rows)]


def _as_point(label: Hashable, place: Any) -> list[float]:
    point = list(map(as_number, place)) if isinstance(place, tuple | list | np.ndarray) else []
    if len(point) != 2 or not all(map(math.isfinite, point)):
        raise InputError(f"the place of {label!r} must be two numbers, x and y, not {place!r}")
    return point
