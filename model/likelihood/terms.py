"""The per-step terms of `forward_backward.py`, from the agent's decisions and its options' policies. And their adjoint.

With T = P(s'|s,a), and sums over the actions that fit the step:

    decide[FREE] = Σ_a P(decide on a) T        decide[k] = P(decide on the option), in its first phase
    act[k]       = Σ_a π_o(a|s) T              end[k] = α_o(s)        carry_on[k] = 1 − α_o(s)

Something else may be observed of each step, such as its time, with the density f₁ at a decision and f₀ inside an
option. Then f₁ multiplies every `decide`, and f₀ every `carry_on`. The larger is taken out, so that no term exceeds 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.agents.steps import Steps
from bihrl.model.kernels.compilation import inner_loop, views
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.semiring import LOG, PROBABILITY, from_log, from_probability, plus, ratio, times, zero
from bihrl.model.kernels.tables import Dynamics, Index, OptionPolicies
from bihrl.model.likelihood.forward_backward import FREE, Terms
from bihrl.model.solvers.choices import Job, choice_in, option_of
from bihrl.model.support.arrays import Floats, Ints

AT_DECISION, IN_OPTION = range(2)  # the rows of `step_logp`


class Columns(NamedTuple):
    """The recursion's columns: `FREE`, and then each phase of each option with ω > 0."""

    option: Ints  # [column]
    phase: Ints  # [column]
    preceding: Ints  # [column], that of the phase before; FREE if there is none
    first: Ints  # [option], that of its first phase, or ABSENT


@views
def room_for_columns(dynamics: Dynamics) -> Ints:
    """Allocate what `columns_in` writes."""
    return np.zeros((4, len(dynamics.next_phase) + 1), np.int64)


@views
def columns_in(by_column: Ints, dynamics: Dynamics, omega: Floats) -> Columns:
    """Give the phases in use their columns."""
    first = by_column[3]
    by_column[2].fill(FREE)
    count = FREE + 1
    for option, weight in enumerate(omega):
        first[option] = count if weight > 0 else ABSENT
        if weight > 0:
            for phase in range(dynamics.phase_start[option], dynamics.phase_start[option + 1]):
                by_column[0, count] = option
                by_column[1, count] = phase
                following = count + dynamics.next_phase[phase] - phase
                if by_column[2, following] == FREE:  # a sequence's last phase names itself, but always ends
                    by_column[2, following] = count
                count += 1
    return Columns(by_column[0][:count], by_column[1][:count], by_column[2][:count], first)


@inner_loop
def _fits(steps: Steps, row: Index) -> range:
    return range(np.uint64(steps.fit_start[row]), np.uint64(steps.fit_start[row + 1]))


@inner_loop
def _acts(dynamics: Dynamics, steps: Steps, row: Index, phase: Index) -> float:
    acts = 0.0
    for fit in _fits(steps, row):
        acts += dynamics.phase_policy[np.uint64(steps.fit_pair[fit]), np.uint64(phase)] * steps.fit_probability[fit]
    return acts


@inner_loop
def fill_option_terms(
    job: Job, dynamics: Dynamics, columns: Columns, steps: Steps, row: Index, semiring: Index, terms: Terms, t: Index
) -> None:
    """Write `act`, `end` and `carry_on` for one step."""
    state = np.uint64(job.state_offset + steps.state[row])
    terms.carry_on[t, FREE] = zero(semiring)
    for k in range(FREE + 1, len(columns.phase)):
        ends = dynamics.phase_termination[state, np.uint64(columns.phase[k])]
        terms.act[t, k] = from_probability(semiring, _acts(dynamics, steps, row, columns.phase[k]))
        terms.end[t, k] = from_probability(semiring, ends)
        terms.carry_on[t, k] = from_probability(semiring, 1 - ends)


@inner_loop
def _by_action(job: Job, steps: Steps, row: Index, fit: Index, semiring: Index, probability: Floats) -> float:
    """Return P(decide on a) T for one action that fits a step."""
    item = steps.fit_pair[fit] - job.pair_start[steps.state[row]]
    return times(semiring, probability[item], from_probability(semiring, steps.fit_probability[fit]))


