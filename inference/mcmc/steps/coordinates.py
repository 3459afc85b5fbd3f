"""Entries of a point's variables as one vector, and the groups that each of them bears on."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from bihrl.inference.objective.density import CompiledModel, Point
from bihrl.model.support.arrays import Bools, Floats, Ints

REAL = 0  # in place of a number of levels
ORDERED = -1  # a whole number that has neighbours, but no list of levels
_NUDGE = 0.01


class Coordinates:
    """Some `entries` of each variable, end to end. `levels` gives how many values a variable's entries can take."""

    def __init__(self, entries: Mapping[str, Ints], levels: Mapping[str, int]) -> None:
        self._entries = {name: chosen for name, chosen in entries.items() if len(chosen)}
        self._levels = levels
        sizes = [len(chosen) for chosen in self._entries.values()]
        bounds = np.cumsum([0, *sizes]).tolist()
        self._spans = {name: slice(*bounds[at : at + 2]) for at, name in enumerate(self._entries)}
        self.levels = np.repeat([levels[name] for name in self._entries], sizes)
        self.is_real = self.levels == REAL

    @classmethod
    def of_variables(cls, levels: Mapping[str, int], point: Point) -> Self:
        """Take every entry of the variables in `levels`."""
        return cls({name: np.arange(point[name].size) for name in levels}, levels)

    def __len__(self) -> int:
        return len(self.levels)

    def subset(self, is_kept: Bools) -> "Coordinates":
        """Keep some coordinates, in their order."""
        kept = {name: self._entries[name][is_kept[span]] for name, span in self._spans.items()}
        return Coordinates(kept, self._levels)

    def read(self, point: Point) -> Floats:
        """Return the position of `point`."""
        position = np.empty(len(self))
        for name, span in self._spans.items():
            position[span] = point[name].take(self._entries[name])
        return position

    def write(self, position: Floats, point: Point) -> Point:
        """Move `point` to `position`, in place."""
        for name, span in self._spans.items():
            point[name].reshape(-1)[self._entries[name]] = position[span]
        return point

    def alternatives(self, axis: int, value: float) -> Sequence[float]:
        """Return the values that are one move away; for a real coordinate, one that is close."""
        if self.levels[axis] == REAL:
            return [value + _NUDGE]
        if self.levels[axis] == ORDERED:
            return [value + 1, value - 1]
        return [level for level in range(self.levels[axis]) if level != value]

    def groups_moved(self, point: Point, graph: CompiledModel) -> Bools:
        """Return [coordinate, group]: whose inputs each changes. A planner with only one group has no column."""
        point = graph.own_copy(point)
        position = self.read(point)
        tables = {number: old.copied() for number, old in enumerate(graph(point)[1:]) if len(old.settings) > 1}
        moved = np.zeros((len(self), sum(len(old.settings) for old in tables.values())), bool)
        for axis in range(len(self) if tables else 0):
            for value in self.alternatives(axis, position[axis])[:1]:
                after = graph(self.write(replaced(position, axis, value), point))[1:]
                changes = [after[at].groups_unlike(old, graph.group_of_step[at]) for at, old in tables.items()]
                moved[axis] = np.concatenate(changes)
        return moved


def blocks_of(groups_moved: Bools) -> list[Ints]:
    """Put together the coordinates that move the same groups."""
    blocks: dict[bytes, list[int]] = {}
    for axis, groups in enumerate(groups_moved):
        blocks.setdefault(groups.tobytes(), []).append(axis)
    return list(map(np.array, blocks.values()))


def replaced(position: Floats, axes: int | Ints, values: float | Floats) -> Floats:
    """Return a copy with other values on some axes."""
    position = position.copy()
    position[axes] = values
    return position
