"""Where a table's header is: below any titles, and perhaps again where files were joined."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from bihrl.model.io.cells import as_number
from bihrl.model.support.errors import InputError

type Record = tuple[Any, Sequence[Any]]  # a row's name, such as its line, and its cells

MOST_TITLE_ROWS = 30
# bihrl's own names for columns of labels
LABEL_COLUMNS = frozenset(
    "trajectory state action next_state path actions links subject task goal start option "  # noqa: SIM905
    "source target from to node previous next".split()
)


def folded(column: str) -> str:
    """Return a column's name as it is matched: in any letter case, and with spaces for underscores."""
    return re.sub(r"\s+", "_", unicodedata.normalize("NFC", column).strip().casefold())


def count_known(cells: Sequence[str | None], known: Collection[str]) -> int:
    """Count the known names of columns in a row."""
    return len({folded(cell) for cell in cells if cell}.intersection(known))


def header_among(rows: Sequence[Sequence[str | None]], known: Collection[str]) -> int:
    """Return the header's place among a table's first rows. It is the first, unless a later one is plainly it."""
    header = 0
    widths = [sum(map(bool, cells)) for cells in rows]
    for at, cells in enumerate(rows[1:], start=1):
        if any(math.isfinite(as_number(cell)) for cell in cells):
            continue
        n_known, to_beat = count_known(cells, known), count_known(rows[header], known)
        above = max(widths[:at])
        names_more = n_known > to_beat and (widths[at] > above or n_known >= min(2, widths[at]))
        if names_more or (above == 1 < widths[at] and not to_beat):
            header = at
    return header


def under_first_header(header: Sequence[str], records: Sequence[Record], row_prefix: str) -> Iterator[Record]:
    """Leave out any later header, and put the rows below it in the first one's order."""
    names = list(map(folded, header))
    spellings = {spell(name) for name in header if name for spell in (str, str.lower, str.upper, str.title)}
    order = None
    for name, cells in records:
        if not spellings.isdisjoint(cells) and all(cell is None or isinstance(cell, str) for cell in cells):
            restated = [folded(cell or "") for cell in cells]
            if sorted(filter(None, restated)) == sorted(filter(None, names)):
                order = [restated.index(column) if column else None for column in names]
                width = len(restated)
                continue
            if _is_another_header(restated, names):
                raise InputError(
                    f"{row_prefix} {name!r}: this is another header, with other columns than the first; "
                    "save each table as a file of its own"
                )
        if order is None:
            yield name, cells
        else:
            yield name, [*(None if at is None or at >= len(cells) else cells[at] for at in order), *cells[width:]]


def _is_another_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    filled = set(filter(None, cells))
    n_shared = len(filled.intersection(names))
    return n_shared >= 2 and 2 * n_shared >= len(filled) and not any(math.isfinite(as_number(cell)) for cell in filled)
