"""A study's rival hypotheses. Each is the same study, with some of its sections restated."""

import re
from typing import Any

from pydantic import BaseModel

from bihrl._study.file import HypothesisSection, StudyFile
from bihrl._study.study import Study
from bihrl._study.worlds import merged
from bihrl.analysis.comparison.ranking import COUNTS, UNDECIDED
from bihrl.analysis.comparison.rivals import FLAT, OPTIONS
from bihrl.analysis.diagnostics.fits import have_same_data
from bihrl.model.agents.agent import PARAMETERS, coords
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError

OWN = "study"  # the name of the study's own model, among its rivals
_TAKEN = re.compile(rf"|{OWN}|{COUNTS}|{UNDECIDED}|({FLAT}|{OPTIONS})( \+ .*)?|placebo \d+")


def hypotheses_of(study: Study) -> dict[str, Study]:
    """Build and check each hypothesis, as a study of the choices alone."""
    found = {}
    for name, section in study.file.hypotheses.items():
        with study.blaming(f"hypotheses.{name}"):
            if _TAKEN.fullmatch(name):
                raise InputError("compare has a use for this name already; choose another")
            if not section.model_fields_set:
                raise InputError(f"restate at least one of {', '.join(HypothesisSection.model_fields)}")
            rival = study.restated(_restated_file(study.file, section))
            rival.file = _without_idle_priors(rival, section)
            if not have_same_data([study.model, rival.model]):
                raise InputError("in this world the files give other trajectories than in the study's")
            start = _shared_start(study, rival) if section.start is None else section.start
            rival.file = _changed(rival.file, sampler=_changed(rival.file.sampler, start=start))
            found[name] = rival
    return found


def _changed[Section: BaseModel](section: Section, **changes: Any) -> Section:
    return section.model_copy(update=changes)


def _restated_file(file: StudyFile, section: HypothesisSection) -> StudyFile:
    if strays := [task for task in section.tasks if task not in file.tasks]:
        raise InputError(unknown("task", strays[0], file.tasks))
    file = _without_what_is_replaced(file, section)
    key_by_key = {
        name: _changed(getattr(file, name), **getattr(section, name).model_dump(exclude_unset=True))
        for name in ("priors", "slopes", "planner")
    }
    return _changed(
        file,
        **key_by_key,
        world=merged(file.world, section.world),
        tasks=file.tasks | {task: merged(file.tasks[task], keys) for task, keys in section.tasks.items()},
        options=file.options if section.options is None else section.options,
        times=None,
    )


def _without_what_is_replaced(file: StudyFile, section: HypothesisSection) -> StudyFile:
    """Drop the study's prior where the hypothesis states a value, and its planner's keys where it names another."""
    is_other = section.planner.name is not None
    replaced = {"discount": section.world.discount, "depth": section.planner.depth or is_other}
    priors = _changed(file.priors, **{name: None for name, value in replaced.items() if value})
    planner = _changed(file.planner, depth=None, heuristic=[]) if is_other else file.planner
    return _changed(file, priors=priors, planner=planner)


def _without_idle_priors(rival: Study, section: HypothesisSection) -> StudyFile:
    """Drop what the study says of a parameter that the hypothesis lacks, or leaves no label."""
    labels = coords(*rival.worlds_for(rival.trajectories), rival.agent)
    own = rival.agent.parameters
    idle = [name for name, (axis, *_) in PARAMETERS.items() if name not in own or (axis and not labels.get(axis))]
    priors = _changed(rival.file.priors, **{name: getattr(section.priors, name) for name in idle})
    slopes = _changed(rival.file.slopes, **{name: getattr(section.slopes, name) for name in idle})
    return _changed(rival.file, priors=priors, slopes=slopes)


def _shared_start(study: Study, rival: Study) -> dict[str, Any]:
    """Keep the study's start for those variables that have the same labels in both."""
    ours, theirs = (
        {rv.name: [model.coords[dim] for dim in model.named_vars_to_dims.get(rv.name, ())] for rv in model.free_RVs}
        for model in (study.model, rival.model)
    )
    start = study.file.sampler.start or {}
    return {name: value for name, value in start.items() if name in theirs and ours.get(name) == theirs[name]}
