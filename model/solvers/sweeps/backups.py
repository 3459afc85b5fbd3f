"""A fixed number of backups from given values, and their adjoint. There is no fixed point to find.

    Q_d(s,c) = R_c(s) + Σ M_c(s,s') V_{d−1}(s')        V_d = B(V_{d−1}), and 0 at terminal states

A job's row of values holds V_{D−1} first, and then each *level* below it, down to V_0. Jobs with the same M and depth
are swept together as a `Block`, with one in each lane. No lane's result depends on another's.
"""

import numpy as np

from bihrl.model.kernels.borrowing import borrowed
from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.simd.elementary import EXP_LIMIT, exp, log
from bihrl.model.kernels.simd.lanes import (
    WIDTH,
    Lanes,
    add_to_row,
    filled,
    if_below,
    lane,
    larger,
    magnitude,
    row,
    set_row,
)
from bihrl.model.kernels.tables import BOLTZMANN, LOGSUMEXP, MAX, Cotangents, Jobs, Tables
from bihrl.model.solvers.choices import Job, add_discount_gradient, is_goal, job_at
from bihrl.model.solvers.damping import TIE
from bihrl.model.solvers.sweeps.block import (
    Block,
    Gradients,
    add_to_jobs,
    block_of,
    exits_in,
    is_ending,
    items_in,
    zero_gradients,
)
from bihrl.model.support.arrays import Floats, Ints

_LEAST_LOGIT = -EXP_LIMIT[64]


def sweep_forwards(tables: Packed[Tables], jobs: Jobs, depth: Ints, backup: int, values: Floats) -> None:
    """Fill `values` [job, level, state] from each job's level `depth` − 1, whose endings are set first."""
    _forwards(tables, jobs, depth, np.lexsort((depth, jobs.task)), backup, values)


def sweep_backwards(
    tables: Packed[Tables], jobs: Jobs, depth: Ints, backup: int, values: Floats, cotangents: Cotangents
) -> None:
    """Carry `cotangents.values` down to the last level, and out to the settings. It is then 0 at the endings."""
    _backwards(tables, jobs, depth, np.lexsort((depth, jobs.task)), backup, values, cotangents)


@kernel
def _forwards(packed: Packed[Tables], jobs: Jobs, depth: Ints, order: Ints, backup: int, values: Floats) -> None:
    tables, jobs = borrowed((packed.content, jobs))
    while len(order):
        numbers = order[: _size_of_block(tables, jobs, depth, order)]
        order, job, n_levels = order[len(numbers) :], job_at(tables, jobs, numbers[0]), depth[numbers[0]]
        _set_endings(job, numbers, n_levels, job.goal_value, values)
        if n_levels > 1:
            block = block_of(tables, jobs, numbers)
            for level in range(n_levels - 1, 0, -1):
                _sweep(block, backup, level, values)


@kernel
def _backwards(
    packed: Packed[Tables], jobs: Jobs, depth: Ints, order: Ints, backup: int, values: Floats, cotangents: Cotangents
) -> None:
    by_values = cotangents.values.reshape(values.shape)
    tables, jobs, cotangents = borrowed((packed.content, jobs, cotangents))
    while len(order):
        numbers = order[: _size_of_block(tables, jobs, depth, order)]
        order, job, n_levels = order[len(numbers) :], job_at(tables, jobs, numbers[0]), depth[numbers[0]]
        if n_levels > 1:
            block = block_of(tables, jobs, numbers)
            by = zero_gradients(block)
            for level in range(1, n_levels):
                _pull_back_sweep(job, block, backup, level, values, by_values, by, cotangents.settings[numbers[0]])
            add_to_jobs(tables, jobs, block, by, cotangents)
        _set_endings(job, numbers, n_levels, 0.0, by_values)


@inner_loop
def _size_of_block(tables: Tables, jobs: Jobs, depth: Ints, order: Ints) -> int:
    """Count the first few jobs that are alike. With a free discount, each has an M of its own."""
    size, most = 1, 1 if len(tables.series.start) else min(WIDTH, len(order))
    while size < most and jobs.task[order[size]] == jobs.task[order[0]] and depth[order[size]] == depth[order[0]]:
        size += 1
    return size


