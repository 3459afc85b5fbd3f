"""Add, drop and swap moves on one binary vector, with their Hastings ratios."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.tables import Floats, Ints


class Preferences(NamedTuple):
    """How readily each item is picked. Any positive weights leave the posterior as it is."""

    add: Floats  # [item]
    drop: Floats  # [item]


class Move(NamedTuple):
    """A proposal."""

    flipped: list[int]
    log_hastings: float  # log q(reverse) − log q(this move)


def preferences_for(inclusion: Floats) -> Preferences:
    """Favour adding items that tend to be in the set, and dropping those that do not.

    Every item keeps a good share of the proposals, in case the estimate has missed a mode.
    """
    return Preferences(inclusion + inclusion.mean() / 3, 1 - inclusion + (1 - inclusion).mean() / 10)


def propose(members: Ints, max_size: int, preferences: Preferences, rng: np.random.Generator) -> Move | None:
    """Draw a move, or None if the kind that was drawn is impossible here.

    The three kinds are equally likely whatever the set, so their own probabilities cancel. Staying put when one is
    impossible is what keeps that true, and it costs no evaluation.
    """
    kind = rng.random()
    adds, drops = kind < 2 / 3, kind >= 1 / 3
    inside, outside = np.flatnonzero(members), np.flatnonzero(members == 0)
    if (drops and not len(inside)) or (adds and not len(outside)) or len(inside) + adds - drops > max_size:
        return None
    add_weights, drop_weights = preferences.add[outside].cumsum(), preferences.drop[inside].cumsum()
    add_total, drop_total = add_weights[-1] if len(outside) else 0.0, drop_weights[-1] if len(inside) else 0.0
    added = [outside[add_weights.searchsorted(rng.random() * add_total)]] if adds else []
    dropped = [inside[drop_weights.searchsorted(rng.random() * drop_total)]] if drops else []

    add_total_after = add_total - sum(preferences.add[i] for i in added) + sum(preferences.add[i] for i in dropped)
    drop_total_after = drop_total + sum(preferences.drop[i] for i in added) - sum(preferences.drop[i] for i in dropped)
    ratio = 1.0
    for item in added:
        ratio *= (preferences.drop[item] / drop_total_after) / (preferences.add[item] / add_total)
    for item in dropped:
        ratio *= (preferences.add[item] / add_total_after) / (preferences.drop[item] / drop_total)
    return Move(added + dropped, math.log(ratio))
