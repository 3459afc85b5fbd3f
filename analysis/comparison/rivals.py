"""The rivals to hierarchy: what else an agent with options can be mistaken for."""

import warnings
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bihrl.model.agents.cues import HABITS, can_repeat_at_once
from bihrl.model.agents.design import unclear_step
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.distributions.ops import parameters_of
from bihrl.model.distributions.variants import Extension, split_groups, variant
from bihrl.model.io.labels import Labels, coordinate
from bihrl.model.options.models import behaviour_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks

FLAT, OPTIONS = "flat", "options"  # how the names of the two sides begin
_MOST_PLACES = 20
_MOST_DIFFERENCES = 500  # subjects × (features + 1)


class Field(NamedTuple):
    """Models to compare."""

    models: dict[str, pm.Model]
    gaps: list[str]  # the rivals that could not be built, or only in part


def rivals(model: pm.Model | None = None, *, full: bool = False) -> dict[str, pm.Model]:
    """Return a field for `compare`: a model with and without its options, and with and without their rivals.

    The habits are those that the model has, with its own priors or values. Where it has no perseveration or no lapse,
    they get κ ~ Normal(0, 2) and ε ~ Beta(1, 9). If no action can be taken twice in a row, κ favours the last action in
    the same state. If actions are unknown, no κ is added. A warning names any rival that is missing or blunted.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one. It observes one `HierarchicalPlanner`, which has options.
    full : bool
        Whether to build the field of ``bihrl compare``. Its habits include backtracking, ρ ~ Normal(0, 3). It adds
        agents who like the places that the options go to, and subjects who differ in θ and β, where those apply.

    Returns
    -------
    dict of pymc.Model
        ``"flat"``, ``"flat + habits"``, ``"options"`` and ``"options + habits"``, from the simplest on. The further
        models of the full field follow those of their own side, with names such as ``"flat + habits + places"``.
    """
    field = build_field(pm.modelcontext(model), full=full)
    for gap in field.gaps:
        warnings.warn(gap, stacklevel=2)
    return field.models


def build_field(model: pm.Model, *, full: bool) -> Field:
    """See `rivals`."""
    observation = only_planner(model, "rivals")
    if not observation.problem.option_names:
        raise InputError("the model has no candidate option, so there is nothing to compare flat planning with")
    gaps: list[str] = []
    habits = _habits(observation, full, gaps)
    extras = {}
    if full:
        built = {"places": _liking_places(observation, gaps)}
        if not _subjects_differ_already(model, observation):
            built["subjects"] = _differing_subjects(observation, gaps)
        extras = {name: extension for name, extension in built.items() if extension}
    flat: dict[str, Any] = {"options": (), "omega": None}
    no_habits = dict.fromkeys((*HABITS, "lapse"))

    def with_habits(side: str, changes: dict[str, Any], *names: str) -> dict[str, pm.Model]:
        extensions = [extras[name] for name in names]
        return {" + ".join([side, "habits", *names]): variant(model, changes | habits, extensions)}

    models = {FLAT: variant(model, flat | no_habits)} | with_habits(FLAT, flat)
    for name in extras:
        models |= with_habits(FLAT, flat, name)
    if len(extras) > 1:
        models |= with_habits(FLAT, flat, *extras)
    models |= {OPTIONS: variant(model, no_habits)} | with_habits(OPTIONS, {})
    if extras:
        models |= with_habits(OPTIONS, {}, *extras)
    return Field(models, gaps)


def _habits(observation: Observation, full: bool, gaps: list[str]) -> dict[str, Any]:
    """Return priors for the habits that the model lacks."""
    problem = observation.problem
    given = parameters_of(observation.rv)
    habits: dict[str, Any] = {}
    if "lapse" not in given:
        habits["lapse"] = pm.Beta.dist(1, 9)
    can_turn_back = any(
        base.graph.multiply(base.graph.T).sum() > (base.graph.diagonal() ** 2).sum() for base in problem.bases
    )
    if full and can_turn_back and "backtracking" not in given:
        habits["backtracking"] = pm.Normal.dist(0, 3)
    lacks_backtracking = can_turn_back and "backtracking" not in given | habits
    advice = "; pass full=True, which adds backtracking" if lacks_backtracking else ""
    if "perseveration" in given:
        return habits
    if unclear_step(problem, observation.encoded) is not None:
        gaps.append(f"no rival perseveres, as the actions are not recorded and do not follow from the states{advice}")
        return habits
    habits["perseveration"] = pm.Normal.dist(0, 2)
    if not can_repeat_at_once(problem):
        habits["repeats"] = "state"
        if lacks_backtracking:
            gaps.append(
                f"no action can be taken twice in a row, so no habit here can fit an agent who keeps going{advice}"
            )
    return habits


