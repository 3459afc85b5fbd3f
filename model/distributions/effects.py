"""Link and turn effects as variables: ``link_effects`` is Normal(0, ``link_effects_sd``), and likewise for turns.

The planner's θ then covers all the features of the worlds `with_effects`, and the variable θ only the ordinary ones.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bihrl.model.distributions.tensors import is_distribution, is_symbolic, labelled_tensor, shape_of
from bihrl.model.io.labels import Labels
from bihrl.model.io.weights import as_weights, require_last_axis
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS, features_of_kind, label_of_effect, with_effects
from bihrl.model.worlds.tasks import Tasks, Worlds


def sd_name(kind: str) -> str:
    """Name the variable that holds the standard deviation of one kind of effect."""
    return f"{kind}_sd"


def add_effects(mdp: Worlds, theta: Any, sds: Mapping[str, Any]) -> tuple[Worlds, pt.TensorVariable]:
    """Add the effects of each kind in `sds` to the current model. Return the worlds with them, and the whole of θ."""
    model = pm.modelcontext(None)
    mdp = with_effects(mdp, sds)
    features = Tasks(mdp).feature_names
    for kind, given in sds.items():
        if kind in model.named_vars:
            raise InputError(f"the model has a variable {kind} already; give {kind}= only the prior of their sd")
        model.add_coord(EFFECTS[kind], list(map(label_of_effect, features_of_kind(features, kind))))
        pm.Normal(kind, 0, _as_sd(kind, given), dims=EFFECTS[kind])
    return mdp, whole_theta(theta, features, model)


def whole_theta(theta: Any, features: Labels, model: pm.Model) -> pt.TensorVariable:
    """Join the weights of the ordinary features, which may differ by group, and a model's effects."""
    order = features_of_kind(features, None)
    if is_symbolic(theta):
        parts = [labelled_tensor("theta", theta, "feature", order)]
    else:
        parts = [pt.as_tensor(as_weights(theta, "theta", "feature", order, 0.0))]
    require_last_axis(shape := shape_of(parts[0]), "theta", "feature", len(order))
    for kind in EFFECTS:
        if effects := features_of_kind(features, kind):
            order += effects
            parts.append(pt.broadcast_to(model[kind], (*shape[:-1], len(effects))))
    whole = pt.concatenate(parts, axis=-1)
    place = {feature: at for at, feature in enumerate(order)}
    return whole if order == features else whole[..., [place[feature] for feature in features]]


def with_drawn_effects(
    mdp: Worlds, theta: Any, sds: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Worlds, dict[Hashable, float]]:
    """Draw the effects of each kind in `sds`. Return the worlds with them, and the whole of θ."""
    own = Tasks(mdp).feature_names
    whole = dict(zip(own, as_weights(theta, "theta", "feature", own, 0.0).tolist(), strict=True))
    mdp = with_effects(mdp, sds)
    for kind, sd in sds.items():
        if not _is_positive(sd):
            raise InputError(f"{kind} is their standard deviation: one positive number")
        whole |= {feature: rng.normal(0, sd) for feature in features_of_kind(Tasks(mdp).feature_names, kind)}
    return mdp, whole


def _is_positive(given: Any) -> bool:
    return isinstance(given, int | float) and not isinstance(given, bool) and 0 < given < np.inf


def _as_sd(kind: str, given: Any) -> pt.TensorVariable:
    """Return it as a variable of the name by which results know it."""
    model, name = pm.modelcontext(None), sd_name(kind)
    if not (_is_positive(given) or (isinstance(given, pt.TensorVariable) and given.ndim == 0)):
        raise InputError(f"{kind} is their standard deviation: one positive number, or a prior on it")
    if is_distribution(given) and given not in model.basic_RVs:
        given = model.register_rv(given, name)
    if is_distribution(given) and np.isfinite(pm.logp(given, -1e-9).eval(mode="FAST_COMPILE")):
        raise InputError(f"{kind} is their standard deviation, so its prior cannot allow less than 0; try HalfNormal")
    if model.named_vars.get(model.name_for(name)) is given:
        return given
    return pm.Deterministic(name, pt.as_tensor(given).astype("float64"))
