"""The choice of a study's next tasks, which needs no data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from bihrl._study.file import SlopesSection, blaming
from bihrl._study.hypotheses import OWN, hypotheses_of
from bihrl._study.scenarios import demand_of, situation_of
from bihrl._study.study import Study
from bihrl.analysis.prediction.information import choose_among
from bihrl.analysis.prediction.situations import Situation
from bihrl.model.data.files import TrajectoryList
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.io.labels import require_distinct, unknown
from bihrl.model.support.errors import InputError


class _BeforeData(Study):
    """A study whose model observes a subject for each kind at the start of each candidate task."""

    def __init__(self, path: Path, text: str, candidates: Sequence[Trajectory]) -> None:
        super().__init__(path, text)
        self.file = self.file.model_copy(update={"slopes": SlopesSection(), "times": None})
        priors = [self.file.priors, *(section.priors for section in self.file.hypotheses.values())]
        n_kinds = max(each.kinds or 1 for each in priors)
        subjects = [f"newcomer {number + 1}" for number in range(n_kinds)]
        self._starts = TrajectoryList(replace(row, subject=subject) for subject in subjects for row in candidates)

    @property
    def trajectories(self) -> TrajectoryList:
        """Stand in for the data."""
        return self._starts


def design_study(
    study: Study, idata: xr.DataTree | None, choose: int, between: Sequence[str], seed: int | None, **settings: Any
) -> xr.Dataset:
    """Choose among the rows of the demand. With a fit, the hypotheses that are to be told apart are fitted too."""
    demand = demand_of(study, situation_of(study, Situation({}, {}, {})))
    if demand is None:
        raise InputError(f'{study.path}: list the candidate starts and goals in a table, and set demand = "FILE.csv"')
    study = study if study.has_data() else _BeforeData(study.path, study.text, demand.rows)
    studies = {OWN: study} | (hypotheses_of(study) if between else {})
    with blaming("--between"):
        require_distinct(between, "its names")
        if strays := [name for name in between if name not in studies]:
            raise InputError(unknown("hypothesis", strays[0], studies))
    beliefs = []
    for name in between or [OWN]:
        fit = idata if idata is None or name == OWN else studies[name].fit(seed)
        beliefs.append((studies[name].model, situation_of(studies[name]), fit))
    return choose_among(demand.rows, beliefs, choose, **settings, seed=seed)
