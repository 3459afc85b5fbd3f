"""The probability of each choice at a decision, and its adjoint.

    π_d(c) ∝ ω_c exp( β Q_d(s,c) + bonus(c) )        P(c) = (1 − ε) Σ_d P(d) π_d(c) + ε / actions

Q_d comes from the planner's level d of values. An action's bonus is its cues times their weights, and an option's is
the mean of those of its first action. The lapse's term is for available actions alone.

A state's choices are its *items*, actions first. Arrays by item hold several states or decisions, end to end. An item
is *open* if it is available and has ω > 0. Most candidate options are not, so the loops pass over them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine, views
from bihrl.model.kernels.semiring import (
    LEAST_NORMALISER,
    PROBABILITY,
    from_log,
    from_probability,
    over,
    plus,
    ratio,
    times,
    to_probability,
    zero,
)
from bihrl.model.kernels.tables import BETA, Cotangents, Dynamics, Index, OptionPolicies
from bihrl.model.solvers.choices import (
    Job,
    choice_in,
    is_available,
    n_choices_in,
    omega_column,
    option_of,
    options_in,
    pairs_in,
    pull_back_q,
    q_of,
)
from bihrl.model.support.arrays import Bools, Floats

LAPSE, FIRST_CUE = range(2)  # the columns of a setting that follow the planner's

type _Items = NDArray[np.uint32]  # unsigned, which spares the check for wrap-around


class Policy(NamedTuple):
    """All that the decisions of one solved job depend on."""

    job: Job
    dynamics: Dynamics
    values: Floats  # [level × state]
    n_states: int
    mixture: Floats  # [level], P(d)
    unforeseen: Floats  # the lapse, and then the cues' weights
    reaches_options: Bools  # [cue]


class CueValues(NamedTuple):
    """The cues of some decisions, with an entry for each action of each."""

    table: Floats  # [entry, cue]
    bonus: Floats  # [entry], a further one that is already weighted; or empty


class Odds(NamedTuple):
    """What the planner makes of some states' choices."""

    open_items: _Items  # [item], a list for each state
    n_open: _Items  # [2, item], of the actions and of all items; at the state's first item
    log_weight: Floats  # [item], log ω
    q: Floats  # [level, item]
    relative: Floats  # [level, item], ω exp β Q over its largest in the state


class Probabilities(NamedTuple):
    """What some decisions come to."""

    boost: Floats  # [item], exp(bonus) over its largest in the decision
    of_choice: Floats  # [item], P(c)


@subroutine
def empty_odds(n_levels: int, n_items: int) -> Odds:
    """Allocate odds."""
    lists, by_level = np.empty((3, n_items), np.uint32), np.empty((2, n_levels, n_items))
    return Odds(lists[0], lists[1:], np.empty(n_items), by_level[0], by_level[1])


@views
def _open_items(odds: Odds, first: Index) -> _Items:
    return odds.open_items[first:][: odds.n_open[1, first]]


@views
def open_options(odds: Odds, first: Index) -> _Items:
    """Return the items of the open options, in the state whose odds begin at `first`."""
    return _open_items(odds, first)[odds.n_open[0, first] :]


@inner_loop
def fill_odds(policy: Policy, state: Index, semiring: Index, odds: Odds, first: Index) -> None:
    """Write one state's odds, from the item `first` on."""
    job, log_weight = policy.job, odds.log_weight[first:]
    pairs, options = pairs_in(job, state), options_in(job, state)
    n_open = 0
    for item, choice in enumerate(pairs):
        if is_available(job, choice):
            log_weight[item], odds.open_items[first + n_open] = 0.0, item
            n_open += 1
    odds.n_open[0, first] = n_open
    for item, choice in enumerate(options, len(pairs)):
        log_omega = job.log_omega[np.uint64(option_of(job, choice))]
        if log_omega > -np.inf and is_available(job, choice):
            log_weight[item], odds.open_items[first + n_open] = log_omega, item
            n_open += 1
    odds.n_open[1, first] = n_open
    for level in range(len(policy.mixture)):
        if policy.mixture[level] == 0:
            continue
        values = policy.values[level * policy.n_states :]
        q, relative = odds.q[level, first:], odds.relative[level, first:]
        for item in _open_items(odds, first):
            q[item] = q_of(job, values, choice_in(job, state, np.int64(item)))
            relative[item] = log_weight[item] + job.beta * q[item]
        _exponentiate(semiring, _open_items(odds, first), relative)


