"""The three uses of the forward–backward passes on solved jobs: the likelihood, its adjoint, and the segmentation.

Each job is tried in plain probabilities, and then in logarithms if those cannot hold it.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.decisions import (
    CueValues,
    DecisionCotangents,
    Odds,
    Policy,
    Probabilities,
    decide,
    empty_odds,
    fill_odds,
    pull_back_decision,
    pull_back_odds,
)
from bihrl.model.agents.steps import Steps, pair_taken
from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.semiring import LEAST_PROBABILITY, LOG, PROBABILITY, VITERBI, to_log
from bihrl.model.kernels.tables import Cotangents, Dynamics, Index, Jobs, Records, Tables
from bihrl.model.likelihood.forward_backward import (
    FREE,
    Terms,
    backward_pass,
    begin,
    empty_terms,
    forward_pass,
    seed,
    total,
)
from bihrl.model.likelihood.terms import (
    AT_DECISION,
    IN_OPTION,
    Columns,
    apply_densities,
    columns_of,
    fill_decide,
    fill_option_terms,
    pull_back_decide,
    pull_back_option_terms,
    row_sum,
)
from bihrl.model.solvers.choices import job_at, n_choices_in
from bihrl.model.support.arrays import Bools, Floats, Ints


class Decisions(NamedTuple):
    """The distinct visits and decisions of `sharing.py`. Items are counted as in `agents/decisions.py`."""

    visit_start: Ints  # [stratum + 1]
    state: Ints  # [visit]
    odds_start: Ints  # [visit + 1], in items
    decision_start: Ints  # [visit + 1]
    item_start: Ints  # [decision + 1]
    entry: Ints  # [decision], where its cues' values begin
    of_row: Ints  # [row], the decision of the step that leaves it


class Beginnings(NamedTuple):
    """Each stratum's members, sorted so that those that begin alike are neighbours."""

    member: Ints  # [place]
    n_shared: Ints  # [place], how many steps it has in common with the one before


class Data(NamedTuple):
    """Trajectories, sorted into the strata that share a plan. A *member* is a place in that order."""

    tables: Tables
    dynamics: Dynamics
    steps: Steps
    member_start: Ints  # [stratum + 1]
    trajectory: Ints  # [member]
    decisions: Decisions
    beginnings: Beginnings
    cues: Floats  # [entry, cue]
    reaches_options: Bools  # [cue]
    n_states: int


class Given(NamedTuple):
    """What some jobs are scored under."""

    values: Floats  # [job, level × state]
    mixture: Floats  # [job, level]
    settings: Floats  # [job, parameter], with those that the planner does not foresee
    bonus: Floats  # as in `CueValues`
    step_logp: Floats  # [2, step], log f₁ and log f₀; no steps if nothing else is observed


class GivenCotangents(NamedTuple):
    """The gradient in those of `Given` that are not the planner's."""

    settings: Floats
    bonus: Floats
    step_logp: Floats


class Attribution(NamedTuple):
    """What each step was part of, and what the agent made of it."""

    acting: Floats  # [row, option + 1], the posterior probability; the last column is a primitive action
    deciding: Floats  # [row], the posterior probability that it was a decision
    chosen: Ints  # [row], the column that the likeliest segmentation starts here, or ABSENT
    log_share: Floats  # [trajectory], that segmentation's posterior probability
    surprise: Floats  # [row], −log P(the step | those before it)
    entropy: Floats  # [row], of a decision there
    value: Floats  # [row], Q of the action, as a mean over the levels
    heeding: Floats  # [row], the posterior probability that it was a decision and no lapse
    level: Floats  # [row], that, times the posterior mean of the level


class _Work(NamedTuple):
    """One job, and room for its numbers."""

    policy: Policy
    stratum: int
    first_odds: int
    first_item: int
    columns: Columns
    cues: CueValues
    step_logp: Floats
    odds: Odds
    found: Probabilities
    terms: Terms
    made: Floats


