"""The cells of each trajectory that is kept, before they are looked up in a world."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from bihrl.model.data.columns import SUBJECT_COLUMN
from bihrl.model.data.rows import Rows, distinct_values
from bihrl.model.data.selection import Fate
from bihrl.model.data.tables import FILE
from bihrl.model.io.cells import as_list, as_number, is_missing, shortened
from bihrl.model.io.header import folded
from bihrl.model.io.labels import check_spellings, first_spellings
from bihrl.model.io.table import Table
from bihrl.model.support.errors import InputError

_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d\d?|\d{4,})")  # and not 1,234


class Run(NamedTuple):
    """One trajectory's cells."""

    table: Table
    rows: Sequence[int]  # [position], the table's row for each state
    states: Sequence[Any]
    actions: Sequence[Any]  # as many as states
    next_states: Sequence[Any]  # likewise
    id: Hashable
    subject: Hashable
    task: Hashable
    goal: Hashable
    extra: dict[str, Any]
    is_held_out: bool
    by_links: bool = False  # then `states` are links

    @property
    def file(self) -> Any:
        """Its cell in the column `FILE`, which a DataFrame need not have."""
        name = self.table.name_of(FILE)
        return None if name is None else self.table.columns[name][self.rows[0]]

    def place(self, position: int = 0) -> str:
        """Name where a state was read. What follows the last row's state is on that row too."""
        return self.table.place(self.rows[min(position, len(self.rows) - 1)])


def runs_of(tables: Sequence[Rows], fates: Sequence[Sequence[Fate]], path_separator: str | None) -> list[Run]:
    """Return the trajectories of all tables, in which what is the same is spelt alike."""
    runs: list[Run] = []
    by_step: list[Run] = []
    for rows, of_rows in zip(tables, fates, strict=True):
        if "goal" in rows.by_role:
            goals = {span.start: distinct_values(rows.by_role["goal"][span.start : span.stop]) for span in rows.spans}
            rows.refuse_written_once("goal", [next(iter(goals.get(row, ())), None) for row in range(len(of_rows))])
        found = _runs_by_path(rows, of_rows, path_separator) if rows.by_path else list(_runs_by_step(rows, of_rows))
        runs += found
        by_step += [] if rows.by_path else found
    _collapse_constant_columns(by_step)
    return _with_one_spelling(runs)


def _runs_by_path(rows: Rows, fates: Sequence[Fate], separator: str | None) -> list[Run]:
    table = rows.table
    subject, task, goal, actions = map(rows.cells, ("subject", "task", "goal", "actions"))
    ids = rows.by_role.get("trajectory", table.row_names)
    runs = []
    for row in (row for row, fate in enumerate(fates) if fate != Fate.DROPPED):
        states = _split(rows.by_role["path"][row], separator, table.place(row)) or [None]
        taken = [] if actions[row] == "NA" and len(states) != 2 else _split(actions[row], separator, table.place(row))
        if taken and len(states) - len(taken) not in (0, 1):
            raise InputError(
                f"{table.place(row)}: {len(states)} states need {len(states) - 1} or {len(states)} actions, "
                f"not {len(taken)}"
            )
        taken += [None] * (len(states) - len(taken))
        extra = {name: cells[row] for name, cells in rows.others.items()}
        steps = states, taken, [None] * len(states)
        names = ids[row], subject[row], task[row], goal[row]
        runs.append(Run(table, [row] * len(states), *steps, *names, extra, fates[row] == Fate.HELD_OUT, rows.by_links))
    if separator:
        for column in rows.others.keys() - {FILE}:
            _split_numbers(runs, column, separator)
    return runs


def _split(cell: Any, separator: str | None, place: str) -> list[Any]:
    """Return the items of a path: a list, or text with a separator."""
    if cell is None:
        return []
    starts_with_tuple_label = separator and isinstance(cell, str) and cell.startswith("(")
    if not starts_with_tuple_label and (items := as_list(cell)) is not None:
        return list(items)
    if separator:
        return _separated(cell, separator)
    found = shortened(repr(str(cell)), 40)
    if str(cell).startswith("["):
        raise InputError(f"{place}: {found} is no list in JSON or Python, which has commas, and quotes around text")
    raise InputError(f"{place}: set path_separator to what stands between the items of {found}")


def _separated(cell: Any, separator: str) -> list[str | None]:
    return [item.strip() or None for item in str(cell).split(separator.strip() or None)]


