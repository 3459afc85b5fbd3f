"""ArviZ's plots of the chains."""

import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.diagnostics.convergence import MIN_ESS, NEVER_VARIED, RARELY_VARIED, quantity_name
from bihrl.analysis.plots.style import FONT_SIZE, LITERAL, WIDTH, styled
from bihrl.analysis.results.marginals import set_variables
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.model.support.errors import InputError

_MIN_DRAWS = 50
_PANELS, _COLUMNS = 6, 3


def watched_quantities(idata: xr.DataTree, table: pd.DataFrame) -> xr.Dataset:
    """Choose what to plot: summaries of the whole state, and then the single quantities that mix most slowly."""
    posterior = group(idata, "posterior")
    watched = {}
    if log_likelihood := group(idata, "log_likelihood"):
        by_variable = log_likelihood.sum([dim for dim in log_likelihood.dims if dim not in SAMPLE_DIMS])
        watched["log-likelihood"] = by_variable.to_dataarray().sum("variable")
    for name in set_variables(idata):
        watched[f"size of {name}"] = posterior[name].sum(posterior[name].dims[-1:])
    judged = table[~table["status"].isin([NEVER_VARIED, RARELY_VARIED])]
    for name, label in judged.sort_values("ess").index[:_PANELS]:
        draws = posterior[name].transpose(*SAMPLE_DIMS, ...).to_numpy()
        entry = draws.reshape(*draws.shape[:2], -1)[..., table.loc[name].index.get_loc(label)]
        watched[quantity_name(name, label)] = xr.DataArray(entry, dims=SAMPLE_DIMS)
    varying = [(name, draws.astype(float)) for name, draws in watched.items() if draws.max() > draws.min()]
    # ArviZ keeps its panels in a DataTree, whose names cannot hold a slash.
    panels = {name.replace("/", "\N{DIVISION SLASH}"): draws for name, draws in varying[:_PANELS]}
    return xr.Dataset(panels, {dim: posterior[dim] for dim in SAMPLE_DIMS})


def can_plot(watched: xr.Dataset) -> bool:
    """Say whether there is enough to draw."""
    return bool(watched) and watched.sizes["draw"] >= _MIN_DRAWS and watched.sizes["chain"] >= 2


@styled
def plot_traces(watched: xr.Dataset) -> Figure:
    """Draw ArviZ's trace plot."""
    return _by_arviz(az.plot_trace, watched, visuals={"trace": {"linewidth": 0.4, "alpha": 0.6}})


@styled
def plot_ranks(watched: xr.Dataset) -> Figure:
    """Draw ArviZ's rank plot. Its test assumes no ties, so those of discrete draws are broken at random."""
    rng = np.random.default_rng(0)
    ranks = {}
    for name, draws in watched.data_vars.items():
        order = np.lexsort([rng.random(draws.size), draws.to_numpy().ravel()])
        ranks[name] = draws.copy(data=np.argsort(order).reshape(draws.shape).astype(float))
    return _by_arviz(az.plot_rank, xr.Dataset(ranks))


@styled
def plot_ess(watched: xr.Dataset) -> Figure:
    """Draw ArviZ's plot of the effective sample size as draws accumulate."""
    with np.errstate(divide="ignore", invalid="ignore"):  # an indicator may not have varied yet
        return _by_arviz(az.plot_ess_evolution, watched, min_ess=MIN_ESS, n_points=10)


def _by_arviz(plot: Callable[..., az.PlotCollection], watched: xr.Dataset, **settings: Any) -> Figure:
    if not can_plot(watched):
        raise InputError(f"plots of the chains need at least 2 chains of {_MIN_DRAWS} draws, and something that varied")
    rows = -(-len(watched) // _COLUMNS)
    columns = min(len(watched), _COLUMNS)
    layout = {"figsize": (WIDTH * columns / _COLUMNS, 1.8 * rows), "layout": "constrained"}
    with plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dataset.to_array is deprecated")  # ArviZ 1.3 calls it; xarray 2026.12 warns
        collection = plot(watched, backend="matplotlib", col_wrap=_COLUMNS, figure_kwargs=layout, **settings)
    figure: Figure = collection.viz["figure"].item()
    plt.close(figure)  # pyplot would keep it for ever; it can still be shown and saved
    for panel in figure.axes:
        panel.title.set(fontsize=FONT_SIZE, **LITERAL)
    return figure
