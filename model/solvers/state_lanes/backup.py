"""One backup B(V) of all states at once, and its tangent.

With Q(s,c) = R_c(s) + Σ M_c(s,s') V(s') and π(c|s) ∝ ω_c exp β Q(s,c), B(V)(s) is

    Σ_c π(c|s) Q(s,c)                "boltzmann" (Cundy & Filan 2018)
    max_c Q(s,c)                     "max"
    (1/β) log Σ_c ω_c exp β Q(s,c)   "logsumexp"
"""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, views
from bihrl.model.kernels.simd.aligned import aligned_zeros
from bihrl.model.kernels.simd.elementary import exp, log
from bihrl.model.kernels.simd.lanes import WIDTH, filled, gather, if_below, larger, load, magnitude, store
from bihrl.model.kernels.tables import BOLTZMANN, MAX
from bihrl.model.solvers.damping import COURSE_LENGTH
from bihrl.model.solvers.state_lanes.choice_table import ChoiceTable
from bihrl.model.support.arrays import Floats


class Sweep(NamedTuple):
    """Values, and what one backup of them leaves behind."""

    values: Floats  # [position], V
    q: Floats  # [entry]
    odds: Floats  # [entry], exp(β Q + log ω − top)
    gradient: Floats  # [entry], ∂B(s)/∂Q(s,c), once linearised
    top: Floats  # [position], max_c (β Q + log ω)
    partition: Floats  # [position], the sum of the odds
    backed_up: Floats  # [position], B(V)
    drift: Floats  # [position], B(V) − V
    earlier_values: Floats  # [position], some sweeps ago
    earlier_drift: Floats  # [position]
    optimal: Floats  # [position], V*
    course: Floats  # as in `next_step`


@views
def room_for_sweep(table: ChoiceTable) -> Floats:
    """Allocate what `sweep_in` takes."""
    return aligned_zeros(3 * len(table.reward) + 8 * len(table.state) + COURSE_LENGTH, table.reward)


@views
def sweep_in(room: Floats, table: ChoiceTable) -> Sweep:
    """Share out the space for backups of these choices."""
    n_entries, n_positions = len(table.reward), len(table.state)
    by_entry = room[: 3 * n_entries].reshape(3, n_entries)
    by_position = room[3 * n_entries : -COURSE_LENGTH].reshape(8, n_positions)
    return Sweep(
        values=by_position[0],
        q=by_entry[0],
        odds=by_entry[1],
        gradient=by_entry[2],
        top=by_position[1],
        partition=by_position[2],
        backed_up=by_position[3],
        drift=by_position[4],
        earlier_values=by_position[5],
        earlier_drift=by_position[6],
        optimal=by_position[7],
        course=room[-COURSE_LENGTH:],
    )


@inner_loop
def _entries_of(table: ChoiceTable, number: int) -> range:
    """Return the first entry of each vector in a slice."""
    return range(table.slice_start[number], table.slice_start[number + 1], WIDTH)


@inner_loop
def back_up(table: ChoiceTable, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `q` and `backed_up` from `values`, and `weigh` the choices unless the backup is "max"."""
    values, q = sweep.values, sweep.q
    for entry in range(0, len(q), WIDTH):
        ahead = load(table.exit_weight, entry) * gather(values, table.exit_position, entry)
        store(q, entry, load(table.reward, entry) + ahead)
    for k in range(len(table.extra_entry)):
        q[table.extra_entry[k]] += table.extra_weight[k] * values[table.extra_position[k]]
    if backup != MAX:
        weigh(table, beta, backup, sweep)
        return
    for number in range(1, len(table.slice_start) - 1):
        value = filled(q, -np.inf)
        for entry in _entries_of(table, number):
            value = larger(if_below(-np.inf, load(table.log_weight, entry), load(q, entry), -np.inf), value)
        store(sweep.backed_up, number * WIDTH, value)


@inner_loop
def weigh(table: ChoiceTable, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `top`, `odds` and `partition` from `q`, and also `backed_up` unless the backup is "max"."""
    q, log_weight, odds = sweep.q, table.log_weight, sweep.odds
    for number in range(1, len(table.slice_start) - 1):
        entries = _entries_of(table, number)
        top = filled(q, -np.inf)
        for entry in entries:
            top = larger(beta * load(q, entry) + load(log_weight, entry), top)
        store(sweep.top, number * WIDTH, top)
        for entry in entries:
            store(odds, entry, beta * load(q, entry) + load(log_weight, entry) - top)
    for entry in range(0, len(odds), WIDTH):  # in a loop of their own, more of these overlap
        store(odds, entry, exp(load(odds, entry)))
    for number in range(1, len(table.slice_start) - 1):
        top = load(sweep.top, number * WIDTH)
        partition = value = filled(q, 0)
        for entry in _entries_of(table, number):
            partition += load(odds, entry)
            value += load(odds, entry) * load(q, entry)
        store(sweep.partition, number * WIDTH, partition)
        if backup == BOLTZMANN:
            store(sweep.backed_up, number * WIDTH, value / partition)
        elif backup != MAX:
            store(sweep.backed_up, number * WIDTH, (top + log(partition)) / beta)


@inner_loop
def linearise(table: ChoiceTable, beta: float, backup: int, tie: float, sweep: Sweep) -> None:
    """Fill `gradient` from the last backup.

    ∂B/∂Q is π (1 + β (Q − B)) under "boltzmann" and π under "logsumexp". Under "max" the best choices share 1:
    those within `tie` of the value, as a share of it.
    """
    for number in range(1, len(table.slice_start) - 1):
        entries = _entries_of(table, number)
        at = number * WIDTH
        value = load(sweep.backed_up, at)
        if backup == MAX:
            n_best = filled(value, 0)
            for entry in entries:
                is_best = if_below(load(sweep.q, entry), value - tie * magnitude(value), 0, 1)
                store(sweep.gradient, entry, if_below(-np.inf, load(table.log_weight, entry), is_best, 0))
                n_best += load(sweep.gradient, entry)
            for entry in entries:
                store(sweep.gradient, entry, load(sweep.gradient, entry) / n_best)
        else:
            scale = 1 / load(sweep.partition, at)
            tilt = beta if backup == BOLTZMANN else 0.0
            for entry in entries:
                policy = scale * load(sweep.odds, entry)
                store(sweep.gradient, entry, policy * (1 + tilt * (load(sweep.q, entry) - value)))


@inner_loop
def extrapolate(table: ChoiceTable, step: float, sweep: Sweep) -> None:
    """Add (∂B/∂V) · `step` · `drift` to `backed_up`, as V has moved by that much. It takes no `exp`."""
    for number in range(1, len(table.slice_start) - 1):
        change = filled(sweep.q, 0)
        for entry in _entries_of(table, number):
            ahead = gather(sweep.drift, table.exit_position, entry)
            change += load(sweep.gradient, entry) * load(table.exit_weight, entry) * ahead
        store(sweep.backed_up, number * WIDTH, load(sweep.backed_up, number * WIDTH) + step * change)
    for position in range(len(table.state) if len(table.extra_entry) else 0):
        further = 0.0
        for k in range(np.uint64(table.extra_start[position]), np.uint64(table.extra_start[position + 1])):
            further += (
                sweep.gradient[table.extra_entry[k]] * table.extra_weight[k] * sweep.drift[table.extra_position[k]]
            )
        sweep.backed_up[position] += step * further
