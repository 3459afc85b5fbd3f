"""Whether data and worlds can show perseveration at all."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bihrl.model.agent.problem import Tasks
from bihrl.model.data.trajectories import Encoded, Trajectory
from bihrl.model.kernels.tables import ABSENT, ACTION, NOTHING, PREVIOUS, STATE, TRAJECTORY, Solver
from bihrl.model.worlds.mdp import MDP


def can_repeat_at_once(mdp: MDP) -> bool:
    """Say whether some action is still available in a state that it leads to."""
    pairs = mdp._pairs
    pair, successor = pairs.transitions.nonzero()
    width = len(mdp.actions)
    return bool(np.isin(successor * np.int64(width) + pairs.action[pair], pairs.state * width + pairs.action).any())


def unclear_step(tasks: Tasks, encoded: Encoded) -> int | None:
    """Return the first row whose action was not recorded and does not follow from the states."""
    rows = encoded.rows
    steps = np.flatnonzero((rows[:-1, TRAJECTORY] == rows[1:, TRAJECTORY]) & (rows[:-1, ACTION] == ABSENT))
    task = encoded.task[rows[steps, TRAJECTORY]]
    for number in np.unique(task):
        mdp, own = tasks.mdps[number], steps[task == number]
        ways: sparse.csr_array = mdp._mix_pairs(np.ones(len(mdp._pairs.state))) @ mdp._pairs.transitions.sign()
        if len(unclear := own[ways[rows[own, STATE], rows[own + 1, STATE]] > 1]):
            return int(unclear[0])
    return None


def require_repeatable(tasks: Tasks, encoded: Encoded, trajectories: Sequence[Trajectory], solver: Solver) -> None:
    """Refuse a perseveration that could never act, or whose earlier action is unknown."""
    if solver.repeats == NOTHING:
        return
    if solver.repeats == PREVIOUS and not any(map(can_repeat_at_once, tasks.mdps)):
        raise ValueError(
            'no action here can ever be taken twice in a row, so perseveration would do nothing; use repeats="state", '
            "or give actions names that states share, such as directions"
        )
    if (row := unclear_step(tasks, encoded)) is not None:
        number = int(encoded.rows[row, TRAJECTORY])
        name = number if trajectories[number].id is None else trajectories[number].id
        raise ValueError(
            f"trajectory {name!r}, row {row - encoded.row_start[number]}: several actions fit this step, and "
            "perseveration needs to know which was taken; record the actions"
        )
