"""A world from a table with a row for each (state, action, next state)."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from bihrl.model.io.cells import looks_numeric
from bihrl.model.io.labels import check_spellings
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Outcomes, Parts, pairs_of, terminal_mask

_LABELS = ("state", "action", "next_state")
_DEFAULTS = {"probability": 1.0, "reward": 0.0}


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
    if features is None:
        taken = {table.name_of(column) for column in (*_LABELS, *_DEFAULTS)}
        features = [
            name for name, cells in table.columns.items() if name not in taken and any(map(looks_numeric, cells))
        ]
    names = tuple(features)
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
