"""A world from dense or sparse arrays."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import as_labels
from bihrl.model.runtime.limits import MAX_STATES, MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Floats, Ints, as_array, as_mask, as_table
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Pairs, Parts

type Names = Iterable[Hashable] | None


def array_parts(
    transitions: Any, reward: Any, features: Any, terminal: Any, states: Names, actions: Names, feature_names: Names
) -> Parts:
    """See `MDP.from_arrays`."""
    table, n_actions = _transition_table(transitions)
    n_states = table.shape[1]
    states = as_labels(states, n_states, "states")
    actions = as_labels(actions, n_actions, "actions")
    ends = np.zeros(n_states, bool) if terminal is None else as_mask(terminal, "terminal", n_states)
    rows = np.flatnonzero((np.diff(table.indptr) > 0) & ~np.repeat(ends, n_actions))
    table = table[rows]
    base_reward = _per_pair(reward, "reward", (), table, rows, n_actions).toarray()[:, 0]
    if features is None:
        features = np.zeros((n_states, n_actions, 0))
    feature_table = _per_pair(features, "features", ("feature",), table, rows, n_actions)
    names = as_labels(feature_names, feature_table.shape[1], "feature_names")
    pairs = Pairs(rows // n_actions, rows % n_actions, table, base_reward, feature_table)
    return Parts(states, actions, names, ends, pairs)


def _stacked(given: Any, argument: str) -> Floats | sparse.coo_array:
    """Return an array; a list of sparse matrices, one for each action, becomes one with the action as axis 1."""
    is_list = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.dtype == object)
    if not is_list or not any(map(sparse.issparse, given)):
        return as_array(given, argument)
    by_action = [sparse.coo_array(matrix, dtype=np.float64) for matrix in given]
    shapes = [matrix.shape for matrix in by_action]
    if len(set(shapes)) > 1 or len(shapes[0]) != 2:
        raise InputError(f"{argument} must hold one matrix for each action, all of one shape, not the shapes {shapes}")
    n_states, n_columns = shapes[0]
    return sparse.hstack(by_action, format="coo").reshape((n_states, len(by_action), n_columns))


def _transition_table(transitions: Any) -> tuple[sparse.csr_array, int]:
    array = _stacked(transitions, "transitions")
    shape = array.shape
    if sparse.issparse(array) and len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
        shape = (shape[1], shape[0] // shape[1], shape[1])
    if len(shape) != 3 or 0 in shape:
        raise InputError(f"transitions must have the axes [state, action, next state], not the shape {shape}")
    if shape[0] != shape[2]:
        advice = ""
        if shape[0] == shape[1]:
            advice = "; if the action is the last axis, pass transitions.transpose(0, 2, 1)"
        elif shape[1] == shape[2]:
            advice = "; if the action is the first axis, pass transitions.transpose(1, 0, 2)"
        raise InputError(
            "transitions must have the axes [state, action, next state], "
            f"but axis 0 has length {shape[0]} and axis 2 has length {shape[2]}{advice}"
        )
    require_within(shape[0], MAX_STATES, "states")
    require_within(shape[0] * shape[1], MAX_TABLE_ENTRIES, "(state, action) pairs", "try MDP.from_graph or from_table")
    return as_table(array, shape[0] * shape[1], shape[0]), shape[1]


def _per_pair(
    given: Any, argument: str, last_axis: tuple[str, ...], transitions: sparse.csr_array, rows: Ints, n_actions: int
) -> sparse.csr_array:
    """Return a [pair, column] table from an array given per (s,a), or the expectation of one given per (s,a,s')."""
    array = _stacked(given, argument)
    n_states = transitions.shape[1]
    leading = array.shape[: array.ndim - len(last_axis)]
    n_columns = array.shape[-1] if last_axis and array.ndim else 1
    if leading == (n_states, n_actions) or (sparse.issparse(array) and leading == (n_states * n_actions,)):
        return as_table(array, n_states * n_actions, n_columns)[rows]
    if leading == (n_states, n_actions, n_states):
        table = as_table(array, n_states * n_actions, n_states * n_columns)[rows].tocoo()
        successor, column = np.divmod(table.col, n_columns)
        chance = transitions[table.row, successor] if table.nnz else np.zeros(0)
        possible = chance > 0
        entries = (chance[possible] * table.data[possible], (table.row[possible], column[possible]))
        return sparse.csr_array(entries, (len(rows), n_columns))
    raise InputError(
        f"{argument} must have the axes [{', '.join(['state', 'action', *last_axis])}], with {n_states} states and "
        f"{n_actions} actions, not the shape {array.shape}"
    )
