"""Which trajectories `where` keeps, and which of those `hold_out` sets aside."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import Any

from bihrl.model.data.rows import Rows
from bihrl.model.io.labels import Values, unknown
from bihrl.model.support.errors import InputError


class Fate(Enum):
    """What becomes of a row."""

    DROPPED = auto()
    FITTED = auto()
    HELD_OUT = auto()


def fates_of(tables: Sequence[Rows], where: Mapping[str, Any], hold_out: Mapping[str, Any]) -> list[list[Fate]]:
    """Say what becomes of each table's rows."""
    kept = _rows_meeting(tables, where, "where")
    if not hold_out:
        return [[Fate.FITTED if keep else Fate.DROPPED for keep in flags] for flags in kept]
    fates = [
        [Fate.DROPPED if not keep else Fate.HELD_OUT if hold else Fate.FITTED for keep, hold in zip(*both, strict=True)]
        for both in zip(kept, _rows_meeting(tables, hold_out, "hold_out"), strict=True)
    ]
    if not any(Fate.HELD_OUT in some for some in fates):
        raise InputError("hold_out: `where` has already removed all these rows; let it keep them")
    if not any(Fate.FITTED in some for some in fates):
        raise InputError("hold_out: every row is held out, so none is left to fit")
    return fates


def _rows_meeting(tables: Sequence[Rows], conditions: Mapping[str, Any], argument: str) -> list[list[bool]]:
    """Mark the rows in which each of these columns has its value, or one of its values."""
    kept = [[True] * len(rows.table.row_names) for rows in tables]
    for column, given in conditions.items():
        by_table = [rows.filled(column) for rows in tables]
        present = Values(cell for cells in by_table for cell in cells)
        allowed = set()
        for value in given if isinstance(given, Iterable) and not isinstance(given, str | tuple) else [given]:
            try:
                if not (meant := present.saying(value)):
                    raise InputError(unknown("value", value, present.cells))
            except InputError as error:
                raise InputError(f"{argument}: in the column {column!r}, {error}") from None
            allowed |= meant
        for rows, cells in zip(tables, by_table, strict=True):
            if None not in allowed:
                rows.refuse_written_once(column, cells)
        kept = [
            [keep and cell in allowed for keep, cell in zip(flags, cells, strict=True)]
            for flags, cells in zip(kept, by_table, strict=True)
        ]
    if not any(map(any, kept)):
        raise InputError(f"{argument}: no row meets all the conditions")
    for rows, flags in zip(tables, kept, strict=True):
        for span in rows.spans:
            if rows.is_closed(span):  # a row stands for the step that leaves it, and the closing row for none
                flags[span[-1]] = flags[span[-2]]
        for before, row in pairwise(range(len(flags))):
            if conditions and flags[before] and rows.is_nameless(row, conditions):
                raise rows.nameless(row)
    return kept
