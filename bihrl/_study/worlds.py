"""A study file's worlds."""

import zipfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from bihrl._study.file import WorldSection, blaming
from bihrl.analysis.experiments.taxi import world as taxi
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.io.labels import Vocabulary, unknown
from bihrl.model.io.text_files import read_text
from bihrl.model.runtime.limits import require_within
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.sources.grid import has_bumps

# For each way of giving a world, the keys that are passed on to its constructor.
_KEYS_BY_KIND = {
    "builtin": (),
    "grid": (
        "step_reward",
        "goal_reward",
        "slip",
        "bumping",
        "features",
        "wall_symbols",
        "floor_symbols",
        "goal_symbols",
    ),
    "graph": (
        "reward",
        "features",
        "action",
        "terminal",
        "directed",
        "columns",
        "node_name",
        "link_id",
        "missing",
        "crs",
    ),
    "table": ("features", "terminal"),
    "arrays": (),
    "gymnasium": ("settings",),
}
_COMMON_KEYS = (
    *("discount", "state_features", "goal", "goal_reward", "options_see_goal"),
    *("turns", "turn_table", "places", "crs", "crossing"),
)
_MOST_STATE_FEATURES = 5000
_STEPS_TO_DOUBT_BUMPING = 100
_ARRAYS = ("transitions", "reward", "features", "terminal", "states", "actions", "feature_names")


def merged(shared: WorldSection, task: WorldSection) -> WorldSection:
    """Return a task's keys, over those of `[world]`."""
    inherited = shared.model_dump(exclude_unset=True)
    given = task.model_dump(exclude_unset=True)
    for kind in given.keys() & _KEYS_BY_KIND.keys():  # a world of its own inherits only what applies to it
        inherited = {key: value for key, value in inherited.items() if key in (*_KEYS_BY_KIND[kind], *_COMMON_KEYS)}
    return WorldSection(**inherited | given)


def reward_for_goals(section: WorldSection) -> float:
    """Return what reaching a goal earns, which has no default."""
    if section.goal_reward is None:
        raise InputError("there is a goal, so state what reaching it earns as 'goal_reward'")
    return section.goal_reward


def advice_on_bumping(
    sections: Mapping[Hashable, WorldSection], worlds: Mapping[Hashable, MDP], trajectories: Sequence[Trajectory]
) -> str | None:
    """Point to the key, where grids leave it unsaid and the data suggest that nobody could walk into a wall."""
    n_steps = 0
    for task, section in sections.items():
        if section.grid is not None and section.bumping is None:
            steps = [step for some in trajectories if task in (None, some.task) for step in _steps_of(some)]
            if has_bumps(worlds[task].parts, steps):
                return None
            n_steps += len(steps)
    if n_steps < _STEPS_TO_DOUBT_BUMPING:
        return None
    return (
        f"none of {n_steps:,} steps walks into a wall, yet the model gives such moves a share. If they could not be "
        "made, or were not recorded, set bumping = false under [world]; bumping = true says that they could"
    )


def _steps_of(trajectory: Trajectory) -> Iterator[tuple[Hashable, Hashable, Hashable]]:
    """Give each step's state, action and next state, with None for what is not recorded."""
    return islice(zip_longest(trajectory.states, trajectory.actions or (), trajectory.states[1:]), trajectory.n_steps)


def _file_of(section: WorldSection) -> str | None:
    """Return the file that a world is read from."""
    return section.grid or section.graph or section.table or section.arrays


def files_of_world(section: WorldSection, folder: Path) -> list[Path]:
    """Return all the files that a world is read from."""
    names = _file_of(section), section.turn_table, section.places
    return [folder / Path(name).expanduser() for name in names if isinstance(name, str)]


