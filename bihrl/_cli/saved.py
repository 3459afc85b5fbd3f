"""A study's saved result: making it, opening it, and adding analyses to it."""

import json
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import typer
import xarray as xr

from bihrl._cli.common import note, print_json
from bihrl._cli.outputs import POSTERIOR, REPORT, claim_folder, write_results
from bihrl._cli.preflight import fit_size
from bihrl._cli.progress import resumable
from bihrl._study.results import load_recorded, require_current
from bihrl._study.study import Study
from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.analysis.report.page import write_report
from bihrl.analysis.report.sections import analyses_in, section_of
from bihrl.analysis.results.files import load_result
from bihrl.model.runtime.store import is_marked, mark
from bihrl.model.runtime.whole_files import require_room
from bihrl.model.support.errors import InputError

_SAMPLED = "sampled"  # so the result may be there, with only its report to come


def fit_into(
    folder: Path, study: Study, seed: int | None, executor: Executor | None, *, overwrite: bool
) -> xr.DataTree:
    """Fit a study, or finish an earlier attempt, and write its result into a `locked` folder."""
    with resumable(folder, "fit", study.hashes(), study.seed(seed)) as seed:
        if not overwrite and is_marked(_SAMPLED) and (idata := _if_saved(folder / POSTERIOR, study, seed)):
            write_report(idata, folder / REPORT, overwrite=True)
            return idata
        claim_folder(folder, [POSTERIOR, REPORT], overwrite=overwrite)
        if not is_marked(_SAMPLED):
            require_room(folder, fit_size(study).on_disk)
        idata = study.fit(seed, executor, folder)
        mark(_SAMPLED)
        write_results(idata, folder, overwrite=overwrite)
    return idata


def _if_saved(path: Path, study: Study, seed: int) -> xr.DataTree | None:
    """Open the result, if it is that of this very fit."""
    if not path.exists():
        return None
    idata = load_result(path)
    is_same = idata.attrs.get("seed") == seed and idata.attrs.get("input_sha256") == json.dumps(study.hashes())
    return idata if is_same else None


def saved_fit(study: Study, folder: Path, seed: int | None, executor: Executor | None) -> xr.DataTree:
    """Open the study's result in `folder`, or make it. One of another model or other data is refused."""
    path = folder / POSTERIOR
    if not path.exists():
        note(f"There is no {path} yet, so the study is fitted first.")
        fit_into(folder, study, seed, executor, overwrite=False)
    idata = load_recorded(path)
    require_current(idata, path, study, "Run bihrl fit again, or choose another --out")
    return idata


def add_analyses(
    idata: xr.DataTree,
    groups: Mapping[str, xr.Dataset],
    study: Study,
    hashes: Mapping[str, str],
    folder: Path,
    *,
    as_json: bool,
) -> None:
    """Show these groups, save them into the result, and rebuild its report. `hashes` are of all that they rest on."""
    found = xr.DataTree.from_dict(dict(groups))
    if as_json:
        print_json({"fit_converged": diagnose(idata).converged} | {name: _as_data(found, name) for name in groups})
    else:
        typer.echo("\n\n".join(str(section_of(found, name)) for name in groups))
    latest = load_result(folder / POSTERIOR)  # Python, which takes no lock, may have written it in the meantime
    if not latest["posterior"].to_dataset().equals(idata["posterior"].to_dataset()):
        raise InputError(f"{folder / POSTERIOR} was fitted again in the meantime, so this was not added to it")
    if latest.attrs["study"] != study.text:  # what was made under the old text keeps it
        for name in ["posterior", *analyses_in(latest)]:
            latest[name].attrs.setdefault("study", latest.attrs["study"])
    latest.attrs.update(study.record(folder))
    for name, group in groups.items():
        latest[name] = xr.DataTree(group.assign_attrs(input_sha256=json.dumps(hashes)))
    write_results(latest, folder, overwrite=True)
    typer.echo(f"\nAdded to {folder / POSTERIOR} and {folder / REPORT}", err=as_json)


def _as_data(found: xr.DataTree, name: str) -> dict[str, Any]:
    """Give a group's verdict, its attributes, and each of its arrays as lists."""
    content = found[name].to_dataset().to_dict()
    arrays = {key: array["data"] for key, array in (content["coords"] | content["data_vars"]).items()}
    return {"verdict": section_of(found, name).verdict} | content["attrs"] | arrays
