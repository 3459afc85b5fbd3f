"""What can be read from trajectories before any parameter is known."""

from typing import NamedTuple

import numpy as np

from bihrl.model.agents.recall import (
    N_RECALLED,
    NO_HABITS,
    begin_trajectory,
    empty_memory,
    outcome_of,
    remember_step,
)
from bihrl.model.kernels.compilation import kernel
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows
from bihrl.model.kernels.tables import Dynamics, Tables
from bihrl.model.support.arrays import Bools, Floats, Ints


class Starts(NamedTuple):
    """What is given of each trajectory, and not modelled."""

    task: Ints  # [trajectory]
    state: Ints  # [trajectory], its first
    subject: Ints  # [trajectory]; one with no subject has a number to itself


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
    recalled: Ints  # [row, entry], as in `habits.py`; no entries for an agent without habits


@kernel
def read_steps(tables: Tables, dynamics: Dynamics, starts: Starts, by_subject: Ints, repeats: int, rows: Rows) -> Steps:
    """Find each trajectory in `rows`, which may hold anything. `by_subject` orders them for the agent's memory."""
    n_trajectories = len(starts.task)
    state = np.zeros(len(rows) + 1, np.int64)
    number = np.zeros(len(rows), np.int64)
    first = np.zeros(n_trajectories, np.int64)
    n_steps = np.zeros(n_trajectories, np.int64)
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

    recalled = np.zeros((len(rows), 0 if repeats == NO_HABITS else N_RECALLED), np.int64)
    memory = empty_memory(dynamics, repeats)
    for trajectory in by_subject:
        if repeats == NO_HABITS or not is_possible[trajectory]:
            continue
        subject = starts.subject[trajectory]
        offset = tables.tasks[starts.task[trajectory]]["state_start"]
        begin_trajectory(memory, dynamics, subject, offset, starts.state[trajectory])
        for row in range(first[trajectory], first[trajectory] + n_steps[trajectory]):
            for entry in range(N_RECALLED):
                recalled[row, entry] = memory.recalled[entry]
            goes_on = row + 1 < len(rows) and rows[row + 1, TRAJECTORY] == trajectory
            successor = state[row + 1] if goes_on else state[row]
            remember_step(memory, dynamics, subject, offset, state[row], fit_pair[fit_start[row]], successor)
    pairs, probabilities = np.array(fit_pair), np.array(fit_probability)
    return Steps(state, number, first, n_steps, is_possible, fit_start, pairs, probabilities, recalled)
