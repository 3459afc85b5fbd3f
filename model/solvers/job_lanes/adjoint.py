"""The adjoint λ = b + Jᵀ λ of `state_lanes/adjoint.py`, with a job in each lane. The backup must not be "max".

∂B/∂Q is π (1 + β (Q − V)) under "boltzmann" and π under "logsumexp". Either is a choice's odds times a line in Q,
so it factors by link and by head as the backup does.
"""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.elementary import exp
from bihrl.model.kernels.simd.lanes import Lanes, add_to_row, filled, if_below, lane, load, magnitude, row, set_row
from bihrl.model.kernels.tables import BETA, BOLTZMANN, Cotangents, Index, Jobs, Solution, Solver, Tables
from bihrl.model.solvers.choices import Job, add_passage_gradient, features_of, job_at, omega_column
from bihrl.model.solvers.job_lanes.backup import LINK_SWEEPS, Sweep, beta_in_bits, empty_sweep, look_ahead, weigh_offer
from bihrl.model.solvers.job_lanes.block import (
    Block,
    Reals,
    copy_to_lane,
    empty_block,
    enter_job,
    shared_row,
    shares_offers,
    unless_goal,
)
from bihrl.model.solvers.job_lanes.graph import Graph, build_graph, is_terminal, links_in, offers_in
from bihrl.model.solvers.job_lanes.solve import MOST_SWEEPS, rounding_of, tightened
from bihrl.model.support.arrays import Bools, Floats, Ints

_NEGLIGIBLE = 1e-12  # passing on less would reach the slow subnormals of single precision
_MOST_UNEVEN_SWEEPS = 30


class _Adjoint(NamedTuple):
    """The solve's working space. Each array's last axis is the lane."""

    scale: Reals  # [position], which turns shifted odds into π
    adjoint: Reals  # [position], λ
    residual: Reals  # [position], b + Jᵀ λ − λ
    moved: Reals  # [position], from the residual into λ at this sweep
    for_offers: Reals  # [position], what has been moved, and not yet passed along the offers
    by_head: Reals  # [2 × position], the sums of the links' lines
    by_destination: Reals  # [destination]


class _Gradients(NamedTuple):
    """λᵀ ∂B/∂x. Each array's last axis is the lane."""

    theta: Reals  # [feature], as if no option stopped at the goal
    offer_reward: Reals  # [offer], which corrects that; no rows if the offers are shared
    log_weight: Reals  # [destination]
    beta: Reals  # [1]
    arrival: Reals  # [position]


@kernel
def adjoint_in_job_lanes(
    tables: Tables,
    jobs: Jobs,
    chosen: Ints,
    region: Ints,
    solver: Solver,
    like: Reals,
    solution: Solution,
    cotangents: Cotangents,
) -> Bools:
    """Carry the chosen jobs' `cotangents.values` on to their other cotangents, and mark those that converged."""
    any_job = job_at(tables, jobs, chosen[0])
    graph = build_graph(any_job, jobs, chosen, region)
    block = empty_block(tables, jobs, chosen, graph, like)
    sweep = empty_sweep(graph, block)
    width = len(block.goal)
    step = np.zeros(width, like.dtype)
    is_done = np.zeros(len(chosen), np.bool_)
    for first in range(0, len(chosen), width):
        space, gradients = _empty_space(graph, block, tables.n_features)
        for k in range(width):
            number = chosen[min(first + k, len(chosen) - 1)]
            enter_job(job_at(tables, jobs, number), graph, block, k, solution.values[number], first + k == 0)
            copy_to_lane(solution.log_partition[number], graph, space.scale, k)
            copy_to_lane(cotangents.values[number], graph, space.residual, k)
            step[k] = solution.outcome[number]["step"]
        shift = look_ahead(graph, block, sweep)
        for position in range(len(graph.state)):
            set_row(space.scale, position, unless_goal(block, position, exp(shift - row(space.scale, position)), 0))
        unsettled = _solve_adjoint(graph, block, sweep, solver, load(step, 0), space)
        _find_gradients(any_job, graph, block, sweep, solver.backup, space, gradients)
        for k in range(min(width, len(chosen) - first)):
            number = chosen[first + k]
            is_done[first + k] = lane(unsettled, k) == 0
            if is_done[first + k]:
                job = job_at(tables, jobs, number)
                _add_lane(job, graph, gradients, k, cotangents.settings[number], cotangents.arrival[number])
    return is_done


