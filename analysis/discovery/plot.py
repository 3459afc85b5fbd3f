"""A map of each discovered skill: where it starts, which way it goes, and where it ends."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bihrl.analysis.discovery.descriptions import runs_in
from bihrl.analysis.plots.style import CATEGORIES, LITERAL, WIDTH, new_figure, styled
from bihrl.analysis.plots.worlds import draw_ground
from bihrl.model.support.arrays import Floats

_COLUMNS = 4
_PATH, _START, _END = CATEGORIES[0], CATEGORIES[2], CATEGORIES[5]
_LARGEST_MARK = 60
_FAINTEST = 0.03  # of the most that a skill has, for an arrow or a mark to be drawn
_ASIDE = 0.13  # of the usual length, so that a step is clear of the same step taken backwards


@styled
def plot_skills(skills: pd.DataFrame, segments: xr.Dataset, world: xr.Dataset) -> Figure:
    """Draw a panel for each row of `skills`. The segments must be of trajectories in this world."""
    n_columns = min(len(skills), _COLUMNS)
    n_rows = math.ceil(len(skills) / n_columns)
    figure = new_figure((WIDTH / max(n_columns, 2) + 0.45) * n_rows + 0.3)
    panels = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    places = pd.DataFrame({"x": world["x"].data, "y": world["y"].data}, world["state"].data)
    here, there = (places.reindex(segments[name].data).to_numpy() for name in ("state", "next_state"))
    runs = runs_in(segments)
    for panel, (name, skill) in zip(panels, skills.iterrows(), strict=False):
        draw_ground(panel, world)
        _draw_steps(panel, np.hstack([here, there]), segments["probability"].sel(option=name).to_numpy())
        own_runs = runs[runs["option"] == name]
        _draw_marks(panel, here[own_runs["first"]], "o", _START)
        _draw_marks(panel, there[own_runs["last"]], "s", _END)
        length = f", {skill['length']:.1f} at a time" if skill["runs"] else ""
        found = "" if math.isnan(skill["recurs"]) else f"\nrecurs in {skill['recurs']:.0%} of searches"
        panel.set_title(f"{name}\n{skill['share']:.1%} of steps{length}{found}", fontsize=7, **LITERAL)
    for panel in panels[len(skills) :]:
        panel.set_axis_off()
    keys = [
        Line2D([], [], color=_START, marker="o", fillstyle="none", linestyle="", label="starts"),
        Line2D([], [], color=_PATH, marker=">", label="steps"),
        Line2D([], [], color=_END, marker="s", fillstyle="none", linestyle="", label="ends"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _tally(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the distinct points that matter, and their total weights as shares of the largest."""
    is_placed = np.isfinite(points).all(axis=1)
    distinct, which = np.unique(points[is_placed], axis=0, return_inverse=True)
    totals = np.bincount(which, weights[is_placed], len(distinct))
    shares = totals / (totals.max(initial=0) or 1)
    return distinct[shares >= _FAINTEST], shares[shares >= _FAINTEST]


def _draw_steps(panel: Axes, steps: Floats, probability: Floats) -> None:
    moves = (steps[:, :2] != steps[:, 2:]).any(axis=1)
    links, shares = _tally(steps[moves], probability[moves])
    if not len(links):
        return
    along = links[:, 2:] - links[:, :2]
    lengths = np.linalg.norm(along, axis=1, keepdims=True)
    tails = links[:, :2] + _ASIDE * np.median(lengths) * along[:, ::-1] * [1, -1] / lengths
    for tail, head, share in zip(tails, tails + along, shares, strict=True):
        style = {"arrowstyle": "-|>", "mutation_scale": 4 + 6 * share, "shrinkA": 0, "shrinkB": 0}
        ink = {"color": _PATH, "lw": 0.5 + 2 * share, "alpha": 0.12 + 0.88 * share}
        panel.annotate("", tuple(head), tuple(tail), arrowprops=style | ink)


def _draw_marks(panel: Axes, points: Floats, marker: str, colour: str) -> None:
    places, shares = _tally(points, np.ones(len(points)))
    x, y = places.T
    panel.scatter(x, y, s=_LARGEST_MARK * shares, marker=marker, facecolors="none", edgecolors=colour, zorder=5)
