"""The forward–backward passes on solved jobs: the likelihood and its adjoint.

Each job is tried in plain probabilities, and then in logarithms if those cannot hold it.
"""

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
    open_options,
    pull_back_decision,
    pull_back_odds,
)
from bihrl.model.agents.steps import Steps
from bihrl.model.kernels.borrowing import borrowed
from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine, views
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.semiring import LEAST_PROBABILITY, LOG, PROBABILITY, to_log
from bihrl.model.kernels.tables import BETA, Cotangents, Dynamics, Index, Jobs, Records, Tables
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
    Decided,
    apply_densities,
    columns_in,
    fill_decide,
    fill_option_terms,
    pull_back_decide,
    pull_back_option_terms,
    room_for_columns,
    row_sum,
)
from bihrl.model.solvers.choices import job_in, room_for_job
from bihrl.model.support.arrays import Bools, Floats, Ints


class Decisions(NamedTuple):
    """The distinct visits and decisions of `sharing.py`. Items are counted as in `agents/decisions.py`."""

    visit_start: Ints  # [stratum + 1]
    state: Ints  # [visit]
    odds_start: Ints  # [visit + 1], in items
    decision_start: Ints  # [visit + 1]
    item_start: Ints  # [decision + 1]
    first_odds: Ints  # [decision], its visit's `odds_start`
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
    member_start: Ints  # [stratum + 1]
    trajectory: Ints  # [member]
    most_steps: Ints  # [stratum], of any member
    steps: Steps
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


class Work(NamedTuple):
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


class Room(NamedTuple):
    """Arrays that suit any of some jobs. Allocating them for each would take as long as a small job's work."""

    job: Floats
    columns: Ints
    odds: Odds
    found: Probabilities
    by_step: Floats  # [5, step × column]


@subroutine
def room_for(data: Data, jobs: Jobs, given: Given) -> Room:
    """Allocate room."""
    decisions, phase_start = data.decisions, data.dynamics.phase_start
    n_odds = n_items = n_cells = 0
    for number, stratum in enumerate(jobs.stratum):
        first, stop = decisions.visit_start[stratum], decisions.visit_start[stratum + 1]
        n_odds = max(n_odds, decisions.odds_start[stop] - decisions.odds_start[first])
        first, stop = decisions.decision_start[first], decisions.decision_start[stop]
        n_items = max(n_items, decisions.item_start[stop] - decisions.item_start[first])
        n_columns = 1
        for option in range(data.tables.n_options):
            if jobs.settings[number, BETA - data.tables.n_options + option] > 0:
                n_columns += phase_start[option + 1] - phase_start[option]
        n_cells = max(n_cells, n_columns * (data.most_steps[stratum] + 1))
    odds, found = empty_odds(given.mixture.shape[1], n_odds), Probabilities(np.empty(n_items), np.empty(n_items))
    return Room(room_for_job(data.tables), room_for_columns(data.dynamics), odds, found, np.empty((5, n_cells)))


@views
def work_in(room: Room, data: Data, jobs: Jobs, given: Given, number: Index) -> Work:
    """Pick out one job."""
    job, stratum, decisions = job_in(room.job, data.tables, jobs, number), jobs.stratum[number], data.decisions
    unforeseen = given.settings[number, len(job.setting) :]
    mixture = given.mixture[number]
    policy = Policy(job, data.dynamics, given.values[number], data.n_states, mixture, unforeseen, data.reaches_options)
    visit = decisions.visit_start[stratum]
    first_odds, first_item = decisions.odds_start[visit], decisions.item_start[decisions.decision_start[visit]]
    columns = columns_in(room.columns, data.dynamics, job.omega)
    shape = data.most_steps[stratum] + 1, len(columns.phase)
    cells, size = room.by_step, shape[0] * shape[1]
    decide, act = cells[0, :size].reshape(shape), cells[1, :size].reshape(shape)
    terms = Terms(decide, act, cells[2, :size].reshape(shape), cells[3, :size].reshape(shape))
    cues, made = CueValues(data.cues, given.bonus), cells[4, :size].reshape(shape)
    return Work(
        policy, stratum, first_odds, first_item, columns, cues, given.step_logp, room.odds, room.found, terms, made
    )


@inner_loop
def decide_all(work: Work, decisions: Decisions, semiring: Index) -> bool:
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
def first_item_of(work: Work, decisions: Decisions, row: Index) -> int:
    """Return where the decision of a row's step lies among the job's items."""
    return decisions.item_start[np.uint64(decisions.of_row[row])] - work.first_item


