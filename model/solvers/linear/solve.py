"""Plans under "logsumexp" at γ = 1, where each choice has one exit: recursive logit (Fosgerau et al. 2013).

There z = exp β V solves z = W z, with W(s,s') = Σ_c ω_c exp β R_c(s) over the choices from s to s'. It is 1 in terminal
states, and pinned to exp β (goal reward) in the goal's states D. With G = (I − W)⁻¹ for the world without a goal,

    z = G (1_terminal + 1_D y),        where y makes z[D] what it must be

so one factorisation serves all goals, with a goal in each lane.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.elementary import EXP_LIMIT, log
from bihrl.model.kernels.simd.lanes import WIDTH, Lanes, filled, if_below, lane, larger, magnitude, row, set_row
from bihrl.model.kernels.tables import LINEAR, Flag, Jobs, Solution, Tables
from bihrl.model.solvers.choices import Job, job_at, option_of, options_in, pairs_in, plain_reward
from bihrl.model.solvers.lu import (
    Factors,
    Matrix,
    empty_matrix,
    factorise,
    mark_reached,
    substitute_back,
    substitute_forward,
)
from bihrl.model.support.arrays import Bools, Floats, Ints

_MOST_LOG = EXP_LIMIT[64] - 10  # of z, so that the adjoint can take exp again
_LEAST_PIVOT = 1e-12


class System(NamedTuple):
    """W under one setting, over some states as *rows*, and the factors of I − W."""

    state: Ints  # [row]
    row_of: Ints  # [state], or ABSENT
    is_terminal: Bools  # [row]
    is_entered: Bools  # [row]
    weights: Matrix  # W, with an entry for each choice
    choice: Ints  # [entry]
    factors: Factors


class Goals(NamedTuple):
    """The states in which each lane's solution is pinned."""

    rows: Ints  # [member, lane], and then ABSENT
    value: Floats  # [1, lane]


@kernel
def build_system(
    tables: Packed[Tables], jobs: Jobs, number: int, states: Ints, ends_at_goal: bool, most_work: int
) -> tuple[Packed[System], int]:
    """Factorise for a job's setting, over `states` in the order of their elimination; return also how that ended.

    A choice that leaves those states is left out, as is any whose ω is 0. With `ends_at_goal`, so are the goal's own,
    and the system serves this job alone.
    """
    job = job_at(tables.content, jobs, number)
    row_of = np.empty(len(job.block), np.int64)
    row_of.fill(ABSENT)
    is_terminal = np.zeros(len(states), np.bool_)
    n_choices = 0
    for at, state in enumerate(states):
        row_of[state] = at
        is_terminal[at] = tables.content.is_terminal[job.state_offset + state]
        n_choices += len(pairs_in(job, state)) + len(options_in(job, state))
    weights = empty_matrix(len(states), n_choices)
    choice = np.empty(n_choices, np.int64)
    is_entered = np.zeros(len(states), np.bool_)
    _weigh_choices(job, states, job.goal if ends_at_goal else ABSENT, row_of, weights, choice, is_entered)
    factors = factorise(weights, 1.0, _LEAST_PIVOT, most_work)
    return Packed(System(states, row_of, is_terminal, is_entered, weights, choice, factors)), factors.ending


@inner_loop
def _weigh_choices(
    job: Job, states: Ints, end: int, row_of: Ints, weights: Matrix, choice_at: Ints, is_entered: Bools
) -> None:
    count = 0
    for at, state in enumerate(states):
        for choices in (pairs_in(job, state), options_in(job, state)):
            for choice in choices:
                log_weight = 0.0 if choice < job.pair_start[-1] else job.log_omega[option_of(job, choice)]
                head = row_of[job.choices.exit_state[job.choices.exit_start[choice]]]
                if log_weight > -np.inf and head != ABSENT and job.place[state] != end:
                    weights.column[count] = head
                    weights.value[count] = math.exp(job.beta * plain_reward(job, choice) + log_weight)
                    choice_at[count] = choice
                    is_entered[head] = True
                    count += 1
        weights.start[at + 1] = count


