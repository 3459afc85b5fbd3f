"""What the posterior says of each item, and of whole sets."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from bihrl.inference.exact.enumeration import ranked_sets
from bihrl.inference.fitting.methods import MODE
from bihrl.inference.fitting.sampling import method_of
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.inference.results.kinds import KINDS
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError


def is_binary(draws: xr.DataArray) -> bool:
    """Say whether a variable is made of indicators."""
    return draws.dtype.kind in "biu" and KINDS not in draws.attrs and bool(draws.isin([0, 1]).all())


def set_variables(idata: xr.DataTree) -> list[str]:
    """Name the variables that are a single vector of indicators."""
    return [str(name) for name, draws in idata["posterior"].data_vars.items() if draws.ndim == 3 and is_binary(draws)]


def labels_of(draws: xr.DataArray) -> list[str]:
    """Name each entry of a variable."""
    axes = [draws[dim].to_numpy() for dim in draws.dims if dim not in SAMPLE_DIMS]
    return [", ".join(map(str, entry)) for entry in product(*axes)]


def marginals(idata: xr.DataTree, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return `mean`, `sd`, `prior_mean`, `q5` and `q95` for each (variable, label), of all or of these `names`.

    A mode alone stands under `mean`, and has no `sd` or quantiles.
    """
    priors = group(idata, "prior")
    tables = {}
    posterior = group(idata, "posterior")
    for name, draws in (posterior if names is None else posterior[names]).data_vars.items():
        prior_mean = priors[name].attrs.get("inclusion", priors[name].mean(SAMPLE_DIMS)) if name in priors else np.nan
        columns = {"mean": draws.mean(SAMPLE_DIMS), "sd": draws.std(SAMPLE_DIMS), "prior_mean": prior_mean}
        samples = draws.transpose(*SAMPLE_DIMS, ...).astype(float)
        columns["q5"], columns["q95"] = np.quantile(samples, [0.05, 0.95], (0, 1))
        if method_of(idata) == MODE:
            columns |= dict.fromkeys(("sd", "q5", "q95"), np.nan)
        labels = labels_of(draws)
        tables[name] = pd.DataFrame(
            {column: np.broadcast_to(np.ravel(values), len(labels)) for column, values in columns.items()}, labels
        )
    return pd.concat(tables, names=["variable", "label"])


def likeliest_sets(idata: xr.DataTree, var_name: str, *, top: int = 5) -> pd.DataFrame:
    """Return the sets that a vector of indicators took most often.

    Parameters
    ----------
    idata : xarray.DataTree
    var_name : str
        A variable with the dims (chain, draw, item). Select one subject first if it has more.
    top : int
        How many sets to return.

    Returns
    -------
    pandas.DataFrame
        With the columns ``members``, a tuple of labels, and ``probability``; the likeliest comes first.
    """
    if var_name not in (names := set_variables(idata)):
        raise InputError(unknown("vector of indicators", var_name, names))
    draws = idata["posterior"][var_name].transpose(*SAMPLE_DIMS, ...)
    vectors = np.concatenate(draws.to_numpy())
    return ranked_sets(vectors, np.ones(len(vectors)), draws[draws.dims[-1]].to_numpy(), top)