@views
def decided_at(work: Work, decisions: Decisions, row: Index) -> Decided:
    """Return what the decision of a row's step came to."""
    first_odds = decisions.first_odds[np.uint64(decisions.of_row[row])] - work.first_odds
    return Decided(work.found.of_choice[first_item_of(work, decisions, row) :], open_options(work.odds, first_odds))


@inner_loop
def score_trajectory(work: Work, data: Data, trajectory: Index, n_known: Index, semiring: Index) -> float:
    """Return a trajectory's log probability, or NaN if it underflows. `work` holds its first `n_known` steps."""
    job, steps, n_steps = work.policy.job, data.steps, data.steps.n_steps[trajectory]
    log_factor = 0.0
    for t in range(n_known, n_steps):
        row = steps.first[trajectory] + t
        fill_option_terms(job, data.dynamics, work.columns, steps, row, semiring, work.terms, t)
        fill_decide(job, work.columns, steps, row, semiring, decided_at(work, data.decisions, row), work.terms, t)
        if work.step_logp.shape[1]:
            log_factor += apply_densities(work.step_logp, steps.number[row], semiring, work.terms, t)
    forward_pass(work.terms, work.columns.preceding, n_known, n_steps, semiring, work.made)
    found = total(work.made, n_steps, semiring)
    if semiring == PROBABILITY and not found >= LEAST_PROBABILITY:
        return np.nan
    return to_log(semiring, found) + log_factor


class Back(NamedTuple):
    """Room for one job's backward pass."""

    by_made: Floats
    by_terms: Terms
    counts: Floats  # [item], how often each choice was made at each decision, in expectation
    by: DecisionCotangents
    by_step_logp: Floats


@subroutine
def back_for(work: Work, cotangents: Cotangents, by_given: GivenCotangents, number: Index) -> Back:
    """Allocate room, with the gradients at 0."""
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
    return Back(np.zeros(work.made.shape), by_terms, np.zeros(len(work.found.boost)), by, by_given.step_logp)


@inner_loop
def pull_back_trajectory(work: Work, data: Data, trajectory: Index, n_kept: Index, semiring: Index, back: Back) -> None:
    """Take the gradient back over the trajectory that `work` holds, as far as its step `n_kept`."""
    job, steps, n_steps, by = work.policy.job, data.steps, data.steps.n_steps[trajectory], back.by_terms
    backward_pass(work.terms, work.columns.preceding, n_kept, n_steps, semiring, work.made, back.by_made, by)
    for t in range(n_kept, n_steps):
        row = steps.first[trajectory] + t
        counts = back.counts[first_item_of(work, data.decisions, row) :]
        pull_back_decide(job, work.columns, steps, row, semiring, decided_at(work, data.decisions, row), by, t, counts)
        pull_back_option_terms(job, data.dynamics, work.columns, steps, row, by, t, back.by.policies)
        if back.by_step_logp.shape[1]:
            back.by_step_logp[AT_DECISION, steps.number[row]] = row_sum(by.decide, t, np.int64(FREE))
            back.by_step_logp[IN_OPTION, steps.number[row]] = row_sum(by.carry_on, t, np.int64(FREE + 1))


@inner_loop
def _score_members(work: Work, data: Data, semiring: Index, weights: Floats, back: Back | None, scores: Floats) -> bool:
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
                pull_back_trajectory(work, data, last, n_known, semiring, back)
            if place == stop:
                break
            last, weight, score = trajectory, 0.0, score_trajectory(work, data, trajectory, n_known, semiring)
            if semiring == PROBABILITY and np.isnan(score):
                return False
        scores[member - first], n_known = score, n_steps
        weight += weights[member] if len(weights) else 0.0
    return True


@inner_loop
def _score_job(work: Work, data: Data, semiring: Index, weights: Floats, back: Back | None, scores: Floats) -> bool:
    """Do as `_score_members` does, from the planner's values. With `back`, the gradient is taken to the logits."""
    if not (decide_all(work, data.decisions, semiring) and _score_members(work, data, semiring, weights, back, scores)):
        return False
    if back is not None:
        _pull_back_decisions(work, data.decisions, semiring, back)
    return True


