"""A model-free learner, and its adjoint: Q(λ) with replacing traces that are never cut (Sutton & Barto 2018, §12.10).

    δ = r(s,a) + γ max_b L(s',b) − L(s,a)        e ← γ λ e;  e(s,a) ← 1;  L ← L + η δ e

A *slot* holds L for one action in one state in one memory. A trace is (γ λ)^age, so it is not stored. The steps whose
traces have not been replaced form a linked list, newest first, and an update stops where they no longer count.
"""

from typing import NamedTuple

import numpy as np

from bihrl.model.agents.cues.history import Chronology
from bihrl.model.agents.steps import Steps, outcome_of, pair_taken
from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import Dynamics, Index, Records, Tables
from bihrl.model.support.arrays import Floats, Ints

_LEAST_TRACE = 1e-17

_UPDATE = np.dtype(
    [
        ("slot", np.int64),
        ("older", np.int64),  # its neighbours in the list, as times
        ("newer", np.int64),
        ("replaced", np.int64),  # the time that it took out of the list, or ABSENT
        ("best", np.int64),  # the slot of max_b L(s',b), or ABSENT
        ("best_value", np.float64),
        ("error", np.float64),  # δ
    ]
)


class Columns(NamedTuple):
    """Where a setting has the learner's parameters."""

    weight: int
    rate: int
    trace: int
    discount: int  # or ABSENT, if that is each task's own


class Learner(NamedTuple):
    """What has been learned, and how."""

    settings: Floats  # [group, parameter]
    values: Floats  # [slot], L
    last_time: Ints  # [slot], at which its action was taken
    updates: Records  # [time]


class Lesson(NamedTuple):
    """What one trajectory is learned from."""

    task: int
    group: int  # its row of the settings
    rate: float
    trace: float
    discount: float
    first_time: Index


@subroutine
def empty_learner(settings: Floats, n_slots: Index, n_times: Index) -> Learner:
    """Allocate a learner who knows nothing."""
    return Learner(settings, np.zeros(n_slots), np.full(n_slots, ABSENT), np.empty(n_times + 1, _UPDATE))


@inner_loop
def lesson_of(
    tables: Tables, chronology: Chronology, trajectory: Index, settings: Floats, columns: Columns, first_time: Index
) -> Lesson:
    """Pick out a trajectory's parameters from `settings` [group, parameter]."""
    task, group = chronology.starts.task[trajectory], min(chronology.group[trajectory], len(settings) - 1)
    discount = tables.tasks[task]["discount"] if columns.discount == ABSENT else settings[group, columns.discount]
    return Lesson(task, group, settings[group, columns.rate], settings[group, columns.trace], discount, first_time)


@inner_loop
def _reward(tables: Tables, dynamics: Dynamics, lesson: Lesson, theta: Floats, pair: Index) -> float:
    choices, task = tables.choices, tables.tasks[lesson.task]
    reward = choices.base_reward[pair]
    for entry in range(choices.feature_start[pair], choices.feature_start[pair + 1]):
        reward += choices.feature_value[entry] * theta[choices.feature_index[entry]]
    arrival = outcome_of(dynamics, pair, task["goal"])
    if arrival != ABSENT:
        reward += dynamics.successor_probability[arrival] * task["goal_value"] * task["discount"]
    return reward


@inner_loop
def _is_available(tables: Tables, dynamics: Dynamics, lesson: Lesson, pair: Index) -> bool:
    dead_row = tables.tasks[lesson.task]["dead_row"]
    is_risky = False
    if dead_row != ABSENT:
        for outcome in range(dynamics.successor_start[pair], dynamics.successor_start[pair + 1]):
            is_risky |= tables.dead[dead_row, dynamics.successor_place[outcome]]
    return not is_risky


@inner_loop
def learn(
    learner: Learner,
    tables: Tables,
    dynamics: Dynamics,
    lesson: Lesson,
    time: Index,
    pair: Index,
    slot: Index,
    successor: Index,
    next_slots: Ints,
) -> None:
    """Learn from one step into a [world's state], whose actions have `next_slots`."""
    updates, values = learner.updates, learner.values
    update = updates[time]
    update["slot"], update["best"], update["best_value"] = slot, ABSENT, 0.0
    if tables.place[successor] != tables.tasks[lesson.task]["goal"]:
        for action, next_pair in enumerate(range(tables.pair_start[successor], tables.pair_start[successor + 1])):
            is_better = update["best"] == ABSENT or values[next_slots[action]] > update["best_value"]
            if is_better and _is_available(tables, dynamics, lesson, next_pair):
                update["best"], update["best_value"] = next_slots[action], values[next_slots[action]]
    reward = _reward(tables, dynamics, lesson, learner.settings[lesson.group], pair)
    update["error"] = reward + lesson.discount * update["best_value"] - values[slot]

    update["older"], updates[time - 1]["newer"] = time - 1, time
    before, learner.last_time[slot] = learner.last_time[slot], time
    update["replaced"] = before if lesson.first_time <= before < time else ABSENT
    if update["replaced"] != ABSENT:
        updates[updates[before]["newer"]]["older"] = updates[before]["older"]
        updates[updates[before]["older"]]["newer"] = updates[before]["newer"]

    at, trace = time, 1.0
    while at >= lesson.first_time and trace > _LEAST_TRACE:
        values[updates[at]["slot"]] += lesson.rate * update["error"] * trace
        trace *= (lesson.discount * lesson.trace) ** (at - updates[at]["older"])
        at = updates[at]["older"]


