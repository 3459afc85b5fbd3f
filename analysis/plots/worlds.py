"""A grid or graph world, with the trajectories and the posterior drawn on it."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection, PolyCollection
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bihrl.analysis.marginals import group, is_binary, marginals

_INK, _WALL, _STREET, _ROUTE = "#1f2933", "#52606d", "#cbd2d9", "#7b3294"
_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_MAX_LABELS = 12
_MAX_ENDS = 50
_WORST_SURPLUS = 5
_MAX_LETTERED_WIDTH = 30
_LABEL: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False, "zorder": 6}


def worlds_in(idata: xr.DataTree) -> list[xr.Dataset]:
    """Return the worlds that a result records."""
    return [group(idata, name) for name in idata.children if name.startswith("world_")]


def plot_worlds(idata: xr.DataTree) -> Figure:
    """Draw a row for each world: the trajectories, and then θ and ω or, before any fit, the candidates."""
    worlds = worlds_in(idata)
    rewards = _posterior_mean(idata, "feature")
    skills = _posterior_mean(idata, "option")
    has_rewards = rewards is not None and any(
        "link_features" in world or world.get("marked", np.zeros(0)).any() for world in worlds
    )
    has_skills = any("target" in world for world in worlds) and (skills is not None or "posterior" not in idata)
    columns = 1 + has_rewards + has_skills
    width = min(11 / columns, 5.5)
    spans = [np.nanmax(worlds[0][axis]) - np.nanmin(worlds[0][axis]) + worlds[0].is_grid for axis in "xy"]
    height = width * np.clip(spans[1] / (spans[0] or 1), 0.3, 1.3) + 0.9
    figure = Figure(figsize=(width * columns, height * len(worlds)), layout="constrained")
    for world, row in zip(worlds, figure.subplots(len(worlds), columns, squeeze=False), strict=True):
        for panel in row:
            draw_ground(panel, world)
        _draw_routes(row[0], world)
        if has_rewards and rewards is not None and "feature" in world.coords:
            _draw_rewards(row[1], world, rewards)
        if has_skills and "target" in world:
            _draw_skills(row[-1], world, skills)
    return figure


def plot_traffic(idata: xr.DataTree) -> Figure:
    """Draw where each network had more or less traffic than the fitted model expects."""
    worlds = [world for world in worlds_in(idata) if "times_expected" in world]
    figure = Figure(figsize=(8, 6.5 * len(worlds)), layout="constrained")
    for world, (panel,) in zip(worlds, figure.subplots(len(worlds), squeeze=False), strict=True):
        draw_ground(panel, world)
        segments, line = _segments(world)
        seen, expected = (np.bincount(line, world[name]) for name in ("times_taken", "times_expected"))
        surplus = (seen - expected) / np.sqrt(np.maximum(expected, 1))
        order = np.argsort(abs(surplus))  # the worst on top
        widths = np.sqrt(_marker_area(world)) / 5 * (0.5 + abs(surplus).clip(max=_WORST_SURPLUS) / 2)
        colours: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm(halfrange=_WORST_SURPLUS)}
        drawn = LineCollection(list(segments[order]), array=surplus[order], linewidths=widths[order], **colours)
        panel.add_collection(drawn)
        figure.colorbar(drawn, shrink=0.6, extend="both", label="less than expected  ←  traffic  →  more than expected")
        panel.set_title(world.task, fontsize=10, parse_math=False)
    return figure


def _posterior_mean(idata: xr.DataTree, axis: str) -> pd.Series | None:
    """Return the means of the one variable that runs over this axis; its attrs say whether they are probabilities."""
    found = [draws for draws in group(idata, "posterior").data_vars.values() if draws.dims[2:] == (axis,)]
    if len(found) != 1:
        return None
    means = marginals(idata).loc[found[0].name, "mean"].rename(found[0].name)
    means.attrs["is_binary"] = is_binary(found[0])
    return means


def _places(world: xr.Dataset) -> np.ndarray:
    return np.column_stack([world["x"], world["y"]])


def _xy(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return places[:, 0], places[:, 1]


def _segments(world: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct lines [line, end, xy], whichever way they run, and each link's line."""
    cells, cell = np.unique(_places(world), axis=0, return_inverse=True)
    link_ends = np.sort([cell[world["tail"]], cell[world["head"]]], axis=0).T
    ends, line = np.unique(link_ends, axis=0, return_inverse=True)
    return cells[ends], line


def _marker_area(world: xr.Dataset) -> float:
    if world.is_grid:
        across = max(np.ptp(world["x"].dropna("state").data), np.ptp(world["y"].dropna("state").data)) + 1
    else:
        across = 1.5 * np.sqrt(world.sizes["state"])
    return float(np.clip(170 / across, 5, 24) ** 2)


