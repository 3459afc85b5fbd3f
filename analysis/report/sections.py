"""The analyses that follow a fit, each as a verdict, a table and pictures, for the terminal and the report."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.checks.choices import CHOICES, HELD_OUT_CHOICES
from bihrl.analysis.checks.held_out import HELD_OUT
from bihrl.analysis.checks.predictive import LEAST_P
from bihrl.analysis.checks.repertoires import TOGETHER
from bihrl.analysis.comparison.subjects import CLEAR_EVIDENCE, SUBJECTS
from bihrl.analysis.diagnostics.convergence import quantity_name
from bihrl.analysis.plots import figures
from bihrl.analysis.plots.choices import likeliest_choices
from bihrl.analysis.plots.worlds import worlds_in
from bihrl.analysis.prediction.predict import PREDICTION
from bihrl.analysis.prediction.tables import TABLES
from bihrl.analysis.report import tables
from bihrl.analysis.report.drawings import Drawing
from bihrl.analysis.report.prediction import describe_prediction, scenario_rows
from bihrl.analysis.report.summary import describe_held_out, describe_kinds
from bihrl.analysis.results.exports import segments_table
from bihrl.inference.results.draws import group
from bihrl.inference.results.kinds import KINDS
from bihrl.model.support.wording import count

_TOP = 8


class Picture(NamedTuple):
    """A figure of the report."""

    title: str
    caption: str
    png: str  # in base 64

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str) -> "Picture":
        """Render a figure."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=140)
        return cls(title, caption, base64.b64encode(buffer.getvalue()).decode())


class Section(NamedTuple):
    """One analysis."""

    title: str
    verdict: str
    table: list[list[str]]  # headings first
    pictures: Sequence[Picture] = ()

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.title, "\n".join(aligned(self.table)), self.verdict]))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out a table as text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def pictures_of(drawings: Sequence[Drawing]) -> list[Picture]:
    """Draw and render these."""
    return [Picture.of(drawing.draw(), drawing.title, drawing.caption) for drawing in drawings]


def analyses_in(idata: xr.DataTree) -> list[str]:
    """Name the groups of a result that get a section, in order."""
    return [name for name in _SECTIONS if name in idata.children]


def section_of(idata: xr.DataTree, name: str) -> Section:
    """Describe one group of a result, without its pictures."""
    section = _SECTIONS[name].describe(group(idata, name))
    if group(idata, name).attrs.get("is_approximate"):
        return section._replace(verdict=f"{section.verdict} The fits are approximate, by Laplace's method.")
    return section


def drawings_of(idata: xr.DataTree, name: str) -> list[Drawing]:
    """Return one group's figure, if it has one."""
    kind = _SECTIONS[name]
    has_content = all(size for dim, size in group(idata, name).sizes.items() if dim not in ("column", "feature"))
    has_content = has_content and not (kind.needs_map and not worlds_in(idata))
    return [Drawing(name, partial(kind.plot, idata), kind.title, kind.caption)] if kind.plot and has_content else []


def tables_of(idata: xr.DataTree, name: str) -> dict[str, pd.DataFrame]:
    """Return one group's numbers, by the names of their files."""
    return {f"{name}{ending}": tabulate(group(idata, name)) for ending, tabulate in _SECTIONS[name].tables.items()}


def sections_of(idata: xr.DataTree) -> list[Section]:
    """Describe and draw each analysis that a result holds."""
    return [
        section_of(idata, name)._replace(pictures=pictures_of(drawings_of(idata, name))) for name in analyses_in(idata)
    ]


def _choices(title: str, choices: xr.Dataset) -> Section:
    if not choices.sizes["choice"]:
        return Section(title, "No start and goal has enough trajectories, and more than one first step.", [])
    table = likeliest_choices(choices)
    verdict = (
        f"For {table['is_inside'].sum():,} of {count(len(table), 'pair')} of a start and a goal, the observed share of "
        "the likeliest first step lies inside its 90% predictive interval."
    )
    return Section(title, verdict, [])


def _kinds(kinds: xr.Dataset) -> Section:
    table = tables.kinds(kinds).set_index("quantity")
    rows = [[str(name), *(f"{mean:.3g}" for mean in means)] for name, means in table.head(3 * _TOP).iterrows()]
    return Section("Kinds of people", describe_kinds(kinds), [["posterior mean", *table.columns], *rows])


def _held_out(scores: xr.Dataset) -> Section:
    return Section("Held-out trajectories", describe_held_out(scores), [])


