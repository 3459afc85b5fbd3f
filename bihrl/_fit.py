"""`bihrl fit`: from a study file to a saved posterior and its report."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pymc as pm
import xarray as xr

from bihrl._study_file import Study, read_study
from bihrl._study_priors import as_parameter
from bihrl.analysis.files import save_result
from bihrl.analysis.report import Picture, write_report_with
from bihrl.inference.sampling import sample
from bihrl.model import taxi
from bihrl.model.observed import HierarchicalPlanner
from bihrl.model.tasks import coords
from bihrl.model.trajectory_files import read_trajectories

POSTERIOR, REPORT = "posterior.nc", "report.html"


class LoadedStudy:
    """A study file whose inputs have all been read and checked."""

    def __init__(self, path: Path) -> None:
        self.study, self.text = read_study(path)
        data = path.parent / Path(self.study.trajectories).expanduser()
        if not data.is_file():
            raise ValueError(f"{path}: trajectories: there is no file {data}")
        self.hashes = {path.name: _sha256(path), self.study.trajectories: _sha256(data)}
        self.model = _build_model(self.study, path, data)

    def fit(self, seed: int | None, *, progressbar: bool) -> xr.DataTree:
        """Sample the posterior. A seed given here wins over the file's."""
        settings = self.study.sampler.model_dump(exclude_none=True) | ({} if seed is None else {"seed": seed})
        idata = sample(**settings, progressbar=progressbar, model=self.model)
        idata.attrs.update(study=self.text, input_sha256=json.dumps(self.hashes))
        return idata


def claim_folder(folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
    """Make sure that these files may and can be written, before the long work that makes them."""
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise ValueError(f"{folder / name} exists; choose another folder with --out, or pass --overwrite")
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


def _build_model(study: Study, path: Path, data: Path) -> pm.Model:
    mdp = taxi.mdp(discount=study.world.discount)
    options, trajectories = taxi.options(mdp), read_trajectories(data, mdp)
    with pm.Model(coords=coords(mdp, options)) as model:
        parameters = {}
        for name, axis in [("theta", "feature"), ("omega", "option"), ("beta", None)]:
            with _blaming(path, f"priors.{name}"):
                parameters[name] = as_parameter(name, getattr(study.priors, name), axis)
        with _blaming(path, "priors"):
            planner = study.planner.model_dump()
            HierarchicalPlanner("trajectories", mdp, options, observed=trajectories, **parameters, **planner)
            if not model.free_RVs:
                raise ValueError("theta, omega and beta are all fixed, so there is nothing to infer")
    return model


@contextmanager
def _blaming(path: Path, key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {key}: {error}") from None


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
