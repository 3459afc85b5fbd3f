"""A graph's attributes as numbers on its edges: amounts, indicators of text values, and the constant."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bihrl.model.io.cells import as_cell, as_list, as_number, is_missing, looks_numeric, shortened
from bihrl.model.io.labels import check_spellings, unknown
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.sources.network import Edge, Network, name_among

type Missing = float | Mapping[str, float] | None  # what an absent number counts as, for all attributes or by name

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


class EdgeAttributes:
    """Gives the numbers that a name stands for: each edge's own, or those of the node that it enters."""

    def __init__(self, network: Network, edges: list[Edge], missing: Missing) -> None:
        self._network = network
        self._edges = edges
        self._data = {"edge": [edge.attributes for edge in edges], "node": [network.nodes[edge.head] for edge in edges]}
        self._known = {holder: set[str]().union(*self._data[holder]) for holder in _HOLDERS}
        self._attributes = self._known["edge"] | self._known["node"]
        self._missing = missing
        for name, number in missing.items() if isinstance(missing, Mapping) else [(None, missing or 0)]:
            if not isinstance(number, Real) or not math.isfinite(number):
                raise InputError(f"missing must be a finite number, or one for each attribute, not {number!r}")
            if name is not None and parse_term(name, self._attributes.__contains__).attribute not in self._attributes:
                raise InputError(f"missing: {unknown('attribute', name, sorted(self._attributes, key=str))}")

    def features(self, names: Iterable[str]) -> tuple[tuple[str, ...], sparse.csr_array]:
        """Return the features' names, with one for each value of a text attribute, and their table [edge, feature]."""
        feature_names: list[str] = []
        blocks = [sparse.csr_array((len(self._edges), 0))]
        for name in names:
            term, cells = self._look_up(name)
            if term.value is None and holds_text(cells):
                values, indicators = _indicators(cells)
                feature_names += [f"{name}={value}" for value in values]
                blocks.append(indicators)
            else:
                feature_names.append(name)
                blocks.append(sparse.csr_array(self._column(name, term, cells)[:, None]))
        return tuple(feature_names), sparse.hstack(blocks, format="csr")

    def rewards(self, weights: Mapping[str, float]) -> Floats:
        """Return each edge's weighted sum."""
        total = np.zeros(len(self._edges))
        for name, weight in weights.items():
            term, cells = self._look_up(name)
            if term.value is None and holds_text(cells):
                example = shortened(f"{name}={_indicators(cells)[0][0]}")
                raise InputError(f"reward: {name} holds text, so give a weight to each value, such as {example!r}")
            total += weight * self._column(name, term, cells)
        return total

    def _look_up(self, name: str) -> tuple[Term, list[Any]]:
        """Return the term with its one holder, and each edge's cell."""
        term = parse_term(name, self._attributes.__contains__)
        if name == STEP and STEP not in self._attributes:
            return term._replace(holders=("edge",)), [1] * len(self._edges)
        cells = {
            holder: self._cells(holder, term.attribute)
            for holder in term.holders
            if term.attribute in self._known[holder]
        }
        if not cells:
            raise InputError(unknown("attribute", name.partition("=")[0], sorted(self._attributes | {STEP}, key=str)))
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

    def _cells(self, holder: str, attribute: str) -> list[Any]:
        data = self._data[holder]
        if respelt := name_among(self._known[holder] - {attribute}, attribute):
            n_respelt = sum(respelt in fields and attribute not in fields for fields in data)
            if n_respelt and self._stated_filling(attribute) is None:
                raise InputError(
                    f"{attribute} is missing for {n_respelt:,} of {len(data):,} edges, which have {respelt!r} in its "
                    "place; spell them alike or, if they are two attributes, say what a gap counts as in `missing`"
                )
        return [fields.get(attribute) for fields in data]

    def _column(self, name: str, term: Term, cells: list[Any]) -> Floats:
        if term.value is not None:
            return _has_value(cells, term.value)
        amounts = np.array([as_amount(cell) for cell in cells])
        gaps = np.flatnonzero(~np.isfinite(amounts))
        if bad := [at for at in gaps.tolist() if not is_missing(as_cell(cells[at]))]:
            raise InputError(
                f"{self._named(name, term, bad[0])} is {shortened(repr(cells[bad[0]]))}, which is no finite "
                f"number; for an indicator of one value, write '{name}=VALUE'"
            )
        if len(gaps):
            amounts[gaps] = self._filling(name, term, cells, gaps)
        return amounts

    def _stated_filling(self, attribute: str) -> float | None:
        return self._missing.get(attribute) if isinstance(self._missing, Mapping) else self._missing

    def _filling(self, name: str, term: Term, cells: list[Any], gaps: Ints) -> float:
        """Return what a missing number counts as. Only a flag, which is true wherever it is given, says so itself."""
        for attribute in (name, term.attribute):
            if (stated := self._stated_filling(attribute)) is not None:
                return stated
        if {str(cell).casefold() for cell in cells if not is_missing(cell)} == {"true"}:
            return 0
        raise InputError(
            f"{self._named(name, term, gaps[0])} is missing, as it is for {len(gaps):,} of {len(cells):,} "
            f"edges; say what it counts as there, as in missing = {{ {term.attribute} = 0 }}"
        )

    def _named(self, name: str, term: Term, edge: int) -> str:
        """Name one cell, as the user can find it."""
        tail, head, attributes, _ = self._edges[edge]
        if term.holders == ("node",):
            return f"{name} of node {head!r}"
        link = next(at for at, link in enumerate(self._network.links) if link.attributes is attributes)
        place = f"{self._network.place(link)}: " if self._network.place else ""
        return f"{place}{name} of the edge from {tail!r} to {head!r}"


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