@subroutine
def _work_for(data: Data, jobs: Jobs, given: Given, number: Index) -> _Work:
    job, stratum, decisions = job_at(data.tables, jobs, number), jobs.stratum[number], data.decisions
    unforeseen = given.settings[number, len(job.setting) :]
    mixture = given.mixture[number]
    policy = Policy(job, data.dynamics, given.values[number], data.n_states, mixture, unforeseen, data.reaches_options)
    first, stop = decisions.visit_start[stratum], decisions.visit_start[stratum + 1]
    first_item, stop_item = (
        decisions.item_start[decisions.decision_start[first]],
        decisions.item_start[decisions.decision_start[stop]],
    )
    most_steps = 0
    for member in range(data.member_start[stratum], data.member_start[stratum + 1]):
        most_steps = max(most_steps, data.steps.n_steps[data.trajectory[member]])
    columns = columns_of(data.dynamics, job.omega)
    by_item = np.empty((2, stop_item - first_item))
    return _Work(
        policy,
        stratum,
        decisions.odds_start[first],
        first_item,
        columns,
        CueValues(data.cues, given.bonus),
        given.step_logp,
        empty_odds(len(mixture), decisions.odds_start[stop] - decisions.odds_start[first]),
        Probabilities(by_item[0], by_item[1]),
        empty_terms(most_steps, len(columns.phase)),
        np.empty((most_steps + 1, len(columns.phase))),
    )


@shared_loop
def _decide_all(work: _Work, decisions: Decisions, semiring: Index) -> bool:
    """Work out the probabilities of every decision, and say whether the semiring could hold them."""
    for visit in range(decisions.visit_start[work.stratum], decisions.visit_start[work.stratum + 1]):
        state, at = decisions.state[visit], decisions.odds_start[visit] - work.first_odds
        fill_odds(work.policy, state, semiring, work.odds, at)
        for decision in range(decisions.decision_start[visit], decisions.decision_start[visit + 1]):
            entry, first = decisions.entry[decision], decisions.item_start[decision] - work.first_item
            if not decide(work.policy, state, semiring, work.odds, at, work.cues, entry, work.found, first):
                return False
    return True


@inner_loop
def _first_item(work: _Work, decisions: Decisions, row: Index) -> int:
    return decisions.item_start[np.uint64(decisions.of_row[row])] - work.first_item


@inner_loop
def _forward(work: _Work, data: Data, trajectory: Index, n_known: Index, semiring: Index) -> float:
    """Return a trajectory's log probability, or NaN if it underflows. `work` holds its first `n_known` steps."""
    job, steps, n_steps = work.policy.job, data.steps, data.steps.n_steps[trajectory]
    log_factor = 0.0
    for t in range(n_known, n_steps):
        row = steps.first[trajectory] + t
        probability = work.found.of_choice[_first_item(work, data.decisions, row) :]
        fill_option_terms(job, data.dynamics, work.columns, steps, row, semiring, work.terms, t)
        fill_decide(job, work.columns, steps, row, semiring, probability, work.terms, t)
        if work.step_logp.shape[1]:
            log_factor += apply_densities(work.step_logp, steps.number[row], semiring, work.terms, t)
    forward_pass(work.terms, work.columns.preceding, n_known, n_steps, semiring, work.made)
    found = total(work.made, n_steps, semiring)
    if semiring == PROBABILITY and not found >= LEAST_PROBABILITY:
        return np.nan
    return to_log(semiring, found) + log_factor


class _Back(NamedTuple):
    """Room for one job's backward pass."""

    by_made: Floats
    by_terms: Terms
    counts: Floats  # [item], how often each choice was made at each decision, in expectation
    by: DecisionCotangents
    by_step_logp: Floats


@subroutine
def _back_for(work: _Work, cotangents: Cotangents, by_given: GivenCotangents, number: Index) -> _Back:
    n_levels, n_odds = work.odds.q.shape
    by = DecisionCotangents(
        np.zeros((n_levels, n_odds)),
        cotangents.log_mixture[number],
        by_given.settings[number, len(work.policy.job.setting) :],
        by_given.bonus,
        cotangents.policies,
        np.empty((2, n_odds)),
    )
    by_terms = empty_terms(len(work.terms.act), work.made.shape[1])
    return _Back(np.zeros(work.made.shape), by_terms, np.zeros(len(work.found.boost)), by, by_given.step_logp)


@inner_loop
def _backward(work: _Work, data: Data, trajectory: Index, n_kept: Index, semiring: Index, back: _Back) -> None:
    """Take the gradient back over the trajectory that `work` holds, as far as its step `n_kept`."""
    job, steps, n_steps, by = work.policy.job, data.steps, data.steps.n_steps[trajectory], back.by_terms
    backward_pass(work.terms, work.columns.preceding, n_kept, n_steps, semiring, work.made, back.by_made, by)
    for t in range(n_kept, n_steps):
        row = steps.first[trajectory] + t
        first = _first_item(work, data.decisions, row)
        pull_back_decide(
            job, work.columns, steps, row, semiring, work.found.of_choice[first:], by, t, back.counts[first:]
        )
        pull_back_option_terms(job, data.dynamics, work.columns, steps, row, by, t, back.by.policies)
        if back.by_step_logp.shape[1]:
            back.by_step_logp[AT_DECISION, steps.number[row]] = row_sum(by.decide, t, np.int64(FREE))
            back.by_step_logp[IN_OPTION, steps.number[row]] = row_sum(by.carry_on, t, np.int64(FREE + 1))


