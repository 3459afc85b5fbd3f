"""The files that commands write."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.report.page import write_report_with
from bihrl.analysis.report.sections import Picture
from bihrl.analysis.results.exports import write_result_table
from bihrl.analysis.results.files import save_result
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.support.errors import InputError

POSTERIOR = "posterior.nc"
REPORT = "report.html"
SEGMENTS = "segments.csv"


def claim_folder(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Make sure that these files may and can be written, before the long work that makes them."""
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder; write elsewhere, or move it")
        if (folder / name).exists() and not overwrite:
            raise InputError(f"{folder / name} exists; write elsewhere, or pass --overwrite")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write into the folder {folder}: {error.strerror}") from None


def write_results(idata: xr.DataTree, folder: Path, opening: Sequence[Picture] = (), *, overwrite: bool) -> None:
    """Save the draws first, so that they outlive any trouble with the report."""
    save_result(idata, folder / POSTERIOR, overwrite=overwrite)
    if overwrite:
        (folder / REPORT).unlink(missing_ok=True)  # it describes the draws that were just replaced
    write_report_with(idata, folder / REPORT, opening, overwrite=overwrite)


def write_figures(
    figures: Mapping[str, Figure], tables: Mapping[str, pd.DataFrame], folder: Path, *, overwrite: bool
) -> None:
    """Write pictures, and the numbers behind them."""
    for name, table in tables.items():
        write_result_table(table, folder / name, overwrite=overwrite)
    for name, figure in figures.items():
        write_whole(folder / name, partial(figure.savefig, dpi=140), overwrite=overwrite)
