"""Each step's options, drawn along the trajectory."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bihrl.analysis.plots import worlds as world_maps
from bihrl.analysis.plots.state_names import name_states
from bihrl.analysis.plots.style import CATEGORIES, INK, LITERAL, WIDTH, escaped, new_figure
from bihrl.model.io.cells import shortened
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError

_MAX_TRAJECTORIES = 5
_MAX_STEPS = 200
_LEAST_USE = 0.1  # expected steps, for an option to get a colour
_MAX_NAMED_STEPS = 45
_LETTERS_ACROSS = 70  # more than fit side by side under a timeline
_MAP_INCHES = 1.7
_PRIMITIVE, _OTHER = "#dfe3e8", "#52606d"
_DECISION: dict[str, Any] = {"marker": "o", "markersize": 3.5, "color": INK, "markerfacecolor": "white", "ls": ""}


def plot_segments(segments: xr.Dataset, idata: xr.DataTree, names: Iterable[Hashable] | None = None) -> Figure:
    """Draw some trajectories: on the map by their likeliest segmentation, and in time by probability."""
    name_of_step = segments["trajectory"].to_numpy().astype(str)
    shown = _varied_trajectories(segments, name_of_step) if names is None else list(map(str, names))
    if strays := [name for name in shown if name not in name_of_step]:
        raise InputError(unknown("trajectory", strays[0], np.unique(name_of_step).tolist()))
    if not shown:
        raise InputError("there is no trajectory to draw")
    trajectories = [segments.isel(step=np.flatnonzero(name_of_step == name)[:_MAX_STEPS]) for name in shown]
    use = np.sum([trajectory["probability"].to_numpy().sum(axis=0) for trajectory in trajectories], axis=0)
    most_used = np.sort(np.argsort(-use, stable=True)[: len(CATEGORIES)])
    colours = dict(zip(segments["option"].to_numpy()[most_used[use[most_used] > _LEAST_USE]], CATEGORIES, strict=False))
    worlds = world_maps.worlds_in(idata)
    has_map = len(worlds) == 1
    figure = new_figure(0.5 + (_MAP_INCHES if has_map else 1.3) * len(trajectories))
    width_ratios = [_MAP_INCHES, WIDTH - _MAP_INCHES - 0.7] if has_map else [1]
    panels = figure.subplots(len(trajectories), len(width_ratios), squeeze=False, width_ratios=width_ratios)
    for row, trajectory in zip(panels, trajectories, strict=True):
        if has_map:
            _draw_route(row[0], trajectory, worlds[0], colours)
        _draw_timeline(row[-1], trajectory, colours)
        row[-1].set_title(_title(trajectory), loc="left", **LITERAL)
    keys: dict[str, Any] = {escaped(name): Patch(color=colour) for name, colour in colours.items()}
    if use.sum() - use[np.isin(segments["option"], list(colours))].sum() > _LEAST_USE / 2:
        keys["other options"] = Patch(color=_OTHER)
    keys["no option"] = Patch(color=_PRIMITIVE)
    keys["a decision"] = Line2D([], [], **_DECISION)
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=5)
    return figure


def _varied_trajectories(segments: xr.Dataset, name_of_step: np.ndarray) -> list[str]:
    """Pick distinct routes, at evenly spaced ranks from the most use of options to the least."""
    steps = pd.DataFrame({column: segments[column].to_numpy() for column in ("state", "next_state", "primitive")})
    by_trajectory = steps.groupby(name_of_step, sort=False)
    ranked = by_trajectory["primitive"].mean().sort_values(kind="stable").index
    picked: dict[tuple[str, ...], str] = {}
    for rank in np.linspace(0, len(ranked) - 1, _MAX_TRAJECTORIES).round().astype(int):
        for name in ranked[np.argsort(abs(np.arange(len(ranked)) - rank), stable=True)]:
            taken = by_trajectory.get_group(name)
            if (route := (*taken["state"], taken["next_state"].iloc[-1])) not in picked:
                picked[route] = name
                break
    return sorted(picked.values(), key=ranked.get_loc)


def _title(trajectory: xr.Dataset) -> str:
    first = trajectory.isel(step=0)
    known = [field for field in ("subject", "task", "goal") if field in first.coords and first[field].item()]
    return shortened(", ".join(f"{field} {first[field].item()}" for field in ("trajectory", *known)), _LETTERS_ACROSS)


def _draw_route(panel: Axes, trajectory: xr.Dataset, world: xr.Dataset, colours: dict[str, Any]) -> None:
    world_maps.draw_ground(panel, world)
    is_visited = world["state"].isin([*trajectory["state"].data, *trajectory["next_state"].data]).to_numpy()
    name_states(panel, world, (_MAP_INCHES, _MAP_INCHES), clearance=4, first=is_visited)
    place = dict(zip(world["state"].to_numpy(), zip(world["x"].data, world["y"].data, strict=True), strict=True))
    states, next_states, options = (trajectory[column].to_numpy() for column in ("state", "next_state", "likeliest"))
    for here, there, option in zip(states, next_states, options, strict=True):
        if there in place and place[here] != place[there] and np.isfinite(place[there]).all():
            colour = colours.get(option, _OTHER) if option else "#9aa5b1"
            # The bend keeps a step clear of the same step taken backwards.
            arrow = {
                "arrowstyle": "-|>",
                "color": colour,
                "lw": 1.5,
                "shrinkA": 0,
                "shrinkB": 0,
                "connectionstyle": "arc3,rad=0.2",
            }
            panel.annotate("", place[there], place[here], arrowprops=arrow)


def _draw_timeline(panel: Axes, trajectory: xr.Dataset, colours: dict[str, Any]) -> None:
    """Draw each step as a bar from its state to the next."""
    n_steps = trajectory.sizes["step"]
    edges = np.arange(n_steps + 1)
    bottom = np.zeros(n_steps)
    shares = [(colour, trajectory["probability"].sel(option=name).to_numpy()) for name, colour in colours.items()]
    rest = 1 - trajectory["primitive"].to_numpy() - sum(share for _, share in shares)
    for colour, share in [*shares, (_OTHER, rest), (_PRIMITIVE, trajectory["primitive"].to_numpy())]:
        panel.stairs(bottom + share, edges, baseline=bottom, fill=True, color=colour, linewidth=0)
        bottom = bottom + share
    panel.vlines(edges[:-1][trajectory["decision"].to_numpy()], 0, 1, "white", linewidth=1.5)
    panel.plot(edges[:-1] + 0.5, trajectory["p_decision"], clip_on=False, zorder=3, **_DECISION)
    panel.set(xlim=(0, n_steps), ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="probability")
    if n_steps > _MAX_NAMED_STEPS:
        panel.set(xlabel="step")
        return
    states = [shortened(state, 14) for state in (*trajectory["state"].data, trajectory["next_state"].data[-1])]
    is_crowded = (max(map(len, states)) + 1) * len(states) > _LETTERS_ACROSS
    panel.set_xticks(edges, states, rotation=90 * is_crowded, fontsize=7, **LITERAL)
    actions = trajectory["action"].to_numpy()
    if all(actions) and (actions != trajectory["next_state"].to_numpy()).any():
        above = panel.secondary_xaxis("top")
        letters = max(_LETTERS_ACROSS // n_steps, 1)
        above.set_xticks(edges[:-1] + 0.5, [action[:letters] for action in actions], fontsize=7, **LITERAL)
        above.tick_params(length=0)