def _split_numbers(runs: Sequence[Run], column: str, separator: str) -> None:
    """Make lists of a column that has a number for each step or state, separated as the path is."""
    lists = [(run, _separated(run.extra[column], separator)) for run in runs if isinstance(run.extra[column], str)]
    if any(_DECIMAL_COMMA.fullmatch(item or "") for _, items in lists for item in items):
        lists = [(run, [item and item.replace(",", ".") for item in items]) for run, items in lists]
    fits = [
        len(run.states) + run.by_links - len(items) in (0, 1) and all(map(_is_number, items))
        for run, items in lists
        if items[1:]
    ]
    if 2 * sum(fits) > len(fits):
        for run, items in lists:
            if not is_missing(run.extra[column]):
                run.extra[column] = tuple(items)


def _is_number(item: str | None) -> bool:
    return is_missing(item) or math.isfinite(as_number(item))


def _runs_by_step(rows: Rows, fates: Sequence[Fate]) -> Iterator[Run]:
    table = rows.table
    ids, subject, task, goal = map(rows.cells, ("trajectory", "subject", "task", "goal"))
    by_row = list(map(rows.cells, ("state", "action", "next_state")))
    subject_columns = [name for name in rows.others if SUBJECT_COLUMN.fullmatch(folded(name))]
    seen: dict[Hashable, range] = {}
    for span in rows.spans:
        # The conditions may cut a trajectory, or tell apart two that have the same name.
        for fate, group in groupby(
            (row for row in span if fates[row] != Fate.DROPPED or rows.has_state(row)), fates.__getitem__
        ):
            if fate == Fate.DROPPED:
                continue
            members = list(group)
            first = members[0]
            name = ids[first]
            if name is None:
                raise rows.nameless(first)
            if (key := (name, subject[first], task[first], fate)) in seen:
                cause = (
                    f"`where` or `hold_out` takes rows out of the middle of trajectory {name!r}; "
                    "select by columns that describe whole trajectories"
                    if seen[key] is span
                    else f"trajectory {name!r} comes back after other rows; keep its rows together"
                )
                raise InputError(f"{table.place(first)}: {cause}, or name trajectories by several columns")
            seen[key] = span
            goals = distinct_values(goal[row] for row in members) or [goal[first]]
            if len(goals) > 1:
                raise InputError(f"{table.place(first)}: trajectory {name!r} has more than one goal")
            if goals == [None] and len(whole := distinct_values(goal[span.start : span.stop])) == 1:
                goals = whole
            extra = {column: tuple(cells[row] for row in members) for column, cells in rows.others.items()}
            for column in subject_columns:
                if len(distinct_values(extra[column])) > 1:
                    raise InputError(
                        f"{table.place(first)}: the {column.casefold()} changes within trajectory {name!r}; "
                        "map that column to 'subject'"
                    )
            states, actions, next_states = ([cells[row] for row in members] for cells in by_row)
            names = name, subject[first], task[first], goals[0]
            yield Run(table, members, states, actions, next_states, *names, extra, fate == Fate.HELD_OUT)
    check_spellings(dict.fromkeys(ids[span.start] for span in seen.values()), "trajectory name")


def _collapse_constant_columns(runs: Sequence[Run]) -> None:
    """Give a trajectory one cell where its rows agree. Blanks agree too, in a column that describes no steps."""
    by_column: dict[str, list[tuple[Run, str]]] = {}
    for run in runs:
        for name in run.extra:
            by_column.setdefault(folded(name), []).append((run, name))
    for places in by_column.values():
        is_whole = all(_describes_whole(run.extra[name]) for run, name in places)
        for run, name in places:
            cells = run.extra[name]
            if is_whole or len(set(cells)) == 1:
                run.extra[name] = next(iter(distinct_values(cells)), cells[0])


def _describes_whole(cells: Sequence[Any]) -> bool:
    """Whether a trajectory's rows have one value, written from the first row on, or in the last alone."""
    return len(distinct_values(cells)) < 2 and (not is_missing(cells[0]) or all(map(is_missing, cells[:-1])))


def _with_one_spelling(runs: Sequence[Run]) -> list[Run]:
    """Spell each subject, column and value as it first occurs, so that files and held-out rows agree on them."""
    subjects = first_spellings(run.subject for run in runs)
    if None in subjects and len(subjects) > 1:
        blank = next(run for run in runs if run.subject is None)
        raise InputError(f"{blank.place()}: the subject is blank, though other trajectories have one; fill it in")
    check_spellings(subjects.values(), "subject")
    names: dict[str, str] = {}
    extras = [{names.setdefault(folded(name), name): cell for name, cell in run.extra.items()} for run in runs]
    for name in names.values():
        holders = [extra for extra in extras if name in extra and not isinstance(extra[name], tuple)]
        spelling = first_spellings(extra[name] for extra in holders)
        for extra in holders:
            extra[name] = spelling[extra[name]]
    return [run._replace(subject=subjects[run.subject], extra=extra) for run, extra in zip(runs, extras, strict=True)]
