"""A fixed number of backups from given values, and their adjoint. There is no fixed point to find.

    Q_d(s,c) = R_c(s) + Σ M_c(s,s') V_{d−1}(s')        V_d = B(V_{d−1}), and 0 at terminal states

A job's row of values holds V_{D−1} first, and then each *level* below it, down to V_0.
"""

import math

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.tables import BETA, BOLTZMANN, LOGSUMEXP, MAX, Cotangents, Jobs, Tables
from bihrl.model.solvers.choices import (
    Job,
    choice_in,
    is_goal,
    job_at,
    log_weight_of,
    n_choices_in,
    omega_column,
    option_of,
    pairs_in,
    pull_back_q,
    q_of,
)
from bihrl.model.solvers.damping import TIE
from bihrl.model.support.arrays import Floats, Ints


@kernel
def sweep_forwards(tables: Packed[Tables], jobs: Jobs, depth: Ints, backup: int, values: Floats) -> None:
    """Fill `values` [job, level, state] from each job's level `depth` − 1, whose endings are set first."""
    for number in range(len(depth)):
        job = job_at(tables.content, jobs, number)
        room = _room_for_choices(job)
        for state in range(len(job.place)):
            if _is_ending(job, state):
                values[number, : depth[number], state] = job.goal_value if is_goal(job, state) else 0.0
        for level in range(depth[number] - 1, 0, -1):
            _sweep(job, backup, values[number, level], room, values[number, level - 1])


@kernel
def sweep_backwards(
    tables: Packed[Tables], jobs: Jobs, depth: Ints, backup: int, values: Floats, cotangents: Cotangents
) -> None:
    """Carry `cotangents.values` down to the last level, and out to the settings. It is then 0 at the endings."""
    by_values = cotangents.values.reshape(values.shape)
    for number in range(len(depth)):
        job = job_at(tables.content, jobs, number)
        room = _room_for_choices(job)
        by_setting, by_arrival = cotangents.settings[number], cotangents.arrival[number]
        for level in range(depth[number]):
            for state in range(len(job.place)):
                if _is_ending(job, state):
                    by_values[number, level, state] = 0.0
            if level + 1 < depth[number]:
                ahead, by_ahead = values[number, level + 1], by_values[number, level + 1]
                _pull_back_sweep(job, backup, ahead, room, by_values[number, level], by_setting, by_arrival, by_ahead)


@subroutine
def _room_for_choices(job: Job) -> Floats:
    most = 0
    for state in range(len(job.place)):
        most = max(most, n_choices_in(job, state))
    return np.empty((2, most))


@inner_loop
def _is_ending(job: Job, state: int) -> bool:
    is_dead = len(job.dead) > 0 and job.dead[job.place[state]]
    return is_dead or is_goal(job, state) or len(pairs_in(job, state)) == 0


@shared_loop
def _sweep(job: Job, backup: int, ahead: Floats, room: Floats, values: Floats) -> None:
    q, policy = room[0], room[1]
    for state in range(len(job.place)):
        if not _is_ending(job, state):
            values[state] = _back_up(job, backup, ahead, state, q, policy)


@inner_loop
def _back_up(job: Job, backup: int, ahead: Floats, state: int, q: Floats, policy: Floats) -> float:
    """Return B(V)(s). Write Q, and π or, under "max", even shares for the best choices."""
    n_choices = n_choices_in(job, state)
    top = -np.inf
    for item in range(n_choices):
        choice = choice_in(job, state, item)
        policy[item] = log_weight_of(job, choice)
        q[item] = 0.0
        if policy[item] > -np.inf:
            q[item] = q_of(job, ahead, choice)
            policy[item] = q[item] if backup == MAX else job.beta * q[item] + policy[item]
            top = max(top, policy[item])
    total = mean = 0.0
    for item in range(n_choices):
        policy[item] = policy[item] >= top - TIE * abs(top) if backup == MAX else math.exp(policy[item] - top)
        total += policy[item]
        mean += policy[item] * q[item]
    for item in range(n_choices):
        policy[item] *= 1 / total
    if backup == LOGSUMEXP:
        return (top + math.log(total)) / job.beta
    return top if backup == MAX else mean / total


@shared_loop
def _pull_back_sweep(
    job: Job,
    backup: int,
    ahead: Floats,
    room: Floats,
    by_values: Floats,
    by_setting: Floats,
    by_arrival: Floats,
    by_ahead: Floats,
) -> None:
    """Add the gradient of a sweep. `state_lanes/adjoint.py` gives the formulas."""
    q, policy = room[0], room[1]
    for state in range(len(job.place)):
        if by_values[state] == 0:
            continue
        value = _back_up(job, backup, ahead, state, q, policy)
        for item in range(n_choices_in(job, state)):
            if policy[item] == 0:
                continue
            choice = choice_in(job, state, item)
            share, advantage = by_values[state] * policy[item], q[item] - value
            by_q = share * (1 + job.beta * advantage) if backup == BOLTZMANN else share
            pull_back_q(job, ahead, choice, by_q, by_setting, by_arrival, by_ahead)
            if backup != MAX:
                by_log_weight = share * (1 / job.beta if backup == LOGSUMEXP else advantage)
                by_setting[BETA] += by_log_weight * advantage
                if choice >= job.pair_start[-1]:
                    option = option_of(job, choice)
                    by_setting[omega_column(job, option)] += by_log_weight / job.omega[option]
