"""One backup B(V) of all states at once, and its tangent."""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.simd.aligned import aligned_zeros
from bihrl.model.kernels.simd.lanes import (
    WIDTH,
    exp,
    filled,
    gather,
    if_below,
    larger,
    load,
    log,
    magnitude,
    store,
)
from bihrl.model.kernels.state_lanes.choice_table import Menu
from bihrl.model.kernels.tables import BOLTZMANN, MAX
from bihrl.model.support.arrays import Floats

_TIE = 1e-9  # relative to the value: choices this close to the best share the slope of "max"


class Sweep(NamedTuple):
    """Values, and what one backup of them leaves behind."""

    values: Floats  # [position], V
    q: Floats  # [entry]
    odds: Floats  # [entry], exp(β Q + log ω − top)
    slope: Floats  # [entry], ∂B(s)/∂Q(s,c), once linearised
    top: Floats  # [position], max_c (β Q + log ω)
    partition: Floats  # [position], the sum of the odds
    backed_up: Floats  # [position], B(V)
    drift: Floats  # [position], B(V) − V
    earlier_values: Floats  # [position], some sweeps ago
    earlier_drift: Floats  # [position]


@subroutine
def empty_sweep(menu: Menu) -> Sweep:
    """Allocate the space for a menu's backups."""
    rows = aligned_zeros(7 * len(menu.state), menu.reward).reshape(7, len(menu.state))
    tables = aligned_zeros(3 * len(menu.reward), menu.reward).reshape(3, len(menu.reward))
    return Sweep(rows[0], tables[0], tables[1], tables[2], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6])


@inner_loop
def back_up(menu: Menu, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `q` and `backed_up` from `values`, and `weigh` the choices unless the backup is "max"."""
    values, q = sweep.values, sweep.q
    for entry in range(0, len(q), WIDTH):
        ahead = load(menu.exit_weight, entry) * gather(values, menu.exit_position, entry)
        store(q, entry, load(menu.reward, entry) + ahead)
    for k in range(len(menu.extra_entry)):
        q[menu.extra_entry[k]] += menu.extra_weight[k] * values[menu.extra_position[k]]
    if backup != MAX:
        weigh(menu, beta, backup, sweep)
        return
    for number in range(1, len(menu.slice_start) - 1):
        value = filled(q, -np.inf)
        for entry in range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH):
            value = larger(if_below(-np.inf, load(menu.log_weight, entry), load(q, entry), -np.inf), value)
        store(sweep.backed_up, number * WIDTH, value)


@inner_loop
def weigh(menu: Menu, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `top`, `odds` and `partition` from `q`, and also `backed_up` unless the backup is "max"."""
    q, log_weight, odds = sweep.q, menu.log_weight, sweep.odds
    for number in range(1, len(menu.slice_start) - 1):
        entries, top = range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH), filled(q, -np.inf)
        for entry in entries:
            top = larger(beta * load(q, entry) + load(log_weight, entry), top)
        store(sweep.top, number * WIDTH, top)
        for entry in entries:
            store(odds, entry, beta * load(q, entry) + load(log_weight, entry) - top)
    for entry in range(0, len(odds), WIDTH):  # in a loop of their own, more of these overlap
        store(odds, entry, exp(load(odds, entry)))
    for number in range(1, len(menu.slice_start) - 1):
        top, partition, value = load(sweep.top, number * WIDTH), filled(q, 0), filled(q, 0)
        for entry in range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH):
            partition += load(odds, entry)
            value += load(odds, entry) * load(q, entry)
        store(sweep.partition, number * WIDTH, partition)
        if backup == BOLTZMANN:
            store(sweep.backed_up, number * WIDTH, value / partition)
        elif backup != MAX:
            store(sweep.backed_up, number * WIDTH, (top + log(partition)) / beta)


@inner_loop
def linearise(menu: Menu, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `slope` from the last backup."""
    for number in range(1, len(menu.slice_start) - 1):
        entries, at = range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH), number * WIDTH
        value = load(sweep.backed_up, at)
        if backup == MAX:
            n_best = filled(value, 0)
            for entry in entries:
                is_best = if_below(load(sweep.q, entry), value - _TIE * magnitude(value), 0, 1)
                store(sweep.slope, entry, if_below(-np.inf, load(menu.log_weight, entry), is_best, 0))
                n_best += load(sweep.slope, entry)
            for entry in entries:
                store(sweep.slope, entry, load(sweep.slope, entry) / n_best)
        else:
            scale, tilt = 1 / load(sweep.partition, at), beta if backup == BOLTZMANN else 0.0
            for entry in entries:
                policy = scale * load(sweep.odds, entry)
                store(sweep.slope, entry, policy * (1 + tilt * (load(sweep.q, entry) - value)))


@inner_loop
def extrapolate(menu: Menu, step: float, sweep: Sweep) -> None:
    """Move `backed_up` along the tangent, as V has moved by `step` times `drift`. It takes no `exp`."""
    for number in range(1, len(menu.slice_start) - 1):
        change = filled(sweep.q, 0)
        for entry in range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH):
            ahead = gather(sweep.drift, menu.exit_position, entry)
            change += load(sweep.slope, entry) * load(menu.exit_weight, entry) * ahead
        store(sweep.backed_up, number * WIDTH, load(sweep.backed_up, number * WIDTH) + step * change)
    for position in range(len(menu.state) if len(menu.extra_entry) else 0):
        further = 0.0
        for k in range(np.uint64(menu.extra_start[position]), np.uint64(menu.extra_start[position + 1])):
            further += sweep.slope[menu.extra_entry[k]] * menu.extra_weight[k] * sweep.drift[menu.extra_position[k]]
        sweep.backed_up[position] += step * further
