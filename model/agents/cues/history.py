"""What an agent remembers, and the value of each cue. Scoring and simulation both go through here.

States and actions go by their keys (`Dynamics`), so that memories carry over between tasks and ignore turns.
"""

import math
import threading
from typing import NamedTuple

import numba
import numpy as np

from bihrl.model.agents.steps import Steps, pair_taken
from bihrl.model.kernels.compilation import calling_python, inner_loop, kernel, subroutine
from bihrl.model.kernels.rows import ABSENT, Starts
from bihrl.model.kernels.tables import Dynamics, Index, Tables
from bihrl.model.solvers.choices import find
from bihrl.model.support.arrays import Bools, Floats, Ints

# The kinds of cue. Those from `STAY` to `REVISIT` are expectations over the next state, as a `TABLE` is.
REPEAT, REPEAT_IN_STATE, FAMILIAR, LAST_CHOICE, LEARNED, FUNCTION, STAY, BACK, TOWARD_GOAL, REVISIT, TABLE = range(11)
KEYS = ("previous", "previous_action", "state", "action", "next", "goal")  # of a table
_PREVIOUS, _PREVIOUS_ACTION, _STATE, _ACTION, _NEXT, _GOAL = range(len(KEYS))
LOGGED_TRAJECTORY, LOGGED_STATE, LOGGED_PAIR = range(3)
_COUNTS, _LAST_CHOICES, _LAST_OF_SUBJECT = range(3)  # what the hash table holds

python_cues = threading.local()  # its `fill` is called for the cues of the kind `FUNCTION`


class Cues(NamedTuple):
    """An agent's cues in a problem's worlds."""

    kind: Ints  # [cue]
    reaches_options: Bools  # [cue]
    distance: Floats  # [task, place], if any cue needs it
    radix: Ints  # [cue, key]; a table's row is found by Σ radix · (1 + key), where a key that it lacks has the radix 0
    row_start: Ints  # [cue + 1]
    row_key: Ints  # in order
    row_value: Floats


class Chronology(NamedTuple):
    """The trajectories that are modelled, and after them those that are only remembered."""

    starts: Starts
    memory: Ints  # [trajectory], whose long-term memory it reads and adds to
    group: Ints  # [trajectory], whose parameters it learns with
    order: Ints  # the trajectories, in the order in which they were made
    n_modelled: int
    memories: Ints  # [division, trajectory]: `memory`, and then those of the cues that have their own, numbered apart
    division: Ints  # [cue]


class Memory(NamedTuple):
    """All that has happened so far."""

    clock: Ints  # the current row of the log, and that at which this trajectory began
    log: Ints  # [row, field], with a row for each state entered
    last_visit: Ints  # [state key], a row of the log
    key: Ints  # [cell] of a hash table, 0 where it is free; no cells if no cue looks beyond the trajectory
    held: Floats  # [cell]


@subroutine
def empty_memory(cues: Cues, dynamics: Dynamics, chronology: Chronology, n_rows: Index) -> Memory:
    """Allocate a memory for at most this many states entered."""
    n_cells = 0
    for kind in cues.kind:
        if REPEAT_IN_STATE <= kind <= LEARNED:
            n_owners = 1 + max(chronology.memories.max(), chronology.starts.subject.max())
            n_entries = 3 * min(n_rows * len(chronology.memories), n_owners * len(dynamics.pair_key))
            n_cells = 2 ** int(math.log2(n_entries + 1) + 2)
    last_visit = np.full(len(dynamics.state_key), ABSENT)
    log = np.empty((n_rows, 3), np.int64)
    return Memory(np.full(2, ABSENT), log, last_visit, np.zeros(n_cells, np.int64), np.zeros(n_cells))


@inner_loop
def _hash_key(dynamics: Dynamics, what: Index, owner: Index, key: Index) -> int:
    return 1 + what + 3 * (key + owner * (len(dynamics.pair_key) + len(dynamics.state_key)))


