"""The choices of a few jobs that have the same M, with a job in each lane."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.lanes import WIDTH
from bihrl.model.kernels.tables import BETA, Cotangents, Index, Jobs, Tables
from bihrl.model.solvers.choices import (
    Job,
    add_reward_gradient,
    choice_in,
    exit_weight_of,
    exits_of,
    is_available,
    is_goal,
    job_at,
    job_in,
    n_choices_in,
    omega_column,
    option_of,
    pairs_in,
    reward_of,
    room_for_job,
)
from bihrl.model.support.arrays import Floats, Ints

type _Indices = NDArray[np.uint64]  # unsigned, which spares the check for wrap-around


class Block(NamedTuple):
    """Its *items* are the available choices that any of its jobs has, by state. Tables have a last axis of lanes."""

    numbers: Ints  # [lane], of the jobs; the other lanes are idle
    item_start: _Indices  # [state + 1]; an ending has no items
    choice: Ints  # [item]
    option: _Indices  # [item], or the number of options for an action
    exit_start: _Indices  # [item + 1]
    exit_state: _Indices
    exit_weight: Floats
    reward: Floats  # table [item]
    log_weight: Floats  # table [option + 1]
    beta: Floats  # table [1]
    ahead: Floats  # table [state], the values that are being backed up
    q: Floats  # table [item of one state]
    policy: Floats  # likewise


class Gradients(NamedTuple):
    """Those in the tables of a `Block`, and in the values that it backs up to."""

    reward: Floats
    log_weight: Floats
    beta: Floats
    ahead: Floats
    values: Floats


@inner_loop
def is_ending(job: Job, state: int) -> bool:
    """Say whether a state is dead, terminal or the goal."""
    is_dead = len(job.dead) > 0 and job.dead[job.place[state]]
    return is_dead or is_goal(job, state) or len(pairs_in(job, state)) == 0


@inner_loop
def items_in(block: Block, state: int) -> range:
    """Return a state's items."""
    return range(block.item_start[state], block.item_start[state + 1])


@inner_loop
def exits_in(block: Block, item: Index) -> range:
    """Return the entries of an item's row of M."""
    return range(block.exit_start[item], block.exit_start[item + np.uint64(1)])


@subroutine
def _table(n_rows: Index, like: Floats) -> Floats:
    return aligned_table(np.int64(n_rows), np.int64(WIDTH), like)


@subroutine
def _choices_of(job: Job, jobs: Jobs, numbers: Ints) -> tuple[_Indices, Ints]:
    """Return `item_start` and `choice`."""
    is_used = np.zeros(len(job.omega), np.bool_)
    for number in numbers:
        for option in range(len(job.omega)):
            is_used[option] |= jobs.settings[number, omega_column(job, option)] > 0
    item_start = np.zeros(len(job.place) + 1, np.uint64)
    choices = np.empty(job.pair_start[-1] - job.pair_start[0] + job.option_start[-1] - job.option_start[0], np.int64)
    n_items = 0
    for state in range(len(job.place)):
        for at in range(0 if is_ending(job, state) else n_choices_in(job, state)):
            choice = choice_in(job, state, at)
            if (choice < job.pair_start[-1] or is_used[option_of(job, choice)]) and is_available(job, choice):
                choices[n_items] = choice
                n_items += 1
        item_start[state + 1] = n_items
    return item_start, choices[:n_items]


@subroutine
def block_of(tables: Tables, jobs: Jobs, numbers: Ints) -> Block:
    """Lay out some jobs of one task."""
    job = job_at(tables, jobs, numbers[0])
    item_start, choices = _choices_of(job, jobs, numbers)
    n_exits = most_items = 0
    for choice in choices:
        n_exits += len(exits_of(job, choice))
    for state in range(len(job.place)):
        most_items = max(most_items, n_choices_in(job, state))
    block = Block(
        numbers,
        item_start,
        choices,
        option=np.empty(len(choices), np.uint64),
        exit_start=np.zeros(len(choices) + 1, np.uint64),
        exit_state=np.empty(n_exits, np.uint64),
        exit_weight=np.empty(n_exits),
        reward=_table(len(choices), job.setting),
        log_weight=_table(len(job.omega) + 1, job.setting),
        beta=_table(np.int64(1), job.setting),
        ahead=_table(len(job.place), job.setting),
        q=_table(most_items, job.setting),
        policy=_table(most_items, job.setting),
    )
    _enter_choices(job, block)
    room = room_for_job(tables)
    for k, number in enumerate(numbers):
        _enter_job(job_in(room, tables, jobs, number), block, k)
    return block


@inner_loop
def _enter_choices(job: Job, block: Block) -> None:
    at = 0
    for item, choice in enumerate(block.choice):
        block.option[item] = len(job.omega) if choice < job.pair_start[-1] else option_of(job, choice)
        for entry in exits_of(job, choice):
            block.exit_state[at] = job.choices.exit_state[entry]
            block.exit_weight[at] = exit_weight_of(job, choice, entry)
            at += 1
        block.exit_start[item + 1] = at


@inner_loop
def _enter_job(job: Job, block: Block, k: int) -> None:
    for item, choice in enumerate(block.choice):
        block.reward[item, k] = reward_of(job, choice)
    for option, log_omega in enumerate(job.log_omega):
        block.log_weight[option, k] = log_omega
    block.beta[0, k] = job.beta


@subroutine
def zero_gradients(block: Block) -> Gradients:
    """Allocate gradients."""
    like = block.exit_weight
    by_state = _table(len(block.ahead), like), _table(len(block.ahead), like)
    return Gradients(
        _table(len(block.reward), like), _table(len(block.log_weight), like), _table(len(block.beta), like), *by_state
    )


@subroutine
def add_to_jobs(tables: Tables, jobs: Jobs, block: Block, by: Gradients, cotangents: Cotangents) -> None:
    """Carry each lane's gradients to its job's setting and arrival: the adjoint of `block_of`."""
    room = room_for_job(tables)
    for k, number in enumerate(block.numbers):
        _add_lane(
            job_in(room, tables, jobs, number), block, by, k, cotangents.settings[number], cotangents.arrival[number]
        )


@inner_loop
def _add_lane(job: Job, block: Block, by: Gradients, k: int, by_setting: Floats, by_arrival: Floats) -> None:
    for item, choice in enumerate(block.choice):
        add_reward_gradient(job, choice, by.reward[item, k], by_setting, by_arrival)
    for option, weight in enumerate(job.omega):
        if weight > 0:
            by_setting[omega_column(job, option)] += by.log_weight[option, k] / weight
    by_setting[BETA] += by.beta[0, k]
