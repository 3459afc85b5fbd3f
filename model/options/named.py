"""Subgoals and sequences as plain data, which can be compared, saved, and built in any world that has their labels."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from bihrl.model.io.labels import Labels
from bihrl.model.options.candidates import sequence_name
from bihrl.model.options.navigation import states_in
from bihrl.model.options.option import Option
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


class Named(NamedTuple):
    """A skill that goes to a `target`, preferring `actions` in that order on ties; or, without one, takes them."""

    target: Hashable
    actions: Labels = ()
    cost: Literal["steps", "reward"] = "steps"  # by which its paths to the target are shortest

    @property
    def is_sequence(self) -> bool:
        """Whether it has no target."""
        return self.target is None

    @property
    def name(self) -> str:
        """Its name, which takes no notice of costs and ties."""
        return sequence_name(self.actions) if self.is_sequence else f"go_{self.target}"

    def option(self, name: str) -> Option:
        """Build it."""
        if self.is_sequence:
            return Option.sequence(name, self.actions)
        return Option.go_to(name, self.target, cost=self.cost, ties=self.actions or None)

    def suits(self, mdp: MDP) -> bool:
        """Say whether a world has its target and its actions."""
        try:
            has_target = self.is_sequence or states_in(self.target, mdp).any()
        except InputError:
            return False
        return bool(has_target) and all(action in mdp.action_number for action in self.actions)
