"""A study file's demand and scenarios."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import xarray as xr

from bihrl._study.file import ScenarioSection, blaming
from bihrl._study.study import Study
from bihrl._study.worlds import merged
from bihrl.analysis.prediction.demand import Demand, read_demand
from bihrl.analysis.prediction.forecast import STUDY
from bihrl.analysis.prediction.predict import predict_in
from bihrl.analysis.prediction.situations import Arrival, Key, Situation
from bihrl.model.distributions.observations import only_planner
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError


class Outlook:
    """What a study asks to be predicted, read and checked before any fit.

    Attributes
    ----------
    situation : Situation
    demand : Demand or None
    scenarios : dict of Situation
    hashes : dict
        Of the files that these were read from, and of the study's.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self.situation = situation_of(study)
        self.demand = demand_of(study, self.situation)
        self.scenarios = {}
        for name, section in study.file.scenarios.items():
            with self._blaming(name):
                self.scenarios[name] = self.situation.under(self._changes(name, section))
        self.hashes = study.hashes_so_far()

    def predict(self, idata: xr.DataTree, **settings: Any) -> xr.Dataset:
        """Predict from the study's fit, with the keywords of `predict`."""
        return predict_in(self.situation, idata, self._study.model, self.demand, self.scenarios, **settings)

    def _changes(self, name: str, section: ScenarioSection) -> Mapping[str, Any]:
        file = self._study.file
        if name == STUDY:
            raise InputError("this is the name of the unchanged world; choose another")
        if strays := [task for task in section.tasks if task not in file.tasks]:
            raise InputError(unknown("task", strays[0], file.tasks))
        changes: dict[str, Any] = {"close": section.close, "skills": section.skills}
        if section.world.model_fields_set or section.tasks:
            # What a scenario says of the world holds in every task, also where a task has its own value.
            tasks = {task: merged(own, section.world) for task, own in file.tasks.items()}
            tasks |= {task: merged(tasks[task], keys) for task, keys in section.tasks.items()}
            restated = file.model_copy(update={"world": merged(file.world, section.world), "tasks": tasks})
            changes["world"] = situation_of(self._study.restated(restated), self.situation)
        return changes

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            cause = str(error).removeprefix(f"{self._study.path}: ")
            raise InputError(f"{self._study.path}: scenarios.{name}: {cause}") from None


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
