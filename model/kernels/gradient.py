"""The exact gradient of the log-likelihood, by implicit differentiation at the fixed point.

The trajectories pull on the logits β Q + log ω. That pull reaches V through Q, and V = B(V) passes it on: the adjoint
λ solves λ = b + Jᵀ λ, where b is the direct pull on V and J = ∂B/∂V.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.habits import bend_at, log_decision, log_intention
from bihrl.model.kernels.scores import Steps, members_of, most_steps, walk_of
from bihrl.model.kernels.segmentations import Lattice, Walk, empty_lattice, explain, fit_of, share_out, step_of
from bihrl.model.kernels.simd.lanes import WIDTH
from bihrl.model.kernels.state_lanes.backup import Sweep, linearise
from bihrl.model.kernels.state_lanes.choice_table import Menu, first_entry
from bihrl.model.kernels.state_lanes.iteration import STEPS
from bihrl.model.kernels.state_lanes.solve import empty_solution, region_of, solve_menu
from bihrl.model.kernels.tables import (
    ABSENT,
    BETA,
    BOLTZMANN,
    LAPSE,
    LOGSUMEXP,
    MAX,
    PERSEVERATION,
    Jobs,
    Setting,
    Solver,
    World,
    setting_of,
)
from bihrl.model.support.arrays import Floats, Ints

_PATIENCE = 100  # sweeps in which an adjoint iteration must make progress


class Pull(NamedTuple):
    """The log-likelihood's slope in the logit of choice c at state s is `chosen[c] − visits[s] π(c|s)`."""

    chosen: Floats  # [choice]
    visits: Floats  # [state]


@inner_loop
def add_pull(
    world: World, log_policy: Floats, setting: Setting, walk: Walk, weight: float, lattice: Lattice, pull: Pull
) -> tuple[float, float, float]:
    """Add one weighted trajectory to `pull`; return its log-likelihood, and its weighted slopes in κ and in ε."""
    log_likelihood, by_perseveration, by_lapse = explain(world, log_policy, setting, walk, False, lattice), 0.0, 0.0
    if log_likelihood == -np.inf:
        return log_likelihood, 0.0, 0.0
    share_out(world, len(walk.rows) - 1, lattice)
    for t in range(len(walk.rows) - 1):
        state, action, successor = step_of(walk, t)
        bend = bend_at(world, log_policy, setting, state, walk.repeated[t])
        pairs, heeded = range(world.pair_start[state], world.pair_start[state + 1]), 0.0
        for choice in range(world.option_start[state], world.option_start[state + 1]):
            k = lattice.column[world.label[choice]]
            if k != ABSENT and lattice.decided[t, k] != 0:
                pull.chosen[choice] += weight * lattice.decided[t, k]
                heeded += weight * lattice.decided[t, k]
                by_lapse -= weight * lattice.decided[t, k] / (1 - setting.lapse)

        top, total = -np.inf, 0.0  # the actions that fit the step share the primitive explanation
        for pair in pairs:
            if fit_of(world, pair, action, successor) > 0:
                top = max(top, log_decision(log_policy, bend, pair, True))
        for pair in pairs:
            fit = fit_of(world, pair, action, successor)
            if fit > 0:
                total += fit * math.exp(log_decision(log_policy, bend, pair, True) - top)
        for pair in pairs:
            fit = fit_of(world, pair, action, successor)
            if fit > 0:
                scale = weight * lattice.decided[t, -1] * fit / total
                intended = scale * math.exp(min(log_intention(log_policy, bend, pair) - top, 700.0))
                by_lapse += scale * math.exp(min(-top, 700.0)) / len(pairs) - intended
                pull.chosen[pair] += (1 - setting.lapse) * intended
                heeded += (1 - setting.lapse) * intended
                by_perseveration += (1 - setting.lapse) * intended if pair == bend.repeated else 0.0

        pull.visits[state] += heeded * math.exp(-bend.log_normaliser)
        if bend.repeated != ABSENT:
            with_bonus = heeded * math.exp(log_intention(log_policy, bend, bend.repeated))
            pull.chosen[bend.repeated] += (
                heeded * math.exp(log_policy[bend.repeated] - bend.log_normaliser) - with_bonus
            )
            by_perseveration -= with_bonus
    return log_likelihood, by_perseveration, by_lapse


@inner_loop
def _pass_on(menu: Menu, slope: Floats, position: int, amount: float, owed: Floats) -> None:
    """Add `amount` Σ_c slope_c M_c(s,·) to `owed` [position]."""
    entry = np.uint64(first_entry(menu, position))
    for _ in range(menu.n_choices[position]):
        owed[menu.exit_position[entry]] += amount * slope[entry] * menu.exit_weight[entry]
        entry += np.uint64(WIDTH)
    for k in range(menu.extra_start[position], menu.extra_start[position + 1]):
        owed[menu.extra_position[k]] += amount * slope[menu.extra_entry[k]] * menu.extra_weight[k]


