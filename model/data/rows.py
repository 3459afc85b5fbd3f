"""A table's columns by their roles, and which of its rows belong to one trajectory."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from bihrl.model.io.cells import as_number, is_missing, value_of
from bihrl.model.io.header import folded
from bihrl.model.io.labels import first_spellings, unknown
from bihrl.model.io.table import Table
from bihrl.model.support.errors import InputError

type Columns = Mapping[str, str | Sequence[str]]
type Cells = dict[str, Sequence[Any]]  # by column

ROLES = ("trajectory", "state", "action", "next_state", "path", "actions", "links", "subject", "task", "goal")
FIELDS = ("subject", "task", "goal")  # the roles that describe a whole trajectory


class Rows:
    """A table whose rows are grouped into trajectories, before any is left out.

    Attributes
    ----------
    table : Table
    by_role, others : dict
        The columns that have a role, by role, and the rest by name.
    by_path : bool
        Whether each row is a whole trajectory.
    by_links : bool
        Whether its path lists links, and not states.
    spans : list of range
        The runs of rows that have the same trajectory, subject and task.
    """

    def __init__(self, table: Table, columns: Columns) -> None:
        self.table = table
        self._headings = _headings_by_role(table, columns)
        self.by_links = "links" in self._headings
        if self.by_links:
            self._headings["path"] = self._headings.pop("links")
        self.by_path = "state" not in self._headings
        used = {table.name_of(names[0]) for names in self._headings.values() if len(names) == 1}
        self.others: Cells = {name: cells for name, cells in table.columns.items() if name not in used}
        self.by_role: Cells = {role: self._joined(role) for role, names in self._headings.items() if names}
        for role in ("actions" if self.by_path else "action", "goal"):
            if role not in self._headings:
                table._replace(columns=self.others).refuse_near_miss(role)
        if self.by_path:
            self.spans = [range(row, row + 1) for row in range(len(table.row_names))]
            return
        ids = self.by_role["trajectory"] = _spelt_alike(self.by_role["trajectory"])
        for role in self.by_role.keys() & {"subject", "task"}:
            self.by_role[role] = self._filled_down(role, _runs(ids))
        self.spans = _runs(zip(ids, self.cells("subject"), self.cells("task"), strict=True))

    def cells(self, role: str) -> Sequence[Any]:
        """Return the column of a role, which is blank if the table has none."""
        return self.by_role.get(role) or [None] * len(self.table.row_names)

    def has_state(self, row: int) -> bool:
        """Whether a row is part of a trajectory, and not some other event of a log."""
        return self.by_role["path" if self.by_path else "state"][row] is not None

    def is_closed(self, span: range) -> bool:
        """Whether a trajectory's last row only says where its last step led."""
        if len(span) == 1 or self.by_role["trajectory"][span[-1]] is None:
            return False
        before, last = self.by_role["state"][span[-2] : span.stop]
        onwards = [self.by_role[role][span[-1]] for role in ("action", "next_state") if role in self.by_role]
        return not is_missing(before) and not is_missing(last) and last != before and all(map(is_missing, onwards))

    def filled(self, column: str) -> Sequence[Any]:
        """Return a column in which a trajectory's blank rows say what its row above does, or else its first value."""
        cells = list(self.table.require(column))
        roles = [role for role, names in self._headings.items() if list(map(folded, names)) == [folded(column)]]
        if self.by_path or (roles and roles[0] != "goal"):
            return self.by_role[roles[0]] if roles else cells
        for span in self.spans:
            value = next((cells[row] for row in span if not is_missing(cells[row])), None)
            if value is not None and self.by_role["trajectory"][span.start] is not None:
                for row in span:
                    if not is_missing(cells[row]):
                        value = cells[row]
                    elif self.has_state(row):
                        cells[row] = value
        return cells

    def refuse_written_once(self, column: str, cells: Sequence[Any]) -> None:
        """Refuse a column that is filled only where it changes, as merged cells are saved: a blank may mean ditto."""
        firsts = [span.start for span in self.spans if self.has_state(span.start)]
        values = [None if is_missing(cells[row]) else cells[row] for row in firsts]
        if len(set(values) - {None}) < 2 or values[0] is None:
            return
        if all(value is None or after is None for value, after in pairwise(values)):
            raise InputError(
                f"{self.table.place(firsts[values.index(None)])}: {column!r} is blank, and seems to be written only "
                "where it changes; fill it in for every trajectory"
            )

    def is_nameless(self, row: int, columns: Iterable[str]) -> bool:
        """Whether a row has a state, but neither a trajectory nor anything in these columns."""
        if self.by_path or self.by_role["trajectory"][row] is not None or not self.has_state(row):
            return False
        return all(self.table.require(column)[row] is None for column in columns)

    def nameless(self, row: int) -> InputError:
        """Return the error for a row without a trajectory."""
        return InputError(f"{self.table.place(row)}: the trajectory is missing; every row needs its trajectory's name")

    def _joined(self, role: str) -> Sequence[Any]:
        columns = [self.table.require(name) for name in self._headings[role]]
        if len(columns) == 1:
            return columns[0]
        if role in ("trajectory", "subject"):
            columns = list(map(_spelt_alike, columns))
        return [None if None in cells else "/".join(map(str, cells)) for cells in zip(*columns, strict=True)]

    def _filled_down(self, role: str, spans: Sequence[range]) -> list[Any]:
        """Let a trajectory's first row speak for its later ones that are blank, or NA."""
        cells = _spelt_alike(self.by_role[role])
        spans = [span for span in spans if self.by_role["trajectory"][span.start] is not None]
        labels = {cells[span.start] for span in spans} - {None}  # NA may be somebody's name
        for span in spans:
            for before, row in pairwise(span):
                if cells[row] is None or (is_missing(cells[row]) and cells[row] not in labels):
                    cells[row] = cells[before]
                elif is_missing(cells[before]) != is_missing(cells[row]) or cells[before] is None:
                    blank, other = (before, "the next row") if is_missing(cells[before]) else (row, "the row above")
                    raise InputError(
                        f"{self.table.place(blank)}: the {role} is {cells[blank] or 'blank'}, "
                        f"but {other} of the trajectory has one; fill it in"
                    )
        return cells


