"""Entries of a point's variables as one vector, and the groups whose likelihood each of them changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bihrl.inference.objective.density import CompiledModel, Point
from bihrl.model.support.arrays import Bools, Floats, Ints

REAL = 0  # in place of a number of categories
ORDERED = -1  # a whole number, whose neighbours are one more and one less
NUDGE = 0.01  # to a real coordinate, to see what depends on it


class _Part(NamedTuple):
    entries: Ints | slice  # flat; a slice for all of them, as indexing by an array hands the GIL to another chain
    span: slice  # their place in a position


@dataclass(frozen=True)
class Coordinates:
    """Some entries of some variables, end to end. Their values are a *position*."""

    parts: dict[str, _Part]  # by variable
    levels: Ints  # [coordinate], its number of categories, `REAL` or `ORDERED`

    @classmethod
    def of_variables(cls, levels: Mapping[str, int], point: Point) -> Self:
        """Take every entry of the variables in `levels`."""
        entries = {name: slice(point[name].size) for name in levels}
        return cls._of_entries(entries, np.repeat(list(levels.values()), [each.stop for each in entries.values()]))

    @classmethod
    def _of_entries(cls, entries: Mapping[str, Ints | slice], levels: Ints) -> Self:
        parts, first = {}, 0
        for name, chosen in entries.items():
            if count := len(np.r_[chosen]):
                parts[name] = _Part(chosen, slice(first, first + count))
                first += count
        return cls(parts, levels)

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def is_real(self) -> Bools:
        """Which coordinates are continuous."""
        return self.levels == REAL

    def subset(self, is_kept: Bools) -> Self:
        """Keep some coordinates, in their order."""
        kept = {
            name: entries if is_kept[span].all() else np.r_[entries][is_kept[span]]
            for name, (entries, span) in self.parts.items()
        }
        return self._of_entries(kept, self.levels[is_kept])

    def belong_to(self, names: Iterable[str]) -> Bools:
        """Mark the coordinates of some variables."""
        is_marked = np.zeros(len(self), bool)
        for name in self.parts.keys() & names:
            is_marked[self.parts[name].span] = True
        return is_marked

    def read(self, point: Point) -> Floats:
        """Return the position of `point`."""
        position = np.empty(len(self))
        for name, (entries, span) in self.parts.items():
            position[span] = point[name].ravel()[entries]
        return position

    def write(self, position: Floats, point: Point) -> Point:
        """Return `point` moved to `position`."""
        moved = dict(point)
        for name, (entries, span) in self.parts.items():
            moved[name] = value = point[name].copy()
            value.reshape(-1)[entries] = position[span]
        return moved

    def alternatives(self, axis: int, value: float) -> Sequence[float]:
        """Return the values that are one move away; for a real coordinate, one that is close."""
        if self.levels[axis] == REAL:
            return [value + NUDGE]
        if self.levels[axis] == ORDERED:
            return [value + 1, value - 1]
        return [level for level in range(self.levels[axis]) if level != value]

    def groups_moved(self, graph: CompiledModel, probes: Sequence[Point]) -> Bools:
        """Return [coordinate, group]: whose inputs each changes at any of the `probes`, as in `changed_groups`."""
        moved = np.zeros((len(self), len(graph.changed_groups(probes[0], probes[0]))), bool)
        for point in probes if moved.size else []:
            position = self.read(point)
            for axis in range(len(self)):
                for value in self.alternatives(axis, position[axis])[:1]:
                    moved[axis] |= graph.changed_groups(point, self.write(replaced(position, axis, value), point))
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
