"""Variables with a value for each subject, or for each value of another column."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from bihrl.analysis.comparison.subjects import CLEAR_EVIDENCE
from bihrl.analysis.plots.style import BLUE, FONT_SIZE, GREY, INK, LITERAL, ORANGE, entitle, new_figure
from bihrl.analysis.results.marginals import is_binary
from bihrl.inference.results.draws import SAMPLE_DIMS
from bihrl.model.io.cells import shortened

_MAX_ITEMS = 30
_MAX_NAMED_GROUPS = 100
_AXIS_POINTS = 430  # about the length of the axis of groups


def plot_heat_map(draws: xr.DataArray) -> Figure:
    """Draw the means of [group, item], such as subjects × options, with the groups in order of their own means."""
    groups, items = map(str, draws.transpose(*SAMPLE_DIMS, ...).dims[2:])
    means = draws.mean(SAMPLE_DIMS).transpose(items, groups)
    leading = np.sort(np.argsort(-abs(means).mean(groups).to_numpy(), stable=True)[:_MAX_ITEMS])
    shown = means[leading, np.argsort(-means.mean(items).to_numpy(), stable=True)]
    figure = new_figure(1.3 + 0.2 * max(len(shown), 3))
    panel = figure.subplots()
    if is_binary(draws):
        colours, scale, meaning = "Blues", Normalize(0, 1), "probability"
    elif (means >= 0).all():
        colours, scale, meaning = "Blues", Normalize(0), "posterior mean"
    else:
        colours, scale, meaning = "RdBu", CenteredNorm(), "posterior mean"
    edges = [np.arange(size + 1) - 0.5 for size in shown.shape[::-1]]
    mesh = panel.pcolormesh(*edges, shown, cmap=colours, norm=scale)
    figure.colorbar(mesh, label=meaning, pad=0.015, aspect=12)
    panel.set_yticks(range(len(shown)), [shortened(str(label), 24) for label in shown[items].data], **LITERAL)
    panel.invert_yaxis()
    panel.set_ylabel(items, **LITERAL)
    _name_groups(panel, shown[groups])
    part = f": the {len(shown)} largest of {len(means):,}" if len(shown) < len(means) else ""
    panel.set_title(f"{draws.name}{part}", loc="left", **LITERAL)
    return figure


def plot_intervals(draws: xr.DataArray) -> Figure:
    """Draw the mean and the 90% interval of every group's number, in order."""
    ranked = draws.sortby(draws.mean(SAMPLE_DIMS))
    low, high = ranked.quantile([0.05, 0.95], SAMPLE_DIMS)
    figure = new_figure(2.6)
    panel = figure.subplots()
    panel.vlines(range(len(low)), low, high, BLUE, linewidth=0.8)
    panel.plot(ranked.mean(SAMPLE_DIMS), "o", color=BLUE, markersize=2.5)
    panel.set(xlim=(-1, len(low)), ylabel="mean and 90% interval")
    _name_groups(panel, ranked[low.dims[0]])
    entitle(panel, str(draws.name))
    return figure


def plot_evidence(evidence: xr.Dataset) -> Figure:
    """Draw each subject's evidence for options, in order, beside the posterior of the population's share."""
    ranked = evidence["log_bayes_factor"].sortby(evidence["log_bayes_factor"])
    figure = new_figure(2.8)
    by_subject, share = figure.subplots(1, 2, width_ratios=[4, 1])
    colours = np.select([ranked > CLEAR_EVIDENCE, ranked < -CLEAR_EVIDENCE], [BLUE, ORANGE], GREY)
    by_subject.bar(range(len(ranked)), ranked, color=colours)
    by_subject.axhline(0, color=INK, linewidth=0.6)
    by_subject.set(xlim=(-1, len(ranked)), ylabel="log Bayes factor for options (nats)")
    _name_groups(by_subject, ranked["subject"], "the evidence", _AXIS_POINTS * 0.8)
    entitle(by_subject, "Each subject")
    share.hist(evidence["share"], np.linspace(0, 1, 41), density=True, color=BLUE, orientation="horizontal")
    share.set(ylim=(0, 1), ylabel="share with options", xlabel="posterior density")
    entitle(share, "The population")
    return figure


def plot_membership(membership: xr.DataArray) -> Figure:
    """Draw the probabilities [subject, kind] as stacked bars, with each kind's members together."""
    table = membership.to_numpy()
    ranked = membership[np.lexsort([table @ np.arange(table.shape[1]), table.argmax(axis=1)])]
    figure = new_figure(2.6)
    panel = figure.subplots()
    tops = ranked.to_numpy().cumsum(axis=1).T
    for label, top, bottom in zip(ranked[ranked.dims[1]].data, tops, [0, *tops[:-1]], strict=True):
        panel.stairs(top, np.arange(len(top) + 1) - 0.5, baseline=bottom, fill=True, label=f"kind {label}")
    panel.set(xlim=(-0.5, len(ranked) - 0.5), ylim=(0, 1), ylabel="probability")
    figure.legend(loc="outside upper right", ncols=len(tops), frameon=False)
    _name_groups(panel, ranked[ranked.dims[0]], "kind")
    return figure


def _name_groups(panel: Axes, groups: xr.DataArray, order: str = "the mean", length: float = _AXIS_POINTS) -> None:
    panel.set_xlabel(f"{groups.name} (n = {len(groups):,}), in order of {order}", **LITERAL)
    if len(groups) > _MAX_NAMED_GROUPS:
        panel.set_xticks([])
        return
    labels = [shortened(str(label), 16) for label in groups.data]
    room = length / len(labels)
    is_crowded = 0.7 * FONT_SIZE * (max(map(len, labels)) + 1) > room
    panel.set_xticks(range(len(labels)), labels, rotation=90 * is_crowded, fontsize=min(FONT_SIZE, room), **LITERAL)
    panel.tick_params(axis="x", length=0)
