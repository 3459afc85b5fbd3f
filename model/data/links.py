"""Trips as a map matcher gives them: the ids of their links, the last of which is their goal."""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bihrl.model.io.labels import Labels, Vocabulary
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.parts import Pairs


class Trip(NamedTuple):
    """A path of links, in its world's labels."""

    states: Labels
    actions: Labels
    goal: str  # its last link
    arrival: int  # the number of steps after which it has first taken that link


class Links:
    """A world's links, which are its pairs, by their ids. A two-way link is two pairs with one id."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp = mdp = mdp.base or mdp
        if mdp.layout.link_ids is None:
            raise InputError(
                "the trips are lists of links, but the world's links have no ids; "
                "build it from a graph, and set `link_id` to the column that holds them"
            )
        self._ids = mdp.layout.link_ids
        self._tail = mdp.pairs.state.tolist()
        node_of_twin = {twin: node for node, twin in mdp.ending_twin.items()}
        self._head = [node_of_twin.get(state, state) for state in mdp.pairs.transitions.indices.tolist()]
        self._pairs: dict[Hashable, list[int]] = {}
        for pair, link in enumerate(self._ids):
            if link is not None:
                self._pairs.setdefault(link, []).append(pair)
        self._vocabulary = Vocabulary("link", tuple(self._pairs))
        self.goals: dict[Hashable, int] = {
            self._goal_of(pair): pair for pairs in self._pairs.values() for pair in pairs
        }

    def trip(self, cells: Sequence[Any]) -> Trip:
        """Follow these links, each in the direction in which it joins the others."""
        ids = list(map(self._vocabulary.find, cells))
        paths = [[pair] for pair in self._pairs[ids[0]]]
        for before, link in pairwise(ids):
            onward = [(path, pair) for path in paths for pair in self._pairs[link] if self._joins(path[-1], pair)]
            if not onward:
                raise InputError(f"link {link!r} does not start where link {before!r} ends; is a link missing?")
            if len({id(path) for path, _ in onward}) < len(onward):
                raise InputError(f"several links with the id {link!r} start where link {before!r} ends")
            paths = [path for path, _ in onward]
            for path, pair in onward:
                path.append(pair)
        if len(paths) > 1:
            raise InputError(f"link {ids[0]!r} goes both ways, and the trip does not show which it took")
        [path] = paths
        states = tuple(self._mdp.states[state] for state in [self._tail[path[0]], *(self._head[pair] for pair in path)])
        actions = tuple(self._mdp.actions[action] for action in self._mdp.pairs.action[path])
        return Trip(states, actions, self._goal_of(path[-1]), path.index(path[-1]) + 1)

    def world_for(self, goal: Hashable) -> MDP:
        """Return the world in which one link leads to a twin of its head, named `goal`, from which no link leads on.

        The head itself stays open, so a trip may pass it on the way.
        """
        mdp, pair = self._mdp, self.goals[goal]
        head, twin = self._head[pair], len(mdp.states)
        transitions = mdp.pairs.transitions.copy()
        transitions.resize(len(self._tail), twin + 1)
        transitions.indices[pair] = twin
        pairs = mdp.pairs._replace(transitions=transitions)
        places: dict[str, Any] = {
            name: np.vstack([given, given[head]])
            for name in ("position", "coordinates")
            if (given := getattr(mdp.layout, name)) is not None
        }
        parts = mdp.parts._replace(
            states=(*mdp.states, goal),
            terminal=np.append(mdp.terminal, False),
            pairs=pairs,
            layout=mdp.layout._replace(**places),
            ending_twin={**mdp.ending_twin, head: twin},
        )
        turns = mdp.turns and mdp.turns._replace(features=mdp.turns.features[_turns_left(mdp.pairs, pair)])
        return MDP(*parts, mdp.discount, turns=turns, before_link_goal=mdp)

    def _joins(self, pair: int, following: int) -> bool:
        return bool(self._head[pair] == self._tail[following])

    def _goal_of(self, pair: int) -> str:
        return f"link {self._ids[pair]} to {self._mdp.states[self._head[pair]]}"


def world_with(goal: Hashable, mdp: MDP, links_of: Callable[[MDP], Links]) -> MDP:
    """Return the world in which `goal` is a state: this one, unless it is a link. `links_of` caches `Links`."""
    if goal not in mdp.state_number and mdp.layout.link_ids and goal in links_of(mdp).goals:
        return links_of(mdp).world_for(goal)
    return mdp


def _turns_left(pairs: Pairs, last: int) -> Ints:
    """Return the turns that remain if none follows the pair `last`. They are in order of the link that they follow."""
    n_states = pairs.transitions.shape[1]
    keys = pairs.state * n_states + pairs.transitions.indices
    links = np.unique(keys)
    n_turns = np.bincount(pairs.state, minlength=n_states)[links % n_states]
    return np.flatnonzero(np.repeat(np.isin(links, np.delete(keys, last)), n_turns))
