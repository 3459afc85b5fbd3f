"""A result's draws, as the planner's settings."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.inference.objective.density import UNCOMPILED
from bihrl.model.agents.inputs import Inputs
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.ops import inputs_of
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

SAMPLE_DIMS = ("chain", "draw")


def group(idata: xr.DataTree, name: str) -> xr.Dataset:
    """Return one group of a result; it is empty where the result lacks it."""
    return idata.children[name].to_dataset() if name in idata.children else xr.Dataset()


def pooled(idata: xr.DataTree, model: pm.Model, stage: str = "posterior", most: int | None = None) -> list[list[Any]]:
    """Return the free variables' values at each draw, or at `most` evenly spaced ones."""
    draws = group(idata, stage)
    columns = []
    for rv in model.free_RVs:
        if rv.name not in draws:
            raise InputError(f"the result's {stage} has no {rv.name}, so it is not a fit of this model")
        drawn = draws[rv.name].transpose(*SAMPLE_DIMS, ...)
        shape = shape_of(rv)
        labels = {dim: list(map(str, model.coords[dim])) for dim in drawn.dims[2:] if model.coords.get(dim) is not None}
        if drawn.shape[2:] != shape or any(list(map(str, drawn[dim].to_numpy())) != labels[dim] for dim in labels):
            raise InputError(f"the result's {rv.name} has other labels than the model's, so it is not a fit of it")
        columns.append(drawn.to_numpy().reshape(-1, *shape).astype(rv.dtype))
    n = len(columns[0]) if columns else 1
    chosen = np.arange(n) if most is None else np.arange(most) * n // most
    return [[column[at] for column in columns] for at in chosen]


def settings_at(model: pm.Model, draws: Sequence[Sequence[Any]]) -> Floats:
    """Return the planner's settings, [draw, group, parameter]."""
    return np.array([inputs.settings for inputs in inputs_at(model, draws)])


def scores_at(model: pm.Model, scorer: Scorer, draws: Sequence[Sequence[Any]]) -> Floats:
    """Return the log-likelihood [draw, trajectory] of the choices alone."""
    if scorer.design.agent.has_cue_values:
        return np.array([scorer.by_trajectory(*inputs.of_choices()) for inputs in inputs_at(model, draws)])
    return scorer.by_trajectory(settings_at(model, draws))


def inputs_at(model: pm.Model, draws: Sequence[Sequence[Any]]) -> Iterator[Inputs]:
    """Give all the planner's inputs at each draw."""
    tables = inputs_of(only_planner(model, "this").rv)
    function = pm.compile(model.free_RVs, tables, on_unused_input="ignore", **UNCOMPILED)
    return (Inputs(*function(*draw)).copied() for draw in draws)
