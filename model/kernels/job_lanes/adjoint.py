"""The adjoint solve of `gradient`, for a block of goals at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.job_lanes.solve import (
    LINK_SWEEPS,
    Block,
    Graph,
    Outlook,
    Reals,
    empty_outlook,
    look_ahead,
    option_odds,
    unless_goal,
)
from bihrl.model.kernels.simd.aligned import aligned_like
from bihrl.model.kernels.simd.lanes import Lanes, exp, filled, if_below, lane, load, magnitude, store
from bihrl.model.kernels.tables import ABSENT, BOLTZMANN, Index, World

_NEGLIGIBLE = 1e-12  # passing on less would reach the slow subnormals of single precision
_MOST_UNEVEN_SWEEPS = 30


class ThroughValues(NamedTuple):
    """The slopes that reach the parameters through V. Each array's last axis is the lane."""

    by_theta: Reals  # [feature]
    by_log_weight: Reals  # [option]
    by_beta: Reals
    by_arrival: Reals  # [state]


@inner_loop
def _slope_line(graph: Graph, block: Block, shift: Lanes, state: int, amount: Lanes) -> tuple[Lanes, Lanes]:
    """Return (a, b) such that `amount` ∂B/∂Q is a choice's shifted odds times a + b Q."""
    at = state * len(block.goal)
    share = unless_goal(block, state, amount * exp(shift - load(block.log_partition, at)), 0)
    if graph.backup == BOLTZMANN:
        return share * (1 - graph.beta * load(block.values, at)), share * graph.beta
    return share, filled(share, 0)


@inner_loop
def _pass_along_links(
    graph: Graph, block: Block, outlook: Outlook, shift: Lanes, amounts: Reals, owed: Reals, sums: Outlook
) -> None:
    """Add the links' part of Jᵀ `amounts` to `owed`, and keep `amounts` in `sums.by_options` for the options."""
    at: Index
    width = len(block.goal)
    for state in range(len(block.values)):
        if graph.link_start[state] == graph.link_start[state + 1]:
            continue
        a, b = _slope_line(graph, block, shift, state, load(amounts, state * width))
        store(sums.by_options, state * width, load(sums.by_options, state * width) + load(amounts, state * width))
        for link in range(np.uint64(graph.link_start[state]), np.uint64(graph.link_start[state + 1])):
            at, odds = np.int64(graph.head[link]) * 2 * width, graph.odds[link]
            store(sums.odds, at, load(sums.odds, at) + odds * (a + graph.reward[link] * b))
            store(sums.odds, at + width, load(sums.odds, at + width) + odds * b)
    for at in range(0, owed.size, width):
        passed = load(outlook.odds, 2 * at) * load(sums.odds, 2 * at)
        passed += load(outlook.odds, 2 * at + width) * load(sums.odds, 2 * at + width)
        store(owed, at, load(owed, at) + graph.discount * passed)
        store(sums.odds, 2 * at, 0)
        store(sums.odds, 2 * at + width, 0)


@inner_loop
def _pass_along_options(graph: Graph, block: Block, outlook: Outlook, shift: Lanes, owed: Reals, sums: Outlook) -> None:
    """Add the options' part to `owed`, for all that has been kept for them. `sums` is zero afterwards."""
    width = len(block.goal)
    for state in range(len(block.values)):
        if graph.link_start[state] == graph.link_start[state + 1]:
            continue
        a, b = _slope_line(graph, block, shift, state, load(sums.by_options, state * width))
        store(sums.by_options, state * width, 0)
        for option in range(len(graph.landmark)):
            q, own = option_odds(graph, outlook, state, option)
            passed = graph.reach[np.uint64(state), np.uint64(option)] * own * (a + b * q)
            store(sums.options, option * width, load(sums.options, option * width) + passed)
    for option in range(len(graph.landmark)):
        at = graph.landmark[option] * width
        store(owed, at, load(owed, at) + load(sums.options, option * width))
        store(sums.options, option * width, 0)


@inner_loop
def _take(graph: Graph, block: Block, step: Lanes, owed: Reals, amounts: Reals, adjoint: Reals) -> Lanes:
    """Move `step` of what is owed into the adjoint; return Σ |owed| over the states whose values can move."""
    width, total = len(block.goal), filled(step, 0)
    for state in range(len(block.values)):
        if graph.link_start[state] < graph.link_start[state + 1]:
            own = unless_goal(block, state, load(owed, state * width), 0)
            own = if_below(magnitude(own), _NEGLIGIBLE, 0, own)
            total += magnitude(own)
            store(amounts, state * width, step * own)
            store(adjoint, state * width, load(adjoint, state * width) + step * own)
            store(owed, state * width, own - step * own)
    return total


