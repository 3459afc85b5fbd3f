"""Who sets out, from where, and for which goal."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bihrl.analysis.prediction.situations import Situation
from bihrl.model.data.links import Links
from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.distributions.observations import Observation
from bihrl.model.io.cells import as_number
from bihrl.model.io.labels import Vocabulary
from bihrl.model.io.table import Table
from bihrl.model.io.table_files import read_table
from bihrl.model.io.text_files import FilePath
from bihrl.model.runtime.limits import require_within
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError

type Source = FilePath | pd.DataFrame | Iterable[Trajectory]

_LABELS = ("start", "goal", "task", "subject")
_MOST_SIMULATED = 5000  # trips in one run, before small rows are given more
_MOST_TRIPS = 2_000_000


class Demand(NamedTuple):
    """The rows of a table."""

    rows: Sequence[Trajectory]  # of no step
    counts: Floats  # [row]


class Travellers(NamedTuple):
    """Single trips, each by one of a fit's groups. A simulation makes one with its `chance`, for `scale` real ones."""

    trips: Sequence[Trajectory]
    group: Ints  # [trip]
    row: Ints  # [trip], of the demand
    chance: Floats  # [trip], at most 1
    scale: Floats  # [trip], at least 1

    @property
    def weight(self) -> Floats:
        """How many real trips each stands for."""
        return self.scale * self.chance


def read_demand(source: Source, situation: Situation) -> Demand:
    """Read a table, or take one trip for each of some trajectories."""
    if isinstance(source, str | PathLike | pd.DataFrame):
        table = read_table(source, _LABELS)
        count = _counts(table)
        has_goals = table.name_of("goal") or any(_needs_goal(task, situation) for task in situation.worlds)
        has_tasks = None not in situation.worlds and len(situation.worlds) > 1
        blank = [None] * len(count)
        columns = (
            table.labels("start"),
            table.labels("goal") if has_goals else blank,
            table.labels("task") if has_tasks else blank,
            table.require("subject") if table.name_of("subject") else blank,
        )
        return Demand(_as_trips(zip(*columns, strict=True), situation, table.place), count)
    if not (given := as_trajectories(source, "demand, unless it is a table,")):
        raise InputError("the demand has no trip")
    cells = [(each.states[0], each.goal, each.task, each.subject) for each in given]
    return Demand(_as_trips(cells, situation, lambda row: f"the demand's trip {row}"), np.ones(len(given)))


def _needs_goal(task: Hashable, situation: Situation) -> bool:
    return not situation.worlds[task].terminal.any() and any(owner == task for owner, _ in situation.arrivals)


def _counts(table: Table) -> Floats:
    for column in ("count", *_LABELS):
        table.refuse_near_miss(column)
    if not table.name_of("count"):
        others = [name for name in table.columns if name not in map(table.name_of, _LABELS)]
        if numeric := [name for name in others if np.isfinite(list(map(as_number, table.columns[name]))).all()]:
            raise InputError(
                f"{table.header_place}: if the column {numeric[0]!r} counts the trips, name it 'count'; "
                "if each row is one trip, remove it"
            )
        return np.ones(len(table.row_names))
    count = table.numbers("count")
    if (count < 0).any():
        raise InputError(f"{table.place(int(count.argmin()))}: the count is negative")
    if not count.any():
        raise InputError(f"{table.header_place}: every count is 0")
    return count


def _as_trips(cells: Iterable[Sequence[Any]], situation: Situation, place: Callable[[int], str]) -> list[Trajectory]:
    tasks = Vocabulary("task", tuple(situation.worlds))
    states_of = cache(lambda task: Vocabulary("state", situation.worlds[task].states))
    links_of = cache(lambda task: Links(world).goals if (world := situation.worlds[task]).layout.link_ids else {})
    trips = []
    for row, (start, goal, task, subject) in enumerate(cells):
        try:
            task = next(iter(situation.worlds)) if len(situation.worlds) == 1 else tasks.find(task)
            if goal is not None and (goal in states_of(task) or goal not in links_of(task)):
                goal = states_of(task).find(goal)
            trips.append(Trajectory([states_of(task).find(start)], id=row, task=task, goal=goal, subject=subject))
        except InputError as error:
            raise InputError(f"{place(row)}: {error}") from None
    return trips


def own_travellers(observation: Observation) -> Travellers:
    """Return the data's own trips, each by whoever made it."""
    trips = [trajectory.beginning() for trajectory in observation.trajectories]
    return Travellers(trips, _groups(observation), np.arange(len(trips)), np.ones(len(trips)), np.ones(len(trips)))


def travellers_of(demand: Demand, observation: Observation, situation: Situation) -> Travellers:
    """Share each row among the groups as the data of its task and subject are shared.

    A trip whose row names no subject is by a newcomer, who remembers no other.
    """
    mix_of = cache(lambda task, subject: group_mix(observation, situation, task, subject))
    remembers = observation.design.agent.has_long_memory and any(row.subject is not None for row in demand.rows)
    scale = np.ones(len(demand.counts)) if remembers else _scales(demand.counts)
    parts = [
        (number, like, group, demand.counts[number] * share / scale[number])
        for number, row in enumerate(demand.rows)
        for like, group, share in mix_of(row.task, row.subject)
    ]
    row, likes, group, expected = zip(*parts, strict=True)
    copies = np.ceil(expected).astype(np.int64)
    require_within(int(copies.sum()), _MOST_TRIPS, "pairs of a trip and a group", "merge rows of the demand")
    part = np.repeat(np.arange(len(parts)), copies)
    trips = []
    for number, at in enumerate(part.tolist()):
        trip = demand.rows[row[at]]
        subject = f"newcomer {number + 1}" if trip.subject is None else trip.subject
        trips.append(replace(trip, subject=subject, extra=likes[at].extra))
    rows = np.take(row, part)
    return Travellers(trips, np.take(group, part), rows, np.take(expected, part) / copies[part], scale[rows])


def _scales(counts: Floats) -> Floats:
    """Return how many of a row's trips a simulated one stands for.

    A row gets its share of the simulated trips, and at least an equal one, or its counts would have too few values.
    """
    share = np.maximum(counts / counts.sum(), 1 / len(counts))
    return np.maximum(counts / np.ceil(share * _MOST_SIMULATED), 1)


def group_mix(
    observation: Observation, situation: Situation, task: Hashable, subject: Hashable
) -> list[tuple[Trajectory, int, float]]:
    """Return a trajectory of each group that may make a trip, the group's number, and its share."""
    data, group = observation.trajectories, _groups(observation).tolist()
    members: Sequence[int] = range(len(data))
    if subject is not None and len(set(group)) > 1:
        subjects = tuple(dict.fromkeys(each.subject for each in data if each.subject is not None))
        subject = Vocabulary("subject", subjects).find(subject)
        members = [at for at in members if data[at].subject == subject]
    members = [at for at in members if situation.key_of(data[at])[0] == task] or members
    like = {group[at]: data[at] for at in members}
    return [(like[number], number, n / len(members)) for number, n in Counter(group[at] for at in members).items()]


def _groups(observation: Observation) -> Ints:
    return observation.design.group[observation.design.stratum]
