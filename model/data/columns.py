"""What the columns that trajectories carry say of each trajectory or step: groups, covariates and times."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bihrl.model.data.rows import FIELDS
from bihrl.model.data.trajectories import Trajectory, name_of
from bihrl.model.io.cells import as_cell, as_list, as_number, is_missing, shortened, value_of
from bihrl.model.io.header import folded
from bihrl.model.io.labels import (
    Labels,
    Values,
    check_spellings,
    first_spellings,
    refuse_equal_numbers,
    unknown,
)
from bihrl.model.io.text_files import natural_order
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError

NUMBER = "number"  # within its subject, unless the data have a column of that name
BACK = "back"  # likewise
SUBJECT_COLUMN = re.compile(  # other names for it, folded
    r"(participant|subject|subj|sub|player|person|worker|animal)([_.-]?(id|nr|no|number|code))?|(prolific_)?pid|ppt"
)

_BY_CHANCE = 0.01  # durations are taken for a running clock if they would all rise less often than this


def numbers_within_subjects(subjects: Sequence[Hashable]) -> list[int]:
    """Count each subject's trajectories from 1. Those with no subject are counted together."""
    seen = Counter[Hashable]()
    numbers = []
    for subject in subjects:
        seen[subject] += 1
        numbers.append(seen[subject])
    return numbers


def require_subjects(trajectories: Sequence[Trajectory], use: str) -> None:
    """Refuse to take several people for one, where a column seems to name them. `use` says why it matters."""
    if any(trajectory.subject is not None for trajectory in trajectories):
        return
    for name in _extra_names(trajectories):
        if SUBJECT_COLUMN.fullmatch(folded(name)) and len(set(map(value_of, _cells(trajectories, name)))) > 1:
            raise InputError(
                f"{use}, but the trajectories have no subject; "
                f'if the column {name!r} names them, set columns = {{ subject = "{name}" }}'
            )


def groups_by(trajectories: Sequence[Trajectory], column: str) -> tuple[Labels, Ints]:
    """Return a column's distinct values, and each trajectory's place among them [trajectory]."""
    cells = _cells(trajectories, column)
    if folded(column) not in FIELDS or None in cells:  # a state's label may be a tuple, or NA
        for number, cell in enumerate(cells):
            if cell is None or isinstance(cell, tuple) or (is_missing(cell) and not isinstance(cell, str)):
                raise InputError(
                    f"{name_of(trajectories, number)} needs one value of {column!r} for all its rows, "
                    f"not {shortened(repr(cell), 40)}"
                )
        spelling = first_spellings(cells)
        cells = [spelling[cell] for cell in cells]
        # A held-out trajectory's other spelling would be scored as a new group.
        everywhere = first_spellings(_cells([*trajectories, *getattr(trajectories, "held_out", ())], column)).values()
        check_spellings(everywhere, "value")
        refuse_equal_numbers(everywhere, "value")
    place = {cell: at for at, cell in enumerate(dict.fromkeys(cells))}
    return tuple(place), np.array([place[cell] for cell in cells])


def by_trajectory(trajectories: Sequence[Trajectory], column: str, *, must_vary: bool = True) -> Floats:
    """Return a covariate that is constant within each trajectory. Only held-out ones may all have the same."""
    cells = _covariate(trajectories, column, [NUMBER], must_occur=must_vary)
    cells = [cell[0] if isinstance(cell, tuple) and len(set(cell)) == 1 else cell for cell in cells]
    values = np.array(list(map(as_number, cells)))
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        found = shortened(repr(cells[bad[0]]), 40)
        raise InputError(f"{name_of(trajectories, bad[0])} needs one number for {column!r}, not {found}")
    if must_vary:
        require_varying(values, column)
    return values


def require_varying(values: Floats, column: str) -> None:
    """Refuse a constant covariate, whose coefficient would give its prior back or stand in for the intercept."""
    if len(np.unique(values)) == 1:
        raise InputError(f"{column!r} is {values[0]:g} in all that is fitted, so the data cannot show its effect")


