"""A graph from a table with a row for each edge, or from a file of TNTP or SNAP."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from bihrl.model.io.cells import as_number, shortened
from bihrl.model.io.labels import check_spellings, unknown
from bihrl.model.io.table import Record, Table, as_table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath, ending_of, read_text
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.edge_attributes import STEP, as_amount, holds_text, parse_term

_ENDS = ("source", "target")
_SNAP_COMMENT = re.compile(r"\s*#(?![,;\t])")  # before a separator, # heads a table's column of row numbers


def read_edge_list(
    source: FilePath | pd.DataFrame,
    directed: bool | None,
    columns: Mapping[str, str],
    names: Iterable[str],
    action: str | None,
) -> nx.Graph:
    """Return the graph, with the attributes that `names` and `action` ask for."""
    ending = None if isinstance(source, pd.DataFrame) else ending_of(Path(source))
    if ending == ".tntp":
        table = _read_tntp(Path(source))
        ends = list(table.columns)[:2]
        directed = True
    elif ending == ".txt" and _SNAP_COMMENT.match(text := read_text(Path(source))):
        table = _read_snap(Path(source), text)
        ends = list(table.columns)[:2]
    else:
        table = read_table(source)
        ends = ["from", "to"] if table.name_of("from") and not table.name_of("source") else list(_ENDS)
    tails, heads = _end_nodes(table, dict(zip(_ENDS, ends, strict=True)), columns)
    if directed is None:
        raise InputError("an edge list does not say whether its edges go one way; set `directed` to true or false")
    attributes = _attributes(table, names)
    if action is not None:
        attributes[action] = table.labels(action)

    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    listed = set()
    rows_seen = set()
    for row, (tail, head, *cells) in enumerate(zip(tails, heads, *table.columns.values(), strict=True)):
        # Read as a second road, an edge that is listed twice would double its share of the choices.
        if tuple(cells) in rows_seen or (not directed and head != tail and (head, tail) in listed):
            advice = "list it once" if directed else "list it once, or set `directed` to true"
            raise InputError(f"{table.place(row)}: this repeats the edge between {tail!r} and {head!r}; {advice}")
        listed.add((tail, head))
        rows_seen.add(tuple(cells))
        graph.add_edges_from([(tail, head, {name: column[row] for name, column in attributes.items()})])
    check_spellings(graph, "node")
    return graph


def _end_nodes(table: Table, usual: dict[str, str], columns: Mapping[str, str]) -> list[Sequence[Any]]:
    if strays := [end for end in columns if end not in _ENDS]:
        raise InputError(f"columns: {unknown('role', strays[0], _ENDS)}")
    names = [columns.get(end, usual[end]) for end in _ENDS]
    for name in names:
        table.require(name, advice="; set `columns` to your names for 'source' and 'target'")
    if table.name_of(names[0]) == table.name_of(names[1]):
        raise InputError(f"columns: the source and the target are both the column {names[0]!r}")
    return list(map(table.labels, names))


def _attributes(table: Table, names: Iterable[str]) -> dict[str, Sequence[Any]]:
    attributes = {}
    for name in names:
        if name == STEP and table.name_of(STEP) is None:
            continue
        term = parse_term(name, lambda column: table.name_of(column) is not None)
        cells = attributes[term.attribute] = table.require(term.attribute)
        if term.value is None and not holds_text(cells):
            table.numbers(term.attribute, as_amount)  # checked here, where a fault still has its line
    return attributes


def _read_tntp(path: Path) -> Table:
    """Read the links of a network from Transportation Networks for Research."""
    metadata, end_of_metadata, links = read_text(path).partition("<END OF METADATA>")
    comment, records = _rows_below_comments(links.replace(";", " "), "~", first_line=metadata.count("\n") + 1)
    if not end_of_metadata or not comment:
        raise InputError(f"{path} is no TNTP network, in which <END OF METADATA> and then a header after ~ come first")
    header = [name.strip() for name in comment.split("\t" if "\t" in comment else None) if name.strip()]
    table = _numbered_links(path, header, records)
    declared = {key: as_number(value) for key, value in re.findall(r"<([A-Z ]+)>(.*)", metadata)}
    if (n_links := declared.get("NUMBER OF LINKS", len(records))) != len(records):
        raise InputError(f"{path} declares {n_links:.0f} links, but lists {len(records)}")
    if (first := declared.get("FIRST THRU NODE", 1)) > 1:
        warnings.warn(
            f"{path} lets no route pass through a zone, a node below {first:.0f}, but this world does; "
            "remove the links of the zones where no trip starts or ends",
            stacklevel=5,
        )
    return table


def _read_snap(path: Path, text: str) -> Table:
    """Read an edge list of the Stanford Network Analysis Project. Its last comment may name the columns."""
    comment, records = _rows_below_comments(text, "#", first_line=1)
    n_columns = max(len(records[0][1]) if records else 0, len(_ENDS))
    header = comment.split()
    if len(header) != n_columns:
        header = [*_ENDS, *(f"column{number}" for number in range(3, n_columns + 1))]
    return _numbered_links(path, header, records)


def _rows_below_comments(text: str, mark: str, first_line: int) -> tuple[str, list[Record]]:
    """Return the last comment above the rows, and the rows, whose values are separated by white space."""
    comment = ""
    records: list[Record] = []
    for line, content in enumerate(map(str.strip, text.split("\n")), start=first_line):
        if content and not content.startswith(mark):
            records.append((line, content.split()))
        elif content.strip(mark) and not records:
            comment = content.lstrip(mark).strip()
    return comment, records


def _numbered_links(path: Path, header: list[str], records: list[Record]) -> Table:
    """Check rows in which white space alone separates the values, so that a gap or a word would shift them."""
    for line, cells in records:
        if len(cells) < 2 or not (cells[0].isdecimal() and cells[1].isdecimal()):
            found = shortened(repr(" ".join(cells)))
            raise InputError(f"{path}, line {line}: a link starts with the numbers of its two nodes, not {found}")
        if len(cells) != len(header):
            raise InputError(f"{path}, line {line}: there are {len(cells)} values, but {len(header)} columns")
    return as_table(str(path), header, f"{path}, line", records)
