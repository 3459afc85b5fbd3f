"""The probability of a decision: the planner's policy, changed by habits and then by lapses. And its adjoint.

intention(c) ∝ π(c|s) exp Σ_habit weight · cue(c)        an option has no cue
P(decide on c) = (1 − ε) intention(c) + ε / actions      the second term for an available action alone
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.recall import cue
from bihrl.model.kernels.compilation import inner_loop
from bihrl.model.kernels.simd.generic import log_add
from bihrl.model.kernels.tables import Dynamics
from bihrl.model.solvers.choices import Job, options_in, pairs_in
from bihrl.model.solvers.policy import LogitCotangent, Policy
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.parameters import COLUMN, HABITS

_LAPSE = COLUMN["lapse"]
_HABITS = tuple(COLUMN[name] for name in HABITS)
_MOST_LOG_RATIO = 700.0  # at ε = 0, the slope in ε of an all but impossible action would overflow


class Decision(NamedTuple):
    """All that one decision depends on."""

    job: Job
    policy: Policy  # which must know `state`
    dynamics: Dynamics
    state: int
    recalled: Ints  # as in `habits.py`; empty for an agent without habits


class HabitTerms(NamedTuple):
    """What all the choices of one decision share."""

    log_normaliser: float  # of the intentions
    log_heeding: float  # log(1 − ε)
    log_lapse: float  # log(ε / actions)


@inner_loop
def _bonus(decision: Decision, choice: int) -> float:
    bonus = 0.0
    if len(decision.recalled) and choice < decision.job.pair_start[-1]:
        for habit in _HABITS:
            weight = decision.job.setting[habit]
            if weight != 0:
                bonus += weight * cue(habit, decision.dynamics, decision.recalled, choice)
    return bonus


@inner_loop
def _n_actions(decision: Decision) -> int:
    """Count the available actions."""
    count = 0
    for pair in pairs_in(decision.job, decision.state):
        count += decision.policy.log_probability[pair] > -np.inf
    return count


@inner_loop
def habit_terms(decision: Decision) -> HabitTerms:
    """Work out what the choices share."""
    job, state = decision.job, decision.state
    log_probability = decision.policy.log_probability
    log_normaliser = 0.0
    if len(decision.recalled):
        # The policy's rest is summed, as 1 minus the favoured part would lose it to rounding.
        favoured, rest = -np.inf, 0.0
        for choices in (pairs_in(job, state), options_in(job, state)):
            for choice in choices:
                bonus = _bonus(decision, choice)
                if bonus != 0:
                    favoured = log_add(favoured, log_probability[choice] + bonus)
                elif log_probability[choice] > -np.inf:
                    rest += math.exp(log_probability[choice])
        log_normaliser = log_add(favoured, math.log(rest))
    lapse = job.setting[_LAPSE]
    if lapse == 0:
        return HabitTerms(log_normaliser, 0.0, -np.inf)
    return HabitTerms(log_normaliser, math.log1p(-lapse), math.log(lapse / _n_actions(decision)))


@inner_loop
def _log_intention(decision: Decision, terms: HabitTerms, choice: int) -> float:
    return decision.policy.log_probability[choice] + _bonus(decision, choice) - terms.log_normaliser


@inner_loop
def log_decision(decision: Decision, terms: HabitTerms, choice: int) -> float:
    """Return log P(decide on this choice)."""
    heeded = terms.log_heeding + _log_intention(decision, terms, choice)
    can_lapse = choice < decision.job.pair_start[-1] and decision.policy.log_probability[choice] > -np.inf
    return log_add(heeded, terms.log_lapse) if can_lapse else heeded


@inner_loop
def pull_back_choice(
    decision: Decision, terms: HabitTerms, choice: int, weight: float, by_logit: LogitCotangent, by_setting: Floats
) -> float:
    """Add `weight` times the slopes of `log_decision`, with the normaliser held still.

    Return the slope in the log of the intention. The sum of those over a decision goes to `pull_back_normaliser`.
    """
    job = decision.job
    lapse = job.setting[_LAPSE]
    if choice < job.pair_start[-1]:
        log_probability = log_decision(decision, terms, choice)
        intended = math.exp(min(_log_intention(decision, terms, choice) - log_probability, _MOST_LOG_RATIO))
        at_random = math.exp(min(-log_probability, _MOST_LOG_RATIO)) / _n_actions(decision)
        by_setting[_LAPSE] += weight * (at_random - intended)
        weight *= (1 - lapse) * intended
        _add_habit_slopes(decision, choice, weight, by_setting)
    else:
        by_setting[_LAPSE] -= weight / (1 - lapse)
    by_logit.chosen[choice] += weight
    return weight


@inner_loop
def pull_back_normaliser(
    decision: Decision, terms: HabitTerms, weight: float, by_logit: LogitCotangent, by_setting: Floats
) -> None:
    """Take off `weight` times the slopes of the log normaliser, which are the intentions."""
    if len(decision.recalled) == 0:  # then they are π, whichever step this is
        by_logit.visits[decision.state] += weight
        return
    for choices in (pairs_in(decision.job, decision.state), options_in(decision.job, decision.state)):
        for choice in choices:
            slope = -weight * math.exp(_log_intention(decision, terms, choice))
            by_logit.chosen[choice] += slope
            if choice < decision.job.pair_start[-1]:
                _add_habit_slopes(decision, choice, slope, by_setting)


@inner_loop
def _add_habit_slopes(decision: Decision, pair: int, by_bonus: float, by_setting: Floats) -> None:
    if len(decision.recalled):
        for habit in _HABITS:
            by_setting[habit] += by_bonus * cue(habit, decision.dynamics, decision.recalled, pair)
