"""A grid or graph world, with the trajectories and the posterior drawn on it."""

from itertools import product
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

from bihrl.analysis.plots.state_names import name_states
from bihrl.analysis.plots.style import BLUE, FONT_SIZE, INK, LITERAL, WIDTH, new_figure
from bihrl.analysis.results.marginals import is_binary
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.support.wording import count

_WALL, _STREET, _ROUTE = "#52606d", "#cbd2d9", "#7b3294"
_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_MAX_LABELS = 12
_MAX_ENDS = 50
_EXIT_LABEL_POINTS = 15
_TRAFFIC_INCHES = 5
_WORST_SURPLUS = 5
_MAX_LETTERED_WIDTH = 30
_LABEL: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False, "zorder": 6}


def worlds_in(idata: xr.DataTree) -> list[xr.Dataset]:
    """Return the worlds that a result records."""
    return [group(idata, name) for name in idata.children if name.startswith("world_")]


def has_traffic(idata: xr.DataTree) -> bool:
    """Say whether a result records what traffic the fit expects."""
    return any("times_expected" in world for world in worlds_in(idata))


def plot_worlds(idata: xr.DataTree) -> Figure:
    """Draw a row for each world: the trajectories, and then θ and ω or, before any fit, the candidates."""
    worlds = worlds_in(idata)
    rewards = _posterior_mean(idata, "theta", "feature")
    skills = _posterior_mean(idata, "omega", "option")
    has_rewards = rewards is not None and any(
        "link_features" in world or world.get("marked", np.zeros(0)).any() for world in worlds
    )
    has_skills = any("target" in world for world in worlds) and (skills is not None or "posterior" not in idata)
    columns = 1 + has_rewards + has_skills
    width = min(WIDTH / columns, 4.5)
    height = width * aspect_of(worlds[0]) + 0.4 + 0.3 * has_rewards
    figure = new_figure(height * len(worlds), width * columns)
    for world, row in zip(worlds, figure.subplots(len(worlds), columns, squeeze=False), strict=True):
        for panel in row:
            draw_ground(panel, world)
            name_states(panel, world, (width, height), clearance=1 + np.sqrt(_marker_area(world)) / 2)
        _draw_routes(row[0], world)
        if has_rewards and rewards is not None and "feature" in world.coords:
            _draw_rewards(row[1], world, rewards)
        if has_skills and "target" in world:
            _draw_skills(row[-1], world, skills)
    return figure


def plot_traffic(idata: xr.DataTree) -> Figure:
    """Draw where each network had more or less traffic than the fitted model expects."""
    worlds = [world for world in worlds_in(idata) if "times_expected" in world]
    figure = new_figure(0.82 * _TRAFFIC_INCHES * len(worlds), _TRAFFIC_INCHES)
    for world, (panel,) in zip(worlds, figure.subplots(len(worlds), squeeze=False), strict=True):
        draw_ground(panel, world)
        name_states(panel, world, (0.82 * _TRAFFIC_INCHES,) * 2, clearance=6)
        segments, line = _segments(world)
        seen, expected = (np.bincount(line, world[name]) for name in ("times_taken", "times_expected"))
        surplus = (seen - expected) / np.sqrt(np.maximum(expected, 1))
        order = np.argsort(abs(surplus))  # the worst on top
        widths = np.sqrt(_marker_area(world)) / 5 * (0.5 + abs(surplus).clip(max=_WORST_SURPLUS) / 2)
        colours: dict[str, Any] = {"cmap": "coolwarm", "norm": CenteredNorm(halfrange=_WORST_SURPLUS)}
        drawn = LineCollection(list(segments[order]), array=surplus[order], linewidths=widths[order], **colours)
        panel.add_collection(drawn)
        figure.colorbar(drawn, shrink=0.6, extend="both", label="(steps seen − expected) / √expected")
        panel.set_title(world.task, fontsize=FONT_SIZE, **LITERAL)
    return figure


