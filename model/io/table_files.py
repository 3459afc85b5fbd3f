"""The one reader of tables. It reads every row, or names the one that it cannot."""

import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bihrl.model.io.cells import as_cell, shortened, value_of
from bihrl.model.io.decimal_commas import with_decimal_points
from bihrl.model.io.header import (
    LABEL_COLUMNS,
    MOST_TITLE_ROWS,
    Record,
    count_known,
    folded,
    header_among,
    under_first_header,
)
from bihrl.model.io.separated import separated_records
from bihrl.model.io.table import Table, as_table
from bihrl.model.io.text_files import FilePath, ending_of, read_bytes, read_text
from bihrl.model.support.errors import InputError

_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".jrzip")
_OTHER_FORMATS = {
    "a spreadsheet in a format other than .xlsx": (".xls", ".xlsb", ".ods", ".numbers"),
    "a file of MATLAB": (".mat",),
    "a file of R": (".rds", ".rda", ".rdata"),
    "a file of SPSS, Stata or SAS": (".sav", ".dta", ".sas7bdat"),
    "a pickle": (".pkl", ".pickle", ".psydat"),
    "a file of arrays": (".npy", ".npz", ".h5", ".hdf5", ".nc", ".feather"),
}
_RESET_INDEX = ("index", "level_0")  # what pandas' reset_index calls the row numbers
_JSON_OBJECTS = re.compile(r'\s*(\[\s*)?\{\s*"')
_CODE_FENCE = re.compile(r"\A```\w*$|^```\n*\Z", re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")


def read_table(source: FilePath | pd.DataFrame, labels: Iterable[str] = ()) -> Table:
    """Read a table that has a header and at least one row. Titles, empty rows and row numbers are left out.

    `labels` are the columns of labels that the caller will ask for, beyond `LABEL_COLUMNS`. They tell the header from
    titles above it, and their cells stay as they are where other columns' decimal commas become points.
    """
    known = LABEL_COLUMNS.union(map(folded, labels))
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, "the table", "the table's row")
    else:
        table = _read_file(Path(source), known)
    for name in list(table.columns)[:2]:
        if (
            name in _RESET_INDEX
            and name not in known
            and all(type(value_of(cell)) is int for cell in table.columns[name])
        ):
            del table.columns[name]
    return table


def _read_file(path: Path, known: Collection[str]) -> Table:
    ending = ending_of(path)
    if ending in _ARCHIVES:
        raise InputError(f"{path} is an archive ({ending}); unpack it, and name the files that it holds")
    for kind, endings in _OTHER_FORMATS.items():
        if ending in endings:
            raise InputError(f"{path} is {kind} ({ending}), which bihrl does not read; save its table as CSV")
    if ending in (".xlsx", ".xlsm"):
        return _read_excel(path, known)
    if ending == ".parquet":
        return _read_parquet(path)
    text = unicodedata.normalize("NFC", read_text(path)).replace("\ufeff", "")  # each of some joined files may have one
    text = _CODE_FENCE.sub("", text)
    if not text.strip():
        raise InputError(f"{path} is empty")
    if ending in (".json", ".jsonl", ".ndjson") or _JSON_OBJECTS.match(text):
        try:
            return _read_json(path, text)
        except RecursionError:
            raise InputError(f"{path}: its JSON is nested too deeply to be a table") from None
    records, separator = separated_records(path, text, known)
    table = _below_header(path, "line", records)
    return table if separator == "," else with_decimal_points(table, separator, known)


