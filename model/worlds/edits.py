"""Worlds made from other worlds."""

import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real

import numpy as np
from scipy import sparse

from bihrl.model.support.arrays import Bools, Floats, row_of_each_entry
from bihrl.model.support.labels import require_distinct
from bihrl.model.worlds.parts import Parts, mask_of


def with_endings(parts: Parts, ending: Bools, reward: Floats) -> Parts:
    """Make the `ending` states terminal too, and add `reward` [state] to each step that enters a state."""
    pairs = parts.pairs.where(~ending[parts.pairs.state])
    pairs = pairs._replace(base_reward=pairs.base_reward + pairs.transitions @ reward)
    return parts._replace(terminal=parts.terminal | ending, pairs=pairs)


def with_goal_parts(parts: Parts, goal: Hashable, reward: float) -> Parts:
    """See `MDP.with_goal`."""
    if not isinstance(reward, Real) or not math.isfinite(reward):
        raise ValueError(f"the goal's reward must be a finite number, not {reward!r}")
    is_goal = mask_of([goal], parts.states, "goal")
    return with_endings(parts, is_goal, np.where(is_goal, float(reward), 0.0))


def with_state_feature_parts(parts: Parts, features: Mapping[Hashable, Iterable[Hashable]]) -> Parts:
    """See `MDP.with_state_features`."""
    names, pairs = (*parts.feature_names, *features), parts.pairs
    require_distinct(names, "the features")
    members = {name: np.flatnonzero(mask_of(own, parts.states, f"feature {name!r}")) for name, own in features.items()}
    marks = sparse.lil_array((len(members), len(parts.states)))
    for row, states in enumerate(members.values()):
        marks[row, [*states, *(parts.ending_twin[own] for own in states.tolist() if own in parts.ending_twin)]] = 1
    moves = pairs.transitions.copy()
    moves.data[moves.indices == pairs.state[row_of_each_entry(moves)]] = 0
    return parts._replace(
        feature_names=names,
        pairs=pairs._replace(features=sparse.hstack([pairs.features, moves @ marks.T], "csr")),
        layout=parts.layout._replace(feature_states={**parts.layout.feature_states, **members}),
    )
