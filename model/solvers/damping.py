"""The step η of V ← V + η (B(V) − V) under the Boltzmann backup, which both back ends share.

That backup is no contraction, and can have several fixed points. The defined one is the limit for small η, from the
optimal values V*. B(V) − V is called the *drift*.
"""

import math

from bihrl.model.kernels.compilation import inner_loop
from bihrl.model.support.arrays import Floats

# The steps to try in turn, each from V*. A long one follows the small-step path while the drift keeps dying down.
# It swells where the step overshoots, or where the path passes between two fixed points; a shorter step then takes
# over. The last is the definition, and runs unguarded.
STEPS = (0.7, 0.25, 0.05)
ROUNDING = 2.0**-46  # relative to max |V|: no residual can be trusted below this
TIE = 1e-9  # relative to the value: choices this close to the best share the gradient of "max"

_SWELLING = 1.2
_FADING = 0.3  # how fast the drift's envelope may fall, per unit of η: a spiral's dips are no sign of settling
_HEADROOM = 1.5  # the first drift is largest beside the rewards, and grows as it spreads
_CALM = 0.02  # below this share of the first drift, the path is all but straight
_STEADY = 0.97  # the cosine between successive drifts; a path that turns more is a spiral, which a full step widens

# What `next_step` remembers of the drift: its first size, its envelope, the envelope's least, and its last size.
COURSE_LENGTH = 4
_FIRST, _ENVELOPE, _LEAST, _LAST = range(COURSE_LENGTH)


@inner_loop
def next_step(course: Floats, stage: int, energy: float, agreement: float) -> float:
    """Return the next η at this place in `STEPS`, or 0 if the solve may have left the path.

    `energy` and `agreement` are the drift's products with itself and with the last. `course` starts as zeros.
    """
    size = math.sqrt(energy)
    step = STEPS[stage]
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
