"""Predicted flows on the map, and what each scenario changes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from bihrl.analysis.plots.state_names import name_states
from bihrl.analysis.plots.style import FONT_SIZE, INK, LITERAL, WIDTH, new_figure
from bihrl.analysis.plots.worlds import aspect_of, draw_ground
from bihrl.model.support.arrays import Bools, Floats, Ints

_MOST_SCENARIOS = 8
_LEAST_SHOWN = 0.005  # of the largest


def plot_flows(prediction: xr.Dataset, worlds: Sequence[xr.Dataset]) -> Figure:
    """Draw each world's flows, and then the change under each scenario, in both directions together."""
    scenarios = prediction["scenario"].data[: 1 + _MOST_SCENARIOS]
    n_columns = min(len(scenarios), 2)
    n_rows = math.ceil(len(scenarios) / n_columns)
    width = min(WIDTH / n_columns, 4.5)
    height = width * aspect_of(worlds[0]) + 0.7
    figure = new_figure(height * n_rows * len(worlds), width * n_columns)
    panels = figure.subplots(n_rows * len(worlds), n_columns, squeeze=False).reshape(len(worlds), -1)
    for world, row in zip(worlds, panels, strict=True):
        links = prediction.isel(link=prediction["task"] == world.task) if "task" in prediction.coords else prediction
        segments, line = _segments(links, world)
        flows = links["flow"].sel(statistic="mean").data
        for at, (scenario, panel) in enumerate(zip(scenarios, row, strict=False)):
            draw_ground(panel, world)
            name_states(panel, world, (width, height - 0.7), clearance=4)
            amounts = np.bincount(line, flows[at] - flows[0] if at else flows[0])
            is_closed = np.bincount(line, links["is_closed"].data[at]) > 0
            _draw_amounts(panel, segments, amounts, is_closed, is_change=at > 0)
            panel.scatter(*segments[is_closed].mean(axis=1).T, marker="x", color=INK, s=30, zorder=7)
            title = f"{scenario}: change in flow{' (× closed)' * bool(is_closed.any())}" if at else "expected flow"
            panel.set_title(f"{world.task and f'{world.task}: '}{title}", fontsize=FONT_SIZE, **LITERAL)
        for panel in row[len(scenarios) :]:
            panel.set_axis_off()
    return figure


def _segments(links: xr.Dataset, world: xr.Dataset) -> tuple[Floats, Ints]:
    """Return the distinct lines [line, end, xy], whichever way they run, and each link's line."""
    places = world[["x", "y"]].to_dataframe()
    as_drawn = np.stack([places.reindex(links[end].data).to_numpy() for end in ("state", "next_state")], axis=1)
    ends = np.nan_to_num(np.where(np.isnan(as_drawn), links["ends"].data, as_drawn), nan=np.inf)
    points, point = np.unique(ends.reshape(-1, 2), axis=0, return_inverse=True)
    pairs, line = np.unique(np.sort(point.reshape(-1, 2)), axis=0, return_inverse=True)
    return np.where(np.isinf(points), np.nan, points)[pairs], line


def _draw_amounts(panel: Axes, segments: Floats, amounts: Floats, is_closed: Bools, *, is_change: bool) -> None:
    amounts = amounts * (abs(segments[:, 0] - segments[:, 1]).sum(axis=1) > 0)  # a step may stay where it is
    top = max(abs(amounts[~is_closed]).max(initial=0), 1e-6)  # a closed link's loss would outshine the detours
    amounts = amounts.clip(-top, top)
    order = np.argsort(abs(amounts))  # the largest on top
    order = order[abs(amounts[order]) > _LEAST_SHOWN * top]
    style: dict[str, Any] = {"cmap": "viridis_r", "norm": Normalize(0, top)}
    if is_change:
        style = {"cmap": "coolwarm", "norm": CenteredNorm(halfrange=top)}
    widths = 0.5 + min(5, 1.5 + 60 / np.sqrt(len(segments))) * abs(amounts[order]) / top
    drawn = LineCollection(list(segments[order]), array=amounts[order], linewidths=widths, capstyle="round", **style)
    panel.add_collection(drawn)
    panel.figure.colorbar(drawn, ax=panel, orientation="horizontal", shrink=0.7, aspect=30, pad=0.03)
