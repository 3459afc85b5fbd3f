"""What a choice is worth in one job: Q(s,c) = R_c(s) + Σ M_c(s,s') V(s').

The tables hold R and M for the world without a goal. A goal g changes two things. V(g) is pinned to its reward / γ,
which pays the step that enters it. And an option that sees the goal stops there, so that

    R_c(s) ← R_c(s) + H (V(g) − R_rest)        M_c(s,·) ← M_c(s,·) − H M_rest(·)

for each of its passages, where "rest" is what it would have earned and reached from g on. Where the discount is
a parameter there are no passages, and each job works out its own R and M from the tables' power series.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine, views
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import BETA, Choices, Index, Jobs, Records, Tables
from bihrl.model.support.arrays import Bools, Floats, Ints

# Numba tests each signed index for wrap-around, which would take much of these loops' time.
_ONE = np.uint64(1)
_CANCELLED = 1e-9  # no more of an exit is left by rounding, where the option surely stops at the goal before it


class Job(NamedTuple):
    """One of `Jobs`, with its own parts of the tables."""

    choices: Choices
    pair_start: Ints  # [state + 1]
    option_start: Ints  # [state + 1]
    block: Ints  # [state]
    place: Ints  # [state]
    dead: Bools  # [place], or empty if none is
    state_offset: int  # into arrays by [world's state]
    discount: float
    goal: int
    goal_value: float
    overlooks_goal: bool
    passages: Records
    arrival: Floats  # [state], or empty
    setting: Floats  # [parameter]
    beta: float
    omega: Floats  # [option]
    log_omega: Floats  # [option]
    by_discount: Floats  # the derivative of each number of the `Series`; empty if the discount is fixed


@subroutine
def job_at(tables: Tables, jobs: Jobs, number: Index) -> Job:
    """Pick out one job."""
    return job_in(room_for_job(tables), tables, jobs, number)


@views
def room_for_job(tables: Tables) -> Floats:
    """Allocate what `job_in` writes."""
    return np.empty(tables.n_options + 2 * len(tables.series.start) + tables.series.n_powers)


@views
def job_in(room: Floats, tables: Tables, jobs: Jobs, number: Index) -> Job:
    """Pick out one job, which lasts until the `room` is used again."""
    task = tables.tasks[jobs.task[number]]
    start, stop = task["state_start"], task["state_stop"]
    setting = jobs.settings[number]
    omega = setting[BETA - tables.n_options : BETA]
    log_omega = room[: len(omega)]
    for option, weight in enumerate(omega):
        log_omega[option] = math.log(weight) if weight > 0 else -np.inf
    choices, discount, by_discount = tables.choices, task["discount"], log_omega[:0]
    if len(tables.series.start):
        discount = setting[BETA - tables.n_options - 1]
        size = len(tables.series.start)
        numbers, by_discount = room[len(omega) :][:size], room[len(omega) + size :][:size]
        _sum_series(tables, start, stop, discount, room[len(omega) + 2 * size :], numbers, by_discount)
        by_feature = numbers[len(choices.base_reward) :]
        choices = Choices(
            choices.label,
            numbers[: len(choices.base_reward)],
            choices.feature_start,
            choices.feature_index,
            by_feature[: len(choices.feature_value)],
            choices.exit_start,
            choices.exit_state,
            by_feature[len(choices.feature_value) :],
        )
    return Job(
        choices,
        tables.pair_start[start : stop + 1],
        tables.option_start[start : stop + 1],
        tables.block[start:stop],
        tables.place[start:stop],
        tables.dead[0, :0] if task["dead_row"] == ABSENT else tables.dead[task["dead_row"]],
        start,
        discount,
        task["goal"],
        task["goal_value"] * (task["discount"] / discount),
        task["overlooks_goal"],
        tables.passages[task["passage_start"] : task["passage_stop"]],
        jobs.arrival[number],
        setting,
        setting[BETA],
        omega,
        log_omega,
        by_discount,
    )


@shared_loop
def _sum_series(
    tables: Tables, start: int, stop: int, discount: float, powers: Floats, numbers: Floats, derivatives: Floats
) -> None:
    """Sum the series, and their derivatives, for the choices of one world."""
    fixed, series = tables.choices, tables.series
    for power in range(len(powers)):
        powers[power] = powers[power - 1] * discount if power else 1.0
    features_at = len(fixed.base_reward)
    exits_at = features_at + len(fixed.feature_value)
    for row_start in (tables.pair_start, tables.option_start):
        first, last = row_start[start], row_start[stop]
        for span in (
            range(first, last),
            range(features_at + fixed.feature_start[first], features_at + fixed.feature_start[last]),
            range(exits_at + fixed.exit_start[first], exits_at + fixed.exit_start[last]),
        ):
            for at in span:
                numbers[at] = derivatives[at] = 0.0
                for term in range(series.start[at], series.start[at + 1]):
                    power = series.power[term]
                    numbers[at] += series.coefficient[term] * powers[power]
                    derivatives[at] += series.coefficient[term] * power * powers[power - 1]


@inner_loop
def pairs_in(job: Job, state: Index) -> range:
    """Return a state's actions, as choices."""
    return range(job.pair_start[state], job.pair_start[state + 1])


