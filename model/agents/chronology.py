"""The order in which trajectories were made, and whose memory each belongs to."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.cues.history import Chronology
from bihrl.model.data.columns import groups_by, require_subjects
from bihrl.model.data.links import Links, world_with
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.kernels.rows import Starts
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Tasks, Worlds

_NAMES = ("subject", "task", "goal")  # a trajectory may well have none of these


def remembered_among(
    history: Sequence[Trajectory], trajectories: Sequence[Trajectory], agent: CompiledAgent
) -> list[Trajectory]:
    """Return those of `history` that come before a modelled trajectory that can recall them."""
    if not history or not agent.has_long_memory:
        return []
    numbered = {(each.subject, each.number) for each in trajectories}
    if any(each.number is None or (each.subject, each.number) in numbered for each in history):
        # Its numbers are of another count, as where it was read from a file of its own.
        history = [Trajectory(each.states, each.actions, **each.names() | {"number": None}) for each in history]
    everything = [*trajectories, *history]
    memories = _memories(everything, agent)
    later: set[int] = set()
    later_subjects: set[Hashable] = set()
    kept = []
    for at in _in_order(everything, len(trajectories), agent)[::-1]:
        subject = everything[at].subject
        if at < len(trajectories):
            later.update(memories[:, at])
            later_subjects |= {subject} if agent.repeats == "state" and subject is not None else set()
        elif later.intersection(memories[:, at]) or subject in later_subjects:
            kept.append(at)
    return [everything[at] for at in sorted(kept)]


def with_goals_of(history: Sequence[Trajectory], mdp: Worlds) -> Worlds:
    """Add a task for each goal that only `history` has, like the other goals in its world."""
    tasks = Tasks(mdp)
    worlds = dict(zip(tasks.names, tasks.mdps, strict=True))
    links_of = cache(Links)
    for task, goal in dict.fromkeys((each.task, each.goal) for each in history if each.goal is not None):
        alike = {
            name: world
            for name, world in worlds.items()
            if world.base and name in ((task, world.goal), (None, world.goal))
        }
        if not alike or any(world.goal == goal for world in alike.values()):
            continue
        if len({world.goal_reward for world in alike.values()}) > 1:
            raise InputError(f"history: no world has its goal {goal!r}; give goal_tasks those trajectories too")
        (owner, _), like = next(iter(alike.items()))
        assert like.base is not None
        world = world_with(goal, like.base.before_link_goal or like.base, links_of)
        worlds[owner, goal] = world.with_goal(goal, reward=like.goal_reward, options_see_goal=like.options_see_goal)
    return worlds if len(worlds) > len(tasks.names) else mdp


def chronology_of(agent: CompiledAgent, starts: Starts, group: Ints, trajectories: Sequence[Trajectory]) -> Chronology:
    """Put trajectories in order. Those that have no `group` come last, and are only remembered."""
    n_modelled, n_all = len(group), len(starts.task)
    memories = np.zeros((1, n_all), np.int64)
    order = np.argsort(starts.subject, stable=True)
    if agent.has_long_memory:
        require_subjects(trajectories, "each subject has a memory of their own")
    if any(cue.has_memory for cue in agent.cues.values()):
        memories = _memories(trajectories, agent)
        order = order if "subject" in agent.description.memory else np.arange(n_all)
    memory = memories[0]
    group = np.pad(group, (0, n_all - n_modelled))
    if n_all > n_modelled:
        order = _in_order(trajectories, n_modelled, agent)
        next_group: dict[int, int] = {}
        for at in order[::-1]:
            if at < n_modelled:
                next_group[memory[at]] = group[at]
            group[at] = next_group.get(memory[at], 0)
    division = [agent.divisions.index(cue.memory) if cue.memory else 0 for cue in agent.cues.values()]
    return Chronology(starts, memory, group, order, n_modelled, memories, np.array(division, np.int64))


def _memories(trajectories: Sequence[Trajectory], agent: CompiledAgent) -> Ints:
    """Give each memory a number, [division, trajectory]."""
    if not any(cue.has_memory for cue in agent.cues.values()):
        return np.arange(len(trajectories))[None]
    number: dict[Hashable, int] = {}
    memories = []
    for division in agent.divisions:
        try:
            columns = [
                [getattr(each, name) for each in trajectories] if name in _NAMES else groups_by(trajectories, name)[1]
                for name in division
            ]
        except InputError as error:
            raise InputError(f"memory: {error}") from None
        keys = zip([division] * len(trajectories), *columns, strict=True)
        memories.append([number.setdefault(key, len(number)) for key in keys])
    return np.array(memories, np.int64)


def _in_order(trajectories: Sequence[Trajectory], n_modelled: int, agent: CompiledAgent) -> Ints:
    """Go by each subject's numbers. Where those are unknown, what is only remembered came first."""
    rank: dict[Hashable, int] = {}
    subject = [rank.setdefault(each.subject, len(rank)) for each in trajectories]
    numbers: Any = [each.number for each in trajectories]
    is_modelled = np.arange(len(trajectories)) < n_modelled
    is_shared = "subject" not in agent.description.memory and any(cue.has_memory for cue in agent.cues.values())
    if None in numbers:
        return np.argsort(is_modelled, stable=True) if is_shared else np.lexsort([is_modelled, np.array(subject)])
    if is_shared and len(rank) > 1:
        raise InputError(
            "several subjects share a memory, and the order of held-out trials is known only within each subject; "
            "add subject to memory, or put the trials that came first in a file of their own, as history"
        )
    return np.lexsort([is_modelled, numbers, subject])