def _priors(table: xr.Dataset) -> Section:
    mean = table["mean"].to_numpy()
    priors = table["prior"].to_numpy()
    order = np.argsort(np.nanmin(mean, axis=0) - np.nanmax(mean, axis=0), stable=True)[:_TOP]
    names = list(map(quantity_name, table["var_name"].to_numpy(), table["label"].to_numpy()))
    rows = [[names[at], *(_number(value, ".3g") for value in mean[:, at])] for at in order]
    verdict = "\n".join(f"{prior} was {how}" for prior, how in zip(priors, table["how"].to_numpy(), strict=True))
    return Section(
        "Other priors", verdict, [[f"the {len(rows)} of {len(names):,} means that differ most", *priors], *rows]
    )


def _comparison(table: xr.Dataset) -> Section:
    columns = {"elpd": ".1f", "se": ".1f", "elpd_diff": ".1f", "dse": ".1f", "pareto_k": ".2f", "held_out": ".3f"}
    columns = {name: style for name, style in columns.items() if name in table and table[name].notnull().any()}
    rows = [
        [row["model"], *(_number(row[column], style) for column, style in columns.items()), row["note"]]
        for _, row in tables.along(table, "model").iterrows()
    ]
    return Section("Model comparison", table.attrs["summary"], [["model", *columns, "note"], *rows])


