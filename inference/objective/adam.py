"""Stochastic gradient ascent by Adam (Kingma & Ba 2015), for an objective that is known only by noisy estimates."""

import math
from collections.abc import Iterator

import numpy as np

from bihrl.inference.objective.curvature import Objective
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats

_MOMENTUM = 0.9
_MEMORY_OF_SQUARES = 0.99


def ascend(estimates: Iterator[Objective], start: Floats, rate: Floats, n_updates: int) -> Floats:
    """Take a step on each estimate. The `rate` falls to 0 over the second half, and halves after a step to −inf."""
    position = last_good = start
    momentum, squares = np.zeros((2, len(start)))
    for update, objective in zip(range(1, n_updates + 1), estimates, strict=False):
        checkpoint(0)
        log_density, gradient = objective(position)
        if log_density == -math.inf:
            position = last_good
            rate = rate / 2
            continue
        last_good = position
        momentum += (1 - _MOMENTUM) * (gradient - momentum)
        squares += (1 - _MEMORY_OF_SQUARES) * (gradient**2 - squares)
        size = np.sqrt(squares / (1 - _MEMORY_OF_SQUARES**update)) + 1e-8
        position = position + min(2 - 2 * update / n_updates, 1) * rate * momentum / (1 - _MOMENTUM**update) / size
    return last_good
