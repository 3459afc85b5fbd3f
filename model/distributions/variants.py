"""A model built again with other priors or options: the rivals to hierarchy, and placebo option sets."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bihrl.model.agent.perseveration import can_repeat_at_once, unclear_step
from bihrl.model.agent.problem import coords
from bihrl.model.distributions.hierarchical_planner import PARAMETERS, HierarchicalPlanner, Observation, only_planner
from bihrl.model.options.behaviour import follow_sequence
from bihrl.model.options.navigation import head_for, states_in
from bihrl.model.options.option import Option
from bihrl.model.support.labels import Labels, unknown
from bihrl.model.support.limits import as_count
from bihrl.model.worlds.mdp import MDP

FLAT, FLAT_WITH_HABITS, OPTIONS, OPTIONS_WITH_HABITS = "flat", "flat + habits", "options", "options + habits"
_MOST_TRIES = 1000


def variant(model: pm.Model, changes: Mapping[str, Any]) -> pm.Model:
    """Return `model` with these arguments of its planner. A parameter may be a ``.dist()``, which becomes its prior."""
    planner, observation = only_planner(model, "changing a model")
    arguments, fresh = observation.arguments | dict(changes), {}
    for name in PARAMETERS.keys() & changes.keys():
        if isinstance(given := changes[name], Variable) and given.owner and isinstance(given.owner.op, MeasurableOp):
            fresh[name] = arguments.pop(name)
    kept = [
        part for own in map(arguments.get, PARAMETERS) for part in (own if isinstance(own, list | tuple) else [own])
    ]
    needed = set(ancestors([own for own in kept if isinstance(own, Variable)]))
    own_coords = dict(model.coords) | (coords(arguments["mdp"], arguments["options"]) if "options" in changes else {})
    with pm.Model(coords={dim: own for dim, own in own_coords.items() if own is not None}, model=None) as rebuilt:
        for dim in own_coords.keys() - rebuilt.coords.keys():
            rebuilt.add_coord(dim, length=int(model.dim_lengths[dim].eval()))
        _carry_over(model, rebuilt, needed)
        for name in filter(fresh.__contains__, PARAMETERS):
            arguments[name] = _add_prior(name, fresh[name], model, observation)
        HierarchicalPlanner(planner.name, **arguments)
    return rebuilt


def rivals(model: pm.Model | None = None) -> dict[str, pm.Model]:
    """Return the standard field for `compare`: a model with and without its options, and with and without habits.

    The habits are perseveration and lapse. They keep the model's own priors or values; where it has none, they get
    κ ~ Normal(0, 2) and ε ~ Beta(1, 9). If no action can be taken twice in a row, κ favours the last action in the same
    state. If actions are unknown, there is only the lapse.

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
    observation = only_planner(model, "rivals")[1]
    tasks, given, habits = observation.tasks, observation.arguments, dict[str, Any]()
    if not tasks.option_names:
        raise ValueError("the model has no candidate option, so there is nothing to compare flat planning with")
    if given["lapse"] is None:
        habits["lapse"] = pm.Beta.dist(1, 9)
    if given["perseveration"] is None and unclear_step(tasks, observation.encoded) is None:
        habits["perseveration"] = pm.Normal.dist(0, 2)
        if not any(map(can_repeat_at_once, tasks.mdps)):
            habits["repeats"] = "state"
    flat: dict[str, Any] = {"options": (), "omega": None}
    none: dict[str, Any] = {"perseveration": None, "lapse": None}
    field = {FLAT: flat | none, FLAT_WITH_HABITS: flat | habits, OPTIONS: none, OPTIONS_WITH_HABITS: habits}
    return {name: variant(model, changes) for name, changes in field.items()}


def placebos(
    model: pm.Model, options: Iterable[str] | Mapping[str, float], *, count: int = 10, seed: int | None = None
) -> dict[str, pm.Model]:
    """Return models in which the agent has random options, as many as these and of the same kinds.

    A go-to option gets another target of the same size, and a sequence other actions that can be taken in a row.
    If they `compare` as well as the model does, then any options would do.

    Parameters
    ----------
    model : pymc.Model
        It observes one `HierarchicalPlanner`.
    options : sequence of str, or mapping from str to float
        Names among its options, such as the likeliest set, or names with their weights, which are otherwise 1.
    count : int
    seed : int, optional

    Returns
    -------
    dict of pymc.Model
        ``"placebo 1"`` and so on. Each has its options switched on, and the model's other priors.
    """
    tasks, rng, names = only_planner(model, "placebos")[1].tasks, np.random.default_rng(seed), list(options)
    if strays := [name for name in names if name not in tasks.option_names]:
        raise ValueError(unknown("option", strays[0], tasks.option_names))
    if not names:
        raise ValueError("placebos need at least one option to imitate")
    models, omega = {}, dict(options) if isinstance(options, Mapping) else None
    for number in range(1, as_count(count, "count", least=1) + 1):
        drawn, by_task = dict[Option, Option](), dict[Hashable, list[Option]]()
        for task, mdp, own in zip(tasks.names, tasks.mdps, tasks.options, strict=True):
            real = [option for option in own if option.name in names]
            drawn |= {option: _imitate(option, mdp._base or mdp, rng) for option in real if option not in drawn}
            by_task[task] = [drawn[option] for option in real]
        models[f"placebo {number}"] = variant(
            model, {"options": by_task if tasks.named else by_task[None], "omega": omega}
        )
    return models


