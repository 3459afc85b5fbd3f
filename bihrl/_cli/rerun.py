"""`bihrl rerun`: a saved result, fitted again from its own record."""

import json
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

import xarray as xr

from bihrl._cli.common import opened
from bihrl._study.results import changed_inputs, fitted_text, load_recorded, study_path_of
from bihrl.inference.fitting.sampling import fit, lengths_of, method_of
from bihrl.inference.results.records import provenance
from bihrl.model.support.errors import InputError


def rerun_result(path: Path, inputs: Path | None, say: Callable[[str], None], executor: Executor | None) -> bool:
    """Sample the recorded study with the recorded seed, and return whether the draws are the same."""
    idata = load_recorded(path)
    with opened(study_path_of(idata, path, inputs), fitted_text(idata)) as study:
        try:
            model = study.model
        except InputError as error:
            raise InputError(f"{error}. If the study's files are elsewhere, name their folder with --inputs") from None
        say(f"Inputs: {'; '.join(changed_inputs(idata, study)) or 'the same'}.")
        say(f"Versions: {'; '.join(_changed_versions(idata)) or 'the same'}.")
        as_before = study.sampling | lengths_of(idata) | {"method": method_of(idata), "seed": int(idata.attrs["seed"])}
        again = fit(model, **as_before, executor=executor)
    is_same = again["posterior"].to_dataset().equals(idata["posterior"].to_dataset())
    say(f"Draws: {'the same' if is_same else 'different'}.")
    return is_same


def _changed_versions(idata: xr.DataTree) -> list[str]:
    then, now = (json.loads(record["versions"]) for record in (idata.attrs, provenance(0)))
    return [f"{name} was {then[name]}, and is {now.get(name)}" for name in then if then[name] != now.get(name)]
