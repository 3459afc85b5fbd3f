"""The structure that a batch of jobs share: one world, one region of it, and the options that any of them has.

Actions are deterministic, and each choice of an option ends in at most one state that is not terminal.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import BETA, Index, Jobs
from bihrl.model.solvers.choices import Job, exits_of, is_available, option_of, options_in, pairs_in
from bihrl.model.support.arrays import Ints


class Graph(NamedTuple):
    """The region's states are numbered as *positions*. Its actions are *links*, and its options' choices *offers*.

    A *destination* is an option with a position in which it ends.
    """

    state: Ints  # [position]; it holds the terminal states too
    position: Ints  # [state], or ABSENT
    link_start: Ints  # [position + 1]
    link_choice: Ints  # [link]
    head: NDArray[np.uint32]  # [link], the position that it enters
    offer_start: Ints  # [position + 1]
    offer_choice: Ints  # [offer]
    destination: NDArray[np.uint32]  # [offer]
    option: Ints  # [destination]
    end: Ints  # [destination], a position


@subroutine
def build_graph(job: Job, jobs: Jobs, chosen: Ints, region: Ints) -> Graph:
    """Lay out a region that no available choice leaves. The chosen jobs, such as `job`, agree on dead states."""
    n_options = len(job.omega)
    rank = np.zeros(n_options, np.int64)  # among the options in use, from 1
    n_used = 0
    for option in range(n_options):
        for number in chosen:
            if jobs.settings[number, BETA - n_options + option] > 0:
                rank[option] = n_used = n_used + 1
                break

    position = np.zeros(len(job.block), np.int64)
    position.fill(ABSENT)
    link_start = np.zeros(len(region) + 1, np.int64)
    offer_start = np.zeros(len(region) + 1, np.int64)
    for at, state in enumerate(region):
        position[state] = at
        link_start[at + 1] = link_start[at]
        for choice in pairs_in(job, state):
            link_start[at + 1] += is_available(job, choice)
        offer_start[at + 1] = offer_start[at]
        for choice in options_in(job, state):
            offer_start[at + 1] += rank[option_of(job, choice)] > 0 and is_available(job, choice)

    n_links, n_offers = link_start[-1], offer_start[-1]
    link_choice = np.zeros(n_links, np.int64)
    head = np.zeros(n_links, np.uint32)
    offer_choice = np.zeros(n_offers, np.int64)
    destination = np.zeros(n_offers, np.uint32)
    option_at = np.zeros(n_offers, np.int64)
    end_at = np.zeros(n_offers, np.int64)
    numbered = np.zeros(n_used * len(region), np.uint32)  # each (option, end)'s destination, from 1
    link = offer = n_destinations = 0
    for state in region:
        for choice in pairs_in(job, state):
            if not is_available(job, choice):
                continue
            link_choice[link] = choice
            head[link] = position[job.choices.exit_state[job.choices.exit_start[choice]]]
            link += 1
        for choice in options_in(job, state):
            option = option_of(job, choice)
            if rank[option] == 0 or not is_available(job, choice):
                continue
            entry = open_exit_of(job, choice)
            end = 0 if entry == ABSENT else position[job.choices.exit_state[entry]]  # with none, its reach is 0
            key = (rank[option] - 1) * len(region) + end
            if numbered[key] == 0:
                option_at[n_destinations] = option
                end_at[n_destinations] = end
                numbered[key] = n_destinations = n_destinations + 1
            offer_choice[offer] = choice
            destination[offer] = numbered[key] - 1
            offer += 1
    return Graph(
        region,
        position,
        link_start,
        link_choice,
        head,
        offer_start,
        offer_choice,
        destination,
        option_at[:n_destinations],
        end_at[:n_destinations],
    )


@inner_loop
def open_exit_of(job: Job, choice: Index) -> int:
    """Return the entry of an option's exit into a state that is not terminal, or ABSENT."""
    for entry in exits_of(job, choice):
        state = job.choices.exit_state[entry]
        if job.pair_start[state] < job.pair_start[state + 1]:
            return int(np.int64(entry))
    return ABSENT


@inner_loop
def is_terminal(graph: Graph, position: int) -> bool:
    """Say whether a position has no link. Goals differ by lane, and are not counted."""
    return graph.link_start[position] == graph.link_start[position + 1]


@inner_loop
def links_in(graph: Graph, position: int) -> range:
    """Return a position's links, unsigned."""
    return range(np.uint64(graph.link_start[position]), np.uint64(graph.link_start[position + 1]))


@inner_loop
def offers_in(graph: Graph, position: int) -> range:
    """Return a position's offers, unsigned."""
    return range(np.uint64(graph.offer_start[position]), np.uint64(graph.offer_start[position + 1]))