@inner_loop
def _by_any_action(job: Job, steps: Steps, row: Index, semiring: Index, probability: Floats) -> float:
    found = zero(semiring)
    for fit in _fits(steps, row):
        by_action = _by_action(job, steps, row, fit, semiring, probability)
        found = plus(semiring if semiring == PROBABILITY else LOG, found, by_action)
    return found


class Decided(NamedTuple):
    """What a step's decision came to. Items are as in `agents/decisions.py`."""

    probability: Floats  # [item]
    options: NDArray[np.uint32]  # the items of those that are open


@inner_loop
def _column_of(job: Job, columns: Columns, state: Index, item: Index) -> np.uint64:
    return np.uint64(columns.first[np.uint64(option_of(job, choice_in(job, state, np.int64(item))))])


@inner_loop
def fill_decide(
    job: Job, columns: Columns, steps: Steps, row: Index, semiring: Index, decided: Decided, terms: Terms, t: Index
) -> None:
    """Write `decide` for one step."""
    terms.decide[t, FREE] = _by_any_action(job, steps, row, semiring, decided.probability)
    for k in range(FREE + 1, len(columns.phase)):
        terms.decide[t, k] = zero(semiring)
    for item in decided.options:
        terms.decide[t, _column_of(job, columns, steps.state[row], item)] = decided.probability[item]


@inner_loop
def apply_densities(step_logp: Floats, step: Index, semiring: Index, terms: Terms, t: Index) -> float:
    """Take f₁ and f₀ into one step's terms, and return the log of the factor that was taken out."""
    common = max(step_logp[AT_DECISION, step], step_logp[IN_OPTION, step])
    common = common if common > -np.inf else 0.0
    at_decision = from_log(semiring, step_logp[AT_DECISION, step] - common)
    in_option = from_log(semiring, step_logp[IN_OPTION, step] - common)
    for k in range(terms.act.shape[1]):
        terms.decide[t, k] = times(semiring, terms.decide[t, k], at_decision)
        terms.carry_on[t, k] = times(semiring, terms.carry_on[t, k], in_option)
    return common


@inner_loop
def pull_back_decide(
    job: Job,
    columns: Columns,
    steps: Steps,
    row: Index,
    semiring: Index,
    decided: Decided,
    by: Terms,
    t: Index,
    counts: Floats,
) -> None:
    """Add the posterior of one step's `decide` to the expected `counts` [item] of each choice at its decision."""
    state, probability = steps.state[row], decided.probability
    if by.decide[t, FREE] != 0:
        fits = _fits(steps, row)
        by_any_action = _by_any_action(job, steps, row, semiring, probability) if len(fits) > 1 else 0.0
        for fit in fits:
            share = 1.0
            if len(fits) > 1:
                share = ratio(semiring, _by_action(job, steps, row, fit, semiring, probability), by_any_action)
            counts[steps.fit_pair[fit] - job.pair_start[state]] += by.decide[t, FREE] * share
    for item in decided.options:
        counts[item] += by.decide[t, _column_of(job, columns, state, item)]


@inner_loop
def pull_back_option_terms(
    job: Job,
    dynamics: Dynamics,
    columns: Columns,
    steps: Steps,
    row: Index,
    by: Terms,
    t: Index,
    by_policies: OptionPolicies,
) -> None:
    """Carry the posterior of one step's other terms back to the learned options' policies and terminations."""
    state = job.state_offset + steps.state[row]
    for learned in range(len(by_policies.option)):
        k = columns.first[by_policies.option[learned]]
        if k == ABSENT:
            continue
        phase = columns.phase[k]
        expected = dynamics.phase_termination[state, phase] * (by.end[t, k] + by.carry_on[t, k])
        by_policies.termination[state, learned] += by.end[t, k] - expected
        if by.act[t, k] != 0:
            scale = by.act[t, k] / _acts(dynamics, steps, row, phase)
            for fit in _fits(steps, row):
                pair = steps.fit_pair[fit]
                by_policies.policy[pair, learned] += (
                    scale * dynamics.phase_policy[pair, phase] * steps.fit_probability[fit]
                )


@inner_loop
def row_sum(table: Floats, t: Index, first: Index) -> float:
    """Sum one step's posterior over the columns from `first` on."""
    found = 0.0
    for k in range(first, table.shape[1]):
        found += table[t, k]
    return found
