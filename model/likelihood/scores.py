"""The three uses of the forward–backward passes on solved jobs: the likelihood, its adjoint, and the segmentation."""

from typing import NamedTuple

import numpy as np

from bihrl.model.agents.steps import Steps
from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.tables import Conduct, Cotangents, Dynamics, Flag, Index, Jobs, Solution, Tables
from bihrl.model.likelihood.forward_backward import (
    FREE,
    Lattice,
    Terms,
    backward_pass,
    begin,
    empty_lattice,
    empty_terms,
    forward_pass,
)
from bihrl.model.likelihood.terms import (
    Agent,
    columns_of,
    decision_probability,
    fill_terms,
    pull_back_conduct,
    pull_back_step_logp,
    pull_back_terms,
)
from bihrl.model.solvers.choices import job_at
from bihrl.model.solvers.policy import LogitCotangent, policy_of, pull_back_policy
from bihrl.model.support.arrays import Floats, Ints

_WINDOW = 128  # steps; the likelihood alone needs no more of the lattice at a time


class Data(NamedTuple):
    """Trajectories, sorted into the strata that share a plan. A *member* is a place in that order."""

    tables: Tables
    dynamics: Dynamics
    steps: Steps
    member_start: Ints  # [stratum + 1]
    trajectory: Ints  # [member]
    same_as: Ints  # [member], the first member that must score the same, unless `step_logp` tells them apart


class Attribution(NamedTuple):
    """What each step was part of."""

    acting: Floats  # [row, option + 1], the posterior probability; the last column is a primitive action
    deciding: Floats  # [row], the posterior probability that it was a decision
    chosen: Ints  # [row], the column that the likeliest segmentation starts here, or ABSENT
    log_share: Floats  # [trajectory], that segmentation's posterior probability


@subroutine
def _agent_of(data: Data, jobs: Jobs, solution: Solution, step_logp: Floats, number: int) -> Agent:
    job = job_at(data.tables, jobs, number)
    columns = columns_of(data.dynamics, job.omega)
    return Agent(job, policy_of(job, solution, number), data.dynamics, columns, step_logp)


@inner_loop
def _members_of(data: Data, stratum: int) -> range:
    return range(data.member_start[stratum], data.member_start[stratum + 1])


@inner_loop
def _most_steps(data: Data, stratum: int) -> int:
    most = 1
    for member in _members_of(data, stratum):
        most = max(most, data.steps.n_steps[data.trajectory[member]])
    return most


@shared_loop
def _forward(agent: Agent, steps: Steps, trajectory: Index, likeliest: Flag, terms: Terms, lattice: Lattice) -> float:
    """Return log P(steps | first state), in as many windows as it takes. The last is left in `terms` and `lattice`."""
    first_row = steps.first[trajectory]
    stop_row = first_row + steps.n_steps[trajectory]
    begin(lattice)
    n_steps = 0
    for row in range(first_row, stop_row, len(terms.act)):
        for column in range(lattice.ready.shape[1]):
            lattice.ready[0, column] = lattice.ready[n_steps, column]
        n_steps = min(len(terms.act), stop_row - row)
        fill_terms(agent, steps, row, n_steps, stop_row - 1, terms)
        forward_pass(terms, agent.columns.following, n_steps, likeliest, lattice)
    return lattice.ready[n_steps, FREE]


@kernel
def score(packed: Packed[Data], jobs: Jobs, solution: Solution, step_logp: Floats) -> Floats:
    """Return the log-likelihood of each job's members, end to end.

    It is −inf where the rewards have no values, and NaN where planning did not converge.
    """
    data = packed.content
    n_scores = 0
    for stratum in jobs.stratum:
        n_scores += len(_members_of(data, stratum))
    scores = np.empty(n_scores)
    at = 0
    for number, stratum in enumerate(jobs.stratum):
        agent = _agent_of(data, jobs, solution, step_logp, number)
        window = min(_most_steps(data, stratum), _WINDOW)
        terms = empty_terms(window, len(agent.columns.phase))
        lattice = empty_lattice(window, len(agent.columns.phase))
        stop = at + len(_members_of(data, stratum))
        if solution.outcome[number]["converged"]:
            _score_members(agent, data, stratum, terms, lattice, scores[at:stop])
        else:
            scores[at:stop].fill(-np.inf if solution.outcome[number]["has_no_values"] else np.nan)
        at = stop
    return scores


