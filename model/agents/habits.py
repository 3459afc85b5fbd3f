"""What an agent with habits must remember, and whether data and worlds can show its perseveration at all."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bihrl.model.agents.recall import NO_HABITS, PREVIOUS, REPEATS
from bihrl.model.data.trajectories import Encoded, Trajectory, name_of
from bihrl.model.io.labels import unknown
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY
from bihrl.model.support.errors import InputError
from bihrl.model.support.parameters import HABITS
from bihrl.model.worlds.tasks import Tasks


def as_repeats(
    repeats: str, parameters: Mapping[str, Any], tasks: Tasks, encoded: Encoded, trajectories: Sequence[Trajectory]
) -> int:
    """Return the kind of memory that these parameters need.

    A perseveration that could never act, or whose earlier action is unknown, is refused.
    """
    if repeats not in REPEATS:
        raise InputError(unknown("value of repeats", repeats, REPEATS))
    if parameters.get("perseveration") is None:
        return NO_HABITS if all(parameters.get(name) is None for name in HABITS) else PREVIOUS
    if repeats == "previous" and not can_repeat_at_once(tasks):
        raise InputError(
            'no action here can ever be taken twice in a row, so perseveration would do nothing; use repeats="state", '
            "or give actions names that states share, such as directions"
        )
    if (row := unclear_step(tasks, encoded)) is not None:
        number = int(encoded.rows[row, TRAJECTORY])
        raise InputError(
            f"{name_of(trajectories, number)}, row {row - encoded.row_start[number]}: several actions fit this step, "
            "and perseveration needs to know which was taken; record the actions"
        )
    return REPEATS.index(repeats)


def can_repeat_at_once(tasks: Tasks) -> bool:
    """Say whether some action is still available in a state that it leads to."""
    for base in tasks.bases:
        pairs = base.pairs
        pair, successor = pairs.transitions.nonzero()
        width = np.int64(len(base.actions))
        if np.isin(successor * width + pairs.action[pair], pairs.state * width + pairs.action).any():
            return True
    return False


def unclear_step(tasks: Tasks, encoded: Encoded) -> int | None:
    """Return the first row whose action was not recorded and does not follow from the states."""
    rows = encoded.rows
    unrecorded = encoded.steps[rows[encoded.steps, ACTION] == ABSENT]
    for base, steps in tasks.by_base(unrecorded, encoded.task[rows[:, TRAJECTORY]]):
        ways: sparse.csr_array = base.mix_pairs(np.ones(len(base.pairs.state))) @ base.pairs.transitions.sign()
        if len(unclear := steps[ways[rows[steps, STATE], rows[steps + 1, STATE]] > 1]):
            return int(unclear[0])
    return None
