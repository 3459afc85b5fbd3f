"""Predicted first steps against observed ones."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bihrl.analysis.plots.style import BLUE, GREY, INK, LITERAL, ORANGE, entitle, new_figure
from bihrl.model.io.cells import shortened

_MAX_ROWS = 20
_ENDPOINTS = ["task", "start", "goal"]
_RANGE = (-0.04, 1.04)


def likeliest_choices(choices: xr.Dataset) -> pd.DataFrame:
    """Return one row for each start and goal, the commonest first: that of the step which the fit thinks likeliest."""
    table = choices.to_dataframe()
    table["is_inside"] = table["observed"].between(table["q5"], table["q95"])
    return table.loc[table.groupby(_ENDPOINTS, sort=False)["predicted"].idxmax()]


def plot_choices(choices: xr.Dataset) -> Figure:
    """Draw the commonest starts and goals by name, and beside them all of them."""
    table = likeliest_choices(choices)
    named = table.head(_MAX_ROWS).sort_values(_ENDPOINTS)
    figure = new_figure(max(3.2, 1.1 + 0.16 * len(named)))
    by_name, of_all = figure.subplots(1, 2)
    _draw_named(by_name, named)
    entitle(by_name, "By start and goal" if len(named) == len(table) else f"The {len(named)} commonest")
    of_all.axline((0, 0), slope=1, color=INK, linewidth=0.6)
    of_all.vlines(table["predicted"], table["q5"], table["q95"], GREY, linewidth=1.2, zorder=1)
    of_all.scatter(table["predicted"], table["observed"], 12, np.where(table["is_inside"], BLUE, ORANGE), zorder=3)
    of_all.set(xlim=_RANGE, ylim=_RANGE, aspect="equal", anchor="N")
    of_all.set(xlabel="predicted share of trips", ylabel="observed share of trips")
    entitle(of_all, f"All {len(table):,}")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _draw_named(panel: Axes, table: pd.DataFrame) -> None:
    rows = np.arange(len(table))
    is_inside = table["is_inside"].to_numpy()
    panel.hlines(rows, table["q5"], table["q95"], GREY, linewidth=5, label="90% predictive interval")
    panel.plot(table["predicted"], rows, "|", color=INK, markersize=8, label="predicted")
    for marked, colour, label in [(is_inside, BLUE, "observed"), (~is_inside, ORANGE, "observed, outside it")]:
        panel.plot(table["observed"][marked], rows[marked], "o", color=colour, markersize=4, label=label)
    panel.set_yticks(rows, [_name(row) for _, row in table.iterrows()], **LITERAL)
    panel.set(xlim=_RANGE, ylim=(len(rows) - 0.4, -0.6), xlabel="share of trips with that first step")


def _name(row: pd.Series) -> str:
    task, start, goal, step = (shortened(row[column], 14) for column in (*_ENDPOINTS, "first_step"))
    return f"{task and f'{task}: '}{start}{goal and f' → {goal}'}, by {step} (n = {row['trips']:,})"
