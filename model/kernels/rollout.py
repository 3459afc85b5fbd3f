"""Trajectories drawn from the planner's policy."""

import math

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.solve import empty_solution, solve
from bihrl.model.kernels.tables import (
    ABSENT,
    ACTION,
    CUT,
    DECISION,
    FIELDS,
    OPTION,
    STATE,
    TRAJECTORY,
    Floats,
    Ints,
    Jobs,
    Rows,
    Solver,
    World,
)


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
def _draw_choice(world: World, log_policy: Floats, omega: Floats, state: int, uniform: float) -> int:
    drawn = world.pair_start[state]
    for choice in range(world.pair_start[state], world.pair_start[state + 1]):
        uniform -= math.exp(log_policy[choice])
        if uniform < 0:
            return choice
    for choice in range(world.option_start[state], world.option_start[state + 1]):
        if omega[world.label[choice]] > 0:
            uniform -= math.exp(log_policy[choice])
            if uniform < 0:
                return choice
    return drawn


@subroutine
def _walk(
    world: World, log_policy: Floats, omega: Floats, first: int, state_offset: int, rng: np.random.Generator, rows: Rows
) -> int:
    """Fill `rows` until a terminal state or their end, and return how many were used."""
    state, option, phase, t = state_offset + first, ABSENT, ABSENT, 0
    while True:
        rows[t, STATE] = state - state_offset
        first_pair, stop = world.pair_start[state], world.pair_start[state + 1]
        if first_pair == stop or t == len(rows) - 1:
            rows[t, CUT] = first_pair != stop
            return t + 1
        rows[t, DECISION], rows[t, CUT] = option == ABSENT, 0
        pair = first_pair
        if option == ABSENT:
            pair = _draw_choice(world, log_policy, omega, state, rng.random())
            if pair >= stop:
                option = world.label[pair]
                phase = world.phase_start[option]
        if option != ABSENT:
            pair = first_pair + _draw_index(world.phase_policy[first_pair:stop, phase], rng.random())
        rows[t, ACTION], rows[t, OPTION] = world.label[pair], option

        start, stop = world.successor_start[pair], world.successor_start[pair + 1]
        state = world.successor_state[start + _draw_index(world.successor_probability[start:stop], rng.random())]
        if option != ABSENT:
            if rng.random() < world.phase_termination[state, phase]:
                option = ABSENT
            phase = world.next_phase[phase]
        t += 1


@kernel
def roll_out(
    world: World,
    jobs: Jobs,
    horizon: Ints,
    theta: Floats,
    omega: Floats,
    beta: Floats,
    solver: Solver,
    rng: np.random.Generator,
) -> tuple[Rows, bool]:
    """Draw every trajectory, for at most `horizon` [trajectory] steps, and say whether all planning converged.

    The table always has Σ (horizon + 1) rows. Those left over come last, and hold `ABSENT`.
    """
    rows = np.full((horizon.sum() + len(horizon), len(FIELDS)), ABSENT, np.int32)
    solution, used = empty_solution(world), 0
    for job, group in enumerate(jobs.group):
        weights = omega[group % len(omega)]
        ending = solve(world, jobs, job, theta[group % len(theta)], weights, beta[group % len(beta)], solver, solution)
        if not ending.converged:
            return rows, False
        for trajectory in jobs.member[jobs.member_start[job] : jobs.member_start[job + 1]]:
            own, first = rows[used : used + horizon[trajectory] + 1], jobs.first_state[trajectory]
            length = _walk(world, solution.log_policy, weights, first, jobs.state_offset[job], rng, own)
            own[:length, TRAJECTORY] = trajectory
            used += length
    return rows, True
