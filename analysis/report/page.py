"""One self-contained page on a fit."""

import json
import os
import warnings
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import matplotlib.pyplot as plt
import xarray as xr

from bihrl.analysis.diagnostics import MAX_R_HAT, MIN_ESS, diagnose
from bihrl.analysis.experiments.taxi import maps as taxi_maps
from bihrl.analysis.files import write_whole
from bihrl.analysis.marginals import likeliest_sets, set_variables
from bihrl.analysis.plots import posterior as plots
from bihrl.analysis.plots import worlds as world_maps
from bihrl.analysis.report.sections import Picture, sections_of
from bihrl.analysis.report.summary import describe_fit

_MAX_TABLE_ROWS = 500


def write_report(idata: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the verdict, the posterior against the prior, and ArviZ's diagnostics as one HTML file.

    Parameters
    ----------
    idata : xarray.DataTree
        From `sample`, `load_result` or ``pm.sample``. What it lacks, such as the prior, is left out. The results of
        further analyses get their sections if they are added as the groups ``segments``, ``comparison``,
        ``prior_check``, ``posterior_check``, ``recovery`` and ``confusion``.
    path : path
    overwrite : bool
        Without it, an existing file raises ``FileExistsError``.
    """
    write_report_with(idata, Path(path), (), overwrite=overwrite)


def write_report_with(idata: xr.DataTree, path: Path, opening: Sequence[Picture], *, overwrite: bool) -> None:
    """Write the report, with the caller's own pictures first."""
    write_whole(path, lambda draft: draft.write_text(_render(idata, opening), encoding="utf-8"), overwrite=overwrite)


def _render(idata: xr.DataTree, opening: Sequence[Picture]) -> str:
    diagnosis = diagnose(idata)
    with plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dataset.to_array is deprecated")  # ArviZ 1.3 calls it; xarray 2026.12 warns
        findings = _findings(idata)
        sections = sections_of(idata)
        checks = [] if diagnosis.approximation else _checks(plots.watched_quantities(idata, diagnosis.table))
    source = files("bihrl.analysis.report").joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    table = diagnosis.table.reset_index()
    least_ess = table.sort_values("ess").index[:_MAX_TABLE_ROWS]
    return template.render(
        description=describe_fit(idata),
        diagnosis=diagnosis,
        opening=opening,
        findings=findings,
        sections=sections,
        sets={name: likeliest_sets(idata, name, top=8).to_dict("records") for name in set_variables(idata)},
        checks=checks,
        quantities=table.loc[least_ess.sort_values()].to_dict("records"),
        n_quantities=len(table),
        max_r_hat=MAX_R_HAT,
        min_ess=MIN_ESS,
        record=idata.attrs,
        versions=json.loads(idata.attrs.get("versions", "{}")),
        hashes=json.loads(idata.attrs.get("input_sha256", "{}")),
    )


def _findings(idata: xr.DataTree) -> list[Picture]:
    pictures = []
    mapped = {}
    if taxi_maps.has_rides(idata):
        mapped = taxi_maps.mappable_variables(idata)
        caption = "Thick lines are walls. Each cell gives its posterior probability, with the prior's beneath."
        pictures.append(Picture.of(taxi_maps.plot_posterior_maps(idata), "On the map", caption if mapped else ""))
    elif world_maps.worlds_in(idata):
        caption = "The wider a line, the more often that step was taken, in either direction."
        pictures.append(Picture.of(world_maps.plot_worlds(idata), "On the map", caption))
        if any("times_expected" in world for world in world_maps.worlds_in(idata)):
            caption = (
                "Steps seen, less those that the fit expects of the same trips, in both directions together. "
                "The unit is the square root of the expected number, so chance alone seldom passes 2."
            )
            pictures.append(Picture.of(world_maps.plot_traffic(idata), "Where the fit is wrong", caption))
    for name, draws in idata["posterior"].data_vars.items():
        if name not in mapped and draws.size:
            pictures.append(Picture.of(plots.plot_against_prior(idata, str(name)), f"Posterior of {name}", ""))
    return pictures


def _checks(watched: xr.Dataset) -> list[Picture]:
    if not watched or watched.sizes["draw"] < plots.MIN_DRAWS_TO_PLOT or watched.sizes["chain"] < 2:
        return []
    return [
        Picture.of(
            plots.plot_traces(watched),
            "Traces",
            "One colour for each chain, for the whole state and for the quantities with the least ESS. "
            "Chains that mix well overlap throughout.",
        ),
        Picture.of(
            plots.plot_ranks(watched),
            "Ranks",
            "Each chain's ranks against a uniform distribution, with ties broken at random. "
            "Chains that agree stay near zero; a small p marks those that do not.",
        ),
        Picture.of(
            plots.plot_ess(watched),
            "Effective sample size",
            f"Bulk (blue) and tail (orange) ESS should grow in step with the draws, and pass the line at {MIN_ESS}.",
        ),
    ]
