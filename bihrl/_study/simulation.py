"""`bihrl simulate`: trajectories from the parameters that a study file states."""

import glob
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from bihrl._study.file import blaming
from bihrl._study.parameters import stated_parameters
from bihrl._study.priors import as_fixed
from bihrl._study.study import Study
from bihrl.model.agents.acting.simulation import SimulatedTrajectory, simulate
from bihrl.model.agents.agent import PARAMETERS, coords
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.effects import with_drawn_effects
from bihrl.model.io.labels import Vocabulary
from bihrl.model.runtime.limits import MAX_ROWS, require_within
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS
from bihrl.model.worlds.mdp import MDP


def simulate_study(study: Study, seed: int | None) -> list[SimulatedTrajectory]:
    """Draw the trajectories of `[simulation]`. A seed given here wins over the file's."""
    section = study.file.simulation
    by_task = study.by_task
    for name, by_column in study.file.slopes:
        for column, stated in by_column.items():
            if not (isinstance(stated, dict) and "dist" in stated) and stated != 0:
                raise InputError(
                    f"{study.path}: slopes.{name}.{column} is fixed, but simulated trajectories have no column for it "
                    "to act on; give it a prior, or simulate in Python"
                )
    if study.file.times or any(dict(study.file.slopes).values()):
        warnings.warn("the simulated trajectories have no step times, and every slope is 0", stacklevel=2)
    rng = np.random.default_rng(section.seed if seed is None else seed)
    subjects = (
        [None] if section.subjects is None else [f"s{k + 1}" for k in range(min(section.subjects, section.count))]
    )
    with blaming(study.path, "simulation"):
        require_within(
            section.count * len(by_task) * (section.horizon + 1), MAX_ROWS, "possible steps", "lower count or horizon"
        )
        starts = [
            Trajectory(
                [state],
                id=number + section.count * place,
                task=task,
                goal=goal,
                subject=subjects[(number - 1) % len(subjects)],
            )
            for place, (task, mdp) in enumerate(by_task.items())
            for number, (state, goal) in enumerate(_starts_and_goals(study, mdp, rng), start=1)
        ]
    mdp, options = study.worlds_for(starts)
    labels = coords(mdp, options, study.agent)
    stated, parameters = {}, {}
    for name in (*PARAMETERS, *EFFECTS):
        with blaming(study.path, f"simulation.{name}"):
            stated[name] = _stated(study, name)
    with blaming(study.path):
        for name, (axis, *_) in stated_parameters(study.agent, stated, "simulation").items():
            with blaming(f"simulation.{name}"):
                parameters[name] = as_fixed(stated[name], axis, labels.get(axis, ()) if axis else ())
    with blaming(study.path, "simulation"):
        if sds := {kind: stated[kind] for kind in EFFECTS if stated[kind] not in (None, 0)}:
            mdp, parameters["theta"] = with_drawn_effects(mdp, parameters["theta"], sds, rng)
        return simulate(mdp, options, starts, **parameters, **study.planning, horizon=section.horizon, seed=rng)


def default_file(study: Study) -> Path:
    """Return the study's own file of trajectories, if the study would read a simulated one there as it is."""
    section = study.file.trajectories
    is_plain = len(section.files) == 1 and glob.escape(section.files[0]) == section.files[0]
    if not is_plain or section.columns or section.where or section.path_separator:
        raise InputError("this study's data are not one file in the standard form; name a file to write with --out")
    return study.path.parent / Path(section.files[0]).expanduser()


def _stated(study: Study, name: str) -> Any:
    value = getattr(study.file.simulation, name)
    prior = getattr(study.file.priors, name)
    if value is None and isinstance(prior, dict) and "dist" in prior:
        raise InputError("this key is missing; simulating needs a value for each parameter that has a prior")
    return prior if value is None else value


def _starts_and_goals(study: Study, mdp: MDP, rng: np.random.Generator) -> list[tuple[Hashable, Hashable]]:
    section = study.file.simulation
    states = Vocabulary("state", mdp.states)
    starts = mdp.open_states if section.starts is None else list(map(states.find, section.starts))
    goals = [None] if section.goals is None else list(map(states.find, section.goals))
    others = {goal: [state for state in starts if state != goal] for goal in goals}
    if not all(others.values()):
        raise InputError("there is no state to start from, other than a goal")
    drawn_goals = [goals[index] for index in rng.integers(len(goals), size=section.count)]
    return [(others[goal][rng.integers(len(others[goal]))], goal) for goal in drawn_goals]
