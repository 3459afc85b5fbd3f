"""The rivals to hierarchy: what else an agent with options can be mistaken for."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bihrl.analysis.comparison.extras import NO_SUBJECTS, Extras, shown_as, split_by_subject
from bihrl.inference.mcmc.variables import is_real
from bihrl.model.agents import rival
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.planners.look_ahead import LookAhead
from bihrl.model.agents.planners.planner import FullPlanner, Planner
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.ops import parameters_of
from bihrl.model.distributions.variants import Extension, choices_alone, variant
from bihrl.model.support.errors import InputError

FLAT, OPTIONS = "flat", "options"  # how the names of the standard models begin
FORESIGHT = "rival_foresight"  # the variable by which the standard look-ahead is known
_ROOT_MEAN = 0.3  # of a weight's square root. At 0 that has no gradient, so a search could not leave it
_ROOT_SPREAD = 0.5  # between subjects, in proportion


class RivalModels(NamedTuple):
    """Models to compare."""

    models: dict[str, pm.Model]
    gaps: list[str]  # the rivals that could not be built, or only in part


class Recipe(NamedTuple):
    """The arguments of `variant`, which make one model out of another."""

    changes: dict[str, Any]
    extensions: list[Extension]

    @classmethod
    def adding(cls, *extensions: Extension) -> "Recipe":
        """Change no argument but by these."""
        return cls({}, list(extensions))

    def then(self, other: "Recipe") -> "Recipe":
        """Follow this with another."""
        return Recipe(self.changes | other.changes, self.extensions + other.extensions)

    def applied_to(self, model: pm.Model) -> pm.Model:
        """Return the new model."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the model itself has given them
            return variant(model, *self)


def rivals(model: pm.Model | None = None, *, full: bool = False) -> dict[str, pm.Model]:
    """Return the standard models for `compare`: the strongest flat rivals, and their twins with options.

    The *extras* are all that the data can show and the model lacks: a free β, discount and θ, habits, the built-in cues
    with memory within and across goals, the learner, a liking for each candidate's target, a habit for each pair of
    actions in a candidate sequence, and differences between subjects. The model's own priors, planner and cues are
    kept, but indicators of options become continuous weights. Step times are left out. A warning names any rival that
    is missing or blunted.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one. It observes one `HierarchicalPlanner`, which has options.
    full : bool
        Whether to add a flat model for each kind of extra alone, such as ``"flat + habits"``.

    Returns
    -------
    dict of pymc.Model
        ``"flat"``, ``"flat + extras"``, ``"flat + extras + look-ahead"``, and the same with ``"options"``, from the
        simplest on. A model that does not plan to the end also meets ``"… + extras + full planner"``.
    """
    found = standard_rivals(pm.modelcontext(model), full=full)
    for gap in found.gaps:
        if gap != NO_SUBJECTS:  # which is just so for one agent's data
            warnings.warn(gap, stacklevel=2)
    return found.models


def standard_rivals(model: pm.Model, fitted: pm.Model | None = None, *, full: bool = False) -> RivalModels:
    """See `rivals`. For a `model` of held-out trajectories, the extras are those of the one that is `fitted`."""
    if not only_planner(model, "rivals").problem.option_names:
        raise InputError("the model has no candidate option, so there is nothing to compare flat planning with")
    model, fitted = choices_alone(model, "rivals"), fitted or model
    extras = Extras(fitted)
    minds, gaps = minds_of(model, extras)
    models = {}
    for side, plain in {FLAT: Recipe({"options": (), "omega": None}, []), OPTIONS: continuous_weights(fitted)}.items():
        models[side] = plain.applied_to(model)
        for name, extension in extras.extensions.items() if full and side == FLAT else ():
            models[f"{side} + {name}"] = plain.then(Recipe.adding(extension)).applied_to(model)
        models |= {f"{side} + {name}": plain.then(mind).applied_to(model) for name, mind in minds.items()}
    return RivalModels(models, gaps)


def minds_of(model: pm.Model, extras: Extras) -> tuple[dict[str, Recipe], list[str]]:
    """Return the extras under the model's own planner and under each rival one, by name; and the gaps."""
    observation = only_planner(model, "rivals")
    problem, gaps = observation.problem, list(extras.gaps)
    planners: dict[str, Planner] = {}
    if problem.learned_kinds:
        gaps.append("no rival has limited foresight, as learned options need the full planner")
    else:
        planners["look-ahead"] = rival.short_sighted(problem)
    if not isinstance(own := observation.design.agent.description.planner, FullPlanner):
        planners["full planner"] = FullPlanner()
    minds = {"extras": Recipe.adding(*extras.extensions.values())}
    for name, planner in planners.items():
        # A look-ahead is short-sighted already, and a free discount is dear.
        more = [each for key, each in extras.extensions.items() if key != "discount" or name != "look-ahead"]
        replanned = partial(_plan_by, planner, rival.reward_scale(problem))
        minds[f"extras + {name}"] = Recipe(dict.fromkeys(own.parameters), [replanned, *more])
    return minds, gaps


def with_extras(model: pm.Model, extras: Extras) -> pm.Model:
    """Return any model as it would be among the standard ones: with its extras, and with continuous weights."""
    recipe = continuous_weights(model).then(Recipe.adding(*extras.extensions.values()))
    return recipe.applied_to(choices_alone(model, "rivals"))


def continuous_weights(model: pm.Model) -> Recipe:
    """Put continuous weights in place of a discrete ω, which include its values 0 and 1."""
    observation = only_planner(model, "rivals")
    omega = parameters_of(observation.rv)["omega"]
    if all(map(is_real, set(ancestors([omega])) & set(model.free_RVs))):
        return Recipe.adding()
    differs = (
        len(observation.process.shapes["omega"]) > 1
        and len({trajectory.subject for trajectory in observation.trajectories}) > 1
    )
    return Recipe({"omega": None}, [partial(_add_weights, observation.problem.option_names, differs)])


def _add_weights(options: Iterable[str], differs: bool, arguments: dict[str, Any]) -> None:
    """Give the weights' square roots Normal priors, so that an option that is not used has a weight of nearly 0."""
    pm.modelcontext(None).add_coord("weighted_option", list(options))
    root = pm.Normal("omega_root", _ROOT_MEAN, 1, dims="weighted_option")
    arguments["omega"] = shown_as("omega", root**2, "weighted_option")
    if differs:
        subject = split_by_subject(arguments)
        ratio = 1 + pm.Normal("omega_difference", 0, _ROOT_SPREAD, dims="differing_subject")
        arguments["omega"] = arguments["omega"] * ratio[subject, None] ** 2


def _plan_by(planner: Planner, scale: float, arguments: dict[str, Any]) -> None:
    agent = arguments["agent"] or Agent()
    arguments["agent"] = Agent(planner, agent.cues, agent.memory)
    if isinstance(planner, LookAhead):
        pm.modelcontext(None).add_coord("guess", list(planner.heuristic))
        mean = -scale * np.array([name == "distance" for name in planner.heuristic])
        arguments["heuristic"] = pm.Normal("rival_heuristic", mean, rival.HEURISTIC_SD * scale, dims="guess")
        arguments["foresight"] = pm.Beta(FORESIGHT, *rival.SHARES["foresight"])
