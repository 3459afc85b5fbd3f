"""One self-contained page on a fit."""

import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import xarray as xr

from bihrl.analysis.diagnostics.convergence import (
    MAX_R_HAT,
    MAX_R_HAT_OF_EFFECTS,
    MIN_ESS,
    MIN_ESS_OF_EFFECTS,
    diagnose,
)
from bihrl.analysis.report import drawings
from bihrl.analysis.report.sections import Picture, pictures_of, sections_of
from bihrl.analysis.report.summary import describe_fit
from bihrl.analysis.results.marginals import likeliest_sets, set_variables
from bihrl.inference.fitting.methods import MODE
from bihrl.inference.fitting.sampling import method_of
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.worlds.effects import EFFECTS

_MAX_TABLE_ROWS = 500


def write_report(idata: xr.DataTree, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the verdict, the posterior against the prior, and ArviZ's diagnostics as one HTML file.

    Parameters
    ----------
    idata : xarray.DataTree
        From `sample`, `load_result` or ``pm.sample``. What it lacks, such as the prior, is left out. The results of
        further analyses get their sections if they are added as the groups ``segments``, ``comparison``,
        ``subjects``, ``other_priors``, ``held_out``, ``choices``, ``held_out_choices``, ``prediction``,
        ``prior_check``, ``posterior_check``, ``recovery`` and ``confusion``.
    path : path
    overwrite : bool
        Without it, an existing file raises ``FileExistsError``.
    """
    write_report_with(idata, Path(path), (), overwrite=overwrite)


def write_report_with(idata: xr.DataTree, path: Path, opening: Sequence[Picture], *, overwrite: bool) -> None:
    """Write the report, with the caller's own pictures first."""

    def write(draft: Path) -> None:
        draft.write_text(_render(idata, opening), "utf-8", "backslashreplace")  # an input's name need not be UTF-8

    write_whole(path, write, overwrite=overwrite)


def _render(idata: xr.DataTree, opening: Sequence[Picture]) -> str:
    diagnosis = diagnose(idata)
    source = files("bihrl.analysis.report").joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    table = diagnosis.table.reset_index()
    least_ess = table.sort_values("ess", kind="stable").index[:_MAX_TABLE_ROWS]
    return template.render(
        description=describe_fit(idata),
        diagnosis=diagnosis,
        is_mode=method_of(idata) == MODE,
        opening=opening,
        findings=pictures_of(drawings.of_posterior(idata)),
        sections=sections_of(idata),
        sets={name: likeliest_sets(idata, name, top=8).to_dict("records") for name in set_variables(idata)},
        checks=pictures_of(drawings.of_chains(idata, diagnosis)),
        quantities=table.loc[least_ess.sort_values()].to_dict("records"),
        n_quantities=len(table),
        max_r_hat=MAX_R_HAT,
        min_ess=MIN_ESS,
        of_effects=[MAX_R_HAT_OF_EFFECTS, MIN_ESS_OF_EFFECTS] if table["variable"].isin(EFFECTS).any() else [],
        record=idata.attrs,
        earlier_studies=_earlier_studies(idata),
        versions=json.loads(idata.attrs.get("versions", "{}")),
        hashes=json.loads(idata.attrs.get("input_sha256", "{}")),
    )


def _earlier_studies(idata: xr.DataTree) -> dict[str, list[str]]:
    """Name the groups that were made under each earlier text of the study file."""
    names: dict[str, list[str]] = {}
    for name, node in idata.children.items():
        if "study" in node.attrs:
            names.setdefault(node.attrs["study"], []).append(name)
    return names
