"""Worlds, their options' models and their goals, laid out as the planner's `Tables`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import Labels
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import PASSAGE, TASK, Choices, Records, Series, Tables
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Bools, Floats, Ints, compressed, starts_of
from bihrl.model.worlds.mdp import MDP


class ChoiceRows(NamedTuple):
    """R_c and M_c for some choices of one world."""

    base_reward: Floats  # [row]
    features: sparse.csr_array  # [row, feature]
    exits: sparse.csr_array  # [row, state]

    def take(self, rows: Ints) -> "ChoiceRows":
        """Return some of the rows."""
        return ChoiceRows(self.base_reward[rows], self.features[rows], self.exits[rows])


class Passages(NamedTuple):
    """Where one option would run through goals. A *rest* is the option about to go on from a goal, in one phase."""

    goal: Ints  # [rest], a place
    rest: ChoiceRows  # [rest]
    weight: sparse.csr_array  # [start, rest], H of `choices.py`


class OptionTable(NamedTuple):
    """All that the planner needs of one option in one world."""

    number: int
    state: Ints  # [start]
    rows: ChoiceRows  # [start]
    passages: Passages | None  # through the goals that options see


class World(NamedTuple):
    """A world without a goal, with its options."""

    mdp: MDP
    options: Sequence[OptionTable]


def build_tables(
    worlds: Sequence[World], tasks: Sequence[tuple[int, MDP]], feature_names: Labels, n_options: int
) -> Tables:
    """Lay the worlds end to end. Each task is its world's number, and that world with the task's goal."""
    state_start = starts_of([len(world.mdp.states) for world in worlds])
    pairs = [world.mdp.pairs for world in worlds]
    options = [(number, option) for number, world in enumerate(worlds) for option in world.options]
    passing = [(number, option.passages) for number, option in options if option.passages is not None]

    pair_state = np.concatenate([part.state + start for part, start in zip(pairs, state_start[:-1], strict=True)])
    option_state = np.concatenate([pair_state[:0], *(option.state + state_start[number] for number, option in options)])
    n_pairs = len(pair_state)
    n_choices = n_pairs + len(option_state)
    n_rests = sum(len(passages.goal) for _, passages in passing)
    # Options' choices are gathered option by option, and the tables want them state by state.
    order = np.arange(n_choices + n_rests)
    order[n_pairs:n_choices] = n_pairs + np.argsort(option_state, stable=True)

    rows = [(number, _action_rows(world.mdp)) for number, world in enumerate(worlds)]
    rows += [(number, option.rows) for number, option in options]
    rows += [(number, passages.rest) for number, passages in passing]
    labels = [part.action for part in pairs] + [np.full(len(option.state), option.number) for _, option in options]
    columns = [feature_columns(world.mdp, feature_names) for world in worlds]
    features = [
        moved(part.features, columns[number][part.features.indices], len(feature_names)) for number, part in rows
    ]
    width = max(part.exits.shape[1] for _, part in rows)
    exits = [moved(part.exits, part.exits.indices, width) for _, part in rows]
    choices = Choices(
        np.concatenate(labels)[order[:n_choices]],
        np.concatenate([part.base_reward for _, part in rows])[order],
        *compressed(sparse.vstack(features, "csr")[order]),
        *compressed(sparse.vstack(exits, "csr")[order]),
    )
    goal_of_passage, passages = _passage_records(options, state_start, np.argsort(order)[n_pairs:n_choices], n_choices)
    records = _task_records(tasks, state_start, goal_of_passage)
    records["dead_row"], dead = _dead_places([mdp for _, mdp in tasks])
    return Tables(
        choices,
        pair_start=starts_of(np.bincount(pair_state, minlength=state_start[-1])),
        option_start=starts_of(np.bincount(option_state, minlength=state_start[-1])) + n_pairs,
        block=np.concatenate([world.mdp.block for world in worlds]),
        place=np.concatenate([world.mdp.place for world in worlds]),
        is_terminal=np.concatenate([world.mdp.terminal for world in worlds]),
        dead=dead,
        tasks=records,
        passages=passages,
        n_features=len(feature_names),
        n_options=n_options,
        series=Series(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), 0),
    )


def _action_rows(mdp: MDP) -> ChoiceRows:
    return ChoiceRows(mdp.pairs.base_reward, mdp.pairs.features, float(mdp.discount) * mdp.pairs.transitions)


def feature_columns(mdp: MDP, feature_names: Labels) -> Ints:
    """Return the places of a world's features among those of all worlds."""
    column_of = {name: column for column, name in enumerate(feature_names)}
    return np.array([column_of[name] for name in mdp.feature_names], int)


def moved(table: sparse.csr_array, columns: Ints, width: int) -> sparse.csr_array:
    """Return a table with a new column for each of its entries."""
    return sparse.csr_array((table.data, columns, table.indptr), (table.shape[0], width))


def _passage_records(
    options: Sequence[tuple[int, OptionTable]], state_start: Ints, choice_of_start: Ints, first_rest: int
) -> tuple[Ints, Records]:
    """Return each passage's goal [world's state], in order, and its record."""
    goals, records = [np.zeros(0, np.int64)], [np.zeros(0, PASSAGE)]
    first_start = 0
    for world, option in options:
        if option.passages is not None:
            weight = option.passages.weight.tocoo()
            found = np.zeros(weight.nnz, PASSAGE)
            found["choice"] = choice_of_start[first_start + weight.row]
            found["rest"] = first_rest + weight.col
            found["weight"] = weight.data
            records.append(found)
            goals.append(state_start[world] + option.passages.goal[weight.col])
            first_rest += len(option.passages.goal)
        first_start += len(option.state)
    goal, record = np.concatenate(goals), np.concatenate(records)
    order = np.lexsort([record["choice"], goal])
    return goal[order], record[order]


def _task_records(tasks: Sequence[tuple[int, MDP]], state_start: Ints, goal_of_passage: Ints) -> Records:
    world = np.array([number for number, _ in tasks])
    records = np.zeros(len(tasks), TASK)
    records["state_start"] = state_start[world]
    records["state_stop"] = state_start[world + 1]
    records["discount"] = [mdp.discount for _, mdp in tasks]
    records["goal"] = [mdp.goal_number for _, mdp in tasks]
    records["goal_value"] = [mdp.goal_reward / mdp.discount for _, mdp in tasks]
    records["overlooks_goal"] = [not mdp.options_see_goal for _, mdp in tasks]
    stops_options = np.array([mdp.base is not None and mdp.options_see_goal for _, mdp in tasks])
    goal = (records["state_start"] + records["goal"])[stops_options]
    records["passage_start"][stops_options] = goal_of_passage.searchsorted(goal, "left")
    records["passage_stop"][stops_options] = goal_of_passage.searchsorted(goal, "right")
    return records


def _dead_places(mdps: Sequence[MDP]) -> tuple[list[int], Bools]:
    """Return each task's row, or ABSENT, and the table [row, place] of the distinct sets of dead places."""
    masks = {id(mdp.dead_places): mdp.dead_places for mdp in mdps}  # tasks with the same set share one array
    masks = {key: mask for key, mask in masks.items() if mask.any()}
    width = max(map(len, masks.values()), default=0)
    require_within(len(masks) * width, 8 * MAX_TABLE_ENTRIES, "pairs of a state and a goal with dead ends of its own")
    table = np.zeros((max(len(masks), 1), width), bool)
    for row, mask in enumerate(masks.values()):
        table[row, : len(mask)] = mask
    row_of = {key: row for row, key in enumerate(masks)}
    return [row_of.get(id(mdp.dead_places), ABSENT) for mdp in mdps], table
