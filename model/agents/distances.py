"""How far each state lies from the goal, as the crow flies."""

import numpy as np
from scipy.spatial import KDTree

from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Floats, row_of_each_entry
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks


def has_distances(tasks: Tasks) -> bool:
    """Say whether every task has a goal or a terminal state, and every state lies somewhere."""
    is_placed = all(
        base.layout.position is not None and np.isfinite(base.layout.position).all() for base in tasks.bases
    )
    return is_placed and all(mdp.terminal.any() for mdp in tasks.mdps)


def distances(tasks: Tasks, user: str) -> Floats:
    """Return the straight line [task, state] to the goal, or the nearest terminal state, in mean steps."""
    if not has_distances(tasks):
        raise InputError(f"{user} needs a goal or a terminal state, and a place for every state; see `places`")
    width = max(len(base.states) for base in tasks.bases)
    require_within(len(tasks.mdps) * width, MAX_TABLE_ENTRIES, f"pairs of a state and a goal for {user}")
    positions = [_in_steps(base) for base in tasks.bases]
    found = np.zeros((len(tasks.mdps), width))
    for row, mdp, number in zip(found, tasks.mdps, tasks.base_number, strict=True):
        position = positions[number]
        targets = position[mdp.terminal if mdp.base is None else [mdp.goal_number]]
        row[: len(position)] = KDTree(targets).query(position)[0]
    return found


def _in_steps(mdp: MDP) -> Floats:
    position = np.asarray(mdp.layout.position, float)
    lengths = np.linalg.norm(position[row_of_each_entry(mdp.graph)] - position[mdp.graph.indices], axis=1)
    return position / lengths[lengths > 0].mean() if lengths.any() else position
