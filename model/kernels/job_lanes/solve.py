"""Soft value iteration for a block of goals at once, one in each lane, on a deterministic graph.

A link's odds factor into a part that all goals share and a part that depends only on its head, so a backup takes one
`exp` for each state rather than for each link. The price is a limited range of β V, which is checked.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.simd.aligned import aligned_like, aligned_zeros
from bihrl.model.kernels.simd.lanes import Lanes, exp, exp2, filled, if_below, lane, larger, load, log, magnitude, store
from bihrl.model.kernels.state_lanes.iteration import COURSE_LENGTH, STEPS, next_step
from bihrl.model.kernels.tables import BOLTZMANN, LOGSUMEXP, MAX, Index
from bihrl.model.support.arrays import Ints

type Reals = NDArray[Any]  # all in single precision, or all in double

UNAVAILABLE = -1e9  # the reward of an option that cannot start
LINK_SWEEPS = 5  # for each pass over the options, which are dense and cost many times as much
RUNNING, CONVERGED, OUT_OF_RANGE, FAILED = range(4)
_BITS_PER_NAT = math.log2(math.e)


class Graph(NamedTuple):
    """A world whose every choice has one exit, under one (θ, ω, β). It holds only the options with ω > 0."""

    link_start: Ints  # [state + 1]; a link is a pair
    head: NDArray[np.uint32]  # [link]
    reward: Reals  # [link]
    odds: Reals  # [link], exp β (reward − top_reward)
    landmark: Ints  # [option], where it ends
    log_weight: Reals  # [option], log ω
    option_reward: Reals  # [state, option], R_o(s)
    reach: Reals  # [state, option], E[γ^k]
    top_reward: float
    goal_value: float  # the goal's reward / γ
    discount: float
    beta: float
    backup: int
    headroom: float  # the log of the largest odds, chosen to use the precision's range on both sides of 1
    tolerance: float
    rounding: float
    max_sweeps: int


class Block(NamedTuple):
    """The lanes' goals, and their values. Each array's last axis is the lane."""

    goal: Reals  # the state's number
    arrival: Reals  # [state], what entering it adds to a link's reward under this goal
    values: Reals  # [state], V, with `goal_value` at the goal
    log_partition: Reals  # [state], log Σ_c ω_c exp β Q
    step: Reals  # the η that it converged with
    status: Ints
    sweeps: Ints


class Outlook(NamedTuple):
    """What a backup reads, worked out once from the values."""

    ahead: Reals  # [state, lane], γ V + arrival
    odds: Reals  # [state, 2, lane], exp β `ahead`, shifted, and that times `ahead`
    options: Reals  # [option, 2, lane], V at the landmark, and log ω − shift in bits
    by_options: Reals  # [state, lane], the options' shifted odds, summed at the last backup


@subroutine
def empty_outlook(graph: Graph, block: Block) -> Outlook:
    """Allocate the space."""
    values, width = block.values, len(block.goal)
    odds = aligned_zeros(2 * values.size, values).reshape(len(values), 2, width)
    options = aligned_zeros(2 * len(graph.landmark) * width, values).reshape(len(graph.landmark), 2, width)
    return Outlook(aligned_like(values), odds, options, aligned_like(values))


@inner_loop
def unless_goal(block: Block, state: int, value: Lanes, at_goal: Any) -> Lanes:
    """Return `value`, but `at_goal` in the lanes whose goal is this state."""
    return if_below(magnitude(load(block.goal, 0) - state), 0.5, at_goal, value)


@inner_loop
def look_ahead(graph: Graph, block: Block, outlook: Outlook) -> Lanes:
    """Fill `outlook` from the values, and return the shift that has been taken off every logit."""
    width, top = len(block.goal), filled(block.values, -np.inf)
    for at in range(0, block.values.size, width):
        ahead = graph.discount * load(block.values, at) + load(block.arrival, at)
        store(outlook.ahead, at, ahead)
        top = larger(ahead, top)
    for at in range(0, block.values.size, width):
        odds = exp(graph.beta * (load(outlook.ahead, at) - top) + graph.headroom)
        store(outlook.odds, 2 * at, odds)
        store(outlook.odds, 2 * at + width, odds * load(outlook.ahead, at))
    shift = graph.beta * (top + graph.top_reward) - graph.headroom
    for option in range(len(graph.landmark)):
        store(outlook.options, 2 * option * width, load(block.values, graph.landmark[option] * width))
        store(outlook.options, (2 * option + 1) * width, (graph.log_weight[option] - shift) * _BITS_PER_NAT)
    return shift


@inner_loop
def option_odds(graph: Graph, outlook: Outlook, state: int, option: int) -> tuple[Lanes, Lanes]:
    """Return an option's Q, and its shifted odds."""
    width, at = outlook.ahead.shape[1], (np.uint64(state), np.uint64(option))
    q = graph.option_reward[at] + graph.reach[at] * load(outlook.options, 2 * option * width)
    return q, exp2(graph.beta * _BITS_PER_NAT * q + load(outlook.options, (2 * option + 1) * width))


