"""The numbers of as many jobs as there are lanes.

Where the jobs agree on a table, as goals under one θ do, it is kept once and not by lane. That is what keeps a large
graph within the processor's cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_table, aligned_zeros
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.kernels.simd.lanes import Lanes, filled, if_below, load, magnitude, row
from bihrl.model.kernels.tables import BETA, Flag, Index, Jobs, Tables
from bihrl.model.solvers.choices import Job, exit_weight_of, plain_reward, reward_of
from bihrl.model.solvers.job_lanes.graph import Graph, open_exit_of
from bihrl.model.support.arrays import Floats, Ints

type Reals = NDArray[Any]  # all in single precision, or all in double

LOWEST, HIGHEST = range(2)


class Block(NamedTuple):
    """Each array's last axis is the lane. In the four tables of links and offers, and in `extremes`, it may be 1."""

    link_reward: Reals  # [link], without `arrival`
    link_odds: Reals  # [link], exp β (reward − the highest reward)
    extremes: Reals  # [2], the lowest and the highest of the links' rewards
    offer_reward: Reals  # [offer], R_o(s)
    reach: Reals  # [offer], M_o(s, end)
    log_weight: Reals  # [destination], log ω
    beta: Reals
    place: Ints  # [position], the same in all lanes
    goal: Reals  # a place, or ABSENT
    goal_value: Reals
    arrival: Reals  # [position]
    values: Reals  # [position], V
    discount: float


@subroutine
def empty_block(tables: Tables, jobs: Jobs, chosen: Ints, graph: Graph, like: Reals) -> Block:
    """Allocate a block in the precision of `like`."""
    width = BYTES // like.itemsize
    first = jobs.settings[chosen[0]]
    theta_varies = beta_varies = has_passages = False
    for number in chosen:
        task = tables.tasks[jobs.task[number]]
        has_passages |= task["passage_start"] < task["passage_stop"]
        beta_varies |= jobs.settings[number, BETA] != first[BETA]
        for feature in range(tables.n_features):
            theta_varies |= jobs.settings[number, feature] != first[feature]
    link_width = width if theta_varies or beta_varies else 1
    offer_width = width if theta_varies or has_passages else 1
    place = np.empty(len(graph.state), np.int64)
    for position, state in enumerate(graph.state):
        place[position] = tables.place[tables.tasks[jobs.task[chosen[0]]]["state_start"] + state]
    return Block(
        link_reward=aligned_table(len(graph.head), link_width, like),
        link_odds=aligned_table(len(graph.head), link_width, like),
        extremes=aligned_table(np.int64(2), link_width, like),
        offer_reward=aligned_table(len(graph.destination), offer_width, like),
        reach=aligned_table(len(graph.destination), offer_width, like),
        log_weight=aligned_table(len(graph.end), width, like),
        beta=aligned_zeros(width, like),
        place=place,
        goal=aligned_zeros(width, like),
        goal_value=aligned_zeros(width, like),
        arrival=aligned_table(len(graph.state), width, like),
        values=aligned_table(len(graph.state), width, like),
        discount=tables.tasks[jobs.task[chosen[0]]]["discount"],
    )


@subroutine
def enter_job(job: Job, graph: Graph, block: Block, lane: int, values: Floats, is_first: Flag) -> None:
    """Put a job and its values [state] into a lane. The first to enter a block also fills the shared tables."""
    if is_first or block.link_reward.shape[1] > 1:
        _enter_links(job, graph, block, lane % block.link_reward.shape[1])
    if is_first or block.offer_reward.shape[1] > 1:
        _enter_offers(job, graph, block, lane % block.offer_reward.shape[1])
    for destination, option in enumerate(graph.option):
        block.log_weight[destination, lane] = job.log_omega[option]
    block.beta[lane] = job.beta
    block.goal[lane] = job.goal
    block.goal_value[lane] = job.goal_value
    copy_to_lane(values, graph, block.values, lane)
    if len(job.arrival):
        copy_to_lane(job.arrival, graph, block.arrival, lane)


@inner_loop
def _enter_links(job: Job, graph: Graph, block: Block, lane: int) -> None:
    lowest, highest = np.inf, -np.inf
    for link, choice in enumerate(graph.link_choice):
        reward = plain_reward(job, choice)
        block.link_reward[link, lane] = reward
        lowest = min(lowest, reward)
        highest = max(highest, reward)
    block.extremes[LOWEST, lane] = lowest
    block.extremes[HIGHEST, lane] = highest
    reward, odds = np.nan, np.nan
    for link in range(len(graph.head)):
        if block.link_reward[link, lane] != reward:  # neighbouring links often cost the same
            reward = block.link_reward[link, lane]
            odds = math.exp(job.beta * (reward - block.extremes[HIGHEST, lane]))
        block.link_odds[link, lane] = odds


@inner_loop
def _enter_offers(job: Job, graph: Graph, block: Block, lane: int) -> None:
    for offer, choice in enumerate(graph.offer_choice):
        entry = open_exit_of(job, choice)
        block.offer_reward[offer, lane] = reward_of(job, choice)
        block.reach[offer, lane] = 0.0 if entry == ABSENT else exit_weight_of(job, choice, np.uint64(entry))


@inner_loop
def copy_to_lane(by_state: Floats, graph: Graph, table: Reals, lane: int) -> None:
    """Fill one lane of a table [position, lane]."""
    for position, state in enumerate(graph.state):
        table[position, lane] = by_state[np.uint64(state)]


@inner_loop
def copy_from_lane(table: Reals, lane: int, graph: Graph, by_state: Floats) -> None:
    """Read one lane of a table [position, lane]."""
    for position, state in enumerate(graph.state):
        by_state[np.uint64(state)] = table[position, lane]


@inner_loop
def shared_row(table: Reals, number: Index) -> Lanes:
    """Read a row of a table that may be kept once for all lanes."""
    if table.shape[1] == 1:
        return filled(table, table[np.uint64(number), 0])
    return row(table, number)


@inner_loop
def shares_offers(block: Block) -> bool:
    """Say whether the offers' tables are kept once for all lanes."""
    return block.reach.shape[1] == 1


@inner_loop
def offer_q(block: Block, offer: Index, at_end: Lanes, is_shared: Flag) -> Lanes:
    """Return an offer's Q. The hottest loops are compiled for each value of `shares_offers`, to spare its test."""
    if is_shared:
        at = np.uint64(offer), np.uint64(0)
        return block.offer_reward[at] + block.reach[at] * at_end
    return row(block.offer_reward, offer) + row(block.reach, offer) * at_end


@inner_loop
def unless_goal(block: Block, position: int, value: Lanes, at_goal: Any) -> Lanes:
    """Return `value`, but `at_goal` in the lanes whose goal is at this position."""
    return if_below(magnitude(load(block.goal, 0) - block.place[np.uint64(position)]), 0.5, at_goal, value)
