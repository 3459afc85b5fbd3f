"""Trajectories as numbers: they lie end to end in one table, with a row for each state visited."""

import numpy as np
from numpy.typing import NDArray

type Rows = NDArray[np.int32]  # [row, field]

FIELDS = ("trajectory", "state", "action", "option", "decision", "cut")
TRAJECTORY, STATE, ACTION, OPTION, DECISION, CUT = range(len(FIELDS))
ABSENT = -1