@inner_loop
def _optimal_values(graph: Graph, block: Block, ahead: Reals, n_options: Index) -> None:
    """Raise the values to V* by Gauss–Seidel sweeps. A lane stops by itself, so that no other affects it."""
    width, n_states, moving = len(block.goal), len(block.values), filled(block.values, 1)
    for sweep in range(graph.max_sweeps):
        change = size = filled(block.values, 0)
        for k in range(n_states):
            state = k if sweep % 2 == 0 else n_states - 1 - k
            if graph.link_start[state] == graph.link_start[state + 1]:
                continue
            best, old = filled(block.values, -np.inf), load(block.values, state * width)
            for link in range(np.uint64(graph.link_start[state]), np.uint64(graph.link_start[state + 1])):
                best = larger(graph.reward[link] + load(ahead, np.int64(graph.head[link]) * width), best)
            for option in range(n_options):
                reached = graph.reach[state, option] * load(block.values, graph.landmark[option] * width)
                best = larger(graph.option_reward[state, option] + reached, best)
            best = unless_goal(block, state, if_below(0, moving, best, old), old)
            change, size = larger(magnitude(best - old), change), larger(magnitude(best), size)
            store(block.values, state * width, best)
            store(ahead, state * width, graph.discount * best + load(block.arrival, state * width))
        moving, n_moving = if_below(larger(graph.tolerance, graph.rounding * size), change, moving, 0), 0.0
        for k in range(width):
            n_moving += lane(moving, k)
        if n_moving == 0:
            return
    for k in range(width):
        if lane(moving, k) and block.status[k] == RUNNING:
            block.status[k] = FAILED


@inner_loop
def _back_up(graph: Graph, block: Block, outlook: Outlook, shift: Lanes, drift: Reals) -> tuple[Lanes, ...]:
    """Write `drift` and `log_partition`.

    Return max |drift|, max |V|, the drift's products with itself and with the last, and how far out of range it went.
    """
    width = len(block.goal)
    residual = size = energy = agreement = excess = filled(shift, 0)
    for state in range(len(block.values)):
        if graph.link_start[state] == graph.link_start[state + 1]:
            continue
        partition = by_options = rewards = rest = filled(shift, 0)
        for link in range(np.uint64(graph.link_start[state]), np.uint64(graph.link_start[state + 1])):
            at, odds = np.int64(graph.head[link]) * 2 * width, graph.odds[link]
            partition += odds * load(outlook.odds, at)
            rewards += (odds * graph.reward[link]) * load(outlook.odds, at)
            rest += odds * load(outlook.odds, at + width)
        for option in range(len(graph.landmark)):
            q, own = option_odds(graph, outlook, state, option)
            by_options += own
            rest += own * q
        store(outlook.by_options, state * width, by_options)
        partition += by_options
        value, log_partition = load(block.values, state * width), log(partition)
        outside = larger(-0.6 * graph.headroom - log_partition, log_partition - 1.5 * graph.headroom)
        backed_up = (shift + log_partition) / graph.beta if graph.backup == LOGSUMEXP else (rewards + rest) / partition
        gap = unless_goal(block, state, (value if graph.backup == MAX else backed_up) - value, 0)
        residual, size = larger(magnitude(gap), residual), larger(magnitude(value), size)
        energy, agreement = energy + gap * gap, agreement + gap * load(drift, state * width)
        excess = larger(unless_goal(block, state, outside, 0), excess)
        store(drift, state * width, gap)
        store(block.log_partition, state * width, shift + log_partition)
    return residual, size, energy, agreement, excess


