"""The planner's adjoint, by implicit differentiation of V = B(V, x) at the fixed point.

Given the cotangent b of V, the adjoint λ solves λ = b + Jᵀ λ, where J = ∂B/∂V. The gradient in any parameter x is then
λᵀ ∂B/∂x, so one solve serves them all.
"""

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.simd.lanes import WIDTH
from bihrl.model.kernels.tables import BETA, BOLTZMANN, LOGSUMEXP, MAX, Cotangents, Jobs, Solution, Solver, Tables
from bihrl.model.solvers.choices import Job, add_discount_gradient, add_reward_gradient, job_at, omega_column, option_of
from bihrl.model.solvers.damping import STEPS, TIE
from bihrl.model.solvers.state_lanes.backup import Sweep, back_up, linearise, room_for_sweep, sweep_in
from bihrl.model.solvers.state_lanes.choice_table import (
    ChoiceTable,
    Workspace,
    choice_table_of,
    first_entry,
    price_choices,
)
from bihrl.model.solvers.state_lanes.newton import rows_of, solve_adjoint_directly
from bihrl.model.support.arrays import Bools, Floats, Ints

_PATIENCE = 100  # sweeps in which an iteration must make progress


@kernel
def adjoint_in_state_lanes(
    tables: Packed[Tables],
    jobs: Jobs,
    chosen: Ints,
    keys: Ints,
    regions: Ints,
    order: Ints,
    workspace: Workspace,
    solver: Solver,
    solution: Solution,
    cotangents: Cotangents,
) -> Bools:
    """Carry the chosen jobs' `cotangents.values` on to their other cotangents, and mark those that converged.

    With an `order` of elimination, λ is solved for directly.
    """
    is_done = np.zeros(len(chosen), np.bool_)
    for at, number in enumerate(chosen):
        job = job_at(tables.content, jobs, number)
        table = choice_table_of(tables, jobs, number, keys[at], regions[at], workspace)
        price_choices(job, table)
        sweep = sweep_in(room_for_sweep(table), table)
        direct = np.zeros(len(table.state))
        for position in table.order:
            sweep.values[position] = solution.values[number, table.state[position]]
            direct[position] = cotangents.values[number, table.state[position]]
        back_up(table, job.beta, solver.backup, sweep)
        linearise(table, job.beta, solver.backup, TIE, sweep)
        adjoint = np.zeros(len(direct))
        if len(order):
            is_done[at] = solve_adjoint_directly(table, sweep.gradient, direct, rows_of(job, table, order), adjoint)
        else:
            is_done[at] = _solve_adjoint(table, sweep.gradient, direct, solver, adjoint)
        if is_done[at]:
            by_setting, by_arrival = cotangents.settings[number], cotangents.arrival[number]
            _add_gradients(job, table, sweep, solver.backup, solution.values[number], adjoint, by_setting, by_arrival)
    return is_done


@subroutine
def _solve_adjoint(table: ChoiceTable, gradient: Floats, direct: Floats, solver: Solver, adjoint: Floats) -> bool:
    """Write λ, by moving the residual b + Jᵀ λ − λ into it. The system is linear, so any way that converges is right.

    Gauss–Seidel sweeps from the starts towards the end are quickest. Where they fail, damped simultaneous updates
    converge, because they did for V.
    """
    order = table.order
    size = 0.0
    for position in order:
        size += abs(direct[position])
    planned = np.zeros(len(direct))
    for step in (1.0, *STEPS[1:]):
        adjoint.fill(0)
        residual = direct.copy()
        before = np.inf
        for sweep in range(solver.max_sweeps):
            if step < 1:
                for position in order:
                    planned[position] = step * residual[position]
            left = 0.0
            for k in range(len(order)):
                position = order[len(order) - 1 - k]
                moved = planned[position] if step < 1 else residual[position]
                if moved != 0:
                    left += abs(moved) / step
                    adjoint[position] += moved
                    residual[position] -= moved
                    _pass_on(table, gradient, position, moved, residual)
            if left <= max(solver.tolerance, 1e-14) * size:
                return True
            if sweep % _PATIENCE == _PATIENCE - 1 and step > STEPS[-1] and solver.backup == BOLTZMANN:
                if not left < before:
                    break
                before = left
    return False


@inner_loop
def _pass_on(table: ChoiceTable, gradient: Floats, position: int, amount: float, residual: Floats) -> None:
    """Add `amount` times one row of J, Σ_c ∂B/∂Q(s,c) M_c(s,·), to `residual`."""
    entry = np.uint64(first_entry(table, position))
    for _ in range(table.n_choices[position]):
        residual[table.exit_position[entry]] += amount * gradient[entry] * table.exit_weight[entry]
        entry += np.uint64(WIDTH)
    for k in range(table.extra_start[position], table.extra_start[position + 1]):
        residual[table.extra_position[k]] += amount * gradient[table.extra_entry[k]] * table.extra_weight[k]


@inner_loop
def _add_gradients(
    job: Job,
    table: ChoiceTable,
    sweep: Sweep,
    backup: int,
    values: Floats,
    adjoint: Floats,
    by_setting: Floats,
    by_arrival: Floats,
) -> None:
    """Add λᵀ ∂B/∂x.

    ∂B/∂log ω_c is π (Q − B) under "boltzmann", π / β under "logsumexp" and 0 under "max". In each case
    ∂B/∂β = Σ_c (Q − B) ∂B/∂log ω_c.
    """
    by_beta = 0.0
    for position in table.order:
        entry = np.uint64(first_entry(table, position))
        by_odds = adjoint[position] / sweep.partition[position]
        for slot in range(table.n_choices[position]):
            choice = table.choice[entry]
            by_q = adjoint[position] * sweep.gradient[entry]
            add_reward_gradient(job, choice, by_q, by_setting, by_arrival)
            add_discount_gradient(job, values, choice, by_q, by_setting)
            if backup != MAX:
                advantage = sweep.q[entry] - sweep.backed_up[position]
                by_log_weight = by_odds * sweep.odds[entry] * (1 / job.beta if backup == LOGSUMEXP else advantage)
                by_beta += by_log_weight * advantage
                if slot >= table.n_actions[position]:
                    option = option_of(job, choice)
                    by_setting[omega_column(job, option)] += by_log_weight / job.omega[option]
            entry += np.uint64(WIDTH)
    by_setting[BETA] += by_beta
