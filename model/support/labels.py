"""Names of states, actions, features and options."""

import difflib
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

type Labels = tuple[Hashable, ...]


def plain(label: Hashable) -> Hashable:
    """Turn a NumPy scalar into Python's own, which prints as the user wrote it."""
    return label.item() if isinstance(label, np.generic) else label


def as_labels(given: Iterable[Hashable] | None, count: int, argument: str) -> Labels:
    """Check that there are `count` distinct labels; the default is 0, 1, …."""
    labels = tuple(range(count)) if given is None else tuple(map(plain, given))
    if len(labels) != count:
        raise ValueError(f"{argument} has {len(labels)} labels, but the arrays have {count}")
    require_distinct(labels, argument)
    return labels


def require_distinct(labels: Sequence[Hashable], what: str) -> None:
    """Raise an error that names the first repeated label."""
    if len(set(labels)) < len(labels):
        repeated = next(label for label, count in Counter(labels).items() if count > 1)
        raise ValueError(f"{repeated!r} occurs more than once in {what}")


def warn_of_lookalikes(labels: Iterable[Hashable], kind: str) -> None:
    """Point out a likely slip of the hand in a file that defines its own labels, where nothing else would catch it."""
    first: dict[str, Hashable] = {}
    for label in labels:
        other = first.setdefault(unicodedata.normalize("NFKC", str(label)).casefold().rstrip("."), label)
        if other != label:
            warnings.warn(
                f"{other!r} and {label!r} are read as two {kind}s; if they are one, spell them alike", stacklevel=4
            )
            return


def unknown(kind: str, label: object, known: Iterable[Hashable]) -> str:
    """Say that `label` is no known `kind`, and suggest the nearest that is."""
    by_text = {str(candidate).casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(str(label).casefold(), by_text, n=1):
        return f"unknown {kind} {label!r}; did you mean {by_text[nearest[0]]!r}?"
    if 0 < len(by_text) <= 12:
        return f"unknown {kind} {label!r}; expected one of {', '.join(map(repr, by_text.values()))}"
    return f"unknown {kind} {label!r}"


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
            raise ValueError(f"two {kind}s of the world read the same as text, so a file cannot tell them apart")
        self._known = dict[Hashable, Hashable](by_text.items())
        self._known |= {label: label for label in labels}

    def __contains__(self, cell: Hashable) -> bool:
        return cell in self._known or _respelt(cell) in self._known

    def find(self, cell: Hashable) -> Hashable:
        """Return the label that `cell` stands for."""
        if cell is None:
            raise ValueError(f"the {self._kind} is missing")
        if cell in self._known:
            return self._known[cell]
        if cell in self:
            return self._known[_respelt(cell)]
        raise ValueError(unknown(self._kind, cell, self._labels))


def _respelt(cell: Hashable) -> str:
    """Spell a whole number, which a column with a gap holds as 1.0, or a cell's coordinates, as labels do."""
    text = "/".join(map(str, cell)) if isinstance(cell, tuple) else str(cell)
    if place := re.fullmatch(r"(\d+)(?:\.0)?/(\d+)(?:\.0)?", text):
        return f"x{place[1]}y{place[2]}"
    return text.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", text) else text
