"""A check on settings that arrive unchecked, from inside a chain."""

import math

from bihrl.model.kernels.compilation import kernel
from bihrl.model.support.arrays import Floats

INSIDE, OUTSIDE, UNDEFINED = range(3)


@kernel
def locate(settings: Floats, bounds: Floats) -> int:
    """Say whether settings [row, parameter] are within bounds [2, parameter], outside them, or not numbers at all."""
    place = INSIDE
    for setting in settings:
        for column, value in enumerate(setting):
            if value < bounds[0, column] or value > bounds[1, column]:
                return OUTSIDE
            if not math.isfinite(value):
                place = UNDEFINED
    return place
