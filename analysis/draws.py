"""A result's draws, as the planner's settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bihrl.analysis.marginals import SAMPLE_DIMS, group
from bihrl.inference.density import UNCOMPILED, shape_of
from bihrl.model.agent.settings import columns_of
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.ops import settings_of
from bihrl.model.support.arrays import Floats

_ENOUGH_DRAWS = 400


def pooled(idata: xr.DataTree, model: pm.Model, stage: str = "posterior", most: int | None = None) -> list[list[Any]]:
    """Return the free variables' values at each draw, or at `most` evenly spaced ones."""
    draws = group(idata, stage)
    columns = []
    for rv in model.free_RVs:
        if rv.name not in draws:
            raise ValueError(f"the result's {stage} has no {rv.name}, so it is not a fit of this model")
        drawn = draws[rv.name].transpose(*SAMPLE_DIMS, ...)
        shape = shape_of(rv)
        labels = {dim: list(map(str, model.coords[dim])) for dim in drawn.dims[2:] if model.coords.get(dim) is not None}
        if drawn.shape[2:] != shape or any(list(map(str, drawn[dim].to_numpy())) != labels[dim] for dim in labels):
            raise ValueError(f"the result's {rv.name} has other labels than the model's, so it is not a fit of it")
        columns.append(drawn.to_numpy().reshape(-1, *shape).astype(rv.dtype))
    n = len(columns[0]) if columns else 1
    chosen = np.arange(n) if most is None else np.arange(most) * n // most
    return [[column[at] for column in columns] for at in chosen]


def settings_at(model: pm.Model, draws: Sequence[Sequence[Any]]) -> Floats:
    """Return the planner's settings, [draw, group, parameter]."""
    table = settings_of(only_planner(model, "this").rv)
    function = pm.compile(model.free_RVs, table, on_unused_input="ignore", **UNCOMPILED)
    return np.array([function(*draw) for draw in draws])


def likely_options(idata: xr.DataTree, model: pm.Model) -> dict[str, float]:
    """Return the heaviest options, each with its mean weight when on: as many as are expected, and at least one."""
    problem = only_planner(model, "this").problem
    settings = np.concatenate(settings_at(model, pooled(idata, model, most=_ENOUGH_DRAWS)))
    omega = pd.DataFrame(settings[:, columns_of(problem)["omega"]], columns=problem.option_names)
    heaviest = omega.mean().nlargest(max(round((omega > 0).sum(axis=1).mean()), 1)).index
    return omega[omega > 0].mean().fillna(1)[heaviest].to_dict()
