"""What a world holds, and what the engine derives from that: its links, its dead states and its unfolded form."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.graphs import blocks_successors_first
from bihrl.model.support.labels import Labels
from bihrl.model.worlds.dead_ends import dead_states
from bihrl.model.worlds.parts import Layout, Pairs, Parts
from bihrl.model.worlds.turns import Turns, unfolded_parts


class Unfolding[World](NamedTuple):
    """How a world whose states remember the last stands to the user's. Its first states are the user's, as starts."""

    folded: World
    place: Ints  # [state], the user's state
    pair: Ints  # [pair], the user's pair


@dataclass(frozen=True, eq=False, repr=False)
class Structure:
    """An `MDP` without the ways of building one. A task with a goal shares all that it can with its `_base`."""

    states: Labels
    actions: Labels
    feature_names: Labels
    _terminal: Bools  # without the goal, like the pairs: a goal is three fields, and no copy of the world
    _pairs: Pairs
    _layout: Layout
    _ending_twin: Mapping[int, int]
    discount: float
    goal: Hashable = None
    _goal_reward: float = 0.0
    _base: Self | None = None  # the world without the goal, in which options are defined
    _options_see_goal: bool = True
    _turns: Turns | None = None
    _unfolding: Unfolding[Self] | None = None  # if this is the `_unfolded` form of a world with turns

    @property
    def terminal(self) -> Bools:
        """Where episodes end, with the shape (state,)."""
        if self._base is None:
            return self._terminal
        terminal = self._terminal | (self._place == self._goal_number)
        terminal.flags.writeable = False
        return terminal

    def __post_init__(self) -> None:
        self._terminal.flags.writeable = False
        if not isinstance(self.discount, Real) or not 0 < self.discount <= 1:
            raise ValueError(f"discount must be a number in (0, 1], not {self.discount!r}")

    def _require_a_way(self) -> None:
        """Refuse a task in which no step can be taken."""
        if self._dead.any() and (self._dead | self.terminal).all():
            raise ValueError(f"{self._why_dead(int(self._dead.argmax()))}, and no other state is any better off")

    def _why_dead(self, state: int) -> str:
        label = self.states[state]
        if not self._has_actions[state]:
            return f"state {label!r} has no available action and is not terminal"
        if self.discount < 1:
            return f"from state {label!r}, every way on may end in a dead end"
        ending = "a terminal state" if self.goal is None else f"the goal {self.goal!r}"
        return f"state {label!r} cannot reach {ending} for sure, so it has no value at discount 1"

    def _with_base(self, base: Self) -> Self:
        """Give another world this one's goal, if it has one."""
        if self._base is None:
            return base
        return replace(
            base, goal=self.goal, _goal_reward=self._goal_reward, _base=base, _options_see_goal=self._options_see_goal
        )

    @property
    def _open_states(self) -> list[Hashable]:
        return [self.states[state] for state in np.flatnonzero(~self.terminal & self._has_actions)]

    @property
    def _goal_number(self) -> int:
        return ABSENT if self._base is None else self._state_number[self.goal]

    @property
    def _parts(self) -> Parts:
        return Parts(
            self.states, self.actions, self.feature_names, self._terminal, self._pairs, self._layout, self._ending_twin
        )

    @cached_property
    def _state_number(self) -> dict[Hashable, int]:
        if source := self._base or (self._unfolding and self._unfolding.folded):
            return source._state_number
        return {label: n for n, label in enumerate(self.states)}

    @cached_property
    def _place(self) -> Ints:
        """Each state's number in the user's world."""
        if self._base:
            return self._base._place
        return self._unfolding.place if self._unfolding else np.arange(len(self.states))

    @cached_property
    def _has_actions(self) -> Bools:
        """Whether each state has any, if there were no goal."""
        return self._base._has_actions if self._base else np.bincount(self._pairs.state, minlength=len(self.states)) > 0

    @cached_property
    def _unfolded(self) -> Self:
        """The world as the planner sees it, where a state includes all that is remembered."""
        if self._turns is None:
            return self
        if self._base:
            return self._with_base(self._base._unfolded)
        parts, place, pair = unfolded_parts(self._parts, self._turns)
        return type(self)(*parts, self.discount, _unfolding=Unfolding(self, place, pair))

    @property
    def _dead(self) -> Bools:
        """Whether each state is dead in this task."""
        return self._dead_places[self._place] if self._unfolding else self._dead_places

    @cached_property
    def _dead_places(self) -> Bools:
        """Whether each of the user's states is dead. Goals that are sure to agree on that share the array."""
        if self._unfolding:
            return self._with_base(self._unfolding.folded)._dead_places
        base = self._base or self
        key = ABSENT
        if self._base and self.discount == 1:
            is_deterministic = self._pairs.transitions.nnz == len(self._pairs.state)
            block = int(base._block[self._goal_number])
            is_like_its_block = is_deterministic or base._traps <= {block}
            key = block if is_like_its_block else len(self.states) + self._goal_number
        elif self._base and base._dead_places[self._goal_number]:
            key = self._goal_number
        if key not in base._dead_by_key:
            terminal = base.terminal if key == ABSENT else self.terminal
            base._dead_by_key[key] = dead_states(self._pairs, terminal, must_end=self.discount == 1)
        return base._dead_by_key[key]

    @cached_property
    def _dead_by_key(self) -> dict[int, Bools]:
        return {}

    @cached_property
    def _action_number(self) -> dict[Hashable, int]:
        return self._base._action_number if self._base else {label: n for n, label in enumerate(self.actions)}

    @cached_property
    def _graph(self) -> sparse.csr_array:
        """Which state can follow which, [state, state], if there were no goal."""
        if self._base:
            return self._base._graph
        return self._mix_pairs(np.ones(len(self._pairs.state))) @ self._pairs.transitions

    @cached_property
    def _block(self) -> Ints:
        """Each state's strongly connected component in `_graph`."""
        return self._base._block if self._base else blocks_successors_first(self._graph)

    @cached_property
    def _traps(self) -> set[int]:
        """The blocks that cannot be left and are not terminal. Each state reaches one of these, or a terminal state."""
        tail, head = (self._block[end] for end in self._graph.nonzero())
        return set(np.setdiff1d(self._block[~self._terminal], tail[tail != head]).tolist())

    def _mix_pairs(self, weights: Floats) -> sparse.csr_array:
        """Return the [state, pair] matrix that sums over each state's pairs with these weights."""
        used = np.flatnonzero(weights)
        return sparse.csr_array((weights[used], (self._pairs.state[used], used)), (len(self.states), len(weights)))
