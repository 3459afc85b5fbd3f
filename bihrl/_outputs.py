"""The files that commands write."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from bihrl.analysis.files import save_result
from bihrl.analysis.report import Picture, write_report_with

POSTERIOR, REPORT = "posterior.nc", "report.html"


def claim_folder(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Make sure that these files may and can be written, before the long work that makes them."""
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise ValueError(f"{folder / name} exists; write elsewhere, or pass --overwrite")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write into the folder {folder}: {error.strerror}") from None


def write_results(idata: xr.DataTree, folder: Path, opening: Sequence[Picture] = (), *, overwrite: bool) -> None:
    """Save the draws first, so that they outlive any trouble with the report."""
    save_result(idata, folder / POSTERIOR, overwrite=overwrite)
    if overwrite:
        (folder / REPORT).unlink(missing_ok=True)  # it describes the draws that were just replaced
    write_report_with(idata, folder / REPORT, opening, overwrite=overwrite)
