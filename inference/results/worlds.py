"""What a result records of its worlds, so that its report can be drawn from the file alone."""

from typing import Any

import networkx as nx
import numpy as np
import xarray as xr

from bihrl.model.distributions.observations import Observation
from bihrl.model.kernels.rows import STATE, TRAJECTORY
from bihrl.model.options.models import behaviour_of
from bihrl.model.support.arrays import Floats, row_of_each_entry
from bihrl.model.support.labels import coordinate
from bihrl.model.worlds.mdp import MDP

# Past these a picture is a blur.
_MAX_WORLDS, _MAX_CELLS, _MAX_PLACED_NODES, _MAX_UNPLACED_NODES, _MAX_LINKS, _MAX_MARKS = (
    4,
    10_000,
    3000,
    150,
    15_000,
    200,
)


def drawable_worlds(observation: Observation) -> list[xr.Dataset]:
    """Describe each world that can be drawn legibly; the goal tasks of one world share a picture."""
    by_base: dict[MDP, list[int]] = {}
    for task, mdp in enumerate(observation.problem.mdps):
        by_base.setdefault(mdp._base or mdp, []).append(task)
    if len(by_base) > _MAX_WORLDS:
        return []
    placed = [(base, own, _positions(base)) for base, own in by_base.items()]
    return [_describe(observation, base, own, position) for base, own, position in placed if position is not None]


def _positions(mdp: MDP) -> Floats | None:
    layout, n_states = mdp._layout, len(mdp.states)
    if layout.is_grid:
        return layout.position if n_states <= _MAX_CELLS else None
    if layout.position is not None:
        return layout.position if n_states <= _MAX_PLACED_NODES and mdp._graph.nnz <= _MAX_LINKS else None
    if n_states > _MAX_UNPLACED_NODES or mdp._graph.nnz > max(8 * n_states, 100):
        return None
    places = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(mdp._graph), weight=None)
    return np.array([places[state] for state in range(n_states)])


def _describe(observation: Observation, base: MDP, own_tasks: list[int], position: Floats) -> xr.Dataset:
    tasks, (rows, row_start, task, _), n = observation.problem, observation.encoded, len(base.states)
    pair, head = row_of_each_entry(base._pairs.transitions), base._pairs.transitions.indices
    links, first = np.unique(base._pairs.state[pair] * n + head, return_index=True)

    is_own = np.isin(task, own_tasks)
    steps = np.flatnonzero((rows[:-1, TRAJECTORY] == rows[1:, TRAJECTORY]) & is_own[rows[:-1, TRAJECTORY]])
    taken = np.searchsorted(links, rows[steps, STATE].astype(np.int64) * n + rows[steps + 1, STATE])
    data: dict[str, Any] = {
        "x": ("state", position[:, 0]),
        "y": ("state", position[:, 1]),
        "ending": ("state", np.any([tasks.mdps[own].terminal for own in own_tasks], axis=0)),
        "starts": ("state", np.bincount(rows[row_start[:-1][is_own], STATE], minlength=n)),
        "tail": ("link", links // n),
        "head": ("link", links % n),
        "times_taken": ("link", np.bincount(taken, minlength=len(links))),
    }
    coords: dict[str, list[int] | list[str]] = {"state": [str(state) for state in base.states]}

    if 0 < len(base.feature_names) <= _MAX_MARKS:
        # The coordinate must read as the posterior's does, which depends on every task's labels.
        label = dict(zip(tasks.feature_names, map(str, coordinate(tasks.feature_names)), strict=True))
        coords["feature"] = [label[name] for name in base.feature_names]
        if base._layout.is_grid:
            marked = [np.isin(np.arange(n), base._layout.feature_states.get(name, [])) for name in base.feature_names]
            data["marked"] = (("feature", "state"), np.array(marked))
        else:
            data["link_features"] = (("link", "feature"), base._pairs.features[pair[first]].toarray())
    options = tasks.options[own_tasks[0]]
    targets = {option.name: behaviour_of(option, base).target for option in options}
    if heading := {name: target for name, target in targets.items() if target is not None}:
        coords["option"], data["target"] = list(heading), (("option", "state"), np.array(list(heading.values())))

    name = tasks.names[own_tasks[0]]
    name = name[0] if isinstance(name, tuple) and tasks.mdps[own_tasks[0]].goal is not None else name
    return xr.Dataset(data, coords, {"is_grid": int(base._layout.is_grid), "task": "" if name is None else str(name)})
