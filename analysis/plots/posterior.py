"""Variables' posteriors against their priors."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bihrl.analysis.plots.style import BLUE, GREY, LITERAL, ORANGE, WIDTH, entitle, new_figure
from bihrl.analysis.results.marginals import is_binary, marginals
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.model.io.cells import shortened

MAX_ROWS = 30
_COLUMNS = 4
_BINS = 30


def is_number(draws: xr.DataArray) -> bool:
    """Say whether a variable is a single number, and no indicator."""
    return draws.ndim == len(SAMPLE_DIMS) and not is_binary(draws)


def plot_densities(idata: xr.DataTree, names: Sequence[str]) -> Figure:
    """Draw a histogram of each of some single numbers, with the prior's over the same range."""
    n_rows = -(-len(names) // _COLUMNS)
    n_columns = -(-len(names) // n_rows)
    figure = new_figure(0.3 + 1.4 * n_rows, WIDTH * max(n_columns, 1.5) / _COLUMNS)
    grid = figure.add_gridspec(n_rows, n_columns, hspace=0.1)
    for number, name in enumerate(names):
        _draw_density(figure.add_subplot(grid[number]), idata, name)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _draw_density(panel: Axes, idata: xr.DataTree, name: str) -> None:
    draws = group(idata, "posterior")[name].to_numpy().ravel()
    edges = np.histogram_bin_edges(draws, _BINS)
    if name in group(idata, "prior"):
        prior = group(idata, "prior")[name].to_numpy().ravel()
        coarse = edges[::5]  # few of the prior's draws may fall in this range
        density = np.histogram(prior, coarse)[0] / len(prior) / np.diff(coarse)
        panel.stairs(density, coarse, baseline=None, color=ORANGE, label="prior", zorder=3)
    panel.hist(draws, edges.tolist(), density=True, histtype="stepfilled", color=BLUE, label="posterior")
    low, high = np.quantile(draws, [0.05, 0.95])
    places = max(1 - math.floor(math.log10(high - low or 1)), 0)  # two digits of the interval's width
    summary = f"{draws.mean():.{places}f} [{low:.{places}f}, {high:.{places}f}]"
    panel.set(yticks=[], xlabel=summary.replace("-", "\N{MINUS SIGN}"))
    panel.locator_params("x", nbins=4)
    panel.spines["left"].set_visible(False)
    entitle(panel, shortened(name, 24))


def plot_against_prior(idata: xr.DataTree, name: str) -> Figure:
    """Draw one variable's inclusion probabilities or its 90% intervals, ranked, with the prior's behind them."""
    table = marginals(idata, [name]).loc[name].reset_index()
    draws = group(idata, "posterior")[name]
    shown = table.loc[table["mean"].abs().nlargest(MAX_ROWS).index].sort_values("mean")
    figure = new_figure(0.85 + 0.18 * len(shown))
    panel = figure.subplots()
    rows = np.arange(len(shown))
    if is_binary(draws):
        panel.barh(rows, shown["mean"], 0.7, color=BLUE, label="posterior")
        panel.plot(shown["prior_mean"], rows, "|", color=ORANGE, markersize=9, markeredgewidth=2, label="prior")
        panel.set(xlim=(0, 1), xlabel="probability")
    else:
        for stage, colour, width in [("prior", GREY, 8), ("posterior", BLUE, 3)]:
            if name in group(idata, stage):
                low, high = group(idata, stage)[name].quantile([0.05, 0.95], SAMPLE_DIMS).to_numpy().reshape(2, -1)
                panel.hlines(rows, low[shown.index], high[shown.index], colour, linewidth=width, label=stage)
        panel.plot(shown["mean"], rows, "o", color=BLUE, markerfacecolor="white", markersize=4)
        panel.set(xlabel="mean and 90% interval")
        _zoom_in(panel, shown["q5"].min(), shown["q95"].max())
    panel.set_yticks(rows, [shortened(label, 40) for label in shown["label"]], **LITERAL)
    panel.tick_params(axis="y", length=0)
    panel.set_ylim(-0.7, len(shown) - 0.3)
    title = name if len(shown) == len(table) else f"{name}: the {len(shown)} largest of {len(table):,}"
    entitle(panel, title)
    figure.legend(loc="outside right upper")
    return figure


def _zoom_in(panel: Axes, low: float, high: float) -> None:
    """Let a wide prior run off the edges, or it would shrink the posterior to a dot."""
    if (span := high - low) > 0:
        left, right = panel.get_xlim()
        panel.set_xlim(max(left, low - span), min(right, high + span))
