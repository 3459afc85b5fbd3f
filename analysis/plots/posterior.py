"""Plots that fit any world: ArviZ's diagnostics, and posteriors against their priors."""

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.diagnostics import MIN_ESS, NEVER_VARIED, RARELY_VARIED, quantity_name
from bihrl.analysis.marginals import SAMPLE_DIMS, group, is_binary, marginals, set_variables

MIN_DRAWS_TO_PLOT = 50
_PANELS, _COLUMNS = 6, 3
_MAX_ROWS = 30
_POSTERIOR, _PRIOR = "#2166ac", "#b8c2cc"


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


def plot_traces(watched: xr.Dataset) -> Figure:
    """Draw ArviZ's trace plot."""
    return _figure_of(az.plot_trace(watched, visuals={"trace": {"linewidth": 0.4, "alpha": 0.6}}, **_layout(watched)))


def plot_ranks(watched: xr.Dataset) -> Figure:
    """Draw ArviZ's rank plot. Its test assumes no ties, so those of discrete draws are broken at random."""
    rng = np.random.default_rng(0)
    ranks = {}
    for name, draws in watched.data_vars.items():
        order = np.lexsort([rng.random(draws.size), draws.to_numpy().ravel()])
        ranks[name] = draws.copy(data=np.argsort(order).reshape(draws.shape).astype(float))
    return _figure_of(az.plot_rank(xr.Dataset(ranks), **_layout(watched)))


def plot_ess(watched: xr.Dataset) -> Figure:
    """Draw ArviZ's plot of the effective sample size as draws accumulate."""
    with np.errstate(divide="ignore", invalid="ignore"):  # an indicator may not have varied yet
        return _figure_of(az.plot_ess_evolution(watched, min_ess=MIN_ESS, n_points=10, **_layout(watched)))


def plot_against_prior(idata: xr.DataTree, name: str) -> Figure:
    """Draw one variable's inclusion probabilities or its 90% intervals, ranked, with the prior's behind them."""
    table = marginals(idata).loc[name].reset_index()
    draws = group(idata, "posterior")[name]
    shown = table.loc[table["mean"].abs().nlargest(_MAX_ROWS).index].sort_values("mean")
    figure = Figure(figsize=(10.5, 1.1 + 0.24 * len(shown)), layout="constrained")
    panel = figure.subplots()
    rows = np.arange(len(shown))
    if is_binary(draws):
        panel.barh(rows, shown["mean"], 0.7, color=_POSTERIOR, label="posterior")
        panel.plot(shown["prior_mean"], rows, "|", color="#e66101", markersize=12, markeredgewidth=2, label="prior")
        panel.set(xlim=(0, 1), xlabel="probability")
    else:
        for stage, colour, width in [("prior", _PRIOR, 8), ("posterior", _POSTERIOR, 3)]:
            if name in group(idata, stage):
                low, high = group(idata, stage)[name].quantile([0.05, 0.95], SAMPLE_DIMS).to_numpy().reshape(2, -1)
                panel.hlines(rows, low[shown.index], high[shown.index], colour, linewidth=width, label=stage)
        panel.plot(shown["mean"], rows, "o", color=_POSTERIOR, markerfacecolor="white")
        panel.set(xlabel="mean and 90% interval")
    panel.set_yticks(rows, shown["label"], parse_math=False)
    panel.set_ylim(-0.7, len(shown) - 0.3)
    title = name if len(shown) == len(table) else f"{name}: the {len(shown)} largest of {len(table):,}"
    panel.set_title(title, loc="left", parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _layout(watched: xr.Dataset) -> dict[str, object]:
    rows = -(-len(watched) // _COLUMNS)
    columns = min(len(watched), _COLUMNS)
    figure = {"figsize": (3.5 * columns, 2.3 * rows), "layout": "constrained"}
    return {"backend": "matplotlib", "col_wrap": _COLUMNS, "figure_kwargs": figure}


def _figure_of(collection: az.PlotCollection) -> Figure:
    figure: Figure = collection.viz["figure"].item()
    for panel in figure.axes:
        panel.title.set(parse_math=False, fontsize=10)
        panel.tick_params(labelsize=8)
        panel.xaxis.label.set_fontsize(9)
        panel.yaxis.label.set_fontsize(9)
    return figure
