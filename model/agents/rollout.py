"""Trajectories drawn from solved jobs."""

import math

import numpy as np

from bihrl.model.agents.decisions import Decision, habit_terms, log_decision
from bihrl.model.agents.recall import NO_HABITS, Memory, begin_trajectory, remember_step
from bihrl.model.agents.steps import Starts
from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.rows import ABSENT, ACTION, CUT, DECISION, OPTION, STATE, TRAJECTORY, Rows
from bihrl.model.kernels.tables import Dynamics, Jobs, Solution, Tables
from bihrl.model.solvers.choices import Job, is_goal, job_at, option_of, options_in, pairs_in
from bihrl.model.solvers.policy import Policy, policy_of, work_out
from bihrl.model.support.arrays import Floats, Ints


@kernel
def roll_out(
    tables: Tables,
    dynamics: Dynamics,
    starts: Starts,
    horizons: Ints,
    trajectories: Ints,
    their_jobs: Ints,
    jobs: Jobs,
    solution: Solution,
    memory: Memory,
    rng: np.random.Generator,
    rows: Rows,
) -> int:
    """Draw these trajectories in turn, end to end, into `rows`, which holds ABSENT. Return how many rows were used."""
    used = at = 0
    while at < len(trajectories):
        number = their_jobs[at]
        job = job_at(tables, jobs, number)
        policy = policy_of(job, solution, number)
        while at < len(trajectories) and their_jobs[at] == number:
            trajectory = trajectories[at]
            room = rows[used : used + horizons[trajectory] + 1]
            used += _draw_trajectory(job, policy, dynamics, starts, trajectory, memory, rng, room)
            at += 1
    return used


@subroutine
def _draw_trajectory(
    job: Job,
    policy: Policy,
    dynamics: Dynamics,
    starts: Starts,
    trajectory: int,
    memory: Memory,
    rng: np.random.Generator,
    rows: Rows,
) -> int:
    """Fill `rows` until a terminal state, the goal or their end, and return how many were used."""
    state, subject = starts.state[trajectory], starts.subject[trajectory]
    begin_trajectory(memory, dynamics, subject, job.state_offset, state)
    recalled = memory.recalled[:0] if memory.repeats == NO_HABITS else memory.recalled
    option = phase = ABSENT
    for t in range(len(rows)):
        pair, stop = job.pair_start[state], job.pair_start[state + 1]
        has_ended = is_goal(job, state) or pair == stop
        rows[t, TRAJECTORY] = trajectory
        rows[t, STATE] = job.place[state]
        rows[t, CUT] = t == len(rows) - 1 and not has_ended
        if has_ended or t == len(rows) - 1:
            return t + 1

        rows[t, DECISION] = option == ABSENT
        if option == ABSENT:
            work_out(job, policy, state)
            choice = _draw_choice(Decision(job, policy, dynamics, state, recalled), rng.random())
            if choice < stop:
                pair = choice
            else:
                option = option_of(job, choice)
                phase = dynamics.phase_start[option]
        if option != ABSENT:
            pair += _draw_index(dynamics.phase_policy[pair:stop, phase], rng.random())
        rows[t, ACTION] = job.choices.label[pair]
        rows[t, OPTION] = option

        first, stop = dynamics.successor_start[pair], dynamics.successor_start[pair + 1]
        successor = dynamics.successor_state[
            first + _draw_index(dynamics.successor_probability[first:stop], rng.random())
        ]
        remember_step(memory, dynamics, subject, job.state_offset, state, pair, successor)
        state = successor
        if option != ABSENT:
            if rng.random() < dynamics.phase_termination[job.state_offset + state, phase]:
                option = ABSENT
            phase = dynamics.next_phase[phase]
    return 0


@inner_loop
def _draw_choice(decision: Decision, uniform: float) -> int:
    shared = habit_terms(decision)
    drawn = decision.job.pair_start[decision.state]
    for choices in (pairs_in(decision.job, decision.state), options_in(decision.job, decision.state)):
        for choice in choices:
            probability = math.exp(log_decision(decision, shared, choice))
            if probability > 0:
                drawn = choice  # kept, in case rounding leaves the total just under `uniform`
                uniform -= probability
                if uniform < 0:
                    return drawn
    return drawn


@inner_loop
def _draw_index(probabilities: Floats, uniform: float) -> int:
    drawn = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            drawn = index  # likewise
            uniform -= probabilities[index]
            if uniform < 0:
                break
    return drawn
