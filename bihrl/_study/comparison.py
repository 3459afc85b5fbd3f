"""The models that `bihrl compare` ranks: the standard field, the study's hypotheses, and placebos."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor

import pymc as pm
import xarray as xr

from bihrl._study.hypotheses import OWN
from bihrl._study.study import Study
from bihrl.analysis.comparison.compare import By, Plan, run_comparison
from bihrl.analysis.comparison.placebos import likely_options, placebos
from bihrl.analysis.comparison.rivals import Field, build_field
from bihrl.inference.fitting.methods import Lengths
from bihrl.inference.fitting.sampling import lengths_of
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
    stated = {OWN: study, **hypotheses} if hypotheses else {}

    def field_of(source: Study) -> Field:
        if hypotheses and not _has_options(source.model):
            return Field({}, [])
        return build_field(source.model, full=True) if has_field else Field({}, ["the standard rivals were left out"])

    def rebuild(is_training: Bools) -> dict[str, pm.Model]:
        retrained = {name: source.trained_on(is_training) for name, source in {OWN: study, **hypotheses}.items()}
        return field_of(retrained[OWN]).models | {name: retrained[name].model for name in stated}

    models, gaps = field_of(study)
    models |= {name: source.model for name, source in stated.items()}
    models = dict(sorted(models.items(), key=lambda item: _has_options(item[1])))  # the simplest first
    if n_placebos:
        models |= placebos(study.model, likely_options(idata, study.model), count=n_placebos, seed=seed)
    is_from_data = any(source.has_candidates_from_data for source in (study, *hypotheses.values()))
    if is_from_data and by == "loo":
        by = "trajectory"
        say("Some candidates come from the data, which favours options. So they are picked again for each fold.")
    asked = lengths_of(idata) | study.lengths
    method = asked.pop("method", "auto")
    starts = {name: stated.get(name, study).file.sampler.start for name in models}
    plan = Plan(by, folds, method, Lengths(**asked), seed, counts=True, starts=starts)
    found = run_comparison(models, plan, executor, False, say, rebuild if is_from_data else None)
    if stated:
        found["is_hypothesis"] = found["model"].isin(list(stated))
    return found.assign_attrs(gaps="; ".join(gaps))


def _has_options(model: pm.Model) -> bool:
    return bool(model.coords["option"])
