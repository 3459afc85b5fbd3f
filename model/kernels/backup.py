"""One backup B(V) of all states at once."""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.aligned import aligned_like, aligned_zeros
from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.lanes import WIDTH, exp, filled, gather, if_below, larger, load, log, store
from bihrl.model.kernels.menu import Menu
from bihrl.model.kernels.tables import BOLTZMANN, MAX, Floats


class Sweep(NamedTuple):
    """Values, and what one backup of them leaves behind."""

    values: Floats  # [position], V
    q: Floats  # [entry]
    top: Floats  # [position], max_c (β Q + log ω)
    partition: Floats  # [position], Σ_c exp(β Q + log ω − top)
    backed_up: Floats  # [position], B(V)
    drift: Floats  # [position], B(V) − V


@subroutine
def empty_sweep(menu: Menu) -> Sweep:
    """Allocate the space for a menu's backups."""
    rows = aligned_zeros(5 * len(menu.state), menu.reward).reshape(5, len(menu.state))
    return Sweep(rows[0], aligned_like(menu.reward), rows[1], rows[2], rows[3], rows[4])


@inner_loop
def back_up(menu: Menu, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `q` and `backed_up` from `values`, and also `top` and `partition` unless the backup is "max"."""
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
    """Fill `top` and `partition` from `q`, and also `backed_up` unless the backup is "max"."""
    q, log_weight = sweep.q, menu.log_weight
    for number in range(1, len(menu.slice_start) - 1):
        top = filled(q, -np.inf)
        for entry in range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH):
            top = larger(beta * load(q, entry) + load(log_weight, entry), top)
        store(sweep.top, number * WIDTH, top)
    for number in range(1, len(menu.slice_start) - 1):
        entries = range(menu.slice_start[number], menu.slice_start[number + 1], WIDTH)
        top, partition, value = load(sweep.top, number * WIDTH), filled(q, 0), filled(q, 0)
        for entry in entries:
            odds = exp(beta * load(q, entry) + load(log_weight, entry) - top)
            partition += odds
            value += odds * load(q, entry)
        store(sweep.partition, number * WIDTH, partition)
        if backup == BOLTZMANN:
            store(sweep.backed_up, number * WIDTH, value / partition)
        elif backup != MAX:
            store(sweep.backed_up, number * WIDTH, (top + log(partition)) / beta)
