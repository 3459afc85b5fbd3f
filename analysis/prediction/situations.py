"""A fit's worlds and skills before any trip has a goal, and the same under a scenario."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from bihrl.model.agents.problem import Problem
from bihrl.model.data.links import Links
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.io.labels import unknown
from bihrl.model.options.kept import adapted, kept
from bihrl.model.options.option import Option
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.closures import with_closures
from bihrl.model.worlds.effects import kind_of_effect, with_effects
from bihrl.model.worlds.mdp import MDP

type Key = tuple[Hashable, Hashable]  # a task and a goal, either of which may be None

SKILLS = ("adapt", "kept")
_SCENARIO_KEYS = ("close", "skills", "world")


class Arrival(NamedTuple):
    """The arguments of `MDP.with_goal`."""

    reward: float
    options_see_goal: bool


@dataclass(frozen=True)
class Situation:
    """All by task, which is None where there is only one. In a scenario, the options are still those of `before`."""

    worlds: Mapping[Hashable, MDP]
    options: Mapping[Hashable, Sequence[Option]]
    arrivals: Mapping[Key, Arrival]  # of the goals that are known; another gets the one that its task's all share
    before: "Situation | None" = None
    keeps_skills: bool = False

    @classmethod
    def of(cls, problem: Problem) -> "Situation":
        """Take the trajectories' goals out of a problem's tasks again."""
        worlds: dict[Hashable, MDP] = {}
        options, arrivals = {}, {}
        for name, mdp, some in zip(problem.names, problem.mdps, problem.options, strict=True):
            task, goal = name if isinstance(name, tuple) and name[1:] == (mdp.goal,) else (name, None)
            if goal is None or task not in worlds:
                worlds[task] = mdp if goal is None else mdp.for_goals.before_link_goal or mdp.for_goals
                options[task] = some
            if mdp.goal is not None:
                arrivals[task, mdp.goal] = Arrival(mdp.goal_reward, mdp.options_see_goal)
        return cls(worlds, options, arrivals)

    def key_of(self, trip: Trajectory) -> Key:
        """Name a trip's world. Where there is only one, a task's name is only a note."""
        return None if None in self.worlds and trip.task not in self.worlds else trip.task, trip.goal

    def worlds_for(self, keys: Iterable[Key]) -> dict[Key, MDP]:
        """Return the worlds with their goals. One whose goal is no longer there is left out."""
        links_of = cache(Links)
        found = dict[Key, MDP]()
        for task, goal in dict.fromkeys(keys):
            world = self.worlds[task]
            if goal is None:
                found[task, goal] = world
                continue
            if goal not in world.state_number and world.layout.link_ids and goal in links_of(world).goals:
                world = links_of(world).world_for(goal)
            if goal in world.state_number:
                found[task, goal] = world.with_goal(goal, **self._arrival(task, goal)._asdict())
        return found

    def options_for(self, keys: Iterable[Key]) -> dict[Key, Sequence[Option]]:
        """Return the options of those worlds."""

        @cache  # goals that share their options share their tables
        def changed(task: Hashable, has_goal: bool) -> Sequence[Option]:
            if self.before is None:
                return self.options[task]
            before, after = (
                world.for_goals if has_goal else world.base or world
                for world in (self.before.worlds[task], self.worlds[task])
            )
            return [
                kept(option, before) if self.keeps_skills else adapted(option, before, after)
                for option in self.options[task]
            ]

        return {(task, goal): changed(task, goal is not None) for task, goal in keys}

    def under(self, scenario: Mapping[str, Any]) -> "Situation":
        """Apply a scenario, as `predict` takes one. Its world may also be a situation, which states its own goals."""
        if not isinstance(scenario, Mapping):
            raise InputError(f"it must be a mapping with keys from {', '.join(_SCENARIO_KEYS)}")
        if strays := [key for key in scenario if key not in _SCENARIO_KEYS]:
            raise InputError(unknown("key", strays[0], _SCENARIO_KEYS))
        if (skills := scenario.get("skills", SKILLS[0])) not in SKILLS:
            raise InputError(unknown("value of skills", skills, SKILLS))
        world, closed = scenario.get("world"), scenario.get("close", ())
        if world is None and not closed:
            raise InputError("it changes nothing; give it `close` or `world`")
        changed = self if world is None else world if isinstance(world, Situation) else self._restated(world)
        worlds = _closed(changed.worlds, closed)
        return Situation(worlds, self.options, changed.arrivals, self, keeps_skills=skills == "kept")

    def with_worlds(self, worlds: Mapping[Hashable, MDP]) -> "Situation":
        """Return the situation in other worlds, which get any link or turn effects that these have."""
        kinds = _effects_in(self.worlds.values())
        lacking = {task: world for task, world in worlds.items() if kinds and not _effects_in([world])}
        extended: Any = with_effects(lacking, kinds) if lacking else {}
        return replace(self, worlds={**worlds, **extended})

    def _restated(self, given: Any) -> "Situation":
        if isinstance(given, MDP) and len({world.for_goals for world in self.worlds.values()}) == 1:
            given = dict.fromkeys(self.worlds, given)
        if not isinstance(given, Mapping) or not all(isinstance(world, MDP) for world in given.values()):
            raise InputError("world must be an MDP or, where tasks have different worlds, a mapping from task to MDP")
        if strays := [task for task in given if task not in self.worlds]:
            raise InputError(f"world: {unknown('task', strays[0], self.worlds)}")
        worlds = dict(self.worlds)
        for task, world in given.items():
            old = self.worlds[task]
            is_missing_goal = old.goal is not None and world.goal is None
            worlds[task] = (
                world.with_goal(old.goal, **self._arrival(task, old.goal)._asdict()) if is_missing_goal else world
            )
        return self.with_worlds(worlds)

    def _arrival(self, task: Hashable, goal: Hashable) -> Arrival:
        if (task, goal) in self.arrivals:
            return self.arrivals[task, goal]
        if len(shared := {arrival for (owner, _), arrival in self.arrivals.items() if owner == task}) != 1:
            cause = "the fit's goals earn different rewards" if shared else "the fit has no goal_reward"
            raise InputError(f"{cause}, so what the goal {goal!r} earns is unknown")
        return shared.pop()


def _effects_in(worlds: Iterable[MDP]) -> set[str]:
    return {kind for world in worlds for feature in world.feature_names if (kind := kind_of_effect(feature))}


def _closed(worlds: Mapping[Hashable, MDP], closed: Any) -> dict[Hashable, MDP]:
    """Close each link in the worlds that have it, which must be at least one."""
    if isinstance(closed, str) or not isinstance(closed, Iterable):
        raise InputError(f"close must be a list; try [{closed!r}]")
    if len(worlds) == 1:
        return {task: with_closures(world, closed) for task, world in worlds.items()}
    by_task: dict[Hashable, list[Any]] = {task: [] for task in worlds}
    for entry in closed:
        faults = []
        for task, world in worlds.items():
            try:
                with_closures(world, [entry])
                by_task[task].append(entry)
            except InputError as fault:
                faults.append(fault)
        if len(faults) == len(worlds):
            raise faults[0]
    return {task: with_closures(world, by_task[task]) for task, world in worlds.items()}
