"""Trajectories under one solved goal: their likelihoods, their pull on the parameters, and draws of them."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.gradient import Pull, add_pull
from bihrl.model.kernels.habits import empty_memory
from bihrl.model.kernels.rollout import draw_walk
from bihrl.model.kernels.scores import Steps, most_steps, walk_of
from bihrl.model.kernels.segmentations import empty_lattice
from bihrl.model.kernels.tables import ABSENT, BETA, FIELDS, NOTHING, STATE, Index, Jobs, Rows, Setting, World
from bihrl.model.support.arrays import Floats, Ints


class Goal(NamedTuple):
    """One goal's plan in the base world."""

    state: int
    reward: Floats  # [choice], without `arrival`
    arrival: Floats  # [state]
    values: Floats  # [state], with the goal's reward / γ at the goal
    log_partition: Floats  # [state]


class Slopes(NamedTuple):
    """A log-likelihood's slopes while the values are held still."""

    by_setting: Floats  # [parameter]
    by_arrival: Floats  # [state]
    by_value: Floats  # [state]


@inner_loop
def _q(world: World, goal: Goal, choice: int) -> float:
    q = goal.reward[choice]
    for k in range(world.exit_start[choice], world.exit_start[choice + 1]):
        q += world.exit_weight[k] * goal.values[world.exit_state[k]]
    if choice < world.pair_start[-1]:
        for k in range(world.successor_start[choice], world.successor_start[choice + 1]):
            q += world.successor_probability[k] * goal.arrival[world.successor_state[k]]
    return q


@inner_loop
def _write_policy(world: World, goal: Goal, beta: float, log_omega: Floats, state: Index, log_policy: Floats) -> None:
    for choice in range(world.pair_start[state], world.pair_start[state + 1]):
        log_policy[choice] = beta * _q(world, goal, choice) - goal.log_partition[state]
    for choice in range(world.option_start[state], world.option_start[state + 1]):
        log_policy[choice] = log_omega[world.label[choice]]
        if log_policy[choice] > -np.inf:
            log_policy[choice] += beta * _q(world, goal, choice) - goal.log_partition[state]


@inner_loop
def _add_slopes(world: World, goal: Goal, setting: Setting, choice: int, by_logit: float, slopes: Slopes) -> None:
    by_q = setting.beta * by_logit
    slopes.by_setting[BETA] += by_logit * _q(world, goal, choice)
    for k in range(world.feature_start[choice], world.feature_start[choice + 1]):
        slopes.by_setting[world.feature_index[k]] += by_q * world.feature_value[k]
    for k in range(world.exit_start[choice], world.exit_start[choice + 1]):
        slopes.by_value[world.exit_state[k]] += by_q * world.exit_weight[k]
    if choice < world.pair_start[-1]:
        for k in range(world.successor_start[choice], world.successor_start[choice + 1]):
            slopes.by_arrival[world.successor_state[k]] += by_q * world.successor_probability[k]
    else:
        slopes.by_setting[len(setting.theta) + world.label[choice]] += by_logit / setting.omega[world.label[choice]]


@kernel
def explain_walks(
    world: World, jobs: Jobs, steps: Steps, members: Ints, goal: Goal, setting: Setting, pull: Pull, slopes: Slopes
) -> Floats:
    """Return these trajectories' log-likelihoods, and add to `slopes`. `pull` is zero before and after."""
    log_policy, log_omega, result = np.empty(len(world.label)), np.log(setting.omega), np.zeros(len(members))
    lattice, visited = empty_lattice(world, setting.omega, most_steps(steps, members)), np.zeros(len(world.block))
    for number, trajectory in enumerate(members):
        walk = walk_of(jobs, steps, trajectory)
        for state in walk.rows[:-1, STATE]:
            if state == goal.state:
                result[number] = -np.inf
            elif not visited[state]:
                visited[state] = 1
                _write_policy(world, goal, setting.beta, log_omega, np.int64(state), log_policy)
        if result[number] == 0:
            result[number] = add_pull(world, log_policy, setting, walk, 1.0, lattice, pull)[0]
    for state in range(len(visited)):
        if pull.visits[state] != 0:
            for start in (world.pair_start, world.option_start):
                for choice in range(start[state], start[state + 1]):
                    by_logit = pull.chosen[choice] - pull.visits[state] * math.exp(log_policy[choice])
                    if by_logit != 0:
                        _add_slopes(world, goal, setting, choice, by_logit, slopes)
                    pull.chosen[choice] = 0
            pull.visits[state] = 0
    return result


@kernel
def draw_walks(
    world: World, jobs: Jobs, members: Ints, goal: Goal, setting: Setting, horizon: int, rng: np.random.Generator
) -> Rows:
    """Draw these trajectories, end to end."""
    log_policy, log_omega, memory = np.empty(len(world.label)), np.log(setting.omega), empty_memory(world)
    for state in range(len(world.block)):
        _write_policy(world, goal, setting.beta, log_omega, state, log_policy)
    rows, used = np.full(((horizon + 1) * len(members), len(FIELDS)), ABSENT, np.int32), 0
    for trajectory in members:
        own = rows[used : used + horizon + 1]
        used += draw_walk(world, jobs, trajectory, log_policy, setting, np.int64(NOTHING), memory, goal.state, rng, own)
    return rows[:used].copy()