def by_step(trajectories: Sequence[Trajectory], column: str, is_needed: Bools) -> Floats:
    """Return a covariate at each step, end to end. One that is not needed may be missing, and is then 0."""
    if folded(column) == BACK and not _is_carried(trajectories, BACK):
        return np.array([turned for trajectory in trajectories for turned in _turning_back(trajectory)], float)
    cells = _covariate(trajectories, column, [NUMBER, BACK], must_occur=True)
    values = _end_to_end(trajectories, _listed_numbers(trajectories, column, cells))
    _refuse_any(trajectories, np.isnan(values) & is_needed, f"{column!r} is missing")
    return np.nan_to_num(values)


def step_times(trajectories: Sequence[Trajectory], column: str, cumulative: bool | None = None) -> Floats:
    """Return each step's duration, or NaN where it is missing. See `lognormal_times` for `cumulative`."""
    cells = _cells(trajectories, column)
    lists = _listed_numbers(trajectories, column, cells)
    if not any(as_list(cell) is not None for cell in cells) and any(each.n_steps > 1 for each in trajectories):
        raise InputError(f"the column {column!r} has one value for each trajectory; it needs a time for each step")
    if cumulative is None and _only_rise(lists):
        raise InputError(
            f"the times in {column!r} only rise within each trajectory, as a running clock's do; "
            "set `cumulative` to true if they are a clock's, or to false if each is one step's duration"
        )
    times = _end_to_end(trajectories, _durations(trajectories, lists) if cumulative else lists)
    fault = "is not after the one before" if cumulative else "is not above 0"
    _refuse_any(trajectories, times <= 0, f"the time in {column!r} {fault}; if it is unknown, leave it blank")
    return times


def cells_by_step(trajectory: Trajectory, column: str) -> Sequence[Any]:
    """Return each step's own item, where a column has one for each step or state, and otherwise the whole cell."""
    cell = trajectory.extra.get(column)
    items = as_list(cell) or ()
    is_by_step = len(items) - trajectory.n_steps - trajectory.steps_cut in (0, 1)
    return items[: trajectory.n_steps] if is_by_step else [cell] * trajectory.n_steps


def _extra_names(trajectories: Sequence[Trajectory]) -> list[str]:
    return list(dict.fromkeys(name for each in trajectories for name in each.extra if isinstance(name, str)))


def _is_carried(trajectories: Sequence[Trajectory], column: str) -> bool:
    return folded(column) in [*FIELDS, *map(folded, _extra_names(trajectories))]


def _cells(trajectories: Sequence[Trajectory], column: str, built_in: Sequence[str] = ()) -> list[Any]:
    """Return each trajectory's cell in a column."""
    known = _extra_names(trajectories)
    names = [column, *(name for name in known if folded(name) == folded(column))]
    if folded(column) in FIELDS:
        cells = [getattr(trajectory, folded(column)) for trajectory in trajectories]
        if len(names) == 1 or any(cell is not None for cell in cells):
            return cells
    if len(names) == 1:
        raise InputError(unknown("column", column, [*built_in, *FIELDS, *known]))
    return [as_cell(next((each.extra[name] for name in names if name in each.extra), None)) for each in trajectories]


def _covariate(
    trajectories: Sequence[Trajectory], column: str, built_in: Sequence[str], *, must_occur: bool
) -> list[Any]:
    """Return the cells of a column, of `NUMBER`, or of the indicator ``column=value``."""
    if _is_carried(trajectories, column):
        return _cells(trajectories, column)
    if folded(column) == NUMBER:
        return _numbers(trajectories)
    name, equals, value = map(str.strip, column.partition("="))
    if not equals:
        return _cells(trajectories, column, built_in)
    cells = _numbers(trajectories) if folded(name) == NUMBER and not _is_carried(trajectories, name) else None
    cells = cells or _cells(trajectories, name, built_in)
    lists = [None if folded(name) in FIELDS else as_list(cell) for cell in cells]
    present = Values(item for cell, items in zip(cells, lists, strict=True) for item in items or [cell])
    meant = present.saying(value)
    if must_occur and not meant:
        raise InputError(f"in the column {name!r} of what is fitted, {unknown('value', value, present.cells)}")
    # Among numbers and truth values NA is a gap, and among words it may be one of them.
    is_numeric = math.isfinite(as_number(value))
    indicator = {
        item: None if item not in meant and (item is None or (is_numeric and is_missing(item))) else item in meant
        for item in present.cells
    }
    return [
        tuple(indicator[item] for item in items) if items else indicator[cell]
        for cell, items in zip(cells, lists, strict=True)
    ]


