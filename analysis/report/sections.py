"""The analyses that follow a fit, each as a verdict, a table and pictures, for the terminal and the report."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.diagnostics import quantity_name
from bihrl.analysis.held_out import HELD_OUT
from bihrl.analysis.marginals import group
from bihrl.analysis.plots import analyses as analysis_plots
from bihrl.analysis.plots.segments import plot_segments
from bihrl.analysis.predictive import LEAST_P
from bihrl.analysis.ranking import COUNTS
from bihrl.analysis.report.summary import describe_held_out

_TOP = 8
_WAYS = {"loo": "PSIS-LOO", "trajectory": "held-out trajectories", "subject": "held-out subjects"}


class Picture(NamedTuple):
    """A figure of the report."""

    title: str
    caption: str
    png: str  # in base 64

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str) -> "Picture":
        """Render a figure, and close it."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=140)
        plt.close(figure)
        return cls(title, caption, base64.b64encode(buffer.getvalue()).decode())


class Section(NamedTuple):
    """One analysis."""

    title: str
    verdict: str
    table: list[list[str]]  # headings first
    pictures: Sequence[Picture] = ()

    def __str__(self) -> str:
        return "\n".join([self.title, "", *aligned(self.table), "", self.verdict])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out a table as text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def section_of(idata: xr.DataTree, name: str) -> Section:
    """Describe one group of a result, without its pictures."""
    section = _KINDS[name][0](group(idata, name))
    if group(idata, name).attrs.get("is_approximate"):
        return section._replace(verdict=f"{section.verdict} The fits are approximate, by Laplace's method.")
    return section


def sections_of(idata: xr.DataTree) -> list[Section]:
    """Describe and draw each analysis that a result holds."""
    sections = []
    for name in filter(idata.children.__contains__, _KINDS):
        section = section_of(idata, name)
        _, plot, title, caption = _KINDS[name]
        if plot and all(group(idata, name).sizes.values()):
            section = section._replace(pictures=[Picture.of(plot(group(idata, name), idata), title, caption)])
        sections.append(section)
    return sections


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
    columns = {"elpd": ".1f", "se": ".1f", "elpd_diff": ".1f", "dse": ".1f", "pareto_k": ".2f"}
    rows = [
        [name, *(_number(row[column], style) for column, style in columns.items()), row["note"]]
        for name, row in table.drop_dims("unit").to_dataframe().iterrows()
    ]
    verdict = (
        f"By {_WAYS[table.attrs['by']]}, the simplest model within two standard errors of the best is "
        f"{table.attrs['chosen']!r}."
    )
    if "rival" in table.attrs:
        rival = table.attrs["rival"]
        fitted = table["fitted"].sel(model=rival).item()
        margin = f"{table.attrs['margin']:.1f} ± {table.attrs['margin_se']:.1f}"
        verdict += (
            f"\nThe strongest rival to options is {rival!r}{f' ({fitted})' if fitted else ''}. The margin of "
            f"{table.attrs['contender']!r} over it is {margin} nats."
        )
    if COUNTS in table["model"] and (row := table.sel(model=COUNTS))["elpd_diff"] < -2 * row["dse"]:
        verdict += (
            f"\nPlain counts predict {-float(row['elpd_diff']):.1f} nats better, so every model here misses something."
        )
    if table.attrs.get("gaps"):
        verdict += f"\nNot ruled out: {table.attrs['gaps']}."
    return Section("Model comparison", verdict, [["model", *columns, "note"], *rows])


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
    rows = []
    for name in check["statistic"].to_numpy():
        statistic = check.sel(statistic=name)
        observed = float(statistic["observed"].mean())
        low, high = np.quantile(statistic["simulated"], [0.05, 0.95])
        rows.append([name, f"{observed:.3g}", f"{low:.3g} to {high:.3g}", f"{float(statistic['p']):.3f}"])
    failed = ", ".join(check["statistic"].to_numpy()[~check["passed"].to_numpy()])
    verdict = f"Flagged, with p under {LEAST_P}: {failed}." if failed else f"Passed: every p is at least {LEAST_P}."
    return Section(
        f"{stage.title()} predictive check", verdict, [["statistic", "observed", "simulated, 90%", "p"], *rows]
    )


def _recovery(recovery: xr.Dataset) -> Section:
    rows = []
    for name in dict.fromkeys(recovery["var_name"].to_numpy()):
        variable = recovery.isel(quantity=recovery["var_name"] == name)
        truth, mean, rank = (variable[column].to_numpy() for column in ("truth", "mean", "rank"))
        spread = truth.var(axis=0).mean()
        explained = 1 - ((mean - truth) ** 2).mean() / spread if spread else np.nan
        p = min(float(variable["uniform_p"].min()) * variable.sizes["quantity"], 1)
        coverage = (abs(rank - 0.5) < 0.45).mean()
        rows.append([name, _number(explained, ".2f"), f"{coverage:.0%}", f"{p:.3f}"])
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


type _Plot = Callable[[xr.Dataset, xr.DataTree], Figure]
_CHECK: tuple[Callable[[xr.Dataset], Section], _Plot, str, str] = (
    _check,
    lambda check, _: analysis_plots.plot_check(check),
    "Simulated and observed",
    "Grey is simulated. The line is the observed value, in orange where it is flagged.",
)
# For each group of a result: its text, its plot, and that plot's title and caption.
_KINDS: dict[str, tuple[Callable[[xr.Dataset], Section], _Plot | None, str, str]] = {
    HELD_OUT: (_held_out, None, "", ""),
    "other_priors": (_priors, lambda table, _: analysis_plots.plot_priors(table), "Side by side", ""),
    "comparison": (_comparison, lambda table, _: analysis_plots.plot_comparison(table), "Shortfall", ""),
    "segments": (
        _segments,
        plot_segments,
        "Step by step",
        "Each step's probabilities. Arrows and white lines follow the likeliest segmentation.",
    ),
    "prior_check": _CHECK,
    "posterior_check": _CHECK,
    "recovery": (
        _recovery,
        lambda recovery, _: analysis_plots.plot_recovery(recovery),
        "Recovered and true",
        "Points should follow the diagonal, and ranks should be flat.",
    ),
    "confusion": (_confusion, None, "", ""),
}
