"""The agent that a study file's `[planner]` describes."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from bihrl._study.file import PlannerSection, StudyFile, blaming
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.planners.registry import PLANNERS
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError

PLANNER_KEYS = ("depth", "heuristic")  # those that go to the planner's class


def build_agent(file: StudyFile, folder: Path) -> Agent:
    """Read the planner and the cues. A depth, or a prior on it, makes the planner one that looks ahead."""
    section = file.planner
    looks_ahead = section.depth is not None or file.priors.depth is not None
    name = section.name or ("look_ahead" if looks_ahead else "full")
    if name not in PLANNERS:
        raise InputError(f"name: {unknown('planner', name, PLANNERS)}")
    stated = {"depth": section.depth, "heuristic": _with_paths(section.heuristic, folder)}
    arguments = {key: value for key, value in stated.items() if value}
    if strays := arguments.keys() - inspect.signature(PLANNERS[name]).parameters.keys():
        advice = "" if section.name else "; give it a depth"
        raise InputError(f"the key {min(strays)!r} does not apply to the planner {name!r}{advice}")
    with blaming("heuristic"):
        planner = PLANNERS[name](**arguments)
    with blaming("cues"):
        return Agent(planner, _with_paths(section.cues, folder), section.memory)


def files_of_agent(section: PlannerSection, folder: Path) -> list[Path]:
    """Return the tables that it reads."""
    return [entry for entry in _with_paths([*section.heuristic, *section.cues], folder) if isinstance(entry, Path)]


def _with_paths(entries: Sequence[str], folder: Path) -> list[str | Path]:
    return [folder / Path(entry).expanduser() if Path(entry).suffix else entry for entry in entries]