def _numbers(trajectories: Sequence[Trajectory]) -> list[Any]:
    require_subjects(trajectories, f"{NUMBER!r} counts each subject's trajectories")
    ids: dict[Hashable, list[str]] = {}
    for trajectory in trajectories:
        ids.setdefault(trajectory.subject, []).append(str(trajectory.id))
    for names in ids.values():
        if len(set(names)) >= 10 and names == sorted(names) != sorted(names, key=natural_order):
            raise InputError(
                f"{NUMBER!r} follows the order of the rows, but the trajectories are sorted as text, with 10 before 2; "
                f"put them in the order in which they were made, or give the data a column {NUMBER!r}"
            )
    stated = [trajectory.number for trajectory in trajectories]
    return numbers_within_subjects([each.subject for each in trajectories]) if None in stated else stated


def _only_rise(lists: Sequence[Floats]) -> bool:
    """Whether no time is below the one before, which n durations manage once in n! trajectories."""
    known = [times[~np.isnan(times)] for times in lists]
    log_chance = -sum(math.lgamma(len(np.unique(times)) + 1) for times in known)
    return log_chance < math.log(_BY_CHANCE) and all((np.diff(times) >= 0).all() for times in known)


def _durations(trajectories: Sequence[Trajectory], clocks: Sequence[Floats]) -> list[Floats]:
    """Take differences of a clock that was read at every state, or at the end of every step."""
    known = [times for times in (clock[~np.isnan(clock)] for clock in clocks) if len(times)]
    runs_on = [later[0] > earlier[-1] for earlier, later in pairwise(known)]
    start = math.nan if 2 * sum(runs_on) > len(runs_on) else 0  # unknown, unless the clock starts with each trajectory
    return [
        np.diff(clock)
        if len(clock) > each.n_steps + each.steps_cut and not np.isnan(clock[-1])
        else np.diff(clock, prepend=start)
        for each, clock in zip(trajectories, clocks, strict=True)
    ]


def _turning_back(trajectory: Trajectory) -> list[bool]:
    states = trajectory.states
    return [0 < t < len(states) - 1 and states[t - 1] == states[t + 1] != states[t] for t in range(trajectory.n_steps)]


def _listed_numbers(trajectories: Sequence[Trajectory], column: str, cells: Sequence[Any]) -> list[Floats]:
    """Return each trajectory's numbers, for its steps or for its states."""
    lists = []
    for number, (trajectory, cell) in enumerate(zip(trajectories, cells, strict=True)):
        try:
            items = _items(cell, trajectory.n_steps + trajectory.steps_cut)
            lists.append(np.array(list(map(_as_value, items)), np.float64))
        except InputError as error:
            raise InputError(f"{name_of(trajectories, number)}, column {column!r}: {error}") from None
    return lists


def _end_to_end(trajectories: Sequence[Trajectory], lists: Sequence[Floats]) -> Floats:
    """Pass over the last state, from which no step is taken, and any steps that were cut."""
    return np.concatenate([[], *(values[: each.n_steps] for each, values in zip(trajectories, lists, strict=True))])


def _items(cell: Any, n_steps: int) -> Sequence[Any]:
    items = as_list(cell)
    if items is None:
        return [cell] * n_steps
    if len(items) == n_steps + 1 and n_steps and is_missing(items[0]) and not is_missing(items[-1]):
        raise InputError(
            "the first state's value is blank and the last one's is not; put each step's value with the state it leaves"
        )
    if len(items) not in (n_steps, n_steps + 1):
        raise InputError(f"there are {len(items):,} values for {n_steps:,} steps")
    return items


def _as_value(item: Any) -> float:
    value = as_number(item)
    if not math.isfinite(value) and not is_missing(item):
        raise InputError(f"{shortened(repr(item), 40)} is not a number, nor a list of numbers in JSON or Python")
    return value


def _refuse_any(trajectories: Sequence[Trajectory], is_bad: Bools, cause: str) -> None:
    if is_bad.any():
        stops = np.cumsum([trajectory.n_steps for trajectory in trajectories])
        number = int(stops.searchsorted(is_bad.argmax(), "right"))
        step = is_bad.argmax() - stops[number] + trajectories[number].n_steps
        raise InputError(f"{name_of(trajectories, number)}, row {step}: {cause}")