@subroutine
def _solve_adjoint(menu: Menu, order: Ints, slope: Floats, direct: Floats, solver: Solver) -> Floats:
    """Return λ, or NaN. The system is linear, so any iteration that converges is right.

    Gauss–Seidel sweeps from the starts towards the end are quickest. Where they fail, damped simultaneous updates
    converge, because they did for V.
    """
    size = 0.0
    for position in order:
        size += abs(direct[position])
    amount = np.zeros(len(direct))
    for step in (1.0, *STEPS[1:]):
        adjoint, owed, before = np.zeros(len(direct)), direct.copy(), np.inf
        for sweep in range(solver.max_sweeps):
            if step < 1:
                for position in order:
                    amount[position] = step * owed[position]
            left = 0.0
            for k in range(len(order)):
                position = order[len(order) - 1 - k]
                own = amount[position] if step < 1 else owed[position]
                if own != 0:
                    left += abs(own) / step
                    adjoint[position] += own
                    owed[position] -= own
                    _pass_on(menu, slope, position, own, owed)
            if left <= max(solver.tolerance, 1e-14) * size:
                return adjoint
            if sweep % _PATIENCE == _PATIENCE - 1 and step > STEPS[-1] and solver.backup == BOLTZMANN:
                if not left < before:
                    break
                before = left
    return np.full(len(direct), np.nan)


@subroutine
def pull_back(
    world: World, menu: Menu, sweep: Sweep, order: Ints, setting: Setting, solver: Solver, pull: Pull, row: Floats
) -> None:
    """Add the slopes in θ, ω and β to `row`, and clear `pull`. `order` lists positions as values spread."""
    by_logit, direct, beta, slope = np.zeros(len(menu.choice)), np.zeros(len(menu.state)), setting.beta, sweep.slope
    linearise(menu, beta, solver.backup, sweep)
    for position in order:
        visits = pull.visits[menu.state[position]]
        if visits != 0:
            entry = first_entry(menu, position)
            for _ in range(menu.n_choices[position]):
                by_logit[entry] = (
                    pull.chosen[menu.choice[entry]] - visits * sweep.odds[entry] / sweep.partition[position]
                )
                pull.chosen[menu.choice[entry]] = 0.0
                entry += WIDTH
            pull.visits[menu.state[position]] = 0.0
            _pass_on(menu, by_logit, position, beta, direct)
    adjoint = _solve_adjoint(menu, order, slope, direct, solver)

    for position in order:
        entry, value, passed = first_entry(menu, position), sweep.backed_up[position], adjoint[position]
        for slot in range(menu.n_choices[position]):
            choice, advantage = menu.choice[entry], sweep.q[entry] - value
            by_q, by_log_weight = beta * by_logit[entry] + passed * slope[entry], by_logit[entry]
            row[BETA] += by_logit[entry] * advantage
            if solver.backup != MAX:
                policy = sweep.odds[entry] / sweep.partition[position]
                through_value = passed * policy * (1 / beta if solver.backup == LOGSUMEXP else advantage)
                by_log_weight += through_value
                row[BETA] += through_value * advantage
            for k in range(np.uint64(world.feature_start[choice]), np.uint64(world.feature_start[choice + 1])):
                row[np.uint64(world.feature_index[k])] += by_q * world.feature_value[k]
            if slot >= menu.n_actions[position]:
                row[len(setting.theta) + world.label[choice]] += by_log_weight / setting.omega[world.label[choice]]
            entry += WIDTH


@kernel
def gradient(world: World, jobs: Jobs, steps: Steps, settings: Floats, solver: Solver, weights: Floats) -> Floats:
    """Return the slope of Σ weights · log-likelihood in `settings`; NaN if planning did not converge.

    An option whose weight is 0 is not planned with, and gets the slope 0.
    """
    slopes, solution = np.zeros(settings.shape), empty_solution(world)
    pull, pooled = Pull(np.zeros(len(world.label)), np.zeros(len(world.block))), np.zeros(len(weights))
    for trajectory, twin in enumerate(steps.twin):
        if twin != ABSENT:
            pooled[twin] += weights[trajectory]
    for job, group in enumerate(jobs.group):
        setting, row = setting_of(world, settings, group), slopes[group % len(slopes)]
        ending, menu, sweep = solve_menu(world, jobs, job, setting, solver, solution)
        if not ending.converged:
            return np.full(settings.shape, np.nan)
        lattice = empty_lattice(world, setting.omega, most_steps(steps, members_of(jobs, job)))
        for trajectory in members_of(jobs, job):
            if pooled[trajectory] != 0:
                walk = walk_of(jobs, steps, trajectory)
                found = add_pull(world, solution.log_policy, setting, walk, pooled[trajectory], lattice, pull)
                row[PERSEVERATION] += found[1]
                row[LAPSE] += found[2]
        order = region_of(jobs, job).copy()
        for k in range(len(order)):
            order[k] = solution.position[order[k]]
        pull_back(world, menu, sweep, order, setting, solver, pull, row)
    return slopes
