"""The policy of an option that heads for a target."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from bihrl.model.options.behaviour import Behaviour
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.graphs import hops_from
from bihrl.model.support.labels import Labels, unknown
from bihrl.model.worlds.edits import with_endings
from bihrl.model.worlds.mdp import MDP

_TIE = 1e-7  # relative to the value; well above the solver's tolerance
_SOLVER_TOLERANCE = 1e-11
# Ending anywhere else costs a shortest-path option as much as this many walks over the whole world.
_LOSS_IN_DIAMETERS = 100


def head_for(
    target: Any, initiation: Any, beta: float | None, goal_reward: float, cost: str, ties: Labels | None, mdp: MDP
) -> Behaviour:
    """See `Option.go_to`."""
    arrived = states_in(target, mdp)
    hops = hops_from(mdp._graph.T, arrived)
    on_the_way = np.isfinite(hops) & ~arrived
    acting = on_the_way[mdp._pairs.state]
    step_reward = mdp._pairs.base_reward if cost == "reward" else np.full(len(acting), -1.0)
    if (step_reward[acting] >= 0).any():
        raise ValueError('cost="reward" needs the base reward of every step to be negative')

    policy = np.zeros(len(acting))
    if acting.any():
        deterministic = mdp._pairs.transitions.nnz == len(acting)
        if beta is None and cost == "steps" and deterministic:
            policy[acting] = _best(-hops[mdp._pairs.transitions.indices][acting], acting, ties, mdp)
        else:
            q, chosen = _solve_errand(mdp, arrived, hops, step_reward, beta, goal_reward)
            policy[acting] = chosen if beta is not None else _best(q, acting, ties, mdp)
    starts = on_the_way if initiation is None else on_the_way & states_in(initiation, mdp)
    return Behaviour(starts, policy[None], np.where(on_the_way, 0.0, 1.0)[None], np.zeros(1, np.int64), arrived)


def states_in(place: Any, mdp: MDP) -> Bools:
    """Mark the states of a place: a state, a cell of a grid, or a list of these."""
    mask = np.zeros(len(mdp.states), bool)
    if isinstance(place, Hashable) and place in mdp._state_number:
        mask[mdp._state_number[place]] = True
    elif (cell := _as_cell(place)) and mdp._layout.is_grid:
        mask = np.all(mdp._layout.position == cell, axis=1)
        if not mask.any():
            raise ValueError(f"the grid has no open cell {place!r}")
    elif isinstance(place, Iterable) and not isinstance(place, str) and len(parts := list(place)):
        for part in parts:
            mask |= states_in(part, mdp)
    else:
        raise ValueError(unknown("state", place, mdp.states))
    return mask


def _as_cell(place: Any) -> tuple[int, ...] | None:
    named = isinstance(place, str) and re.fullmatch(r"x(\d+)y(\d+)", place)
    return tuple(map(int, named.groups())) if named else None


def _solve_errand(
    mdp: MDP, arrived: Bools, hops: Floats, step_reward: Floats, beta: float | None, goal_reward: float
) -> tuple[Floats, Floats]:
    """Plan, without options, for reaching the target and nothing else; return Q and π by the pairs on the way."""
    from bihrl.model.agent.plan import plan  # the planner itself takes options

    lost, discount = np.isinf(hops), 1.0 if beta is None else mdp.discount
    # To be lost is to walk for ever; without a discount that needs a finite stand-in.
    steps_if_lost = _LOSS_IN_DIAMETERS * hops[~lost].max() if discount == 1 else discount / (1 - discount)
    arrival = np.where(lost, steps_if_lost * min(step_reward.min(), 0), goal_reward * arrived)
    pairs = mdp._pairs._replace(base_reward=step_reward, features=sparse.csr_array((len(step_reward), 0)))
    errand = MDP(*with_endings(mdp._parts._replace(feature_names=(), pairs=pairs), arrived | lost, arrival), discount)
    if beta is None:
        solved = plan(errand, beta=0, backup="max", tolerance=_SOLVER_TOLERANCE)
    else:
        solved = plan(errand, beta=beta)
    q = errand._pairs.base_reward + discount * (errand._pairs.transitions @ solved.values)
    return q, np.exp(solved._log_policy)


def _best(q: Floats, acting: Bools, ties: Labels | None, mdp: MDP) -> Floats:
    """Share each state's probability among its best actions, or give it to the first of them in `ties`."""
    state, action = mdp._pairs.state[acting], mdp._pairs.action[acting]

    def is_top(scores: Floats, margin: float) -> Bools:
        top = np.full(len(mdp.states), -np.inf)
        np.maximum.at(top, state, scores)
        return scores >= top[state] - margin * abs(top[state])

    precedence = np.zeros(len(mdp.actions))
    for rank, label in enumerate(reversed(ties or ()), start=1):
        if label not in mdp._action_number:
            raise ValueError(f"ties: {unknown('action', label, mdp.actions)}")
        precedence[mdp._action_number[label]] = rank
    best = is_top(np.where(is_top(q, _TIE), precedence[action], -1), 0)
    return best / np.bincount(state, best)[state]
