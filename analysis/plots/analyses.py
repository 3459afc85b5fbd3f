"""Plots of the analyses that follow a fit."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bihrl.analysis.comparison.verdict import WORDS
from bihrl.analysis.plots.style import BLUE, CATEGORIES, GREY, LITERAL, ORANGE, entitle, escaped, new_figure

_MAX_ROWS = 24
_MAX_PANELS = 8
_MAX_STATES = 40
_STANDARD: dict[str, Any] = {"fmt": "o", "color": BLUE, "label": "standard models"}
_HYPOTHESIS: dict[str, Any] = {"fmt": "s", "color": ORANGE, "label": "hypotheses"}


def plot_priors(table: xr.Dataset) -> Figure:
    """Draw the posterior under each prior, for the quantities on which they differ most."""
    mean = table["mean"].to_numpy()
    is_indicator = table["is_indicator"].to_numpy()
    unit = np.where(is_indicator, 1, np.nanmax(table["q95"] - table["q5"], axis=0) + 1e-12)
    gap = (np.nanmax(mean, axis=0) - np.nanmin(mean, axis=0)) / unit
    names = list(dict.fromkeys(table["var_name"].to_numpy()))[:4]
    by_variable = [np.flatnonzero(table["var_name"] == name) for name in names]
    shown = [np.sort(entries[np.argsort(-gap[entries], stable=True)[:_MAX_ROWS]]) for entries in by_variable]
    figure = new_figure(1.2 + (0.08 + 0.05 * len(mean)) * max(map(len, shown)))
    for panel, name, entries in zip(figure.subplots(1, len(names), squeeze=False)[0], names, shown, strict=True):
        for number, prior in enumerate(table["prior"].to_numpy()):
            rows = np.arange(len(entries)) + 0.6 * ((number + 0.5) / len(mean) - 0.5)
            colour = CATEGORIES[number % len(CATEGORIES)]
            if not is_indicator[entries[0]]:
                panel.hlines(rows, table["q5"][number, entries], table["q95"][number, entries], colour)
            panel.plot(mean[number, entries], rows, "o", color=colour, markersize=4.5, label=escaped(prior))
        panel.set_yticks(range(len(entries)), table["label"][entries].to_numpy(), **LITERAL)
        xlabel = "probability" if is_indicator[entries[0]] else "mean and 90% interval"
        panel.set(ylim=(len(entries) - 0.4, -0.6), xlabel=xlabel)
        borders = np.arange(len(entries) - 1) + 0.5
        panel.hlines(borders, 0, 1, "#eef0f3", transform=panel.get_yaxis_transform(), zorder=0)
        entitle(panel, name)
    figure.legend(
        figure.axes[0].lines,
        map(escaped, table["prior"].to_numpy()),
        loc="outside upper center",
        ncols=5,
    )
    return figure


def plot_comparison(table: xr.Dataset) -> Figure:
    """Draw how far each model falls short of the best, and below it what each ingredient adds."""
    heights = [1 + 0.2 * table.sizes[dim] for dim in ("model", "ingredient") if dim in table.sizes]
    figure = new_figure(sum(heights))
    panel, *below = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    if below:
        _plot_gains(below[0], table)
    rows = np.arange(table.sizes["model"])
    panel.axvline(0, color=GREY)
    is_hypothesis = np.asarray(table.get("is_hypothesis", np.zeros(len(rows))), bool)
    for marked, style in [(~is_hypothesis, _STANDARD), (is_hypothesis, _HYPOTHESIS)]:
        some = table.isel(model=marked)
        panel.errorbar(-some["elpd_diff"], rows[marked], xerr=2 * some["dse"], markersize=4, **style)
    if is_hypothesis.any():
        figure.legend(loc="outside upper center", ncols=2)
    panel.set_yticks(rows, table["model"].to_numpy(), **LITERAL)
    panel.set(ylim=(len(rows) - 0.5, -0.5), xlabel="elpd less the best model's (nats), ± 2 standard errors")
    entitle(panel)
    return figure


def _plot_gains(panel: Axes, table: xr.Dataset) -> None:
    gains = table.sortby("gain", ascending=False)
    rows = np.arange(gains.sizes["ingredient"])
    colours = np.where(gains["matters"], BLUE, GREY)
    panel.barh(rows, gains["gain"], 0.6, xerr=2 * gains["gain_se"], color=colours, error_kw={"linewidth": 1})
    panel.axvline(0, color=GREY)
    panel.set_yticks(rows, [WORDS[name] for name in gains["ingredient"].to_numpy()])
    panel.set(ylim=(len(rows) - 0.5, -0.5), xlabel="elpd lost without it (nats), ± 2 standard errors")
    entitle(panel, f"What each ingredient adds to {table.attrs['explained']!r}")


def plot_check(check: xr.Dataset) -> Figure:
    """Draw each statistic's simulated values around the observed one, and the visits to the busiest states."""
    names = check["statistic"].to_numpy().tolist()
    rows = [[*names, ".", ".", "."][first : first + 4] for first in range(0, len(names), 4)]
    figure = new_figure(2 + 1.4 * len(rows))
    panels: Any = figure.subplot_mosaic([*rows, ["visits"] * 4])
    for name in names:
        statistic = check.sel(statistic=name)
        panel = panels[name]
        # The return depends on the draw, so each is shown relative to its own.
        observed = float(statistic["observed"].mean())
        panel.hist((statistic["simulated"] - statistic["observed"] + observed).round(9), 25, color=GREY)
        panel.axvline(observed, color=BLUE if statistic["passed"] else ORANGE, linewidth=2)
        panel.set(yticks=[])
        entitle(panel, f"{name}\np = {float(statistic['p']):.3f}")
    most_visits = check["visits"].clip(check["visits_q95"]).to_numpy()
    busiest = check.isel(state=np.argsort(-most_visits)[:_MAX_STATES])
    places = np.arange(busiest.sizes["state"])
    panel = panels["visits"]
    panel.vlines(places, busiest["visits_q5"], busiest["visits_q95"], GREY, linewidth=6)
    panel.plot(places, busiest["visits"], "o", color=BLUE, markersize=4)
    labels = [state[:16] for state in busiest["state"].to_numpy()]
    panel.set_xticks(places, labels, rotation=90 * (max(map(len, labels)) > 2), fontsize=7, **LITERAL)
    panel.set_ylabel("visits")
    entitle(panel, "visits to the busiest states, and the middle 90% of the simulations")
    return figure


