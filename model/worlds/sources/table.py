"""A world from a table with a row for each (state, action, next state)."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from bihrl.model.io.cells import as_number, looks_numeric
from bihrl.model.io.header import folded
from bihrl.model.io.labels import check_spellings
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Outcomes, Parts, pairs_of, terminal_mask

_LABELS = ("state", "action", "next_state")
_DEFAULTS = {"probability": 1.0, "reward": 0.0}
_ROW_NUMBERS = re.compile(r"index|level_\d+|unnamed:_[\d.]+|\.\.\.\d+")  # as pandas and readr head them
_MAYBE_ROW_NUMBERS = re.compile(r"x(\.\d+|1)?|v1|id|row(_?(id|names?|number))?|no\.?|#")  # as R and people do
_ENDINGS = ("done", "terminal", "terminated")


def table_parts(source: FilePath | pd.DataFrame, features: Iterable[str] | None, terminal: Iterable[Hashable]) -> Parts:
    """See `MDP.from_table`."""
    table = read_table(source)
    state, action, successor = map(table.labels, _LABELS)
    for column in _DEFAULTS:
        table.refuse_near_miss(column)
    probability, reward = (
        table.numbers(column) if table.name_of(column) else np.full(len(state), default)
        for column, default in _DEFAULTS.items()
    )
    if len(bad := np.flatnonzero(probability < 0)):
        raise InputError(f"{table.place(bad[0])}: the probability is negative")
    names = _further_numbers(table) if features is None else tuple(features)
    states = tuple(dict.fromkeys([*state, *successor]))
    actions = tuple(dict.fromkeys(action))
    check_spellings(states, "state")
    check_spellings(actions, "action")
    state_number = {label: n for n, label in enumerate(states)}
    action_number = {label: n for n, label in enumerate(actions)}
    outcomes = Outcomes(
        np.array([state_number[label] for label in state]),
        np.array([action_number[label] for label in action]),
        np.array([state_number[label] for label in successor]),
        probability,
        reward,
        np.reshape([table.numbers(name) for name in names], (len(names), len(state))).T,
    )
    ends = terminal_mask(terminal, states)
    return Parts(states, actions, names, ends, pairs_of(outcomes, ends))


def _further_numbers(table: Table) -> tuple[str, ...]:
    """Return the columns that are features by default: those of numbers, unless they number the rows."""
    taken = {table.name_of(column) for column in (*_LABELS, *_DEFAULTS)}
    names = []
    for name, cells in table.columns.items():
        if name in taken or not any(map(looks_numeric, cells)) or _ROW_NUMBERS.fullmatch(folded(name)):
            continue
        if folded(name) in _ENDINGS:
            raise InputError(
                f"{table.header_place}: the column {name!r} ends no episode, and would be a feature; list the states "
                "in which episodes end as `terminal`, and the columns that are features, if any, as `features`"
            )
        counts_rows = _MAYBE_ROW_NUMBERS.fullmatch(folded(name)) and (np.diff(sorted(map(as_number, cells))) == 1).all()
        if not counts_rows:
            names.append(name)
    return tuple(names)
