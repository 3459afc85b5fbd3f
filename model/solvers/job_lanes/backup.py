"""One backup B(V) in every lane. `state_lanes/backup.py` gives the three formulas.

A link's odds factor as exp β r(s,a) · exp β (γ V(s') + arrival(s')), so a backup takes one `exp` for each state rather
than for each link. The price is one common shift for all logits, and so a limited range of β V, which is checked.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.elementary import EXP_LIMIT, exp, exp2, log
from bihrl.model.kernels.simd.lanes import Lanes, filled, larger, load, magnitude, row, set_row
from bihrl.model.kernels.tables import BOLTZMANN, LOGSUMEXP, Flag, Index
from bihrl.model.solvers.job_lanes.block import HIGHEST, Block, Reals, offer_q, shared_row, shares_offers, unless_goal
from bihrl.model.solvers.job_lanes.graph import Graph, is_terminal, links_in, offers_in

LINK_SWEEPS = 5  # for each pass over the options, which are dense and cost many times as much

_BITS_PER_NAT = math.log2(math.e)
# The log of the largest odds of a link, chosen to use the precision's range on both sides of 1.
_SINGLE_HEADROOM, _DOUBLE_HEADROOM = EXP_LIMIT[32] / 2, EXP_LIMIT[64] / 2
_LEAST_PARTITION, _MOST_PARTITION = -0.6, 1.5  # as logs, in units of the headroom


class Sweep(NamedTuple):
    """What a backup works out from the values. Each array's last axis is the lane."""

    ahead: Reals  # [position], γ V + arrival
    odds: Reals  # [2 × position], exp β `ahead`, shifted, and that times `ahead`
    at_end: Reals  # [2 × destination], V there, and log ω − shift in bits
    by_offers: Reals  # [position], the offers' shifted odds, summed
    partition: Reals  # [position], all the shifted odds, summed
    drift: Reals  # [position], B(V) − V


class Measures(NamedTuple):
    """How far each lane is from its fixed point."""

    residual: Lanes  # max |drift|
    size: Lanes  # max |V|
    energy: Lanes  # drift · drift
    agreement: Lanes  # drift · the last drift
    excess: Lanes  # above 0 if a partition is out of the precision's range


@subroutine
def empty_sweep(graph: Graph, block: Block) -> Sweep:
    """Allocate the space."""
    n_positions, width = block.values.shape
    return Sweep(
        ahead=aligned_table(n_positions, width, block.beta),
        odds=aligned_table(2 * n_positions, width, block.beta),
        at_end=aligned_table(2 * len(graph.end), width, block.beta),
        by_offers=aligned_table(n_positions, width, block.beta),
        partition=aligned_table(n_positions, width, block.beta),
        drift=aligned_table(n_positions, width, block.beta),
    )


@inner_loop
def _headroom(block: Block) -> float:
    return _SINGLE_HEADROOM if block.values.itemsize == 4 else _DOUBLE_HEADROOM


@inner_loop
def look_ahead(graph: Graph, block: Block, sweep: Sweep) -> Lanes:
    """Fill `ahead`, `odds` and `at_end` from the values, and return the shift that is taken off every logit."""
    beta = load(block.beta, 0)
    top = filled(beta, -np.inf)
    for position in range(len(graph.state)):
        ahead = block.discount * row(block.values, position) + row(block.arrival, position)
        set_row(sweep.ahead, position, ahead)
        top = larger(ahead, top)
    for position in range(len(graph.state)):
        odds = exp(beta * (row(sweep.ahead, position) - top) + _headroom(block))
        set_row(sweep.odds, 2 * position, odds)
        set_row(sweep.odds, 2 * position + 1, odds * row(sweep.ahead, position))
    shift = beta * (top + shared_row(block.extremes, np.int64(HIGHEST))) - _headroom(block)
    for destination, end in enumerate(graph.end):
        set_row(sweep.at_end, 2 * destination, row(block.values, end))
        set_row(sweep.at_end, 2 * destination + 1, (row(block.log_weight, destination) - shift) * _BITS_PER_NAT)
    return shift


