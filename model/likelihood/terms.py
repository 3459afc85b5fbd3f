"""The per-step terms of `forward_backward.py`, from the agent's decisions and its options' policies. And their adjoint.

With T = P(s'|s,a), and sums over the actions that fit the step:

    decide[FREE] = log Σ_a P(decide on a) T        decide[k] = log P(decide on the option), in its first phase
    act[k]       = log Σ_a π_o(a|s) T              end[k] = log α_o(s')        carry_on[k] = log(1 − α_o(s'))

Something else may be observed of each step, such as its time, with the density f₁ at a decision and f₀ inside an
option. Then log f₁ is added to every `decide`, and the next step's log f₀ to every `carry_on`.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.decisions import Decision, habit_terms, log_decision, pull_back_choice, pull_back_normaliser
from bihrl.model.agents.steps import Steps
from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.generic import log_add
from bihrl.model.kernels.tables import Conduct, Dynamics, Flag
from bihrl.model.likelihood.forward_backward import FREE, Terms
from bihrl.model.solvers.choices import Job, option_of, options_in
from bihrl.model.solvers.policy import LogitCotangent, Policy, work_out
from bihrl.model.support.arrays import Floats, Ints

AT_DECISION, IN_OPTION = range(2)  # the rows of `step_logp`


class Columns(NamedTuple):
    """The recursion's columns: `FREE`, and then each phase of each option with ω > 0."""

    option: Ints  # [column]
    phase: Ints  # [column]
    following: Ints  # [column], that of the next phase
    first: Ints  # [option], that of its first phase, or ABSENT


class Agent(NamedTuple):
    """One solved job, ready to explain steps."""

    job: Job
    policy: Policy
    dynamics: Dynamics
    columns: Columns
    step_logp: Floats  # [2, step], log f₁ and log f₀; no steps if nothing else is observed


@subroutine
def columns_of(dynamics: Dynamics, omega: Floats) -> Columns:
    """Give the phases in use their columns."""
    by_column = np.zeros((3, len(dynamics.next_phase) + 1), np.int64)
    first = np.empty(len(omega), np.int64)
    count = FREE + 1
    for option, weight in enumerate(omega):
        first[option] = count if weight > 0 else ABSENT
        if weight > 0:
            for phase in range(dynamics.phase_start[option], dynamics.phase_start[option + 1]):
                by_column[0, count] = option
                by_column[1, count] = phase
                by_column[2, count] = count + dynamics.next_phase[phase] - phase
                count += 1
    return Columns(by_column[0][:count], by_column[1][:count], by_column[2][:count], first)


@inner_loop
def _log(probability: float) -> float:
    """Spare the call for the two probabilities that are commonest by far."""
    if probability == 0 or probability == 1:
        return 0.0 if probability else -np.inf
    return math.log(probability)


@inner_loop
def fill_option_terms(
    dynamics: Dynamics, columns: Columns, steps: Steps, state_offset: int, row: int, is_last: Flag, terms: Terms, t: int
) -> bool:
    """Write `act`, `end` and `carry_on` for one step, and say whether any option could have made it.

    A record may stop inside an option, so its last step ends all.
    """
    could_act = False
    successor = state_offset + steps.state[row + 1]
    for k in range(FREE + 1, len(columns.phase)):
        phase = np.uint64(columns.phase[k])
        acts = 0.0
        for fit in range(np.uint64(steps.fit_start[row]), np.uint64(steps.fit_start[row + 1])):
            acts += dynamics.phase_policy[np.uint64(steps.fit_pair[fit]), phase] * steps.fit_probability[fit]
        terms.act[t, k] = terms.end[t, k] = terms.carry_on[t, k] = -np.inf
        if acts > 0:
            ends = 1.0 if is_last else dynamics.phase_termination[successor, phase]
            terms.act[t, k] = _log(acts)
            terms.end[t, k] = _log(ends)
            terms.carry_on[t, k] = _log(1 - ends)
            could_act = True
    return could_act


@inner_loop
def fill_terms(agent: Agent, steps: Steps, first_row: int, n_steps: int, last_row: int, terms: Terms) -> None:
    """Write the terms of `n_steps` steps from `first_row` on. `last_row` is the trajectory's last step."""
    job, columns = agent.job, agent.columns
    for t in range(n_steps):
        row = first_row + t
        state = steps.state[row]
        work_out(job, agent.policy, state)
        decision = Decision(job, agent.policy, agent.dynamics, state, steps.recalled[row])
        shared = habit_terms(decision)
        for k in range(len(columns.phase)):
            terms.decide[t, k] = -np.inf
        for fit in range(steps.fit_start[row], steps.fit_start[row + 1]):
            by_action = log_decision(decision, shared, steps.fit_pair[fit]) + _log(steps.fit_probability[fit])
            terms.decide[t, FREE] = log_add(terms.decide[t, FREE], by_action)
        if not fill_option_terms(agent.dynamics, columns, steps, job.state_offset, row, row == last_row, terms, t):
            continue
        for choice in options_in(job, state):
            k = columns.first[np.uint64(option_of(job, choice))]
            if k != ABSENT:
                terms.decide[t, k] = log_decision(decision, shared, choice)
    if agent.step_logp.shape[1]:
        _add_step_logp(agent, steps.number[first_row], n_steps, steps.number[last_row], terms)


