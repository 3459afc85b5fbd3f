"""The choices on offer in one job, laid out so that a backup works on eight states at a time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.borrowing import borrowed
from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_zeros
from bihrl.model.kernels.simd.lanes import WIDTH
from bihrl.model.kernels.tables import BETA, Index, Jobs, Tables
from bihrl.model.solvers.choices import (
    Job,
    exit_weight_of,
    exits_of,
    is_available,
    is_goal,
    job_at,
    option_of,
    options_in,
    pairs_in,
    plain_reward,
    reward_of,
)
from bihrl.model.support.arrays import Bools, Floats, Ints


class ChoiceTable(NamedTuple):
    """A region's available choices with ω > 0, in the sliced ELLPACK format.

    States are sorted into *positions* by how many choices they have, most first, and cut into *slices* of `WIDTH`. A
    slice's *entries* are its states' first choices, then their second ones, and so on; gaps have the weight 0. The
    first slice holds no state, so position 0 keeps the value 0 and stands for every state outside the region. The
    goal is one of those: its value is counted in the rewards.
    """

    key: int  # of the region, as in `Regions`; ABSENT if the table is for one discount
    priced_at: Floats  # the setting that the rewards and weights are for; NaN at first
    is_on: Bools  # [option]
    order: Ints  # the positions, in the order that values spread
    state: Ints  # [position], or ABSENT
    n_actions: Ints  # [position]; they come before its options
    n_choices: Ints  # [position]
    slice_start: Ints  # [slice + 1], in entries
    choice: Ints  # [entry], or ABSENT
    log_weight: Floats  # [entry], log ω
    reward: Floats  # [entry]
    from_goal: Floats  # [entry], the part of the reward that stands for the goal's value
    exit_position: NDArray[np.uint32]  # [entry], the first exit; unsigned, which spares the check for wrap-around
    exit_weight: Floats  # [entry]
    extra_start: Ints  # [position + 1], the further exits, in order of their entries
    extra_entry: NDArray[np.uint32]
    extra_position: NDArray[np.uint32]
    extra_weight: Floats


type Workspace = Packed[tuple[int, list[ChoiceTable]]]  # the number of options, and one thread's tables by their hash

_MOST_TABLES, _MOST_CHOICES = 4096, 1_000_000  # in a workspace; the choices count whether or not they are on
_SLOTS_A_TABLE = 16  # that could be asked for, so that few collide; making the slots takes longer than a small solve
_GOLDEN = 0x61C8864680B583EB  # 2⁶⁴ over the square of the golden ratio


@inner_loop
def first_entry(table: ChoiceTable, position: int) -> int:
    """Return the entry of a position's first choice. Its others follow, `WIDTH` apart."""
    return table.slice_start[position // WIDTH] + position % WIDTH


@kernel
def empty_workspace(tables: Packed[Tables], jobs: Jobs, n_strata: int) -> Workspace:
    """Return a workspace that suits no region. `jobs` are any, and at least one."""
    empty = _lay_out(job_at(tables.content, jobs, np.int64(0)), np.int64(ABSENT), jobs.stratum[:0])
    n_wanted = min(_SLOTS_A_TABLE * n_strata * 2.0**tables.content.n_options, _MOST_TABLES)
    n_tables = min(_MOST_CHOICES // (len(tables.content.choices.label) + 1) + 1, int(n_wanted))
    return Packed((tables.content.n_options, [empty] * n_tables))


@subroutine
def choice_table_of(
    tables: Packed[Tables], jobs: Jobs, number: Index, key: int, padded_region: Ints, workspace: Workspace
) -> ChoiceTable:
    """Lay out one job's region: its states in the order that values spread, and then any number of ABSENT.

    In a small world that takes as long as the solve, so a table is used again for the same options and discount. It
    still needs `price_choices`, and lasts until the next call.
    """
    n_options, recent = workspace.content
    omega = jobs.settings[number, BETA - n_options : BETA]
    slot = _hash(key, omega) % len(recent)
    if not _suits(borrowed(recent[slot]), key, omega):
        recent[slot] = _lay_out(job_at(tables.content, jobs, number), key, padded_region)
    return borrowed(recent[slot])


@inner_loop
def _hash(key: int, omega: Floats) -> int:
    """Multiply and add (Knuth 1998, section 6.4)."""
    found = key * _GOLDEN
    for weight in omega:
        found = (found + (weight > 0)) * _GOLDEN
    return found >> 32


@inner_loop
def _suits(table: ChoiceTable, key: int, omega: Floats) -> bool:
    is_same = key == table.key
    for option, weight in enumerate(omega):
        is_same &= table.is_on[option] == (weight > 0)
    return is_same


@subroutine
def _lay_out(job: Job, key: Index, padded_region: Ints) -> ChoiceTable:
    """Fill all but the rewards and the options' weights."""
    n_states = 0
    while n_states < len(padded_region) and padded_region[n_states] != ABSENT:
        n_states += 1
    region = padded_region[:n_states]
    width = np.zeros(n_states, np.int64)
    widest, n_extra = _count_choices(job, region, width)

    n_slices = 1 + (n_states + WIDTH - 1) // WIDTH
    by_position = np.zeros((3, n_slices * WIDTH), np.int64)
    state, n_actions, n_choices = by_position[0], by_position[1], by_position[2]
    position = np.zeros(len(job.block), np.int64)
    _sort_by_width(region, width, np.zeros(widest + 1, np.int64), state, n_choices, position)
    order = np.empty(n_states, np.int64)
    for at in range(n_states):
        order[at] = position[region[at]]

    slice_start = np.zeros(n_slices + 1, np.int64)
    for number in range(n_slices):
        slice_start[number + 1] = slice_start[number] + WIDTH * n_choices[number * WIDTH]
    n_entries = slice_start[-1]
    by_entry = aligned_zeros(4 * n_entries, job.setting).reshape(4, n_entries)
    is_on = np.empty(len(job.omega), np.bool_)
    for option, weight in enumerate(job.omega):
        is_on[option] = weight > 0
    priced_at = np.empty(len(job.setting))
    priced_at.fill(np.nan)
    table = ChoiceTable(
        ABSENT if len(job.by_discount) else int(key),
        priced_at,
        is_on,
        order,
        state,
        n_actions,
        n_choices,
        slice_start,
        np.empty(n_entries, np.int64),
        by_entry[0],
        by_entry[1],
        by_entry[3],
        np.zeros(n_entries, np.uint32),
        by_entry[2],
        np.zeros(len(state) + 1, np.int64),
        np.zeros(n_extra, np.uint32),
        np.zeros(n_extra, np.uint32),
        np.zeros(n_extra),
    )
    _list_choices(job, position, table)
    if job.goal != ABSENT:
        _allow_for_goal(job, table)
    return table


@inner_loop
def _n_further_exits(job: Job, choice: Index) -> int:
    exit_start = job.choices.exit_start
    return max(exit_start[np.uint64(choice + 1)] - exit_start[np.uint64(choice)] - 1, 0)


@inner_loop
def _count_choices(job: Job, region: Ints, width: Ints) -> tuple[int, int]:
    """Fill `width` with each state's number of choices; return the largest, and the number of further exits."""
    widest = n_extra = 0
    for at, state in enumerate(region):
        for choice in pairs_in(job, state):
            if is_available(job, choice):
                width[at] += 1
                n_extra += _n_further_exits(job, choice)
        for choice in options_in(job, state):
            if job.omega[np.uint64(option_of(job, choice))] > 0 and is_available(job, choice):
                width[at] += 1  # in memory: with a local count, LLVM would vectorise this loop with slow gathers
                n_extra += _n_further_exits(job, choice)
        widest = max(widest, width[at])
    return widest, n_extra


@inner_loop
def _sort_by_width(region: Ints, width: Ints, wider: Ints, state_at: Ints, width_at: Ints, position: Ints) -> None:
    """Sort by counting. `wider[k]` states have over k choices, so that is where those with k begin."""
    for count in width:
        wider[count - 1] += 1
    for count in range(len(wider) - 2, -1, -1):
        wider[count] += wider[count + 1]
    for at in range(len(state_at)):
        state_at[at] = ABSENT
    for i, state in enumerate(region):
        position[state] = at = WIDTH + wider[width[i]]
        state_at[at] = state
        width_at[at] = width[i]
        wider[width[i]] += 1


@inner_loop
def _list_choices(job: Job, position: Ints, table: ChoiceTable) -> None:
    n_extra = 0
    for at in range(WIDTH, len(table.state)):
        state = table.state[at]
        entry = first_entry(table, at)
        if state == ABSENT:
            table.choice[entry] = ABSENT
            entry += WIDTH  # one choice that is worth nothing keeps the value at 0
        else:
            for choice in pairs_in(job, state):
                if is_available(job, choice):
                    table.n_actions[at] += 1
                    n_extra = _enter(job, choice, position, table, np.uint64(entry), n_extra)
                    entry += WIDTH
            for choice in options_in(job, state):
                if table.is_on[np.uint64(option_of(job, choice))] and is_available(job, choice):
                    n_extra = _enter(job, choice, position, table, np.uint64(entry), n_extra)
                    entry += WIDTH
        for gap in range(entry, table.slice_start[at // WIDTH + 1], WIDTH):
            table.choice[gap] = ABSENT
            table.log_weight[gap] = -np.inf
        table.extra_start[at + 1] = n_extra


@inner_loop
def _enter(job: Job, choice: int, position: Ints, table: ChoiceTable, entry: np.uint64, n_extra: int) -> int:
    """Write one choice into `entry` as if there were no goal, and return how many further exits the table then has."""
    choices = job.choices
    table.choice[entry] = choice
    exits = exits_of(job, choice)
    if exits.start < exits.stop:
        table.exit_position[entry] = position[np.uint64(choices.exit_state[exits.start])]
        table.exit_weight[entry] = choices.exit_weight[exits.start]
    for further in range(np.int64(exits.start) + 1, np.int64(exits.stop)):
        table.extra_entry[n_extra] = entry
        table.extra_position[n_extra] = position[choices.exit_state[further]]
        table.extra_weight[n_extra] = choices.exit_weight[further]
        n_extra += 1
    return n_extra


@inner_loop
def _allow_for_goal(job: Job, table: ChoiceTable) -> None:
    """Correct the exits' weights, and fill `from_goal`. Jobs without a goal are spared this pass."""
    n_extra = 0
    for position in range(WIDTH, len(table.state)):
        entry = np.uint64(first_entry(table, position))
        for _ in range(table.n_choices[position]):
            choice = table.choice[entry]
            exits = exits_of(job, choice)
            for exit_entry in exits:
                weight = exit_weight_of(job, choice, exit_entry)
                if is_goal(job, job.choices.exit_state[exit_entry]):
                    table.from_goal[entry] += weight * job.goal_value
                if exit_entry == exits.start:
                    table.exit_weight[entry] = weight
                else:
                    table.extra_weight[n_extra] = weight
                    n_extra += 1
            entry += np.uint64(WIDTH)


@inner_loop
def price_choices(job: Job, table: ChoiceTable) -> None:
    """Fill what depends on the parameters, unless β alone has changed."""
    is_same = not math.isnan(table.priced_at[BETA])
    for column, value in enumerate(job.setting):
        is_same &= table.priced_at[column] == value or column == len(job.setting) - 1
        table.priced_at[column] = value
    if is_same:
        return
    for entry, choice in enumerate(table.choice):
        if choice == ABSENT:
            continue
        if job.goal == ABSENT:
            table.reward[entry] = plain_reward(job, choice)
        else:
            table.reward[entry] = reward_of(job, choice) + table.from_goal[entry]
        if choice >= job.pair_start[-1]:
            table.log_weight[entry] = job.log_omega[np.uint64(option_of(job, choice))]
