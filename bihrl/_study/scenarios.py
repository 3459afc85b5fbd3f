"""A study file's demand and scenarios."""

from dataclasses import replace
from typing import Any

from bihrl._study.file import ScenarioSection, StudyFile, blaming
from bihrl._study.study import Study
from bihrl._study.worlds import merged
from bihrl.analysis.prediction.demand import Demand, read_demand
from bihrl.analysis.prediction.forecast import STUDY
from bihrl.analysis.prediction.situations import Arrival, Key, Situation
from bihrl.model.distributions.observations import only_planner
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError


def situation_of(study: Study, fitted: Situation | None = None) -> Situation:
    """Take the worlds and goals from the study, and the options and effects from `fitted`, or else from its model."""
    fitted = fitted or Situation.of(only_planner(study.model, "a prediction").problem)
    worlds = study.worlds_before_goals()
    arrivals: dict[Key, Arrival] = {
        (task, None): Arrival(section.goal_reward, section.options_see_goal)
        for task, (_, section) in worlds.items()
        if section.goal_reward is not None
    }
    return replace(fitted.with_worlds({task: world for task, (world, _) in worlds.items()}), arrivals=arrivals)


def demand_of(study: Study, situation: Situation) -> Demand | None:
    """Read the study's table of demand, if it has one."""
    if study.file.demand is None:
        return None
    with blaming(study.path, "demand"), study.reading(study.file.demand) as path:
        return read_demand(path, situation)


def scenarios_of(study: Study, situation: Situation) -> dict[str, Situation]:
    """Read and apply the study's scenarios."""
    found = {}
    for name, section in study.file.scenarios.items():
        with study.blaming(f"scenarios.{name}"):
            if name == STUDY:
                raise InputError("this is the name of the unchanged world; choose another")
            changes: dict[str, Any] = {"close": section.close, "skills": section.skills}
            if section.world.model_fields_set or section.tasks:
                changes["world"] = situation_of(study.restated(_restated_file(study.file, section)), situation)
            found[name] = situation.under(changes)
    return found


def _restated_file(file: StudyFile, section: ScenarioSection) -> StudyFile:
    if strays := [task for task in section.tasks if task not in file.tasks]:
        raise InputError(unknown("task", strays[0], file.tasks))
    # What a scenario says of the world holds in every task, also where a task has its own value.
    tasks = {task: merged(own, section.world) for task, own in file.tasks.items()}
    tasks |= {task: merged(tasks[task], keys) for task, keys in section.tasks.items()}
    return file.model_copy(update={"world": merged(file.world, section.world), "tasks": tasks})
