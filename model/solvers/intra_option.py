"""Soft value iteration with learned options, whose exits M would be dense and are never formed. And its adjoint.

With U_o(s') = α_o(s') V(s') + (1 − α_o(s')) Q(s',o), their values are swept together with V (Sutton, Precup & Singh
1999):

    Q(s,o) = Σ_a π_o(a|s) [ r(s,a) + γ Σ P(s'|s,a) U_o(s') ]

A job's values are V [state], and then Q [state, learned]. In the tables, a learned option's choice earns nothing and
has one exit, to its own entry there, so that the policy and its adjoint treat it as any other. A solution's entries
also hold the option's weight in that state, as Q + (log weight) / β.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.tables import (
    BETA,
    INTRA_OPTION,
    MAX,
    Cotangents,
    Index,
    Jobs,
    OptionPolicies,
    Solution,
    Solver,
    Tables,
)
from bihrl.model.solvers.choices import (
    Job,
    add_reward_gradient,
    exit_weight_of,
    exits_of,
    is_available,
    is_goal,
    job_at,
    omega_column,
    option_of,
    options_in,
    pairs_in,
    reward_of,
)
from bihrl.model.solvers.damping import ROUNDING, TIE
from bihrl.model.support.arrays import Floats, Ints


class _Sweep(NamedTuple):
    """One job's choices as numbers, and its values."""

    reward: Floats  # [choice]
    log_weight: Floats  # [choice], −inf where it is unavailable
    exit_weight: Floats  # [entry]
    q: Floats  # [choice]
    values: Floats  # V, and then Q
    inside: Floats  # [state, learned], a view of the latter
    onward: Floats  # [state, learned], U


@subroutine
def _sweep_of(job: Job, policies: OptionPolicies, region: Ints, values: Floats) -> _Sweep:
    n_learned = policies.policy.shape[1]
    width = len(values) // (1 + n_learned)
    n_choices = len(job.choices.label)
    inside = values[width:].reshape(width, n_learned)
    exit_weight = np.empty(len(job.choices.exit_state))
    sweep = _Sweep(
        np.zeros(n_choices), np.empty(n_choices), exit_weight, np.zeros(n_choices), values, inside, inside.copy()
    )
    for state in region:
        for choices in (pairs_in(job, state), options_in(job, state)):
            for choice in choices:
                sweep.reward[choice] = reward_of(job, choice)
                log_weight = 0.0 if choice < job.pair_start[-1] else job.log_omega[option_of(job, choice)]
                for entry in exits_of(job, choice):
                    exit_weight[entry] = exit_weight_of(job, choice, entry)
                    if job.choices.exit_state[entry] >= width:
                        learned = (job.choices.exit_state[entry] - width) % n_learned
                        log_weight += policies.log_weight[job.state_offset + state, learned]
                sweep.log_weight[choice] = log_weight if is_available(job, choice) else -np.inf
    return sweep


@inner_loop
def _back_up_options(job: Job, policies: OptionPolicies, sweep: _Sweep, state: int) -> float:
    """Update Q(s,·), and return the largest change."""
    change = 0.0
    at = np.uint64(state)
    for learned in range(np.uint64(policies.policy.shape[1])):
        q = 0.0
        for pair in pairs_in(job, state):
            q += policies.policy[np.uint64(pair), learned] * _after_step(job, sweep, pair, learned)
        change = max(change, abs(q - sweep.inside[at, learned]))
        sweep.inside[at, learned] = q
    return change


@inner_loop
def _after_step(job: Job, sweep: _Sweep, pair: int, learned: int) -> float:
    """Return r(s,a) + γ Σ P(s'|s,a) U_o(s')."""
    worth = sweep.reward[np.uint64(pair)]
    for entry in exits_of(job, pair):
        worth += sweep.exit_weight[entry] * sweep.onward[np.uint64(job.choices.exit_state[entry]), learned]
    return worth


@inner_loop
def _best_choice(job: Job, sweep: _Sweep, state: int) -> float:
    """Write Q of a state's choices, and return the largest."""
    best = -np.inf
    for choices in (pairs_in(job, state), options_in(job, state)):
        for signed in choices:
            choice = np.uint64(signed)
            if sweep.log_weight[choice] > -np.inf:
                q = sweep.reward[choice]
                for entry in exits_of(job, choice):
                    q += sweep.exit_weight[entry] * sweep.values[np.uint64(job.choices.exit_state[entry])]
                sweep.q[choice] = q
                best = max(best, q)
    return best


