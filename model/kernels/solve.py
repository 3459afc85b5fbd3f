"""Soft value iteration to the defined fixed point: the limit of V ← V + η (B(V) − V), for small η, from V*."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.backup import Sweep, back_up, empty_sweep, weigh
from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.lanes import WIDTH, filled, if_below, lane, larger, load, log, magnitude, store
from bihrl.model.kernels.menu import Menu, build_menu, first_entry
from bihrl.model.kernels.tables import BOLTZMANN, LOGSUMEXP, MAX, Floats, Ints, Jobs, Setting, Solver, World

# The steps η to try in turn, each from V*. A long one follows the small-step path while the drift keeps dying down.
# It swells where the step overshoots, or where the path passes between two fixed points; a shorter step then takes
# over. The last is the definition, and runs unguarded.
STEPS = (0.7, 0.25, 0.05)
_SWELLING = 1.2
_FADING = 0.3  # how fast the drift's envelope may fall, per unit of η: a spiral's dips are no sign of settling
_HEADROOM = 1.5  # the first drift is largest beside the rewards, and grows as it spreads
_CALM = 0.02  # below this share of the first drift, the path is all but straight
_HEAD_START = 8  # Gauss–Seidel sweeps under "max"; what they leave unsettled is quicker in lanes
ROUNDING = 2.0**-46  # relative to max |V|: no residual can be trusted below this


class Solution(NamedTuple):
    """Where a solve leaves its answer. Only the job's own states, and their choices, are written."""

    values: Floats  # [state], V(s)
    log_policy: Floats  # [choice], log π(c|s); not written where ω = 0
    position: Ints  # [state], working space; 0 for terminal states


class Convergence(NamedTuple):
    """How a solve ended."""

    converged: bool
    residual: float  # max |B(V) − V|
    sweeps: int


@subroutine
def empty_solution(world: World) -> Solution:
    """Allocate space that any number of jobs can use in turn."""
    n_states = len(world.block)
    return Solution(np.zeros(n_states), np.empty(len(world.label)), np.zeros(n_states, np.int64))


@inner_loop
def next_step(course: Floats, stage: int, energy: float, agreement: float) -> float:
    """Return the next η of a Boltzmann solve, or 0 if it may have left the path.

    `energy` and `agreement` are the drift's products with itself and with the last. `course` starts as zeros, and keeps
    the drift's first size, its envelope, and the least that the envelope has been.
    """
    size, step = math.sqrt(energy), STEPS[stage]
    if course[0] == 0:
        course[0] = course[1] = course[2] = _HEADROOM * size
    if stage == len(STEPS) - 1:
        return step
    if size > _SWELLING * course[2] or (agreement < -0.5 * energy and size > 0.99 * course[2]):
        return 0.0
    course[1] = max(size, (1 - _FADING * step) * course[1])
    course[2] = min(course[1], course[2])
    return 1.0 if stage == 0 and size < _CALM * course[0] and agreement > energy else step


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
def _measure_drift(sweep: Sweep) -> tuple[float, float, float, float]:
    """Update `drift`; return max |drift|, max |V|, and the drift's products with itself and with the last."""
    residuals = sizes = energies = agreements = filled(sweep.values, 0)
    for at in range(WIDTH, len(sweep.values), WIDTH):
        gap = load(sweep.backed_up, at) - load(sweep.values, at)
        residuals, sizes = larger(magnitude(gap), residuals), larger(magnitude(load(sweep.values, at)), sizes)
        energies, agreements = energies + gap * gap, agreements + gap * load(sweep.drift, at)
        store(sweep.drift, at, gap)
    residual = size = energy = agreement = 0.0
    for k in range(WIDTH):
        residual, size = max(residual, lane(residuals, k)), max(size, lane(sizes, k))
        energy, agreement = energy + lane(energies, k), agreement + lane(agreements, k)
    return residual, size, energy, agreement


@inner_loop
def _iterate(
    menu: Menu, start: Floats, beta: float, solver: Solver, tolerance: float, stage: int, course: Floats, sweep: Sweep
) -> Convergence:
    """Repeat V ← V + η (B(V) − V). With a long step, give up once it may have left the path."""
    for at in range(0, len(start), WIDTH):
        store(sweep.values, at, load(start, at))
        store(sweep.drift, at, 0)
    residual = np.inf
    for count in range(1, solver.max_sweeps + 1):
        back_up(menu, beta, solver.backup, sweep)
        residual, size, energy, agreement = _measure_drift(sweep)
        if math.isnan(energy) or math.isinf(residual):
            return Convergence(False, np.nan, count)
        if residual <= max(tolerance, ROUNDING * size):
            return Convergence(True, residual, count)
        # The other backups are contractions.
        step = next_step(course, stage, energy, agreement) if solver.backup == BOLTZMANN else 1.0
        if step == 0:
            return Convergence(False, residual, count)
        for at in range(0, len(start), WIDTH):
            store(sweep.values, at, load(sweep.values, at) + step * load(sweep.drift, at))
    return Convergence(False, residual, solver.max_sweeps)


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
    if not _optimal_values(menu, order, world.block, counts, lowest, tolerance, limit, optimal) and not can_hand_over:
        return Convergence(False, np.inf, solver.max_sweeps), menu, sweep

    sweeps = 0
    for stage in range(len(STEPS)):
        ending = _iterate(menu, optimal, beta, solver, tolerance, stage, np.zeros(3), sweep)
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