def draw_ground(panel: Axes, world: xr.Dataset) -> None:
    """Draw a world's cells or links."""
    places = _places(world)
    if world.is_grid:
        cells = np.unique(places, axis=0)
        panel.add_collection(PolyCollection(cells[:, None] + _SQUARE, facecolors="white", edgecolors="#e4e7eb", lw=0.5))
        left, top = np.nanmin(cells, axis=0) - 0.5
        right, bottom = np.nanmax(cells, axis=0) + 0.5
        panel.set(facecolor=_WALL, xlim=(left, right), ylim=(bottom, top))
        panel.locator_params(integer=True)
        panel.tick_params(length=0, labelsize=7, labelcolor=_WALL)
        if "marked" in world and right - left <= _MAX_LETTERED_WIDTH:
            for name, marked in zip(world["feature"].data, world["marked"].data, strict=True):
                for x, y in np.unique(places[marked], axis=0):
                    panel.text(x - 0.28, y - 0.26, name[:1], size=7, color=_INK, **_LABEL)
    else:
        panel.add_collection(LineCollection(list(_segments(world)[0]), colors=_STREET, linewidths=0.8))
        panel.scatter(world["x"], world["y"], s=min(6, 2000 / len(places)), color=_STREET)
        panel.set(xticks=[], yticks=[])
        panel.margins(0.08)
    panel.set_aspect("equal", adjustable="box" if world.is_grid else "datalim")


def _draw_routes(panel: Axes, world: xr.Dataset) -> None:
    segments, line = _segments(world)
    places = _places(world)
    area = _marker_area(world)
    has_length = (segments[:, 0] != segments[:, 1]).any(axis=1)
    times = np.bincount(line, world["times_taken"]) * has_length
    widths = 0.3 + max(0.35 * np.sqrt(area), 4) * times[times > 0] / max(times.max(initial=0), 1)
    panel.add_collection(
        LineCollection(segments[times > 0], colors=_ROUTE, linewidths=widths, alpha=0.75, capstyle="round")
    )
    task = f"{world.task}: " if world.task else ""
    if not world.is_grid and world["ending"].sum() > _MAX_ENDS:  # their marks would hide the streets
        panel.set_title(f"{task}steps taken", fontsize=10, parse_math=False)
        return
    panel.scatter(*_xy(places[world["starts"] > 0]), s=area / 14, color=_INK, zorder=4)
    panel.scatter(*_xy(places[world["ending"]]), s=area / 2, marker="s", facecolors="none", edgecolors=_INK, zorder=4)
    panel.set_title(f"{task}steps taken (• start, □ end)", fontsize=10, parse_math=False)


def _draw_rewards(panel: Axes, world: xr.Dataset, means: pd.Series) -> None:
    theta = means.reindex(world["feature"].data, fill_value=0).to_numpy()
    colours: dict[str, Any] = {"cmap": "coolwarm_r", "norm": CenteredNorm()}
    if world.is_grid:
        marked = world["marked"].data.any(axis=0)
        worth = (theta @ world["marked"].data)[marked]
        drawn: Collection = PolyCollection(_places(world)[marked, None] + _SQUARE, array=worth, **colours)
    else:
        segments, line = _segments(world)
        worth = np.bincount(line, world["link_features"].data @ theta) / np.bincount(line)
        if worth.max() < 0:  # all are costs, and only their differences are of interest
            colours = {"cmap": "viridis_r"}
        width = min(3, 0.3 + 60 / np.sqrt(len(segments)))
        drawn = LineCollection(list(segments), array=worth, linewidths=width, **colours)
    panel.add_collection(drawn)
    scale = panel.inset_axes((0.15, -0.15, 0.7, 0.04))
    panel.figure.colorbar(drawn, cax=scale, orientation="horizontal", ticks=MaxNLocator(5))
    scale.tick_params(labelsize=8)
    what = "entering a cell" if world.is_grid else "an edge"
    panel.set_title(f"{means.name}: mean added reward of {what}", fontsize=10, parse_math=False)


def _draw_skills(panel: Axes, world: xr.Dataset, means: pd.Series | None) -> None:
    places = _places(world)
    names = world["option"].data
    area = _marker_area(world)
    values = np.zeros(len(names)) if means is None else means.reindex(names, fill_value=0).to_numpy()
    scale = Normalize(0, 1.1 * max(values.max(), 1))
    for rank, option in reversed(list(enumerate(np.argsort(-values, stable=True)))):
        cells = np.unique(places[world["target"].data[option]], axis=0)
        colour = colormaps["Blues"](0.3 if means is None else scale(values[option]))
        panel.scatter(*_xy(cells), s=area, color=colour, edgecolors=_INK, linewidths=0.6, zorder=5)
        if rank < _MAX_LABELS and (means is not None or len(names) <= _MAX_LABELS):
            text = names[option] if means is None else f"{values[option]:.2f}"
            tag = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.9}
            shift: dict[str, Any] = {"xytext": (0, 5 + np.sqrt(area) / 2), "textcoords": "offset points"}
            panel.annotate(text, cells[len(cells) // 2], size=8, color=_INK, bbox=tag, **shift, **_LABEL)
    if means is None:
        panel.set_title("where the candidate options lead", fontsize=10)
    else:
        what = "P(a skill leads here)" if means.attrs["is_binary"] else "mean weight of the skill that leads here"
        panel.set_title(f"{means.name}: {what}", fontsize=10, parse_math=False)