def build_world(section: WorldSection, folder: Path) -> MDP:
    """Build one world; `folder` is the study file's."""
    given = section.model_dump(exclude_unset=True)
    kinds = [kind for kind in _KEYS_BY_KIND if kind in given]
    if len(kinds) != 1:
        raise InputError(f"give exactly one of the keys {', '.join(_KEYS_BY_KIND)}")
    [kind] = kinds
    if strays := [key for key in given if key not in (kind, *_KEYS_BY_KIND[kind], *_COMMON_KEYS)]:
        raise InputError(f"the key {strays[0]!r} does not apply to a world given by {kind!r}")
    if section.discount is None and kind != "builtin":
        raise InputError("the key 'discount' is missing")
    path = folder / Path(_file_of(section) or "").expanduser()
    if _file_of(section) and not path.is_file():
        raise InputError(f"{kind}: there is no file {path}")

    arguments = {key: given[key] for key in ("discount", *_KEYS_BY_KIND[kind]) if key in given}
    if kind == "grid":
        text = read_text(path)
        with blaming(path):
            mdp = MDP.from_grid(f"{text}\n", **arguments)
    elif kind in ("builtin", "gymnasium"):
        mdp = taxi.mdp(**arguments) if kind == "builtin" else _from_gymnasium(given[kind], **arguments)
    else:
        readers: dict[str, Any] = {"graph": MDP.from_graph, "table": MDP.from_table, "arrays": _from_npz}
        mdp = readers[kind](path, **arguments)
    return _with_additions(mdp, section, folder)


def _with_additions(mdp: MDP, section: WorldSection, folder: Path) -> MDP:
    states = Vocabulary("state", mdp.states)
    if section.places is not None:
        with blaming("places"):
            places = folder / Path(section.places).expanduser() if isinstance(section.places, str) else section.places
            mdp = mdp.with_places(places, crs=section.crs)
    elif section.crs is not None and section.graph is None:
        raise InputError("the key 'crs' applies only to a graph, or beside 'places'")
    if section.state_features == "each":
        with blaming("state_features"):
            require_within(len(mdp.states), _MOST_STATE_FEATURES, "states with a feature each", "list kinds of state")
            mdp = mdp.with_state_features({f"state={state}": [state] for state in mdp.states})
    elif section.state_features:
        with blaming("state_features"):
            features: dict[Hashable, Any] = {
                name: list(map(states.find, labels)) for name, labels in section.state_features.items()
            }
            mdp = mdp.with_state_features(features)
    if section.turns is not False or section.turn_table:
        with blaming("turns"):
            table = folder / Path(section.turn_table).expanduser() if section.turn_table else None
            mdp = mdp.with_turns(section.turns if isinstance(section.turns, list) else None, table=table)
    if section.goal is None:
        return mdp
    with blaming("goal"):
        goal = states.find(section.goal)
    return mdp.with_goal(goal, reward=reward_for_goals(section), options_see_goal=section.options_see_goal)


def _from_npz(path: Path, discount: float) -> MDP:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a file of plain arrays, as numpy.savez writes") from None
    with blaming(path):
        if strays := [name for name in arrays if name not in _ARRAYS]:
            raise InputError(unknown("array", strays[0], _ARRAYS))
        if missing := [name for name in _ARRAYS[:2] if name not in arrays]:
            raise InputError(f"the array {missing[0]!r} is missing")
        return MDP.from_arrays(**arrays, discount=discount)


def _from_gymnasium(name: str, discount: float, settings: dict[str, Any] | None = None) -> MDP:
    try:
        import gymnasium
    except ImportError:
        raise InputError("this world needs Gymnasium; install it with `pip install gymnasium`") from None
    # Gymnasium would import any module that a name asks for, and a study file must run no code.
    toy_text = {
        key: spec
        for key, spec in gymnasium.registry.items()
        if str(spec.entry_point).startswith("gymnasium.envs.toy_text.")
    }
    if name not in toy_text:
        raise InputError(f"gymnasium: {unknown('toy-text environment', name, toy_text)}")
    try:
        env = gymnasium.make(toy_text[name], **settings or {})
    except Exception as error:  # each environment has its own way of refusing its settings
        raise InputError(f"settings: {name} refused them: {error!r}") from None
    return MDP.from_gymnasium(env, discount=discount)
