"""Rides and inclusion probabilities, drawn on the taxi's map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bihrl.analysis.experiments.taxi import world as taxi

_INK, _FAINT = "#1f2933", "#dfe3e8"
_PANEL_INCHES = 3.5
# For each axis: a colour map, and what an indicator means.
_AXES = {"feature": ("Oranges", "the cell is free to enter"), "option": ("Blues", "a skill leads to the cell")}


def plot_over_candidates(rides: Sequence[Sequence[Any]]) -> Figure:
    """Draw each ride's states in its own panel, with the cells that candidate options lead to in grey."""
    figure = Figure(figsize=(4 * len(rides), 4.2), layout="constrained")
    for panel, states in zip(figure.subplots(1, len(rides), squeeze=False)[0], rides, strict=True):
        _draw_ride(panel, states)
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
    for panel, symbol, (_, meaning) in zip(panels[:, 0], "θω", _AXES.values(), strict=True):
        panel.set_ylabel(f"{symbol}: P({meaning})", fontsize=12)
    return figure


def _draw_streets(panel: Axes) -> None:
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


def _draw_probabilities(panel: Axes, axis: str, probability: pd.Series) -> None:
    _draw_streets(panel)
    for label, value in probability.items():
        x, y = taxi.cell_in(str(label))
        panel.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, color=colormaps[_AXES[axis][0]](0.9 * value), zorder=0))
        style: dict[str, Any] = {"ha": "center", "va": "center", "color": "white" if value > 0.6 else _INK}
        panel.text(x, y + 0.02, f"{value:.2f}", size=10.5, alpha=1 if value >= 0.005 else 0.45, **style)


def _draw_ride(panel: Axes, states: Sequence[Any]) -> None:
    _draw_streets(panel)
    x, y = np.reshape([taxi.cell_in(state) for state in states if state != taxi.DONE], (-1, 2)).T
    panel.plot(x, y, color="C0", linewidth=1.3, alpha=0.85)
    panel.plot(x[:1], y[:1], "o", color="C0", markersize=5)
    panel.plot(x[-1:], y[-1:], "s", color="C0", markersize=5, markerfacecolor="white")
