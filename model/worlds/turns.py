"""Turns: features of (previous, state, next), and the larger world whose states remember the last."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bihrl.model.io.cells import as_number
from bihrl.model.io.labels import Labels, Vocabulary, require_distinct, unknown
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.runtime.limits import MAX_STATES, MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Floats, Ints, row_of_each_entry, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Layout, Pairs, Parts

_STRAIGHT = 30  # degrees, either way
_EACH = "turn="
_MOST_INDICATORS = 5000
_ROLES = ("previous", "state", "next")


class Turns(NamedTuple):
    """The features of the turns of `_every_turn`."""

    names: Labels
    features: sparse.csr_array  # [turn, feature]

    @property
    def has_each(self) -> bool:
        """Whether every turn has a feature to itself."""
        return sum(str(name).startswith(_EACH) for name in self.names) == self.features.shape[0]


class _Triples(NamedTuple):
    previous: Ints
    state: Ints
    following: Ints

    def keys(self, n_states: int) -> Ints:
        return (self.previous.astype(np.int64) * n_states + self.state) * n_states + self.following


def with_turn_parts(
    parts: Parts, features: Iterable[str] | None, source: FilePath | pd.DataFrame | None
) -> tuple[Parts, Turns]:
    """See `MDP.with_turns`. In the parts, which describe first steps, the new features are 0."""
    turns = _every_turn(parts)
    offered = {"back": {"back": sparse.csr_array(1.0 * (turns.following == turns.previous)[:, None])}}
    if parts.layout.position is not None:
        angle = _change_of_heading(turns, parts.layout)
        for name, is_turn in [("left", angle > _STRAIGHT), ("right", angle < -_STRAIGHT)]:
            offered[name] = {name: sparse.csr_array(1.0 * is_turn[:, None])}
    if source is not None:
        offered |= _listed_features(read_table(source), turns, parts.states)
    columns: dict[Hashable, sparse.csr_array] = {}
    for name in offered if features is None else [features] if isinstance(features, str) else features:
        if name == "each" and name not in offered:
            offered[name] = _each_turn(turns, parts.states)
        if name in ("left", "right") and name not in offered:
            raise InputError(f"the turn {name!r} needs states that have places: a grid, or nodes with x and y")
        if name not in offered:
            raise InputError(unknown("kind of turn", name, offered))
        columns |= offered[name].items()
    if not columns:
        raise InputError("name at least one kind of turn")
    names = (*parts.feature_names, *columns)
    require_distinct(names, "the features")
    padded = parts.pairs.features.copy()
    padded.resize(len(parts.pairs.state), len(names))
    widened = parts._replace(feature_names=names, pairs=parts.pairs._replace(features=padded))
    return widened, Turns(tuple(columns), sparse.hstack(list(columns.values()), "csr"))


def unfolded_parts(parts: Parts, turns: Turns) -> tuple[Parts, Ints, Ints]:
    """Give the world a state for each link (previous, current), if there is a step to take from there.

    Return also the user's state for each of its states, and the user's pair for each of its pairs.
    """
    n_states = len(parts.states)
    pairs = parts.pairs
    n_pairs = np.bincount(pairs.state, minlength=n_states)
    tail, head = _links(parts)
    tail, head = tail[n_pairs[head] > 0], head[n_pairs[head] > 0]
    require_within(n_states + len(tail), MAX_STATES, "states with turns")
    place = np.concatenate([np.arange(n_states), head])
    previous = np.concatenate([np.full(n_states, ABSENT), tail])
    state, pair = _each_with_its_range(starts_of(n_pairs), place)

    moves = pairs.transitions[pair].tocoo()
    steps = _Triples(previous[state[moves.row]], place[state[moves.row]], moves.col.astype(np.int64))
    link = np.searchsorted(tail * n_states + head, steps.state * n_states + steps.following)
    successor = np.where(n_pairs[steps.following] > 0, n_states + link, steps.following)
    transitions = sparse.csr_array((moves.data, (moves.row, successor)), (len(pair), len(place)))

    is_turn = steps.previous != ABSENT
    turn = _every_turn(parts).keys(n_states).searchsorted(steps.keys(n_states)[is_turn])
    expect = sparse.csr_array((moves.data[is_turn], (moves.row[is_turn], turn)), (len(pair), turns.features.shape[0]))
    columns = sparse.eye_array(len(parts.feature_names), format="csr")[
        list(map(parts.feature_names.index, turns.names))
    ]
    features = pairs.features[pair] + expect @ turns.features @ columns
    unfolded = Pairs(state, pairs.action[pair], transitions, pairs.base_reward[pair], features)
    labels = tuple(parts.states[number] for number in place.tolist())
    return Parts(labels, parts.actions, parts.feature_names, parts.terminal[place], unfolded), place, pair


def _links(parts: Parts) -> tuple[Ints, Ints]:
    """Return the tails and heads of the possible steps, in order."""
    transitions = parts.pairs.transitions
    tail = parts.pairs.state[row_of_each_entry(transitions)]
    keys = np.unique(tail * len(parts.states) + transitions.indices)
    return keys // len(parts.states), keys % len(parts.states)


def _each_with_its_range(start: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Pair each position in `rows` with every entry of that row of a compressed table."""
    counts = np.diff(start)[rows]
    require_within(int(counts.sum()), MAX_TABLE_ENTRIES // 10, "turns", "this world is too well linked for them")
    position = np.repeat(np.arange(len(rows)), counts)
    return position, np.arange(len(position)) + (start[rows] - starts_of(counts)[:-1])[position]


def _every_turn(parts: Parts) -> _Triples:
    """Return each two links in a row, in order."""
    tail, head = _links(parts)
    first, second = _each_with_its_range(starts_of(np.bincount(tail, minlength=len(parts.states))), head)
    return _Triples(tail[first], head[first], head[second])


def _change_of_heading(turns: _Triples, layout: Layout) -> Floats:
    """Return degrees anticlockwise on the map as drawn. Going back, or not moving, is no turn to either side."""
    place = np.asarray(layout.position) @ [1, -1j if layout.is_grid else 1j]
    before = place[turns.state] - place[turns.previous]
    after = place[turns.following] - place[turns.state]
    is_turn = (turns.following != turns.previous) & (before != 0) & (after != 0)
    return np.where(is_turn, np.angle(after * before.conjugate(), deg=True), 0)


def _each_turn(turns: _Triples, states: Labels) -> dict[str, sparse.csr_array]:
    """Return an indicator [turn, 1] for each turn, by name."""
    n_turns = len(turns.state)
    require_within(n_turns, _MOST_INDICATORS, "turns with a feature each", "list kinds of turn in a table")
    names = [f"{_EACH}{'>'.join(str(states[state]) for state in turn)}" for turn in zip(*turns, strict=True)]
    return {name: sparse.csr_array(([1.0], ([at], [0])), (n_turns, 1)) for at, name in enumerate(names)}


def _listed_features(table: Table, turns: _Triples, states: Labels) -> dict[str, dict[str, sparse.csr_array]]:
    """Return, for each column of a user's table, its features [turn, 1] by name. Text gives one for each value."""
    vocabulary = Vocabulary("state", states)
    number = {label: at for at, label in enumerate(states)}
    known = dict(zip(zip(*(part.tolist() for part in turns), strict=True), range(len(turns.state)), strict=True))
    listed = dict[int, int]()  # each turn's row
    for row, triple in enumerate(zip(*map(table.labels, _ROLES), strict=True)):
        try:
            turn = known.get(tuple(number[vocabulary.find(cell)] for cell in triple))
        except ValueError as error:
            raise InputError(f"{table.place(row)}: {error}") from None
        if turn is None or turn in listed:
            fault = "is not possible in this world" if turn is None else "is listed twice"
            raise InputError(f"{table.place(row)}: the turn {', '.join(map(str, triple))} {fault}")
        listed[turn] = row
    by_turn = sparse.csr_array((np.ones(len(listed)), (list(listed), list(listed.values()))), (len(known), len(listed)))

    offered = {}
    for name in [name for name in table.columns if name not in map(table.name_of, _ROLES)]:
        cells = table.require(name)
        if any(np.isfinite(as_number(cell)) for cell in cells):
            by_row = {name: table.numbers(name)}
        else:
            by_row = {
                f"{name}={value}": np.array([cell == value for cell in cells], float)
                for value in dict.fromkeys(cells)
                if value
            }
        offered[name] = {feature: by_turn @ sparse.csr_array(values[:, None]) for feature, values in by_row.items()}
    return offered
