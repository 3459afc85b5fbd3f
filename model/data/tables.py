"""From users' tables to runs of cells: which files, which columns, which rows, and which belong together."""

import glob
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bihrl.model.io.cells import as_list, as_number, shortened
from bihrl.model.io.labels import check_spellings, unknown
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath, unzipped
from bihrl.model.support.errors import InputError

type Source = FilePath | pd.DataFrame | Iterable[FilePath]
type Columns = Mapping[str, str | Sequence[str]]
type Cells = dict[str, Sequence[Any]]  # by column

ROLES = ("trajectory", "state", "action", "next_state", "path", "actions", "subject", "task", "goal")
FILE = "file"  # a column that every file has, unless it has its own: the file's name
DROPPED, FITTED, HELD_OUT = range(3)  # what becomes of a row

_SUBJECT_COLUMN = re.compile(r"(participant|subj|player)([ _.-]?id)?|subject[ _.-]?id|pid", re.IGNORECASE)


class Run(NamedTuple):
    """One trajectory's cells, before they are looked up in a world."""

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

    @property
    def file(self) -> Any:
        """Its cell in the column `FILE`, which a DataFrame need not have."""
        name = self.table.name_of(FILE)
        return None if name is None else self.table.columns[name][self.rows[0]]

    def place(self, position: int = 0) -> str:
        """Name where a state was read. What follows the last row's state is on that row too."""
        return self.table.place(self.rows[min(position, len(self.rows) - 1)])


def files_of(source: FilePath | Iterable[FilePath], relative_to: Path = Path()) -> list[Path]:
    """Return the files of a path, a glob or a list of them, each glob's in order of name."""
    files = []
    for given in [source] if isinstance(source, str) or not isinstance(source, Iterable) else source:
        path = Path(given).expanduser()
        pattern = relative_to / path
        names = [str(path)] if pattern.is_file() else glob.glob(str(path), root_dir=relative_to, recursive=True)  # noqa: PTH207
        matches = [relative_to / name for name in sorted(names)]
        found = [match for match in matches if match.is_file()]
        if not found:
            advice = f"; for the files in that folder, use {path / '*.csv'}" if pattern.is_dir() else ""
            raise InputError(f"there is no file {pattern}{advice}")
        files += found
    if not files:
        raise InputError("the list of files is empty")
    return list({file.resolve(): file for file in files}.values())


def tables_of(source: Source) -> list[Table]:
    """Read every table, and give each file's its name as a column."""
    if isinstance(source, pd.DataFrame):
        return [read_table(source)]
    files = files_of(source)
    stems_differ = len({unzipped(file).stem for file in files}) == len(files)
    tables = []
    for file in files:
        table = read_table(file)
        if table.name_of(FILE) is None:
            name = unzipped(file).stem if stems_differ else file.as_posix()
            text = name.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
            table.columns[FILE] = [text] * len(table.row_names)
        tables.append(table)
    return tables


def kept_rows(tables: Sequence[Table], where: Mapping[str, Any], hold_out: Mapping[str, Any]) -> list[list[int]]:
    """Say of each table's rows whether they are `DROPPED`, `FITTED` or `HELD_OUT`."""
    kept = _rows_meeting(tables, where, "where")
    if not hold_out:
        return [[FITTED if keep else DROPPED for keep in flags] for flags in kept]
    fates = [
        [DROPPED if not keep else HELD_OUT if hold else FITTED for keep, hold in zip(flags, held, strict=True)]
        for flags, held in zip(kept, _rows_meeting(tables, hold_out, "hold_out"), strict=True)
    ]
    if not any(HELD_OUT in some for some in fates):
        raise InputError("hold_out: `where` has already removed all these rows; let it keep them")
    if not any(FITTED in some for some in fates):
        raise InputError("hold_out: every row is held out, so none is left to fit")
    return fates