def _reward_scale(observation: Observation) -> float:
    """Return what a typical step costs or pays, which sets the scale of the rivals' priors."""
    rewards = np.concatenate([base.pairs.base_reward for base in observation.problem.bases])
    return float(np.median(abs(rewards[rewards != 0]))) if rewards.any() else 1.0


def _liking_places(observation: Observation, gaps: list[str]) -> Extension | None:
    """Give the agent a free reward for entering each candidate's target."""
    problem = observation.problem
    places: dict[str, dict[MDP, Labels]] = {}
    for base, options in dict.fromkeys(zip([mdp.base or mdp for mdp in problem.mdps], problem.options, strict=True)):
        for option in options:
            if (target := behaviour_of(option, base).target) is not None:
                places.setdefault(option.name, {})[base] = tuple(base.states[state] for state in np.flatnonzero(target))
    by_target = {tuple(by_base.items()): name for name, by_base in reversed(places.items())}
    names = [name for name in places if name in by_target.values()]
    if len(names) > _MOST_PLACES:
        visits = Counter[Hashable](state for trajectory in observation.trajectories for state in trajectory.states)
        gaps.append(f"only the {_MOST_PLACES} most visited of the candidates' {len(names):,} targets can be liked")
        names.sort(key=lambda name: -sum(visits[state] for states in places[name].values() for state in states))
    liked = {f"place of {name}": places[name] for name in names[:_MOST_PLACES]}
    return partial(_add_liking, liked, _reward_scale(observation)) if liked else None


def _add_liking(places: dict[str, dict[MDP, Labels]], scale: float, arguments: dict[str, Any]) -> None:
    tasks = Tasks(arguments["mdp"])
    larger = {
        base: base.with_state_features({name: by_base.get(base, ()) for name, by_base in places.items()})
        for base in tasks.bases
    }
    mdps = {name: mdp.with_base(larger[mdp.base or mdp]) for name, mdp in zip(tasks.names, tasks.mdps, strict=True)}
    arguments["mdp"] = mdps if tasks.named else mdps[None]
    pm.modelcontext(None).add_coord("liked_place", list(places))
    liking = pm.Normal("liking", 0, 2 * scale, dims="liked_place")
    theta = pt.as_tensor(arguments["theta"]).astype("float64")
    joined = pt.concatenate([theta, pt.broadcast_to(liking, (*theta.shape[:-1], len(places)))], axis=-1)
    listed = [*tasks.feature_names, *places]
    arguments["theta"] = joined[..., [listed.index(name) for name in Tasks(arguments["mdp"]).feature_names]]


def _subjects_differ_already(model: pm.Model, observation: Observation) -> bool:
    """Say whether β, and θ if there are features, are each subject's own."""
    given = parameters_of(observation.rv)
    by_subject = {rv for rv in model.free_RVs if "subject" in model.named_vars_to_dims.get(rv.name, ())}
    names = ["beta", "theta"] if observation.problem.feature_names else ["beta"]
    return all(by_subject.intersection(ancestors([given[name]])) for name in names)


def _differing_subjects(observation: Observation, gaps: list[str]) -> Extension | None:
    """Let each subject's θ and β stray from the population's, by as much as the data ask."""
    subjects = [trajectory.subject for trajectory in observation.trajectories]
    if set(subjects) == {None}:
        gaps.append("no rival lets subjects differ, as the trajectories name none")
        return None
    n_subjects, features = len(set(subjects)), observation.problem.feature_names
    if n_subjects == 1:
        return None
    if n_subjects * (len(features) + 1) > _MOST_DIFFERENCES:
        gaps.append(
            f"no rival lets subjects differ, as {n_subjects:,} with {len(features):,} features each are too many"
        )
        return None
    return partial(_add_differences, subjects, features, _reward_scale(observation))


def _add_differences(subjects: list[Hashable], features: Labels, scale: float, arguments: dict[str, Any]) -> None:
    model = pm.modelcontext(None)
    number = {subject: at for at, subject in enumerate(dict.fromkeys(subjects))}
    model.add_coord("differing_subject", coordinate(number))
    subject = split_groups(arguments, np.array([number[subject] for subject in subjects]))
    log_ratio = pm.Normal("beta_difference", 0, pm.HalfNormal("beta_spread", 0.5), dims="differing_subject")
    arguments["beta"] = arguments["beta"] * pt.exp(log_ratio[subject])
    if features:
        model.add_coord("differing_feature", coordinate(features))
        spread = pm.HalfNormal("theta_spread", scale, dims="differing_feature")
        difference = pm.Normal("theta_difference", 0, spread, dims=("differing_subject", "differing_feature"))
        now = Tasks(arguments["mdp"]).feature_names  # it may have grown by the liked places
        placing = np.array([[feature == other for other in now] for feature in features], float)
        arguments["theta"] = arguments["theta"] + difference[subject] @ placing
