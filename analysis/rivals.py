"""The rivals to hierarchy: what else an agent with options can be mistaken for."""

from typing import Any

import pymc as pm

from bihrl.model.agent.habits import can_repeat_at_once, unclear_step
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.ops import parameters_of
from bihrl.model.distributions.variants import variant
from bihrl.model.support.parameters import UNFORESEEN

FLAT, FLAT_WITH_HABITS, OPTIONS, OPTIONS_WITH_HABITS = "flat", "flat + habits", "options", "options + habits"


def rivals(model: pm.Model | None = None) -> dict[str, pm.Model]:
    """Return the standard field for `compare`: a model with and without its options, and with and without habits.

    The habits are those that the model has, with its own priors or values. Where it has no perseveration or no lapse,
    they get κ ~ Normal(0, 2) and ε ~ Beta(1, 9). If no action can be taken twice in a row, κ favours the last action in
    the same state. If actions are unknown, no κ is added.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one. It observes one `HierarchicalPlanner`, which has options.

    Returns
    -------
    dict of pymc.Model
        ``"flat"``, ``"flat + habits"``, ``"options"`` and ``"options + habits"``, from the simplest on.
    """
    model = pm.modelcontext(model)
    observation = only_planner(model, "rivals")
    problem = observation.problem
    if not problem.option_names:
        raise ValueError("the model has no candidate option, so there is nothing to compare flat planning with")
    given = parameters_of(observation.rv)
    habits: dict[str, Any] = {}
    if "lapse" not in given:
        habits["lapse"] = pm.Beta.dist(1, 9)
    if "perseveration" not in given and unclear_step(problem, observation.encoded) is None:
        habits["perseveration"] = pm.Normal.dist(0, 2)
        if not can_repeat_at_once(problem):
            habits["repeats"] = "state"
    flat: dict[str, Any] = {"options": (), "omega": None}
    no_habits = dict.fromkeys(UNFORESEEN)
    field = {FLAT: flat | no_habits, FLAT_WITH_HABITS: flat | habits, OPTIONS: no_habits, OPTIONS_WITH_HABITS: habits}
    return {name: variant(model, changes) for name, changes in field.items()}
