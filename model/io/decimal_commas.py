"""Numbers as much of the world's spreadsheets save them: 0,5 and 1.234,5 between semicolons or tabs."""

import re
from collections.abc import Collection

from bihrl.model.io.cells import is_missing
from bihrl.model.io.header import folded
from bihrl.model.io.table import Table
from bihrl.model.support.errors import InputError

_GROUP_MARK = r"[.\s']"
_NUMBER = re.compile(rf"[-+−]?(\d+|[1-9]\d{{0,2}}({_GROUP_MARK}\d{{3}})+)(,\d+)?([eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_POINT = re.compile(r"[-+−]?\d+\.\d+")


def with_decimal_points(table: Table, separator: str | None, labels: Collection[str]) -> Table:
    """Rewrite the columns of numbers, if the file shows that its commas are decimal. `labels` are left alone."""
    distinct = {
        name: {cell for cell in set(cells) if not is_missing(cell)}
        for name, cells in table.columns.items()
        if folded(name) not in labels
    }
    numeric = {name: cells for name, cells in distinct.items() if all(map(_NUMBER.fullmatch, cells))}
    with_comma = [cell for cells in numeric.values() for cell in cells if "," in cell]
    if all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
        has_points = any(_WITH_POINT.fullmatch(cell) for cells in distinct.values() for cell in cells)
        if not with_comma or separator != ";" or has_points:
            return table  # 1,234 stays text, and is refused where a number is needed
    columns = dict(table.columns)
    for name, cells in numeric.items():
        grouped = sorted(cell for cell in cells if "." in cell)
        if grouped and all(map(_MAY_BE_THOUSANDS.fullmatch, grouped)):
            raise InputError(
                f"{table.place(columns[name].index(grouped[0]))}: {name} is {grouped[0]!r}, in a file with decimal "
                "commas, so its point may mark thousands or decimals; save the numbers without thousands separators"
            )
        rewritten = {cell: re.sub(_GROUP_MARK, "", cell).replace(",", ".") for cell in cells}
        columns[name] = [rewritten.get(cell, cell) for cell in columns[name]]
    return table._replace(columns=columns)
