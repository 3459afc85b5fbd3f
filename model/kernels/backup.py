"""One backup B(V) of all states at once."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from bihrl.model.kernels.compilation import inner_loop
from bihrl.model.kernels.menu import Menu
from bihrl.model.kernels.tables import BOLTZMANN, MAX, Floats

_LN2, _LOG2_E = math.log(2), 1 / math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12))
# Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023


class Sweep(NamedTuple):
    """What one backup leaves behind."""

    q: Floats  # [entry]
    top: Floats  # [position], max_c (β Q + log ω)
    partition: Floats  # [position], Σ_c exp(β Q + log ω − top)
    backed_up: Floats  # [position], B(V)


@intrinsic
def _low_bits_as_exponent(_typing_context: Any, _number: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(types.int64)
        return builder.bitcast(builder.shl(builder.bitcast(arguments[0], integer), integer(52)), arguments[0].type)

    return types.float64(types.float64), generate


@inner_loop
def _exp_of_negative(x: float) -> float:
    """Return exp(x) for x ≤ 0, to 14 digits; unlike the C library's, it vectorises."""
    x = x if x > -600.0 else -600.0  # already nothing beside the top term's 1, and clear of slow subnormals
    shifted = x * _LOG2_E + _ROUNDER
    r = x - (shifted - _ROUNDER) * _LN2
    # Estrin's scheme: its short chains of dependent products run twice as fast as Horner's long one.
    c, r2 = _TAYLOR, r * r
    low = (c[0] + c[1] * r) + r2 * (c[2] + c[3] * r)
    middle = (c[4] + c[5] * r) + r2 * (c[6] + c[7] * r)
    high = (c[8] + c[9] * r) + r2 * (c[10] + c[11] * r)
    return (low + r2 * r2 * (middle + r2 * r2 * high)) * _low_bits_as_exponent(shifted)  # type: ignore[call-arg]


@inner_loop
def back_up(menu: Menu, values: Floats, beta: float, backup: int, sweep: Sweep) -> None:
    """Fill `sweep` from `values` [position]."""
    q, top, partition, backed_up = sweep
    for entry in range(len(q)):
        q[entry] = menu.reward[entry] + menu.exit_weight[entry] * values[menu.exit_position[entry]]
    for k in range(len(menu.extra_entry)):
        q[menu.extra_entry[k]] += menu.extra_weight[k] * values[menu.extra_position[k]]

    for i in range(len(top)):
        top[i], partition[i], backed_up[i] = -np.inf, 0.0, 0.0
    for slot in range(len(menu.slot_start) - 1):
        start, stop = menu.slot_start[slot], menu.slot_start[slot + 1]
        slot_q, log_weight = q[start:stop], menu.log_weight[start:stop]
        for i in range(len(slot_q)):
            logit = beta * slot_q[i] + log_weight[i]
            top[i] = logit if logit > top[i] else top[i]
    for slot in range(len(menu.slot_start) - 1):
        start, stop = menu.slot_start[slot], menu.slot_start[slot + 1]
        slot_q, log_weight = q[start:stop], menu.log_weight[start:stop]
        for i in range(len(slot_q)):
            odds = _exp_of_negative(beta * slot_q[i] + log_weight[i] - top[i])
            partition[i] += odds
            backed_up[i] += odds * slot_q[i]

    if backup == BOLTZMANN:
        for i in range(len(top)):
            backed_up[i] /= partition[i]
    elif backup == MAX:
        for i in range(len(top)):
            backed_up[i] = q[i]
        for slot in range(len(menu.slot_start) - 1):
            slot_q = q[menu.slot_start[slot] : menu.slot_start[slot + 1]]
            for i in range(len(slot_q)):
                backed_up[i] = slot_q[i] if slot_q[i] > backed_up[i] else backed_up[i]
    else:
        for i in range(len(top)):
            backed_up[i] = (top[i] + math.log(partition[i])) / beta