@shared_loop
def _score_members(
    work: _Work, data: Data, semiring: Index, weights: Floats, back: _Back | None, scores: Floats
) -> bool:
    """Write the `scores` of the stratum's members, and say whether the semiring could hold them.

    If there are `weights` [member], those with none are left out. With `back`, the gradient is taken to the counts.
    """
    first, stop = data.member_start[work.stratum], data.member_start[work.stratum + 1]
    begin(semiring, work.made)
    last, n_known, weight, score = ABSENT, 0, 0.0, 0.0
    for place in range(first, stop + 1):  # once more, to finish with the last
        member = trajectory = n_steps = ABSENT
        if place < stop:
            member = data.beginnings.member[place]
            trajectory = data.trajectory[member]
            n_steps = data.steps.n_steps[trajectory]
            scores[member - first] = -np.inf
        n_known = 0 if place == stop or work.step_logp.shape[1] else min(n_known, data.beginnings.n_shared[place])
        if place < stop and (not data.steps.is_possible[trajectory] or (len(weights) and weights[member] == 0)):
            continue
        if last == ABSENT or not n_known == n_steps == data.steps.n_steps[last]:  # or else it is the same again
            if back is not None and last != ABSENT:
                seed(work.made, data.steps.n_steps[last], semiring, weight, back.by_made)
                _backward(work, data, last, n_known, semiring, back)
            if place == stop:
                break
            last, weight, score = trajectory, 0.0, _forward(work, data, trajectory, n_known, semiring)
            if semiring == PROBABILITY and np.isnan(score):
                return False
        scores[member - first], n_known = score, n_steps
        weight += weights[member] if len(weights) else 0.0
    return True


@subroutine
def _score_job(work: _Work, data: Data, weights: Floats, scores: Floats) -> int:
    """Write the members' scores, and return the semiring that held them."""
    for semiring in (PROBABILITY, LOG):
        if _decide_all(work, data.decisions, semiring) and _score_members(work, data, semiring, weights, None, scores):
            break
    return semiring


@kernel
def score(packed: Packed[Data], jobs: Jobs, outcome: Records, given: Given) -> Floats:
    """Return the log-likelihood of each job's members, end to end.

    It is −inf where the rewards have no values, and NaN where planning did not converge.
    """
    data = packed.content
    n_scores = 0
    for stratum in jobs.stratum:
        n_scores += data.member_start[stratum + 1] - data.member_start[stratum]
    scores = np.empty(n_scores)
    at = 0
    for number, stratum in enumerate(jobs.stratum):
        stop = at + data.member_start[stratum + 1] - data.member_start[stratum]
        if outcome[number]["converged"]:
            _score_job(_work_for(data, jobs, given, number), data, scores[:0], scores[at:stop])
        else:
            scores[at:stop].fill(-np.inf if outcome[number]["has_no_values"] else np.nan)
        at = stop
    return scores


@kernel
def pull_back_scores(
    packed: Packed[Data], jobs: Jobs, given: Given, weights: Floats, cotangents: Cotangents, by_given: GivenCotangents
) -> Floats:
    """Add the gradient of Σ `weights` [member] · log-likelihood, with V held still; return that sum for each job.

    Every job must have converged.
    """
    data = packed.content
    totals = np.zeros(len(jobs.stratum))
    for number, stratum in enumerate(jobs.stratum):
        work = _work_for(data, jobs, given, number)
        their_weights = weights[data.member_start[stratum] : data.member_start[stratum + 1]]
        scores = np.empty(len(their_weights))
        # A try that fails half way would leave its part in the learned options' gradient, which all jobs add to.
        first_try = _score_job(work, data, weights, scores) if len(cotangents.policies.option) else PROBABILITY
        for semiring in (first_try, LOG):
            back = _back_for(work, cotangents, by_given, number)
            if _decide_all(work, data.decisions, semiring) and _score_members(
                work, data, semiring, weights, back, scores
            ):
                _pull_back_decisions(work, data.decisions, semiring, back, cotangents, number)
                break
        for member, weight in enumerate(their_weights):
            totals[number] += weight * scores[member] if weight != 0 else 0.0
    return totals


