"""Whether a saved result is still that of its study."""

import json
from pathlib import Path

import xarray as xr

from bihrl._study.file import parse_study
from bihrl._study.study import Study
from bihrl.analysis.results.files import load_result
from bihrl.model.support.errors import InputError

_LEAVE_THE_MODEL_ALONE = {"alternatives", "hypotheses", "sampler", "simulation", "demand", "scenarios"}


def load_recorded(path: Path) -> xr.DataTree:
    """Open a result that records its study."""
    idata = load_result(path)
    if "study" not in idata.attrs:
        raise InputError(f"{path} records no study file; in Python, pass its attribute 'seed' to bihrl.fit")
    return idata


def fitted_text(idata: xr.DataTree) -> str:
    """Return the study file as it was when the result was fitted."""
    return str(idata["posterior"].attrs.get("study", idata.attrs["study"]))


def study_path_of(idata: xr.DataTree, path: Path, inputs: Path | None) -> Path:
    """Return where the study file of the result at `path` was, or would be in the folder `inputs`."""
    name = next(iter(json.loads(idata.attrs["input_sha256"])))
    return (inputs or path.parent / idata.attrs.get("inputs", "")) / name


def require_current(idata: xr.DataTree, path: Path, study: Study, advice: str) -> None:
    """Refuse a result of another model or other data than the study's."""
    then = parse_study(idata.attrs["study"], path).model_dump(exclude=_LEAVE_THE_MODEL_ALONE)
    now = study.file.model_dump(exclude=_LEAVE_THE_MODEL_ALONE)
    changes = [f"[{key}] has changed" for key in now if then[key] != now[key]] + changed_inputs(idata, study)
    changes = changes or [f"it has no {rv.name}" for rv in study.model.free_RVs if rv.name not in idata["posterior"]]
    if changes:
        raise InputError(f"{path} is out of date: {'; '.join(changes)}. {advice}")


def changed_inputs(idata: xr.DataTree, study: Study) -> list[str]:
    """Compare the files that the study reads. The first hash is that of the study file itself."""
    recorded = json.loads(idata.attrs["input_sha256"])
    then, now = (dict(list(hashes.items())[1:]) for hashes in (recorded, study.hashes()))
    return [
        f"{name} {'is new' if name not in then else 'is gone' if name not in now else 'has changed'}"
        for name in then | now
        if then.get(name) != now.get(name)
    ]
