"""Models in order of their predictions, and the choice among them."""

from collections.abc import Mapping
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData

from bihrl.analysis.comparison.pointwise import Pointwise, note_on
from bihrl.analysis.comparison.rivals import FLAT, OPTIONS
from bihrl.inference.objective.importance import MAX_PARETO_K
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

COUNTS = "counts"
_MARGIN = 2  # standard errors by which a more complex model must win
_LEAST_LEAD = 4  # nats. Between models that predict alike, the standard error leaves out the draws' own noise


def ranked(scored: Mapping[str, Pointwise], gauge: Floats | None = None) -> xr.Dataset:
    """Hand the predictions to ArviZ, and choose among them. The `gauge` is listed last, and never chosen."""
    if len({len(pointwise.elpd) for pointwise in scored.values()}) > 1 or len(next(iter(scored.values())).elpd) < 2:
        raise InputError("the models must all observe the same trajectories, and at least two")
    # The default, stacking, takes each exp(elpd_i), which is 0 for a long trajectory.
    elpds = {name: _for_arviz(pointwise) for name, pointwise in scored.items()}
    table = az.compare(elpds, "pseudo-bma", round_to="none")
    table = table[["elpd", "se", "elpd_diff", "dse"]].astype(float).rename_axis("model")
    table["elpd_diff"] = table["elpd_diff"].abs()
    table["pareto_k"] = [pd.Series(scored[name].pareto_k).max() for name in table.index]
    columns = {name: ("model", column.to_numpy()) for name, column in table.items()}
    result = xr.Dataset(columns, {"model": list(table.index)})
    result["note"] = ("model", [note_on(scored[name]) for name in table.index])
    result["elpd_i"] = (("model", "unit"), [scored[name].elpd for name in table.index])
    result["fitted"] = ("model", [scored[name].fitted for name in table.index])
    is_as_good = table["elpd_diff"] <= np.maximum(_MARGIN * table["dse"], _LEAST_LEAD)
    chosen = next(name for name in scored if is_as_good[name])
    if gauge is not None:
        result = xr.concat([result, _gauge_row(gauge, scored[table.index[0]].elpd)], "model")
    hierarchical, flat = ([name for name in table.index if name.startswith(side)] for side in (OPTIONS, FLAT))
    if hierarchical and flat:
        margin, margin_se = lead_of(result, hierarchical[0], flat[0])
        result.attrs |= {"contender": hierarchical[0], "rival": flat[0], "margin": margin, "margin_se": margin_se}
    return result.assign_attrs(chosen=chosen, least_lead=_LEAST_LEAD)


def lead_of(comparison: xr.Dataset, first: str, second: str) -> tuple[float, float]:
    """Return how far one model is ahead of another, and the standard error of that."""
    ahead, behind = comparison["elpd_i"].sel(model=[first, second]).to_numpy()
    return _total(ahead - behind)


def _total(by_unit: Floats) -> tuple[float, float]:
    """Return the sum, and its standard error."""
    return float(by_unit.sum()), float(np.sqrt(len(by_unit) * by_unit.var(ddof=1)))


def _gauge_row(elpd: Floats, best: Floats) -> xr.Dataset:
    figures = dict(zip(["elpd", "se", "elpd_diff", "dse"], [*_total(elpd), *_total(best - elpd)], strict=True))
    row = figures | {"pareto_k": np.nan, "note": "a gauge, which is never chosen", "fitted": ""}
    columns: dict[str, Any] = {name: ("model", [value]) for name, value in row.items()}
    return xr.Dataset(columns | {"elpd_i": (("model", "unit"), [elpd])}, {"model": [COUNTS]})


def _for_arviz(pointwise: Pointwise) -> ELPDData:
    elpd = pointwise.elpd
    n = len(elpd)
    by_unit = {"elpd_i": elpd, "pareto_k": np.nan_to_num(pointwise.pareto_k)}
    sizes: dict[str, Any] = {"p": np.nan, "n_samples": 1, "n_data_points": n, "good_k": MAX_PARETO_K}
    arrays: dict[str, Any] = {name: xr.DataArray(values, dims="unit") for name, values in by_unit.items()}
    total, se = _total(elpd)
    return ELPDData("loo", total, se, scale="log", warning=False, **sizes, **arrays)
