"""A study file's candidate options."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bihrl._study.file import OptionSection, blaming
from bihrl.analysis.discovery.skill_file import discovered
from bihrl.model.agents.keyed_tables import label_numbers
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.io.labels import Vocabulary
from bihrl.model.io.table_files import read_table
from bihrl.model.options import candidates
from bihrl.model.options.models import option_model
from bihrl.model.options.option import Option
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP

type Data = Callable[[], Sequence[Trajectory]]  # read only if a candidate set asks for it

_GO_TO_KEYS = ("beta", "goal_reward", "cost", "ties", "initiation")
_KEYS_BY_KIND = {
    "go_to": _GO_TO_KEYS,
    "subgoals": _GO_TO_KEYS,
    "sequence": (),
    "discovered": (),
    "clusters": ("count", "cost", "ties"),
    "every_state": _GO_TO_KEYS,
    "most_visited": ("count", *_GO_TO_KEYS),
    "bottlenecks": ("count", *_GO_TO_KEYS),
    "frequent_sequences": ("count", "length"),
}


def build_options(
    sections: Sequence[OptionSection], task: Hashable, mdp: MDP, data: Data, folder: Path
) -> list[Option]:
    """Build and check one task's options. A candidate that an earlier entry already gave is listed once."""
    found: dict[str, tuple[Option, dict[str, Any]]] = {}
    for number, section in enumerate(sections, start=1):
        if section.tasks is not None and task not in section.tasks:
            continue
        with blaming(f"options[{number}]"):
            settings = section.model_dump(include={"name", "clusters", *_GO_TO_KEYS}, exclude_unset=True)
            for option in _build(section, task, mdp.base or mdp, data, folder):
                if option.name in found and (section.candidates is None or found[option.name][1] != settings):
                    raise InputError(f"there is already an option {option.name!r}; set `name` to tell them apart")
                if section.candidates is None:
                    option_model(option, mdp)
                found.setdefault(option.name, (option, settings))
    return [option for option, _ in found.values()]


def files_of_options(sections: Sequence[OptionSection], folder: Path) -> list[Path]:
    """Return the files that they read."""
    names = [name for section in sections for name in (section.discovered, section.subgoals) if name]
    return [folder / Path(name).expanduser() for name in names]


def partition_of(section: OptionSection, mdp: MDP) -> list[list[Hashable]] | None:
    """Return the clusters that an entry lists, or None where they are to be found."""
    states = Vocabulary("state", mdp.states)
    return [_as_place(some, states) for some in section.clusters] if isinstance(section.clusters, list) else None


def _build(section: OptionSection, task: Hashable, mdp: MDP, data: Data, folder: Path) -> list[Option]:
    given = section.model_dump(exclude_unset=True)
    kinds = [key for key in ("go_to", "subgoals", "sequence", "clusters", "discovered", "candidates") if key in given]
    if len(kinds) != 1:
        raise InputError("give exactly one of the keys go_to, subgoals, sequence, clusters, discovered and candidates")
    kind = section.candidates or kinds[0]
    if strays := [key for key in given if key not in (*kinds, *_KEYS_BY_KIND[kind], "name", "tasks")]:
        raise InputError(f"the key {strays[0]!r} does not apply to {kind}")
    if section.candidates and "count" in _KEYS_BY_KIND[kind] and section.count is None:
        raise InputError(f"{kind} needs the key 'count'")

    states = Vocabulary("state", mdp.states)
    actions = Vocabulary("action", mdp.actions)
    arguments = {key: given[key] for key in _KEYS_BY_KIND[kind] if key in given}
    if section.ties is not None:
        arguments["ties"] = list(map(actions.find, section.ties))
    if section.initiation is not None:
        arguments["initiation"] = _as_place(section.initiation, states)
    if section.go_to is not None:
        if isinstance(section.go_to, list) and section.name is None:
            raise InputError("an option that goes to a region needs the key 'name'")
        return [Option.go_to(section.name or f"go_{section.go_to}", _as_place(section.go_to, states), **arguments)]
    if section.sequence is not None:
        name = section.name or candidates.sequence_name(section.sequence)
        return [Option.sequence(name, map(actions.find, section.sequence))]
    if section.clusters is not None:
        options = candidates.clusters(mdp, partition_of(section, mdp), **arguments)
    elif section.subgoals is not None:
        options = _subgoals(folder / Path(section.subgoals).expanduser(), mdp, arguments)
    elif section.discovered is not None:
        options = discovered(folder / Path(section.discovered).expanduser(), mdp)
    elif kind == "frequent_sequences":
        # Another task's states may imply other actions than they would here.
        readable = [trajectory for trajectory in data() if trajectory.actions or task in (None, trajectory.task)]
        options = candidates.frequent_sequences(readable, **arguments, mdp=mdp)
    elif kind == "most_visited":
        options = candidates.most_visited(mdp, data(), **arguments)
    elif kind == "bottlenecks":
        options = candidates.bottlenecks(mdp, **arguments)
    else:
        options = candidates.every_state(mdp, **arguments)
    return [replace(option, name=f"{section.name}_{option.name}") for option in options] if section.name else options


def _subgoals(path: Path, mdp: MDP, arguments: dict[str, Any]) -> list[Option]:
    """Read a table with a row for each goal, option and state of that option's target."""
    table = read_table(path, ("goal", "option", "state"))
    goals, states = (label_numbers(table, column, "state", mdp.states) for column in ("goal", "state"))
    targets: dict[str, dict[Hashable, list[Hashable]]] = {}
    for row, (name, goal, state) in enumerate(zip(table.labels("option"), goals, states, strict=True)):
        target = targets.setdefault(str(name), {}).setdefault(mdp.states[goal], [])
        if mdp.states[state] in target:
            raise InputError(f"{table.place(row)}: this goal, option and state came before")
        target.append(mdp.states[state])
    return [Option.subgoal(name, by_goal, **arguments) for name, by_goal in targets.items()]


def _as_place(given: Any, states: Vocabulary) -> list[Hashable]:
    """Look up states, and pass on anything else, which may be a cell."""
    labels = given if isinstance(given, list) else [given]
    return [states.find(label) if label in states else label for label in labels]