@inner_loop
def _cell(memory: Memory, hash_key: int) -> int:
    """Return the cell that has this key, or else the free one that it would get (Fibonacci hashing)."""
    mask = len(memory.key) - 1
    cell = np.int64((np.uint64(hash_key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & mask
    while memory.key[cell] != hash_key and memory.key[cell] != 0:
        cell = (cell + 1) & mask
    return int(cell)


@inner_loop
def _claim(memory: Memory, hash_key: int) -> int:
    cell = _cell(memory, hash_key)
    memory.key[cell] = hash_key
    return cell


@inner_loop
def cell_of_pair(memory: Memory, dynamics: Dynamics, owner: Index, pair: Index) -> int:
    """Return the cell of an action in a long-term memory. One that was never taken has a free cell."""
    return _cell(memory, _hash_key(dynamics, np.int64(_COUNTS), owner, dynamics.pair_key[pair]))


@inner_loop
def enter(memory: Memory, dynamics: Dynamics, trajectory: Index, state: Index) -> None:
    """Take in the next [world's state] of a trajectory, or its first."""
    now = memory.clock[0] = memory.clock[0] + 1
    if now == 0 or memory.log[now - 1, LOGGED_TRAJECTORY] != trajectory:
        memory.clock[1] = now
    memory.log[now, LOGGED_TRAJECTORY] = trajectory
    memory.log[now, LOGGED_STATE] = state
    memory.log[now, LOGGED_PAIR] = ABSENT
    memory.last_visit[dynamics.state_key[state]] = now


@inner_loop
def take(memory: Memory, dynamics: Dynamics, chronology: Chronology, pair: Index) -> None:
    """Take in the action that was taken in the last state, inside an option or not."""
    row = memory.log[memory.clock[0]]
    row[LOGGED_PAIR] = pair
    if len(memory.key) == 0 or pair == ABSENT:
        return
    subject = chronology.starts.subject[row[LOGGED_TRAJECTORY]]
    here, action = dynamics.state_key[row[LOGGED_STATE]], 1 + dynamics.action_key[pair]
    for division in range(len(chronology.memories)):
        owner = chronology.memories[division, row[LOGGED_TRAJECTORY]]
        memory.held[_claim(memory, _hash_key(dynamics, np.int64(_COUNTS), owner, dynamics.pair_key[pair]))] += 1
        memory.held[_claim(memory, _hash_key(dynamics, np.int64(_LAST_CHOICES), owner, here))] = action
    memory.held[_claim(memory, _hash_key(dynamics, np.int64(_LAST_OF_SUBJECT), subject, here))] = action


@subroutine
def fill_cues(
    cues: Cues, tables: Tables, dynamics: Dynamics, chronology: Chronology, memory: Memory, values: Floats
) -> None:
    """Write the `values` [action, cue] in the state last entered. Those of the learner are left as they are."""
    now = memory.clock[0]
    trajectory, state = memory.log[now, LOGGED_TRAJECTORY], memory.log[now, LOGGED_STATE]
    task = chronology.starts.task[trajectory]
    has_functions = False
    for cue, kind in enumerate(cues.kind):
        has_functions |= kind == FUNCTION
        for action, pair in enumerate(range(tables.pair_start[state], tables.pair_start[state + 1])):
            if kind < LEARNED:
                values[action, cue] = _of_action(cue, kind, dynamics, chronology, memory, pair)
            elif kind >= STAY:
                values[action, cue] = 0.0
                for outcome in range(dynamics.successor_start[pair], dynamics.successor_start[pair + 1]):
                    value = _of_outcome(cues, cue, tables, task, dynamics, memory, pair, outcome)
                    values[action, cue] += dynamics.successor_probability[outcome] * value
    if has_functions:
        _fill_from_python(memory.log[: now + 1], values)


@inner_loop
def _of_action(cue: int, kind: int, dynamics: Dynamics, chronology: Chronology, memory: Memory, pair: int) -> float:
    now = memory.clock[0]
    if kind == REPEAT:
        is_first = now == memory.clock[1]
        return not is_first and dynamics.action_key[memory.log[now - 1, LOGGED_PAIR]] == dynamics.action_key[pair]
    trajectory, here = memory.log[now, LOGGED_TRAJECTORY], dynamics.state_key[memory.log[now, LOGGED_STATE]]
    owner = chronology.memories[chronology.division[cue], trajectory]
    if kind == FAMILIAR:
        return math.log1p(memory.held[cell_of_pair(memory, dynamics, owner, pair)])
    if kind == LAST_CHOICE:
        key = _hash_key(dynamics, np.int64(_LAST_CHOICES), owner, here)
    else:
        key = _hash_key(dynamics, np.int64(_LAST_OF_SUBJECT), chronology.starts.subject[trajectory], here)
    return memory.held[_cell(memory, key)] == 1 + dynamics.action_key[pair]


@inner_loop
def _of_outcome(
    cues: Cues, cue: int, tables: Tables, task: int, dynamics: Dynamics, memory: Memory, pair: int, outcome: int
) -> float:
    kind, now, record = cues.kind[cue], memory.clock[0], tables.tasks[task]
    state, place = memory.log[now, LOGGED_STATE], dynamics.successor_place[outcome]
    here, there = dynamics.state_key[state], dynamics.state_key[record["state_start"] + place]
    previous = ABSENT if now == memory.clock[1] else dynamics.state_key[memory.log[now - 1, LOGGED_STATE]]
    if kind == STAY:
        return there == here
    if kind == BACK:
        return there == previous and there != here
    if kind == TOWARD_GOAL:
        return cues.distance[task, dynamics.place[state]] - cues.distance[task, place]
    if kind == REVISIT:
        return memory.last_visit[there] >= memory.clock[1]
    goal = ABSENT if record["goal"] == ABSENT else dynamics.state_key[record["state_start"] + record["goal"]]
    radix = cues.radix[cue]
    key = radix[_PREVIOUS] * (1 + previous) + radix[_STATE] * (1 + here) + radix[_NEXT] * (1 + there)
    key += radix[_ACTION] * (1 + dynamics.action_key[pair]) + radix[_GOAL] * (1 + goal)
    if radix[_PREVIOUS_ACTION] and previous != ABSENT:
        key += radix[_PREVIOUS_ACTION] * (1 + dynamics.action_key[memory.log[now - 1, LOGGED_PAIR]])
    row = find(cues.row_key, cues.row_start[cue], cues.row_start[cue + 1], key)
    return 0.0 if row == ABSENT else cues.row_value[row]


def _call_python_cues(log: Ints, values: Floats) -> None:
    python_cues.fill(log, values)


@calling_python
def _fill_from_python(log: Ints, values: Floats) -> None:
    with numba.objmode():
        _call_python_cues(log, values)


@kernel
def cues_along(
    cues: Cues, tables: Tables, dynamics: Dynamics, chronology: Chronology, steps: Steps, entry_start: Ints
) -> Floats:
    """Return the cues [entry, cue] at every modelled step. Each row has an entry for each action."""
    values = np.zeros((entry_start[-1], len(cues.kind)))
    memory = empty_memory(cues, dynamics, chronology, len(steps.number))
    for trajectory in chronology.order:
        if not steps.is_possible[trajectory]:
            continue
        offset, first = tables.tasks[chronology.starts.task[trajectory]]["state_start"], steps.first[trajectory]
        for row in range(first, first + steps.n_rows[trajectory]):
            enter(memory, dynamics, trajectory, offset + steps.state[row])
            if row < first + steps.n_steps[trajectory]:
                if trajectory < chronology.n_modelled:
                    fill_cues(cues, tables, dynamics, chronology, memory, values[entry_start[row] :])
                take(memory, dynamics, chronology, pair_taken(steps, row))
    return values
