"""The cues that an agent can have. Each gives every action a number, whose weight times it is added to the logit.

`history.py` works out their values. A cue that is a Python function needs nothing but its line in `CUES`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bihrl.model.agents.cues import history
from bihrl.model.agents.distances import distances
from bihrl.model.agents.keyed_tables import ACTION_KEYS, KeyedTable, is_table, read_keyed_table, require_list
from bihrl.model.agents.parameters import PROBABILITY, Parameter
from bihrl.model.agents.problem import Problem
from bihrl.model.io.labels import require_distinct
from bihrl.model.support.arrays import Floats, Ints, starts_of
from bihrl.model.support.errors import InputError


class Cue(NamedTuple):
    """What is known of a cue before it meets a world."""

    kind: int  # as in `history.py`
    reaches_options: bool = True  # by the mean over an option's first action
    parameters: Mapping[str, Parameter] = {}  # beside its weight
    function: Callable[..., float] | None = None
    table: KeyedTable | None = None
    memory: tuple[str, ...] | None = None  # in place of the agent's; only for "familiar" and "last_choice"

    @property
    def needs_actions(self) -> bool:
        """Whether it must know which action made each step."""
        return self.kind <= history.LEARNED or (self.table is not None and "previous_action" in self.table.keys)

    @property
    def has_memory(self) -> bool:
        """Whether it may remember other trajectories, as the agent's `memory` divides them."""
        return history.FAMILIAR <= self.kind <= history.FUNCTION


def from_function(function: Callable[..., float]) -> Cue:
    """Return the cue whose value is the expectation of ``function(history, action, next_state)``."""
    return Cue(history.FUNCTION, function=function)


_LEARNING = {"learning_rate": PROBABILITY, "trace": PROBABILITY._replace(default=0.0)}

CUES = {
    "perseveration": Cue(history.REPEAT, reaches_options=False),
    "backtracking": Cue(history.BACK, reaches_options=False),
    "stay": Cue(history.STAY),
    "toward_goal": Cue(history.TOWARD_GOAL),
    "revisit": Cue(history.REVISIT),
    "familiar": Cue(history.FAMILIAR),
    "last_choice": Cue(history.LAST_CHOICE),
    "learned": Cue(history.LEARNED, parameters=_LEARNING),
}
HABITS = ("perseveration", "backtracking")  # any agent has these if it is given a weight under their own names


def as_cues(given: Any) -> dict[str, Cue]:
    """Name the cues in a list of built-in names, tables, functions, and mappings from names to functions."""
    require_list(given, "cues")
    named: list[tuple[str, Cue]] = []
    for entry in [given] if isinstance(given, Mapping) else given:
        if isinstance(entry, Mapping):
            named += [(name, cue if isinstance(cue, Cue) else from_function(cue)) for name, cue in entry.items()]
        elif callable(entry):
            named.append((getattr(entry, "__name__", repr(entry)), from_function(entry)))
        elif is_table(entry, "cue", list(CUES)):
            table = read_keyed_table(entry, history.KEYS)
            named += [(name, Cue(history.TABLE, table=table)) for name in table.columns]
        else:
            named.append((entry, CUES[entry]))
    require_distinct([name for name, _ in named], "the cues")
    return dict(named)


def cue_tables(cues: Mapping[str, Cue], problem: Problem) -> history.Cues:
    """Lay the cues out for the kernels."""
    kind = np.array([cue.kind for cue in cues.values()], np.int64)
    radix = np.zeros((len(cues), len(history.KEYS)), np.int64)
    keys: list[Ints] = [np.zeros(0, np.int64)] * len(cues)
    values: list[Floats] = [np.zeros(0)] * len(cues)
    for at, (name, cue) in enumerate(cues.items()):
        if cue.table:
            used = [history.KEYS.index(key) for key in cue.table.keys]
            radix[at, used] = _radices(cue.table, problem)
            key = (1 + cue.table.key_numbers(problem)) @ radix[at, used]
            keys[at], values[at] = np.sort(key), cue.table.columns[name][np.argsort(key)]
    return history.Cues(
        kind,
        np.array([cue.reaches_options for cue in cues.values()], bool),
        distances(problem, "the cue 'toward_goal'") if history.TOWARD_GOAL in kind else np.zeros((0, 0)),
        radix,
        starts_of([len(key) for key in keys]),
        np.concatenate([np.zeros(0, np.int64), *keys]),
        np.concatenate([np.zeros(0), *values]),
    )


def _radices(table: KeyedTable, problem: Problem) -> Sequence[int]:
    if "goal" in table.keys and all(mdp.goal is None for mdp in problem.mdps):
        raise InputError(f"{table.table.header_place}: it has a column 'goal', but no trajectory has a goal")
    sizes = [1 + len(problem.action_labels if key in ACTION_KEYS else problem.state_labels) for key in table.keys]
    if math.prod(sizes) >= 2**63:
        raise InputError(f"{table.table.header_place}: a world of this size cannot have a table with so many keys")
    return np.cumprod([1, *sizes[:-1]]).tolist()


def can_repeat_at_once(problem: Problem) -> bool:
    """Say whether some action is still available in a state that it leads to."""
    for base in problem.bases:
        pairs = base.pairs
        pair, successor = pairs.transitions.nonzero()
        width = np.int64(len(base.actions))
        if np.isin(successor * width + pairs.action[pair], pairs.state * width + pairs.action).any():
            return True
    return False
