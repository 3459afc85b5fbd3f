"""An experiment's tasks: one world or several, each with or without a goal."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from bihrl.model.io.labels import unknown
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP

type Worlds = MDP | Mapping[Any, MDP]


class Tasks:
    """Tasks by name, whose features are matched by name.

    `bases` are the distinct worlds without their goals, and `base_number` [task] says which is whose.
    """

    def __init__(self, mdp: Worlds) -> None:
        self.named = isinstance(mdp, Mapping)
        by_task: Mapping[Hashable, MDP] = mdp if isinstance(mdp, Mapping) else {None: mdp}
        if not by_task or not all(isinstance(world, MDP) for world in by_task.values()):
            raise InputError("mdp must be an MDP, or a mapping from each task to one")
        self.names = tuple(by_task)
        self.mdps = tuple(by_task.values())
        self._number = {name: number for number, name in enumerate(self.names)}
        numbers = dict[MDP, int]()
        self.base_number = np.array([numbers.setdefault(world.base or world, len(numbers)) for world in self.mdps])
        self.bases = tuple(numbers)
        self.feature_names = tuple(dict.fromkeys(name for base in self.bases for name in base.feature_names))

    @property
    def for_goals(self) -> "Tasks":
        """The same tasks, in which a grid's drawn goals are floor, as they are for a trajectory with its own."""
        worlds = {name: world.goals_as_floor or world for name, world in zip(self.names, self.mdps, strict=True)}
        return Tasks(worlds if self.named else worlds[None])

    def number_of(self, task: Hashable, goal: Hashable = None) -> int:
        """Return the place of a trajectory's task. With a single world, its name is only a note."""
        keys = [(task, goal), (None, goal), task] if self.named else [None]
        number = next((self._number[key] for key in keys if key in self._number), None)
        if goal is not None and (number is None or self.mdps[number].goal != goal):
            raise InputError(
                f"no world has its goal {goal!r}; pass bihrl.goal_tasks(mdp, trajectories, reward=...) as mdp"
            )
        if number is None:
            raise InputError(unknown("task", task, self.names))
        return number

    def by_base(self, rows: Ints, task_of_row: Ints) -> Iterator[tuple[MDP, Ints]]:
        """Sort some row numbers by the base world of their tasks."""
        base_number = self.base_number[task_of_row[rows]]
        for number in np.unique(base_number):
            yield self.bases[number], rows[base_number == number]
