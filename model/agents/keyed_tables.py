"""Users' tables of numbers by state, action or goal: cues, and a heuristic's features."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bihrl.model.agents.problem import Problem
from bihrl.model.io.labels import Labels, Vocabulary, unknown
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.support.arrays import Floats, Ints, distinct_rows
from bihrl.model.support.errors import InputError

ACTION_KEYS = ("action", "previous_action")  # the others name states
_ALIASES = {"next": ("next_state",), "previous": ("previous_state",)}


class KeyedTable(NamedTuple):
    """A table whose columns are keys, or else numbers."""

    table: Table
    keys: Mapping[str, str]  # each one's spelling in the header
    columns: Mapping[str, Floats]

    def key_numbers(self, problem: Problem) -> Ints:
        """Return [row, key]: each key's place among the problem's states or actions. No ending twin can be named."""
        originals = np.unique(np.concatenate(list(problem.state_keys.values())))
        states = tuple(problem.state_labels[state] for state in originals.tolist())
        numbers = np.column_stack(
            [
                label_numbers(self.table, name, "action", problem.action_labels)
                if key in ACTION_KEYS
                else originals[label_numbers(self.table, name, "state", states)]
                for key, name in self.keys.items()
            ]
        )
        first, kind = distinct_rows(numbers)
        if len(repeats := np.flatnonzero(first[kind] != np.arange(len(kind)))):
            row = int(repeats[0])
            earlier = self.table.row_names[first[kind[row]]]
            raise InputError(f"{self.table.place(row)}: this {' and '.join(self.keys)} came before, at {earlier!r}")
        return numbers


def label_numbers(table: Table, column: str, kind: str, labels: Labels) -> Ints:
    """Return the place among `labels` of each cell of a column."""
    known, number = Vocabulary(kind, labels), {label: at for at, label in enumerate(labels)}
    found: dict[Hashable, int] = {}
    cells = table.labels(column)
    for row, cell in enumerate(cells):
        if cell not in found:
            try:
                found[cell] = number[known.find(cell)]
            except InputError as error:
                raise InputError(f"{table.place(row)}: {column}: {error}") from None
    return np.array([found[cell] for cell in cells], np.int64)


def require_list(given: Any, argument: str) -> None:
    """Refuse one name or one table in place of a list of them."""
    if isinstance(given, pd.DataFrame):
        raise InputError(f"{argument} must be a list; try [table]")
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{argument} must be a list; try [{given!r}]")


def is_table(given: Any, kind: str, built_in: Sequence[str]) -> bool:
    """Say whether an entry of a list is a table or its file, and not one of the `built_in` names."""
    if isinstance(given, str) and given in built_in:
        return False
    if isinstance(given, pd.DataFrame | os.PathLike) or (isinstance(given, str) and Path(given).suffix):
        return True
    raise InputError(f"{unknown(kind, given, built_in)} (or give a table, such as 'mine.csv')")


def read_keyed_table(source: Any, keys: Sequence[str]) -> KeyedTable:
    """Read a table that has some of these keys, and at least one other column."""
    table = read_table(source, [*keys, *(alias for key in keys for alias in _ALIASES.get(key, ()))])
    found = {}
    for key in keys:
        if name := next(filter(None, map(table.name_of, (key, *_ALIASES.get(key, ())))), None):
            found[key] = name
        else:
            table.refuse_near_miss(key)
    columns = {name: table.numbers(name) for name in table.columns if name not in found.values()}
    if not found or not columns:
        raise InputError(f"{table.header_place}: it needs some of the columns {', '.join(keys)}, and one of numbers")
    return KeyedTable(table, found, columns)