@inner_loop
def _pull_back_decision(
    work: _Work, decisions: Decisions, visit: Index, decision: Index, semiring: Index, back: _Back
) -> None:
    state, at = decisions.state[visit], decisions.odds_start[visit] - work.first_odds
    entry, first = decisions.entry[decision], decisions.item_start[decision] - work.first_item
    pull_back_decision(
        work.policy, state, semiring, work.odds, at, work.cues, entry, work.found, first, back.counts, back.by
    )


@shared_loop
def _pull_back_decisions(
    work: _Work, decisions: Decisions, semiring: Index, back: _Back, cotangents: Cotangents, number: Index
) -> None:
    for visit in range(decisions.visit_start[work.stratum], decisions.visit_start[work.stratum + 1]):
        for decision in range(decisions.decision_start[visit], decisions.decision_start[visit + 1]):
            _pull_back_decision(work, decisions, visit, decision, semiring, back)
        at = decisions.odds_start[visit] - work.first_odds
        pull_back_odds(work.policy, decisions.state[visit], work.odds, at, back.by.logit, cotangents, number)


@kernel
def attribute(
    packed: Packed[Data], jobs: Jobs, given: Given, scratch: Cotangents, by_given: GivenCotangents, found: Attribution
) -> None:
    """Share out the jobs' steps among the options. Every job must have converged, and every trajectory be possible."""
    data = packed.content
    for number, stratum in enumerate(jobs.stratum):
        work = _work_for(data, jobs, given, number)
        back = _back_for(work, scratch, by_given, number)
        _decide_all(work, data.decisions, LOG)
        begin(LOG, work.made)
        for member in range(data.member_start[stratum], data.member_start[stratum + 1]):
            trajectory = data.trajectory[member]
            first, n_steps = data.steps.first[trajectory], data.steps.n_steps[trajectory]
            for semiring in (LOG, VITERBI):
                score = _forward(work, data, trajectory, np.int64(0), semiring)
                found.log_share[trajectory] += score if semiring == VITERBI else -score
                seed(work.made, n_steps, semiring, 1.0, back.by_made)
                _backward(work, data, trajectory, np.int64(0), semiring, back)
                for t in range(n_steps):
                    if semiring == LOG:
                        _describe_step(work, data, first + t, t, back, found)
                    for k in range(len(work.columns.phase) * (semiring == VITERBI)):
                        if back.by_terms.decide[t, k] > 0:
                            found.chosen[first + t] = data.tables.n_options if k == FREE else work.columns.option[k]


@subroutine
def _describe_step(work: _Work, data: Data, row: int, t: int, back: _Back, found: Attribution) -> None:
    job, by, decisions, mixture = work.policy.job, back.by_terms, data.decisions, work.policy.mixture
    found.deciding[row] = row_sum(by.decide, t, np.int64(FREE))
    found.acting[row, data.tables.n_options] = by.decide[t, FREE]
    for k in range(FREE + 1, len(work.columns.phase)):
        found.acting[row, work.columns.option[k]] += by.act[t, k]
    found.surprise[row] = total(work.made, t, LOG) - total(work.made, t + 1, LOG)

    state, decision, first = data.steps.state[row], decisions.of_row[row], _first_item(work, decisions, row)
    stop = first + n_choices_in(job, state)
    for log_probability in work.found.of_choice[first:stop]:
        found.entropy[row] -= math.exp(log_probability) * log_probability if log_probability > -np.inf else 0.0

    # The gradient in a level's log probability is the posterior probability that the decision went by it.
    visit = np.searchsorted(decisions.decision_start, decision, "right") - 1
    back.counts[first:stop] = 0.0
    back.by.log_mixture[:] = 0.0
    pull_back_decide(job, work.columns, data.steps, row, LOG, work.found.of_choice[first:], by, t, back.counts[first:])
    _pull_back_decision(work, decisions, visit, decision, LOG, back)
    pair = pair_taken(data.steps, row)
    item = decisions.odds_start[visit] - work.first_odds + pair - job.pair_start[state]
    for level, share in enumerate(back.by.log_mixture):
        found.heeding[row] += share
        found.level[row] += share * level
        if mixture[level] > 0:
            found.value[row] += np.nan if pair == ABSENT else mixture[level] * work.odds.q[level, item]
