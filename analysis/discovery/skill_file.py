"""Discovered skills as a JSON file, from which other studies take them as options."""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bihrl.model.io.cells import shortened
from bihrl.model.io.labels import require_distinct
from bihrl.model.io.text_files import FilePath, read_text
from bihrl.model.options.named import Named
from bihrl.model.options.option import Option
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class SavedSubgoal(_Record):
    """The arguments of `Option.go_to`. All labels in the file are text."""

    kind: Literal["subgoal"] = "subgoal"
    name: str
    go_to: str
    cost: Literal["steps", "reward"] = "steps"
    ties: list[str] = []


class SavedSequence(_Record):
    """The arguments of `Option.sequence`."""

    kind: Literal["sequence"] = "sequence"
    name: str
    sequence: Annotated[list[str], Field(min_length=1)]


class SavedLearned(_Record):
    """The arguments of `Option.learned`."""

    kind: Literal["learned"] = "learned"
    name: str
    discount: float
    termination: float
    reward: dict[str, float]
    termination_slopes: dict[str, float] = {}
    weight_slopes: dict[str, float] = {}


type SavedSkill = SavedSubgoal | SavedSequence | SavedLearned


class SkillFile(_Record):
    """The skills, the rest of the agent as it was fitted with them, and the fingerprints of its trajectories."""

    format: Literal[1] = 1
    skills: list[Annotated[SavedSkill, Field(discriminator="kind")]]
    parameters: dict[str, Any] = {}
    found_in: list[str] = []


def discovered(path: FilePath, mdp: MDP) -> list[Option]:
    """Return the skills that `discover` saved, as options for a world.

    `HierarchicalPlanner` warns if it is given them with the trajectories in which they were found.

    Parameters
    ----------
    path : path
        A file that ``bihrl discover`` or `Discovery.save` wrote.
    mdp : MDP
        A skill whose target or actions it lacks is left out, with a warning. Learned skills need their features.

    Returns
    -------
    list of Option
    """
    try:
        content = SkillFile.model_validate_json(read_text(Path(path)))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [shortened(".".join(map(str, first["loc"]))), first["msg"][:200]]))
        raise InputError(f"{path} is not a file of skills, as bihrl discover writes: {cause}") from None
    require_distinct([skill.name for skill in content.skills], f"{path}: the skills' names")
    labels = _Labels(mdp)
    options = {skill.name: labels.option_of(skill) for skill in content.skills}
    if strays := [repr(name) for name, option in options.items() if option is None]:
        warnings.warn(f"{path}: this world has no place for the skills {', '.join(strays[:10])}", stacklevel=2)
    found_in = frozenset(content.found_in)
    return [replace(option, _found_in=found_in) for option in options.values() if option]


class _Labels:
    """A world's labels by their text. Any other text stands for itself, as it may be a cell."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp = mdp.base or mdp
        self._states, self._actions, self._features = (
            {str(label): label for label in labels} for labels in (mdp.states, mdp.actions, mdp.feature_names)
        )

    def option_of(self, skill: SavedSkill) -> Option | None:
        if isinstance(skill, SavedLearned):
            return Option.learned(
                skill.name,
                self._by_feature(skill.reward),
                skill.termination,
                termination_slopes=self._by_feature(skill.termination_slopes),
                weight_slopes=self._by_feature(skill.weight_slopes),
                discount=skill.discount,
            )
        if isinstance(skill, SavedSubgoal):
            named = Named(self._states.get(skill.go_to, skill.go_to), self._as_actions(skill.ties), skill.cost)
        else:
            named = Named(None, self._as_actions(skill.sequence))
        return named.option(skill.name) if named.suits(self._mdp) else None

    def _as_actions(self, texts: list[str]) -> tuple[Hashable, ...]:
        return tuple(self._actions.get(text, text) for text in texts)

    def _by_feature(self, weights: dict[str, float]) -> dict[Hashable, float]:
        return {self._features.get(name, name): weight for name, weight in weights.items()}
