"""Kinds of people: a finite mixture, in which each subject belongs to one kind."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor.elemwise import DimShuffle

KIND = "kind"


class Kinds(NamedTuple):
    """The names of a mixture's parts in a model."""

    dim: str
    shares: str  # a Dirichlet variable along `dim`
    assignment: str  # a Categorical variable: each subject's place on `dim`


def add_kinds(labels: Sequence[Hashable], dim: str = KIND, subjects: str = "subject") -> Any:
    """Add uniform shares of these kinds to the current model, and return each subject's kind."""
    pm.modelcontext(None).add_coord(dim, labels)
    shares = pm.Dirichlet(f"{dim}_share", np.ones(len(labels)), dims=dim)
    return pm.Categorical(f"{subjects}_{dim}", shares, dims=subjects)


def kinds_of(model: pm.Model) -> Kinds | None:
    """Find the first Categorical vector whose probabilities are a free Dirichlet vector, if both have dims."""
    dims = model.named_vars_to_dims
    for rv in model.free_RVs:
        if isinstance(rv.owner.op, pm.Categorical) and rv.ndim == 1 and dims.get(rv.name):
            shares = rv.owner.op.dist_params(rv.owner)[0]
            shares = shares.owner.inputs[0] if shares.owner and isinstance(shares.owner.op, DimShuffle) else shares
            if shares in model.free_RVs and isinstance(shares.owner.op, pm.Dirichlet) and shares.ndim == 1:
                return Kinds(dims[shares.name][0], shares.name, rv.name) if dims.get(shares.name) else None
    return None


def n_kinds_of(model: pm.Model) -> int:
    """Return how many kinds a model has, which is 1 for a model with none."""
    kinds = kinds_of(model)
    return int(model.dim_lengths[kinds.dim].eval(mode="FAST_COMPILE")) if kinds else 1
