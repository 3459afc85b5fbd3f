"""What an option does in one world, and the two kinds that users spell out in full.

Each kind of option is a frozen description with the method ``behaviour_in(mdp)``, where `mdp` has no goal.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bihrl.model.io.labels import Labels, unknown
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.structure import Unfolding


class Behaviour(NamedTuple):
    """An option starts in phase 0, and moves to `next_phase` after each step. With several, it returns to none."""

    initiation: Bools  # [state]
    policy: Floats  # [phase, pair], π_o(a|s)
    termination: Floats  # [phase, state], α_o(s') after a step in that phase
    next_phase: Ints  # [phase]
    target: Bools | None = None  # [state], where it is heading, if it is heading somewhere

    def unfolded(self, unfolding: Unfolding[MDP] | None) -> "Behaviour":
        """Return the same behaviour in the states of a world with turns. An option takes no notice of turns."""
        if unfolding is None:
            return self
        _, place, pair = unfolding
        return Behaviour(self.initiation[place], self.policy[:, pair], self.termination[:, place], self.next_phase)

    def with_last_state(self) -> "Behaviour":
        """Return the same behaviour in a world with the same pairs and one more state, in which it ends."""
        return self._replace(
            initiation=np.append(self.initiation, False),
            termination=np.pad(self.termination, [(0, 0), (0, 1)], constant_values=1),
            target=None if self.target is None else np.append(self.target, False),
        )


@dataclass(frozen=True, eq=False)
class FixedPolicy:
    """The arguments of `Option.from_policy`."""

    policy: Floats
    termination: Floats
    initiation: Bools | None

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Check the arrays against the world."""
        n_states, n_actions = len(mdp.states), len(mdp.actions)
        initiation = np.ones(n_states, bool) if self.initiation is None else self.initiation
        for argument, array, axes, shape in [
            ("policy", self.policy, "[state, action]", (n_states, n_actions)),
            ("termination", self.termination, "[state]", (n_states,)),
            ("initiation", initiation, "[state]", (n_states,)),
        ]:
            if array.shape != shape:
                raise InputError(f"{argument} must have the axes {axes}, here {shape}, not the shape {array.shape}")
        termination = np.where(mdp.has_actions, self.termination, 1.0)
        if len(bad := np.flatnonzero(~((termination >= 0) & (termination <= 1)))):
            raise InputError(f"termination in state {mdp.states[bad[0]]!r} is {termination[bad[0]]}, not a probability")
        by_pair = self.policy[mdp.pairs.state, mdp.pairs.action]
        return Behaviour(initiation & mdp.has_actions, by_pair[None], termination[None], np.zeros(1, np.int64))


@dataclass(frozen=True, eq=False)
class ActionSequence:
    """The argument of `Option.sequence`."""

    actions: Labels

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Give each action a phase."""
        for action in self.actions:
            if action not in mdp.action_number:
                raise InputError(unknown("action", action, mdp.actions))
        length = len(self.actions)
        takes = np.array([mdp.pairs.action == mdp.action_number[action] for action in self.actions])
        # One row more than actions: after the last, nothing is available.
        available = np.zeros((length + 1, len(mdp.states)), bool)
        phase, pair = np.nonzero(takes)
        available[phase, mdp.pairs.state[pair]] = True
        next_phase = np.minimum(np.arange(1, length + 1), length - 1)
        return Behaviour(available[0], takes.astype(np.float64), 1.0 - available[1:], next_phase)
