"""The policy of an option that leaves a cluster of states by one link."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from bihrl.model.io.labels import Labels
from bihrl.model.options.behaviour import Behaviour
from bihrl.model.options.navigation import GoTo, best_actions, states_in, step_rewards
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.edits import with_endings
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, eq=False)
class Exit:
    """A shortest path inside `cluster` to its state `tail`, and then the step to `head`, which lies outside."""

    cluster: Labels
    tail: Hashable
    head: Hashable
    cost: str
    ties: Labels | None

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Find the way to the link. Where moves can slip, it tries until it has left the cluster, by any link."""
        pairs = mdp.pairs
        inside = states_in(list(self.cluster), mdp)
        at_tail = states_in(self.tail, mdp)
        at_head = states_in(self.head, mdp)
        walled = MDP(*with_endings(mdp.parts, ~inside, np.zeros(len(inside))), mdp.discount)
        approach = GoTo(self.tail, None, None, 0.0, self.cost, self.ties).behaviour_in(walled)
        policy = np.zeros(len(pairs.state))
        policy[inside[pairs.state]] = approach.policy[0]

        leaving = at_tail[pairs.state]
        chance = (pairs.transitions @ at_head)[leaving]
        if not chance.any():
            raise InputError(f"no action leads from state {self.tail!r} to {self.head!r}")
        chance_for_cost = chance / -step_rewards(self.cost, leaving, mdp)[leaving]
        policy[leaving] = best_actions(chance_for_cost, leaving, self.ties, mdp)
        acting = approach.initiation | at_tail
        return Behaviour(acting, policy[None], np.where(acting, 0.0, 1.0)[None], np.zeros(1, np.int64), at_head)
