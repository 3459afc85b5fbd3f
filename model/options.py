"""Options: the skills that an agent may plan with."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.arrays import as_floats, as_mask
from bihrl.model.kernels.tables import Bools, Floats, Ints
from bihrl.model.labels import Labels, plain, unknown
from bihrl.model.mdp import MDP


class Behaviour(NamedTuple):
    """What an option does in one world. It starts in phase 0, and moves to `next_phase` after each step."""

    initiation: Bools  # [state]
    policy: Floats  # [phase, pair], π_o(a|s)
    termination: Floats  # [phase, state], α_o(s') after a step in that phase
    next_phase: Ints  # [phase]


@dataclass(frozen=True, eq=False, repr=False)
class Option:
    """A skill: a way of acting that, once chosen, runs until it terminates or the episode ends.

    Build one with `Option.from_policy` or `Option.sequence`. It is checked against a world when first used in it.

    Attributes
    ----------
    name : str
        Its label on the ``option`` axis. Options of different tasks are matched by it.
    """

    name: str
    _behaviour_in: Callable[[MDP], Behaviour]

    @classmethod
    def from_policy(
        cls, name: str, policy: ArrayLike, termination: ArrayLike, initiation: ArrayLike | None = None
    ) -> Self:
        """Build an option from its policy, its termination and its initiation set.

        Parameters
        ----------
        name : str
        policy : array, shape (state, action)
            π_o(a|s). A row must sum to 1 over the available actions wherever the option can act. Other rows, such as
            those of terminal states, are ignored.
        termination : array, shape (state,)
            α_o(s'), the probability of ending on entering each state. An option thus takes at least one step.
        initiation : array of bool, shape (state,), optional
            Where it can start. The default is every non-terminal state.

        Returns
        -------
        Option
        """
        arrays = (
            as_floats(policy, f"option {name!r}: policy"),
            as_floats(termination, f"option {name!r}: termination"),
            None if initiation is None else as_mask(initiation, f"option {name!r}: initiation"),
        )
        return cls(name, partial(_follow_policy, *arrays))

    @classmethod
    def sequence(cls, name: str, actions: Iterable[Hashable]) -> Self:
        """Build an option that takes a fixed sequence of actions, a "chunk".

        It starts wherever its first action is available. It ends after its last, or early where the next is
        unavailable.

        Parameters
        ----------
        name : str
        actions : iterable of hashable
            Labels of actions, in order.

        Returns
        -------
        Option
        """
        labels = tuple(map(plain, actions))
        if not labels:
            raise ValueError(f"option {name!r}: a sequence needs at least one action")
        return cls(name, partial(_follow_sequence, labels))

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"an option's name must be text, not {self.name!r}")

    def __repr__(self) -> str:
        return f"<Option {self.name!r}>"


def _follow_policy(policy: Floats, termination: Floats, initiation: Bools | None, mdp: MDP) -> Behaviour:
    n_states, n_actions = len(mdp.states), len(mdp.actions)
    if initiation is None:
        initiation = np.ones(n_states, bool)
    for argument, array, axes, shape in [
        ("policy", policy, "[state, action]", (n_states, n_actions)),
        ("termination", termination, "[state]", (n_states,)),
        ("initiation", initiation, "[state]", (n_states,)),
    ]:
        if array.shape != shape:
            raise ValueError(f"{argument} must have the axes {axes}, here {shape}, not the shape {array.shape}")
    termination = np.where(mdp.terminal, 1.0, termination)
    if len(bad := np.flatnonzero(~((termination >= 0) & (termination <= 1)))):
        raise ValueError(f"termination in state {mdp.states[bad[0]]!r} is {termination[bad[0]]}, not a probability")
    by_pair = policy[mdp._pairs.state, mdp._pairs.action]
    return Behaviour(initiation & ~mdp.terminal, by_pair[None], termination[None], np.zeros(1, np.int64))


def _follow_sequence(actions: Labels, mdp: MDP) -> Behaviour:
    for action in actions:
        if action not in mdp._action_number:
            raise ValueError(unknown("action", action, mdp.actions))
    takes = np.array([mdp._pairs.action == mdp._action_number[action] for action in actions])
    # One row more than actions: after the last, nothing is available.
    available = np.zeros((len(actions) + 1, len(mdp.states)), bool)
    phase, pair = np.nonzero(takes)
    available[phase, mdp._pairs.state[pair]] = True
    next_phase = np.minimum(np.arange(1, len(actions) + 1), len(actions) - 1)
    return Behaviour(available[0], takes.astype(np.float64), 1.0 - available[1:], next_phase)
