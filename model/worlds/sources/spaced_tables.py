"""Tables whose values are separated by white space: those of TNTP and SNAP."""

import re
from pathlib import Path
from typing import Any

from bihrl.model.io.cells import as_number, shortened
from bihrl.model.io.table import Table, as_table
from bihrl.model.io.text_files import read_text
from bihrl.model.support.errors import InputError

type Lines = list[tuple[int, str]]  # each with its number


def read_tntp_links(path: Path) -> tuple[Table, float]:
    """Read a network from Transportation Networks for Research: its links, and its first node that is no zone."""
    metadata, end_of_metadata, links = read_text(path).partition("<END OF METADATA>")
    comment, lines = _lines_below_comments(links, "~", first_line=metadata.count("\n") + 1)
    if not end_of_metadata or not comment:
        raise InputError(f"{path} is no TNTP network, in which <END OF METADATA> and then a header after ~ come first")
    declared = {key: as_number(value) for key, value in re.findall(r"<([A-Z ]+)>(.*)", metadata)}
    if (n_links := declared.get("NUMBER OF LINKS", len(lines))) != len(lines):
        raise InputError(f"{path} declares {n_links:.0f} links, but lists {len(lines)}")
    return _numbered_links(path, _tntp_header(comment), lines), declared.get("FIRST THRU NODE", 1)


def read_tntp_nodes(path: Path) -> Table:
    """Read the file of a TNTP network's nodes, whose first line is its header."""
    comment, lines = _lines_below_comments(read_text(path), "~", first_line=1)
    if lines and not lines[0][1].split()[0].isdecimal():
        (_, comment), *lines = lines
    return _table_of(path, _tntp_header(comment) or ["node", "x", "y"], lines)


def read_snap(path: Path, text: str) -> Table:
    """Read an edge list of the Stanford Network Analysis Project. Its last comment may name the columns."""
    comment, lines = _lines_below_comments(text, "#", first_line=1)
    header = comment.split()
    if len(header) != max(len(lines[0][1].split()) if lines else 0, 2):
        header = ["source", "target"]
    return _numbered_links(path, header, lines)


def _tntp_header(line: str) -> list[str]:
    line = line.replace(";", " ").strip()
    return [name.strip() for name in line.split("\t" if "\t" in line else None) if name.strip()]


def _lines_below_comments(text: str, mark: str, first_line: int) -> tuple[str, Lines]:
    """Return the last comment above the rows, and the rows."""
    comment = ""
    lines: Lines = []
    for number, line in enumerate(text.split("\n"), start=first_line):
        content = line.replace(";", " ").strip()
        if content and not content.startswith(mark):
            lines.append((number, line))
        elif content.strip(mark) and not lines:
            comment = content.lstrip(mark).strip()
    return comment, lines


def _numbered_links(path: Path, header: list[str], lines: Lines) -> Table:
    for number, line in lines:
        if not re.match(r"\s*\d+\s+\d+(\s|;|$)", line):
            found = shortened(repr(" ".join(line.split())))
            raise InputError(f"{path}, line {number}: a link starts with the numbers of its two nodes, not {found}")
    return _table_of(path, header, lines)


def _table_of(path: Path, header: list[str], lines: Lines) -> Table:
    """Split the rows. Only tabs can mark an empty cell; any other gap would shift the values after it."""
    records: list[tuple[int, list[Any]]] = [(number, list(line.replace(";", " ").split())) for number, line in lines]
    n_unnamed = min((len(cells) for _, cells in records), default=0) - len(header)
    header = [*header, *(f"column{len(header) + n + 1}" for n in range(n_unnamed))]
    for (number, cells), (_, line) in zip(records, lines, strict=True):
        if len(cells) == len(header):
            continue
        between_tabs = re.sub(r"\t? *; *$", "", line.lstrip()).split("\t")
        if len(cells) > len(header) or len(between_tabs) != len(header):
            raise InputError(f"{path}, line {number}: there are {len(cells)} values, but {len(header)} columns")
        cells[:] = [cell.strip() or None for cell in between_tabs]
    return as_table(str(path), header, f"{path}, line", records)
