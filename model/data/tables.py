"""The files of trajectories, and their tables."""

import glob
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath, natural_order, unzipped
from bihrl.model.support.errors import InputError

type Source = FilePath | pd.DataFrame | Iterable[FilePath]

FILE = "file"  # a column that every file has, unless it has its own: the file's name


def files_of(source: FilePath | Iterable[FilePath], relative_to: Path = Path()) -> list[Path]:
    """Return the files of a path, a glob or a list of them, each glob's by name, with day2 before day10."""
    files = []
    for given in [source] if isinstance(source, str) or not isinstance(source, Iterable) else source:
        path = Path(given).expanduser()
        pattern = relative_to / path
        names = [str(path)] if pattern.is_file() else glob.glob(str(path), root_dir=relative_to, recursive=True)  # noqa: PTH207
        matches = [relative_to / name for name in sorted(names, key=lambda name: (natural_order(name), name))]
        found = [match for match in matches if match.is_file()]
        if not found:
            advice = f"; for the files in that folder, use {path / '*.csv'}" if pattern.is_dir() else ""
            raise InputError(f"there is no file {pattern}{advice}")
        files += found
    if not files:
        raise InputError("the list of files is empty")
    return list({file.resolve(): file for file in files}.values())


def tables_of(source: Source, labels: Collection[str]) -> list[Table]:
    """Read every table, and give each file's its name as a column."""
    if isinstance(source, pd.DataFrame):
        return [read_table(source, labels)]
    files = files_of(source)
    stems_differ = len({unzipped(file).stem for file in files}) == len(files)
    tables = []
    for file in files:
        table = read_table(file, labels)
        if table.name_of(FILE) is None:
            name = unzipped(file).stem if stems_differ else file.as_posix()
            text = name.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
            table.columns[FILE] = [text] * len(table.row_names)
        tables.append(table)
    return tables
