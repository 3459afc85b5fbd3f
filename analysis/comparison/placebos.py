"""Models whose options are random imitations of the real ones."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bihrl.inference.results.draws import pooled, settings_at
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.variants import variant
from bihrl.model.io.labels import Labels, unknown
from bihrl.model.options.behaviour import ActionSequence
from bihrl.model.options.exits import Exit
from bihrl.model.options.navigation import GoTo, states_in
from bihrl.model.options.option import Option
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP

_MOST_TRIES = 1000
_ENOUGH_DRAWS = 400


def placebos(
    model: pm.Model, options: Iterable[str] | Mapping[str, float], *, count: int = 10, seed: int | None = None
) -> dict[str, pm.Model]:
    """Return models in which the agent has random options, as many as these and of the same kinds.

    A go-to option gets another target of the same size, a sequence other actions that can be taken in a row, and a
    cluster's option another link out of a connected set of as many states.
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
    problem = only_planner(model, "placebos").problem
    rng = np.random.default_rng(seed)
    names = list(options)
    if strays := [name for name in names if name not in problem.option_names]:
        raise InputError(unknown("option", strays[0], problem.option_names))
    if not names:
        raise InputError("placebos need at least one option to imitate")
    omega = dict(options) if isinstance(options, Mapping) else None
    models = {}
    for number in range(1, as_count(count, "count", least=1) + 1):
        imitations = dict[Option, Option]()
        by_task = dict[Hashable, list[Option]]()
        for task, mdp, candidates in zip(problem.names, problem.mdps, problem.options, strict=True):
            real = [option for option in candidates if option.name in names]
            imitations |= {
                option: _imitate(option, mdp.base or mdp, rng) for option in real if option not in imitations
            }
            by_task[task] = [imitations[option] for option in real]
        changes = {"options": by_task if problem.named else by_task[None], "omega": omega}
        models[f"placebo {number}"] = variant(model, changes)
    return models


def likely_options(idata: xr.DataTree, model: pm.Model) -> dict[str, float]:
    """Return the heaviest options, each with its mean weight when on: as many as are expected, and at least one."""
    agent = only_planner(model, "this").design.agent
    settings = np.concatenate(settings_at(model, pooled(idata, model, most=_ENOUGH_DRAWS)))
    omega = pd.DataFrame(settings[:, agent.columns["omega"]], columns=agent.problem.option_names)
    heaviest = omega.mean().nlargest(max(round((omega > 0).sum(axis=1).mean()), 1)).index
    return omega[omega > 0].mean().fillna(1)[heaviest].to_dict()


def _imitate(option: Option, mdp: MDP, rng: np.random.Generator) -> Option:
    kind = option.kind
    if isinstance(kind, ActionSequence):
        for _ in range(_MOST_TRIES):
            actions = _wander(mdp, len(kind.actions), rng)
            if len(actions) == len(kind.actions) and actions != kind.actions:
                return Option.sequence(option.name, actions)
        raise InputError(f"option {option.name!r}: found no other sequence of its length that can be taken")
    if isinstance(kind, Exit):
        for _ in range(_MOST_TRIES):
            other = _random_exit(kind, mdp, rng)
            if other and (set(other.cluster), other.head) != (set(kind.cluster), kind.head):
                return replace(option, kind=other)
        raise InputError(f"option {option.name!r}: found no other cluster of its size with a way out")
    if not isinstance(kind, GoTo):
        raise InputError(
            f"option {option.name!r}: a placebo can imitate only a go-to option, a sequence or a cluster's"
        )
    # In a grid, a place is a cell with all its states.
    position = mdp.layout.position if mdp.layout.is_grid else None
    where = np.arange(len(mdp.states))[:, None] if position is None else np.nan_to_num(position, nan=-1)
    place = np.unique(where, axis=0, return_inverse=True)[1]
    taken = np.unique(place[states_in(kind.target, mdp)])
    others = np.setdiff1d(place[~mdp.terminal], taken)
    if len(others) < len(taken):
        raise InputError(f"option {option.name!r}: the world has no other place as large as its target")
    is_target = np.isin(place, rng.choice(others, len(taken), replace=False))
    return replace(option, kind=replace(kind, target=[mdp.states[state] for state in np.flatnonzero(is_target)]))


def _random_exit(like: Exit, mdp: MDP, rng: np.random.Generator) -> Exit | None:
    """Grow a cluster backwards from a random link, so that all its states lead there. It may run out of room."""
    tails, heads = mdp.graph.nonzero()
    link = rng.choice(np.flatnonzero(tails != heads))
    members = [tails[link]]
    while len(members) < len(like.cluster):
        leading_in = np.setdiff1d(tails[np.isin(heads, members)], [*members, heads[link]])
        if not len(leading_in):
            return None
        members.append(rng.choice(leading_in))
    cluster = tuple(mdp.states[state] for state in members)
    return replace(like, cluster=cluster, tail=cluster[0], head=mdp.states[heads[link]])


def _wander(mdp: MDP, length: int, rng: np.random.Generator) -> Labels:
    """Take random actions from a random state, up to a terminal one. On a graph, few sequences of nodes are paths."""
    pairs = mdp.pairs
    state = rng.choice(np.flatnonzero(~mdp.terminal))
    actions = list[Hashable]()
    while len(actions) < length and not mdp.terminal[state]:
        pair = rng.choice(np.flatnonzero(pairs.state == state))
        actions.append(mdp.actions[pairs.action[pair]])
        state = rng.choice(pairs.transitions[[pair]].indices)
    return tuple(actions)
