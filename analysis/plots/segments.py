"""Each step's options, drawn along the trajectory."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bihrl.analysis.experiments.taxi import maps as taxi_maps
from bihrl.analysis.experiments.taxi import world as taxi
from bihrl.analysis.plots import worlds as world_maps

_MAX_TRAJECTORIES = 5
_MAX_STEPS = 200
_MAX_COLOURS = 7
_PRIMITIVE, _OTHER = "#cbd2d9", "#52606d"


def plot_segments(segments: xr.Dataset, idata: xr.DataTree) -> Figure:
    """Draw the first trajectories: on the map by their likeliest segmentation, and in time by probability."""
    ids = list(dict.fromkeys(segments["trajectory"].to_numpy()))[:_MAX_TRAJECTORIES]
    trajectories = [segments.isel(step=np.flatnonzero(segments["trajectory"] == name)[:_MAX_STEPS]) for name in ids]
    use = np.sum([trajectory["probability"].to_numpy().sum(axis=0) for trajectory in trajectories], axis=0)
    most_used = np.argsort(-use, stable=True)[:_MAX_COLOURS]
    named = [segments["option"].to_numpy()[at] for at in most_used if use[at] > 0.1]
    colours: dict[str, Any] = {name: colormaps["tab10"](number) for number, name in enumerate(named)}
    worlds = world_maps.worlds_in(idata)
    has_map = taxi_maps.has_rides(idata) or len(worlds) == 1
    figure = Figure(figsize=(10.5, 0.5 + (2.2 if has_map else 1.2) * len(trajectories)), layout="constrained")
    width_ratios = [1, 3.2] if has_map else [3.2]
    panels = figure.subplots(len(trajectories), len(width_ratios), squeeze=False, width_ratios=width_ratios)
    for row, name, trajectory in zip(panels, ids, trajectories, strict=True):
        if has_map:
            _draw_route(row[0], trajectory, None if taxi_maps.has_rides(idata) else worlds[0], colours)
        _draw_timeline(row[-1], trajectory, colours)
        row[-1].set_title(str(name), loc="left", fontsize=10, parse_math=False)
    keys = [(name.replace("$", r"\$"), colour) for name, colour in colours.items()]
    keys += [("other options", _OTHER), ("no option", _PRIMITIVE)]
    figure.legend(
        [Patch(color=colour) for _, colour in keys],
        [name for name, _ in keys],
        loc="outside upper center",
        ncols=5,
        frameon=False,
    )
    return figure


def _draw_route(panel: Axes, trajectory: xr.Dataset, world: xr.Dataset | None, colours: dict[str, Any]) -> None:
    if world is None:
        taxi_maps.draw_streets(panel)
        place = {state: taxi.cell_in(state) for state in taxi.STATES[:-1]}
    else:
        world_maps.draw_ground(panel, world)
        place = dict(zip(world["state"].to_numpy(), zip(world["x"].data, world["y"].data, strict=True), strict=True))
    states, next_states, options = (trajectory[column].to_numpy() for column in ("state", "next_state", "likeliest"))
    for here, there, option in zip(states, next_states, options, strict=True):
        if there in place and place[here] != place[there] and np.isfinite(place[there]).all():
            colour = colours.get(option, _OTHER) if option else "#9aa5b1"
            # The bend keeps a step clear of the same step taken backwards.
            arrow = {
                "arrowstyle": "-|>",
                "color": colour,
                "lw": 2,
                "shrinkA": 0,
                "shrinkB": 0,
                "connectionstyle": "arc3,rad=0.2",
            }
            panel.annotate("", place[there], place[here], arrowprops=arrow)


def _draw_timeline(panel: Axes, trajectory: xr.Dataset, colours: dict[str, Any]) -> None:
    edges = np.arange(trajectory.sizes["step"] + 1) - 0.5
    bottom = np.zeros(trajectory.sizes["step"])
    shares = [(colour, trajectory["probability"].sel(option=name).to_numpy()) for name, colour in colours.items()]
    rest = 1 - trajectory["primitive"].to_numpy() - sum(share for _, share in shares)
    for colour, share in [*shares, (_OTHER, rest), (_PRIMITIVE, trajectory["primitive"].to_numpy())]:
        panel.stairs(bottom + share, edges, baseline=bottom, fill=True, color=colour)
        bottom = bottom + share
    panel.vlines(edges[:-1][trajectory["decision"].to_numpy()], 0, 1, "white", linewidth=1)
    panel.set(xlim=edges[[0, -1]], ylim=(0, 1), yticks=[0, 1])
    actions = trajectory["action"].to_numpy()
    if len(bottom) <= 40 and all(actions):
        panel.set_xticks(range(len(bottom)), [action[:4] for action in actions], parse_math=False)
    panel.tick_params(labelsize=7, length=0)
