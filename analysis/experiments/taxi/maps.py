"""Rides and inclusion probabilities, drawn on the taxi's map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bihrl.analysis.experiments.taxi import world as taxi
from bihrl.analysis.results.marginals import marginals, set_variables
from bihrl.inference.results.draws import group
from bihrl.model.worlds.grid import cell_name

_MAX_RIDES = 20
_INK, _FAINT = "#1f2933", "#dfe3e8"
_PANEL_INCHES = 3.5
# For each axis: the labels that a taxi model has on it, a colour map, and what an indicator means.
_AXES = {
    "feature": ([cell_name(*cell) for cell in taxi.CELLS], "Oranges", "the cell is free to enter"),
    "option": ([f"go_{cell_name(*cell)}" for cell in taxi.OPTION_TARGETS], "Blues", "a skill leads to the cell"),
}


def mappable_variables(idata: xr.DataTree) -> dict[str, str]:
    """Return the sets whose items are the taxi's features or options, each with its axis."""
    found = {}
    for name in set_variables(idata):
        draws = group(idata, "posterior")[name]
        labels = set(draws[draws.dims[-1]].to_numpy().tolist())
        for axis, (known, *_) in _AXES.items():
            if labels and labels <= set(known):
                found[name] = axis
    return found


def has_rides(idata: xr.DataTree) -> bool:
    """Say whether the observed states are the taxi's."""
    observed = group(idata, "observed_data")
    return "state" in observed and "length" in observed and {*observed["state"].to_numpy()} <= {*taxi.STATES}


def plot_posterior_maps(idata: xr.DataTree) -> Figure:
    """Draw the rides, and beside them each set's inclusion probabilities over their priors."""
    variables = mappable_variables(idata)
    table = marginals(idata)
    figure = Figure(figsize=(_PANEL_INCHES * (1 + len(variables)), _PANEL_INCHES + 0.3), layout="constrained")
    rides_panel, *panels = figure.subplots(1, 1 + len(variables), squeeze=False)[0]
    _draw_rides(rides_panel, _rides_in(idata))
    for panel, (name, axis) in zip(panels, variables.items(), strict=True):
        _draw_probabilities(panel, axis, table.loc[name, "mean"], table.loc[name, "prior_mean"])
        panel.set_title(f"{name}: P({_AXES[axis][2]})", fontsize=11)
    return figure


def plot_rides(idata: xr.DataTree) -> Figure:
    """Draw the rides alone."""
    figure = Figure(figsize=(5, 5), layout="constrained")
    _draw_rides(figure.subplots(), _rides_in(idata))
    return figure


def plot_over_candidates(rides: Sequence[Sequence[Any]]) -> Figure:
    """Draw each ride's states in its own panel, with the cells that candidate options lead to in grey."""
    figure = Figure(figsize=(4 * len(rides), 4.2), layout="constrained")
    for panel, states in zip(figure.subplots(1, len(rides), squeeze=False)[0], rides, strict=True):
        _draw_rides(panel, [states])
        for x, y in taxi.OPTION_TARGETS:
            panel.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, color="#eef0f3", zorder=0))
        _, passenger, destination = states[0].split("_")
        panel.set_title(f"From {passenger} to {destination} (● start, □ end)", fontsize=11)
    return figure


def plot_comparison(columns: Mapping[str, Mapping[str, pd.Series]]) -> Figure:
    """Draw a column for each account of the rides, which gives probabilities by label for "feature" and "option"."""
    figure = Figure(figsize=(_PANEL_INCHES * len(columns), _PANEL_INCHES * len(_AXES)), layout="constrained")
    panels = figure.subplots(len(_AXES), len(columns), squeeze=False)
    for column, (title, account) in zip(panels.T, columns.items(), strict=True):
        column[0].set_title(title, fontsize=13, fontweight="bold")
        for panel, axis in zip(column, _AXES, strict=True):
            _draw_probabilities(panel, axis, account[axis])
            if account[axis].empty:
                panel.text(2, 2, "assumes none", ha="center", va="center", size=13, style="italic", color=_INK)
    for panel, symbol, (*_, meaning) in zip(panels[:, 0], "θω", _AXES.values(), strict=True):
        panel.set_ylabel(f"{symbol}: P({meaning})", fontsize=12)
    return figure


def draw_streets(panel: Axes) -> None:
    """Draw the cells, walls and stands."""
    edge = taxi.SIZE - 0.5
    panel.set(xlim=(-0.5, edge), ylim=(edge, -0.5), aspect="equal")
    panel.set_xticks(range(taxi.SIZE), [f"x{x}" for x in range(taxi.SIZE)])
    panel.set_yticks(range(taxi.SIZE), [f"y{y}" for y in range(taxi.SIZE)])
    panel.tick_params(length=0, labelsize=8, labelcolor="#616e7c")
    panel.spines[:].set(linewidth=2, color=_INK)
    borders = np.arange(0.5, edge)
    panel.hlines(borders, -0.5, edge, _FAINT, linewidth=0.8)
    panel.vlines(borders, -0.5, edge, _FAINT, linewidth=0.8)
    for x, y in taxi.WALLS_EAST_OF:
        panel.vlines(x + 0.5, y - 0.5, y + 0.5, _INK, linewidth=3)
    for stand, (x, y) in taxi.STANDS.items():
        badge = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": _INK, "linewidth": 0.6}
        panel.text(x - 0.33, y - 0.33, stand, ha="center", va="center", size=7, weight="bold", bbox=badge)


def _draw_probabilities(panel: Axes, axis: str, probability: pd.Series, prior: pd.Series | None = None) -> None:
    draw_streets(panel)
    for label, value in probability.items():
        x, y = taxi.cell_in(str(label))
        panel.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, color=colormaps[_AXES[axis][1]](0.9 * value), zorder=0))
        style: dict[str, Any] = {"ha": "center", "va": "center", "color": "white" if value > 0.6 else _INK}
        panel.text(x, y + 0.02, f"{value:.2f}", size=10.5, alpha=1 if value >= 0.005 else 0.45, **style)
        if prior is not None and np.isfinite(prior[label]):
            panel.text(x, y + 0.3, f"prior {prior[label]:.2f}", size=6.5, alpha=0.8, **style)


def _rides_in(idata: xr.DataTree) -> list[Any]:
    observed = idata["observed_data"]
    return np.split(observed["state"].to_numpy(), observed["length"].to_numpy().cumsum()[:-1])


def _draw_rides(panel: Axes, rides: Sequence[Sequence[Any]]) -> None:
    draw_streets(panel)
    shown = rides[:_MAX_RIDES]
    # Each ride keeps to its own lane, so that shared streets show them all.
    lanes = 0.5 * (np.arange(len(shown)) + 0.5) / len(shown) - 0.25
    for number, (states, lane) in enumerate(zip(shown, lanes, strict=True)):
        x, y = np.reshape([taxi.cell_in(state) for state in states if state != taxi.DONE], (-1, 2)).T
        colour = colormaps["tab10"](number % 10)
        panel.plot(x + lane, y - lane, color=colour, linewidth=1.3, alpha=0.85)
        panel.plot(x[:1] + lane, y[:1] - lane, "o", color=colour, markersize=5)
        panel.plot(x[-1:] + lane, y[-1:] - lane, "s", color=colour, markersize=5, markerfacecolor="white")
    count = f"{len(rides)} rides" if len(shown) == len(rides) else f"The first {len(shown)} of {len(rides):,} rides"
    panel.set_title(f"{count} (● start, □ end)", fontsize=11)
