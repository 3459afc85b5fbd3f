"""Text whose values are separated by commas, semicolons or tabs, and the stray quotes that would garble its rows."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from bihrl.model.io.header import MOST_TITLE_ROWS, Record, count_known, header_among
from bihrl.model.runtime.limits import MAX_FILE_BYTES
from bihrl.model.support.errors import InputError

_SEPARATORS = ",;\t"
_DECLARED_SEPARATOR = re.compile(r'"?sep=([,;\t|:])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)  # a first line for Excel
_QUOTED_WORDS = re.compile(r'\s*"[^"\n]*"( "[^"\n]*")+\n')  # a header by R's write.table


def separated_records(path: Path, text: str, known: Collection[str]) -> tuple[list[Record], str]:
    """Return the header and each later record that is not blank, with the line on which it starts; and the separator.

    `known` has names that the header may have, folded.
    """
    separators = " " if _QUOTED_WORDS.match(text) else _SEPARATORS
    if declared := _DECLARED_SEPARATOR.match(text):
        separators = declared[1]
        text = text[declared.end() :]
    # The module's limit on a cell is for the whole process, and a long path passes its default.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    # The blank line that is added ends up in a cell only if a quote is still open. The module's strict mode would
    # say so too, but it also refuses a space after a closing quote.
    lines = io.StringIO(f"{text}\n\n").readlines()
    separator, n_above = _find_header(lines, separators, known)
    lines[:n_above] = ["\n"] * n_above
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    well_quoted = _well_quoted(separator)
    records: list[Record] = []
    n_columns = 0
    line = 1
    for cells in reader:
        if not n_columns and any(map(str.strip, cells)):
            n_columns = len(cells)
        if reader.line_num > line and _hides_rows(cells, lines[line - 1 : reader.line_num], separator, n_columns):
            raise _stray_quote(path, line)
        if '"' in lines[line - 1] and reader.line_num < len(lines):
            raw = "".join(lines[line - 1 : reader.line_num])
            is_split = len(cells) > n_columns and raw.count('"') % 2 == 1  # as "5", wide" would be, after the 5
            if is_split or not well_quoted.fullmatch(raw):
                cells = _with_inner_quotes(path, line, raw, separator, n_columns)
        # The garbage collector loses interest in a tuple of text, but would visit a million lists again and again.
        records.append((line, tuple([cell.strip() or None for cell in cells])))
        line = reader.line_num + 1
    last_line, last_cells = records[-1]
    if last_cells:
        raise _stray_quote(path, last_line)
    records = [(line, cells) for line, cells in records if any(cells)]
    if _has_row_names(records, lines, separator):
        records[0] = records[0][0], (None, *records[0][1])
    return records, separator


def _find_header(lines: list[str], separators: str, known: Collection[str]) -> tuple[str, int]:
    """Return the separator under which the header has most known names, or else most cells; and the lines above it."""
    filled = list(islice((at for at, line in enumerate(lines) if line.strip(f'{_SEPARATORS} "\n')), MOST_TITLE_ROWS))
    if not filled:
        return separators[0], 0
    readings = []
    for separator in separators:
        rows = [next(csv.reader([lines[at]], delimiter=separator, skipinitialspace=True)) for at in filled]
        header = header_among([[cell.strip() for cell in cells] for cells in rows], known)
        readings.append((count_known(rows[header], known), len(rows[header]), separator, filled[header]))
    *_, separator, n_above = max(readings, key=lambda reading: reading[:2])
    return separator, n_above


def _well_quoted(separator: str) -> re.Pattern[str]:
    """Match a record in which each cell that opens with a quote ends with the quote that closes it."""
    cell = rf' *+(?:"(?:[^"]++|"")*+"[^\S{separator}]*+|[^"{separator}][^{separator}]*+|)'
    return re.compile(rf"{cell}(?:[{separator}]{cell})*+\n?")


def _with_inner_quotes(path: Path, line: int, raw: str, separator: str, n_columns: int) -> list[str]:
    """Read a record whose writer, as PsychoPy does, quoted a cell and left the quotes within it single."""
    cell = rf'(?:[^"{separator}]++|"[^"]*+")*+'
    cells = re.findall(rf"({cell})[{separator}]", raw.rstrip("\n") + separator)
    if raw.count('"') % 2 or raw.count("\n") > 1 or len(cells) != n_columns:
        raise InputError(
            f'{path}, line {line}: a quoted cell has a quote (") inside, so its end cannot be told; '
            'double that quote (""), or remove it'
        )
    return [re.sub(r'^"(.*)"$', r"\1", cell.strip()).replace('""', '"') for cell in cells]


def _has_row_names(records: list[Record], lines: list[str], separator: str) -> bool:
    """Whether each row starts with a number that the header has no name for, as R's write.table saves it."""
    if len(records) < 2 or any(len(cells) != len(records[0][1]) + 1 for _, cells in records[1:]):
        return False
    names = [cells[0] or "" for _, cells in records[1:]]
    if not any(cells[-1] for _, cells in records[1:]):  # the rows merely end with a separator
        return False
    if all(lines[line - 1].startswith('"') for line, _ in records):
        return all(map(str.isdecimal, names)) and len(set(names)) == len(names)
    # Between commas, the cell too many could come from a decimal comma.
    return separator != "," and names == [str(number + 1) for number in range(len(names))]


def _hides_rows(cells: list[str], lines: list[str], separator: str, n_columns: int) -> bool:
    """Tell rows between stray quotes from a note with line breaks: several of their lines are as wide as a row."""
    if len(cells) != n_columns:
        return True
    # The record's other quotes may be stray as well, or be meant, and then the separators between them do not count.
    without_quoted_values = separator.join(cell if "\n" in cell else "" for cell in cells).split("\n")
    return any(
        sum(line.count(separator) + 1 == n_columns for line in reading) > 1
        for reading in (lines, without_quoted_values)
    )


def _stray_quote(path: Path, line: int) -> InputError:
    return InputError(
        f'{path}, line {line}: a quote (") is left open, so what follows would be read as one cell; '
        "close it on that line, or remove it"
    )
