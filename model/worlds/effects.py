"""Link and turn effects: an unobserved reward for each link or turn. The agent foresees them, so each is a feature.

A link is a step from one state to another, so parallel roads share an effect. Its feature is named as the entry of the
variable that holds its reward: ``link_effects[a>b]``, or ``turn_effects[a>b>c]``. A step into an ending twin has the
effect of the step into its original.
"""

from collections.abc import Collection, Hashable, Mapping
from functools import cache, partial

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import Labels, require_distinct
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks, Worlds
from bihrl.model.worlds.turns import Turns, every_turn, triples_of

LINK_EFFECTS, TURN_EFFECTS = "link_effects", "turn_effects"
EFFECTS = {LINK_EFFECTS: "link", TURN_EFFECTS: "turn"}  # each kind's axis


def kind_of_effect(feature: Hashable) -> str | None:
    """Return a key of `EFFECTS`, or None for an ordinary feature."""
    kind = feature.partition("[")[0] if isinstance(feature, str) and feature.endswith("]") else None
    return kind if kind in EFFECTS else None


def features_of_kind(features: Labels, kind: str | None) -> Labels:
    """Return the effects of one kind, or with None the ordinary features."""
    return tuple(feature for feature in features if kind_of_effect(feature) == kind)


def label_of_effect(feature: Hashable) -> str:
    """Return an effect's label on its axis, such as ``a>b``."""
    return str(feature).partition("[")[2][:-1]


def with_effects(mdp: Worlds, kinds: Collection[str]) -> Worlds:
    """Return the same tasks, with a feature for each effect of these kinds. Tasks that shared a base still do."""
    if owned := {kind_of_effect(feature) for feature in Tasks(mdp).feature_names} & {*kinds}:
        raise InputError(f"this world has its {min(map(str, owned))} already")
    edit = cache(partial(_base_with_effects, kinds=kinds))
    if isinstance(mdp, Mapping):
        return {task: world.edited(edit) for task, world in mdp.items()}
    return mdp.edited(edit)


def _base_with_effects(base: MDP, kinds: Collection[str]) -> MDP:
    parts, turns = base.parts, base.turns
    names, features = parts.feature_names, parts.pairs.features
    if LINK_EFFECTS in kinds:
        moves = parts.pairs.transitions.tocoo()
        links, link = np.unique([parts.pairs.state[moves.row], base.original[moves.col]], axis=1, return_inverse=True)
        names += _names(LINK_EFFECTS, links.T, parts.states)
        by_link = sparse.csr_array((moves.data, (moves.row, link)), (len(parts.pairs.state), links.shape[1]))
        features = sparse.hstack([features, by_link], "csr")
    if TURN_EFFECTS in kinds:
        every = every_turn(parts)
        triples, triple = triples_of(every._replace(following=base.original[every.following]), len(parts.states))
        of_turns = _names(TURN_EFFECTS, triples, parts.states)
        names += of_turns
        on_first_steps = sparse.csr_array((len(parts.pairs.state), len(triples)))
        features = sparse.hstack([features, on_first_steps], "csr")
        earlier = turns or Turns((), sparse.csr_array((len(triple), 0)), has_each=False)
        by_turn = sparse.eye_array(len(triples), format="csr")[triple]
        turns = Turns(earlier.names + of_turns, sparse.hstack([earlier.features, by_turn], "csr"), has_each=True)
    require_distinct(names, "the features")
    parts = parts._replace(feature_names=names, pairs=parts.pairs._replace(features=features))
    return MDP(*parts, base.discount, turns=turns)


def _names(kind: str, paths: Ints, states: Labels) -> Labels:
    return tuple(f"{kind}[{'>'.join(str(states[state]) for state in path)}]" for path in paths.tolist())
