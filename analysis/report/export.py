"""The report's figures and tables as files of their own, to publish."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import xarray as xr

from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.analysis.report import drawings, tables
from bihrl.analysis.report.sections import analyses_in, drawings_of, tables_of
from bihrl.analysis.results.exports import write_result_table
from bihrl.model.io.labels import require_distinct, unknown
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.support.errors import InputError

type Format = Literal["pdf", "svg"]

_FIGURES, _TABLES = "figures", "tables"  # folders
POSTERIOR_TABLE = f"{_TABLES}/posterior.csv"  # every export has it

# Text stays text, in fonts that publishers accept, and the same result gives the same bytes.
_SETTINGS: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "bihrl"}
_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def export_report(
    idata: xr.DataTree, folder: str | os.PathLike[str], *, format: Format = "pdf", overwrite: bool = False
) -> list[Path]:
    """Write each figure of the report into ``figures/``, and each of its tables into ``tables/`` as CSV.

    Parameters
    ----------
    idata : xarray.DataTree
        As in `write_report`.
    folder : path
    format : {"pdf", "svg"}
    overwrite : bool
        Without it, an existing file raises ``FileExistsError`` before any is written.

    Returns
    -------
    list of pathlib.Path
        The files.
    """
    if format not in _NO_DATE:
        raise InputError(unknown("format", format, _NO_DATE))
    diagnosis = diagnose(idata)
    figures = drawings.of_posterior(idata) + drawings.of_chains(idata, diagnosis)
    frames = {"posterior": diagnosis.table.reset_index()} | tables.sets(idata)
    for name in analyses_in(idata):
        figures += drawings_of(idata, name)
        frames |= tables_of(idata, name)
    figure_paths = [Path(folder, _FIGURES, f"{_file_name(figure.name)}.{format}") for figure in figures]
    table_paths = [Path(folder, _TABLES, f"{_file_name(name)}.csv") for name in frames]
    paths = figure_paths + table_paths
    require_distinct([path.name.casefold() for path in paths], "the names of the files; rename a variable")
    if not overwrite and (taken := [path for path in paths if path.exists()]):
        raise FileExistsError(f"{taken[0]} exists; write elsewhere, or overwrite it")

    for frame, path in zip(frames.values(), table_paths, strict=True):
        write_result_table(frame, path, overwrite=overwrite)
    for figure, path in zip(figures, figure_paths, strict=True):
        with mpl.rc_context(_SETTINGS):
            write_whole(path, partial(figure.draw().savefig, metadata=_NO_DATE[format]), overwrite=overwrite)
    return paths


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