# Each semiring gets a copy of the code, free of branches on it.
@shared_loop
def _in_probabilities(work: Work, data: Data, weights: Floats, back: Back | None, scores: Floats) -> bool:
    return _score_job(work, data, PROBABILITY, weights, back, scores)


@shared_loop
def _in_logs(work: Work, data: Data, weights: Floats, back: Back | None, scores: Floats) -> bool:
    return _score_job(work, data, LOG, weights, back, scores)


@kernel
def score(packed: Packed[Data], jobs: Jobs, outcome: Records, given: Given) -> Floats:
    """Return the log-likelihood of each job's members, end to end.

    It is −inf where the rewards have no values, and NaN where planning did not converge.
    """
    data = borrowed(packed.content)
    n_scores = 0
    for stratum in jobs.stratum:
        n_scores += data.member_start[stratum + 1] - data.member_start[stratum]
    scores = np.empty(n_scores)
    _score_jobs(room_for(data, jobs, given), data, jobs, outcome, given, scores)
    return scores


@shared_loop
def _score_jobs(room: Room, data: Data, jobs: Jobs, outcome: Records, given: Given, scores: Floats) -> None:
    at = 0
    for number, stratum in enumerate(jobs.stratum):
        theirs = scores[at : at + data.member_start[stratum + 1] - data.member_start[stratum]]
        at += len(theirs)
        if not outcome[number]["converged"]:
            theirs.fill(-np.inf if outcome[number]["has_no_values"] else np.nan)
            continue
        work = work_in(room, data, jobs, given, number)
        if not _score_job(work, data, PROBABILITY, scores[:0], None, theirs):  # inlined, as a call copies `data`
            _in_logs(work, data, scores[:0], None, theirs)


@kernel
def pull_back_scores(
    packed: Packed[Data], jobs: Jobs, given: Given, weights: Floats, cotangents: Cotangents, by_given: GivenCotangents
) -> Floats:
    """Add the gradient of Σ `weights` [member] · log-likelihood, with V held still; return that sum for each job.

    Every job must have converged.
    """
    data, jobs, given, cotangents, by_given = borrowed((packed.content, jobs, given, cotangents, by_given))
    room, totals = room_for(data, jobs, given), np.zeros(len(jobs.stratum))
    for number, stratum in enumerate(jobs.stratum):
        work = work_in(room, data, jobs, given, number)
        their_weights = weights[data.member_start[stratum] : data.member_start[stratum + 1]]
        scores = np.empty(len(their_weights))
        # A try that fails half way would leave its part in the learned options' gradient, which all jobs add to.
        may_try = len(cotangents.policies.option) == 0 or _in_probabilities(work, data, weights, None, scores)
        back = back_for(work, cotangents, by_given, number)
        if not (may_try and _in_probabilities(work, data, weights, back, scores)):
            back = back_for(work, cotangents, by_given, number)
            _in_logs(work, data, weights, back, scores)
        _pull_back_visits(work, data.decisions, back.by.logit, cotangents, number)
        for member, weight in enumerate(their_weights):
            totals[number] += weight * scores[member] if weight != 0 else 0.0
    return totals


@inner_loop
def pull_back_one_decision(
    work: Work, decisions: Decisions, visit: Index, decision: Index, semiring: Index, back: Back
) -> None:
    """Carry one decision's counts back to its logits, cues and lapse."""
    state, at = decisions.state[visit], decisions.odds_start[visit] - work.first_odds
    entry, first = decisions.entry[decision], decisions.item_start[decision] - work.first_item
    pull_back_decision(
        work.policy, state, semiring, work.odds, at, work.cues, entry, work.found, first, back.counts, back.by
    )


@inner_loop
def _pull_back_decisions(work: Work, decisions: Decisions, semiring: Index, back: Back) -> None:
    for visit in range(decisions.visit_start[work.stratum], decisions.visit_start[work.stratum + 1]):
        for decision in range(decisions.decision_start[visit], decisions.decision_start[visit + 1]):
            pull_back_one_decision(work, decisions, visit, decision, semiring, back)


@shared_loop
def _pull_back_visits(
    work: Work, decisions: Decisions, by_logit: Floats, cotangents: Cotangents, number: Index
) -> None:
    for visit in range(decisions.visit_start[work.stratum], decisions.visit_start[work.stratum + 1]):
        at = decisions.odds_start[visit] - work.first_odds
        pull_back_odds(work.policy, decisions.state[visit], work.odds, at, by_logit, cotangents, number)
