"""The study file: its keys, and clear errors for what does not fit them."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, field_validator, model_validator

from bihrl.inference.fitting.methods import Method
from bihrl.model.agents.agent import MEMORY, PARAMETERS
from bihrl.model.agents.compiled import Backup, Repeats
from bihrl.model.data.files import AfterGoal
from bihrl.model.io.labels import unknown
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS

type Count = Annotated[int, Field(ge=1)]
type Text = Annotated[str, Field(min_length=1)]
type Label = str | int
type Labels = Annotated[list[Label], Field(min_length=1)]
type Conditions = dict[str, str | float | bool | list[str | float | bool]]


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise InputError(f"must be a table with keys from {', '.join(cls.model_fields)}")
        for key in given:
            if key not in cls.model_fields:
                raise InputError(unknown("key", key, cls.model_fields))
        return given


class TrajectoriesSection(_Section):
    """The files, and the arguments of the same names in `read_trajectories`."""

    files: Annotated[list[Text], Field(min_length=1)]
    columns: dict[str, str | list[str]] = {}
    where: Conditions = {}
    hold_out: Conditions = {}
    path_separator: Text | None = None
    after_goal: AfterGoal = "error"

    @field_validator("files", mode="before")
    @classmethod
    def _allow_one_file(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given


class WorldSection(_Section):
    """A world. Which keys apply depends on the one that gives it, and the defaults are the constructors'."""

    builtin: Literal["taxi"] | None = None
    grid: Text | None = None
    graph: Text | None = None
    table: Text | None = None
    arrays: Text | None = None
    gymnasium: Text | None = None

    discount: Annotated[float, Field(gt=0, le=1)] | None = None
    state_features: dict[str, list[Label]] | Literal["each"] | None = None
    goal: Label | None = None
    goal_reward: float | None = None
    options_see_goal: bool = True
    turns: bool | list[str] = False
    turn_table: Text | None = None
    places: Text | dict[str, list[float]] | None = None
    crs: Text | None = None
    crossing: bool | list[Labels] | Literal["communities"] | None = None

    step_reward: float | None = None
    slip: Annotated[float, Field(ge=0, le=1)] | None = None
    bumping: bool | None = None
    wall_symbols: str | None = None
    floor_symbols: str | None = None
    goal_symbols: str | None = None
    reward: float | str | dict[str, float] | None = None
    features: list[str] | None = None
    action: str | None = None
    terminal: list[Label] | None = None
    directed: bool | None = None
    columns: dict[str, str] | None = None
    node_name: Text | None = None
    link_id: Text | None = None
    missing: float | dict[str, float] | None = None
    settings: dict[str, Any] | None = None

    @field_validator("state_features", mode="before")
    @classmethod
    def _explain_state_features(cls, given: Any) -> Any:
        if given != "each" and not isinstance(given, dict):
            raise InputError('must be a table of lists of states, such as { wet = ["a", "b"] }, or "each"')
        return given


class OptionSection(_Section):
    """One option, or a set of candidates."""

    name: Text | None = None
    tasks: list[str] | None = None
    go_to: Label | Labels | None = None
    subgoals: Text | None = None
    sequence: Labels | None = None
    clusters: list[Labels] | Literal["communities"] | None = None
    discovered: Text | None = None
    candidates: Literal["every_state", "most_visited", "bottlenecks", "frequent_sequences"] | None = None

    count: Count | None = None
    length: int | list[int] | None = None
    beta: float | None = None
    goal_reward: float | None = None
    cost: Literal["steps", "reward"] | None = None
    ties: Labels | None = None
    initiation: Label | Labels | None = None

    @field_validator("clusters", mode="before")
    @classmethod
    def _explain_clusters(cls, given: Any) -> Any:
        if given != "communities" and not (isinstance(given, list) and all(isinstance(some, list) for some in given)):
            raise InputError('must be a list of lists of states, such as [["a", "b"], ["c"]], or "communities"')
        return given


_PARAMETER_KEYS: dict[str, Any] = dict.fromkeys([*PARAMETERS, *EFFECTS], (Any, None))
_Parameters: Any = create_model(
    "_Parameters",
    __base__=_Section,
    __doc__="A distribution or a fixed value for each parameter. They are checked against the world's labels later.",
    **_PARAMETER_KEYS,
)


class PriorsSection(_Parameters):
    """The parameters' priors, and the number of kinds of people."""

    kinds: Count | None = None


class SimulationSection(_Parameters):
    """What `bihrl simulate` draws. A parameter that is left out takes its fixed value from the priors."""

    count: Count = 100
    subjects: Count | None = None
    starts: Labels | None = None
    goals: Labels | None = None
    horizon: Count = 1000
    seed: Annotated[int, Field(ge=0)] | None = None