@inner_loop
def _log_partition(job: Job, sweep: _Sweep, state: int) -> float:
    """Return log Σ ω exp β Q, after `_best_choice`."""
    top = -np.inf
    for choices in (pairs_in(job, state), options_in(job, state)):
        for choice in choices:
            top = max(top, _logit(job, sweep, choice))
    total = 0.0
    for choices in (pairs_in(job, state), options_in(job, state)):
        for choice in choices:
            total += math.exp(_logit(job, sweep, choice) - top)
    return top + math.log(total)


@inner_loop
def _logit(job: Job, sweep: _Sweep, choice: int) -> float:
    return job.beta * sweep.q[np.uint64(choice)] + sweep.log_weight[np.uint64(choice)]


@inner_loop
def _mix_onward(job: Job, policies: OptionPolicies, sweep: _Sweep, state: int) -> None:
    at, in_world = np.uint64(state), np.uint64(job.state_offset + state)
    for learned in range(np.uint64(policies.policy.shape[1])):
        q = sweep.inside[at, learned]
        sweep.onward[at, learned] = q + policies.termination[in_world, learned] * (sweep.values[at] - q)


@inner_loop
def _shift_by_weights(job: Job, policies: OptionPolicies, sweep: _Sweep, region: Ints, sign: float) -> None:
    for state in region:
        for learned in range(policies.policy.shape[1]):
            sweep.inside[state, learned] += sign * policies.log_weight[job.state_offset + state, learned] / job.beta


@kernel
def solve_intra_option(
    tables: Packed[Tables], jobs: Jobs, policies: OptionPolicies, region: Ints, solver: Solver, solution: Solution
) -> None:
    """Solve the only job by Gauss–Seidel sweeps over `region`. Its values must be 0 at first."""
    job = job_at(tables.content, jobs, np.int64(0))
    sweep = _sweep_of(job, policies, region, solution.values[0])
    for state in range(len(job.place)):
        if is_goal(job, state):  # every option ends there, whatever its α
            sweep.values[state] = job.goal_value
            sweep.inside[state] = job.goal_value
            sweep.onward[state] = job.goal_value
    unit = min(np.abs(sweep.reward).max(), 1 / job.beta) if solver.backup == MAX else 1 / job.beta

    outcome = solution.outcome[0]
    outcome["back_end"] = INTRA_OPTION
    while not outcome["converged"] and outcome["sweeps"] < solver.max_sweeps:
        residual = size = 0.0
        for state in region:
            residual = max(residual, _back_up_options(job, policies, sweep, state))
            value = _best_choice(job, sweep, state)
            if solver.backup != MAX:
                value = _log_partition(job, sweep, state) / job.beta
            if not math.isfinite(value):
                outcome["residual"] = np.nan
                return
            residual = max(residual, abs(value - sweep.values[state]))
            size = max(size, abs(value))
            sweep.values[state] = value
            _mix_onward(job, policies, sweep, state)
        outcome["sweeps"] += 1
        outcome["residual"] = residual
        outcome["converged"] = residual <= max(solver.tolerance * unit, ROUNDING * size)

    for state in region:
        _best_choice(job, sweep, state)
        solution.log_partition[0, state] = _log_partition(job, sweep, state)
    _shift_by_weights(job, policies, sweep, region, 1.0)


@kernel
def adjoint_intra_option(
    tables: Packed[Tables],
    jobs: Jobs,
    policies: OptionPolicies,
    region: Ints,
    solver: Solver,
    solution: Solution,
    cotangents: Cotangents,
    by_policies: OptionPolicies,
) -> bool:
    """Carry the only job's `cotangents.values` on to its other cotangents and `by_policies`; say if that converged.

    The adjoint λ solves λ = b + Jᵀ λ over V and Q together, as in `state_lanes/adjoint.py`.
    """
    job = job_at(tables.content, jobs, np.int64(0))
    sweep = _sweep_of(job, policies, region, solution.values[0].copy())
    _shift_by_weights(job, policies, sweep, region, -1.0)
    by_setting = cotangents.settings[0]
    width, n_learned = sweep.inside.shape
    share = np.zeros(len(sweep.q))  # ∂V(s)/∂Q(s,c)
    for state in region:
        _mix_onward(job, policies, sweep, state)
        _write_shares(job, sweep, state, solver.backup, share)
        for learned in range(n_learned):
            by_shift = cotangents.values[0, width + state * n_learned + learned] / job.beta
            by_policies.log_weight[job.state_offset + state, learned] += by_shift
            by_setting[BETA] -= by_shift * policies.log_weight[job.state_offset + state, learned] / job.beta

    adjoint = np.zeros(len(sweep.values))
    by_onward = np.zeros((width, n_learned))
    if not _solve_adjoint(job, policies, sweep, region, share, solver, cotangents.values[0].copy(), adjoint, by_onward):
        return False
    for state in region:
        _add_choice_gradient(job, sweep, state, share, adjoint[state], solver.backup, cotangents, by_policies)
        for learned in range(n_learned):
            ends = policies.termination[job.state_offset + state, learned]
            by_ending = by_onward[state, learned] * (sweep.values[state] - sweep.inside[state, learned])
            by_policies.termination[job.state_offset + state, learned] += by_ending * ends * (1 - ends)
        for pair in pairs_in(job, state):
            by_reward = 0.0
            for learned in range(n_learned):
                by_step = adjoint[width + state * n_learned + learned] * policies.policy[pair, learned]
                by_policies.policy[pair, learned] += by_step * _after_step(job, sweep, pair, learned)
                by_reward += by_step
            add_reward_gradient(job, pair, by_reward, by_setting, cotangents.arrival[0])
    return True


