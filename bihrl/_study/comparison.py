"""The models of `bihrl compare` and `recover --models`: the standard field, the study's hypotheses, and placebos."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import pymc as pm
import xarray as xr

from bihrl._study.hypotheses import OWN
from bihrl._study.study import Study
from bihrl.analysis.comparison.compare import By, Plan, run_comparison
from bihrl.analysis.comparison.placebos import likely_options, placebos
from bihrl.analysis.comparison.recovery import recover_models
from bihrl.analysis.comparison.rivals import Field, build_field
from bihrl.inference.fitting.methods import CHAINS, Lengths, Start
from bihrl.model.support.arrays import Bools


def compare_study(
    study: Study,
    hypotheses: Mapping[str, Study],
    idata: xr.DataTree,
    *,
    by: By,
    folds: int,
    has_field: bool,
    n_placebos: int,
    seed: int,
    executor: Executor | None,
    say: Callable[[str], object],
) -> xr.Dataset:
    """Return the group ``comparison`` of the study's fit."""

    def rebuild(is_training: Bools) -> dict[str, pm.Model]:
        retrained = {name: rival.trained_on(is_training) for name, rival in hypotheses.items()}
        return _models_of(study.trained_on(is_training), retrained, has_field).models

    models, gaps = _models_of(study, hypotheses, has_field)
    if n_placebos:
        models |= placebos(study.model, likely_options(idata, study.model), count=n_placebos, seed=seed)
    is_from_data = any(source.has_candidates_from_data for source in (study, *hypotheses.values()))
    if is_from_data and by == "loo":
        by = "trajectory"
        say("Some candidates come from the data, which favours options. So they are picked again for each fold.")
    asked = study.file.sampler
    lengths = Lengths(asked.draws, asked.tune, asked.chains or CHAINS)
    plan = Plan(by, folds, asked.method or "auto", lengths, seed, True, _starts_of(models, study, hypotheses))
    found = run_comparison(models, plan, executor, False, say, rebuild if is_from_data else None)
    if hypotheses:
        found["is_hypothesis"] = found["model"].isin([OWN, *hypotheses])
    return found.assign_attrs(gaps="; ".join(gaps))


def recover_study_models(study: Study, hypotheses: Mapping[str, Study], count: int, **running: Any) -> xr.Dataset:
    """Return the group ``confusion``, among the models that `compare_study` ranks."""
    models = _models_of(study, hypotheses, has_field=True).models
    settings = {name: value for name, value in study.sampling.items() if name != "start"}
    confusion = recover_models(models, count=count, starts=_starts_of(models, study, hypotheses), **settings, **running)
    return confusion.to_dataset(promote_attrs=True)


def _models_of(study: Study, hypotheses: Mapping[str, Study], has_field: bool) -> Field:
    """List the standard rivals and the hypotheses, the simplest first."""
    if hypotheses and not _has_options(study.model):
        models, gaps = Field({}, [])
    elif has_field:
        models, gaps = build_field(study.model, full=True)
    else:
        models, gaps = Field({}, ["the standard rivals were left out"])
    if hypotheses:
        models |= {name: source.model for name, source in {OWN: study, **hypotheses}.items()}
    return Field(dict(sorted(models.items(), key=lambda item: _has_options(item[1]))), gaps)


def _starts_of(models: Mapping[str, pm.Model], study: Study, hypotheses: Mapping[str, Study]) -> dict[str, Start]:
    return {name: hypotheses.get(name, study).file.sampler.start for name in models}


def _has_options(model: pm.Model) -> bool:
    return bool(model.coords["option"])
