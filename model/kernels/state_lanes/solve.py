"""One job's plan: its menu, the optimal values V*, and the fixed point that the iteration reaches from them."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.simd.lanes import WIDTH, if_below, lane, load, log, store
from bihrl.model.kernels.state_lanes.backup import Sweep, empty_sweep, weigh
from bihrl.model.kernels.state_lanes.choice_table import Menu, build_menu, first_entry
from bihrl.model.kernels.state_lanes.iteration import COURSE_LENGTH, ROUNDING, STEPS, Convergence, iterate
from bihrl.model.kernels.tables import BOLTZMANN, LOGSUMEXP, MAX, Jobs, Setting, Solver, World
from bihrl.model.support.arrays import Floats, Ints

_HEAD_START = 8  # Gauss–Seidel sweeps under "max"; what they leave unsettled is quicker in lanes


class Solution(NamedTuple):
    """Where a solve leaves its answer. Only the job's own states, and their choices, are written."""

    values: Floats  # [state], V(s)
    log_policy: Floats  # [choice], log π(c|s); not written where ω = 0
    position: Ints  # [state], working space; 0 for terminal states


@subroutine
def empty_solution(world: World) -> Solution:
    """Allocate space that any number of jobs can use in turn."""
    n_states = len(world.block)
    return Solution(np.zeros(n_states), np.empty(len(world.label)), np.zeros(n_states, np.int64))


@inner_loop
def _best_q(menu: Menu, values: Floats, position: int, count: int) -> float:
    best, entry = -np.inf, np.uint64(first_entry(menu, position))
    extra, last_extra = menu.extra_start[position], menu.extra_start[position + 1]
    for _ in range(count):
        q = menu.reward[entry] + menu.exit_weight[entry] * values[menu.exit_position[entry]]
        while extra < last_extra and menu.extra_entry[extra] == entry:
            q += menu.extra_weight[extra] * values[menu.extra_position[extra]]
            extra += 1
        best = q if q > best else best
        entry += np.uint64(WIDTH)
    return best


@inner_loop
def _optimal_values(
    menu: Menu, order: Ints, block: Ints, counts: Ints, lowest: float, tolerance: float, limit: int, values: Floats
) -> bool:
    """Write V* by Gauss–Seidel sweeps over the positions in `order`, block by block; say if `limit` was enough."""
    first, settled = 0, True
    while first < len(order):
        stop = first
        while stop < len(order) and block[menu.state[order[stop]]] == block[menu.state[order[first]]]:
            values[order[stop]] = lowest
            stop += 1
        for sweep in range(limit):
            change = size = 0.0
            for k in range(stop - first):
                position = order[first + k if sweep % 2 == 0 else stop - 1 - k]
                best = _best_q(menu, values, position, counts[position])
                change, size = max(change, abs(best - values[position])), max(size, abs(best))
                values[position] = best
            if change <= max(tolerance, ROUNDING * size):
                break
        else:
            settled = False
            if limit > _HEAD_START:  # nothing will take over, so the solve has failed
                break
        first = stop
    return settled


@inner_loop
def _write_solution(menu: Menu, beta: float, sweep: Sweep, solution: Solution) -> None:
    for number in range(1, len(menu.slice_start) - 1):
        at = number * WIDTH
        top, log_partition = load(sweep.top, at), log(load(sweep.partition, at))
        for slot, entry in enumerate(range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH)):
            logit = beta * load(sweep.q, entry) + load(menu.log_weight, entry) - top
            log_policy = if_below(logit, 0, logit, 0) - log_partition
            for k in range(WIDTH):
                if slot < menu.n_choices[at + k]:
                    solution.log_policy[np.uint64(menu.choice[entry + k])] = lane(log_policy, k)
        for k in range(at, at + WIDTH):
            if menu.n_choices[k]:
                solution.values[menu.state[k]] = sweep.values[k]


@subroutine
def region_of(jobs: Jobs, job: int) -> Ints:
    """Return the states that a job plans for, in the order that values spread."""
    return jobs.region_state[jobs.region_start[jobs.region[job]] : jobs.region_start[jobs.region[job] + 1]]


@subroutine
def solve_menu(
    world: World, jobs: Jobs, job: int, setting: Setting, solver: Solver, solution: Solution
) -> tuple[Convergence, Menu, Sweep]:
    """Plan one job from scratch, so that the answer depends on (θ, ω, β) alone."""
    region, beta = region_of(jobs, job), setting.beta
    menu = build_menu(world, region, setting.theta, setting.omega, solution.position)
    sweep, largest_reward = empty_sweep(menu), 0.0
    for reward in menu.reward:
        if not math.isfinite(reward):
            return Convergence(False, np.nan, 0), menu, sweep
        largest_reward = max(largest_reward, abs(reward))
    # The policy feels β V, so the unit is 1/β where that is finer than the rewards or, as under logsumexp, sets V.
    tolerance = solver.tolerance * (1 / beta if solver.backup == LOGSUMEXP else min(largest_reward, 1 / abs(beta)))

    # From below, values settle as fast as shortest paths do; from above they would sink by one step's cost a sweep.
    order, optimal, lowest = np.zeros(len(region), np.int64), np.zeros(len(menu.state)), 0.0
    for k in range(len(region)):
        order[k] = solution.position[region[k]]
        if jobs.discount[job] < 1:  # each state's first action bounds its best one
            lowest = min(lowest, menu.reward[first_entry(menu, order[k])] / (1 - jobs.discount[job]))
    # Options are made of actions, so they cannot raise the optimal values unless they overlook the goal.
    counts = menu.n_choices if jobs.is_goal_blind[job] else menu.n_actions
    can_hand_over = solver.backup == MAX and jobs.discount[job] ** solver.max_sweeps < ROUNDING**2
    limit = _HEAD_START if can_hand_over else solver.max_sweeps

    sweeps = 0
    for stage in range(len(STEPS)):
        # A path that is hard to follow can magnify the error of V*, so after the first try that is only rounding.
        found = _optimal_values(menu, order, world.block, counts, lowest, tolerance * (stage == 0), limit, optimal)
        if stage == 0 and not (found or can_hand_over):
            return Convergence(False, np.inf, solver.max_sweeps), menu, sweep
        for at in range(0, len(optimal), WIDTH):
            store(sweep.values, at, load(optimal, at))
            store(sweep.drift, at, 0)
        ending = iterate(menu, beta, jobs.discount[job], solver, tolerance, stage, np.zeros(COURSE_LENGTH), sweep)
        sweeps += ending.sweeps
        if ending.converged or ending.sweeps == solver.max_sweeps or solver.backup != BOLTZMANN:
            break
    if solver.backup == MAX:
        weigh(menu, beta, solver.backup, sweep)
    _write_solution(menu, beta, sweep, solution)
    return Convergence(ending.converged, ending.residual, sweeps), menu, sweep


@kernel
def solve(world: World, jobs: Jobs, job: int, setting: Setting, solver: Solver, solution: Solution) -> Convergence:
    """Plan one job into `solution`."""
    return solve_menu(world, jobs, job, setting, solver, solution)[0]