@inner_loop
def _add_step_logp(agent: Agent, first_step: int, n_steps: int, last_step: int, terms: Terms) -> None:
    for t in range(n_steps):
        step = first_step + t
        for k in range(len(agent.columns.phase)):
            terms.decide[t, k] += agent.step_logp[AT_DECISION, step]
        if step < last_step:
            for k in range(FREE + 1, len(agent.columns.phase)):
                terms.carry_on[t, k] += agent.step_logp[IN_OPTION, step + 1]


@inner_loop
def pull_back_terms(
    agent: Agent,
    steps: Steps,
    trajectory: int,
    terms: Terms,
    posterior: Terms,
    weight: float,
    by_logit: LogitCotangent,
    by_setting: Floats,
) -> None:
    """Carry `weight` times the posterior of `decide` back to the logits, the habits and the lapse rate."""
    job = agent.job
    for t in range(steps.n_steps[trajectory]):
        row = steps.first[trajectory] + t
        state = steps.state[row]
        decision = Decision(job, agent.policy, agent.dynamics, state, steps.recalled[row])
        shared = habit_terms(decision)
        heeded = 0.0
        if posterior.decide[t, FREE] > 0:
            by_any_action = terms.decide[t, FREE]
            if agent.step_logp.shape[1]:
                by_any_action -= agent.step_logp[AT_DECISION, steps.number[row]]
            for fit in range(steps.fit_start[row], steps.fit_start[row + 1]):
                pair = steps.fit_pair[fit]
                share = steps.fit_probability[fit] * math.exp(log_decision(decision, shared, pair) - by_any_action)
                chosen = weight * posterior.decide[t, FREE] * share
                if chosen != 0:
                    heeded += pull_back_choice(decision, shared, pair, chosen, by_logit, by_setting)
        for choice in options_in(job, state):
            k = agent.columns.first[option_of(job, choice)]
            if k != ABSENT and posterior.decide[t, k] > 0:
                chosen = weight * posterior.decide[t, k]
                heeded += pull_back_choice(decision, shared, choice, chosen, by_logit, by_setting)
        pull_back_normaliser(decision, shared, heeded, by_logit, by_setting)


@inner_loop
def pull_back_conduct(
    agent: Agent, steps: Steps, trajectory: int, terms: Terms, posterior: Terms, weight: float, by_conduct: Conduct
) -> None:
    """Carry `weight` times the posterior of `act` and `end` back to the learned options' policies and terminations."""
    dynamics = agent.dynamics
    n_steps = steps.n_steps[trajectory]
    for t in range(n_steps):
        row = steps.first[trajectory] + t
        fits = range(steps.fit_start[row], steps.fit_start[row + 1])
        for learned in range(len(by_conduct.option)):
            k = agent.columns.first[by_conduct.option[learned]]
            if k == ABSENT or posterior.act[t, k] == 0:
                continue
            phase = agent.columns.phase[k]
            for fit in fits:
                pair = steps.fit_pair[fit]
                share = 1.0
                if len(fits) > 1:
                    share = dynamics.phase_policy[pair, phase] * steps.fit_probability[fit] / math.exp(terms.act[t, k])
                by_conduct.policy[pair, learned] += weight * posterior.act[t, k] * share
            if t < n_steps - 1:
                successor = agent.job.state_offset + steps.state[row + 1]
                expected = dynamics.phase_termination[successor, phase] * posterior.act[t, k]
                by_conduct.termination[successor, learned] += weight * (posterior.end[t, k] - expected)


@inner_loop
def decision_probability(posterior: Terms, t: int) -> float:
    """Return the posterior probability that a step was a primitive action or an option's first."""
    probability = 0.0
    for k in range(posterior.decide.shape[1]):
        probability += posterior.decide[t, k]
    return probability


@inner_loop
def pull_back_step_logp(first_step: int, n_steps: int, posterior: Terms, weight: float, by_step_logp: Floats) -> None:
    """Write `weight` times the slopes in one trajectory's log f₁ and log f₀, which are the shares of each case."""
    for t in range(n_steps):
        deciding = decision_probability(posterior, t)
        by_step_logp[AT_DECISION, first_step + t] = weight * deciding
        by_step_logp[IN_OPTION, first_step + t] = weight * (1 - deciding)
