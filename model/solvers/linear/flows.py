"""Flows under recursive logit, from the transpose of the planner's own factors (Fosgerau et al. 2013).

With (I − Wᵀ) y = demand / z, and y pinned to 0 at the goal, a choice c from s to s' is made y(s) W_c z(s') times.
"""

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.elementary import exp
from bihrl.model.kernels.simd.lanes import WIDTH, add_to_row, if_below, row, set_row
from bihrl.model.kernels.tables import BETA, Jobs, Tables
from bihrl.model.solvers.departures import Departures
from bihrl.model.solvers.linear.solve import Goals, System, goals_of, pin, solve_pinned
from bihrl.model.solvers.lu import transposed_factors
from bihrl.model.support.arrays import Floats, Ints


@kernel
def add_linear_flows(
    tables: Packed[Tables],
    packed: Packed[System],
    jobs: Jobs,
    chosen: Ints,
    values: Floats,
    departures: Departures,
    flows: Floats,
) -> None:
    """Add the `flows` [choice] of the chosen jobs, which have the system's setting and these `values` [job, state]."""
    system = packed.content
    factors = transposed_factors(system.factors)
    n, width, like = len(system.state), np.int64(WIDTH), values[0]
    z, y = aligned_table(n, width, like), aligned_table(n, width, like)
    space, is_planned = aligned_table(n, width, like), aligned_table(n, width, like)
    products = aligned_table(system.weights.start[n], width, like)  # Σ y(s) z(s') for each entry of W
    for first in range(0, len(chosen), WIDTH):
        numbers = chosen[first : first + WIDTH]
        goals = goals_of(tables.content, jobs, numbers, system, is_planned)
        _exponentiate(system, jobs.settings[chosen[0], BETA], values, numbers, z)
        pin(system, goals, is_planned, z)
        y.fill(0)
        for k, number in enumerate(numbers):
            for trip in range(departures.start[number], departures.start[number + 1]):
                at = system.row_of[departures.state[trip]]
                if at != ABSENT and is_planned[at, k]:
                    y[at, k] += departures.demand[trip] / z[at, k]
        solve_pinned(factors, Goals(goals.rows, aligned_table(np.int64(1), width, like)), np.bool_(True), y, space)
        _add_products(system, is_planned, y, z, products)
    for entry in range(len(products)):
        flows[system.choice[entry]] += system.weights.value[entry] * products[entry].sum()


@inner_loop
def _exponentiate(system: System, beta: float, values: Floats, numbers: Ints, z: Floats) -> None:
    for k, number in enumerate(numbers):
        for state, at in enumerate(system.row_of):
            if at != ABSENT:
                z[np.uint64(at), k] = values[number, state]
    for at in range(len(z)):
        set_row(z, at, exp(beta * row(z, at)))


@inner_loop
def _add_products(system: System, is_planned: Floats, y: Floats, z: Floats, products: Floats) -> None:
    weights = system.weights
    for at in range(len(z)):
        source = if_below(0, row(is_planned, at) * row(y, at), row(y, at), 0)  # rounding can leave y just under 0
        for entry in range(np.uint64(weights.start[at]), np.uint64(weights.start[at + 1])):
            add_to_row(products, entry, source * row(z, weights.column[entry]))
