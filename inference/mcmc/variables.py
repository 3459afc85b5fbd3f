"""The values that a model's free variables can take."""

from typing import Any

import numpy as np
import pymc as pm

from bihrl.inference.objective.density import UNCOMPILED
from bihrl.model.distributions.subset import log_size_probabilities


def is_binary(rv: Any) -> bool:
    """Say whether a free variable is a set of indicators."""
    return log_size_probabilities(rv) is not None or isinstance(rv.owner.op, pm.Bernoulli)


def is_real(rv: Any) -> bool:
    """Say whether a free variable is continuous."""
    return bool(rv.dtype.startswith("float"))


def is_probability(model: pm.Model, rv: Any) -> bool:
    """Say whether a free variable is held as a logit, and has a Beta prior that is no more U-shaped than Jeffreys's."""
    if not isinstance(rv.owner.op, pm.Beta) or model.rvs_to_transforms[rv] is not pm.distributions.transforms.logodds:
        return False
    shapes = rv.owner.op.dist_params(rv.owner)
    return not pm.pytensorf.rvs_in_graph(shapes) and all(shape.eval(**UNCOMPILED).min() >= 0.5 for shape in shapes)


def max_size_of(rv: Any) -> int | None:
    """Return the most members that a `Subset` allows, or None for any other variable."""
    prior = log_size_probabilities(rv)
    return None if prior is None else int(np.flatnonzero(prior > -np.inf)[-1])


def levels_of(rv: Any) -> range | None:
    """Return the values that each entry of a free variable can take, or None if they cannot be listed."""
    op = rv.owner.op
    if is_binary(rv):
        return range(2)
    if isinstance(op, pm.Categorical):
        return range(op.dist_params(rv.owner)[0].shape[-1].eval(**UNCOMPILED))
    if isinstance(op, pm.DiscreteUniform | pm.Binomial):
        bounds = op.dist_params(rv.owner)[: 1 if isinstance(op, pm.Binomial) else 2]
        if not pm.pytensorf.rvs_in_graph(bounds):
            *lowest, highest = (bound.eval(**UNCOMPILED) for bound in bounds)
            return range(int(np.min(lowest or 0)), int(np.max(highest)) + 1)
    return None