def _posterior_mean(idata: xr.DataTree, name: str, axis: str) -> pd.Series | None:
    """Return the means of a parameter, over any groups too, or else of the one variable that runs over its axis.

    The attrs say whether they are probabilities, and over what else they are means.
    """
    variables = group(idata, "posterior").data_vars
    if name in variables and axis in variables[name].dims:
        found = [variables[name]]
    else:
        found = [draws for draws in variables.values() if draws.dims[2:] == (axis,)]
    if len(found) != 1:
        return None
    [draws] = found
    groups = [str(dim) for dim in draws.dims if dim not in (*SAMPLE_DIMS, axis)]
    means = draws.mean([*SAMPLE_DIMS, *groups]).to_series().rename(index=str)
    means.attrs = {
        "is_binary": is_binary(draws),
        "over": "".join(f",\naveraged over {count(draws.sizes[dim], dim)}" for dim in groups),
    }
    return means


def aspect_of(world: xr.Dataset) -> float:
    """Return the height of a world's map over its width, within what a page can hold."""
    width, height = (np.nanmax(world[axis]) - np.nanmin(world[axis]) + world.is_grid for axis in "xy")
    return float(np.clip(height / (width or 1), 0.3, 1.3))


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
    return float(np.clip(120 / across, 4, 14) ** 2)


def draw_ground(panel: Axes, world: xr.Dataset) -> None:
    """Draw a world's cells or links."""
    places = _places(world)
    if world.is_grid:
        cells = np.unique(places, axis=0)
        panel.add_collection(PolyCollection(cells[:, None] + _SQUARE, facecolors="white", edgecolors="#e4e7eb", lw=0.5))
        left, top = np.nanmin(cells, axis=0) - 0.5
        right, bottom = np.nanmax(cells, axis=0) + 0.5
        panel.set(facecolor=_WALL, xlim=(left, right), ylim=(bottom, top))
        panel.locator_params(integer=True, nbins=6)
        panel.tick_params(length=0, labelsize=7, labelcolor=_WALL)
        panel.xaxis.set_major_formatter("x{x:.0f}")
        panel.yaxis.set_major_formatter("y{x:.0f}")
        panel.add_collection(LineCollection(_thin_walls(world), colors=_WALL, linewidths=2, zorder=2.5))
        letters = [name[:1] for name in world["feature"].data] if "marked" in world else []
        if letters and len(set(letters)) >= len(letters) / 2 and right - left <= _MAX_LETTERED_WIDTH:
            for letter, marked in zip(letters, world["marked"].data, strict=True):
                for x, y in np.unique(places[marked], axis=0):
                    panel.text(x - 0.28, y - 0.26, letter, size=7, color=INK, **_LABEL)
    else:
        panel.add_collection(LineCollection(list(_segments(world)[0]), colors=_STREET, linewidths=0.8))
        panel.scatter(world["x"], world["y"], s=min(6, 2000 / len(places)), color=_STREET)
        panel.margins(0.12 if world.sizes["state"] <= _MAX_ENDS else 0.05)
        panel.set_axis_off()
    panel.set_aspect("equal", adjustable="box" if world.is_grid else "datalim")


