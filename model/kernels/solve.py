"""Soft value iteration to the defined fixed point: the limit of V ← V + η (B(V) − V), for small η, from V*."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.backup import Sweep, back_up
from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.menu import Menu, build_menu
from bihrl.model.kernels.tables import BOLTZMANN, LOGSUMEXP, Floats, Ints, Jobs, Solver, World

# The steps η to try in turn, each from V*. A long one follows the small-step path while the residual keeps falling.
# The residual swells where the step overshoots, or where the path passes between two fixed points; a shorter step then
# takes over. The last is the definition, and runs unguarded.
_STEPS = (0.7, 0.25, 0.05)
_SWELLING = 1.2
_ROUNDING = 2.0**-46  # relative to max |V|: no residual can be trusted below this


class Solution(NamedTuple):
    """Where a solve leaves its answer. Only the job's own states, and their choices, are written."""

    values: Floats  # [state], V(s)
    log_policy: Floats  # [choice], log π(c|s); not written where ω = 0
    position: Ints  # [state], working space


class Convergence(NamedTuple):
    """How a solve ended."""

    converged: bool
    residual: float  # max |B(V) − V|
    sweeps: int


@subroutine
def empty_solution(world: World) -> Solution:
    """Allocate space that any number of jobs can use in turn."""
    n_states = len(world.block)
    return Solution(np.zeros(n_states), np.zeros(len(world.label)), np.zeros(n_states, np.int64))


@inner_loop
def _best_q(menu: Menu, values: Floats, position: int) -> float:
    """Options are made of actions, so they cannot raise the optimal values, and are left out."""
    best = -np.inf
    for slot in range(menu.n_actions[position]):
        entry = menu.slot_start[slot] + position
        q = menu.reward[entry] + menu.exit_weight[entry] * values[menu.exit_position[entry]]
        for k in range(menu.extra_start[entry], menu.extra_start[entry + 1]):
            q += menu.extra_weight[k] * values[menu.extra_position[k]]
        best = max(best, q)
    return best


@inner_loop
def _optimal_values(
    menu: Menu, order: Ints, block: Ints, discount: float, tolerance: float, max_sweeps: int, values: Floats
) -> bool:
    """Write V* by Gauss–Seidel sweeps over the positions in `order`, one block at a time."""
    # From below, values settle as fast as shortest paths do; from above they would sink by one step's cost a sweep.
    lowest = 0.0
    if discount < 1:
        for reward in menu.reward[: len(order)]:  # each state's first action bounds its best one
            lowest = min(lowest, reward / (1 - discount))
    first = 0
    while first < len(order):
        stop = first
        while stop < len(order) and block[menu.state[order[stop]]] == block[menu.state[order[first]]]:
            values[order[stop]] = lowest
            stop += 1
        for sweep in range(max_sweeps):
            change = size = 0.0
            for k in range(stop - first):
                position = order[first + k if sweep % 2 == 0 else stop - 1 - k]
                best = _best_q(menu, values, position)
                change, size = max(change, abs(best - values[position])), max(size, abs(best))
                values[position] = best
            if change <= max(tolerance, _ROUNDING * size):
                break
        else:
            return False
        first = stop
    return True


@inner_loop
def _iterate(
    menu: Menu, values: Floats, beta: float, solver: Solver, tolerance: float, step: float, sweep: Sweep, drift: Floats
) -> Convergence:
    """Repeat V ← V + step (B(V) − V) in place. With a long step, give up once it may have left the path."""
    residual = least = np.inf
    guarded = solver.backup == BOLTZMANN and step > _STEPS[-1]
    for count in range(1, solver.max_sweeps + 1):
        back_up(menu, values, beta, solver.backup, sweep)
        residual = size = energy = agreement = 0.0
        for i in range(len(values)):
            gap = sweep.backed_up[i] - values[i]
            residual, size = max(residual, abs(gap)), max(size, abs(values[i]))
            energy += gap * gap
            agreement += gap * drift[i]
            drift[i] = gap
        if math.isnan(energy) or math.isinf(residual):
            return Convergence(False, np.nan, count)
        if residual <= max(tolerance, _ROUNDING * size):
            return Convergence(True, residual, count)
        oscillating = agreement < -0.5 * energy and residual > 0.99 * least
        if guarded and (residual > _SWELLING * least or oscillating):
            return Convergence(False, residual, count)
        least = min(least, residual)
        for i in range(len(values)):
            values[i] += step * drift[i]
    return Convergence(False, residual, solver.max_sweeps)


@inner_loop
def _write_solution(menu: Menu, values: Floats, beta: float, sweep: Sweep, solution: Solution) -> None:
    log_partition = sweep.partition  # in place
    for i in range(len(values)):
        solution.values[menu.state[i]] = values[i]
        log_partition[i] = math.log(sweep.partition[i])
    for slot in range(len(menu.slot_start) - 1):
        for i in range(menu.slot_start[slot + 1] - menu.slot_start[slot]):
            entry = menu.slot_start[slot] + i
            logit = beta * sweep.q[entry] + menu.log_weight[entry]
            solution.log_policy[menu.choice[entry]] = min(logit - sweep.top[i], 0.0) - log_partition[i]


@kernel
def solve(
    world: World, jobs: Jobs, job: int, theta: Floats, omega: Floats, beta: float, solver: Solver, solution: Solution
) -> Convergence:
    """Plan one job from scratch, so that the answer depends on (θ, ω, β) alone."""
    region = jobs.region_state[jobs.region_start[jobs.region[job]] : jobs.region_start[jobs.region[job] + 1]]
    menu = build_menu(world, region, theta, omega, solution.position)
    largest_reward = 0.0
    for reward in menu.reward:
        if not math.isfinite(reward):
            return Convergence(False, np.nan, 0)
        largest_reward = max(largest_reward, abs(reward))
    # The policy feels β V, so the unit is 1/β where that is finer than the rewards or, as under logsumexp, sets V.
    tolerance = solver.tolerance * (1 / beta if solver.backup == LOGSUMEXP else min(largest_reward, 1 / abs(beta)))
    n = len(region)
    order, optimal = np.zeros(n, np.int64), np.zeros(n)
    for k in range(n):
        order[k] = solution.position[region[k]]
    if not _optimal_values(menu, order, world.block, jobs.discount[job], tolerance, solver.max_sweeps, optimal):
        return Convergence(False, np.inf, solver.max_sweeps)

    sweep, sweeps = Sweep(np.zeros(len(menu.choice)), np.zeros(n), np.zeros(n), np.zeros(n)), 0
    for damping in _STEPS:
        values = optimal.copy()
        step = damping if solver.backup == BOLTZMANN else 1.0  # the other backups are contractions
        ending = _iterate(menu, values, beta, solver, tolerance, step, sweep, np.zeros(n))
        sweeps += ending.sweeps
        if ending.converged or ending.sweeps == solver.max_sweeps or solver.backup != BOLTZMANN:
            break
    _write_solution(menu, values, beta, sweep, solution)
    return Convergence(ending.converged, ending.residual, sweeps)