def _from_frame(frame: pd.DataFrame, header_place: str, row_prefix: str) -> Table:
    frame = _with_index_as_columns(frame)
    filled = frame.astype(object).where(frame.notna(), None)
    records = [(index, list(map(as_cell, cells))) for index, *cells in filled.itertuples(name=None)]
    return as_table(header_place, list(map(str, frame.columns)), row_prefix, records)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Make a column of each named level. The index goes on naming the rows only if it is a plain name for each."""
    present = {folded(str(name)) for name in frame.columns}
    levels = [name for name in frame.index.names if name is not None and folded(str(name)) not in present]
    if not levels:
        return frame
    names_rows = frame.index.nlevels == 1 and frame.index.is_unique and folded(str(levels[0])) not in LABEL_COLUMNS
    return frame.reset_index(levels).set_axis(frame.index if names_rows else range(len(frame)))


def _below_header(path: Path, unit: str, records: list[Record]) -> Table:
    if not records:
        raise InputError(f"{path} is empty")
    number, cells = records[0]
    header = [name or "" for name in cells]
    prefix = f"{path}, {unit}"
    return as_table(f"{prefix} {number}", header, prefix, list(under_first_header(header, records[1:], prefix)))


def _read_with_extra(path: Path, kind: str, package: str, read: Callable[..., Any], **arguments: Any) -> Any:
    content = io.BytesIO(read_bytes(path))
    try:
        return read(content, engine=package, **arguments)
    except ImportError:
        raise InputError(f"{path}: reading {kind} needs {package}; install it with `pip install {package}`") from None
    except Exception as error:  # a damaged file fails in whichever layer of the library meets the damage
        raise InputError(f"{path} cannot be read as {kind}: {shortened(str(error))}") from None


def _read_excel(path: Path, known: Collection[str]) -> Table:
    """Read the first sheet with a known column, if any has one. Others may hold notes, but no more of the table."""
    as_typed = {"header": None, "dtype": str, "na_filter": False}
    workbook = _read_with_extra(path, "Excel", "openpyxl", pd.read_excel, sheet_name=None, **as_typed)
    sheets = {name: records for name, sheet in workbook.items() if (records := _records_in(sheet, known))}
    if not sheets:
        raise InputError(f"{path} is empty")
    first, *others = sorted(sheets, key=lambda name: not count_known(sheets[name][0][1], known))
    table = _below_header(path, f"sheet {first!r}, row", sheets[first])
    for other in others:
        _, header = sheets[other][0]
        if shared := [name for name in header if name and table.name_of(name)]:
            raise InputError(
                f"{path}: the sheets {first!r} and {other!r} both have the column {shortened(repr(shared[0]))}, "
                "but only one can be read; save each as a file of its own"
            )
    return with_decimal_points(table, None, known)


def _records_in(sheet: pd.DataFrame, known: Collection[str]) -> list[Record]:
    """Return the header and the rows below it that are not blank."""
    rows = sheet.fillna("#N/A").itertuples(name=None)  # pandas reads a formula's error as NaN
    records: list[Record] = [(index + 1, [as_cell(cell) for cell in cells]) for index, *cells in rows]
    records = [(number, cells) for number, cells in records if any(cells)]
    return records[header_among([cells for _, cells in records[:MOST_TITLE_ROWS]], known) :]


def _read_parquet(path: Path) -> Table:
    frame = _read_with_extra(path, "Parquet", "pyarrow", pd.read_parquet)
    return _from_frame(_with_index_as_columns(frame).set_axis(range(1, len(frame) + 1)), str(path), f"{path}, row")


def _read_json(path: Path, text: str) -> Table:
    """Read objects, or arrays of them, one after another: JATOS appends each person's array to the last."""
    if text.lstrip().startswith("["):
        unit = "item"
        values = _json_values(path, text, "the file must be one JSON array, or several in a row")
        items = [item for _, value in values for item in (value if isinstance(value, list) else [value])]
        objects = list(enumerate(items, start=1))
    else:
        unit = "line"
        objects = list(_json_values(path, text, "each line must be one JSON object, or the file one array of them"))
        if len(dict(objects)) < len(objects):
            unit = "item"
            objects = [(number, fields) for number, (_, fields) in enumerate(objects, start=1)]
    for number, fields in objects:
        if not isinstance(fields, dict):
            raise InputError(f"{path}, {unit} {number}: each {unit} must be one JSON object, in braces")
        if len(objects) == 1 and fields and all(isinstance(value, dict) for value in fields.values()):
            raise InputError(f'{path} is one object of objects, not rows; in pandas, use to_json(orient="records")')
    header = list(dict.fromkeys(key for _, fields in objects for key in fields))
    records = [(number, [as_cell(fields.get(key)) for key in header]) for number, fields in objects]
    return as_table(str(path), header, f"{path}, {unit}", records)


def _json_values(path: Path, text: str, rule: str) -> Iterator[tuple[int, Any]]:
    """Give each value in a text, with the line on which it starts."""
    decoder = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))
    line, start, end = 1, 0, 0
    while following := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, following.start())
        start = following.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: {rule} ({error.msg})") from None
        yield line, value
