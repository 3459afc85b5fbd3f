"""The policy of an option that heads for a target."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import Labels, unknown
from bihrl.model.kernels.tables import BOLTZMANN, MAX, Solver
from bihrl.model.options.behaviour import Behaviour
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE, whole_q
from bihrl.model.solvers.layout import World, build_tables
from bihrl.model.support.arrays import Bools, Floats, softmax_within
from bihrl.model.support.errors import InputError
from bihrl.model.support.graphs import hops_from
from bihrl.model.worlds.edits import with_endings
from bihrl.model.worlds.mdp import MDP

_TIE = 1e-7  # relative to the value; well above the solver's tolerance
_SOLVER_TOLERANCE = 1e-11
# Ending anywhere else costs a shortest-path option as much as this many crossings of the whole world.
_LOSS_IN_DIAMETERS = 100


@dataclass(frozen=True, eq=False)
class GoTo:
    """The arguments of `Option.go_to`."""

    target: Any
    initiation: Any
    beta: float | None
    goal_reward: float
    cost: str
    ties: Labels | None

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Find the way to the target."""
        arrived = states_in(self.target, mdp)
        hops = hops_from(mdp.graph.T, arrived)
        on_the_way = np.isfinite(hops) & ~arrived
        acting = on_the_way[mdp.pairs.state]
        step_reward = step_rewards(self.cost, acting, mdp)

        policy = np.zeros(len(acting))
        if acting.any():
            is_deterministic = mdp.pairs.transitions.nnz == len(acting)
            if self.beta is None and self.cost == "steps" and is_deterministic:
                q = -hops[mdp.pairs.transitions.indices][acting]
            else:
                q = self._plan_for_target(mdp, arrived, hops, step_reward)
            shunned = np.where(_is_needless_risk(np.isinf(hops) & mdp.dead, mdp)[acting], -np.inf, 0)
            if self.beta is None:
                policy[acting] = best_actions(q + shunned, acting, self.ties, mdp)
            else:
                policy[acting] = softmax_within(self.beta * q + shunned, mdp.pairs.state[acting])
        starts = on_the_way if self.initiation is None else on_the_way & states_in(self.initiation, mdp)
        return Behaviour(starts, policy[None], np.where(on_the_way, 0.0, 1.0)[None], np.zeros(1, np.int64), arrived)

    def _plan_for_target(self, mdp: MDP, arrived: Bools, hops: Floats, step_reward: Floats) -> Floats:
        """Plan, without options, for reaching the target and nothing else; return Q by the pairs on the way."""
        lost = np.isinf(hops)
        discount = 1.0 if self.beta is None else mdp.discount
        # To be lost is to go on for ever; without a discount that needs a finite stand-in.
        steps_if_lost = _LOSS_IN_DIAMETERS * hops[~lost].max() if discount == 1 else discount / (1 - discount)
        arrival = np.where(lost, steps_if_lost * min(step_reward.min(), 0), self.goal_reward * arrived)
        pairs = mdp.pairs._replace(base_reward=step_reward, features=sparse.csr_array((len(step_reward), 0)))
        parts = with_endings(mdp.parts._replace(feature_names=(), pairs=pairs), arrived | lost, arrival)
        task = MDP(*parts, discount)
        solver = (
            Solver(MAX, _SOLVER_TOLERANCE, MAX_SWEEPS)
            if self.beta is None
            else Solver(BOLTZMANN, TOLERANCE, MAX_SWEEPS)
        )
        return whole_q(build_tables([World(task, [])], [(0, task)], (), 0), task, solver, self.beta or 0)


@dataclass(frozen=True, eq=False)
class Subgoals:
    """The argument of `Option.subgoal`: a go-to option for each goal."""

    by_goal: Mapping[Hashable, Any]

    def option_in(self, task: MDP) -> Any:
        """Return the option for a task's goal, if there is one. A goal that is a link may go by its end node."""
        if task.base is None:
            return None
        return self.by_goal.get(task.goal) or self.by_goal.get(task.states[task.original[task.goal_number]])

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Start nowhere, as there is no goal."""
        if strays := [goal for goal in self.by_goal if goal not in mdp.state_number]:
            raise InputError(f"its goals: {unknown('state', strays[0], mdp.states)}")
        nowhere = np.zeros(len(mdp.states), bool)
        return Behaviour(nowhere, np.zeros((1, len(mdp.pairs.state))), 1.0 - nowhere[None], np.zeros(1, np.int64))


def step_rewards(cost: str, acting: Bools, mdp: MDP) -> Floats:
    """Return minus what each pair costs an option, which takes only the `acting` ones."""
    step_reward = mdp.pairs.base_reward if cost == "reward" else np.full(len(acting), -1.0)
    if (step_reward[acting] >= 0).any():
        raise InputError('cost="reward" needs the base reward of every step to be negative')
    return step_reward


def _is_needless_risk(is_fatal: Bools, mdp: MDP) -> Bools:
    """Mark the pairs that may enter a fatal state, where another would not. One such would make the option unusable."""
    is_risky = mdp.pairs.transitions @ is_fatal > 0
    return is_risky & (np.bincount(mdp.pairs.state, ~is_risky) > 0)[mdp.pairs.state]


def states_in(place: Any, mdp: MDP) -> Bools:
    """Mark the states of a place: a state, a cell of a grid, or a list of these."""
    mask = np.zeros(len(mdp.states), bool)
    if isinstance(place, Hashable) and place in mdp.state_number:
        mask[mdp.state_number[place]] = True
    elif (cell := _as_cell(place)) and mdp.layout.is_grid:
        mask = np.all(mdp.layout.position == cell, axis=1)
        if not mask.any():
            raise InputError(f"the grid has no open cell {place!r}")
    elif isinstance(place, Iterable) and not isinstance(place, str) and (parts := list(place)):
        for part in parts:
            mask |= states_in(part, mdp)
    else:
        raise InputError(unknown("state", place, mdp.states))
    return mask


def _as_cell(place: Any) -> tuple[int, ...] | None:
    named = isinstance(place, str) and re.fullmatch(r"x(\d+)y(\d+)", place)
    return tuple(map(int, named.groups())) if named else None


def best_actions(q: Floats, acting: Bools, ties: Labels | None, mdp: MDP) -> Floats:
    """Share each state's probability among its best actions, or give it to the first of them in `ties`."""
    state = mdp.pairs.state[acting]
    action = mdp.pairs.action[acting]

    def is_top(scores: Floats, margin: float) -> Bools:
        top = np.full(len(mdp.states), -np.inf)
        np.maximum.at(top, state, scores)
        return scores >= top[state] - margin * abs(top[state])

    precedence = np.zeros(len(mdp.actions))
    for rank, label in enumerate(reversed(ties or ()), start=1):
        if label not in mdp.action_number:
            raise InputError(f"ties: {unknown('action', label, mdp.actions)}")
        precedence[mdp.action_number[label]] = rank
    best = is_top(np.where(is_top(q, _TIE), precedence[action], -1), 0)
    return best / np.bincount(state, best)[state]
