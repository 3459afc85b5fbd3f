"""A world from the transition table of one of Gymnasium's toy-text environments."""

from typing import Any

import numpy as np

from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Layout, Outcomes, Parts, pairs_of, twin_label

# The wrappers that `gymnasium.make` adds, and those that leave each step as it is.
_PASSIVE_WRAPPERS = {
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


def toy_text_parts(env: Any) -> Parts:
    """See `MDP.from_gymnasium`."""
    if isinstance(env, str):
        raise InputError(f"pass the environment and not its id: gymnasium.make({env!r})")
    wrappers = _wrappers_of(env)
    env = getattr(env, "unwrapped", env)
    if not isinstance(getattr(env, "P", None), dict):
        raise InputError(f"{env} has no transition table P; FrozenLake, CliffWalking and Taxi have one")
    if getattr(env, "fickle_passenger", False):
        raise InputError("the transition table leaves out a fickle passenger's change of mind; turn that off")
    if active := [name for name in wrappers if name not in _PASSIVE_WRAPPERS]:
        raise InputError(
            f"the wrapper {active[0]} may change rewards, actions or states, which the environment's table would not "
            "show; pass env.unwrapped for the world without it, or list the changed transitions for MDP.from_table"
        )
    rows = np.array(
        [(s, a, *outcome) for s, by_action in env.P.items() for a, listed in by_action.items() for outcome in listed]
    )
    rows = rows[rows[:, 2] > 0]
    state, action, successor, ends = rows[:, [0, 1, 3, 5]].T.astype(np.int64)
    n = len(env.P)
    n_actions = int(action.max()) + 1

    # In Gymnasium it is a transition that ends the episode. Where only some of those into a state do, they get a
    # terminal twin of it.
    entered_to_end = np.bincount(successor[ends == 1], minlength=n) > 0
    entered_to_go_on = np.bincount(successor[ends == 0], minlength=n) > 0
    both = np.flatnonzero(entered_to_end & entered_to_go_on)
    twin = np.arange(n)
    twin[both] = n + np.arange(len(both))
    terminal = np.concatenate([entered_to_end & ~entered_to_go_on, np.ones(len(both), bool)])
    outcomes = Outcomes(
        state, action, np.where(ends, twin[successor], successor), rows[:, 2], rows[:, 4], np.zeros((len(rows), 0))
    )
    states = (*range(n), *map(twin_label, both))
    twins = {int(original): int(twin[original]) for original in both}
    layout = _layout(env, np.concatenate([np.arange(n), both]))
    return Parts(states, tuple(range(n_actions)), (), terminal, pairs_of(outcomes, terminal), layout, twins)


def _wrappers_of(env: Any) -> list[str]:
    names = []
    while env is not getattr(env, "unwrapped", env) and hasattr(env, "env"):
        names.append(type(env).__name__)
        env = env.env
    return names


def _layout(env: Any, numbers: np.ndarray) -> Layout:
    if hasattr(env, "decode"):  # Taxi
        cells = [list(env.decode(int(number)))[:2] for number in numbers]
    elif width := getattr(env, "ncol", None) or getattr(env, "shape", (0, 0))[1]:  # FrozenLake, CliffWalking
        cells = [list(divmod(number, width)) for number in numbers]
    else:
        return Layout()
    return Layout(np.array(cells, float)[:, ::-1], is_grid=True)
