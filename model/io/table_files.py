"""The one reader of tables. It reads every row, or names the one that it cannot."""

import io
import json
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from bihrl.model.io.cells import as_cell, shortened
from bihrl.model.io.separated import separated_records
from bihrl.model.io.table import Record, Table, as_table
from bihrl.model.io.text_files import FilePath, ending_of, read_bytes, read_text
from bihrl.model.support.errors import InputError


def read_table(source: FilePath | pd.DataFrame) -> Table:
    """Read a table that has a header and at least one row. Empty rows and an index column are left out."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the table", "the table's row")
    path = Path(source)
    match ending_of(path):
        case ".xlsx" | ".xlsm":
            return _read_excel(path)
        case ".parquet":
            return _read_parquet(path)
        case ".json" | ".jsonl" | ".ndjson":
            try:
                return _read_json(path)
            except RecursionError:
                raise InputError(f"{path}: its JSON is nested too deeply to be a table") from None
        case _:
            return _below_header(path, "line", separated_records(path, _text_of(path)))


def _text_of(path: Path) -> str:
    text = unicodedata.normalize("NFC", read_text(path))
    if not text.strip():
        raise InputError(f"{path} is empty")
    return text


def _from_frame(frame: pd.DataFrame, header_place: str, row_prefix: str) -> Table:
    filled = frame.astype(object).where(frame.notna(), None)
    records = [(index, list(map(as_cell, cells))) for index, *cells in filled.itertuples(name=None)]
    return as_table(header_place, list(map(str, frame.columns)), row_prefix, records)


def _below_header(path: Path, unit: str, records: list[Record]) -> Table:
    if not records:
        raise InputError(f"{path} is empty")
    number, header = records[0]
    return as_table(f"{path}, {unit} {number}", [name or "" for name in header], f"{path}, {unit}", records[1:])


def _read_with_extra(path: Path, kind: str, package: str, read: Callable[..., Any], **arguments: Any) -> Any:
    content = io.BytesIO(read_bytes(path))
    try:
        return read(content, engine=package, **arguments)
    except ImportError:
        raise InputError(f"{path}: reading {kind} needs {package}; install it with `pip install {package}`") from None
    except Exception as error:  # a damaged file fails in whichever layer of the library meets the damage
        raise InputError(f"{path} cannot be read as {kind}: {shortened(str(error))}") from None


def _read_excel(path: Path) -> Table:
    """Read the first sheet. Others may hold notes, but not more of the same table."""
    as_typed = {"header": None, "dtype": str, "na_filter": False}
    workbook = _read_with_extra(path, "Excel", "openpyxl", pd.read_excel, sheet_name=None, **as_typed)
    sheets = {name: records for name, sheet in workbook.items() if (records := _records_in(sheet))}
    if not sheets:
        raise InputError(f"{path} is empty")
    first, *others = sheets
    table = _below_header(path, f"sheet {first!r}, row", sheets[first])
    for other in others:
        _, header = sheets[other][0]
        if shared := [name for name in header if name and table.name_of(name)]:
            raise InputError(
                f"{path}: the sheets {first!r} and {other!r} both have the column {shortened(repr(shared[0]))}, "
                "but only one can be read; save each as a file of its own"
            )
    return table


def _records_in(sheet: pd.DataFrame) -> list[Record]:
    rows = sheet.fillna("#N/A").itertuples(name=None)  # pandas reads a formula's error as NaN
    records = [(index + 1, [as_cell(unicodedata.normalize("NFC", cell)) for cell in cells]) for index, *cells in rows]
    return [(number, cells) for number, cells in records if any(cells)]


def _read_parquet(path: Path) -> Table:
    frame = _read_with_extra(path, "Parquet", "pyarrow", pd.read_parquet)
    indexed_by = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(indexed_by).set_axis(range(1, len(frame) + 1))
    return _from_frame(frame, str(path), f"{path}, row")


def _read_json(path: Path) -> Table:
    """Read an array of objects, or an object on each line."""
    text = _text_of(path)
    if text.lstrip().startswith("["):
        unit = "item"
        objects = dict(enumerate(_parse_json(path, text, 1, "the file must be one JSON array"), start=1))
    else:
        unit = "line"
        rule = "each line must be one JSON object, or the file one array of them"
        lines = enumerate(text.split("\n"), start=1)
        objects = {line: _parse_json(path, content, line, rule) for line, content in lines if content.strip()}
    for number, fields in objects.items():
        if not isinstance(fields, dict):
            raise InputError(f"{path}, {unit} {number}: each {unit} must be one JSON object, in braces")
        if len(objects) == 1 and fields and all(isinstance(value, dict) for value in fields.values()):
            raise InputError(f'{path} is one object of objects, not rows; in pandas, use to_json(orient="records")')
    header = list(dict.fromkeys(key for fields in objects.values() for key in fields))
    records = [(number, [as_cell(fields.get(key)) for key in header]) for number, fields in objects.items()]
    return as_table(str(path), header, f"{path}, {unit}", records)


def _parse_json(path: Path, text: str, first_line: int, rule: str) -> Any:
    try:
        return json.loads(text, parse_constant=lambda name: None if name == "NaN" else float(name))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {first_line + error.lineno - 1}: {rule} ({error.msg})") from None
