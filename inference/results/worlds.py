"""What a result records of its worlds, so that its report can be drawn from the file alone."""

from typing import Any

import networkx as nx
import numpy as np
import xarray as xr

from bihrl.model.data.trajectories import steps_in
from bihrl.model.distributions.observations import Observation
from bihrl.model.io.labels import coordinate
from bihrl.model.kernels.rows import ABSENT, STATE, TRAJECTORY, Rows
from bihrl.model.options.exits import Exit
from bihrl.model.options.models import behaviour_of
from bihrl.model.support.arrays import Bools, Floats, Ints, row_of_each_entry
from bihrl.model.worlds.mdp import MDP

# Past these a picture is a blur.
_MAX_WORLDS = 4
_MAX_CELLS = 10_000
_MAX_PLACED_NODES = 20_000
_MAX_UNPLACED_NODES = 150
_MAX_LINKS = 60_000
_MAX_MARKS = 200


def tasks_by_world(observation: Observation) -> dict[MDP, list[int]]:
    """Sort the tasks by their worlds without goals."""
    by_base: dict[MDP, list[int]] = {}
    for task, mdp in enumerate(observation.problem.mdps):
        by_base.setdefault(mdp.base or mdp, []).append(task)
    return by_base


def times_taken(rows: Rows, is_counted: Bools, tail: Ints, head: Ints) -> Ints:
    """Count the steps of the marked trajectories along each link. The links are in order, and hold every step."""
    steps = steps_in(rows)
    steps = steps[is_counted[rows[steps, TRAJECTORY]]]
    width = np.int64(head.max(initial=0) + 1)
    link = np.searchsorted(tail * width + head, rows[steps, STATE] * width + rows[steps + 1, STATE])
    return np.bincount(link, minlength=len(tail))


def drawable_worlds(observation: Observation) -> list[xr.Dataset]:
    """Describe each world that can be drawn legibly; the goal tasks of one world share a picture."""
    by_base = tasks_by_world(observation)
    if len(by_base) > _MAX_WORLDS:
        return []
    return [
        _describe(observation, base, tasks, position).assign_attrs(number=number)
        for number, (base, tasks) in enumerate(by_base.items())
        if (position := _positions(base)) is not None
    ]


def _positions(mdp: MDP) -> Floats | None:
    layout = mdp.layout
    n_states = len(mdp.states)
    if layout.is_grid:
        return layout.position if n_states <= _MAX_CELLS else None
    if layout.position is not None:
        return layout.position if n_states <= _MAX_PLACED_NODES and mdp.graph.nnz <= _MAX_LINKS else None
    if n_states > _MAX_UNPLACED_NODES or mdp.graph.nnz > max(8 * n_states, 100):
        return None
    places = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(mdp.graph), weight=None)
    return np.array([places[state] for state in range(n_states)])


def _describe(observation: Observation, base: MDP, tasks: list[int], position: Floats) -> xr.Dataset:
    problem = observation.problem
    rows, row_start, task_of_trajectory, _ = observation.encoded
    n = len(base.states)
    pair = row_of_each_entry(base.pairs.transitions)
    head = base.pairs.transitions.indices
    links, first = np.unique(base.pairs.state[pair] * n + head, return_index=True)

    is_in_world = np.isin(task_of_trajectory, tasks)
    data: dict[str, Any] = {
        "x": ("state", position[:, 0]),
        "y": ("state", position[:, 1]),
        "ending": ("state", np.any([problem.mdps[task].terminal for task in tasks], axis=0)),
        "starts": ("state", np.bincount(rows[row_start[:-1][is_in_world], STATE], minlength=n)),
        "tail": ("link", links // n),
        "head": ("link", links % n),
        "times_taken": ("link", times_taken(rows, is_in_world, links // n, links % n)),
    }
    coords: dict[str, list[int] | list[str]] = {"state": [str(state) for state in base.states]}

    if 0 < len(base.feature_names) <= _MAX_MARKS:
        # The coordinate must read as the posterior's does, which depends on every task's labels.
        label = dict(zip(problem.feature_names, map(str, coordinate(problem.feature_names)), strict=True))
        coords["feature"] = [label[name] for name in base.feature_names]
        if base.layout.is_grid:
            marked = [np.isin(np.arange(n), base.layout.feature_states.get(name, [])) for name in base.feature_names]
            data["marked"] = (("feature", "state"), np.array(marked))
        else:
            data["link_features"] = (("link", "feature"), base.pairs.features[pair[first]].toarray())
    options = problem.options[tasks[0]]
    targets = {option.name: behaviour_of(option, base).target for option in options}
    if heading := {name: target for name, target in targets.items() if target is not None}:
        coords["option"] = list(heading)
        data["target"] = (("option", "state"), np.array(list(heading.values())))
        exits = {option.name: option.kind.tail for option in options if isinstance(option.kind, Exit)}
        data["exit_from"] = (
            "option",
            [base.state_number[exits[name]] if name in exits else ABSENT for name in heading],
        )

    name = problem.names[tasks[0]]
    name = name[0] if isinstance(name, tuple) and problem.mdps[tasks[0]].goal is not None else name
    return xr.Dataset(data, coords, {"is_grid": int(base.layout.is_grid), "task": "" if name is None else str(name)})