@inner_loop
def options_in(job: Job, state: Index) -> range:
    """Return the options that can start in a state, as choices, whatever their weights."""
    return range(job.option_start[state], job.option_start[state + 1])


@inner_loop
def n_choices_in(job: Job, state: Index) -> int:
    """Count a state's actions and options."""
    return len(pairs_in(job, state)) + len(options_in(job, state))


@inner_loop
def choice_in(job: Job, state: Index, item: Index) -> int:
    """Return one of a state's choices by its place among them. The actions come first."""
    beyond = job.pair_start[state] + item - job.pair_start[state + 1]
    return job.pair_start[state] + item if beyond < 0 else job.option_start[state] + beyond


@inner_loop
def option_of(job: Job, choice: Index) -> int:
    """Return the number of the option that a choice starts."""
    return job.choices.label[np.uint64(choice)]


@inner_loop
def exits_of(job: Job, choice: Index) -> range:
    """Return the entries of a choice's row of M."""
    row = np.uint64(choice)
    return range(np.uint64(job.choices.exit_start[row]), np.uint64(job.choices.exit_start[row + _ONE]))


@inner_loop
def features_of(job: Job, choice: Index) -> range:
    """Return the entries of a choice's row of features."""
    row = np.uint64(choice)
    return range(np.uint64(job.choices.feature_start[row]), np.uint64(job.choices.feature_start[row + _ONE]))


@inner_loop
def passages_of(job: Job, choice: Index) -> range:
    """Return a choice's entries of `job.passages`."""
    wanted = np.int64(choice)
    first, stop = 0, len(job.passages) if wanted >= job.pair_start[-1] else 0  # an action has none
    while first < stop:
        middle = (first + stop) // 2
        if job.passages[middle]["choice"] < wanted:
            first = middle + 1
        else:
            stop = middle
    while stop < len(job.passages) and job.passages[stop]["choice"] == wanted:
        stop += 1
    return range(first, stop)


@inner_loop
def plain_reward(job: Job, choice: Index) -> float:
    """Return base + features · θ, which takes no notice of the goal."""
    choices = job.choices
    reward = choices.base_reward[np.uint64(choice)]
    for entry in features_of(job, choice):
        reward += choices.feature_value[entry] * job.setting[np.uint64(choices.feature_index[entry])]
    return reward


@inner_loop
def _has_arrival(job: Job, choice: Index) -> bool:
    return len(job.arrival) > 0 and np.int64(choice) < job.pair_start[-1]


@inner_loop
def _arrival_reward(job: Job, choice: Index) -> float:
    reward = 0.0
    if _has_arrival(job, choice):
        for entry in exits_of(job, choice):
            reward += job.choices.exit_weight[entry] / job.discount * job.arrival[job.choices.exit_state[entry]]
    return reward


@inner_loop
def reward_of(job: Job, choice: Index) -> float:
    """Return R_c(s)."""
    reward = plain_reward(job, choice)
    for at in passages_of(job, choice):
        passage = job.passages[at]
        reward += passage["weight"] * (job.goal_value - plain_reward(job, np.int64(passage["rest"])))
    return reward + _arrival_reward(job, choice)


@inner_loop
def exit_weight_of(job: Job, choice: Index, entry: Index) -> float:
    """Return M_c(s,s') for one of `exits_of` the choice."""
    choices = job.choices
    weight = choices.exit_weight[entry]
    for at in passages_of(job, choice):
        passage = job.passages[at]
        rest = passage["rest"]
        found = find(
            choices.exit_state, choices.exit_start[rest], choices.exit_start[rest + 1], choices.exit_state[entry]
        )
        if found >= 0:
            weight -= passage["weight"] * choices.exit_weight[found]
    return weight


@inner_loop
def is_goal(job: Job, state: Index) -> bool:
    """Say whether entering a state reaches the job's goal."""
    return job.place[np.uint64(state)] == job.goal


@inner_loop
def is_available(job: Job, choice: Index) -> bool:
    """Say whether a choice cannot lead to a dead state."""
    if len(job.dead) == 0:
        return True
    for entry in exits_of(job, choice):
        state = job.choices.exit_state[entry]
        is_dead = state < len(job.place) and job.dead[job.place[state]]  # a learned option's exit is no state
        if is_dead and exit_weight_of(job, choice, entry) > _CANCELLED * job.choices.exit_weight[entry]:
            return False
    return True


