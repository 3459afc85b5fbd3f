"""One job's plan: the optimal values V*, and the fixed point that the iteration reaches from them."""

import math

import numpy as np

from bihrl.model.kernels.borrowing import borrowed
from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.elementary import log
from bihrl.model.kernels.simd.lanes import WIDTH, filled, lane, larger, load, magnitude, store
from bihrl.model.kernels.tables import (
    BOLTZMANN,
    LOGSUMEXP,
    MAX,
    NEWTON,
    STATE_LANES,
    Index,
    Jobs,
    Solution,
    Solver,
    Tables,
)
from bihrl.model.solvers.choices import Job, is_goal, job_at, job_in, room_for_job
from bihrl.model.solvers.damping import ROUNDING, STEPS
from bihrl.model.solvers.state_lanes.backup import Sweep, room_for_sweep, sweep_in, weigh
from bihrl.model.solvers.state_lanes.choice_table import (
    ChoiceTable,
    Workspace,
    choice_table_of,
    first_entry,
    price_choices,
)
from bihrl.model.solvers.state_lanes.iteration import Convergence, iterate
from bihrl.model.solvers.state_lanes.newton import newton, rows_of
from bihrl.model.support.arrays import Floats, Ints

_HEAD_START = 8  # Gauss–Seidel sweeps under "max"; what they leave unsettled is quicker in lanes


@kernel
def solve_in_state_lanes(
    tables: Packed[Tables],
    jobs: Jobs,
    chosen: Ints,
    keys: Ints,
    regions: Ints,
    order: Ints,
    workspace: Workspace,
    solver: Solver,
    solution: Solution,
) -> None:
    """Solve V = B(V) for the chosen jobs, each over its row of `regions`, whose `keys` are as in `Regions`.

    Each starts from scratch, so that its answer depends on (θ, ω, β) alone. If `order` lists the states of their world
    for elimination, Newton's method does what sweeps are slow at.
    """
    content, jobs, regions, row_of = borrowed((tables.content, jobs, regions, order))
    job_room = room_for_job(content)
    for at, number in enumerate(chosen):
        table = choice_table_of(tables, jobs, number, keys[at], regions[at], workspace)
        if len(order):
            row_of = rows_of(job_at(content, jobs, number), table, order)
        _solve_job(content, jobs, number, table, row_of, solver, job_room, room_for_sweep(table), solution)


@shared_loop
def _solve_job(
    tables: Tables,
    jobs: Jobs,
    number: Index,
    table: ChoiceTable,
    row_of: Ints,
    solver: Solver,
    job_room: Floats,
    sweep_room: Floats,
    solution: Solution,
) -> None:
    """Solve in the room given. Counting references to the job's arrays would take a third of a small solve."""
    job, sweep = job_in(job_room, tables, jobs, number), sweep_in(sweep_room, table)
    price_choices(job, table)
    ending = _find_fixed_point(job, table, solver, row_of, sweep)
    if solver.backup == MAX:
        weigh(table, job.beta, solver.backup, sweep)
    _write_solution(job, table, sweep, solution.values[number], solution.log_partition[number])
    outcome = solution.outcome[number]
    outcome["converged"] = ending.converged
    outcome["has_no_values"] = ending.has_no_values
    outcome["back_end"] = NEWTON if len(row_of) else STATE_LANES
    outcome["residual"] = ending.residual
    outcome["sweeps"] = ending.sweeps