@subroutine
def _empty_space(graph: Graph, block: Block, n_features: int) -> tuple[_Adjoint, _Gradients]:
    n_positions, width = block.values.shape
    like = block.beta
    space = _Adjoint(
        scale=aligned_table(n_positions, width, like),
        adjoint=aligned_table(n_positions, width, like),
        residual=aligned_table(n_positions, width, like),
        moved=aligned_table(n_positions, width, like),
        for_offers=aligned_table(n_positions, width, like),
        by_head=aligned_table(2 * n_positions, width, like),
        by_destination=aligned_table(len(graph.end), width, like),
    )
    gradients = _Gradients(
        theta=aligned_table(n_features, width, like),
        offer_reward=aligned_table(len(graph.destination) * (block.offer_reward.shape[1] > 1), width, like),
        log_weight=aligned_table(len(graph.end), width, like),
        beta=aligned_table(np.int64(1), width, like),
        arrival=aligned_table(n_positions, width, like),
    )
    return space, gradients


@inner_loop
def _solve_adjoint(graph: Graph, block: Block, sweep: Sweep, solver: Solver, step: Lanes, space: _Adjoint) -> Lanes:
    """Iterate with the step that V converged with, and return 0 in the lanes that converged."""
    first = left = _take(graph, block, filled(step, 0), space)
    enough = first * (tightened(solver, block.discount) + rounding_of(block))
    link_sweeps = LINK_SWEEPS if len(graph.end) else 1
    for count in range(min(solver.max_sweeps, MOST_SWEEPS)):
        left = _take(graph, block, step, space)
        step = if_below(enough, left, step, 0)
        is_running = False
        for k in range(len(block.goal)):
            is_running |= lane(step, k) > 0
            # Under the Boltzmann backup J has both signs, and only plain sweeps are sure to converge.
            if solver.backup == BOLTZMANN and (count == _MOST_UNEVEN_SWEEPS or lane(left - 2 * first, k) > 0):
                link_sweeps = 1
        if not is_running:
            break
        for repeat in range(link_sweeps):
            if repeat > 0:
                _take(graph, block, step, space)
            _pass_along_links(graph, block, sweep, solver.backup, space)
        if len(graph.end):
            _pass_along_offers(graph, block, sweep, solver.backup, space)
    return step + 0 * left  # which keeps a NaN


@inner_loop
def _take(graph: Graph, block: Block, step: Lanes, space: _Adjoint) -> Lanes:
    """Move `step` of the residual into λ; return Σ |residual| over the states whose values can move."""
    total = filled(step, 0)
    for position in range(len(graph.state)):
        if not is_terminal(graph, position):
            residual = unless_goal(block, position, row(space.residual, position), 0)
            residual = if_below(magnitude(residual), _NEGLIGIBLE, 0, residual)
            total += magnitude(residual)
            set_row(space.moved, position, step * residual)
            add_to_row(space.adjoint, position, step * residual)
            set_row(space.residual, position, residual - step * residual)
    return total


@inner_loop
def _gradient_line(block: Block, backup: int, space: _Adjoint, position: int, amount: Lanes) -> tuple[Lanes, Lanes]:
    """Return (a, b) such that `amount` ∂B/∂Q is a choice's shifted odds times a + b Q."""
    share = amount * row(space.scale, position)
    if backup == BOLTZMANN:
        beta = load(block.beta, 0)
        return share * (1 - beta * row(block.values, position)), share * beta
    return share, filled(share, 0)


@inner_loop
def _pass_along_links(graph: Graph, block: Block, sweep: Sweep, backup: int, space: _Adjoint) -> None:
    """Add the links' part of Jᵀ `moved` to the residual."""
    for position in range(len(graph.state)):
        if is_terminal(graph, position):
            continue
        a, b = _gradient_line(block, backup, space, position, row(space.moved, position))
        add_to_row(space.for_offers, position, row(space.moved, position))
        for link in links_in(graph, position):
            at = 2 * np.int64(graph.head[link])
            odds = shared_row(block.link_odds, link)
            add_to_row(space.by_head, at, odds * (a + shared_row(block.link_reward, link) * b))
            add_to_row(space.by_head, at + 1, odds * b)
    for position in range(len(graph.state)):
        at = 2 * np.int64(position)
        passed = row(sweep.odds, at) * row(space.by_head, at) + row(sweep.odds, at + 1) * row(space.by_head, at + 1)
        add_to_row(space.residual, position, block.discount * passed)
        set_row(space.by_head, at, 0)
        set_row(space.by_head, at + 1, 0)


