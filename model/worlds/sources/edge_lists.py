"""A network from a table with a row for each link."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from bihrl.model.io.cells import is_missing, shortened
from bihrl.model.io.labels import check_spellings, unknown
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath, ending_of, read_text
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.geometry import GEOMETRY
from bihrl.model.worlds.sources.edge_attributes import STEP, as_amount, holds_text, parse_term
from bihrl.model.worlds.sources.network import Link, Network, as_truth, require_agreement
from bihrl.model.worlds.sources.spaced_tables import read_snap, read_tntp_links

_ROLES = ("source", "target", "directed", GEOMETRY)
_USUAL_ENDS = (("source", "target"), ("from", "to"), ("from_node_id", "to_node_id"), ("u", "v"))  # also GMNS, OSMnx
_GEPHI_TYPES = {"directed": True, "undirected": False}
_ONE_WAY_HINTS = ("oneway", "one_way", "dir_flag")
_SNAP_COMMENT = re.compile(r"\s*#(?![,;\t])")  # before a separator, # heads a table's column of row numbers


def read_edge_list(
    source: FilePath | pd.DataFrame,
    directed: bool | None,
    columns: Mapping[str, str],
    names: Iterable[str],
    action: str | None,
    link_id: str | None,
) -> Network:
    """Read the links. The attributes that `names` and `action` ask for are also kept under those spellings."""
    if strays := [role for role in columns if role not in _ROLES]:
        raise InputError(f"columns: {unknown('role', strays[0], _ROLES)}")
    ending = None if isinstance(source, pd.DataFrame) else ending_of(Path(source))
    first_thru_node = 0.0
    if ending == ".tntp":
        table, first_thru_node = read_tntp_links(Path(source))
        usual = tuple(table.columns)[:2]
        require_agreement(directed, is_directed=True)
        directed = True
    elif ending == ".txt" and _SNAP_COMMENT.match(text := read_text(Path(source))):
        table = read_snap(Path(source), text)
        usual = tuple(table.columns)[:2]
    else:
        table = read_table(source, [*chain(*_USUAL_ENDS), *filter(None, [*columns.values(), action, link_id])])
        usual = max(_USUAL_ENDS, key=lambda ends: sum(table.name_of(end) is not None for end in ends))
    ends = _end_columns(table, columns.get("source", usual[0]), columns.get("target", usual[1]))
    tails, heads = map(table.labels, ends)
    nodes: dict[Hashable, Any] = {node: {} for link in zip(tails, heads, strict=True) for node in link}
    check_spellings(nodes, "node")
    is_one_way = _directions(table, list(zip(tails, heads, strict=True)), directed, columns.get("directed"))

    attributes = {name: cells for name, cells in table.columns.items() if name not in (*ends, GEOMETRY)}
    attributes |= _named_attributes(table, names)
    if action is not None:
        attributes[action] = table.labels(action)
    if geometry := columns.get(GEOMETRY, table.name_of(GEOMETRY) or table.name_of("wkt")):
        attributes[GEOMETRY] = table.require(geometry)
    links = [
        Link(tail, head, dict(zip(attributes, cells, strict=True)), not one_way)
        for tail, head, one_way, *cells in zip(tails, heads, is_one_way, *attributes.values(), strict=True)
    ]
    zones = [node for node in nodes if int(str(node)) < first_thru_node] if first_thru_node > 1 else []
    return Network(nodes, links, table.place, zones=zones)


def _end_columns(table: Table, source: str, target: str) -> list[str]:
    for name in (source, target):
        table.require(name, advice="; set `columns` to your names for 'source' and 'target'")
    if table.name_of(source) == table.name_of(target):
        raise InputError(f"columns: the source and the target are both the column {source!r}")
    return [str(table.name_of(name)) for name in (source, target)]


def _directions(
    table: Table, ends: list[tuple[Hashable, Hashable]], directed: bool | None, column: str | None
) -> list[bool]:
    """Return whether each link goes one way: as its own cell says, or else as `directed` does."""
    if column is None:
        column = table.name_of("directed") or _gephi_column(table)
        if column is None and directed is not None:
            _refuse_contrary_hints(table, ends, directed)
    is_one_way = []
    for row, cell in enumerate(table.require(column) if column else [None] * len(ends)):
        stated = directed if is_missing(cell) else _GEPHI_TYPES.get(str(cell).casefold(), as_truth(cell))
        if stated is None and not column:
            raise InputError("an edge list does not say whether its edges go one way; set `directed` to true or false")
        if stated is None:
            fault = "missing; set `directed` for such links" if is_missing(cell) else f"{shortened(repr(cell))}"
            raise InputError(f"{table.place(row)}: {column} must be true or false, but is {fault}")
        is_one_way.append(stated)
    if column and column.casefold() in _ONE_WAY_HINTS:  # OSMnx gives each direction of a two-way street its own row
        listed = set(ends)
        return [one_way or (head, tail) in listed for one_way, (tail, head) in zip(is_one_way, ends, strict=True)]
    return is_one_way


def _gephi_column(table: Table) -> str | None:
    name = table.name_of("type")
    return name if name and all(str(cell).casefold() in _GEPHI_TYPES for cell in table.columns[name]) else None


def _refuse_contrary_hints(table: Table, ends: list[tuple[Hashable, Hashable]], directed: bool) -> None:
    """Refuse a column such as ``oneway`` that says otherwise than `directed`. It may be meant for other traffic."""
    for name in filter(None, map(table.name_of, _ONE_WAY_HINTS)):
        listed = set(ends)
        for row, ((tail, head), cell) in enumerate(zip(ends, table.columns[name], strict=True)):
            if as_truth(cell) is (not directed) and not (directed and (head, tail) in listed):
                raise InputError(
                    f"{table.place(row)}: {name} is {cell!r}, but `directed` makes this link go "
                    f"{'one way' if directed else 'both ways'}; to follow the column, set `columns` to "
                    f'{{ directed = "{name}" }}, and to overlook it, to {{ directed = "" }}'
                )


def _named_attributes(table: Table, names: Iterable[str]) -> dict[str, Sequence[Any]]:
    attributes = {}
    for name in names:
        if name == STEP and table.name_of(STEP) is None:
            continue
        term = parse_term(name, lambda column: table.name_of(column) is not None)
        cells = attributes[term.attribute] = table.require(term.attribute)
        if term.value is None and not holds_text(cells):  # checked here, where a fault still has its line
            filled = table._replace(columns={term.attribute: [0 if is_missing(cell) else cell for cell in cells]})
            filled.numbers(term.attribute, as_amount)
    return attributes