def _rows_meeting(tables: Sequence[Table], conditions: Mapping[str, Any], argument: str) -> list[list[bool]]:
    """Mark the rows in which each of these columns has its value, or one of its values."""
    kept = [[True] * len(table.row_names) for table in tables]
    for column, given in conditions.items():
        by_table = [table.require(column) for table in tables]
        present = dict.fromkeys(cell for cells in by_table for cell in cells)
        allowed = set()
        for value in given if isinstance(given, list | set | range) else [given]:
            matching = {cell for cell in present if _matches(cell, value)}
            if not matching:
                raise InputError(f"{argument}: in the column {column!r}, {unknown('value', value, present)}")
            allowed |= matching
        kept = [
            [keep and cell in allowed for keep, cell in zip(flags, cells, strict=True)]
            for flags, cells in zip(kept, by_table, strict=True)
        ]
    if not any(map(any, kept)):
        raise InputError(f"{argument}: no row meets all the conditions")
    return kept


def _matches(cell: Any, value: Any) -> bool:
    return str(cell) == value if isinstance(value, str) else cell == value or as_number(cell) == value


def runs_of(table: Table, kept: Sequence[int], columns: Columns, path_separator: str | None) -> Iterator[Run]:
    """Split a table into trajectories. It has a row for each state or decision, or a column of whole paths."""
    by_role, others = _assign_roles(table, columns)
    if "path" in by_role:
        return _runs_by_path(table, kept, by_role, others, path_separator)
    return _runs_by_step(table, kept, by_role, others)


def _runs_by_path(
    table: Table, kept: Sequence[int], by_role: Cells, others: Cells, separator: str | None
) -> Iterator[Run]:
    absent = [None] * len(kept)
    subject, task, goal, actions = (by_role.get(role, absent) for role in ("subject", "task", "goal", "actions"))
    ids = by_role.get("trajectory", table.row_names)
    for row in (row for row, keep in enumerate(kept) if keep):
        states = _split(by_role["path"][row], separator, table.place(row)) or [None]
        taken = _split(actions[row], separator, table.place(row))
        if taken == ["NA"] and len(states) != 2:  # how R writes an empty cell
            taken = []
        if taken and len(states) - len(taken) not in (0, 1):
            raise InputError(
                f"{table.place(row)}: {len(states)} states need {len(states) - 1} or {len(states)} actions, "
                f"not {len(taken)}"
            )
        taken += [None] * (len(states) - len(taken))
        extra = {name: cells[row] for name, cells in others.items()}
        steps = states, taken, [None] * len(states)
        names = ids[row], subject[row], task[row], goal[row]
        yield Run(table, [row] * len(states), *steps, *names, extra, kept[row] == HELD_OUT)


def _runs_by_step(table: Table, kept: Sequence[int], by_role: Cells, others: Cells) -> Iterator[Run]:
    check_spellings(dict.fromkeys(compress(by_role["trajectory"], kept)), "trajectory name")
    absent = [None] * len(kept)
    subject, task, goal = (by_role.get(role, absent) for role in ("subject", "task", "goal"))
    subject, task = (_filled_down(table, by_role["trajectory"], cells) for cells in (subject, task))
    keys = list(zip(by_role["trajectory"], subject, task, kept, strict=True))
    subject_columns = list(filter(_SUBJECT_COLUMN.fullmatch, others))
    seen = set()
    for key, group in groupby(range(len(kept)), keys.__getitem__):
        rows = list(group)
        span = slice(rows[0], rows[-1] + 1)
        name, *_, keep = key
        if not keep:
            continue
        if name is None:
            raise InputError(
                f"{table.place(rows[0])}: the trajectory is missing; every row needs its trajectory's name"
            )
        if key in seen:
            raise InputError(
                f"{table.place(rows[0])}: trajectory {name!r} comes back after other rows; keep its rows together, "
                "or name trajectories by several columns"
            )
        seen.add(key)
        goals = {cell for cell in goal[span] if cell is not None}
        if len(goals) > 1:
            raise InputError(f"{table.place(rows[0])}: trajectory {name!r} has more than one goal")
        extra = {
            column: cells[span.start] if len(set(cells[span])) == 1 else tuple(cells[span])
            for column, cells in others.items()
        }
        for column in subject_columns:
            if len(set(others[column][span])) > 1:
                raise InputError(
                    f"{table.place(rows[0])}: the {column.casefold()} changes within trajectory {name!r}; "
                    "map that column to 'subject'"
                )
        steps = by_role["state"][span], by_role.get("action", absent)[span], by_role.get("next_state", absent)[span]
        names = *key[:3], next(iter(goals), None)
        yield Run(table, range(span.start, span.stop), *steps, *names, extra, keep == HELD_OUT)


