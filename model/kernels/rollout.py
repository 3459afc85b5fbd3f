"""Trajectories drawn from the planner's policy."""

import math

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.habits import Bend, Memory, bend_at, empty_memory, log_decision, recall, remember
from bihrl.model.kernels.state_lanes.solve import empty_solution, solve_menu
from bihrl.model.kernels.tables import (
    ABSENT,
    ACTION,
    CUT,
    DECISION,
    FIELDS,
    IN_STATE,
    NOTHING,
    OPTION,
    STATE,
    TRAJECTORY,
    Index,
    Jobs,
    Rows,
    Setting,
    Solver,
    World,
    setting_of,
)
from bihrl.model.support.arrays import Floats, Ints


@inner_loop
def _draw_index(probabilities: Floats, uniform: float) -> int:
    drawn = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            drawn = index  # kept, in case rounding leaves the total just under `uniform`
            uniform -= probabilities[index]
            if uniform < 0:
                break
    return drawn


@inner_loop
def _draw_choice(world: World, log_policy: Floats, omega: Floats, bend: Bend, state: int, uniform: float) -> int:
    for choice in range(world.pair_start[state], world.pair_start[state + 1]):
        uniform -= math.exp(log_decision(log_policy, bend, choice, True))
        if uniform < 0:
            return choice
    for choice in range(world.option_start[state], world.option_start[state + 1]):
        if omega[world.label[choice]] > 0:
            uniform -= math.exp(log_decision(log_policy, bend, choice, False))
            if uniform < 0:
                return choice
    return world.pair_start[state]


@inner_loop
def _has_ended(world: World, state: int, goal: Index) -> bool:
    return state == goal or world.pair_start[state] == world.pair_start[state + 1]


@subroutine
def draw_walk(
    world: World,
    jobs: Jobs,
    trajectory: int,
    log_policy: Floats,
    setting: Setting,
    repeats: Index,
    memory: Memory,
    goal: Index,
    rng: np.random.Generator,
    rows: Rows,
) -> int:
    """Fill `rows` until a terminal state, the goal or their end, and return how many were used."""
    state_offset = jobs.state_offset[jobs.job[trajectory]]
    state, option, phase, t = state_offset + jobs.first_state[trajectory], ABSENT, ABSENT, 0
    while True:
        rows[t, TRAJECTORY], rows[t, STATE] = trajectory, state - state_offset
        rows[t, CUT] = t == len(rows) - 1 and not _has_ended(world, state, goal)
        if t == len(rows) - 1 or _has_ended(world, state, goal):
            return t + 1
        rows[t, DECISION] = option == ABSENT
        pair, stop = world.pair_start[state], world.pair_start[state + 1]
        if option == ABSENT:
            repeated = ABSENT if repeats == NOTHING else recall(memory, world, jobs, repeats, trajectory, state)
            bend = bend_at(world, log_policy, setting, state, repeated)
            choice = _draw_choice(world, log_policy, setting.omega, bend, state, rng.random())
            if choice < stop:
                pair = choice
            else:
                option = world.label[choice]
                phase = world.phase_start[option]
        if option != ABSENT:
            pair += _draw_index(world.phase_policy[pair:stop, phase], rng.random())
        rows[t, ACTION], rows[t, OPTION] = world.label[pair], option
        if repeats != NOTHING:
            remember(memory, world, jobs, repeats, trajectory, state, pair)

        start, stop = world.successor_start[pair], world.successor_start[pair + 1]
        state = world.successor_state[start + _draw_index(world.successor_probability[start:stop], rng.random())]
        if option != ABSENT:
            if rng.random() < world.phase_termination[state, phase]:
                option = ABSENT
            phase = world.next_phase[phase]
        t += 1


@kernel
def roll_out(
    world: World, jobs: Jobs, horizon: Ints, settings: Floats, solver: Solver, rng: np.random.Generator
) -> tuple[Rows, bool]:
    """Draw every trajectory, for at most `horizon` [trajectory] steps, and say whether all planning converged.

    The table always has Σ (horizon + 1) rows. Those left over come last, and hold `ABSENT`.
    """
    rows = np.full((horizon.sum() + len(horizon), len(FIELDS)), ABSENT, np.int32)
    solution, memory, used, solved = empty_solution(world), empty_memory(world), 0, ABSENT
    # A subject's memory needs their trajectories in order, even at the price of planning a task again.
    for trajectory in jobs.by_subject if solver.repeats == IN_STATE else jobs.member:
        job = jobs.job[trajectory]
        setting = setting_of(world, settings, jobs.group[job])
        if job != solved and not solve_menu(world, jobs, job, setting, solver, solution)[0].converged:
            return rows, False
        solved, own, policy = job, rows[used : used + horizon[trajectory] + 1], solution.log_policy
        used += draw_walk(world, jobs, trajectory, policy, setting, solver.repeats, memory, np.int64(ABSENT), rng, own)
    return rows, True
