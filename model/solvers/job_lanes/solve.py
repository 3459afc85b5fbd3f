"""The plans of a batch of jobs: V* for each block of them, and then the damped iteration of `damping.py`.

No lane's result depends on another's. A job that is not settled here is left for another back end.
"""

import math

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.lanes import Lanes, filled, if_below, lane, larger, load, magnitude, row, set_row, smaller
from bihrl.model.kernels.tables import BOLTZMANN, JOB_LANES, LOGSUMEXP, Flag, Jobs, Solution, Solver, Tables
from bihrl.model.solvers.choices import job_at
from bihrl.model.solvers.damping import COURSE_LENGTH, ROUNDING, STEPS, next_step
from bihrl.model.solvers.job_lanes.backup import Sweep, back_up, empty_sweep, look_ahead, settle_links
from bihrl.model.solvers.job_lanes.block import (
    HIGHEST,
    LOWEST,
    Block,
    Reals,
    copy_from_lane,
    empty_block,
    enter_job,
    offer_q,
    shared_row,
    shares_offers,
    unless_goal,
)
from bihrl.model.solvers.job_lanes.graph import Graph, build_graph, is_terminal, links_in, offers_in
from bihrl.model.support.arrays import Bools, Ints

# The other back end has short cuts for slow solves, and does not hold idle lanes while it works.
MOST_SWEEPS = 1000
_SINGLE_ROUNDING = 2.0**-20


@kernel
def solve_in_job_lanes(
    tables: Tables, jobs: Jobs, chosen: Ints, region: Ints, solver: Solver, like: Reals, solution: Solution
) -> None:
    """Solve V = B(V) for the chosen jobs, which share a world and a region, in the precision of `like`."""
    graph = build_graph(job_at(tables, jobs, chosen[0]), jobs, chosen, region)
    block = empty_block(tables, jobs, chosen, graph, like)
    sweep = empty_sweep(graph, block)
    limited = Solver(solver.backup, solver.tolerance, min(solver.max_sweeps, MOST_SWEEPS))
    has_start = np.zeros(len(chosen), np.bool_)

    width = len(block.goal)
    for first in range(0, len(chosen), width):
        overlooks_goal = False
        for k in range(width):
            number = chosen[min(first + k, len(chosen) - 1)]
            job = job_at(tables, jobs, number)
            enter_job(job, graph, block, k, solution.values[number], first + k == 0)
            overlooks_goal |= job.overlooks_goal
        unsettled = _optimal_values(graph, block, limited, overlooks_goal, sweep.ahead)
        for k in range(min(width, len(chosen) - first)):
            has_start[first + k] = lane(unsettled, k) == 0
            copy_from_lane(block.values, k, graph, solution.values[chosen[first + k]])
    _iterate(tables, jobs, chosen, has_start, graph, block, limited, sweep, solution)


@inner_loop
def rounding_of(block: Block) -> float:
    """Return the share of max |V| below which no residual can be trusted."""
    return _SINGLE_ROUNDING if block.values.itemsize == 4 else ROUNDING


@inner_loop
def tightened(solver: Solver, discount: float) -> float:
    """Return the tolerance to use. Under "logsumexp" the residual has one sign throughout, and adds up along a path."""
    return solver.tolerance * (max(1 - discount, 0.01) if solver.backup == LOGSUMEXP else 1.0)


@inner_loop
def _tolerances(block: Block, solver: Solver) -> Lanes:
    """Scale the tolerance by the links' largest reward, or the goal's if they have none, or 1/β where that is finer."""
    unit = 1 / magnitude(load(block.beta, 0))
    if solver.backup != LOGSUMEXP:
        lowest, highest = shared_row(block.extremes, np.int64(LOWEST)), shared_row(block.extremes, np.int64(HIGHEST))
        largest = larger(0 - lowest, highest)
        unit = smaller(if_below(0, largest, largest, block.discount * magnitude(load(block.goal_value, 0))), unit)
    return tightened(solver, block.discount) * unit


@inner_loop
def _optimal_values(graph: Graph, block: Block, solver: Solver, overlooks_goal: bool, ahead: Reals) -> Lanes:
    """Set the values to V*, and return 1 in the lanes where that did not settle."""
    least_arrival = filled(ahead, 0)
    for position in range(len(graph.state)):
        least_arrival = smaller(row(block.arrival, position), least_arrival)
    # From below, values settle as fast as shortest paths do.
    least_reward = smaller(shared_row(block.extremes, np.int64(LOWEST)) + least_arrival, 0)
    lowest = least_reward * (1 / (1 - block.discount) if block.discount < 1 else 0.0)
    for position in range(len(graph.state)):
        value = filled(ahead, 0) if is_terminal(graph, position) else lowest
        value = unless_goal(block, position, value, load(block.goal_value, 0))
        set_row(block.values, position, value)
        set_row(ahead, position, block.discount * value + row(block.arrival, position))

    # A Boltzmann path that is hard to follow can magnify the error of V*, so in double precision that is only rounding.
    is_exact = solver.backup == BOLTZMANN and block.values.itemsize == 8
    tolerance = filled(ahead, 0) if is_exact else _tolerances(block, solver)
    # Options can raise V* only if they overlook the goal. Under "logsumexp" the limit is the same from any start.
    needs_offers = overlooks_goal and len(graph.end) > 0 and solver.backup != LOGSUMEXP
    unsettled = filled(ahead, 0)
    for with_offers in range(1 + needs_offers):
        unsettled = _gauss_seidel(graph, block, with_offers > 0, tolerance, solver.max_sweeps, ahead)
    return unsettled