@inner_loop
def _shared_bonus(policy: Policy, cues: CueValues, entry: Index) -> float:
    """Return the part of an action's bonus that passes on to the options that begin with it."""
    bonus = cues.bonus[entry] if len(cues.bonus) else 0.0
    for cue in range(len(policy.reaches_options)):
        if policy.reaches_options[cue]:
            bonus += policy.unforeseen[FIRST_CUE + cue] * cues.table[entry, cue]
    return bonus


@inner_loop
def _fill_bonus(
    policy: Policy, state: Index, cues: CueValues, entry: Index, odds: Odds, first_odds: Index, bonus: Floats
) -> None:
    """Write the `bonus` [item] of each action, and of each open option."""
    job, dynamics = policy.job, policy.dynamics
    pairs = pairs_in(job, state)
    for action in range(len(pairs)):
        bonus[action] = _shared_bonus(policy, cues, entry + action)
    for item in open_options(odds, first_odds):
        phase = np.uint64(dynamics.phase_start[option_of(job, choice_in(job, state, np.int64(item)))])
        mean = 0.0
        for action, pair in enumerate(pairs):
            share = dynamics.phase_policy[np.uint64(pair), phase]
            mean += share * bonus[action] if share > 0 else 0.0
        bonus[item] = mean
    for cue in range(len(policy.reaches_options)):
        if not policy.reaches_options[cue]:
            for action in range(len(pairs)):
                bonus[action] += policy.unforeseen[FIRST_CUE + cue] * cues.table[entry + action, cue]


@inner_loop
def _exponentiate(semiring: Index, items: _Items, logs: Floats) -> None:
    """Take some items into the semiring, over the largest of them. Many are equal, which spares an `exp`."""
    top = -np.inf
    for item in items:
        top = max(top, logs[item])
    last = value = np.nan
    for item in items:
        if logs[item] != last:
            last, value = logs[item], from_log(semiring, logs[item] - top)
        logs[item] = value


@inner_loop
def _normaliser(semiring: Index, items: _Items, relative: Floats, boost: Floats) -> float:
    total = zero(semiring)
    for item in items:
        total = plus(semiring, total, times(semiring, relative[item], boost[item]))
    return total


@inner_loop
def decide(
    policy: Policy,
    state: Index,
    semiring: Index,
    odds: Odds,
    first_odds: Index,
    cues: CueValues,
    entry: Index,
    found: Probabilities,
    first: Index,
) -> bool:
    """Write one decision's probabilities, from the item `first` on. Say whether the semiring could hold them."""
    items, n_actions = _open_items(odds, first_odds), odds.n_open[0, first_odds]
    boost, probability = found.boost[first:], found.of_choice[first:]
    has_cues = len(policy.reaches_options) > 0 or len(cues.bonus) > 0
    if has_cues:
        _fill_bonus(policy, state, cues, entry, odds, first_odds, boost)
        _exponentiate(semiring, items, boost)
    else:
        for item in items:
            boost[item] = from_log(semiring, 0.0)
    for each in range(n_choices_in(policy.job, state)):
        probability[each] = zero(semiring)

    lapse = policy.unforeseen[LAPSE]
    for level in range(len(policy.mixture)):
        if policy.mixture[level] == 0:
            continue
        relative = odds.relative[level, first_odds:]
        normaliser = _normaliser(semiring, items, relative, boost)
        if semiring == PROBABILITY and not normaliser >= LEAST_NORMALISER:
            return False
        scale = over(semiring, from_probability(semiring, (1 - lapse) * policy.mixture[level]), normaliser)
        for item in items:
            heeded = times(semiring, times(semiring, relative[item], boost[item]), scale)
            probability[item] = plus(semiring, probability[item], heeded)
    if lapse > 0:
        at_random = from_probability(semiring, lapse / n_actions)
        for item in items[:n_actions]:
            probability[item] = plus(semiring, probability[item], at_random)
    return True


class DecisionCotangents(NamedTuple):
    """The gradient of a log-likelihood in what one job's decisions are made of."""

    logit: Floats  # [level, item], by state
    log_mixture: Floats  # [level]
    unforeseen: Floats
    bonus: Floats  # as in `CueValues`
    policies: OptionPolicies
    room: Floats  # [2, item], for one decision


