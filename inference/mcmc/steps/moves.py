"""Add, drop and swap moves on one binary vector, with their Hastings ratios."""

import math

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.support.arrays import Floats, Ints

NO_ITEM = -1


@kernel
def weights_for(inclusion: Floats) -> tuple[Floats, Floats]:
    """Return how readily each item is added, and dropped, given an estimate of how often it is in the set.

    Any positive weights leave the posterior as it is. Every item keeps a good share of the proposals, in case the
    estimate has missed a mode.
    """
    return inclusion + inclusion.mean() / 3, 1 - inclusion + (1 - inclusion).mean() / 10


@inner_loop
def _pick(members: Ints, status: int, weights: Floats, level: float) -> int:
    """Return the item, among those in (1) or out (0), at which their running total of weight passes `level`."""
    picked = NO_ITEM
    for item in range(len(members)):
        if members[item] == status and level >= 0:
            picked = item
            level -= weights[item]
    return picked


@kernel
def propose(members: Ints, max_size: int, add: Floats, drop: Floats, uniforms: Floats) -> tuple[int, int, float]:
    """Turn three uniform numbers into the item to add, the item to drop, and log q(reverse) − log q(this move).

    The three kinds of move are equally likely whatever the set, so their own probabilities cancel. To keep that true,
    a kind that is impossible here proposes nothing, which also costs no evaluation.
    """
    adds = uniforms[0] < 2 / 3
    drops = uniforms[0] >= 1 / 3
    size = 0
    add_total = drop_total = 0.0
    for item in range(len(members)):
        if members[item]:
            size += 1
            drop_total += drop[item]
        else:
            add_total += add[item]
    if (drops and size == 0) or (adds and size == len(members)) or (not drops and size >= max_size):
        return NO_ITEM, NO_ITEM, 0.0

    added = dropped = NO_ITEM
    add_total_after, drop_total_after = add_total, drop_total
    ratio = 1.0
    if adds:
        added = _pick(members, 0, add, uniforms[1] * add_total)
        add_total_after -= add[added]
        drop_total_after += drop[added]
    if drops:
        dropped = _pick(members, 1, drop, uniforms[2] * drop_total)
        add_total_after += add[dropped]
        drop_total_after -= drop[dropped]
        ratio *= (add[dropped] / add_total_after) / (drop[dropped] / drop_total)
    if adds:
        ratio *= (drop[added] / drop_total_after) / (add[added] / add_total)
    return added, dropped, math.log(ratio)
