"""Text whose values are separated by commas, semicolons or tabs, and the stray quotes that would hide its rows."""

import csv
import io
import re
from pathlib import Path

from bihrl.model.io.table import Record
from bihrl.model.runtime.limits import MAX_FILE_BYTES
from bihrl.model.support.errors import InputError

_SEPARATORS = ",;\t"
_DECLARED_SEPARATOR = re.compile(r'"?sep=([,;\t|:])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)  # a first line for Excel


def separated_records(path: Path, text: str) -> list[Record]:
    """Return each record that is not blank, with the line on which it starts."""
    if declared := _DECLARED_SEPARATOR.match(text):
        separator = declared[1]
        text = text[declared.end() :]
    else:
        header_line = text.lstrip().partition("\n")[0]
        separator = max(_SEPARATORS, key=header_line.count)

    # The module's limit on a cell is for the whole process, and a long path passes its default.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    # The blank line that is added ends up in a cell only if a quote is still open. The module's strict mode would
    # say so too, but it also refuses a space after a closing quote.
    lines = io.StringIO(f"{text}\n\n").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records: list[Record] = []
    n_columns = 0
    line = 1
    for cells in reader:
        cleaned = [cell.strip() or None for cell in cells]
        if not n_columns and any(cleaned):
            n_columns = len(cells)
        if reader.line_num > line and _hides_rows(cells, lines[line - 1 : reader.line_num], separator, n_columns):
            raise _stray_quote(path, line)
        records.append((line, cleaned))
        line = reader.line_num + 1
    last_line, last_cells = records[-1]
    if last_cells:
        raise _stray_quote(path, last_line)
    return [(line, cells) for line, cells in records if any(cells)]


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
