"""The adjoint λ = b + Jᵀ λ of `state_lanes/adjoint.py`, for the plans of `linear.py`.

There J(s,s') = W(s,s') z(s') / z(s), so μ = λ / z solves μ = b / z + Wᵀ μ, with μ pinned to 0 at the goal. That takes
the transpose of the same factors. A choice's share of λ(s) is then its *flow*, μ(s) W_c z(s').
"""

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.elementary import exp
from bihrl.model.kernels.simd.lanes import WIDTH, add_to_row, filled, if_below, row, set_row
from bihrl.model.kernels.tables import BETA, Cotangents, Jobs, Solution, Tables
from bihrl.model.solvers.choices import Job, features_of, job_at, omega_column, option_of, plain_reward
from bihrl.model.solvers.linear.solve import Goals, System, goals_of, pin, solve_pinned
from bihrl.model.solvers.lu import transposed_factors
from bihrl.model.support.arrays import Floats, Ints


@kernel
def adjoint_linear(
    tables: Packed[Tables], packed: Packed[System], jobs: Jobs, chosen: Ints, solution: Solution, cotangents: Cotangents
) -> None:
    """Carry the chosen jobs' `cotangents.values` on to their settings, which are the system's."""
    system = packed.content
    any_job = job_at(tables.content, jobs, chosen[0])
    factors = transposed_factors(system.factors)
    n, width, like = len(system.state), np.int64(WIDTH), any_job.setting
    values = aligned_table(n, width, like)
    z = aligned_table(n, width, like)
    scaled = aligned_table(n, width, like)  # b, then b / z, then μ
    space = aligned_table(n, width, like)
    is_planned = aligned_table(n, width, like)
    gradients = aligned_table(len(like), width, like)
    for first in range(0, len(chosen), WIDTH):
        numbers = chosen[first : first + WIDTH]
        goals = goals_of(tables.content, jobs, numbers, system, is_planned)
        for k, number in enumerate(numbers):
            _read_job(system, solution.values[number], cotangents.values[number], k, values, scaled)
        _scale(any_job.beta, is_planned, values, z, scaled)
        pin(system, goals, is_planned, z)
        solve_pinned(factors, Goals(goals.rows, aligned_table(np.int64(1), width, like)), np.bool_(True), scaled, space)
        gradients.fill(0)
        _add_flows(any_job, system, is_planned, values, z, scaled, gradients)
        for k, number in enumerate(numbers):
            for column in range(len(like)):
                cotangents.settings[number, column] += gradients[column, k]


@inner_loop
def _read_job(system: System, by_state: Floats, direct: Floats, k: int, values: Floats, scaled: Floats) -> None:
    for state, at in enumerate(system.row_of):
        if at != ABSENT:
            values[np.uint64(at), k] = by_state[state]
            scaled[np.uint64(at), k] = direct[state]


@inner_loop
def _scale(beta: float, is_planned: Floats, values: Floats, z: Floats, scaled: Floats) -> None:
    for at in range(len(z)):
        set_row(z, at, exp(beta * row(values, at)))
        set_row(scaled, at, if_below(0, row(is_planned, at), row(scaled, at) / row(z, at), 0))


@inner_loop
def _add_flows(
    job: Job, system: System, is_planned: Floats, values: Floats, z: Floats, mu: Floats, gradients: Floats
) -> None:
    """Add Σ_c flow · ∂/∂x of (R_c + log ω_c / β), and for β, Σ_c flow · (Q − V) / β."""
    weights = system.weights
    by_beta = filled(z, 0)
    for at in range(len(z)):
        source = if_below(0, row(is_planned, at), row(mu, at), 0)
        for entry in range(np.uint64(weights.start[at]), np.uint64(weights.start[at + 1])):
            choice, head = system.choice[entry], weights.column[entry]
            flow = source * (weights.value[entry] * row(z, head))
            by_beta += flow * (plain_reward(job, choice) + row(values, head) - row(values, at))
            for feature in features_of(job, choice):
                add_to_row(gradients, job.choices.feature_index[feature], job.choices.feature_value[feature] * flow)
            if choice >= job.pair_start[-1]:
                option = option_of(job, choice)
                add_to_row(gradients, omega_column(job, option), flow * (1 / (job.beta * job.omega[option])))
    add_to_row(gradients, len(job.setting) + BETA, by_beta * (1 / job.beta))