def _subjects(evidence: xr.Dataset) -> Section:
    table = tables.along(evidence, "subject").sort_values("log_bayes_factor", ascending=False)
    shown = table if len(table) <= 2 * _TOP else pd.concat([table.head(_TOP // 2), table.tail(_TOP // 2)])
    rows = [[str(row.subject), f"{row.log_bayes_factor:.1f}", f"{row.probability:.2f}"] for row in shown.itertuples()]
    if len(shown) < len(table):
        rows.insert(_TOP // 2, [f"{len(table) - len(shown):,} between", "", ""])
    n_for, n_against = ((sign * table["log_bayes_factor"] > CLEAR_EVIDENCE).sum() for sign in (1, -1))
    share = float(evidence["share"].mean())
    low, high = evidence["share"].quantile([0.05, 0.95]).to_numpy()
    verdict = (
        f"By a Bayes factor of 3 or more, {n_for:,} of {len(table):,} subjects have options and {n_against:,} do not. "
        f"Their share in the population is {share:.0%} (90% interval {low:.0%} to {high:.0%})."
    )
    if rival := evidence.attrs.get("rival"):
        verdict += f" The others follow the model {rival!r}."
    if evidence.attrs["caveat"]:
        verdict = f"Not converged: {evidence.attrs['caveat']}.\n{verdict}"
    if evidence.attrs["gaps"]:
        verdict += f"\nNot ruled out: {evidence.attrs['gaps']}."
    return Section("Who has options", verdict, [["subject", "log Bayes factor", "probability"], *rows])


def _segments(segments: xr.Dataset) -> Section:
    steps = segments["probability"].sum("step").to_series()
    shown = steps[steps >= 0.05].nlargest(_TOP)
    rows = [[str(name), f"{expected:,.1f}"] for name, expected in shown.items()]
    total = float(steps.sum())
    if len(shown) < len(steps):
        rows.append([f"the other {len(steps) - len(shown):,}", f"{max(total - shown.sum(), 0):,.1f}"])
    verdict = f"An expected {total:,.0f} of {segments.sizes['step']:,} steps were part of an option."
    return Section("What the agent was doing", verdict, [["option", "expected steps"], *rows])


def _check(check: xr.Dataset) -> Section:
    stage = check.attrs["stage"]
    rows = [
        [row.statistic, f"{row.observed:.3g}", f"{row.q5:.3g} to {row.q95:.3g}", f"{row.p:.3f}"]
        for row in tables.check(check).itertuples()
    ]
    failed = ", ".join(check["statistic"].to_numpy()[~check["passed"].to_numpy()])
    verdict = f"Flagged, with p under {LEAST_P}: {failed}." if failed else f"Passed: every p is at least {LEAST_P}."
    if TOGETHER in failed:
        verdict += " People seem to have repertoires, and a prior that denies it biases the habits: try more kinds."
    return Section(
        f"{stage.title()} predictive check", verdict, [["statistic", "observed", "simulated, 90%", "p"], *rows]
    )


def _recovery(recovery: xr.Dataset) -> Section:
    rows = [
        [name, _number(explained, ".2f"), f"{coverage:.0%}", f"{p:.3f}"]
        for name, explained, coverage, p in tables.recovery(recovery).itertuples(index=False)
    ]
    is_uniform = recovery["uniform_p"].min() * recovery.sizes["quantity"] >= LEAST_P
    ranks = "uniform, as they should be" if is_uniform else "not uniform, so the chains are too short or wrong"
    verdict = f"Over {recovery.sizes['fit']} data sets from the prior, the truth's ranks are {ranks}."
    if n_failed := np.count_nonzero(recovery["failures"]):
        verdict += f" In {n_failed} of the fits, points were rejected because planning did not converge."
    return Section(
        "Parameter recovery", verdict, [["variable", "variance explained", "in the 90% interval", "p of ranks"], *rows]
    )


def _confusion(confusion: xr.Dataset) -> Section:
    counts = confusion["count"].to_pandas()
    rows = [[str(name), *map(str, row)] for name, row in counts.iterrows()]
    verdict = "Each row's data sets were simulated from that model, and each column counts how often it was chosen."
    return Section("Model recovery", verdict, [["truth", *counts.columns], *rows])


def _number(value: float, style: str) -> str:
    return "–" if np.isnan(value) else format(value, style)


class _Display(NamedTuple):
    """How one group of a result is shown."""

    describe: Callable[[xr.Dataset], Section]
    tables: Mapping[str, Callable[[xr.Dataset], pd.DataFrame]]  # by what their files add to the group's name
    plot: Callable[[xr.DataTree], Figure] | None = None  # one of `figures`
    title: str = ""
    caption: str = ""
    needs_map: bool = False


def _along(*dims: str) -> Callable[[xr.Dataset], pd.DataFrame]:
    return lambda found: tables.along(found, *dims)


_CHOICES = _Display(
    partial(_choices, "First choices"),
    {"": _along("choice")},
    figures.choices,
    "Predicted and observed",
    "For each start and goal, the share of trips whose first step was the one that the fit thinks likeliest. "
    "The interval is that of the same trips, simulated again under draws of the posterior.",
)
_CHECK = _Display(
    _check,
    {"": tables.check, "_visits": _along("state")},
    figures.predictive,
    "Simulated and observed",
    "Grey is simulated. The line is the observed value, in orange where it is flagged.",
)
_SECTIONS = {
    KINDS: _Display(
        _kinds,
        {"": tables.kinds, "_by_subject": tables.membership},
        figures.kinds,
        "Who belongs to which",
        "Each bar is one subject, shared out among the kinds by posterior probability.",
    ),
    CHOICES: _CHOICES,
    HELD_OUT: _Display(_held_out, {"": _along("trajectory"), "_by_subject": tables.held_out_by_subject}),
    HELD_OUT_CHOICES: _CHOICES._replace(
        describe=partial(_choices, "Held-out first choices"), plot=partial(figures.choices, held_out=True)
    ),
    "other_priors": _Display(_priors, {"": _along("prior", "quantity")}, figures.priors, "Side by side"),
    "comparison": _Display(
        _comparison,
        {"": _along("model")},
        figures.comparison,
        "Shortfall",
        "An ingredient's bar is what the model loses when it is fitted again without it, and is blue if that is clear.",
    ),
    SUBJECTS: _Display(
        _subjects,
        {"": _along("subject"), "_share": _along("sample")},
        figures.subjects,
        "Evidence by subject",
        "Blue is a Bayes factor of 3 or more for options, and orange one against them.",
    ),
    "segments": _Display(
        _segments,
        {"": segments_table, "_by_option": tables.option_use},
        figures.segments,
        "Step by step",
        "Distinct routes, from the most use of options to the least. Each bar is a step from one state to the next, "
        "shared out among the options. Arrows and white lines follow the likeliest segmentation.",
    ),
    PREDICTION: _Display(
        lambda found: Section("Prediction", describe_prediction(found), scenario_rows(found)),
        {f"_{name}": tabulate for name, tabulate in TABLES.items()},
        figures.flows,
        "Flows",
        "The expected trips along each link, in both directions together, and their change in each scenario.",
        needs_map=True,
    ),
    "prior_check": _CHECK._replace(plot=partial(figures.predictive, prior=True)),
    "posterior_check": _CHECK,
    "recovery": _Display(
        _recovery,
        {"": tables.recovery, "_by_fit": _along("fit", "quantity")},
        figures.recovery,
        "Recovered and true",
        "Points should follow the diagonal, and ranks should be flat.",
    ),
    "confusion": _Display(_confusion, {"": lambda confusion: confusion["count"].to_dataframe().reset_index()}),
}