_SLOPE_KEYS: dict[str, Any] = dict.fromkeys(PARAMETERS, (dict[str, Any], {}))
SlopesSection: Any = create_model(
    "SlopesSection",
    __base__=_Section,
    __doc__="For each parameter, the prior or the value of its slope on each of some columns.",
    **_SLOPE_KEYS,
)


class TimesSection(_Section):
    """The column of step times, and priors or values for the arguments of the same names in `lognormal_times`."""

    column: Text
    cumulative: bool | None = None
    mu: Any = None
    first: Any = None
    delta: Any = None
    sigma: Any = None
    slopes: dict[str, Any] = {}


class PlannerSection(_Section):
    """The agent's planner and cues, and the arguments of the same names in `log_likelihood`."""

    name: Text | None = None
    depth: Count | None = None
    heuristic: list[Text] = []
    cues: list[Text] = []
    memory: list[Text] = list(MEMORY)
    backup: Backup = "boltzmann"
    repeats: Repeats = "previous"
    tolerance: Annotated[float, Field(gt=0)] = TOLERANCE
    max_sweeps: Count = MAX_SWEEPS


class SamplerSection(_Section):
    """The arguments of the same names in `fit`, whose defaults stand where one is left out."""

    method: Method | None = None
    start: dict[str, Any] | None = None
    draws: Count | None = None
    tune: Annotated[int, Field(ge=0)] | None = None
    chains: Count | None = None
    cores: Count | None = None
    seed: Annotated[int, Field(ge=0)] | None = None


class HypothesisSection(_Section):
    """What a rival restates. `options` and `start` replace the study's, and the others do so key by key."""

    world: WorldSection = WorldSection()
    tasks: dict[str, WorldSection] = {}
    options: list[OptionSection] | None = None
    priors: PriorsSection = PriorsSection()
    slopes: SlopesSection = SlopesSection()
    planner: PlannerSection = PlannerSection()
    start: dict[str, Any] | None = None


class ScenarioSection(_Section):
    """A change to predict under. The worlds are restated key by key, and then the links are closed."""

    close: list[Label | Labels] = []
    skills: Literal["adapt", "kept"] = "adapt"
    world: WorldSection = WorldSection()
    tasks: dict[str, WorldSection] = {}


class StudyFile(_Section):
    """A whole study file."""

    trajectories: TrajectoriesSection
    demand: Text | None = None
    world: WorldSection = WorldSection()
    tasks: dict[str, WorldSection] = {}
    options: list[OptionSection] | None = None
    priors: PriorsSection = PriorsSection()
    slopes: SlopesSection = SlopesSection()
    times: TimesSection | None = None
    alternatives: dict[str, PriorsSection] = {}
    hypotheses: dict[str, HypothesisSection] = {}
    scenarios: dict[str, ScenarioSection] = {}
    planner: PlannerSection = PlannerSection()
    sampler: SamplerSection = SamplerSection()
    simulation: SimulationSection = SimulationSection()

    @field_validator("trajectories", mode="before")
    @classmethod
    def _allow_bare_files(cls, given: Any) -> Any:
        return {"files": given} if isinstance(given, str | list) else given


def parse_study(text: str, path: Path) -> StudyFile:
    """Return the study in a file's text."""
    try:
        content = tomllib.loads(text)
    except ValueError as error:  # an integer of too many digits is no TOMLDecodeError
        raise InputError(f"{path} is not valid TOML: {error}") from None
    try:
        return StudyFile.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {_explain(error, content)}") from None


@contextmanager
def blaming(*places: object) -> Iterator[None]:
    """Put a file's name or a key before the message of any bad input."""
    try:
        yield
    except InputError as error:
        raise InputError(": ".join(map(str, [*places, error]))) from None


def _explain(error: ValidationError, content: Any) -> str:
    first = error.errors()[0]
    key = ""
    for step in first["loc"]:  # pydantic also lists the alternatives that it tried, which are no keys
        if isinstance(step, int) and isinstance(content, list):
            key = f"{key}[{step + 1}]"
            content = content[step]
        elif isinstance(content, dict) and (step in content or first["type"] == "missing"):
            key = f"{key}.{step}".lstrip(".")
            content = content.get(step)
    if first["type"] == "missing":
        cause = "this key is missing"
    elif first["type"] == "value_error":
        if not isinstance(raised := first["ctx"]["error"], InputError):
            raise raised
        cause = str(raised)
    elif re.fullmatch(r"(hypotheses\..+\.)?options", key):
        cause = f"must be a list; head each option with [[{key}]], in double brackets"
    else:
        cause = f"{re.sub(r'^\w+ should', 'must', first['msg'])}, not {first['input']!r}"
    return f"{key}: {cause}" if key else cause
