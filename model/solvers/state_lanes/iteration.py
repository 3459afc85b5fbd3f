"""V ← V + η (B(V) − V), and the short cuts that end at the same fixed point."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, shared_loop
from bihrl.model.kernels.simd.lanes import WIDTH, filled, lane, larger, load, magnitude, store
from bihrl.model.kernels.tables import BOLTZMANN, MAX, Solver
from bihrl.model.solvers.damping import ROUNDING, next_step
from bihrl.model.solvers.state_lanes.backup import Sweep, back_up, extrapolate, linearise
from bihrl.model.solvers.state_lanes.choice_table import ChoiceTable

_TRUST = 2.0  # the tangent typically errs by β ΔV² / 8, and serves until β ΔV² is this many residuals
_LEAP_EVERY = 12  # sweeps; a multiple of the lengths of short cycles, round which the drift travels


class Convergence(NamedTuple):
    """How a solve ended."""

    converged: bool
    residual: float  # max |B(V) − V|
    sweeps: int
    has_no_values: bool


@inner_loop
def iterate(
    table: ChoiceTable,
    beta: float,
    discount: float,
    solver: Solver,
    tolerance: float,
    stage: int,
    sweep: Sweep,
) -> Convergence:
    """Move `sweep.values` to the fixed point. With a long step, give up once they may have left the path.

    In the first stage, the tangent at the last true backup stands in for B while it can be trusted. That is a step or
    two along the path, and Newton's method at its end. Only a true backup can end a solve.
    """
    is_plain = solver.backup == MAX or stage > 0
    may_leap = solver.backup != BOLTZMANN and discount < 1
    residual = residual_at_leap = np.inf
    step = travelled = 0.0  # ΔV since the last true backup
    for count in range(1, solver.max_sweeps + 1):
        if travelled == 0:
            back_up(table, beta, solver.backup, sweep)
        else:
            extrapolate(table, step, sweep)
        residual, size, energy, agreement = _measure_drift(sweep)
        if math.isnan(energy) or math.isinf(residual):
            return Convergence(False, np.nan, count, False)
        if residual <= max(tolerance, ROUNDING * size):
            if travelled == 0:
                return Convergence(True, residual, count, False)
            travelled = 0.0
            continue
        # The other backups are contractions.
        step = next_step(sweep.course, stage, energy, agreement) if solver.backup == BOLTZMANN else 1.0
        if step == 0:
            return Convergence(False, residual, count, False)
        # A leap needs progress since the last, so leaps that mislead cannot go on for ever.
        if may_leap and count % _LEAP_EVERY == 0 and residual < residual_at_leap / 2 and _leap(discount, sweep):
            residual_at_leap = residual
            travelled = 0.0
            continue
        further = travelled + step * residual
        is_trusted = not is_plain and abs(beta) * further**2 < _TRUST * residual
        if is_trusted and travelled == 0:
            linearise(table, beta, solver.backup, 0.0, sweep)
        travelled = further if is_trusted else 0.0
        for at in range(0, len(sweep.values), WIDTH):
            store(sweep.values, at, load(sweep.values, at) + step * load(sweep.drift, at))
    return Convergence(False, residual, solver.max_sweeps, False)


@shared_loop
def measure_backup(table: ChoiceTable, beta: float, backup: int, sweep: Sweep) -> tuple[float, float]:
    """Back up the values, and return max |drift|, or NaN if that is not finite, and max |V|."""
    back_up(table, beta, backup, sweep)
    residual, size, energy, _ = _measure_drift(sweep)
    return residual if math.isfinite(energy) else np.nan, size


@inner_loop
def _leap(discount: float, sweep: Sweep) -> bool:
    """Add up the rest of the geometric series, if the drift has only been discounted since the last call.

    That is so where the agent never finishes, which is where sweeps are slowest.
    """
    shrinkage = discount**_LEAP_EVERY
    misfit = energy = 0.0
    for at, drift in enumerate(sweep.drift):
        misfit += ((drift - shrinkage * sweep.earlier_drift[at]) / (1 - shrinkage)) ** 2  # the drift after a leap
        energy += drift**2
    is_worth_it = misfit < energy / 16
    for at, value in enumerate(sweep.values):
        if is_worth_it:
            sweep.values[at] += (value - sweep.earlier_values[at]) * shrinkage / (1 - shrinkage)
        sweep.earlier_values[at], sweep.earlier_drift[at] = value, sweep.drift[at]
    return is_worth_it


@inner_loop
def _measure_drift(sweep: Sweep) -> tuple[float, float, float, float]:
    """Update `drift`; return max |drift|, max |V|, and the drift's products with itself and with the last."""
    residuals = sizes = energies = agreements = filled(sweep.values, 0)
    for at in range(WIDTH, len(sweep.values), WIDTH):
        gap = load(sweep.backed_up, at) - load(sweep.values, at)
        residuals = larger(magnitude(gap), residuals)
        sizes = larger(magnitude(load(sweep.values, at)), sizes)
        energies += gap * gap
        agreements += gap * load(sweep.drift, at)
        store(sweep.drift, at, gap)
    residual = size = energy = agreement = 0.0
    for k in range(WIDTH):
        residual = max(residual, lane(residuals, k))
        size = max(size, lane(sizes, k))
        energy += lane(energies, k)
        agreement += lane(agreements, k)
    return residual, size, energy, agreement