@inner_loop
def _pass_along_offers(graph: Graph, block: Block, sweep: Sweep, backup: int, space: _Adjoint) -> None:
    """Add the offers' part of Jᵀ `for_offers` to the residual."""
    beta_bits = beta_in_bits(block)
    for position in range(len(graph.state)):
        if is_terminal(graph, position):
            continue
        a, b = _gradient_line(block, backup, space, position, row(space.for_offers, position))
        set_row(space.for_offers, position, 0)
        for offer in offers_in(graph, position):
            q, odds = weigh_offer(graph, block, sweep, beta_bits, offer, shares_offers(block))
            passed = shared_row(block.reach, offer) * odds * (a + b * q)
            add_to_row(space.by_destination, graph.destination[offer], passed)
    for destination, end in enumerate(graph.end):
        add_to_row(space.residual, end, row(space.by_destination, destination))
        set_row(space.by_destination, destination, 0)


@inner_loop
def _find_gradients(
    any_job: Job, graph: Graph, block: Block, sweep: Sweep, backup: int, space: _Adjoint, gradients: _Gradients
) -> None:
    beta = load(block.beta, 0)
    beta_bits = beta_in_bits(block)
    for position in range(len(graph.state)):
        if is_terminal(graph, position):
            continue
        a, b = _gradient_line(block, backup, space, position, row(space.adjoint, position))
        value = row(block.values, position)
        # λ ∂B/∂log ω is the odds times level + tilt (Q − V), and ∂B/∂β = Σ_c (Q − V) ∂B/∂log ω_c.
        share = row(space.adjoint, position) * row(space.scale, position)
        level = by_beta = filled(a, 0)
        tilt = share
        if backup != BOLTZMANN:
            level, tilt = share / beta, level
        for link in links_in(graph, position):
            head = np.int64(graph.head[link])
            q = shared_row(block.link_reward, link) + row(sweep.ahead, head)
            odds = shared_row(block.link_odds, link) * row(sweep.odds, 2 * head)
            by_beta += odds * (level + tilt * (q - value)) * (q - value)
            add_to_row(gradients.arrival, head, odds * (a + b * q))
            _add_feature_gradient(any_job, graph.link_choice[link], odds * (a + b * q), gradients.theta)
        for offer in offers_in(graph, position):
            q, odds = weigh_offer(graph, block, sweep, beta_bits, offer, shares_offers(block))
            by_log_weight = odds * (level + tilt * (q - value))
            by_beta += by_log_weight * (q - value)
            add_to_row(gradients.log_weight, graph.destination[offer], by_log_weight)
            _add_feature_gradient(any_job, graph.offer_choice[offer], odds * (a + b * q), gradients.theta)
            if len(gradients.offer_reward):
                set_row(gradients.offer_reward, offer, odds * (a + b * q))
        add_to_row(gradients.beta, 0, by_beta)


@inner_loop
def _add_feature_gradient(any_job: Job, choice: Index, by_q: Lanes, by_theta: Reals) -> None:
    by_q = if_below(magnitude(by_q), _NEGLIGIBLE**2, 0, by_q)
    choices = any_job.choices
    first = choices.feature_start[np.uint64(choice)]
    # A full row's indices need not come from memory, which sets the pace here.
    is_full = choices.feature_start[np.uint64(choice + 1)] - first == len(by_theta)
    for entry in features_of(any_job, choice):
        feature = np.int64(entry) - first if is_full else choices.feature_index[entry]
        add_to_row(by_theta, feature, choices.feature_value[entry] * by_q)


@inner_loop
def _add_lane(job: Job, graph: Graph, gradients: _Gradients, k: int, by_setting: Floats, by_arrival: Floats) -> None:
    for feature in range(len(gradients.theta)):
        by_setting[feature] += gradients.theta[feature, k]
    if len(job.passages):
        for offer, choice in enumerate(graph.offer_choice):
            add_passage_gradient(job, choice, np.float64(gradients.offer_reward[offer, k]), by_setting)
    for destination, option in enumerate(graph.option):
        if job.omega[option] > 0:
            by_setting[omega_column(job, option)] += gradients.log_weight[destination, k] / job.omega[option]
    by_setting[BETA] += gradients.beta[0, k]
    if len(by_arrival):
        for position, state in enumerate(graph.state):
            by_arrival[state] += gradients.arrival[position, k]
