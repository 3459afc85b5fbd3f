"""What can be read from trajectories before any parameter is known."""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.kernels.tables import Dynamics, Index, Tables
from bihrl.model.solvers.choices import find
from bihrl.model.support.arrays import Bools, Floats, Ints


class Steps(NamedTuple):
    """Trajectories as the likelihood reads them. A step has the number of the row that it leaves.

    An action in a trajectory's last row is a step too, whose outcome was not recorded.
    """

    state: Ints  # [row + 1], of which the row holds the place
    number: Ints  # [row], how many steps come before it in the whole table
    first: Ints  # [trajectory], its first row
    n_steps: Ints  # [trajectory]
    is_possible: Bools  # [trajectory], whether it has the given start, and its task allows every step
    fit_start: Ints  # [row + 1], of the actions that fit a step: the recorded one, or any that could have made it
    fit_pair: Ints
    fit_probability: Floats  # P(s'|s,a)
    n_rows: Ints  # [trajectory]


@inner_loop
def outcome_of(dynamics: Dynamics, pair: Index, place: Index) -> int:
    """Return the entry of P(s'|s,a) that leads to a place, or ABSENT."""
    first, stop = dynamics.successor_start[pair], dynamics.successor_start[pair + 1]
    return find(dynamics.successor_place, first, stop, place)  # type: ignore[arg-type]  # one index gives one number


@inner_loop
def pair_taken(steps: Steps, row: Index) -> int:
    """Return the action of a step, or ABSENT if there is no step or several actions fit it."""
    return steps.fit_pair[steps.fit_start[row]] if steps.fit_start[row + 1] - steps.fit_start[row] == 1 else ABSENT


@kernel
def read_steps(tables: Tables, dynamics: Dynamics, starts: Starts, rows: Rows) -> Steps:
    """Find each trajectory in `rows`, which may hold anything."""
    n_trajectories = len(starts.task)
    state = np.zeros(len(rows) + 1, np.int64)
    number = np.zeros(len(rows), np.int64)
    first = np.zeros(n_trajectories, np.int64)
    n_steps = np.zeros(n_trajectories, np.int64)
    n_rows = np.zeros(n_trajectories, np.int64)
    is_possible = np.zeros(n_trajectories, np.bool_)
    fit_start = np.zeros(len(rows) + 1, np.int64)
    fit_pair = [np.int64(0) for _ in range(0)]
    fit_probability = [0.0 for _ in range(0)]
    n_before = 0
    for row in range(len(rows)):
        number[row] = n_before
        fit_start[row + 1] = fit_start[row]
        trajectory = rows[row, TRAJECTORY]
        if not 0 <= trajectory < n_trajectories:
            continue
        if row == 0 or rows[row - 1, TRAJECTORY] != trajectory:
            first[trajectory] = row
            state[row] = rows[row, STATE]
            is_possible[trajectory] = state[row] == starts.state[trajectory]
        goes_on = row + 1 < len(rows) and rows[row + 1, TRAJECTORY] == trajectory
        is_step = goes_on or rows[row, ACTION] != ABSENT
        n_steps[trajectory] = row - first[trajectory] + is_step
        n_rows[trajectory] = row - first[trajectory] + 1
        n_before += is_step
        # Each state is found as the successor of the one before, so none is out of bounds here.
        if is_possible[trajectory] and is_step:
            task = tables.tasks[starts.task[trajectory]]
            at = task["state_start"] + state[row]
            for pair in range(tables.pair_start[at], tables.pair_start[at + 1]):
                if rows[row, ACTION] != ABSENT and rows[row, ACTION] != tables.choices.label[pair]:
                    continue
                probability = 1.0
                if goes_on:
                    outcome = outcome_of(dynamics, pair, np.int64(rows[row + 1, STATE]))
                    if outcome == ABSENT:
                        continue
                    probability = dynamics.successor_probability[outcome]
                    state[row + 1] = dynamics.successor_state[outcome]
                fit_pair.append(np.int64(pair))
                fit_probability.append(probability)
            fit_start[row + 1] = len(fit_pair)
            is_dead = task["dead_row"] != ABSENT and tables.dead[task["dead_row"], tables.place[at]]
            is_over = is_dead or tables.place[at] == task["goal"]
            is_possible[trajectory] = fit_start[row + 1] > fit_start[row] and not is_over
    pairs, probabilities = np.array(fit_pair), np.array(fit_probability)
    return Steps(state, number, first, n_steps, is_possible, fit_start, pairs, probabilities, n_rows)
