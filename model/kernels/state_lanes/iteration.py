"""V ← V + η (B(V) − V), and the short cuts that end at the same fixed point."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop
from bihrl.model.kernels.simd.lanes import WIDTH, filled, lane, larger, load, magnitude, store
from bihrl.model.kernels.state_lanes.backup import Sweep, back_up, extrapolate, linearise
from bihrl.model.kernels.state_lanes.choice_table import Menu
from bihrl.model.kernels.tables import BOLTZMANN, MAX, Solver
from bihrl.model.support.arrays import Floats

# The steps η to try in turn, each from V*. A long one follows the small-step path while the drift keeps dying down.
# It swells where the step overshoots, or where the path passes between two fixed points; a shorter step then takes
# over. The last is the definition, and runs unguarded.
STEPS = (0.7, 0.25, 0.05)
_SWELLING = 1.2
_FADING = 0.3  # how fast the drift's envelope may fall, per unit of η: a spiral's dips are no sign of settling
_HEADROOM = 1.5  # the first drift is largest beside the rewards, and grows as it spreads
_CALM = 0.02  # below this share of the first drift, the path is all but straight
_STEADY = 0.97  # the cosine between successive drifts; a path that turns more is a spiral, which a full step widens
_TRUST = 2.0  # the tangent typically errs by β ΔV² / 8, and serves until β ΔV² is this many residuals
_LEAP_EVERY = 12  # sweeps; a multiple of the lengths of short cycles, round which the drift travels
ROUNDING = 2.0**-46  # relative to max |V|: no residual can be trusted below this

# What `next_step` remembers of the drift: its first size, its envelope, the envelope's least, and its last size.
COURSE_LENGTH = 4
_FIRST, _ENVELOPE, _LEAST, _LAST = range(COURSE_LENGTH)


class Convergence(NamedTuple):
    """How a solve ended."""

    converged: bool
    residual: float  # max |B(V) − V|
    sweeps: int


@inner_loop
def iterate(
    menu: Menu, beta: float, discount: float, solver: Solver, tolerance: float, stage: int, course: Floats, sweep: Sweep
) -> Convergence:
    """Move `sweep.values` to the fixed point. With a long step, give up once they may have left the path.

    In the first stage, the tangent at the last true backup stands in for B while it can be trusted. That is a step or
    two along the path, and Newton's method at its end. Only a true backup can end a solve.
    """
    is_plain, may_leap = solver.backup == MAX or stage > 0, solver.backup != BOLTZMANN and discount < 1
    residual = residual_at_leap = np.inf
    step = travelled = 0.0  # ΔV since the last true backup
    for count in range(1, solver.max_sweeps + 1):
        if travelled == 0:
            back_up(menu, beta, solver.backup, sweep)
        else:
            extrapolate(menu, step, sweep)
        residual, size, energy, agreement = _measure_drift(sweep)
        if math.isnan(energy) or math.isinf(residual):
            return Convergence(False, np.nan, count)
        if residual <= max(tolerance, ROUNDING * size):
            if travelled == 0:
                return Convergence(True, residual, count)
            travelled = 0.0
            continue
        # The other backups are contractions.
        step = next_step(course, stage, energy, agreement) if solver.backup == BOLTZMANN else 1.0
        if step == 0:
            return Convergence(False, residual, count)
        # A leap needs progress since the last, so leaps that mislead cannot go on for ever.
        if may_leap and count % _LEAP_EVERY == 0 and residual < residual_at_leap / 2 and _leap(discount, sweep):
            residual_at_leap, travelled = residual, 0.0
            continue
        further = travelled + step * residual
        is_trusted = not is_plain and abs(beta) * further**2 < _TRUST * residual
        if is_trusted and travelled == 0:
            linearise(menu, beta, solver.backup, sweep)
        travelled = further if is_trusted else 0.0
        for at in range(0, len(sweep.values), WIDTH):
            store(sweep.values, at, load(sweep.values, at) + step * load(sweep.drift, at))
    return Convergence(False, residual, solver.max_sweeps)


@inner_loop
def _leap(discount: float, sweep: Sweep) -> bool:
    """Add up the rest of the geometric series, if the drift has only been discounted since the last call.

    That is so where the agent never finishes, which is where sweeps are slowest.
    """
    shrinkage, misfit, energy = discount**_LEAP_EVERY, 0.0, 0.0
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
def next_step(course: Floats, stage: int, energy: float, agreement: float) -> float:
    """Return the next η of a Boltzmann solve, or 0 if it may have left the path.

    `energy` and `agreement` are the drift's products with itself and with the last. `course` starts as zeros.
    """
    size, step = math.sqrt(energy), STEPS[stage]
    if course[_FIRST] == 0:
        course[_FIRST] = course[_ENVELOPE] = course[_LEAST] = _HEADROOM * size
    if stage == len(STEPS) - 1:
        return step
    if size > _SWELLING * course[_LEAST] or (agreement < -0.5 * energy and size > 0.99 * course[_LEAST]):
        return 0.0
    course[_ENVELOPE] = max(size, (1 - _FADING * step) * course[_ENVELOPE])
    course[_LEAST] = min(course[_ENVELOPE], course[_LEAST])
    is_steady = agreement > max(energy, _STEADY * size * course[_LAST])
    course[_LAST] = size
    return 1.0 if stage == 0 and size < _CALM * course[_FIRST] and is_steady else step


@inner_loop
def _measure_drift(sweep: Sweep) -> tuple[float, float, float, float]:
    """Update `drift`; return max |drift|, max |V|, and the drift's products with itself and with the last."""
    residuals = sizes = energies = agreements = filled(sweep.values, 0)
    for at in range(WIDTH, len(sweep.values), WIDTH):
        gap = load(sweep.backed_up, at) - load(sweep.values, at)
        residuals, sizes = larger(magnitude(gap), residuals), larger(magnitude(load(sweep.values, at)), sizes)
        energies, agreements = energies + gap * gap, agreements + gap * load(sweep.drift, at)
        store(sweep.drift, at, gap)
    residual = size = energy = agreement = 0.0
    for k in range(WIDTH):
        residual, size = max(residual, lane(residuals, k)), max(size, lane(sizes, k))
        energy, agreement = energy + lane(energies, k), agreement + lane(agreements, k)
    return residual, size, energy, agreement