@inner_loop
def _unlearn(
    updates: Records,
    tables: Tables,
    lesson: Lesson,
    columns: Columns,
    time: Index,
    pair: Index,
    by_values: Floats,
    by_setting: Floats,
) -> None:
    """Take `by_values` back through one step of `learn`, and put the list back as it was."""
    update, decay = updates[time], lesson.discount * lesson.trace
    by_change, by_decay = by_values[update["slot"]], 0.0
    at = update["older"]
    lagged = decay ** (time - at - 1)  # the trace one step before, which its derivative needs even at λ = 0
    while at >= lesson.first_time and lagged > _LEAST_TRACE:
        by_change += by_values[updates[at]["slot"]] * lagged * decay
        by_decay += by_values[updates[at]["slot"]] * lagged * (time - at) * lesson.rate * update["error"]
        lagged *= decay ** (at - updates[at]["older"])
        at = updates[at]["older"]
    before = update["replaced"]
    if before != ABSENT:
        updates[updates[before]["newer"]]["older"] = before
        updates[updates[before]["older"]]["newer"] = before

    by_error = by_change * lesson.rate
    by_setting[columns.rate] += by_change * update["error"]
    by_setting[columns.trace] += by_decay * lesson.discount
    if columns.discount != ABSENT:
        by_setting[columns.discount] += by_decay * lesson.trace + by_error * update["best_value"]
    choices = tables.choices
    for entry in range(choices.feature_start[pair], choices.feature_start[pair + 1]):
        by_setting[choices.feature_index[entry]] += by_error * choices.feature_value[entry]
    by_values[update["slot"]] -= by_error
    if update["best"] != ABSENT:
        by_values[update["best"]] += by_error * lesson.discount


class Experience(NamedTuple):
    """Observed steps, as a learner meets them. Each row has an entry for each action of its state."""

    tables: Tables
    dynamics: Dynamics
    chronology: Chronology
    steps: Steps
    entry_start: Ints  # [row + 1]
    slot: Ints  # [entry]
    columns: Columns


class Learned(NamedTuple):
    """What `learn_along` finds."""

    values: Floats  # [entry], L just before that row's step
    bonus: Floats  # [entry], that times its weight
    updates: Records  # [row], with the prediction `error` of each step that has an outcome


@kernel
def learn_along(experience: Experience, settings: Floats) -> Learned:
    """Learn from all the steps in turn, under `settings` [group, parameter]."""
    tables, dynamics, chronology, steps, entry_start, slot, columns = experience
    learner = empty_learner(settings, slot.max() + 1 if len(slot) else 0, len(steps.number))
    values, bonus = np.zeros(len(slot)), np.zeros(len(slot))
    for trajectory in chronology.order:
        if not steps.is_possible[trajectory]:
            continue
        first, last = steps.first[trajectory], steps.first[trajectory] + steps.n_rows[trajectory] - 1
        lesson = lesson_of(tables, chronology, trajectory, settings, columns, first)
        offset = tables.tasks[lesson.task]["state_start"]
        for row in range(first, last + 1):
            for entry in range(entry_start[row], entry_start[row + 1]):
                values[entry] = learner.values[slot[entry]]
                bonus[entry] = settings[lesson.group, columns.weight] * values[entry]
            if row < last:
                pair = pair_taken(steps, row)
                taken = slot[entry_start[row] + pair - tables.pair_start[offset + steps.state[row]]]
                successor = offset + steps.state[row + 1]
                learn(learner, tables, dynamics, lesson, row, pair, taken, successor, slot[entry_start[row + 1] :])
    return Learned(values, bonus, learner.updates)


@kernel
def pull_back_learned(
    experience: Experience, settings: Floats, learned: Learned, by_bonus: Floats, by_settings: Floats
) -> None:
    """Add the gradient of Σ `by_bonus` · bonus to `by_settings` [group, parameter]."""
    tables, _, chronology, steps, entry_start, slot, columns = experience
    updates = learned.updates.copy()
    by_values = np.zeros(slot.max() + 1 if len(slot) else 0)
    for trajectory in chronology.order[::-1]:
        if not steps.is_possible[trajectory]:
            continue
        first, last = steps.first[trajectory], steps.first[trajectory] + steps.n_rows[trajectory] - 1
        lesson = lesson_of(tables, chronology, trajectory, settings, columns, first)
        by_setting = by_settings[lesson.group]
        for row in range(last, first - 1, -1):
            if row < last:
                _unlearn(updates, tables, lesson, columns, row, pair_taken(steps, row), by_values, by_setting)
            for entry in range(entry_start[row], entry_start[row + 1]):
                by_values[slot[entry]] += by_bonus[entry] * settings[lesson.group, columns.weight]
                by_setting[columns.weight] += by_bonus[entry] * learned.values[entry]