@inner_loop
def _find_fixed_point(job: Job, table: ChoiceTable, solver: Solver, row_of: Ints, sweep: Sweep) -> Convergence:
    largest_reward = _largest_magnitude(table.reward)
    if not math.isfinite(largest_reward):
        return Convergence(False, np.nan, 0, False)
    # The policy feels β V, so the unit is 1/β where that is finer than the rewards or, as under logsumexp, sets V.
    unit = 1 / job.beta if solver.backup == LOGSUMEXP else min(largest_reward, 1 / abs(job.beta))
    tolerance = solver.tolerance * unit
    # Sweeps in lanes finish V* for a contraction.
    can_hand_over = solver.backup == MAX and job.discount < 1
    has_newton, optimal = len(row_of) > 0, sweep.optimal
    limit = _HEAD_START if can_hand_over or has_newton else solver.max_sweeps

    if has_newton:
        _optimal_values(job, table, tolerance, limit, sweep.values)
        ending = newton(job, table, MAX if solver.backup == BOLTZMANN else solver.backup, tolerance, row_of, sweep)
        if solver.backup != BOLTZMANN or not ending.converged:
            return ending
        for at in range(0, len(optimal), WIDTH):
            store(optimal, at, load(sweep.values, at))

    sweeps = 0
    for stage in range(len(STEPS)):
        # A path that is hard to follow can magnify the error of V*, so after the first try that is only rounding.
        is_settled = has_newton or _optimal_values(job, table, tolerance * (stage == 0), limit, optimal)
        if stage == 0 and not (is_settled or can_hand_over):
            return Convergence(False, np.inf, solver.max_sweeps, False)
        for at in range(0, len(optimal), WIDTH):
            store(sweep.values, at, load(optimal, at))
            store(sweep.drift, at, 0)
        sweep.course.fill(0)
        ending = iterate(table, job.beta, job.discount, solver, tolerance, stage, sweep)
        sweeps += ending.sweeps
        if ending.converged or ending.sweeps == solver.max_sweeps or solver.backup != BOLTZMANN:
            break
    if has_newton and not ending.converged and ending.sweeps == solver.max_sweeps:  # slow, but on the path
        ending = newton(job, table, solver.backup, tolerance, row_of, sweep)
        sweeps += ending.sweeps
    return Convergence(ending.converged, ending.residual, sweeps, False)


@inner_loop
def _largest_magnitude(by_entry: Floats) -> float:
    """Return max |x|, or NaN if any x is not finite."""
    sizes = zeros = filled(by_entry, 0)
    for at in range(0, len(by_entry), WIDTH):
        sizes = larger(magnitude(load(by_entry, at)), sizes)
        zeros += 0 * load(by_entry, at)
    largest = zero = 0.0
    for k in range(WIDTH):
        largest = max(largest, lane(sizes, k))
        zero += lane(zeros, k)
    return largest + zero


@shared_loop
def _optimal_values(job: Job, table: ChoiceTable, tolerance: float, limit: int, values: Floats) -> bool:
    """Solve V*(s) = max_c Q(s,c) by Gauss–Seidel sweeps, block by block; say if `limit` sweeps were enough."""
    # From below, values settle as fast as shortest paths do; from above they would sink by one step's cost a sweep.
    lowest = 0.0
    if job.discount < 1:
        for position in table.order:  # each state's first action bounds its best one
            lowest = min(lowest, table.reward[first_entry(table, position)] / (1 - job.discount))

    order = table.order
    first = 0
    is_settled = True
    while first < len(order):
        block = job.block[table.state[order[first]]]
        stop = first
        while stop < len(order) and job.block[table.state[order[stop]]] == block:
            values[order[stop]] = lowest
            stop += 1
        for sweep in range(limit):
            change = size = 0.0
            for k in range(stop - first):
                position = order[first + k if sweep % 2 == 0 else stop - 1 - k]
                # Options are made of actions, so they cannot raise the optimal values unless they overlook the goal.
                count = table.n_choices[position] if job.overlooks_goal else table.n_actions[position]
                best = _best_q(table, values, position, count)
                change = max(change, abs(best - values[position]))
                size = max(size, abs(best))
                values[position] = best
            if change <= max(tolerance, ROUNDING * size):
                break
        else:
            is_settled = False
            if limit > _HEAD_START:  # nothing will take over, so the solve has failed
                break
        first = stop
    return is_settled


@inner_loop
def _best_q(table: ChoiceTable, values: Floats, position: int, count: int) -> float:
    """Return the largest Q among a position's first `count` choices."""
    best = -np.inf
    entry = np.uint64(first_entry(table, position))
    extra, last_extra = table.extra_start[position], table.extra_start[position + 1]
    for _ in range(count):
        q = table.reward[entry] + table.exit_weight[entry] * values[table.exit_position[entry]]
        while extra < last_extra and table.extra_entry[extra] == entry:
            q += table.extra_weight[extra] * values[table.extra_position[extra]]
            extra += 1
        best = q if q > best else best
        entry += np.uint64(WIDTH)
    return best


@inner_loop
def _write_solution(job: Job, table: ChoiceTable, sweep: Sweep, values: Floats, log_partition: Floats) -> None:
    for at in range(WIDTH, len(table.state), WIDTH):
        logs = load(sweep.top, at) + log(load(sweep.partition, at))
        for k in range(WIDTH):
            state = table.state[at + k]
            if state != ABSENT:
                values[state] = sweep.values[at + k]
                log_partition[state] = lane(logs, k)
    if job.goal != ABSENT:
        for state in range(len(job.place)):
            if is_goal(job, state):
                values[state] = job.goal_value
