"""Checks on parameters that arrive unchecked, from inside a chain."""

import math

from bihrl.model.kernels.compilation import kernel
from bihrl.model.kernels.tables import BETA, LAPSE, LOGSUMEXP
from bihrl.model.support.arrays import Floats

INSIDE, OUTSIDE, UNDEFINED = range(3)


@kernel
def locate(settings: Floats, n_options: int, backup: int) -> int:
    """Say whether ω, β, κ and ε are inside the model's support, outside it, or not numbers at all."""
    place = INSIDE
    for row in settings:
        if not 0 <= row[LAPSE] <= 1 and not math.isnan(row[LAPSE]):
            return OUTSIDE
        if row[BETA] == 0 and backup == LOGSUMEXP:
            return OUTSIDE
        for column in range(BETA - n_options, 0):
            if column <= BETA and row[column] < 0:
                return OUTSIDE
            if not math.isfinite(row[column]):
                place = UNDEFINED
    return place
