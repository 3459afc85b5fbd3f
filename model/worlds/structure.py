"""What a world holds, and what the engine derives from that: its links, its dead states and its unfolded form."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import Labels
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.graphs import blocks_successors_first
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
    """An `MDP` without the ways of building one. A task with a goal shares all that it can with its `base`."""

    states: Labels
    actions: Labels
    feature_names: Labels
    _terminal: Bools  # without the goal, like the pairs: a goal is three fields, and no copy of the world
    pairs: Pairs
    layout: Layout
    ending_twin: Mapping[int, int]
    discount: float
    goal: Hashable = None
    goal_reward: float = 0.0
    base: Self | None = None  # the world without the goal, in which options are defined
    options_see_goal: bool = True
    turns: Turns | None = None
    unfolding: Unfolding[Self] | None = None  # if this is the `unfolded` form of a world with turns
    goals_as_floor: Self | None = None  # if this is a grid whose goals are drawn; see `for_goals`
    before_link_goal: Self | None = None  # if this is a world in which one link, a trip's goal, leads to a twin

    @property
    def terminal(self) -> Bools:
        """Where episodes end, with the shape (state,)."""
        if self.base is None:
            return self._terminal
        terminal = self._terminal | (self.place == self.goal_number)
        terminal.flags.writeable = False
        return terminal

    def __post_init__(self) -> None:
        self._terminal.flags.writeable = False
        if not isinstance(self.discount, Real) or not 0 < self.discount <= 1:
            raise InputError(f"discount must be a number in (0, 1], not {self.discount!r}")

    def require_a_way(self) -> None:
        """Refuse a task in which no step can be taken."""
        if self.dead.any() and (self.dead | self.terminal).all():
            raise InputError(f"{self.why_dead(int(self.dead.argmax()))}, and no other state is any better off")

    def why_dead(self, state: int) -> str:
        """Say why a dead state is dead."""
        label = self.states[state]
        if not self.has_actions[state]:
            return f"state {label!r} has no available action and is not terminal"
        if self.discount < 1:
            return f"from state {label!r}, every way on may end in a dead end"
        ending = "a terminal state" if self.goal is None else f"the goal {self.goal!r}"
        return f"state {label!r} cannot reach {ending} for sure, so it has no value at discount 1"

    def with_base(self, base: Self) -> Self:
        """Give another world this one's goal, if it has one."""
        if self.base is None:
            return base
        base = base.for_goals
        return replace(
            base, goal=self.goal, goal_reward=self.goal_reward, base=base, options_see_goal=self.options_see_goal
        )

    @property
    def for_goals(self) -> Self:
        """The base of this world's tasks with a goal, in which a grid's drawn goals are floor."""
        return self.base or self.goals_as_floor or self

    def edited(self, edit: Callable[[Self], Self]) -> Self:
        """Apply an edit of a world without a goal to this one, and to the base of any goal that it is given later."""
        edited = edit(self.base or self)
        if self.goals_as_floor is not None:
            edited = replace(edited, goals_as_floor=edit(self.goals_as_floor))
        if self.before_link_goal is not None:
            edited = replace(edited, before_link_goal=edit(self.before_link_goal))
        return self.with_base(edited)

    def with_parts(self, edit: Callable[[Parts], Parts]) -> Self:
        """Return the world of the edited parts, which have the same states and pairs."""
        return self.edited(lambda base: type(self)(*edit(base.parts), base.discount, turns=base.turns))

    @property
    def open_states(self) -> list[Hashable]:
        """The states in which a step can be taken."""
        return [self.states[state] for state in np.flatnonzero(~self.terminal & self.has_actions)]

    @property
    def goal_number(self) -> int:
        """The goal's number, or ABSENT."""
        return ABSENT if self.base is None else self.arrival_number(self.goal)

    def arrival_number(self, label: Hashable) -> int:
        """Return the number of the state in which a trip to this one arrives: its own or, for a zone, its twin's."""
        world = self.unfolding.folded if self.unfolding else self
        number = world.state_number[label]
        twin = world.ending_twin.get(number)
        return number if twin is None or world._terminal[twin] else twin

    @property
    def parts(self) -> Parts:
        """What another world can be made from."""
        return Parts(
            self.states, self.actions, self.feature_names, self._terminal, self.pairs, self.layout, self.ending_twin
        )

    @cached_property
    def state_number(self) -> dict[Hashable, int]:
        """Each state's number, by its label."""
        if source := self.base or (self.unfolding and self.unfolding.folded):
            return source.state_number
        return {label: n for n, label in enumerate(self.states)}

    @cached_property
    def place(self) -> Ints:
        """Each state's number in the user's world."""
        if self.base:
            return self.base.place
        return self.unfolding.place if self.unfolding else np.arange(len(self.states))

    @cached_property
    def original(self) -> Ints:
        """The state by which the user knows each: itself or, for an ending twin, the state that it doubles."""
        if self.base:
            return self.base.original
        original = np.arange(len(self.states))
        for world in filter(None, [self.before_link_goal, self]):  # a link into a zone gives that a second twin
            original[list(world.ending_twin.values())] = list(world.ending_twin)
        return original

    @cached_property
    def has_actions(self) -> Bools:
        """Whether each state has any, if there were no goal."""
        return self.base.has_actions if self.base else np.bincount(self.pairs.state, minlength=len(self.states)) > 0

    @cached_property
    def unfolded(self) -> Self:
        """The world as the planner sees it, where a state includes all that is remembered."""
        if self.turns is None:
            return self
        if self.base:
            return self.with_base(self.base.unfolded)
        parts, place, pair = unfolded_parts(self.parts, self.turns)
        return type(self)(*parts, self.discount, unfolding=Unfolding(self, place, pair))

    @property
    def dead(self) -> Bools:
        """Whether each state is dead in this task."""
        return self.dead_places[self.place] if self.unfolding else self.dead_places

    @cached_property
    def dead_places(self) -> Bools:
        """Whether each of the user's states is dead. Goals that are sure to agree on that share the array."""
        if self.unfolding:
            return self.with_base(self.unfolding.folded).dead_places
        base = self.base or self
        key = ABSENT
        if self.base and self.discount == 1:
            is_deterministic = self.pairs.transitions.nnz == len(self.pairs.state)
            block = int(base.block[self.goal_number])
            is_like_its_block = is_deterministic or base.traps <= {block}
            key = block if is_like_its_block else len(self.states) + self.goal_number
        elif self.base and base.dead_places[self.goal_number]:
            key = self.goal_number
        if key not in base.dead_by_key:
            terminal = base.terminal if key == ABSENT else self.terminal
            base.dead_by_key[key] = dead_states(self.pairs, terminal, must_end=self.discount == 1)
        return base.dead_by_key[key]

    @cached_property
    def dead_by_key(self) -> dict[int, Bools]:
        """The dead states of the tasks that have this base, as far as they are known."""
        return {}

    @cached_property
    def action_number(self) -> dict[Hashable, int]:
        """Each action's number, by its label."""
        return self.base.action_number if self.base else {label: n for n, label in enumerate(self.actions)}

    @cached_property
    def graph(self) -> sparse.csr_array:
        """Which state can follow which, [state, state], if there were no goal."""
        if self.base:
            return self.base.graph
        return self.mix_pairs(np.ones(len(self.pairs.state))) @ self.pairs.transitions

    @cached_property
    def block(self) -> Ints:
        """Each state's strongly connected component in `graph`."""
        return self.base.block if self.base else blocks_successors_first(self.graph)

    @cached_property
    def traps(self) -> set[int]:
        """The blocks that cannot be left and are not terminal. Each state reaches one of these, or a terminal state."""
        tail, head = (self.block[end] for end in self.graph.nonzero())
        return set(np.setdiff1d(self.block[~self._terminal], tail[tail != head]).tolist())

    def mix_pairs(self, weights: Floats) -> sparse.csr_array:
        """Return the [state, pair] matrix that sums over each state's pairs with these weights."""
        used = np.flatnonzero(weights)
        return sparse.csr_array((weights[used], (self.pairs.state[used], used)), (len(self.states), len(weights)))