def _carry_over(model: pm.Model, rebuilt: pm.Model, needed: set[Variable]) -> None:
    for rv in filter(needed.__contains__, model.free_RVs):
        dims, transform = model.named_vars_to_dims.get(rv.name), model.rvs_to_transforms[rv]
        rebuilt.register_rv(rv, rv.name, dims=dims, default_transform=transform)
    for variable in [*model.deterministics, *model.potentials]:
        is_whole = set(ancestors([variable], model.basic_RVs)) & {*model.basic_RVs} <= needed
        if variable in model.potentials and not is_whole:
            raise ValueError(f"the potential {variable.name!r} depends on a variable that would be replaced")
        if is_whole:
            (rebuilt.potentials if variable in model.potentials else rebuilt.deterministics).append(variable)
            rebuilt.add_named_variable(variable, model.named_vars_to_dims.get(variable.name))


def _add_prior(name: str, distribution: Any, old: pm.Model, observation: Observation) -> Variable:
    """Give a distribution the name, the dims and the shape of the variable that it replaces."""
    before, axis = observation.arguments[name], PARAMETERS[name]
    if isinstance(before, Variable) and before.name in old.named_vars:
        name = str(before.name)
        dims, shape = old.named_vars_to_dims.get(name), old[name].shape.eval(mode="FAST_COMPILE")
    else:
        labels = {"feature": observation.tasks.feature_names, "option": observation.tasks.option_names}
        dims, shape = (axis,) if axis in old.coords else None, [len(labels[axis])] if axis else []
    sized: Any = change_dist_size(distribution, tuple(shape[: len(shape) - distribution.owner.op.ndim_supp]))
    return pm.modelcontext(None).register_rv(sized, name, dims=dims)


def _imitate(option: Option, mdp: MDP, rng: np.random.Generator) -> Option:
    recipe: Any = option._behaviour_in
    if recipe.func is follow_sequence:
        for _ in range(_MOST_TRIES):
            actions = _wander(mdp, len(recipe.args[0]), rng)
            if len(actions) == len(recipe.args[0]) and actions != tuple(recipe.args[0]):
                return Option.sequence(option.name, actions)
        raise ValueError(f"option {option.name!r}: found no other sequence of its length that can be taken")
    if recipe.func is not head_for:
        raise ValueError(f"option {option.name!r}: a placebo can imitate only a go-to option or a sequence")
    # In a grid, a place is a cell with all its states.
    where: Any = mdp._layout.position if mdp._layout.is_grid else np.arange(len(mdp.states))[:, None]
    place, target = (
        np.unique(np.nan_to_num(where, nan=-1), axis=0, return_inverse=True)[1],
        states_in(recipe.args[0], mdp),
    )
    others, size = np.setdiff1d(place[~mdp.terminal], place[target]), len(np.unique(place[target]))
    if len(others) < size:
        raise ValueError(f"option {option.name!r}: the world has no other place as large as its target")
    states = [mdp.states[k] for k in np.flatnonzero(np.isin(place, rng.choice(others, size, replace=False)))]
    return Option(option.name, partial(head_for, states, *recipe.args[1:]))


def _wander(mdp: MDP, length: int, rng: np.random.Generator) -> Labels:
    """Take random actions from a random state, up to a terminal one. On a graph, few sequences of nodes are paths."""
    pairs, state, actions = mdp._pairs, rng.choice(np.flatnonzero(~mdp.terminal)), list[Hashable]()
    while len(actions) < length and not mdp.terminal[state]:
        pair = rng.choice(np.flatnonzero(pairs.state == state))
        actions.append(mdp.actions[pairs.action[pair]])
        state = rng.choice(pairs.transitions[[pair]].indices)
    return tuple(actions)
