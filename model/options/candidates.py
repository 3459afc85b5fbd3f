"""Ready-made sets of candidate options.

Give those that look at data the training trajectories alone, or a held-out score will flatter them.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import networkx as nx
import numpy as np

from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.options.option import Option
from bihrl.model.support.limits import MAX_OPTIONS, as_count, require_within
from bihrl.model.worlds.mdp import MDP

_BETWEENNESS_WORK = 5_000_000  # sources × edges; past it, the sources are a sample
_LEAST_SOURCES = 20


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
    return _going_to(mdp._open_states, go_to)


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
    open_states = set(mdp._open_states)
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
    graph = nx.from_scipy_sparse_array(mdp._graph, create_using=nx.DiGraph)
    n_sources = max(_BETWEENNESS_WORK // max(mdp._graph.nnz, 1), _LEAST_SOURCES)
    by_node = nx.betweenness_centrality(graph, k=n_sources if n_sources < len(graph) else None, seed=0)
    centrality = np.round([by_node[node] for node in range(len(graph))], 12)  # so that symmetric states tie
    tail, head = (mdp._graph + mdp._graph.T).nonzero()
    outdone = np.bincount(tail, centrality[head] > centrality[tail], len(graph)) > 0
    order = np.lexsort([-centrality, outdone])
    chosen = order[~mdp.terminal[order]][: as_count(count, "count", least=1)]
    return _going_to([mdp.states[n] for n in chosen], go_to)


def frequent_sequences(
    trajectories: Iterable[Trajectory], count: int, *, length: int | Iterable[int] = 3
) -> list[Option]:
    """Return the runs of actions that occur most often, as options.

    Parameters
    ----------
    trajectories : sequence of Trajectory
        With recorded actions.
    count : int
        The most to return of each length.
    length : int or sequence of int
        At least 2.

    Returns
    -------
    list of Option
        Named after their actions, as in ``N-N-E``; by length, and then the most frequent first.
    """
    trajectories = as_trajectories(trajectories, "trajectories")
    recorded = [trajectory.actions for trajectory in trajectories if trajectory.actions]
    if not recorded:
        raise ValueError("frequent sequences need trajectories with recorded actions")
    options = []
    for size in length if isinstance(length, Iterable) else [length]:
        size = as_count(size, "length", least=2)
        runs = Counter(actions[at : at + size] for actions in recorded for at in range(len(actions) - size + 1))
        options += [Option.sequence(sequence_name(run), run) for run in _commonest(runs, count)]
    return options


def sequence_name(actions: Iterable[Hashable]) -> str:
    """Name a sequence after its actions."""
    return "-".join(map(str, actions))


def _commonest[Item](counts: Counter[Item], count: int) -> list[Item]:
    return sorted(counts, key=lambda item: (-counts[item], str(item)))[: as_count(count, "count", least=1)]


def _going_to(states: Iterable[Hashable], settings: dict[str, Any]) -> list[Option]:
    return [Option.go_to(f"go_{state}", state, **settings) for state in states]