def _spelt_alike(cells: Sequence[Any]) -> list[Any]:
    return list(map(first_spellings(cells).__getitem__, cells))


def _runs(keys: Iterable[Hashable]) -> list[range]:
    spans = [range(0)]
    for _, run in groupby(keys):
        spans.append(range(spans[-1].stop, spans[-1].stop + len(list(run))))
    return spans[1:]


def distinct_values(cells: Iterable[Any]) -> list[Any]:
    """Return the distinct values in one trajectory's cells, as each is first spelt, without the blanks."""
    first: dict[Hashable, Any] = {}
    for cell in dict.fromkeys(cells):
        if not is_missing(cell):
            first.setdefault(number if (number := as_number(cell)) % 1 > 0 else value_of(cell), cell)
    return list(first.values())


def headings_of(columns: Columns) -> dict[str, list[str]]:
    """Return the user's columns for each role that they map."""
    for role in columns:
        if role not in ROLES:
            raise InputError(f"columns: {unknown('role', role, ROLES)}")
    return {role: [given] if isinstance(given, str) else list(given) for role, given in columns.items()}


def _headings_by_role(table: Table, columns: Columns) -> dict[str, list[str]]:
    """Give each role the user's columns, or else the column of its own name."""
    names = headings_of(columns)
    claimed = {
        folded(name)
        for role, headings in names.items()
        for name in headings
        if folded(name) not in FIELDS or (role != "trajectory" and len(headings) == 1)  # a task can also name a trial
    }
    names = {role: [role] for role in ROLES if table.name_of(role) and role not in claimed} | names
    if names.get("links") and ("links" in columns or not names.keys() & {"path", "state"}):
        steps = ("state", "action", "next_state", "path", "actions")
        if clash := [role for role in steps if columns.get(role)]:
            raise InputError(f"columns: {clash[0]!r} does not apply to trips that are lists of links")
        return {role: headings for role, headings in names.items() if role not in steps}
    names.pop("links", None)
    by_path = bool(names.get("path")) and ("path" in columns or not names.get("state"))
    for role in ("state", "action", "next_state") if by_path else ("path", "actions"):
        if names.pop(role, None) and role in columns:
            layout = "each trajectory: map 'path' and 'actions'" if by_path else "each step: map 'state' and 'action'"
            raise InputError(f"columns: {role!r} does not apply to a table with a row for {layout}")
    return names if by_path else names | {role: names.get(role) or [role] for role in ("trajectory", "state")}


def require_same_roles(tables: Sequence[Rows]) -> None:
    """Refuse files that disagree on their columns: one without `goal` would pass for having no goals."""
    present = [{role.replace("actions", "action") for role in rows.by_role} for rows in tables]
    expected = set().union(*present) & {"action", *FIELDS}
    for rows, roles in zip(tables, present, strict=True):
        if lacking := sorted(expected - roles):
            raise InputError(
                f"{rows.table.header_place}: the column {lacking[0]!r} is missing, though other files have it"
            )