def plot_recovery(recovery: xr.Dataset) -> Figure:
    """Draw, for each variable, the posterior mean against the truth, and the ranks."""
    names = list(dict.fromkeys(recovery["var_name"].to_numpy()))[:_MAX_PANELS]
    figure = new_figure(1.9 + 6 / max(len(names), 3.5))
    for (above, below), name in zip(figure.subplots(2, len(names), squeeze=False).T, names, strict=True):
        variable = recovery.isel(quantity=recovery["var_name"] == name)
        truth, mean, rank = (variable[column].to_numpy().ravel() for column in ("truth", "mean", "rank"))
        if np.isin(truth, (0, 1)).all():
            bins = np.minimum(5 * mean, 4).astype(int)
            counts = np.bincount(bins)
            filled = counts > 0
            probability, share_on = (np.bincount(bins, values)[filled] / counts[filled] for values in (mean, truth))
            above.plot(probability, share_on, "o-")
            above.set(xlabel="probability", ylabel="share that were on", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
        else:
            above.plot(truth, mean, ".", color=BLUE, alpha=0.5)
            above.set(xlabel="truth", ylabel="posterior mean")
        above.axline((truth.mean(),) * 2, slope=1, color=GREY, zorder=0)
        below.hist(rank, 10, range=(0, 1), density=True, color=BLUE)
        below.axhline(1, color=GREY)
        below.set(xlabel="rank of the truth", yticks=[])
        entitle(above, name)
        entitle(below)
    return figure
