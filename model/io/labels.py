"""Names of states, actions, features and options."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bihrl.model.io.cells import as_list, as_number, shortened, value_of
from bihrl.model.support.errors import InputError

type Labels = tuple[Hashable, ...]

_EXACT_IN_FLOATS = 2**53
_NODE_NUMBER = re.compile(r"n?\d+(::n\d+)*")  # as yEd and Cytoscape identify nodes


def plain(label: Hashable) -> Hashable:
    """Turn a NumPy scalar into Python's own, which prints as the user wrote it."""
    return label.item() if isinstance(label, np.generic) else label


def as_labels(given: Iterable[Hashable] | None, count: int, argument: str) -> Labels:
    """Check that there are `count` distinct labels; the default is 0, 1, …."""
    labels = tuple(range(count)) if given is None else tuple(map(plain, given))
    if len(labels) != count:
        raise InputError(f"{argument} has {len(labels)} labels, but the arrays have {count}")
    require_distinct(labels, argument)
    return labels


def require_distinct(labels: Sequence[Hashable], what: str) -> None:
    """Raise an error that names the first repeated label."""
    if len(set(labels)) < len(labels):
        repeated = next(label for label, count in Counter(labels).items() if count > 1)
        raise InputError(f"{repeated!r} occurs more than once in {what}")


def refuse_respelt_numbers(labels: Iterable[Hashable], kind: str) -> None:
    """Refuse 2 beside 2.0 in files that define their own labels, where one label would pass for two."""
    _refuse_pairs(labels, value_of, kind)


def check_spellings(labels: Iterable[Hashable], kind: str) -> None:
    """Refuse those, and Hard beside hard: a likely slip of the hand that nothing else would catch."""
    _refuse_pairs(labels, _as_typed_loosely, kind)


def refuse_equal_numbers(labels: Iterable[Hashable], kind: str) -> None:
    """Refuse 0.5 beside 0.50, or 7 beside 007, where they may as well be one amount as two names."""
    _refuse_pairs(labels, lambda label: number if math.isfinite(number := as_number(label)) else label, kind)


def _refuse_pairs(labels: Iterable[Hashable], key: Callable[[Hashable], Hashable], kind: str) -> None:
    first: dict[Hashable, Hashable] = {}
    for label in labels:
        other = first.setdefault(key(label), label)
        if other != label and str(other) != str(label):
            raise InputError(
                f"{shortened(repr(other))} and {shortened(repr(label))} would be read as two {kind}s; "
                "spell them alike if they are one, and rename one if they are not"
            )


def _as_typed_loosely(label: Hashable) -> Hashable:
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    return value_of(re.sub(r"^([\w ]+)\.$", r"\1", text))  # elsewhere a stop may draw a board, as in "x.o."


def first_spellings(cells: Iterable[Hashable]) -> dict[Hashable, Hashable]:
    """Map each cell to the first that says the same."""
    first: dict[Hashable, Hashable] = {}
    return {cell: first.setdefault(value_of(cell), cell) for cell in dict.fromkeys(cells)}


class Values:
    """A column's distinct cells, found by the value that a user names."""

    def __init__(self, cells: Iterable[Hashable]) -> None:
        self.cells = list(dict.fromkeys(cells))
        self._by_text: dict[Hashable, list[Hashable]] = {}
        self._by_number: dict[float, list[Hashable]] = {}
        for cell in self.cells:
            self._by_text.setdefault(_as_typed_loosely("" if cell is None else cell), []).append(cell)
            if math.isfinite(number := as_number(cell)):
                self._by_number.setdefault(number, []).append(cell)

    def saying(self, value: Hashable) -> set[Hashable]:
        """Return the cells that `value` means, in any letter case. Empty text means a blank."""
        found = self._by_text.get(_as_typed_loosely("" if value is None else value), [])
        number = as_number(value)
        is_name = isinstance(value, str) and number.is_integer()  # as "07" is
        if not is_name and abs(number) < _EXACT_IN_FLOATS:
            found = found + self._by_number.get(number, [])
        _refuse_pairs(first_spellings(found).values(), lambda _: None, "value")
        return set(found)


def unknown(kind: str, label: object, known: Iterable[Hashable]) -> str:
    """Say that `label` is no known `kind`, and suggest the nearest that is."""
    by_text = {str(candidate).casefold(): candidate for candidate in known}
    message = f"unknown {kind} {shortened(repr(label))}"
    if nearest := difflib.get_close_matches(str(label).casefold(), by_text, n=1):
        message += f"; did you mean {shortened(repr(by_text[nearest[0]]))}?"
    elif 0 < len(by_text) <= 12:
        message += f"; expected one of {shortened(', '.join(map(repr, by_text.values())), 400)}"
    if kind == "state" and _is_name_among_numbers(label, by_text.values()):
        message += " (if a graph's nodes have their names in an attribute, such as yEd's 'label', set node_name to it)"
    return message


def _is_name_among_numbers(label: object, known: Collection[Hashable]) -> bool:
    is_name = isinstance(label, str) and label[:1].isalpha() and not _NODE_NUMBER.fullmatch(label)
    return is_name and all(isinstance(node, str) and _NODE_NUMBER.fullmatch(node) for node in known)


def coordinate(labels: Iterable[Hashable]) -> list[int] | list[str]:
    """Return labels as netCDF can hold them: all integers, or else all text."""
    labels = list(labels)
    integers = [label for label in labels if type(label) is int]
    return integers if len(integers) == len(labels) else [str(label) for label in labels]


def as_index(labels: Iterable[Hashable]) -> pd.Index:
    """Return labels as a coordinate, in which a tuple stays one label."""
    return pd.Index(list(labels), tupleize_cols=False)


class Vocabulary:
    """Finds a label by itself, or by the text or number that a file holds for it."""

    def __init__(self, kind: str, labels: Labels) -> None:
        self._kind = kind
        self._labels = labels
        by_text = {unicodedata.normalize("NFC", str(label).strip()): label for label in labels}
        if len(by_text) < len(labels):
            raise InputError(f"two {kind}s of the world read the same as text, so a file cannot tell them apart")
        self._known = dict[Hashable, Hashable](by_text.items())
        self._known |= {label: label for label in labels}
        values = list(map(value_of, labels))
        counts = Counter(values)
        self._known = {
            value: label for value, label in zip(values, labels, strict=True) if counts[value] == 1
        } | self._known

    def __contains__(self, cell: Hashable) -> bool:
        return any(spelling in self._known for spelling in _spellings(cell))

    def find(self, cell: Hashable) -> Hashable:
        """Return the label that `cell` stands for."""
        if cell is None:
            raise InputError(f"the {self._kind} is missing")
        if cell in self._known:
            return self._known[cell]
        for spelling in _spellings(cell):
            if spelling in self._known:
                return self._known[spelling]
        raise InputError(unknown(self._kind, cell, self._labels))


def _spellings(cell: Hashable) -> Iterator[Hashable]:
    """Give the labels that a cell may stand for: itself, a tuple, a grid's cell by its coordinates, a whole number."""
    yield cell
    text = str(cell)
    if items := as_list(cell):
        yield items
        text = "/".join(map(str, items))
    if place := re.fullmatch(r"(\d+)(?:\.0)?/(\d+)(?:\.0)?", text):
        yield f"x{place[1]}y{place[2]}"
    yield text
    yield value_of(text)