@inner_loop
def _credit(world: World, choice: Index, by_q: Lanes, by_theta: Reals) -> None:
    by_q = if_below(magnitude(by_q), _NEGLIGIBLE**2, 0, by_q)
    first, stop = np.uint64(world.feature_start[choice]), np.uint64(world.feature_start[choice + 1])
    is_full = stop - first == len(by_theta)  # so its indices need not come from memory, which sets the pace here
    for k in range(first, stop):
        at = (np.int64(k - first) if is_full else world.feature_index[k]) * by_theta.shape[1]
        store(by_theta, at, load(by_theta, at) + world.feature_value[k] * by_q)


@kernel
def pull_through(
    world: World, graph: Graph, option_choice: NDArray[np.int32], block: Block, owed: Reals, slopes: ThroughValues
) -> bool:
    """Carry `owed` [state, lane], the direct slope in V, on to the parameters. Say whether the solve converged.

    `option_choice` [state, option] gives the world's choice, or ABSENT. The backup must not be "max".
    """
    width, outlook, sums = len(block.goal), empty_outlook(graph, block), empty_outlook(graph, block)
    shift, amounts, adjoint = look_ahead(graph, block, outlook), aligned_like(owed), aligned_like(owed)
    step = load(block.step, 0)
    first = _take(graph, block, filled(step, 0), owed, amounts, adjoint)
    enough, link_sweeps = first * (graph.tolerance + graph.rounding), LINK_SWEEPS if len(graph.landmark) else 1
    for count in range(graph.max_sweeps):
        left = _take(graph, block, step, owed, amounts, adjoint)
        step, running = if_below(enough, left, step, 0), 0.0
        for k in range(width):
            running += lane(step, k) + 0 * lane(left, k)
            # Under the Boltzmann backup J has both signs, and only plain sweeps are sure to converge.
            if graph.backup == BOLTZMANN and (count == _MOST_UNEVEN_SWEEPS or lane(left - 2 * first, k) > 0):
                link_sweeps = 1
        if not running > 0:
            break
        _pass_along_links(graph, block, outlook, shift, amounts, owed, sums)
        for _ in range(link_sweeps - 1):
            _take(graph, block, step, owed, amounts, adjoint)
            _pass_along_links(graph, block, outlook, shift, amounts, owed, sums)
        if len(graph.landmark):
            _pass_along_options(graph, block, outlook, shift, owed, sums)

    for state in range(len(block.values)):
        if graph.link_start[state] == graph.link_start[state + 1]:
            continue
        a, b = _slope_line(graph, block, shift, state, load(adjoint, state * width))
        value, by_beta = load(block.values, state * width), filled(a, 0)
        # ∂B/∂log ω is π (Q − V) under the Boltzmann backup, and π / β under logsumexp.
        level, tilt = (filled(a, 0), b / graph.beta) if graph.backup == BOLTZMANN else (a / graph.beta, filled(a, 0))
        for link in range(graph.link_start[state], graph.link_start[state + 1]):
            at = np.int64(graph.head[link]) * width
            q, own = graph.reward[link] + load(outlook.ahead, at), graph.odds[link] * load(outlook.odds, 2 * at)
            by_beta += own * (level + tilt * (q - value)) * (q - value)
            store(slopes.by_arrival, at, load(slopes.by_arrival, at) + own * (a + b * q))
            _credit(world, link, own * (a + b * q), slopes.by_theta)
        for option in range(len(graph.landmark)):
            if option_choice[state, option] != ABSENT:
                q, own = option_odds(graph, outlook, state, option)
                by_log_weight = own * (level + tilt * (q - value))
                by_beta += by_log_weight * (q - value)
                store(slopes.by_log_weight, option * width, load(slopes.by_log_weight, option * width) + by_log_weight)
                _credit(world, np.int64(option_choice[state, option]), own * (a + b * q), slopes.by_theta)
        store(slopes.by_beta, 0, load(slopes.by_beta, 0) + by_beta)
    return running == 0
