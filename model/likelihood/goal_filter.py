"""The likelihood of every prefix of a trajectory under every goal: the forward pass, with a goal in each lane.

The options overlook the goal, and the agent has no cues, so goals differ only in V, log Z and `arrival`.
"""

from typing import NamedTuple

import numpy as np

from bihrl.model.agents.steps import Steps
from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.semiring import LOG
from bihrl.model.kernels.simd.aligned import aligned_zeros
from bihrl.model.kernels.simd.elementary import exp, log
from bihrl.model.kernels.simd.generic import fetch, log_add, put
from bihrl.model.kernels.simd.lanes import Lanes, filled, larger
from bihrl.model.kernels.tables import Dynamics, Index, Jobs, Tables
from bihrl.model.likelihood.forward_backward import FREE, Terms, empty_terms, forward_pass
from bihrl.model.likelihood.terms import columns_in, fill_option_terms, room_for_columns
from bihrl.model.solvers.choices import Job, exits_of, job_at, option_of, options_in, plain_reward
from bihrl.model.solvers.job_lanes.block import Reals


class SolvedGoals(NamedTuple):
    """The plans of many goals, each array with the axes [block, state, lane]."""

    values: Reals
    log_partition: Reals
    arrival: Reals  # it has no block if no feature depends on the goal


@kernel
def advance(
    tables: Tables, dynamics: Dynamics, steps: Steps, any_job: Jobs, solved: SolvedGoals, ready: Reals
) -> Reals:
    """Take the one trajectory of `steps` into the forward messages `ready` [block, column, lane].

    Return the log-likelihood [step, block, lane] after each step. A goal that has been passed is not ruled out here.
    """
    job = job_at(tables, any_job, np.int64(0))
    columns = columns_in(room_for_columns(dynamics), dynamics, job.omega)
    n_steps = steps.n_steps[0]
    n_blocks, n_columns, width = ready.shape

    # What all goals share.
    shared = empty_terms(n_steps, n_columns)
    choice_at = np.empty((n_steps, n_columns), np.int64)
    choice_at.fill(ABSENT)
    reward_at = np.zeros((n_steps, n_columns))
    for t in range(n_steps):
        fill_option_terms(job, dynamics, columns, steps, t, LOG, shared, t)
        for choice in options_in(job, steps.state[t]):
            k = columns.first[option_of(job, choice)]
            if k != ABSENT:
                choice_at[t, k] = choice
                reward_at[t, k] = plain_reward(job, choice)

    like = ready[0, 0]
    decide = aligned_zeros(n_steps * n_columns * width, like).reshape(n_steps, n_columns, width)
    terms = Terms(decide, shared.act, shared.end, shared.carry_on)
    made = aligned_zeros((n_steps + 1) * n_columns * width, like).reshape(n_steps + 1, n_columns, width)
    scores = np.zeros((n_steps, n_blocks, width), ready.dtype)
    for block in range(n_blocks):
        for t in range(n_steps):
            log_partition = fetch(solved.log_partition, block, steps.state[t])
            put(decide, t, FREE, _primitive_logit(job, steps, solved, block, t) - log_partition)
            for k in range(FREE + 1, n_columns):
                if choice_at[t, k] == ABSENT:
                    put(decide, t, k, -np.inf)
                else:
                    q = reward_at[t, k] + _value_ahead(job, solved.values, block, choice_at[t, k])
                    put(decide, t, k, job.beta * q + job.log_omega[columns.option[k]] - log_partition)
        for k in range(n_columns):
            put(made, 0, k, fetch(ready, block, k))
        forward_pass(terms, columns.preceding, np.int64(0), n_steps, LOG, made)
        for k in range(n_columns):
            put(ready, block, k, fetch(made, n_steps, k))
        for t in range(n_steps):
            put(scores, t, block, _log_sum(made, t + 1))
    return scores


@inner_loop
def _value_ahead(job: Job, values: Reals, block: int, choice: Index) -> Lanes:
    """Return Σ M_c(s,s') values(s')."""
    total = filled(values, 0)
    for entry in exits_of(job, choice):
        total += job.choices.exit_weight[entry] * fetch(values, block, job.choices.exit_state[entry])
    return total


@inner_loop
def _primitive_logit(job: Job, steps: Steps, solved: SolvedGoals, block: int, row: int) -> Lanes:
    """Return log Σ_a T exp β Q(s,a), over the actions that fit a step."""
    total = filled(solved.values, -np.inf)
    for fit in range(steps.fit_start[row], steps.fit_start[row + 1]):
        pair = steps.fit_pair[fit]
        q = plain_reward(job, pair) + _value_ahead(job, solved.values, block, pair)
        if len(solved.arrival):
            q += _value_ahead(job, solved.arrival, block, pair) / job.discount
        total = log_add(total, job.beta * q + np.log(steps.fit_probability[fit]))
    return total


@inner_loop
def _log_sum(ready: Reals, t: int) -> Lanes:
    """Sum over what may be running."""
    top = fetch(ready, t, FREE)
    for k in range(FREE + 1, ready.shape[1]):
        top = larger(fetch(ready, t, k), top)
    total = filled(top, 0)
    for k in range(ready.shape[1]):
        total += exp(fetch(ready, t, k) - top)
    return top + log(total)
