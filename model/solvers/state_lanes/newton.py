"""Newton's method on V = B(V), for solves that sweeps would take 1/(1 − γ) steps over.

Each step solves (I/h + I − J) δ = B(V) − V, where J = ∂B/∂V. Under "max" and "logsumexp", h is infinite, and this is
policy iteration (Puterman & Brumelle 1979), which converges from anywhere. Under "boltzmann" it is an implicit step of
length h along the path that defines the fixed point, and h grows for as long as the tangent predicts the next drift.
"""

import math

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_table
from bihrl.model.kernels.simd.lanes import WIDTH
from bihrl.model.kernels.tables import BOLTZMANN, Flag
from bihrl.model.solvers.choices import Job
from bihrl.model.solvers.damping import ROUNDING
from bihrl.model.solvers.lu import (
    COMPLETE,
    SMALL_PIVOT,
    TOO_DENSE,
    Factors,
    empty_matrix,
    factorise,
    substitute_back,
    substitute_forward,
    transposed_factors,
)
from bihrl.model.solvers.state_lanes.backup import Sweep, linearise
from bihrl.model.solvers.state_lanes.choice_table import ChoiceTable, first_entry
from bihrl.model.solvers.state_lanes.iteration import Convergence, measure_backup
from bihrl.model.support.arrays import Floats, Ints

_MOST_STEPS = 200
_WORK_PER_ENTRY = 20_000  # products in one factorisation; beyond that, sweeps are the better hope
_ENDLESS = 1e-9  # a pivot is the chance of never coming back to a state; below this, the policy never finishes
_FIRST_LENGTH = 16.0
_GROWTH = 4.0
_MISFIT = 0.1  # of the drift, by which the tangent's prediction may be out


@subroutine
def rows_of(job: Job, table: ChoiceTable, order: Ints) -> Ints:
    """Give each position its row in the linear systems, or ABSENT. `order` lists the states as they are eliminated."""
    position_of = np.zeros(len(job.block), np.int64)
    for position in table.order:
        position_of[table.state[position]] = position
    row_of = np.empty(len(table.state), np.int64)
    row_of.fill(ABSENT)
    n_rows = 0
    for state in order:
        if position_of[state] > 0:
            row_of[position_of[state]] = n_rows
            n_rows += 1
    return row_of


@subroutine
def _factorise_tangent(
    table: ChoiceTable, gradient: Floats, row_of: Ints, length: float, least_pivot: float
) -> Factors:
    """Factorise I/h + I − J."""
    positions = np.empty(len(table.order), np.int64)
    for position in table.order:
        positions[row_of[position]] = position
    tangent = empty_matrix(len(positions), len(gradient) + len(table.extra_entry))
    count = 0
    for number, position in enumerate(positions):
        first = first_entry(table, int(position))
        for entry in range(first, first + WIDTH * table.n_choices[position], WIDTH):
            if table.exit_position[entry] > 0:
                tangent.column[count] = row_of[table.exit_position[entry]]
                tangent.value[count] = gradient[entry] * table.exit_weight[entry]
                count += 1
        for k in range(table.extra_start[position], table.extra_start[position + 1]):
            if table.extra_position[k] > 0:
                tangent.column[count] = row_of[table.extra_position[k]]
                tangent.value[count] = gradient[table.extra_entry[k]] * table.extra_weight[k]
                count += 1
        tangent.start[number + 1] = count
    return factorise(tangent, 1 + 1 / length, least_pivot, _WORK_PER_ENTRY * len(tangent.value))


@subroutine
def _solve(table: ChoiceTable, factors: Factors, row_of: Ints, right: Floats, is_whole: Flag, x: Floats) -> float:
    """Write the solution [position] into `x` if `is_whole`. Return the eliminated right side's last row."""
    space = aligned_table(len(table.order), np.int64(WIDTH), right)
    everywhere = np.ones(len(table.order), np.bool_)
    for position in table.order:
        space[row_of[position], 0] = right[position]
    substitute_forward(factors, space, everywhere)
    eliminated = space[factors.last, 0]
    if is_whole:
        substitute_back(factors, space, everywhere)
        for position in table.order:
            x[position] = space[row_of[position], 0]
    return eliminated


@subroutine
def newton(job: Job, table: ChoiceTable, backup: int, tolerance: float, row_of: Ints, sweep: Sweep) -> Convergence:
    """Move `sweep.values` to the fixed point, or show that there is none."""
    least_pivot = _ENDLESS if job.discount == 1 and backup != BOLTZMANN else -np.inf
    length = _FIRST_LENGTH if backup == BOLTZMANN else np.inf
    way_out = _FIRST_LENGTH
    move = np.zeros(len(table.state))
    residual, size = measure_backup(table, job.beta, backup, sweep)
    for count in range(1, _MOST_STEPS + 1):
        if not math.isfinite(residual):
            break
        if residual <= max(tolerance, ROUNDING * size):
            return Convergence(True, residual, count, False)
        linearise(table, job.beta, backup, 0.0, sweep)
        factors = _factorise_tangent(table, sweep.gradient, row_of, length, least_pivot)
        if factors.ending == TOO_DENSE:
            break
        gain = _solve(table, factors, row_of, sweep.drift, factors.ending == COMPLETE, move)
        if backup == BOLTZMANN and not (factors.ending == COMPLETE and _is_determinant_positive(factors.pivot)):
            length /= _GROWTH  # so long a step would turn back against a path that is speeding up
            continue
        if factors.ending == SMALL_PIVOT:
            # The policy never leaves some states, and `gain` is what it earns on each return to one of them.
            if gain > max(tolerance, 16 * ROUNDING * size):
                return Convergence(False, np.inf, count, True)
            length = way_out = way_out * _GROWTH  # a finite step lowers those values, until leaving is better
            continue

        _add(sweep.values, 1.0, move)
        before = residual
        residual, size = measure_backup(table, job.beta, backup, sweep)
        if backup != BOLTZMANN:
            length = np.inf
        elif _misfit(sweep.drift, move, length) <= max(_MISFIT * before, tolerance, ROUNDING * size):
            length *= _GROWTH
        else:
            _add(sweep.values, -1.0, move)
            residual, size = measure_backup(table, job.beta, backup, sweep)
            length /= _GROWTH
    return Convergence(False, residual, _MOST_STEPS, False)


@inner_loop
def _is_determinant_positive(pivots: Floats) -> bool:
    sign = 1.0
    for pivot in pivots:
        sign *= np.sign(pivot)
    return sign > 0


@inner_loop
def _add(values: Floats, share: float, move: Floats) -> None:
    for position, change in enumerate(move):
        values[position] += share * change


@inner_loop
def _misfit(drift: Floats, move: Floats, length: float) -> float:
    """Return how far the drift after an implicit step is from δ / h, which the tangent predicts."""
    misfit = 0.0
    for position, change in enumerate(move):
        misfit = max(misfit, abs(drift[position] - change / length))
    return misfit


@subroutine
def solve_adjoint_directly(table: ChoiceTable, gradient: Floats, direct: Floats, row_of: Ints, adjoint: Floats) -> bool:
    """Write λ = (I − Jᵀ)⁻¹ b, and say whether the factors allowed it."""
    factors = _factorise_tangent(table, gradient, row_of, np.inf, -np.inf)
    if factors.ending == COMPLETE:
        _solve(table, transposed_factors(factors), row_of, direct, np.bool_(True), adjoint)
    return factors.ending == COMPLETE
