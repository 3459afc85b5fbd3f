"""The segmentation of solved jobs' trajectories, and what the agent made of each step."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.steps import pair_taken
from bihrl.model.kernels.compilation import kernel, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.semiring import LOG, VITERBI
from bihrl.model.kernels.tables import Cotangents, Jobs
from bihrl.model.likelihood.forward_backward import (
    FREE,
    begin,
    seed,
    total,
)
from bihrl.model.likelihood.scores import (
    Back,
    Data,
    Given,
    GivenCotangents,
    Work,
    back_for,
    decide_all,
    decided_at,
    first_item_of,
    pull_back_one_decision,
    pull_back_trajectory,
    room_for,
    score_trajectory,
    work_in,
)
from bihrl.model.likelihood.terms import (
    pull_back_decide,
    row_sum,
)
from bihrl.model.solvers.choices import n_choices_in
from bihrl.model.support.arrays import Floats, Ints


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


@kernel
def attribute(
    packed: Packed[Data],
    jobs: Jobs,
    given: Given,
    scratch: Cotangents,
    by_given: GivenCotangents,
    rows: Ints,
    found: Attribution,
) -> None:
    """Share out the jobs' steps among the options, and write that to the `rows` [step] of `found`.

    Every job must have converged, and every trajectory be possible.
    """
    data = packed.content
    room = room_for(data, jobs, given)
    for number, stratum in enumerate(jobs.stratum):
        work = work_in(room, data, jobs, given, number)
        back = back_for(work, scratch, by_given, number)
        decide_all(work, data.decisions, LOG)
        begin(LOG, work.made)
        for member in range(data.member_start[stratum], data.member_start[stratum + 1]):
            trajectory = data.trajectory[member]
            first, n_steps = data.steps.first[trajectory], data.steps.n_steps[trajectory]
            for semiring in (LOG, VITERBI):
                score = score_trajectory(work, data, trajectory, np.int64(0), semiring)
                found.log_share[trajectory] += score if semiring == VITERBI else -score
                seed(work.made, n_steps, semiring, 1.0, back.by_made)
                pull_back_trajectory(work, data, trajectory, np.int64(0), semiring, back)
                for t in range(n_steps):
                    row = rows[first + t]
                    if semiring == LOG:
                        _describe_step(work, data, first + t, t, back, found, row)
                    for k in range(len(work.columns.phase) * (semiring == VITERBI)):
                        if back.by_terms.decide[t, k] > 0:
                            found.chosen[row] = data.tables.n_options if k == FREE else work.columns.option[k]


@subroutine
def _describe_step(work: Work, data: Data, step: int, t: int, back: Back, found: Attribution, row: int) -> None:
    job, by, decisions, mixture = work.policy.job, back.by_terms, data.decisions, work.policy.mixture
    found.deciding[row] = row_sum(by.decide, t, np.int64(FREE))
    found.acting[row, data.tables.n_options] = by.decide[t, FREE]
    for k in range(FREE + 1, len(work.columns.phase)):
        found.acting[row, work.columns.option[k]] += by.act[t, k]
    found.surprise[row] = total(work.made, t, LOG) - total(work.made, t + 1, LOG)

    state, decision, first = data.steps.state[step], decisions.of_row[step], first_item_of(work, decisions, step)
    stop = first + n_choices_in(job, state)
    for log_probability in work.found.of_choice[first:stop]:
        found.entropy[row] -= math.exp(log_probability) * log_probability if log_probability > -np.inf else 0.0

    # The gradient in a level's log probability is the posterior probability that the decision went by it.
    visit = np.searchsorted(decisions.decision_start, decision, "right") - 1
    back.counts[first:stop] = 0.0
    back.by.log_mixture[:] = 0.0
    decided = decided_at(work, decisions, step)
    pull_back_decide(job, work.columns, data.steps, step, LOG, decided, by, t, back.counts[first:])
    pull_back_one_decision(work, decisions, visit, decision, LOG, back)
    pair = pair_taken(data.steps, step)
    item = decisions.odds_start[visit] - work.first_odds + pair - job.pair_start[state]
    for level, share in enumerate(back.by.log_mixture):
        found.heeding[row] += share
        found.level[row] += share * level
        if mixture[level] > 0:
            found.value[row] += np.nan if pair == ABSENT else mixture[level] * work.odds.q[level, item]
