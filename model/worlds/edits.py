"""Worlds made from other worlds."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import require_distinct
from bihrl.model.support.arrays import Bools, Floats, Ints, row_of_each_entry
from bihrl.model.worlds.parts import Parts, mask_of


def with_endings(parts: Parts, ending: Bools, reward: Floats) -> Parts:
    """Make the `ending` states terminal too, and add `reward` [state] to each step that enters a state."""
    pairs = parts.pairs.where(~ending[parts.pairs.state])
    pairs = pairs._replace(base_reward=pairs.base_reward + pairs.transitions @ reward)
    layout = parts.layout._replace(link_ids=None, geometry=None)  # which were by pair
    return parts._replace(terminal=parts.terminal | ending, pairs=pairs, layout=layout)


def with_state_feature_parts(parts: Parts, features: Mapping[Hashable, Iterable[Hashable]]) -> Parts:
    """See `MDP.with_state_features`."""
    names = (*parts.feature_names, *features)
    pairs = parts.pairs
    require_distinct(names, "the features")
    members = {
        name: np.flatnonzero(mask_of(labels, parts.states, f"feature {name!r}")) for name, labels in features.items()
    }
    marks = sparse.lil_array((len(members), len(parts.states)))
    for row, states in enumerate(members.values()):
        twins = [parts.ending_twin[state] for state in states.tolist() if state in parts.ending_twin]
        marks[row, [*states, *twins]] = 1
    moves = pairs.transitions.copy()
    moves.data[moves.indices == pairs.state[row_of_each_entry(moves)]] = 0
    return parts._replace(
        feature_names=names,
        pairs=pairs._replace(features=sparse.hstack([pairs.features, moves @ marks.T], "csr")),
        layout=parts.layout._replace(feature_states={**parts.layout.feature_states, **members}),
    )


def with_crossing_parts(parts: Parts, cluster: Ints, name: Hashable) -> Parts:
    """Add a feature that is 1 on a step between two states whose `cluster` [state] differs."""
    names = (*parts.feature_names, name)
    require_distinct(names, "the features")
    pairs = parts.pairs
    cluster = cluster.copy()
    cluster[list(parts.ending_twin.values())] = cluster[list(parts.ending_twin)]
    moves = pairs.transitions.copy()
    moves.data *= cluster[moves.indices] != cluster[pairs.state[row_of_each_entry(moves)]]
    features = sparse.hstack([pairs.features, sparse.csr_array(moves.sum(axis=1)[:, None])], "csr")
    return parts._replace(feature_names=names, pairs=pairs._replace(features=features))
