"""A graph's attributes as numbers on its edges: amounts, indicators of text values, and the constant."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse

from bihrl.model.io.cells import as_cell, as_list, as_number, looks_numeric, shortened
from bihrl.model.io.labels import check_spellings, unknown
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

type Edge = tuple[Hashable, Hashable, Mapping[str, Any]]

STEP = "step"  # 1 on every edge, unless the graph has an attribute of that name
_HOLDERS = ("edge", "node")


class Term(NamedTuple):
    """A name in `features` or `reward`, taken apart: ``edge.highway=primary`` has all three parts."""

    holders: tuple[str, ...]
    attribute: str
    value: str | None


def parse_term(name: str, is_attribute: Callable[[str], bool]) -> Term:
    """Take a name apart. An attribute whose own name holds ``=`` stays whole."""
    prefix, _, rest = name.partition(".")
    holders, name = ((prefix,), rest) if prefix in _HOLDERS and rest else (_HOLDERS, name)
    if "=" not in name or is_attribute(name):
        return Term(holders, name, None)
    attribute, _, value = name.partition("=")
    return Term(holders, attribute.strip(), value.strip())


def as_amount(cell: Any) -> float:
    """Read a number, or the mean of a list of them, which OSMnx writes where it has merged several ways."""
    items = as_list(cell)
    return sum(map(as_number, items)) / len(items) if items else as_number(cell)


def holds_text(cells: Sequence[Any]) -> bool:
    """Tell words from numbers. Words among numbers are faults, such as NA, and make no indicators."""
    if any(map(looks_numeric, cells)):
        return False
    values = {value for cell in cells for value in _values_in(cell)} - {"inf", "-inf"}
    return bool(values) and not any(map(looks_numeric, values))


def edge_features(graph: nx.Graph, edges: list[Edge], names: Iterable[str]) -> tuple[tuple[str, ...], sparse.csr_array]:
    """Return the features' names, with one for each value of a text attribute, and their table [edge, feature]."""
    feature_names: list[str] = []
    blocks = [sparse.csr_array((len(edges), 0))]
    for name in names:
        term, cells = _look_up(graph, edges, name)
        if term.value is None and holds_text(cells):
            values, indicators = _indicators(cells)
            feature_names += [f"{name}={value}" for value in values]
            blocks.append(indicators)
        else:
            feature_names.append(name)
            blocks.append(sparse.csr_array(_column(edges, name, term, cells, absent=0)[:, None]))
    return tuple(feature_names), sparse.hstack(blocks, format="csr")


def edge_rewards(graph: nx.Graph, edges: list[Edge], weights: Mapping[str, float]) -> Floats:
    """Return each edge's weighted sum."""
    total = np.zeros(len(edges))
    for name, weight in weights.items():
        term, cells = _look_up(graph, edges, name)
        if term.value is None and holds_text(cells):
            example = shortened(f"{name}={_indicators(cells)[0][0]}")
            raise InputError(f"reward: {name} holds text, so give a weight to each value, such as {example!r}")
        absent = None if term.holders == ("edge",) else 0  # a road of no length would be a free short cut
        total += weight * _column(edges, name, term, cells, absent=absent)
    return total


def _look_up(graph: nx.Graph, edges: list[Edge], name: str) -> tuple[Term, list[Any]]:
    """Return the term with its one holder, and each edge's cell: its own, or that of the node that it enters."""
    data = {"edge": [data for _, _, data in edges], "node": [graph.nodes[head] for _, head, _ in edges]}
    defaults = {holder: graph.graph.get(f"{holder}_default", {}) for holder in _HOLDERS}  # GraphML's
    known = {holder: set(defaults[holder]).union(*data[holder]) for holder in _HOLDERS}
    attributes = known["edge"] | known["node"]
    term = parse_term(name, attributes.__contains__)
    if name == STEP and STEP not in attributes:
        return term._replace(holders=("edge",)), [1] * len(edges)
    cells = {
        holder: [fields.get(term.attribute, defaults[holder].get(term.attribute)) for fields in data[holder]]
        for holder in term.holders
        if term.attribute in known[holder]
    }
    if not cells:
        raise InputError(unknown("attribute", name.partition("=")[0], sorted(attributes | {STEP}, key=str)))
    if term.value is not None:  # OSMnx has `highway` on both nodes and edges, but with different values
        having = {holder: some for holder, some in cells.items() if _has_value(some, term.value).any()}
        if not having:
            values = sorted({value for some in cells.values() for cell in some for value in _values_in(cell)})
            raise InputError(f"{term.attribute}: {unknown('value', term.value, values)}")
        cells = having
    if len(cells) > 1:
        raise InputError(f"both edges and nodes have the attribute {name!r}; write 'edge.{name}' or 'node.{name}'")
    [(holder, found)] = cells.items()
    return term._replace(holders=(holder,)), found


def _column(edges: list[Edge], name: str, term: Term, cells: list[Any], *, absent: float | None) -> Floats:
    if term.value is not None:
        return _has_value(cells, term.value)
    amounts = np.array([as_amount(absent if cell is None else cell) for cell in cells])
    if len(bad := np.flatnonzero(~np.isfinite(amounts))):
        tail, head, _ = edges[bad[0]]
        holder = f"node {head!r}" if term.holders == ("node",) else f"the edge from {tail!r} to {head!r}"
        if (cell := cells[bad[0]]) is None:
            raise InputError(f"{name} of {holder} is missing")
        raise InputError(
            f"{name} of {holder} is {shortened(repr(cell))}, which is no finite number; "
            f"for an indicator of one value, write '{name}=VALUE'"
        )
    return amounts


def _values_in(cell: Any) -> set[str]:
    """Return the text of a cell's value, or of each value in its list."""
    items = as_list(cell)
    texts = {str(item) for item in ([as_cell(cell)] if items is None else items) if item is not None}
    return texts - {"nan"}  # a gap in a table that pandas has handled


def _has_value(cells: list[Any], value: str) -> Floats:
    """Mark the cells that hold a value. A number matches however it is written."""
    values, indicators = _indicators(cells)
    number = as_number(value)
    matching = [text == value or (math.isfinite(number) and as_number(text) == number) for text in values]
    return (indicators @ np.array(matching, float) > 0).astype(float)


def _indicators(cells: list[Any]) -> tuple[list[str], sparse.csr_array]:
    """Return the values in alphabetical order, and the table [edge, value] that marks where each occurs."""
    entries = [(row, value) for row, cell in enumerate(cells) for value in _values_in(cell)]
    column = {value: n for n, value in enumerate(sorted({value for _, value in entries}))}
    check_spellings([value for value in column if not looks_numeric(value)], "value")
    where = np.reshape([(row, column[value]) for row, value in entries], (-1, 2)).astype(np.int64).T
    return list(column), sparse.csr_array((np.ones(len(entries)), tuple(where)), (len(cells), len(column)))
