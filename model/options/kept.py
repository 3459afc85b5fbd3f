"""Options in a world that has changed. One that *adapts* is solved again, and one that is *kept* acts as before."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.options.behaviour import ActionSequence, Behaviour, FixedPolicy
from bihrl.model.options.exits import Exit
from bihrl.model.options.learned import Learned
from bihrl.model.options.models import behaviour_of
from bihrl.model.options.navigation import Subgoals
from bihrl.model.options.option import Option
from bihrl.model.support.arrays import Ints, row_of_each_entry
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, eq=False)
class Kept:
    """An option that acts as it did in the world `before`, and ends where its next action has gone."""

    option: Option
    before: MDP

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Match states and actions by label. Where only some of its actions have gone, it ends with their chance."""
        old = behaviour_of(self.option, self.before)
        state = np.array([self.before.state_number.get(label, ABSENT) for label in mdp.states])
        pair = _same_pairs(self.before, mdp)
        policy = np.where(pair == ABSENT, 0.0, old.policy[:, pair])
        remaining = np.array([np.bincount(mdp.pairs.state, shares, len(state)) for shares in policy])
        policy = np.divide(policy, remaining[:, mdp.pairs.state], out=np.zeros_like(policy), where=policy > 0)
        goes_on = (1 - old.termination[:, state]) * np.minimum(remaining[old.next_phase].round(12), 1)
        target = None if old.target is None else old.target[state] & (state != ABSENT)
        return Behaviour(old.initiation[state] & (remaining[0] > 0), policy, 1 - goes_on, old.next_phase, target)


def kept(option: Option, before: MDP) -> Option:
    """Return the option that goes on acting as this one does in the world `before`, which has no goal."""
    if isinstance(option.kind, Learned):
        raise InputError(f'option {option.name!r} is learned, and has no fixed policy to keep; use skills = "adapt"')
    kind: Any = Kept(option, before)
    if isinstance(option.kind, Subgoals):
        kind = Subgoals({goal: kept(each, before) for goal, each in option.kind.by_goal.items()})
    return replace(option, kind=kind)


def adapted(option: Option, before: MDP, after: MDP) -> Option:
    """Return the option for the world `after`. One that has nothing to solve for there is kept."""
    kind = option.kind
    if isinstance(kind, Exit):
        tail, head = (after.state_number.get(label) for label in (kind.tail, kind.head))
        can_adapt = tail is not None and head is not None and bool(after.graph[tail, head])
    elif isinstance(kind, ActionSequence):
        can_adapt = all(action in after.action_number for action in kind.actions)
    else:
        can_adapt = not isinstance(kind, FixedPolicy)
    return option if can_adapt else kept(option, before)


def _same_pairs(before: MDP, after: MDP) -> Ints:
    """Give each pair its number `before`, or ABSENT. An action that now misses its likeliest outcome is another."""

    def steps(mdp: MDP, pair: Ints, successor: Ints) -> list[tuple[Any, Any, Any]]:
        columns = mdp.pairs.state[pair], mdp.pairs.action[pair], mdp.original[successor]
        return [(mdp.states[s], mdp.actions[a], mdp.states[t]) for s, a, t in zip(*columns, strict=True)]

    each = np.arange(len(before.pairs.state))
    number = {step: pair for pair, step in enumerate(steps(before, each, before.pairs.transitions.argmax(axis=1)))}
    pair = row_of_each_entry(after.pairs.transitions)
    matches = [number.get(step, ABSENT) for step in steps(after, pair, after.pairs.transitions.indices)]
    found = np.full(len(after.pairs.state), ABSENT)
    np.maximum.at(found, pair, np.array(matches, np.int64))
    return found