@inner_loop
def _set_endings(job: Job, numbers: Ints, n_levels: int, at_goal: float, values: Floats) -> None:
    for state in range(len(job.place)):
        if is_ending(job, state):
            for number in numbers:
                for level in range(n_levels):
                    values[number, level, state] = at_goal if is_goal(job, state) else 0.0


@inner_loop
def _copy_to_lanes(values: Floats, numbers: Ints, level: int, table: Floats) -> None:
    for k, number in enumerate(numbers):
        for state in range(len(table)):
            table[state, k] = values[number, level, state]


@shared_loop
def _sweep(block: Block, backup: int, level: int, values: Floats) -> None:
    """Back up a level to the one above."""
    _copy_to_lanes(values, block.numbers, level, block.ahead)
    for state in range(len(block.ahead)):
        if len(items_in(block, state)):
            value = _back_up(block, backup, state)
            for k, number in enumerate(block.numbers):
                values[number, level - 1, state] = lane(value, k)


@inner_loop
def _back_up(block: Block, backup: int, state: int) -> Lanes:
    """Return B(V)(s). Write Q, and π or, under "max", even shares for the best choices."""
    items, beta = items_in(block, state), row(block.beta, 0)
    top = filled(beta, -np.inf)
    for at, item in enumerate(items):
        q, log_weight = row(block.reward, item), row(block.log_weight, block.option[item])
        for entry in exits_in(block, item):
            q += block.exit_weight[entry] * row(block.ahead, block.exit_state[entry])
        score = if_below(-np.inf, log_weight, q, -np.inf) if backup == MAX else beta * q + log_weight
        set_row(block.q, at, q)
        set_row(block.policy, at, score)
        top = larger(score, top)
    total = weighted = filled(beta, 0)
    for at in range(len(items)):
        gap = row(block.policy, at) - top
        if backup == MAX:
            odds = if_below(gap + TIE * magnitude(top), 0, 0, 1)
        else:
            odds = if_below(gap, _LEAST_LOGIT, 0, exp(gap))
        set_row(block.policy, at, odds)
        total += odds
        weighted += odds * row(block.q, at)
    inverse = 1 / total
    for at in range(len(items)):
        set_row(block.policy, at, row(block.policy, at) * inverse)
    if backup == LOGSUMEXP:
        return (top + log(total)) / beta
    return top if backup == MAX else weighted * inverse


@shared_loop
def _pull_back_sweep(
    job: Job, block: Block, backup: int, level: int, values: Floats, by_values: Floats, by: Gradients, by_first: Floats
) -> None:
    """Add the gradient of `_sweep`, whose formulas `state_lanes/adjoint.py` gives.

    That in a free discount goes to `by_first`, the setting of `job`, which is then alone.
    """
    beta, ahead = row(block.beta, 0), values[block.numbers[0], level]
    _copy_to_lanes(values, block.numbers, level, block.ahead)
    _copy_to_lanes(by_values, block.numbers, level - 1, by.values)
    for state in range(len(block.ahead)):
        if not (len(items_in(block, state)) and by.values[state].any()):
            continue
        value = _back_up(block, backup, state)
        for at, item in enumerate(items_in(block, state)):
            share, advantage = row(by.values, state) * row(block.policy, at), row(block.q, at) - value
            by_q = share * (1 + beta * advantage) if backup == BOLTZMANN else share
            add_to_row(by.reward, item, by_q)
            for entry in exits_in(block, item):
                add_to_row(by.ahead, block.exit_state[entry], block.exit_weight[entry] * by_q)
            add_discount_gradient(job, ahead, block.choice[item], lane(by_q, 0), by_first)
            if backup != MAX:
                by_log_weight = share / beta if backup == LOGSUMEXP else share * advantage
                add_to_row(by.log_weight, block.option[item], by_log_weight)
                add_to_row(by.beta, 0, by_log_weight * advantage)
    for state in range(len(block.ahead)):
        for k, number in enumerate(block.numbers):
            by_values[number, level, state] += by.ahead[state, k]
        set_row(by.ahead, state, 0)
