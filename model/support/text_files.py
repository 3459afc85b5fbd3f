"""Text files, and the tables in them: CSV, TSV and JSON Lines."""

import csv
import difflib
import io
import json
import math
import os
import re
import unicodedata
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bihrl.model.support.arrays import Floats
from bihrl.model.support.limits import MAX_FILE_BYTES, require_within

type FilePath = str | os.PathLike[str]

_SEPARATORS = ",;\t"
_INDEX_COLUMN = re.compile(r"(unnamed: \d+)?")  # how pandas and R head their row numbers


class Table(NamedTuple):
    """Cells by column. An empty cell is None, and a file's other cells are text unless it is JSON."""

    header_place: str
    columns: dict[str, Sequence[Any]]  # by the header's own spelling
    row_prefix: str
    row_names: Sequence[Hashable]

    def place(self, row: int) -> str:
        """Name a row as the user can find it."""
        return f"{self.row_prefix} {self.row_names[row]!r}"

    def name_of(self, column: str) -> str | None:
        """Return the header's spelling of a column, in any letter case and with spaces for underscores."""
        return next((name for name in self.columns if _folded(name) == _folded(column)), None)

    def require(self, column: str) -> Sequence[Any]:
        """Return a column that must be there."""
        if (name := self.name_of(column)) is None:
            found = ", ".join(map(repr, self.columns))
            raise ValueError(
                f"{self.header_place}: the header must come first and have a column {column!r}, but has {found}"
            )
        return self.columns[name]

    def refuse_near_miss(self, column: str) -> None:
        """Refuse what looks like a misspelling of an optional column, which would pass for its absence."""
        by_folded = {_folded(name): name for name in self.columns}
        if column not in by_folded and (near := difflib.get_close_matches(column, by_folded, n=1, cutoff=0.85)):
            raise ValueError(
                f"{self.header_place}: rename the column {by_folded[near[0]]!r} to {column!r}, or remove it"
            )

    def labels(self, column: str) -> Sequence[Hashable]:
        """Return a column with no empty cell."""
        cells = self.require(column)
        if None in cells:
            raise ValueError(f"{self.place(cells.index(None))}: the {column} is missing")
        return cells

    def numbers(self, column: str) -> Floats:
        """Return a column of finite numbers."""
        cells = self.labels(column)
        numbers = np.array([as_number(cell) for cell in cells])
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            advice = "; write it with a decimal point and no comma" if "," in str(cells[bad[0]]) else ""
            raise ValueError(f"{self.place(bad[0])}: {column} is {cells[bad[0]]!r}, which is no finite number{advice}")
        return numbers


def _folded(column: str) -> str:
    return unicodedata.normalize("NFC", column).strip().casefold().replace(" ", "_")


def as_number(cell: Any) -> float:
    """Read a number or a truth value; anything else is NaN."""
    try:
        return float({"true": 1, "false": 0}.get(str(cell).casefold(), cell))
    except (TypeError, ValueError, OverflowError):
        return math.nan


def read_text(path: Path) -> str:
    """Read UTF-8, with or without a byte-order mark."""
    require_within(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as plain text in the encoding UTF-8") from None


def read_table(source: FilePath | pd.DataFrame) -> Table:
    """Read a table that has a header and at least one row. Empty rows and an index column are left out."""
    if isinstance(source, pd.DataFrame):
        frame = source.astype(object).where(source.notna(), None)
        records = [(index, list(map(_as_cell, cells))) for index, *cells in frame.itertuples(name=None)]
        return _as_table("the table", list(map(str, frame.columns)), "the table's row", records)
    path = Path(source)
    text = unicodedata.normalize("NFC", read_text(path))
    if not text.strip():
        raise ValueError(f"{path} is empty")
    if path.suffix.casefold() in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(path, text)
    return _read_separated(path, text)


def _as_cell(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(_as_cell, value))
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    if isinstance(value, str):
        return value.strip() or None
    return value.item() if isinstance(value, np.generic) else value


def _read_separated(path: Path, text: str) -> Table:
    header_line = text.lstrip().partition("\n")[0]
    separator = max(_SEPARATORS, key=header_line.count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    records = []
    line = 1
    try:
        for cells in reader:
            cleaned = [cell.strip() or None for cell in cells]
            if any(cleaned):
                records.append((line, cleaned))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; is a quote left open?") from None
    if not records:
        raise ValueError(f"{path} is empty")
    line, header = records[0]
    return _as_table(f"{path}, line {line}", [name or "" for name in header], f"{path}, line", records[1:])


def _read_json_lines(path: Path, text: str) -> Table:
    objects = []
    for line, content in enumerate(text.split("\n"), start=1):
        if content.strip():
            try:
                objects.append((line, json.loads(content)))
            except json.JSONDecodeError as error:
                raise ValueError(f"{path}, line {line}: each line must be one JSON object ({error.msg})") from None
            if not isinstance(objects[-1][1], dict):
                raise ValueError(f"{path}, line {line}: each line must be one JSON object, in braces")
    header = list(dict.fromkeys(key for _, fields in objects for key in fields))
    records = [(line, [_as_cell(fields.get(key)) for key in header]) for line, fields in objects]
    return _as_table(str(path), header, f"{path}, line", records)


def _as_table(header_place: str, header: list[str], row_prefix: str, records: Sequence[tuple[Any, list[Any]]]) -> Table:
    named = {at: name.strip() for at, name in enumerate(header) if not _INDEX_COLUMN.fullmatch(name.strip().casefold())}
    folded = list(map(_folded, named.values()))
    if repeated := [name for name in folded if folded.count(name) > 1]:
        raise ValueError(f"{header_place}: the column {repeated[0]!r} occurs twice")
    row_names = []
    rows = []
    for name, cells in records:
        if any(cells[len(header) :]):
            raise ValueError(
                f"{row_prefix} {name!r}: there are {len(cells)} values, but the header names {len(header)}; "
                "put no title above it, quote any value that holds the separator, and use a decimal point"
            )
        if cells.count(None) < len(cells):
            row_names.append(name)
            rows.append(cells + [None] * (len(header) - len(cells)) if len(cells) < len(header) else cells)
    if not rows:
        raise ValueError(f"{header_place}: there is a header, but no row")
    columns: dict[str, Sequence[Any]] = {name: [cells[at] for cells in rows] for at, name in named.items()}
    return Table(header_place, columns, row_prefix, row_names)