@inner_loop
def _score_members(agent: Agent, data: Data, stratum: int, terms: Terms, lattice: Lattice, scores: Floats) -> None:
    first = data.member_start[stratum]
    for member in _members_of(data, stratum):
        trajectory = data.trajectory[member]
        if not data.steps.is_possible[trajectory]:
            scores[member - first] = -np.inf
        elif data.same_as[member] != member and agent.step_logp.shape[1] == 0:
            scores[member - first] = scores[data.same_as[member] - first]
        else:
            scores[member - first] = _forward(agent, data.steps, trajectory, np.bool_(False), terms, lattice)


@kernel
def pull_back_scores(
    packed: Packed[Data],
    jobs: Jobs,
    solution: Solution,
    step_logp: Floats,
    weights: Floats,
    cotangents: Cotangents,
    by_step_logp: Floats,
    by_conduct: Conduct,
) -> Floats:
    """Add the slopes of Σ weights · log-likelihood to `cotangents`, with V held still; return that sum for each job.

    `weights` [member] are pooled on the first of those that score the same. Every job must have converged. The slopes
    in the jobs' own steps are written to `by_step_logp`, and those in any learned options added to `by_conduct`.
    """
    data = packed.content
    steps = data.steps
    by_logit = LogitCotangent(np.zeros(len(data.tables.choices.label)), np.zeros(solution.values.shape[1]))
    totals = np.zeros(len(jobs.stratum))
    for number, stratum in enumerate(jobs.stratum):
        agent = _agent_of(data, jobs, solution, step_logp, number)
        n_columns = len(agent.columns.phase)
        terms = empty_terms(_most_steps(data, stratum), n_columns)
        posterior = empty_terms(len(terms.act), n_columns)
        lattice = empty_lattice(len(terms.act), n_columns)
        by_setting = cotangents.settings[number]
        for member in _members_of(data, stratum):
            trajectory, weight = data.trajectory[member], weights[member]
            if weight == 0:
                continue
            log_likelihood = -np.inf
            if steps.is_possible[trajectory]:
                log_likelihood = _forward(agent, steps, trajectory, np.bool_(False), terms, lattice)
            totals[number] += weight * log_likelihood
            if log_likelihood > -np.inf:
                n_steps = steps.n_steps[trajectory]
                backward_pass(terms, agent.columns.following, n_steps, np.bool_(False), lattice, posterior)
                pull_back_terms(agent, steps, trajectory, terms, posterior, weight, by_logit, by_setting)
                if len(by_conduct.option):
                    pull_back_conduct(agent, steps, trajectory, terms, posterior, weight, by_conduct)
                if step_logp.shape[1]:
                    pull_back_step_logp(steps.number[steps.first[trajectory]], n_steps, posterior, weight, by_step_logp)
        pull_back_policy(agent.job, agent.policy, by_logit, cotangents, number)
    return totals


@kernel
def attribute(packed: Packed[Data], jobs: Jobs, solution: Solution, step_logp: Floats, found: Attribution) -> None:
    """Share out the jobs' steps among the options. Every job must have converged, and every trajectory be possible."""
    data = packed.content
    primitive = data.tables.n_options
    for number, stratum in enumerate(jobs.stratum):
        agent = _agent_of(data, jobs, solution, step_logp, number)
        columns = agent.columns
        terms = empty_terms(_most_steps(data, stratum), len(columns.phase))
        posterior = empty_terms(len(terms.act), len(columns.phase))
        lattice = empty_lattice(len(terms.act), len(columns.phase))
        for member in _members_of(data, stratum):
            trajectory = data.trajectory[member]
            first, n_steps = data.steps.first[trajectory], data.steps.n_steps[trajectory]

            of_all = _forward(agent, data.steps, trajectory, np.bool_(False), terms, lattice)
            backward_pass(terms, columns.following, n_steps, np.bool_(False), lattice, posterior)
            for t in range(n_steps):
                found.deciding[first + t] = decision_probability(posterior, t)
                found.acting[first + t, primitive] = posterior.decide[t, FREE]
                for k in range(FREE + 1, len(columns.phase)):
                    found.acting[first + t, columns.option[k]] += posterior.act[t, k]

            of_likeliest = _forward(agent, data.steps, trajectory, np.bool_(True), terms, lattice)
            backward_pass(terms, columns.following, n_steps, np.bool_(True), lattice, posterior)
            found.log_share[trajectory] = of_likeliest - of_all
            for t in range(n_steps):
                for k in range(len(columns.phase)):
                    if posterior.decide[t, k] > 0:
                        found.chosen[first + t] = primitive if k == FREE else columns.option[k]
