"""A search's estimates in the user's terms: options with names, and parameters with labels."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bihrl.analysis.discovery.skill_file import SavedLearned, SavedSequence, SavedSkill, SavedSubgoal
from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.training_data import OWN_DISCOUNT, TrainingData
from bihrl.model.agents.planners.planner import FullPlanner
from bihrl.model.agents.problem import Options
from bihrl.model.io.labels import as_index
from bihrl.model.options.named import Named
from bihrl.model.options.option import Option
from bihrl.model.solvers.learned import Coefficients

_MOST_SOUGHT = 3


class FittedAgent(NamedTuple):
    """An estimate, with its skills in the estimate's order."""

    options: Options
    parameters: dict[str, Any]  # as `log_likelihood` takes them, with `agent` unless that is the default
    saved: list[SavedSkill]
    seeks: list[str]  # the features that each rewards most, beyond what all learned skills share


def agent_of(data: TrainingData, estimate: Estimate, found_in: frozenset[str] = frozenset()) -> FittedAgent:
    """Name an estimate's skills. The learned ones are numbered from the most used."""
    features = data.problem.feature_names
    saved = [_saved(skill) for skill in estimate.named]
    named = [(skill, replace(skill.option(skill.name), _found_in=found_in)) for skill in estimate.named]
    seeks = [""] * len(named)
    learned = []
    use = data.acting(estimate).sum(axis=0)[len(named) :]
    ranks = np.argsort(np.argsort(np.negative(use))) + 1
    for rank, row, own in zip(ranks, estimate.coefficients(data.size), estimate.own, strict=True):
        name = f"learned_{rank}"
        parts = Coefficients.unpacked(row, len(features))._asdict()
        termination = float(parts.pop("termination"))
        learned.append(
            replace(Option.learned(name, termination=termination, discount=OWN_DISCOUNT, **parts), _found_in=found_in)
        )
        by_text: dict[str, Any] = {
            part: dict(zip(map(str, features), row.tolist(), strict=True)) for part, row in parts.items()
        }
        saved.append(SavedLearned(name=name, termination=termination, discount=OWN_DISCOUNT, **by_text))
        reward = Coefficients.unpacked(own, len(features)).reward
        seeks.append(", ".join(str(features[at]) for at in np.argsort(-reward)[:_MOST_SOUGHT] if reward[at] > 0))

    parameters = data.parameters(estimate)
    parameters["theta"] = pd.Series(parameters["theta"], as_index(features), name="theta")
    parameters["omega"] = dict(zip([skill.name for skill in saved], estimate.omega.tolist(), strict=True))
    agent = data.priors(estimate.ingredients).agent
    if agent.cues or type(agent.planner) is not FullPlanner:
        parameters["agent"] = agent
    return FittedAgent(data.by_task(named, learned), parameters, saved, seeks)


def _saved(skill: Named) -> SavedSkill:
    actions = list(map(str, skill.actions))
    if skill.is_sequence:
        return SavedSequence(name=skill.name, sequence=actions)
    return SavedSubgoal(name=skill.name, go_to=str(skill.target), cost=skill.cost, ties=actions)
