"""Turns: features of (previous, state, next), and the larger world whose states remember the last."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bihrl.model.io.cells import as_number
from bihrl.model.io.labels import Labels, Vocabulary, require_distinct, unknown
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath
from bihrl.model.runtime.limits import MAX_STATES, MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Bools, Ints, row_of_each_entry, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.headings import KINDS, kinds_of_turn
from bihrl.model.worlds.parts import Pairs, Parts

_EACH = "turn="
_MOST_INDICATORS = 5000
_ROLES = ("previous", "state", "next")


class Turns(NamedTuple):
    """The features of the turns of `every_turn`."""

    names: Labels
    features: sparse.csr_array  # [turn, feature]
    has_each: bool  # whether every (previous, state, next) has a feature to itself


class _Moves(NamedTuple):
    """Each link (previous, state), with each outcome of each pair that can follow it."""

    previous: Ints
    state: Ints
    following: Ints
    pair: Ints


def with_turn_parts(
    parts: Parts, features: list[str] | None, source: FilePath | pd.DataFrame | None
) -> tuple[Parts, Turns]:
    """See `MDP.with_turns`. In the parts, which describe first steps, the new features are 0."""
    if parts.layout.places_fault and (features is None or {"left", "right"} & {*features}):
        raise InputError(f"{parts.layout.places_fault}; give it one, or ask only for the turn 'back'")
    turns = every_turn(parts)
    triples, triple = triples_of(turns, len(parts.states))
    has_places = parts.layout.position is not None
    kinds = [kind for kind in (KINDS if has_places else ["back"]) if features is None or kind in features]
    offered = {
        kind: {kind: sparse.csr_array(share[:, None])}
        for kind, share in kinds_of_turn(parts, *turns, kinds=kinds).items()
    }
    if source is not None:
        offered |= _listed_features(read_table(source), triples, triple, parts)
    columns: dict[Hashable, sparse.csr_array] = {}
    for name in offered if features is None else features:
        if name == "each" and name not in offered:
            offered[name] = _each_turn(triples, triple, parts.states)
        if name in ("left", "right") and name not in offered:
            raise InputError(f"the turn {name!r} needs states that have places: a grid, or nodes with x and y")
        if name not in offered:
            raise InputError(unknown("kind of turn", name, dict.fromkeys([*KINDS, *offered])))
        columns |= offered[name].items()
    if not columns:
        raise InputError("name at least one kind of turn")
    names = (*parts.feature_names, *columns)
    require_distinct(names, "the features")
    padded = parts.pairs.features.copy()
    padded.resize(len(parts.pairs.state), len(names))
    widened = parts._replace(feature_names=names, pairs=parts.pairs._replace(features=padded))
    has_each = sum(str(name).startswith(_EACH) for name in columns) == len(triples)
    return widened, Turns(tuple(columns), sparse.hstack(list(columns.values()), "csr"), has_each)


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
    state, pair = _each_with_its_range(starts_of(n_pairs), place)

    moves = pairs.transitions[pair].sorted_indices().tocoo()
    following = moves.col.astype(np.int64)
    link = np.searchsorted(tail * n_states + head, place[state[moves.row]] * n_states + following)
    successor = np.where(n_pairs[following] > 0, n_states + link, following)
    transitions = sparse.csr_array((moves.data, (moves.row, successor)), (len(pair), len(place)))

    is_turn = state[moves.row] >= n_states  # these moves are those of `every_turn`, in its order
    turn = np.arange(is_turn.sum())
    expect = sparse.csr_array((moves.data[is_turn], (moves.row[is_turn], turn)), (len(pair), len(turn)))
    columns = sparse.eye_array(len(parts.feature_names), format="csr")[
        list(map(parts.feature_names.index, turns.names))
    ]
    features = pairs.features[pair] + expect @ turns.features @ columns
    unfolded = Pairs(state, pairs.action[pair], transitions, pairs.base_reward[pair], features)
    labels = tuple(parts.states[number] for number in place.tolist())
    return Parts(labels, parts.actions, parts.feature_names, parts.terminal[place], unfolded), place, pair


def turns_among(parts: Parts, turns: Turns, is_kept: Bools) -> Turns:
    """Return the turns that remain if only the marked pairs do."""
    moves = every_turn(parts)
    tail, head = _links(parts._replace(pairs=parts.pairs.where(is_kept)))
    has_link = np.isin(moves.previous * len(parts.states) + moves.state, tail * len(parts.states) + head)
    return turns._replace(features=turns.features[np.flatnonzero(has_link & is_kept[moves.pair])])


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


def every_turn(parts: Parts) -> _Moves:
    """Return them by link, then by pair, and then by outcome."""
    tail, head = _links(parts)
    transitions = parts.pairs.transitions.sorted_indices()
    pair = row_of_each_entry(transitions)
    n_moves = np.bincount(parts.pairs.state[pair], minlength=len(parts.states))
    link, move = _each_with_its_range(starts_of(n_moves), head)
    return _Moves(tail[link], head[link], transitions.indices[move].astype(np.int64), pair[move])


def triples_of(turns: _Moves, n_states: int) -> tuple[Ints, Ints]:
    """Return the distinct (previous, state, next) as rows, in order, and which of them each turn is."""
    shape = (n_states,) * 3
    keys, triple = np.unique(np.ravel_multi_index(turns[:3], shape), return_inverse=True)
    return np.column_stack(np.unravel_index(keys, shape)), triple


def _each_turn(triples: Ints, triple: Ints, states: Labels) -> dict[str, sparse.csr_array]:
    """Return an indicator [turn, 1] for each (previous, state, next), by name."""
    require_within(len(triples), _MOST_INDICATORS, "turns with a feature each", "list kinds of turn in a table")
    names = [f"{_EACH}{'>'.join(str(states[state]) for state in turn)}" for turn in triples.tolist()]
    return {name: sparse.csr_array(1.0 * (triple == at)[:, None]) for at, name in enumerate(names)}


def _listed_features(table: Table, triples: Ints, triple: Ints, parts: Parts) -> dict[str, dict[str, sparse.csr_array]]:
    """Return, for each column of a user's table, its features [turn, 1] by name. Text gives one for each value."""
    vocabulary = Vocabulary("state", parts.states)
    number = {label: at for at, label in enumerate(parts.states)}
    known = {tuple(states): at for at, states in enumerate(triples.tolist())}
    zone_of = {twin: state for state, twin in parts.ending_twin.items() if not parts.terminal[twin]}
    known |= {(previous, state, zone_of[last]): at for (previous, state, last), at in known.items() if last in zone_of}
    listed = dict[int, int]()  # each turn's row
    for row, ends in enumerate(zip(*map(table.labels, _ROLES), strict=True)):
        try:
            turn = known.get(tuple(number[vocabulary.find(cell)] for cell in ends))
        except ValueError as error:
            raise InputError(f"{table.place(row)}: {error}") from None
        if turn is None or turn in listed:
            fault = "is not possible in this world" if turn is None else "is listed twice"
            raise InputError(f"{table.place(row)}: the turn {', '.join(map(str, ends))} {fault}")
        listed[turn] = row
    entries = np.ones(len(listed)), (list(listed), list(listed.values()))
    by_turn = sparse.csr_array(entries, (len(triples), len(listed)))[triple]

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
