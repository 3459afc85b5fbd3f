"""The links of all scenarios in one list, named as the user knows them."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy import sparse

from bihrl.analysis.prediction.situations import Situation
from bihrl.model.agents.design import Design
from bihrl.model.io.labels import Labels
from bihrl.model.support.arrays import Floats, Ints, row_of_each_entry
from bihrl.model.worlds.geometry import link_lines
from bihrl.model.worlds.mdp import MDP


class _Link(NamedTuple):
    task: str  # the first of those that share its world
    state: Hashable
    next_state: Hashable
    link_id: Hashable
    rank: int  # among parallel links with that id


class LinkList:
    """Steps from one state to another. Parallel links stay apart where they have ids or shapes to tell them by."""

    def __init__(self, study: Situation) -> None:
        first: dict[MDP, Hashable] = {}
        owner = {task: first.setdefault(world.for_goals, task) for task, world in study.worlds.items()}
        self._task = {task: str(name) if len(first) > 1 else "" for task, name in owner.items()}
        self._number: dict[_Link, int] = {}
        self._ends: list[Floats] = []
        self._lines: list[Any] = []
        self._of_world: dict[tuple[str, MDP], Ints] = {}
        self.crs = next(iter(study.worlds.values())).layout.crs

    def add(self, situation: Situation) -> Ints:
        """Take in a situation's links, and return them."""
        return np.concatenate([self._links_in(task, world.for_goals) for task, world in situation.worlds.items()])

    def tallies(self, design: Design, features: Labels) -> tuple[Ints, sparse.csr_array]:
        """Return each of a design's outcomes' link, and the features [outcome, feature] of its action."""
        names: Any = design.problem.names
        column = {name: at for at, name in enumerate(features)}
        links, tables = [], []
        for task in np.unique(design.planner.tables.tasks["state_start"], return_index=True)[1]:
            base = design.problem.mdps[task].base or design.problem.mdps[task]
            world = base.unfolded
            moves = world.pairs.transitions.copy()
            moves.eliminate_zeros()
            pair, place = row_of_each_entry(moves), world.place[moves.indices]
            place = place[np.lexsort([place, pair])]  # as `Dynamics` orders them
            own_pair = world.unfolding.pair[pair] if world.unfolding else pair
            entry = np.searchsorted(_keys(base), own_pair * len(base.states) + place)
            links.append(self._links_in(names[task][0], base)[entry])
            shown = [(at, column[name]) for at, name in enumerate(world.feature_names) if name in column]
            entries = np.ones(len(shown)), np.reshape(np.array(shown, int), (-1, 2)).T
            tables.append(
                (world.pairs.features @ sparse.csr_array(entries, (len(world.feature_names), len(column))))[pair]
            )
        return np.concatenate(links), sparse.vstack(tables, "csr")

    def coords(self) -> dict[str, Any]:
        """Return what is known of each link, as coordinates along ``link``."""
        columns = dict(zip(_Link._fields[:-1], zip(*self._number, strict=True), strict=False))
        columns["geometry"] = tuple(shapely.to_wkt(np.array(self._lines, object), rounding_precision=-1))
        texts = {name: ["" if cell is None else str(cell) for cell in cells] for name, cells in columns.items()}
        return {name: ("link", np.array(cells, object)) for name, cells in texts.items() if any(cells)}

    def ends(self) -> Floats:
        """Return where each link starts and ends on the map, [link, end, axis]; NaN in a world with no places."""
        return np.array(self._ends)

    def __len__(self) -> int:
        return len(self._number)

    def _links_in(self, task: Hashable, base: MDP) -> Ints:
        """Return the link of each of `_keys`."""
        base = base.before_link_goal or base  # which has the same pairs
        if (self._task[task], base) not in self._of_world:
            layout = base.layout
            has_lines = layout.coordinates is not None or (
                layout.geometry is not None and shapely.is_geometry(layout.geometry).all()
            )
            is_drawn = has_lines and not layout.geometry_fault and len(_keys(base)) == len(base.pairs.state)
            lines = link_lines(base.parts) if is_drawn else None
            numbers = []
            for link, pair, ends in _steps_in(self._task[task], base):
                if link not in self._number:
                    self._number[link] = len(self._number)
                    self._ends.append(np.full((2, 2), np.nan) if layout.position is None else layout.position[ends])
                    self._lines.append(None if lines is None else lines[pair])
                numbers.append(self._number[link])
            self._of_world[self._task[task], base] = np.array(numbers, np.int64)
        return self._of_world[self._task[task], base]


def _keys(base: MDP) -> Ints:
    """Return pair × states + next state, for each possible one, in order."""
    pair, successor = base.pairs.transitions.nonzero()
    return np.sort(pair.astype(np.int64) * len(base.states) + successor)


def _steps_in(task: str, base: MDP) -> Iterator[tuple[_Link, int, list[int]]]:
    ids = base.layout.link_ids
    can_tell_apart = ids is not None or base.layout.geometry is not None
    pairs, successors = np.divmod(_keys(base), len(base.states))
    seen = Counter[Hashable]()
    ends = np.column_stack([base.pairs.state[pairs], base.original[successors]])
    for pair, (tail, head) in zip(pairs.tolist(), ends.tolist(), strict=True):
        named = base.states[tail], base.states[head], ids[pair] if ids else None
        yield _Link(task, *named, seen[named]), pair, [tail, head]
        seen[named] += can_tell_apart