@subroutine
def goals_of(tables: Tables, jobs: Jobs, numbers: Ints, system: System, is_planned: Floats) -> Goals:
    """Find the goals of up to `WIDTH` jobs. `is_planned` [row, lane] becomes 1 where a row is live and ends nothing."""
    members = np.empty((len(system.state), WIDTH), np.int64)
    counts = np.zeros(WIDTH, np.int64)
    value = aligned_table(np.int64(1), np.int64(WIDTH), is_planned)
    is_planned.fill(0)
    most = 0
    for k, number in enumerate(numbers):
        job = job_at(tables, jobs, number)
        value[0, k] = math.exp(job.beta * job.goal_value)
        counts[k] = _sort_rows(job, system, k, members, is_planned)
        most = max(most, counts[k])
    for k in range(WIDTH):
        for member in range(counts[k], most):
            members[member, k] = ABSENT
    return Goals(members[:most], value)


@inner_loop
def _sort_rows(job: Job, system: System, k: int, members: Ints, is_planned: Floats) -> int:
    count = 0
    for at, state in enumerate(system.state):
        place = job.place[np.uint64(state)]
        if place != job.goal:
            is_planned[at, k] = not (system.is_terminal[at] or (len(job.dead) and job.dead[np.uint64(place)]))
        elif system.is_entered[at]:
            members[count, k] = at
            count += 1
    return count


@subroutine
def solve_pinned(factors: Factors, goals: Goals, has_right_side: Flag, x: Floats, space: Floats) -> None:
    """Replace the right side x [row, lane] by G (x + 1_D y), with the y that gives `goals.value` in the rows D."""
    n, n_members = len(factors.pivot), len(goals.rows)
    everywhere = np.ones(n, np.bool_)
    is_reached = np.zeros(n, np.bool_)
    is_wanted = np.zeros(n, np.bool_)
    for at in goals.rows.ravel():
        if at != ABSENT:
            is_reached[at] = is_wanted[at] = True
    mark_reached(factors.lower, is_reached)
    mark_reached(factors.upper, is_wanted)
    if has_right_side:
        substitute_forward(factors, x, everywhere)

    # Each lane's small system is G[D,D] y = value − (G x)[D]; its right side is the last column.
    small = np.zeros((n_members, n_members + 1, WIDTH))
    for column in range(n_members + 1):
        _begin_column(goals, column, x, is_reached, is_wanted, space)
        if column < n_members:
            substitute_forward(factors, space, is_reached)
        if column < n_members or has_right_side:
            substitute_back(factors, space, is_wanted)
        _read_column(goals, column, space, small)
    _solve_small(small)

    _begin_column(goals, ABSENT, x, is_reached, is_wanted, space)
    for member in range(n_members):
        for k in range(WIDTH):
            if goals.rows[member, k] != ABSENT:
                space[goals.rows[member, k], k] = small[member, n_members, k]
    substitute_forward(factors, space, is_reached)
    _add_reached(space, is_reached, x)
    substitute_back(factors, x, everywhere)


@shared_loop
def _begin_column(goals: Goals, column: int, x: Floats, is_reached: Bools, is_wanted: Bools, space: Floats) -> None:
    """Fill `space` with a member's unit vector, with x after the last member, or with zeros for ABSENT."""
    is_last = column == len(goals.rows)
    for at in range(len(is_reached)):
        if is_reached[at] or is_wanted[at]:
            set_row(space, at, row(x, at) if is_last else filled(x, 0))
    for k in range(WIDTH):
        if 0 <= column < len(goals.rows) and goals.rows[column, k] != ABSENT:
            space[goals.rows[column, k], k] = 1


@inner_loop
def _read_column(goals: Goals, column: int, space: Floats, small: Floats) -> None:
    for member in range(len(goals.rows)):
        for k in range(WIDTH):
            at = goals.rows[member, k]
            if at == ABSENT:
                small[member, column, k] = member == column
            else:
                small[member, column, k] = (
                    space[at, k] if column < len(goals.rows) else goals.value[0, k] - space[at, k]
                )


