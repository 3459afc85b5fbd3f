"""A model built again with other priors or options."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bihrl.model.agents.agent import as_agent, coords
from bihrl.model.agents.inputs import CUE_VALUES, STEP_LOGP
from bihrl.model.distributions.coefficients import coefficients_in
from bihrl.model.distributions.effects import whole_theta
from bihrl.model.distributions.hierarchical_planner import HierarchicalPlanner
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.distributions.ops import parameters_of
from bihrl.model.distributions.tensors import is_distribution, variables_in
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS, kind_of_effect

type Extension = Callable[[dict[str, Any]], None]


def variant(model: pm.Model, changes: Mapping[str, Any], extensions: Sequence[Extension] = ()) -> pm.Model:
    """Return `model` with these arguments of its planner. A parameter may be a ``.dist()``, which becomes its prior.

    Each extension may then add variables to the new model, and change the arguments in place.
    """
    observation = only_planner(model, "changing a model")
    arguments = observation.arguments() | dict(changes)
    parameters = as_agent(arguments["agent"]).parameters
    priors = {name: arguments.pop(name) for name in parameters if is_distribution(changes.get(name))}
    given = [arguments.get(name) for name in (*parameters, STEP_LOGP, CUE_VALUES)]
    features = observation.problem.feature_names
    effects = [model[kind] for kind in EFFECTS if "theta" in priors and kind in map(kind_of_effect, features)]
    needed = set(ancestors(variables_in([given, effects, coefficients_in(arguments["options"])])))
    own_labels = coords(arguments["mdp"], arguments["options"], arguments["agent"])
    labels = dict(model.coords) | (own_labels if changes.keys() & {"options", "agent"} else {})
    with pm.Model(coords={dim: values for dim, values in labels.items() if values is not None}, model=None) as rebuilt:
        for dim in labels.keys() - rebuilt.coords.keys():
            rebuilt.add_coord(dim, length=int(model.dim_lengths[dim].eval()))
        _carry_over(model, rebuilt, needed)
        for name, distribution in priors.items():
            arguments[name] = _add_prior(name, distribution, parameters[name].axis, own_labels, observation, model)
        if effects:
            arguments["theta"] = whole_theta(arguments["theta"], features, model)
        for extend in extensions:
            extend(arguments)
        HierarchicalPlanner(observation.rv.name, **arguments)
    return rebuilt


def choices_alone(model: pm.Model, caller: str) -> pm.Model:
    """Return `model` without its step times, or whatever else `step_logp` observes."""
    is_timed = STEP_LOGP in only_planner(model, caller).process.shapes
    return variant(model, {STEP_LOGP: None}) if is_timed else model


def split_groups(arguments: dict[str, Any], kind: Ints) -> Ints:
    """Divide a planner's groups, in place, so that each has trajectories of one `kind`. Return each group's kind."""
    before = np.zeros(len(kind), int) if arguments["group"] is None else arguments["group"]
    (kind_of_group, old_group), arguments["group"] = np.unique([kind, before], axis=1, return_inverse=True)
    for name, parameter in as_agent(arguments["agent"]).parameters.items():
        if arguments.get(name) is not None and (tensor := pt.as_tensor(arguments[name])).ndim > bool(parameter.axis):
            arguments[name] = tensor[old_group % tensor.shape[0]]
    return kind_of_group


def _carry_over(model: pm.Model, rebuilt: pm.Model, needed: set[Variable]) -> None:
    for rv in filter(needed.__contains__, model.free_RVs):
        dims = model.named_vars_to_dims.get(rv.name)
        rebuilt.register_rv(rv, rv.name, dims=dims, default_transform=model.rvs_to_transforms[rv])
    for variable in [*model.deterministics, *model.potentials]:
        is_whole = set(ancestors([variable], model.basic_RVs)) & {*model.basic_RVs} <= needed
        if variable in model.potentials and not is_whole:
            raise InputError(f"the potential {variable.name!r} depends on a variable that would be replaced")
        if is_whole:
            (rebuilt.potentials if variable in model.potentials else rebuilt.deterministics).append(variable)
            rebuilt.add_named_variable(variable, model.named_vars_to_dims.get(variable.name))


def _add_prior(
    name: str, distribution: Any, axis: str | None, labels: Mapping[str, Any], observation: Observation, old: pm.Model
) -> Variable:
    """Give a distribution the name, the dims and the shape of the variable that it replaces."""
    before = parameters_of(observation.rv).get(name)
    own_shape = [len(labels[axis])] if axis else []
    if before is not None and before.name in old.named_vars:
        shape = [*observation.process.shapes[name][: -1 if axis else None], *own_shape]
        name = str(before.name)
        dims = old.named_vars_to_dims.get(name)
    else:
        shape = own_shape
        dims = (axis,) if axis in pm.modelcontext(None).coords else None
    sized: Any = change_dist_size(distribution, tuple(shape[: len(shape) - distribution.owner.op.ndim_supp]))
    return pm.modelcontext(None).register_rv(sized, name, dims=dims)
