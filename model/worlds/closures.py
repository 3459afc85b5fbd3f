"""A world with some of its links closed."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from bihrl.model.io.labels import Vocabulary
from bihrl.model.support.arrays import Bools
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.turns import turns_among


def with_closures(mdp: MDP, closed: Iterable[Any]) -> MDP:
    """Remove each action that may make one of some steps (state, next state), or that follows a link with some id."""
    closed = list(closed)
    return mdp.edited(lambda base: _without_pairs(base, _marked(base, closed, mdp.for_goals))) if closed else mdp


def _marked(mdp: MDP, closed: Sequence[Any], whole: MDP) -> Bools:
    """Mark the pairs to close. `whole` has those too that leave a grid's drawn goals."""
    states = Vocabulary("state", mdp.states)
    ids = mdp.layout.link_ids or ()
    is_closed = np.zeros(len(mdp.pairs.state), bool)
    is_pair_of_states = len(closed) == 2 and all(not isinstance(each, list) and each in states for each in closed)
    if is_pair_of_states and _may_step(whole, *map(states.find, closed)).any():
        as_ids = f", or {[[each] for each in closed]} for two links with those ids" if ids else ""
        raise InputError(f"write {[list(closed)]} for the step between these states{as_ids}")
    for given in closed:
        entry = given[0] if isinstance(given, list) and len(given) == 1 else given
        if isinstance(entry, list | tuple) and len(entry) == 2:
            tail, head = map(states.find, entry)
            if not _may_step(whole, tail, head).any():
                raise InputError(f"no link leads from {tail!r} to {head!r}")
            is_closed |= _may_step(mdp, tail, head)
        elif ids and not isinstance(entry, list | tuple):
            link = Vocabulary("link", tuple(each for each in dict.fromkeys(ids) if each is not None)).find(entry)
            is_closed |= np.array([each == link for each in ids])
        else:
            raise InputError(f'{entry!r} is no step; list pairs of states, such as [["A", "B"], ["B", "A"]]')
    return is_closed


def _may_step(mdp: MDP, tail: Hashable, head: Hashable) -> Bools:
    may_arrive = mdp.pairs.transitions @ (mdp.original == mdp.state_number[head]) > 0
    return may_arrive & (mdp.pairs.state == mdp.state_number[tail])


def _without_pairs(mdp: MDP, is_closed: Bools) -> MDP:
    layout, kept = mdp.layout, np.flatnonzero(~is_closed)
    layout = layout._replace(
        link_ids=layout.link_ids and tuple(layout.link_ids[pair] for pair in kept),
        geometry=None if layout.geometry is None else layout.geometry[kept],
    )
    parts = mdp.parts._replace(pairs=mdp.pairs.where(~is_closed), layout=layout)
    return MDP(*parts, mdp.discount, turns=mdp.turns and turns_among(mdp.parts, mdp.turns, ~is_closed))