def require_same_roles(tables: Sequence[Table], columns: Columns) -> None:
    """Refuse files that disagree on their columns: one without `goal` would pass for having no goals."""
    present = [{role.replace("actions", "action") for role in _assign_roles(table, columns)[0]} for table in tables]
    expected = set().union(*present) & {"action", "subject", "task", "goal"}
    for table, roles in zip(tables, present, strict=True):
        if lacking := sorted(expected - roles):
            raise InputError(f"{table.header_place}: the column {lacking[0]!r} is missing, though other files have it")


def _filled_down(table: Table, names: Sequence[Any], cells: Sequence[Any]) -> list[Any]:
    """Let a trajectory's first row speak for its later ones that are blank."""
    filled = list(cells)
    for row in range(1, len(filled)):
        if names[row] == names[row - 1]:
            if filled[row] is None:
                filled[row] = filled[row - 1]
            elif filled[row - 1] is None:
                raise InputError(f"{table.place(row - 1)}: the subject or task is blank, but the next row has one")
    return filled


def _assign_roles(table: Table, columns: Columns) -> tuple[Cells, Cells]:
    """Return the columns by role, and the others by name."""
    for role in columns:
        if role not in ROLES:
            raise InputError(f"columns: {unknown('role', role, ROLES)}")
    names = {role: [given] if isinstance(given, str) else list(given) for role, given in columns.items()}
    claimed = {table.name_of(name) for headings in names.values() for name in headings}
    names = {role: [role] for role in ROLES if table.name_of(role) not in (None, *claimed)} | names
    by_path = "path" in columns or ("path" in names and "state" not in names)
    for role in ("state", "action", "next_state") if by_path else ("path", "actions"):
        if names.pop(role, None) and role in columns:
            layout = "each trajectory: map 'path' and 'actions'" if by_path else "each step: map 'state' and 'action'"
            raise InputError(f"columns: {role!r} does not apply to a table with a row for {layout}")
    if not by_path:
        names = {"trajectory": ["trajectory"], "state": ["state"]} | names
    used = {table.name_of(headings[0]) for headings in names.values() if len(headings) == 1}
    others = table._replace(columns={name: cells for name, cells in table.columns.items() if name not in used})
    by_role = {role: _joined(list(map(table.require, headings))) for role, headings in names.items() if headings}
    for role in ("actions" if by_path else "action", "goal"):
        if role not in names:
            others.refuse_near_miss(role)
    return by_role, others.columns


def _joined(columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
    if len(columns) == 1:
        return columns[0]
    return [None if None in cells else "/".join(map(str, cells)) for cells in zip(*columns, strict=True)]


def _split(cell: Any, separator: str | None, place: str) -> list[Any]:
    """Return the items of a path: a list, or text with a separator."""
    if cell is None:
        return []
    starts_with_tuple_label = separator and isinstance(cell, str) and cell.startswith("(")
    if not starts_with_tuple_label and (items := as_list(cell)) is not None:
        return list(items)
    if separator:
        return [item.strip() or None for item in str(cell).split(separator.strip() or None)]
    found = shortened(repr(str(cell)), 40)
    if str(cell).startswith("["):
        raise InputError(f"{place}: {found} is no list in JSON or Python, which has commas, and quotes around text")
    raise InputError(f"{place}: set path_separator to what stands between the items of {found}")
