"""Trajectories as numbers: they lie end to end in one table, with a row for each state visited."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Rows = NDArray[np.int32]  # [row, field]

FIELDS = ("trajectory", "state", "action", "option", "decision", "cut")
TRAJECTORY, STATE, ACTION, OPTION, DECISION, CUT = range(len(FIELDS))
ABSENT = -1


class Starts(NamedTuple):
    """What is given of each trajectory, and not modelled."""

    task: NDArray[np.int64]  # [trajectory]
    state: NDArray[np.int64]  # [trajectory], its first
    subject: NDArray[np.int64]  # [trajectory]; one with no subject has a number to itself
