"""The numbers behind each analysis, unrounded."""

import numpy as np
import pandas as pd
import xarray as xr

from bihrl.analysis.diagnostics.convergence import quantity_name
from bihrl.analysis.results.marginals import labels_of, likeliest_sets, set_variables
from bihrl.inference.results.kinds import MEMBERSHIP

_MOST_SETS = 100


def along(found: xr.Dataset, *dims: str) -> pd.DataFrame:
    """Return all that an analysis holds along these dimensions alone, with a column for each label."""
    kept = found.drop_dims(set(found.dims) - set(dims))
    unlabelled = [dim for dim in dims if dim not in found.coords]
    table = kept.to_dataframe(dims).reset_index().drop(columns=unlabelled)
    labels = [name for name in table if name in found.coords]
    return table[[*labels, *table.columns.drop(labels)]]


def sets(idata: xr.DataTree) -> dict[str, pd.DataFrame]:
    """Return the likeliest values of each variable that is a set."""
    tables = {name: likeliest_sets(idata, name, top=_MOST_SETS) for name in set_variables(idata)}
    return {
        f"sets_{name}": table.assign(members=[", ".join(map(str, members)) for members in table["members"]])
        for name, table in tables.items()
    }


def kinds(found: xr.Dataset) -> pd.DataFrame:
    """Return the posterior mean of each quantity that has a value for each kind, with a column for each kind."""
    dim = found["share"].dims[0]
    rows: dict[str, np.ndarray] = {}
    for name, means in found.drop_vars([MEMBERSHIP, "share_q5", "share_q95"]).transpose(..., dim).items():
        names = [quantity_name(str(name), label) for label in labels_of(means.isel({dim: 0}))]
        rows |= dict(zip(names, means.to_numpy().reshape(len(names), -1), strict=True))
    columns = [f"kind {label}" for label in found[dim].to_numpy()]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("quantity").reset_index()


def membership(found: xr.Dataset) -> pd.DataFrame:
    """Return each subject's probability of each kind."""
    return found[MEMBERSHIP].to_series().rename("probability").reset_index()


def held_out_by_subject(scores: xr.Dataset) -> pd.DataFrame:
    """Return each subject's totals."""
    table = along(scores, "trajectory").groupby("subject", sort=False)
    totals = table.agg(trajectories=("elpd", "size"), steps=("length", "sum"), elpd=("elpd", "sum"))
    return totals.assign(nats_per_step=-totals["elpd"] / totals["steps"]).reset_index()


def option_use(segments: xr.Dataset) -> pd.DataFrame:
    """Return how many steps are expected to have been part of each option."""
    return segments["probability"].sum("step").to_series().rename("expected_steps").reset_index()


def check(found: xr.Dataset) -> pd.DataFrame:
    """Return each statistic's observed value, the middle 90% of its simulated ones, and its p."""
    low, high = np.quantile(found["simulated"], [0.05, 0.95], axis=0)
    columns = {"statistic": found["statistic"], "observed": found["observed"].mean("draw"), "q5": low, "q95": high}
    return pd.DataFrame(columns | {"p": found["p"], "passed": found["passed"]})


def recovery(found: xr.Dataset) -> pd.DataFrame:
    """Return how well each variable was recovered."""
    rows = []
    for name in dict.fromkeys(found["var_name"].to_numpy()):
        variable = found.isel(quantity=found["var_name"] == name)
        truth, mean, rank = (variable[column].to_numpy() for column in ("truth", "mean", "rank"))
        spread = truth.var(axis=0).mean()
        explained = 1 - ((mean - truth) ** 2).mean() / spread if spread else np.nan
        p = min(float(variable["uniform_p"].min()) * variable.sizes["quantity"], 1)
        rows.append([name, explained, (abs(rank - 0.5) < 0.45).mean(), p])
    return pd.DataFrame(rows, columns=["variable", "variance_explained", "in_90_interval", "p_of_ranks"])
