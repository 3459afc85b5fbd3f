"""The models of `bihrl compare` and `recover --models`: the standard rivals, the study's hypotheses, and placebos."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import pymc as pm
import xarray as xr

from bihrl._study.hypotheses import OWN
from bihrl._study.study import Study
from bihrl.analysis.comparison.compare import Plan, run_comparison
from bihrl.analysis.comparison.extras import Extras
from bihrl.analysis.comparison.placebos import likely_options, placebos
from bihrl.analysis.comparison.ranking import Role
from bihrl.analysis.comparison.recovery import recover_models
from bihrl.analysis.comparison.rivals import RivalModels, standard_rivals, with_extras
from bihrl.analysis.comparison.validation import By
from bihrl.analysis.comparison.verdict import describe_comparison
from bihrl.inference.fitting.methods import CHAINS, Lengths, Start
from bihrl.model.distributions.kinds import n_kinds_of
from bihrl.model.support.arrays import Bools


class Entrants(NamedTuple):
    """Which models are ranked."""

    study: Study
    hypotheses: Mapping[str, Study]
    has_standard: bool = True
    has_extras: bool = False  # whether the hypotheses get them

    def trained_on(self, is_training: Bools) -> "Entrants":
        """Pick the candidates again, from these trajectories."""
        hypotheses = {name: each.trained_on(is_training) for name, each in self.hypotheses.items()}
        return self._replace(study=self.study.trained_on(is_training), hypotheses=hypotheses)

    def models(self, *, held_out: bool = False) -> RivalModels:
        """List the standard rivals and the hypotheses, the simplest first; perhaps of the held-out trajectories."""

        def model_of(source: Study) -> pm.Model:
            return (source.held_out_model if held_out else None) or source.model

        if self.hypotheses and not self.study.model.coords["option"]:
            models, gaps = RivalModels({}, [])
        elif self.has_standard:
            models, gaps = standard_rivals(model_of(self.study), self.study.model)
        else:
            models, gaps = RivalModels({}, ["the standard rivals were left out"])
        sources = {OWN: self.study, **self.hypotheses} if self.hypotheses else {}
        for name, source in sources.items():
            models[name] = model_of(source)
            if self.has_extras:
                extras = Extras(source.model, [each.model for each in sources.values()])
                models[name] = with_extras(models[name], extras)
                gaps += extras.gaps
        in_order = sorted(models.items(), key=lambda item: (bool(Role.of(item[1]).options), n_kinds_of(item[1])))
        return RivalModels(dict(in_order), list(dict.fromkeys(gaps)))

    def starts(self, models: Mapping[str, pm.Model]) -> dict[str, Start]:
        """Return where each model's fits begin."""
        return {name: self.hypotheses.get(name, self.study).file.sampler.start for name in models}


def compare_study(
    entrants: Entrants,
    idata: xr.DataTree,
    *,
    by: By,
    folds: int,
    n_placebos: int,
    seed: int,
    executor: Executor | None,
    say: Callable[[str], object],
) -> xr.Dataset:
    """Return the group ``comparison`` of the study's fit."""
    study, hypotheses = entrants.study, entrants.hypotheses

    def rebuild(is_training: Bools) -> dict[str, pm.Model]:
        return entrants.trained_on(is_training).models().models

    def placebos_for(model: pm.Model) -> dict[str, pm.Model]:
        return placebos(model, likely_options(idata, study.model), count=n_placebos, seed=seed) if n_placebos else {}

    models, gaps = entrants.models()
    models |= placebos_for(study.model)
    held_out = None
    if study.held_out_model is not None:
        held_out = entrants.models(held_out=True).models | placebos_for(study.held_out_model)
    is_from_data = any(source.has_candidates_from_data for source in (study, *hypotheses.values()))
    if is_from_data and by == "loo":
        by = "trajectory"
        say("Some candidates come from the data, which favours options. So they are picked again for each fold.")
    asked = study.file.sampler
    lengths = Lengths(asked.draws, asked.tune, asked.chains or CHAINS)
    plan = Plan(by, folds, asked.method or "auto", lengths, seed, True, entrants.starts(models))
    found = run_comparison(models, plan, executor, False, say, rebuild if is_from_data else None, held_out)
    if hypotheses:
        found["is_hypothesis"] = found["model"].isin([OWN, *hypotheses])
    found.attrs["gaps"] = "; ".join(gaps)
    return found.assign_attrs(summary=describe_comparison(found))


def recover_study_models(entrants: Entrants, count: int, **running: Any) -> xr.Dataset:
    """Return the group ``confusion``, among the models that `compare_study` ranks."""
    models = entrants.models().models
    settings = {name: value for name, value in entrants.study.sampling.items() if name != "start"}
    confusion = recover_models(models, count=count, starts=entrants.starts(models), **settings, **running)
    return confusion.to_dataset(promote_attrs=True)
