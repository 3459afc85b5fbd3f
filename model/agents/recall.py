"""What the agent remembers, and which actions each habit favours because of it.

A habit adds weight · cue(action) to the logit of each primitive action; a lapse is no habit in that sense. A cue sees
only the action and what is `recalled`. That names places, and never the states of a world with turns (`tables.py`).
docs/development.md lists the steps of adding a habit.
"""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import Dynamics, Index
from bihrl.model.solvers.choices import find
from bihrl.model.support.arrays import Ints
from bihrl.model.support.parameters import COLUMN

# Which earlier action perseveration favours. Other habits alone run under PREVIOUS, and none under NO_HABITS.
REPEATS = ("previous", "state")
PREVIOUS, IN_STATE, NO_HABITS = range(len(REPEATS) + 1)

# What the agent recalls at one step, as a short vector. An entry is ABSENT where there is nothing to recall.
# `remember_step` sets the entries that look back, and `_recall_state` those that depend on where the agent now is.
N_RECALLED = 2
_ACTION_TO_REPEAT, _PLACE_JUST_LEFT = range(N_RECALLED)

_PERSEVERATION = COLUMN["perseveration"]
_BACKTRACKING = COLUMN["backtracking"]


class Memory(NamedTuple):
    """One agent's memory, which subjects use in turn."""

    repeats: int
    recalled: Ints  # [N_RECALLED], at the current step
    last_action: Ints  # [state key], under IN_STATE
    last_subject: Ints  # [state key], who took that action


@inner_loop
def cue(habit: Index, dynamics: Dynamics, recalled: Ints, pair: int) -> float:
    """Return how much a habit, named by its column in a setting, favours an action."""
    if habit == _PERSEVERATION:  # 1 if it repeats the remembered action
        return 1.0 if dynamics.action_key[pair] == recalled[_ACTION_TO_REPEAT] else 0.0
    if habit == _BACKTRACKING:  # its probability of returning to the state just left
        outcome = outcome_of(dynamics, pair, recalled[_PLACE_JUST_LEFT])
        return 0.0 if outcome == ABSENT else dynamics.successor_probability[outcome]
    return np.nan


@inner_loop
def outcome_of(dynamics: Dynamics, pair: int, place: Index) -> int:
    """Return the entry of P(s'|s,a) that leads to a place, or ABSENT."""
    return find(dynamics.successor_place, dynamics.successor_start[pair], dynamics.successor_start[pair + 1], place)


@kernel
def empty_memory(dynamics: Dynamics, repeats: int) -> Memory:
    """Allocate a memory."""
    n_keys = len(dynamics.state_key) if repeats == IN_STATE else 0
    memory = Memory(repeats, np.zeros(N_RECALLED, np.int64), np.zeros(n_keys, np.int64), np.zeros(n_keys, np.int64))
    memory.last_subject.fill(ABSENT)
    return memory


@inner_loop
def begin_trajectory(memory: Memory, dynamics: Dynamics, subject: int, state_offset: int, state: int) -> None:
    """Set `memory.recalled` for a first step."""
    memory.recalled.fill(ABSENT)
    _recall_state(memory, dynamics.state_key[state_offset + state], subject)


@inner_loop
def remember_step(
    memory: Memory, dynamics: Dynamics, subject: int, state_offset: int, state: int, pair: int, successor: int
) -> None:
    """Take in a step, inside an option or not, and set `memory.recalled` for the next."""
    left, entered = dynamics.place[state_offset + state], dynamics.place[state_offset + successor]
    memory.recalled[_PLACE_JUST_LEFT] = ABSENT if entered == left else left
    memory.recalled[_ACTION_TO_REPEAT] = dynamics.action_key[pair]
    if memory.repeats == IN_STATE:
        memory.last_action[dynamics.state_key[state_offset + state]] = dynamics.action_key[pair]
        memory.last_subject[dynamics.state_key[state_offset + state]] = subject
    _recall_state(memory, dynamics.state_key[state_offset + successor], subject)


@inner_loop
def _recall_state(memory: Memory, state_key: int, subject: int) -> None:
    if memory.repeats == IN_STATE:
        has_been_here = memory.last_subject[state_key] == subject
        memory.recalled[_ACTION_TO_REPEAT] = memory.last_action[state_key] if has_been_here else ABSENT