@inner_loop
def find(ordered: Ints, first: Index, stop: Index, wanted: Index) -> int:
    """Return the place of `wanted` in ``ordered[first:stop]``, or −1."""
    low, high = np.int64(first), np.int64(stop)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return int(low) if low < stop and ordered[low] == wanted else -1


@inner_loop
def _plain_q(job: Job, values: Floats, choice: Index) -> float:
    q = plain_reward(job, choice)
    for entry in exits_of(job, choice):
        q += job.choices.exit_weight[entry] * values[np.uint64(job.choices.exit_state[entry])]
    return q


@inner_loop
def q_of(job: Job, values: Floats, choice: Index) -> float:
    """Return Q(s,c). Each passage puts the goal's value in place of that of the rest."""
    q = _plain_q(job, values, choice)
    for at in passages_of(job, choice):
        passage = job.passages[at]
        q += passage["weight"] * (job.goal_value - _plain_q(job, values, np.int64(passage["rest"])))
    return q + _arrival_reward(job, choice)


@inner_loop
def _add_feature_gradient(job: Job, choice: Index, by_reward: float, by_setting: Floats) -> None:
    for entry in features_of(job, choice):
        by_setting[np.uint64(job.choices.feature_index[entry])] += by_reward * job.choices.feature_value[entry]


@inner_loop
def add_passage_gradient(job: Job, choice: Index, by_reward: float, by_setting: Floats) -> None:
    """Take off the gradients in θ of what the choice does not earn, because it stops at the goal."""
    for at in passages_of(job, choice):
        passage = job.passages[at]
        _add_feature_gradient(job, np.int64(passage["rest"]), -by_reward * passage["weight"], by_setting)


@inner_loop
def add_reward_gradient(job: Job, choice: Index, by_reward: float, by_setting: Floats, by_arrival: Floats) -> None:
    """Add `by_reward` · ∂R_c/∂(θ, arrival): the adjoint of `reward_of`."""
    _add_feature_gradient(job, choice, by_reward, by_setting)
    add_passage_gradient(job, choice, by_reward, by_setting)
    if _has_arrival(job, choice):
        for entry in exits_of(job, choice):
            by_arrival[job.choices.exit_state[entry]] += by_reward * job.choices.exit_weight[entry] / job.discount


@inner_loop
def add_discount_gradient(job: Job, values: Floats, choice: Index, by_q: float, by_setting: Floats) -> None:
    """Add `by_q` · ∂Q(s,c)/∂γ, if γ is free. V is held still, but for the goal's, which is its reward / γ."""
    if len(job.by_discount) == 0:
        return
    choices = job.choices
    by_features = job.by_discount[len(choices.base_reward) :]
    by_exits = by_features[len(choices.feature_value) :]
    derivative = job.by_discount[choice]
    for entry in features_of(job, choice):
        derivative += by_features[entry] * job.setting[choices.feature_index[entry]]
    for entry in exits_of(job, choice):
        state = choices.exit_state[entry]
        if is_goal(job, state):
            derivative += (by_exits[entry] - choices.exit_weight[entry] / job.discount) * job.goal_value
        else:
            derivative += by_exits[entry] * values[state]
    by_setting[omega_column(job, np.int64(0)) - 1] += by_q * derivative


@inner_loop
def _add_values_gradient(job: Job, choice: Index, by_q: float, by_values: Floats) -> None:
    for entry in exits_of(job, choice):
        by_values[np.uint64(job.choices.exit_state[entry])] += by_q * job.choices.exit_weight[entry]


@inner_loop
def pull_back_q(
    job: Job, values: Floats, choice: Index, by_q: float, by_setting: Floats, by_arrival: Floats, by_values: Floats
) -> None:
    """Add `by_q` times the gradient of `q_of`."""
    add_reward_gradient(job, choice, by_q, by_setting, by_arrival)
    add_discount_gradient(job, values, choice, by_q, by_setting)
    _add_values_gradient(job, choice, by_q, by_values)
    for at in passages_of(job, choice):
        passage = job.passages[at]
        _add_values_gradient(job, np.int64(passage["rest"]), -by_q * passage["weight"], by_values)


@inner_loop
def omega_column(job: Job, option: Index) -> int:
    """Return the column of an option's weight in a setting."""
    return len(job.setting) + BETA - len(job.omega) + int(option)


@kernel
def all_q(tables: Tables, jobs: Jobs, values: Floats) -> Floats:
    """Return Q [choice] for the first job, whose world must be the only one; NaN where it is unavailable."""
    job = job_at(tables, jobs, np.int64(0))
    q = np.empty(len(job.choices.label))
    for choice in range(len(q)):
        q[choice] = q_of(job, values, choice) if is_available(job, choice) else np.nan
    return q
