"""Ready-made sets of candidate options.

Give those that look at data the training trajectories alone, or a held-out score will flatter them.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Any, Literal

import networkx as nx
import numpy as np

from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.io.labels import unknown
from bihrl.model.options.exits import Exit
from bihrl.model.options.navigation import states_in
from bihrl.model.options.option import Option
from bihrl.model.runtime.limits import MAX_OPTIONS, as_count, require_within
from bihrl.model.support.arrays import Ints, row_of_each_entry
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.edits import with_crossing_parts
from bihrl.model.worlds.mdp import MDP

_BETWEENNESS_WORK = 5_000_000  # sources × edges; past it, the sources are a sample
_LEAST_SOURCES = 20
_NO_CLUSTER = -1


def every_state(mdp: MDP, **go_to: Any) -> list[Option]:
    """Return an option that goes to each non-terminal state.

    Parameters
    ----------
    mdp : MDP
    **go_to
        Passed to `Option.go_to`.

    Returns
    -------
    list of Option
        Named ``go_<state>``, in the order of the states.
    """
    require_within(int((~mdp.terminal).sum()), MAX_OPTIONS, "options", "choose the most visited states, or bottlenecks")
    return _going_to(mdp.open_states, go_to)


def most_visited(mdp: MDP, trajectories: Iterable[Trajectory], count: int, **go_to: Any) -> list[Option]:
    """Return options that go to the non-terminal states which the trajectories visit most.

    Parameters
    ----------
    mdp : MDP
    trajectories : sequence of Trajectory
        First and last states count as visits.
    count : int
        The most to return.
    **go_to
        Passed to `Option.go_to`.

    Returns
    -------
    list of Option
        Named ``go_<state>``, the most visited first; ties are in the order of their labels' text.
    """
    open_states = set(mdp.open_states)
    visits = (state for trajectory in as_trajectories(trajectories, "trajectories") for state in trajectory.states)
    return _going_to(_commonest(Counter(state for state in visits if state in open_states), count), go_to)


def bottlenecks(mdp: MDP, count: int, **go_to: Any) -> list[Option]:
    """Return options that go to the non-terminal states through which most shortest paths run.

    States that are more central than all their neighbours come first, so that one busy corridor does not take every
    place. In a large world, networkx estimates the betweenness from a fixed sample of sources.

    Parameters
    ----------
    mdp : MDP
    count : int
        The most to return.
    **go_to
        Passed to `Option.go_to`.

    Returns
    -------
    list of Option
        Named ``go_<state>``.
    """
    graph = nx.from_scipy_sparse_array(mdp.graph, create_using=nx.DiGraph)
    n_sources = max(_BETWEENNESS_WORK // max(mdp.graph.nnz, 1), _LEAST_SOURCES)
    by_node = nx.betweenness_centrality(graph, k=n_sources if n_sources < len(graph) else None, seed=0)
    centrality = np.round([by_node[node] for node in range(len(graph))], 12)  # so that symmetric states tie
    tail, head = (mdp.graph + mdp.graph.T).nonzero()
    outdone = np.bincount(tail, centrality[head] > centrality[tail], len(graph)) > 0
    order = np.lexsort([-centrality, outdone])
    chosen = order[~mdp.terminal[order]][: as_count(count, "count", least=1)]
    return _going_to([mdp.states[n] for n in chosen], go_to)


def clusters(
    mdp: MDP,
    partition: Iterable[Iterable[Hashable]] | None = None,
    *,
    count: int | None = None,
    cost: Literal["steps", "reward"] = "steps",
    ties: Iterable[Hashable] | None = None,
) -> list[Option]:
    """Return an option for each link that leaves a cluster of states.

    It starts anywhere in that cluster, takes a shortest path inside it to the link, crosses, and ends.

    Parameters
    ----------
    mdp : MDP
    partition : sequence of sequences of states, optional
        The clusters. A state that is left out belongs to none. By default they are the communities that networkx's
        ``greedy_modularity_communities`` finds, with every link taken as going both ways.
    count : int, optional
        How many communities to find. By default, as many as give the greatest modularity.
    cost, ties
        As in `Option.go_to`.

    Returns
    -------
    list of Option
        Named after the link, as in ``C_to_D``; by cluster, and then in the order of the states.
    """
    if cost not in ("steps", "reward"):
        raise InputError(unknown("cost", cost, ("steps", "reward")))
    cluster = _cluster_of_each_state(mdp, partition, count)
    tails, heads = mdp.graph.nonzero()
    is_exit = (cluster[tails] != _NO_CLUSTER) & (cluster[tails] != cluster[heads])
    if not is_exit.any():
        raise InputError("no link leaves any of these clusters, so they give no option")
    require_within(int(is_exit.sum()), MAX_OPTIONS, "options", "choose clusters with fewer links between them")
    members = {
        number: tuple(mdp.states[state] for state in np.flatnonzero(cluster == number))
        for number in np.unique(cluster[tails[is_exit]])
    }
    order = None if ties is None else tuple(ties)
    options = []
    for number, tail, head in sorted(zip(cluster[tails[is_exit]], tails[is_exit], heads[is_exit], strict=True)):
        here, there = mdp.states[tail], mdp.states[head]
        options.append(Option(f"{here}_to_{there}", Exit(members[number], here, there, cost, order)))
    return options


def with_crossing(
    mdp: MDP, partition: Iterable[Iterable[Hashable]] | None = None, *, count: int | None = None, name: str = "crossing"
) -> MDP:
    """Return a copy of a world with one more feature, which is 1 on a step into, out of or between clusters.

    A negative θ for it makes the agent avoid boundaries, with or without the options of `clusters`.

    Parameters
    ----------
    mdp : MDP
    partition, count
        As in `clusters`.
    name : str
        The feature's.

    Returns
    -------
    MDP
    """
    cluster = _cluster_of_each_state(mdp, partition, count)
    return mdp.with_parts(lambda parts: with_crossing_parts(parts, cluster, name))


def _communities(mdp: MDP, count: int | None) -> list[list[Hashable]]:
    graph = nx.from_scipy_sparse_array(mdp.graph + mdp.graph.T)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    if count is not None and as_count(count, "count", least=2) > len(graph):
        raise InputError(f"count is {count}, but the world has only {len(graph)} states")
    found = nx.community.greedy_modularity_communities(graph, cutoff=count or 1, best_n=count)
    return [[mdp.states[state] for state in community] for community in sorted(found, key=min)]


def _cluster_of_each_state(mdp: MDP, partition: Iterable[Iterable[Hashable]] | None, count: int | None) -> Ints:
    if partition is None:
        partition = _communities(mdp, count)
    elif count is not None:
        raise InputError("count applies only to communities, and not to clusters that are listed")
    cluster = np.full(len(mdp.states), _NO_CLUSTER)
    for number, states in enumerate(partition):
        if isinstance(states, str) or not isinstance(states, Iterable) or not (states := list(states)):
            raise InputError(f"each cluster must be a list of at least one state, not {states!r}")
        is_member = states_in(states, mdp)
        if len(shared := np.flatnonzero(is_member & (cluster != _NO_CLUSTER))):
            raise InputError(f"state {mdp.states[shared[0]]!r} is in two clusters")
        cluster[is_member] = number
    return cluster


def frequent_sequences(
    trajectories: Iterable[Trajectory], count: int, *, length: int | Iterable[int] = 3, mdp: MDP | None = None
) -> list[Option]:
    """Return the runs of actions that occur most often, as options.

    Parameters
    ----------
    trajectories : sequence of Trajectory
    count : int
        The most to return of each length.
    length : int or sequence of int
        At least 2.
    mdp : MDP, optional
        The world, for trajectories without recorded actions. A step that only one action can make is taken to be that
        action, and a run with any other step is not counted.

    Returns
    -------
    list of Option
        Named after their actions, as in ``N-N-E``; by length, and then the most frequent first.
    """
    trajectories = as_trajectories(trajectories, "trajectories")
    recorded = [trajectory.actions for trajectory in trajectories if trajectory.actions]
    paths = [trajectory.states for trajectory in trajectories if not trajectory.actions]
    if paths and mdp is not None:
        implied = _implied_actions(mdp.for_goals)
        recorded += [tuple(map(implied.get, pairwise(states))) for states in paths]
    if all(action is None for actions in recorded for action in actions):
        advice = (
            "; if these follow from the states, pass the world as mdp" if mdp is None else ", or steps that imply them"
        )
        raise InputError(f"frequent sequences need trajectories with recorded actions{advice}")
    options = []
    for size in length if isinstance(length, Iterable) else [length]:
        size = as_count(size, "length", least=2)
        every_run = (actions[at : at + size] for actions in recorded for at in range(len(actions) - size + 1))
        runs = Counter(run for run in every_run if None not in run)
        options += [Option.sequence(sequence_name(run), run) for run in _commonest(runs, count)]
    return options


def _implied_actions(mdp: MDP) -> dict[tuple[Hashable, Hashable], Hashable]:
    """Return the action of each step (state, next state), or None where several can make it."""
    pairs = mdp.pairs
    implied: dict[tuple[Hashable, Hashable], Hashable] = {}
    for pair, successor in zip(row_of_each_entry(pairs.transitions), pairs.transitions.indices.tolist(), strict=True):
        action = mdp.actions[pairs.action[pair]]
        for named in {successor, mdp.original[successor]}:
            step = mdp.states[pairs.state[pair]], mdp.states[named]
            implied[step] = action if implied.get(step, action) == action else None
    return implied


def sequence_name(actions: Iterable[Hashable]) -> str:
    """Name a sequence after its actions."""
    return "-".join(map(str, actions))


def _commonest[Item](counts: Counter[Item], count: int) -> list[Item]:
    return sorted(counts, key=lambda item: (-counts[item], str(item)))[: as_count(count, "count", least=1)]


def _going_to(states: Iterable[Hashable], settings: dict[str, Any]) -> list[Option]:
    return [Option.go_to(f"go_{state}", state, **settings) for state in states]