@subroutine
def _write_shares(job: Job, sweep: _Sweep, state: int, backup: int, share: Floats) -> None:
    """Write π under "logsumexp". Under "max" the best choices share evenly."""
    best = _best_choice(job, sweep, state)
    log_partition = _log_partition(job, sweep, state)
    total = 0.0
    for choices in (pairs_in(job, state), options_in(job, state)):
        for choice in choices:
            is_best = sweep.log_weight[choice] > -np.inf and sweep.q[choice] >= best - TIE * abs(best)
            share[choice] = is_best if backup == MAX else math.exp(_logit(job, sweep, choice) - log_partition)
            total += share[choice]
    for choices in (pairs_in(job, state), options_in(job, state)):
        for choice in choices:
            share[choice] /= total


@inner_loop
def _solve_adjoint(
    job: Job,
    policies: OptionPolicies,
    sweep: _Sweep,
    region: Ints,
    share: Floats,
    solver: Solver,
    residual: Floats,
    adjoint: Floats,
    by_onward: Floats,
) -> bool:
    """Move the residual b + Jᵀ λ − λ into λ, from the starts towards the end. `by_onward` gets the adjoint of U."""
    width, n_learned = np.uint64(len(by_onward)), np.uint64(by_onward.shape[1])
    size = 0.0
    for direct in residual:
        size += abs(direct)
    for _ in range(solver.max_sweeps):
        left = 0.0
        for at in range(len(region) - 1, -1, -1):
            state = np.uint64(region[at])
            moved = _move(residual, adjoint, state)
            left += abs(moved)
            for choices in (pairs_in(job, region[at]), options_in(job, region[at])):
                for choice in choices:
                    passed = moved * share[np.uint64(choice)]
                    for entry in exits_of(job, choice):
                        residual[np.uint64(job.choices.exit_state[entry])] += passed * sweep.exit_weight[entry]
            for learned in range(n_learned):
                moved = _move(residual, adjoint, width + state * n_learned + learned)
                left += abs(moved)
                for pair in pairs_in(job, region[at]):
                    for entry in exits_of(job, pair):
                        successor = np.uint64(job.choices.exit_state[entry])
                        passed = moved * policies.policy[np.uint64(pair), learned] * sweep.exit_weight[entry]
                        ended = passed * policies.termination[np.uint64(job.state_offset) + successor, learned]
                        by_onward[successor, learned] += passed
                        residual[successor] += ended
                        residual[width + successor * n_learned + learned] += passed - ended
        if left <= max(solver.tolerance, ROUNDING) * size:
            return True
    return False


@inner_loop
def _move(residual: Floats, adjoint: Floats, at: Index) -> float:
    moved = residual[at]
    adjoint[at] += moved
    residual[at] = 0.0
    return moved


@subroutine
def _add_choice_gradient(
    job: Job,
    sweep: _Sweep,
    state: int,
    share: Floats,
    by_value: float,
    backup: int,
    cotangents: Cotangents,
    by_policies: OptionPolicies,
) -> None:
    """Add λ(s) times the gradients of V(s) in the rewards, the weights and β."""
    by_setting = cotangents.settings[0]
    width, n_learned = sweep.inside.shape
    for choices in (pairs_in(job, state), options_in(job, state)):
        for choice in choices:
            add_reward_gradient(job, choice, by_value * share[choice], by_setting, cotangents.arrival[0])
            if backup == MAX or share[choice] == 0:
                continue
            by_log_weight = by_value * share[choice] / job.beta
            by_setting[BETA] += by_log_weight * (sweep.q[choice] - sweep.values[state])
            if choice >= job.pair_start[-1]:
                option = option_of(job, choice)
                by_setting[omega_column(job, option)] += by_log_weight / job.omega[option]
            for entry in exits_of(job, choice):
                if job.choices.exit_state[entry] >= width:
                    learned = (job.choices.exit_state[entry] - width) % n_learned
                    by_policies.log_weight[job.state_offset + state, learned] += by_log_weight