@inner_loop
def _gauss_seidel(graph: Graph, block: Block, with_offers: bool, tolerance: Lanes, limit: int, ahead: Reals) -> Lanes:
    """Sweep V(s) ← max_c Q(s,c) to and fro. A lane stops by itself, so that no other affects it."""
    n_positions = len(graph.state)
    moving = filled(ahead, 1)
    for sweep in range(limit):
        change = size = filled(ahead, 0)
        for k in range(n_positions):
            position = k if sweep % 2 == 0 else n_positions - 1 - k
            if is_terminal(graph, position):
                continue
            best = filled(ahead, -np.inf)
            for link in links_in(graph, position):
                best = larger(shared_row(block.link_reward, link) + row(ahead, graph.head[link]), best)
            if with_offers and shares_offers(block):
                best = _best_offer(graph, block, position, best, np.bool_(True))
            elif with_offers:
                best = _best_offer(graph, block, position, best, np.bool_(False))
            old = row(block.values, position)
            best = unless_goal(block, position, if_below(0, moving, best, old), old)
            change = larger(magnitude(best - old), change)
            size = larger(magnitude(best), size)
            set_row(block.values, position, best)
            set_row(ahead, position, block.discount * best + row(block.arrival, position))
        moving = if_below(larger(tolerance, rounding_of(block) * size), change, moving, 0)
        n_moving = 0.0
        for k in range(len(block.goal)):
            n_moving += lane(moving, k)
        if n_moving == 0:
            break
    return moving


@inner_loop
def _best_offer(graph: Graph, block: Block, position: int, best: Lanes, is_shared: Flag) -> Lanes:
    """Return the largest of `best` and the Q of each offer whose ω is not 0."""
    for offer in offers_in(graph, position):
        destination = graph.destination[offer]
        q = offer_q(block, offer, row(block.values, graph.end[destination]), is_shared)
        best = larger(if_below(-np.inf, row(block.log_weight, destination), q, -np.inf), best)
    return best


@subroutine
def _iterate(
    tables: Tables,
    jobs: Jobs,
    chosen: Ints,
    has_start: Bools,
    graph: Graph,
    block: Block,
    solver: Solver,
    sweep: Sweep,
    solution: Solution,
) -> None:
    """Go on from the V* in `solution`. Jobs take turns in the lanes, so that none waits for another."""
    width = len(block.goal)
    held = np.zeros(width, np.int64)  # each lane's job
    held.fill(ABSENT)
    stage = np.zeros(width, np.int64)  # its place in `STEPS`
    age = np.zeros(width, np.int64)  # its sweeps at that stage
    course = np.zeros((width, COURSE_LENGTH))
    step = np.zeros(width, block.beta.dtype)
    n_taken = 0
    while True:
        n_held = 0
        for k in range(width):
            while held[k] == ABSENT and n_taken < len(chosen):
                held[k] = chosen[n_taken] if has_start[n_taken] else ABSENT
                stage[k] = age[k] = 0
                n_taken += 1
            if held[k] != ABSENT and age[k] == 0:
                enter_job(job_at(tables, jobs, held[k]), graph, block, k, solution.values[held[k]], np.bool_(False))
                course[k].fill(0)
                for position in range(len(graph.state)):
                    sweep.drift[position, k] = 0
            n_held += held[k] != ABSENT
        if n_held == 0:
            return

        shift = look_ahead(graph, block, sweep)
        measures = back_up(graph, block, solver.backup, shift, sweep)
        enough = larger(_tolerances(block, solver), rounding_of(block) * measures.size)
        for k in range(width):
            step[k] = 0
            if held[k] == ABSENT:
                continue
            outcome = solution.outcome[held[k]]
            outcome["sweeps"] += 1
            age[k] += 1
            energy = np.float64(lane(measures.energy, k))
            is_in_range = lane(measures.excess, k) <= 0 and math.isfinite(energy)
            if is_in_range and lane(measures.residual, k) <= lane(enough, k):
                outcome["converged"] = True
                outcome["residual"] = lane(measures.residual, k)
                outcome["back_end"] = JOB_LANES
                outcome["lane_bytes"] = block.values.itemsize
                outcome["step"] = STEPS[stage[k]] if solver.backup == BOLTZMANN else 1.0
                _write_solution(graph, block, sweep, k, lane(shift, k), solution, held[k])
                held[k] = ABSENT
            elif not is_in_range or age[k] == solver.max_sweeps:
                held[k] = ABSENT
            elif solver.backup != BOLTZMANN:
                step[k] = 1
            else:
                step[k] = next_step(course[k], stage[k], energy, np.float64(lane(measures.agreement, k)))
                if step[k] == 0:
                    stage[k] += 1
                    age[k] = 0
        _move(graph, block, solver.backup, load(step, 0), shift, sweep)


@inner_loop
def _move(graph: Graph, block: Block, backup: int, step: Lanes, shift: Lanes, sweep: Sweep) -> None:
    for position in range(len(graph.state)):
        old = row(block.values, position)
        set_row(block.values, position, if_below(0, step, old + step * row(sweep.drift, position), old))
    if backup == LOGSUMEXP and len(graph.end):
        settle_links(graph, block, shift, sweep)


@inner_loop
def _write_solution(
    graph: Graph, block: Block, sweep: Sweep, k: int, shift: float, solution: Solution, job: int
) -> None:
    for position, state in enumerate(graph.state):
        solution.values[job, state] = block.values[position, k]
        if not is_terminal(graph, position) and block.place[position] != block.goal[k]:
            solution.log_partition[job, state] = shift + math.log(np.float64(sweep.partition[position, k]))