@inner_loop
def pull_back_decision(
    policy: Policy,
    state: Index,
    semiring: Index,
    odds: Odds,
    first_odds: Index,
    cues: CueValues,
    entry: Index,
    found: Probabilities,
    first: Index,
    counts: Floats,
    by: DecisionCotangents,
) -> None:
    """Add the gradient of Σ counts · log P(c), where `counts` is laid out as `found` is."""
    items, n_actions = _open_items(odds, first_odds), odds.n_open[0, first_odds]
    boost, probability, count = found.boost[first:], found.of_choice[first:], counts[first:]
    lapse = policy.unforeseen[LAPSE]
    at_random = from_probability(semiring, 1 / n_actions)
    by_bonus, chosen = by.room[0], by.room[1]
    for each in range(n_choices_in(policy.job, state)):
        by_bonus[each] = 0.0
    for item in items[:n_actions]:
        if count[item] != 0:
            by.unforeseen[LAPSE] += count[item] * ratio(semiring, at_random, probability[item])

    for level in range(len(policy.mixture)):
        if policy.mixture[level] == 0:
            continue
        relative, by_logit = odds.relative[level, first_odds:], by.logit[level, first_odds:]
        inverse = over(semiring, from_probability(semiring, 1.0), _normaliser(semiring, items, relative, boost))
        scale = times(semiring, from_probability(semiring, policy.mixture[level]), inverse)
        total = 0.0
        for item in items:
            chosen[item] = 0.0
            if count[item] != 0:
                intended = times(semiring, times(semiring, relative[item], boost[item]), scale)
                chosen[item] = count[item] * ratio(semiring, intended, probability[item])
                total += chosen[item]
        by.unforeseen[LAPSE] -= total
        by.log_mixture[level] += (1 - lapse) * total
        for item in items:
            share = to_probability(semiring, times(semiring, times(semiring, relative[item], boost[item]), inverse))
            gradient = (1 - lapse) * (chosen[item] - total * share)
            by_logit[item] += gradient
            by_bonus[item] += gradient
    if len(policy.reaches_options) or len(cues.bonus):
        _pull_back_bonus(policy, state, cues, entry, by)


@inner_loop
def _pull_back_bonus(policy: Policy, state: Index, cues: CueValues, entry: Index, by: DecisionCotangents) -> None:
    job, dynamics = policy.job, policy.dynamics
    pairs = pairs_in(job, state)
    for action, pair in enumerate(pairs):
        by_own = by_shared = by.room[0, action]
        for at, choice in enumerate(options_in(job, state)):
            option = option_of(job, choice)
            by_option = by.room[0, len(pairs) + at] * dynamics.phase_policy[pair, dynamics.phase_start[option]]
            by_shared += by_option
            for learned in range(len(by.policies.option)):
                if by.policies.option[learned] == option and by_option != 0:
                    by.policies.policy[pair, learned] += by_option * _shared_bonus(policy, cues, entry + action)
        for cue in range(len(policy.reaches_options)):
            by_cue = by_shared if policy.reaches_options[cue] else by_own
            by.unforeseen[FIRST_CUE + cue] += by_cue * cues.table[entry + action, cue]
        if len(by.bonus):
            by.bonus[entry + action] += by_shared


@inner_loop
def pull_back_odds(
    policy: Policy, state: Index, odds: Odds, first: Index, by_logit: Floats, cotangents: Cotangents, number: Index
) -> None:
    """Carry the gradient in one state's logits back to a job's setting and values. `by_logit` is 0 afterwards."""
    job = policy.job
    by_setting, by_arrival = cotangents.settings[number], cotangents.arrival[number]
    for level in range(len(policy.mixture)):
        values = policy.values[level * policy.n_states :]
        by_values = cotangents.values[number, level * policy.n_states :]
        reference = np.nan
        for item in range(n_choices_in(job, state)):
            gradient, by_logit[level, first + item] = by_logit[level, first + item], 0.0
            if gradient == 0:
                continue
            # A state's gradients sum to 0, so taking off one of its Q changes nothing but the rounding.
            q = odds.q[level, first + item]
            reference = q if np.isnan(reference) else reference
            by_setting[BETA] += gradient * (q - reference)
            choice = choice_in(job, state, item)
            pull_back_q(job, values, choice, job.beta * gradient, by_setting, by_arrival, by_values)
            if choice >= job.pair_start[-1]:
                option = option_of(job, choice)
                by_setting[omega_column(job, option)] += gradient / job.omega[option]
