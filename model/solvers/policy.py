"""The policy at the states that are asked for, log π(c|s) = β Q(s,c) + log ω_c − log Z(s), and its adjoint."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.tables import Cotangents, Index, Solution
from bihrl.model.solvers.choices import (
    Job,
    add_reward_slopes,
    exit_weight_of,
    exits_of,
    is_available,
    omega_column,
    option_of,
    options_in,
    pairs_in,
    q_of,
)
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.parameters import BETA


class Policy(NamedTuple):
    """One job's solution, and as much of its policy as has been worked out."""

    values: Floats  # [state]
    log_partition: Floats  # [state]
    is_known: Bools  # [state]
    log_probability: Floats  # [choice], of the known states; −inf where ω = 0 or it is unavailable


class LogitCotangent(NamedTuple):
    """A log-likelihood's slope in the logit of choice c at state s is `chosen[c] − visits[s] π(c|s)`."""

    chosen: Floats  # [choice]
    visits: Floats  # [state]


@subroutine
def policy_of(job: Job, solution: Solution, number: Index) -> Policy:
    """Start a job's policy, with no state known."""
    is_known = np.zeros(len(job.block), np.bool_)
    return Policy(solution.values[number], solution.log_partition[number], is_known, np.empty(len(job.choices.label)))


@inner_loop
def work_out(job: Job, policy: Policy, state: Index) -> None:
    """Fill in a state's `log_probability`, unless it is known."""
    if policy.is_known[state]:
        return
    policy.is_known[state] = True
    log_partition = policy.log_partition[state]
    for choice in pairs_in(job, state):
        log_probability = min(job.beta * q_of(job, policy.values, choice) - log_partition, 0.0)
        policy.log_probability[choice] = log_probability if is_available(job, choice) else -np.inf
    for choice in options_in(job, state):
        log_probability = job.log_omega[np.uint64(option_of(job, choice))]
        if log_probability > -np.inf:
            log_probability = min(job.beta * q_of(job, policy.values, choice) + log_probability - log_partition, 0.0)
            log_probability = log_probability if is_available(job, choice) else -np.inf
        policy.log_probability[np.uint64(choice)] = log_probability


@subroutine
def pull_back_policy(job: Job, policy: Policy, by_logit: LogitCotangent, cotangents: Cotangents, number: Index) -> None:
    """Add the logits' slopes in θ, ω, β and V to a job's cotangents. `by_logit` is zero afterwards."""
    by_setting, by_arrival, by_value = (
        cotangents.settings[number],
        cotangents.arrival[number],
        cotangents.values[number],
    )
    for state in range(len(policy.is_known)):
        if not policy.is_known[state]:
            continue
        for choices in (pairs_in(job, state), options_in(job, state)):
            for choice in choices:
                if policy.log_probability[choice] == -np.inf:
                    continue
                slope = by_logit.chosen[choice] - by_logit.visits[state] * math.exp(policy.log_probability[choice])
                by_logit.chosen[choice] = 0.0
                # A state's slopes sum to 0, so V changes nothing here but the rounding.
                by_setting[BETA] += slope * (q_of(job, policy.values, choice) - policy.values[state])
                add_reward_slopes(job, choice, job.beta * slope, by_setting, by_arrival)
                for entry in exits_of(job, choice):
                    by_value[job.choices.exit_state[entry]] += job.beta * slope * exit_weight_of(job, choice, entry)
                if choice >= job.pair_start[-1]:
                    option = option_of(job, choice)
                    by_setting[omega_column(job, option)] += slope / job.omega[option]
        by_logit.visits[state] = 0.0