@inner_loop
def _settle_links(graph: Graph, block: Block, outlook: Outlook, last_shift: Lanes) -> None:
    """Back up under logsumexp with the options' odds held still. It contracts, so any order has the same limit."""
    width = len(block.goal)
    for _ in range(LINK_SWEEPS - 1):
        shift = look_ahead(graph, block, outlook)
        rescale = exp(last_shift - shift)
        for state in range(len(block.values)):
            if graph.link_start[state] == graph.link_start[state + 1]:
                continue
            partition = rescale * load(outlook.by_options, state * width)
            for link in range(np.uint64(graph.link_start[state]), np.uint64(graph.link_start[state + 1])):
                partition += graph.odds[link] * load(outlook.odds, np.int64(graph.head[link]) * 2 * width)
            value = (shift + log(partition)) / graph.beta
            store(block.values, state * width, unless_goal(block, state, value, graph.goal_value))


@kernel
def start_block(graph: Graph, block: Block) -> None:
    """Set the values to V*. Under logsumexp, whose limit is the same from any start, options are left out."""
    (n_states, width), ahead, least_reward = block.values.shape, aligned_like(block.values), graph.reward.min()
    worst = np.zeros(width)
    for state in range(n_states):
        for k in range(width):
            worst[k] = min(worst[k], least_reward + block.arrival[state, k])
    for state in range(n_states):
        is_open = graph.link_start[state] < graph.link_start[state + 1] and graph.discount < 1
        for k in range(width):
            value = worst[k] / (1 - graph.discount) if is_open else 0.0
            block.values[state, k] = graph.goal_value if state == block.goal[k] else value
            ahead[state, k] = graph.discount * block.values[state, k] + block.arrival[state, k]
    _optimal_values(graph, block, ahead, np.int64(0))
    if len(graph.landmark) and graph.backup != LOGSUMEXP:  # they overlook the goal, and so might do better
        _optimal_values(graph, block, ahead, len(graph.landmark))


@kernel
def solve_blocks(graph: Graph, blocks: Any, work: Block) -> None:
    """Go on from V* as `solve` would for each goal alone, and set its status.

    `blocks` is a `Block` with a leading axis. Goals take turns in the lanes of `work`, so that none waits for another.
    """
    (n_states, width), outlook = work.values.shape, empty_outlook(graph, work)
    drift, step, course = aligned_like(work.values), np.zeros_like(work.step), np.zeros((width, COURSE_LENGTH))
    waiting, n_taken = np.flatnonzero(blocks.status.ravel() == RUNNING), 0
    held, stage, age = np.full(width, -1), np.zeros(width, np.int64), np.zeros(width, np.int64)
    while True:
        for k in range(width):
            if held[k] < 0 and n_taken < len(waiting):
                held[k], stage[k], age[k], n_taken = waiting[n_taken], 0, 0, n_taken + 1
            if held[k] >= 0 and age[k] == 0:
                number, own = divmod(held[k], width)
                work.goal[k], course[k] = blocks.goal[number, own], 0
                for state in range(n_states):
                    work.arrival[state, k] = blocks.arrival[number, state, own]
                    work.values[state, k], drift[state, k] = blocks.values[number, state, own], 0
        if held.max() < 0:
            return
        shift = look_ahead(graph, work, outlook)
        residuals, sizes, energies, agreements, excess = _back_up(graph, work, outlook, shift, drift)
        for k in range(width):
            step[k], energy, status = 0, lane(energies, k), RUNNING
            if held[k] < 0:
                continue
            number, own = divmod(held[k], width)
            blocks.sweeps[number, own] += 1
            age[k] += 1
            if lane(excess, k) > 0 or not math.isfinite(energy):
                status = OUT_OF_RANGE
            elif lane(residuals, k) <= max(graph.tolerance, graph.rounding * lane(sizes, k)):
                status = CONVERGED
            elif age[k] == graph.max_sweeps:
                status = FAILED
            elif graph.backup == BOLTZMANN:
                step[k] = next_step(course[k], stage[k], float(energy), float(lane(agreements, k)))
                if step[k] == 0:
                    stage[k], age[k] = stage[k] + 1, 0
            else:
                step[k] = 1
            if status != RUNNING:
                blocks.status[number, own], held[k] = status, -1
                blocks.step[number, own] = STEPS[stage[k]] if graph.backup == BOLTZMANN else 1.0
                for state in range(n_states):
                    blocks.values[number, state, own] = work.values[state, k]
                    blocks.log_partition[number, state, own] = work.log_partition[state, k]
        for at in range(0, drift.size, width):
            old = load(work.values, at)
            store(work.values, at, if_below(0, load(step, 0), old + load(step, 0) * load(drift, at), old))
        if graph.backup == LOGSUMEXP and len(graph.landmark):
            _settle_links(graph, work, outlook, shift)