def _thin_walls(world: xr.Dataset) -> list[np.ndarray]:
    """Return the borders [end, xy] between neighbouring cells that no step crosses."""
    places = _places(world)
    steps = {*map(tuple, np.hstack([places[world["tail"]], places[world["head"]]]).tolist())}
    cells = {*map(tuple, places[~world["ending"].data].tolist())}  # no step joins two ends, wall or not
    return [
        np.array([(x + 0.5, y + 0.5), (x + dx - 0.5, y + dy - 0.5)])
        for (x, y), (dx, dy) in product(sorted(cells), [(1, 0), (0, 1)])
        if (x + dx, y + dy) in cells and steps.isdisjoint([(x, y, x + dx, y + dy), (x + dx, y + dy, x, y)])
    ]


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
    title = f"{world.task and f'{world.task}: '}steps taken, up to {times.max(initial=0):,.0f}"
    if not world.is_grid and world["ending"].sum() > _MAX_ENDS:  # their marks would hide the streets
        panel.set_title(title, fontsize=FONT_SIZE, **LITERAL)
        return
    panel.scatter(*_xy(places[world["starts"] > 0]), s=area / 14, color=INK, zorder=4)
    panel.scatter(*_xy(places[world["ending"]]), s=area / 2, marker="s", facecolors="none", edgecolors=INK, zorder=4)
    panel.set_title(f"{title}\n(• start, □ end)", fontsize=FONT_SIZE, **LITERAL)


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
    scale.tick_params(labelsize=7)
    what = "entering a cell" if world.is_grid else "an edge"
    panel.set_title(f"{means.name}: mean added reward\nof {what}{means.attrs['over']}", fontsize=FONT_SIZE, **LITERAL)


def _draw_skills(panel: Axes, world: xr.Dataset, means: pd.Series | None) -> None:
    """Mark where each option leads or, if it leaves a cluster, the link that it crosses."""
    places = _places(world)
    names = world["option"].data
    area = _marker_area(world)
    values = np.zeros(len(names)) if means is None else means.reindex(names, fill_value=0).to_numpy()
    exit_from = world["exit_from"].data
    scale = Normalize(0, 1.1 * max(values.max(), 1))
    colours = colormaps["Blues"](np.full(len(names), 0.3) if means is None else scale(values))
    targets = world["target"].data
    order = np.argsort(-values, stable=True)
    pointing = order[exit_from[order] == ABSENT][::-1]  # the likeliest on top
    owner, state = np.nonzero(targets[pointing])
    marks: dict[str, Any] = {"s": area, "edgecolors": INK, "linewidths": 0.6, "zorder": 5}
    panel.scatter(*_xy(places[state]), color=colours[pointing[owner]], **marks)
    drawn = [(rank, option) for rank, option in enumerate(order) if rank < _MAX_LABELS or exit_from[option] != ABSENT]
    for rank, option in reversed(drawn):
        cells = np.unique(places[targets[option]], axis=0)
        if exit_from[option] == ABSENT:
            anchor = cells[len(cells) // 2]
            shift = np.array([0, 5 + np.sqrt(area) / 2])
        else:
            anchor, shift = _draw_exit(panel, places[exit_from[option]], cells[0], colours[option])
        if rank < _MAX_LABELS and (means is not None or len(names) <= _MAX_LABELS):
            text = names[option] if means is None else f"{values[option]:.2f}"
            tag = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.9}
            panel.annotate(
                text, anchor, tuple(shift), textcoords="offset points", size=7, color=BLUE, bbox=tag, **_LABEL
            )
    if means is None:
        title = "where the candidate options lead"
    else:
        what = "P(this skill)" if means.attrs["is_binary"] else "mean weight of this skill"
        title = f"{means.name}: {what}{means.attrs['over']}"
    panel.set_title(title, fontsize=FONT_SIZE, **LITERAL)


def _draw_exit(panel: Axes, tail: np.ndarray, head: np.ndarray, colour: Any) -> tuple[Any, np.ndarray]:
    """Draw an arrow that bends to its right, clear of the opposite one. Return where its label goes, and the shift."""
    shape = {"arrowstyle": "simple,tail_width=0.35,head_width=0.9,head_length=0.7", "connectionstyle": "arc3,rad=0.3"}
    panel.annotate("", tuple(head), tuple(tail), arrowprops=shape | {"fc": colour, "ec": INK, "lw": 0.4}, zorder=5)
    east, north = (head - tail) * (1, -1 if panel.yaxis_inverted() else 1)
    to_the_right = np.array([north, -east]) / (np.hypot(east, north) or 1)
    return (tail + head) / 2, to_the_right * (_EXIT_LABEL_POINTS * 1.4, _EXIT_LABEL_POINTS)