@inner_loop
def beta_in_bits(block: Block) -> Lanes:
    """Return β / log 2, for `weigh_offer`."""
    return load(block.beta, 0) * _BITS_PER_NAT


@inner_loop
def weigh_offer(
    graph: Graph, block: Block, sweep: Sweep, beta_bits: Lanes, offer: Index, is_shared: Flag
) -> tuple[Lanes, Lanes]:
    """Return an offer's Q, and its shifted odds."""
    at = 2 * np.int64(graph.destination[offer])
    q = offer_q(block, offer, row(sweep.at_end, at), is_shared)
    return q, exp2(beta_bits * q + row(sweep.at_end, at + 1))


@inner_loop
def _add_offers(
    graph: Graph, block: Block, sweep: Sweep, beta_bits: Lanes, position: int, weighted: Lanes, is_shared: Flag
) -> tuple[Lanes, Lanes]:
    """Return the sum of a position's offers' odds, and `weighted` plus their Σ odds · Q."""
    total = filled(weighted, 0)
    for offer in offers_in(graph, position):
        q, odds = weigh_offer(graph, block, sweep, beta_bits, offer, is_shared)
        total += odds
        weighted += odds * q
    return total, weighted


@inner_loop
def back_up(graph: Graph, block: Block, backup: int, shift: Lanes, sweep: Sweep) -> Measures:
    """Write `drift` and `partition`. Under "max" the values are V* already, and only the partition is new."""
    beta = load(block.beta, 0)
    beta_bits = beta_in_bits(block)
    least, most = math.exp(_LEAST_PARTITION * _headroom(block)), math.exp(_MOST_PARTITION * _headroom(block))
    residual = size = energy = agreement = excess = filled(shift, 0)
    for position in range(len(graph.state)):
        if is_terminal(graph, position):
            continue
        partition = rewards = rest = filled(shift, 0)  # Σ odds · Q is `rewards` + `rest`
        for link in links_in(graph, position):
            at = 2 * np.int64(graph.head[link])
            link_odds = shared_row(block.link_odds, link)
            odds = link_odds * row(sweep.odds, at)
            partition += odds
            rewards += odds * shared_row(block.link_reward, link)
            rest += link_odds * row(sweep.odds, at + 1)
        if shares_offers(block):
            by_offers, rest = _add_offers(graph, block, sweep, beta_bits, position, rest, np.bool_(True))
        else:
            by_offers, rest = _add_offers(graph, block, sweep, beta_bits, position, rest, np.bool_(False))
        partition += by_offers
        set_row(sweep.by_offers, position, by_offers)
        set_row(sweep.partition, position, partition)

        backed_up = value = row(block.values, position)
        if backup == BOLTZMANN:
            backed_up = (rewards + rest) / partition
        elif backup == LOGSUMEXP:
            backed_up = (shift + log(partition)) / beta
        drift = unless_goal(block, position, backed_up - value, 0)
        residual = larger(magnitude(drift), residual)
        size = larger(magnitude(value), size)
        energy += drift * drift
        agreement += drift * row(sweep.drift, position)
        excess = larger(unless_goal(block, position, larger(least - partition, partition - most), 0), excess)
        set_row(sweep.drift, position, drift)
    return Measures(residual, size, energy, agreement, excess)


@inner_loop
def settle_links(graph: Graph, block: Block, last_shift: Lanes, sweep: Sweep) -> None:
    """Back up under "logsumexp" with the offers' odds held still. It contracts, so any order has the same limit."""
    for _ in range(LINK_SWEEPS - 1):
        shift = look_ahead(graph, block, sweep)
        rescale = exp(last_shift - shift)
        for position in range(len(graph.state)):
            if is_terminal(graph, position):
                continue
            partition = rescale * row(sweep.by_offers, position)
            for link in links_in(graph, position):
                partition += shared_row(block.link_odds, link) * row(sweep.odds, 2 * np.int64(graph.head[link]))
            value = (shift + log(partition)) / load(block.beta, 0)
            set_row(block.values, position, unless_goal(block, position, value, load(block.goal_value, 0)))
