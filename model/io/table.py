"""A user's table, whatever it was read from."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bihrl.model.io.cells import as_number, shortened
from bihrl.model.io.header import Record, folded
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

_INDEX_COLUMN = re.compile(r"(unnamed: \d+(\.\d+)*|\.\.\.1)?")  # how pandas and R head their row numbers


class Table(NamedTuple):
    """Cells by column. An empty cell is None, and a file's other cells are text unless it is JSON or Parquet."""

    header_place: str
    columns: dict[str, Sequence[Any]]  # by the header's own spelling
    row_prefix: str
    row_names: Sequence[Hashable]

    def place(self, row: int) -> str:
        """Name a row as the user can find it."""
        return f"{self.row_prefix} {self.row_names[row]!r}"

    def name_of(self, column: str) -> str | None:
        """Return the header's spelling of a column, in any letter case and with spaces for underscores."""
        return next((name for name in self.columns if folded(name) == folded(column)), None)

    def require(self, column: str, advice: str = "") -> Sequence[Any]:
        """Return a column that must be there."""
        if (name := self.name_of(column)) is None:
            found = shortened(", ".join(map(repr, self.columns)), 200)
            raise InputError(f"{self.header_place}: the header must have a column {column!r}, but has {found}{advice}")
        return self.columns[name]

    def refuse_near_miss(self, column: str) -> None:
        """Refuse what looks like a misspelling of an optional column, which would pass for its absence."""
        by_folded = {folded(name): name for name in self.columns}
        alike = [name for name in by_folded if name[:1] == column[0]]  # a reaction is no action
        if column not in by_folded and (near := difflib.get_close_matches(column, alike, n=1, cutoff=0.85)):
            raise InputError(
                f"{self.header_place}: rename the column {by_folded[near[0]]!r} to {column!r}, or remove it"
            )

    def labels(self, column: str) -> Sequence[Hashable]:
        """Return a column with no empty cell."""
        cells = self.require(column)
        if None in cells:
            raise InputError(f"{self.place(cells.index(None))}: the {column} is missing")
        return cells

    def numbers(self, column: str, read: Callable[[Any], float] = as_number) -> Floats:
        """Return a column of finite numbers."""
        cells = self.labels(column)
        numbers = np.array([read(cell) for cell in cells])
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            advice = "; write it with a decimal point and no comma" if "," in str(cells[bad[0]]) else ""
            found = shortened(repr(cells[bad[0]]))
            raise InputError(f"{self.place(bad[0])}: {column} is {found}, which is no finite number{advice}")
        return numbers


def as_table(header_place: str, header: list[str], row_prefix: str, records: Sequence[Record]) -> Table:
    """Turn rows into columns. Empty rows and an index column are left out."""
    named = {at: name.strip() for at, name in enumerate(header) if not _INDEX_COLUMN.fullmatch(name.strip().casefold())}
    if repeated := [name for name, count in Counter(map(folded, named.values())).items() if count > 1]:
        raise InputError(f"{header_place}: the column {shortened(repr(repeated[0]))} occurs twice")
    row_names = []
    rows = []
    for name, cells in records:
        if any(cells[len(header) :]):
            raise InputError(
                f"{row_prefix} {name!r}: there are {len(cells)} values, but the header names {len(header)}; "
                "name every column, and quote any value that holds the separator, such as a decimal comma"
            )
        if cells.count(None) < len(cells):
            row_names.append(name)
            rows.append([*cells, *[None] * (len(header) - len(cells))] if len(cells) < len(header) else cells)
    if not rows:
        raise InputError(f"{header_place}: there is a header, but no row")
    columns: dict[str, Sequence[Any]] = {name: [cells[at] for cells in rows] for at, name in named.items()}
    return Table(header_place, columns, row_prefix, row_names)
