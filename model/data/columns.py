"""Numbers from the columns that trajectories carry: one for each trajectory, or one for each step."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bihrl.model.data.trajectories import Trajectory, name_of
from bihrl.model.io.cells import as_list, as_number, shortened
from bihrl.model.io.labels import unknown
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.errors import InputError

NUMBER = "number"  # within its subject, unless the data have a column of that name
BACK = "back"  # likewise
MISSING = (None, "NA", "N/A", "NaN", "nan", "NULL", "null", "None")  # unless a world has a label of that name


def numbers_within_subjects(subjects: Sequence[Hashable]) -> list[int]:
    """Count each subject's trajectories from 1. Those with no subject are counted together."""
    seen = Counter[Hashable]()
    numbers = []
    for subject in subjects:
        seen[subject] += 1
        numbers.append(seen[subject])
    return numbers


def by_trajectory(trajectories: Sequence[Trajectory], column: str) -> Floats:
    """Return a column that is constant within each trajectory."""
    cells = _cells(trajectories, column, [NUMBER])
    values = np.array(list(map(as_number, cells)))
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        found = shortened(repr(cells[bad[0]]), 40)
        raise InputError(f"{name_of(trajectories, bad[0])} needs one number for {column!r}, not {found}")
    return values


def by_step(trajectories: Sequence[Trajectory], column: str, is_needed: Bools) -> Floats:
    """Return a column's number at each step, end to end. One that is not needed may be missing, and is then 0."""
    if column == BACK and not _is_carried(trajectories, BACK):
        return np.array([turned for trajectory in trajectories for turned in _turning_back(trajectory)], float)
    values = _step_values(trajectories, column, _cells(trajectories, column, [NUMBER, BACK]))
    _refuse_any(trajectories, np.isnan(values) & is_needed, f"{column!r} is missing")
    return np.nan_to_num(values)


def step_times(trajectories: Sequence[Trajectory], column: str) -> Floats:
    """Return each step's time, or NaN where it is missing."""
    cells = _cells(trajectories, column, [])
    if not any(as_list(cell) is not None for cell in cells) and any(each.n_steps > 1 for each in trajectories):
        raise InputError(f"the column {column!r} has one value for each trajectory; it needs a time for each step")
    times = _step_values(trajectories, column, cells)
    _refuse_any(trajectories, times <= 0, f"the time in {column!r} is not above 0; if it is unknown, leave it blank")
    return times


def cells_by_step(trajectory: Trajectory, column: str) -> Sequence[Any]:
    """Return each step's own item, where a column has one for each step or state, and otherwise the whole cell."""
    cell = trajectory.extra.get(column)
    items = as_list(cell) or ()
    is_by_step = len(items) - trajectory.n_steps - trajectory.steps_cut in (0, 1)
    return items[: trajectory.n_steps] if is_by_step else [cell] * trajectory.n_steps


def _is_carried(trajectories: Sequence[Trajectory], column: str) -> bool:
    return any(column in trajectory.extra for trajectory in trajectories)


def _cells(trajectories: Sequence[Trajectory], column: str, built_in: Sequence[str]) -> list[Any]:
    if _is_carried(trajectories, column):
        return [trajectory.extra.get(column) for trajectory in trajectories]
    if column == NUMBER and NUMBER in built_in:
        stated = [trajectory.number for trajectory in trajectories]
        return numbers_within_subjects([each.subject for each in trajectories]) if None in stated else stated
    name, equals, value = column.partition("=")
    if equals and built_in and _is_carried(trajectories, name):
        cells = [trajectory.extra.get(name) for trajectory in trajectories]
        return [cell if cell is None or isinstance(cell, tuple) else str(cell) == value for cell in cells]
    known = dict.fromkeys(name for trajectory in trajectories for name in trajectory.extra)
    raise InputError(unknown("column", column, [*built_in, *known]))


def _turning_back(trajectory: Trajectory) -> list[bool]:
    states = trajectory.states
    return [0 < t < len(states) - 1 and states[t - 1] == states[t + 1] != states[t] for t in range(trajectory.n_steps)]


def _step_values(trajectories: Sequence[Trajectory], column: str, cells: Sequence[Any]) -> Floats:
    values: list[float] = []
    for number, (trajectory, cell) in enumerate(zip(trajectories, cells, strict=True)):
        try:
            values += map(_as_value, _items(cell, trajectory.n_steps + trajectory.steps_cut)[: trajectory.n_steps])
        except ValueError as error:
            raise InputError(f"{name_of(trajectories, number)}, column {column!r}: {error}") from None
    return np.array(values, np.float64)


def _items(cell: Any, n_steps: int) -> Sequence[Any]:
    """Return a cell's item for each step. The row of the last state, from which no step is taken, is passed over."""
    items = as_list(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    if items is None:
        return [cell] * n_steps
    if len(items) == n_steps + 1 and n_steps and _is_missing(items[0]) and not _is_missing(items[-1]):
        raise InputError(
            "the first state's value is blank and the last one's is not; put each step's value with the state it leaves"
        )
    if len(items) not in (n_steps, n_steps + 1):
        raise InputError(f"there are {len(items):,} values for {n_steps:,} steps")
    return items[:n_steps]


def _is_missing(item: Any) -> bool:
    return item in MISSING or (isinstance(item, float) and math.isnan(item))


def _as_value(item: Any) -> float:
    value = as_number(item)
    if not math.isfinite(value) and not _is_missing(item):
        raise InputError(f"{shortened(repr(item), 40)} is not a number")
    return value


def _refuse_any(trajectories: Sequence[Trajectory], is_bad: Bools, cause: str) -> None:
    if is_bad.any():
        stops = np.cumsum([trajectory.n_steps for trajectory in trajectories])
        number = int(stops.searchsorted(is_bad.argmax(), "right"))
        step = is_bad.argmax() - stops[number] + trajectories[number].n_steps
        raise InputError(f"{name_of(trajectories, number)}, row {step}: {cause}")