@inner_loop
def _solve_small(small: Floats) -> None:
    """Eliminate by Gauss and Jordan. A block of G needs no pivoting."""
    for k in range(WIDTH):
        for member in range(len(small)):
            scale = 1 / small[member, member, k]
            for column in range(small.shape[1]):
                small[member, column, k] *= scale
            for other in range(len(small)):
                factor = 0.0 if other == member else small[other, member, k]
                for column in range(small.shape[1]):
                    small[other, column, k] -= factor * small[member, column, k]


@inner_loop
def _add_reached(space: Floats, is_reached: Bools, x: Floats) -> None:
    for at in range(len(is_reached)):
        if is_reached[at]:
            set_row(x, at, row(x, at) + row(space, at))


@inner_loop
def pin(system: System, goals: Goals, is_planned: Floats, z: Floats) -> None:
    """Make z exact wherever it is not planned: 0 in dead states, and as stated in terminal states and goals."""
    for at in range(len(system.state)):
        set_row(z, at, if_below(0, row(is_planned, at), row(z, at), 1.0 * system.is_terminal[at]))
    for member in range(len(goals.rows)):
        for k in range(WIDTH):
            if goals.rows[member, k] != ABSENT:
                z[goals.rows[member, k], k] = goals.value[0, k]


@kernel
def solve_linear(
    tables: Packed[Tables], packed: Packed[System], jobs: Jobs, chosen: Ints, tolerance: float, solution: Solution
) -> None:
    """Solve jobs that have the system's setting. One that a true backup does not confirm is left for other means."""
    system = packed.content
    n = len(system.state)
    z = aligned_table(n, np.int64(WIDTH), solution.values[0])
    space = aligned_table(n, np.int64(WIDTH), solution.values[0])
    is_planned = aligned_table(n, np.int64(WIDTH), solution.values[0])
    for first in range(0, len(chosen), WIDTH):
        numbers = chosen[first : first + WIDTH]
        goals = goals_of(tables.content, jobs, numbers, system, is_planned)
        solve_pinned(system.factors, goals, _mark_terminal(system, z), z, space)
        pin(system, goals, is_planned, z)
        residuals = _take_logs(system, is_planned, z, space)
        for k, number in enumerate(numbers):
            job = job_at(tables.content, jobs, number)
            if lane(residuals, k) <= tolerance and abs(job.beta * job.goal_value) < _MOST_LOG:
                _write_solution(job, system, space, k, solution.values[number], solution.log_partition[number])
                outcome = solution.outcome[number]
                outcome["converged"] = True
                outcome["residual"] = lane(residuals, k) / job.beta
                outcome["sweeps"] = 1
                outcome["back_end"] = LINEAR


@inner_loop
def _mark_terminal(system: System, z: Floats) -> bool:
    has_terminal = False
    for at in range(len(system.state)):
        set_row(z, at, filled(z, 1.0 * system.is_terminal[at]))
        has_terminal |= system.is_terminal[at]
    return has_terminal


@inner_loop
def _take_logs(system: System, is_planned: Floats, z: Floats, log_partition: Floats) -> Lanes:
    """Write log W z, and return max |W z / z − 1| by lane; it is infinite where z is out of range."""
    weights = system.weights
    least, most = math.exp(-_MOST_LOG), math.exp(_MOST_LOG)
    residuals = filled(z, 0)
    for at in range(len(system.state)):
        partition = filled(z, 0)
        for entry in range(np.uint64(weights.start[at]), np.uint64(weights.start[at + 1])):
            partition += weights.value[entry] * row(z, weights.column[entry])
        residual = magnitude(partition / row(z, at) - 1)
        residual = if_below(least, row(z, at), if_below(partition, most, residual, np.inf), np.inf)
        residuals = larger(if_below(0, row(is_planned, at), residual, 0), residuals)
        set_row(log_partition, at, if_below(0, row(is_planned, at), log(partition), 0))
    return residuals


@inner_loop
def _write_solution(job: Job, system: System, logs: Floats, k: int, values: Floats, log_partition: Floats) -> None:
    scale = 1 / job.beta
    for state, at in enumerate(system.row_of):
        if at != ABSENT:
            log_partition[state] = logs[np.uint64(at), k]
        values[state] = job.goal_value if job.place[state] == job.goal else scale * log_partition[state]
