"""Cues that are Python functions of the history. The kernels call them, in scoring and in simulation alike."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bihrl.model.agents.cues.catalogue import Cue
from bihrl.model.agents.cues.history import LOGGED_PAIR, Chronology
from bihrl.model.agents.problem import Problem
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError


@dataclass(frozen=True)
class History:
    """A trajectory so far, as a cue sees it. `Agent` describes the attributes."""

    states: list[Hashable]
    actions: list[Hashable]
    subject: Hashable
    task: Hashable
    goal: Hashable
    extra: Mapping[str, Any]
    earlier: Sequence["History"]


class FunctionCues:
    """Follows the log of a `Memory`, and writes the values [action, cue] in its last state."""

    def __init__(
        self, cues: Mapping[str, Cue], problem: Problem, chronology: Chronology, trajectories: Sequence[Trajectory]
    ) -> None:
        self._functions = [(at, name, cue.function) for at, (name, cue) in enumerate(cues.items()) if cue.function]
        self._problem = problem
        self._chronology = chronology
        self._trajectories = trajectories
        self._histories = defaultdict[int, list[History]](list)  # by memory
        self._n_read = 0

    def __call__(self, log: Ints, values: Floats) -> None:
        """Catch up with the log, and ask each function."""
        for row in range(self._n_read, len(log)):
            history = self._read(log, row)
        self._n_read = len(log)
        tables, dynamics = self._problem.tables, self._problem.dynamics
        trajectory, state, _ = log[-1].tolist()
        mdp = self._problem.mdps[self._chronology.starts.task[trajectory]]
        for at, pair in enumerate(range(tables.pair_start[state], tables.pair_start[state + 1])):
            action = mdp.actions[tables.choices.label[pair]]
            outcomes = range(dynamics.successor_start[pair], dynamics.successor_start[pair + 1])
            successors = [mdp.states[mdp.original[dynamics.successor_place[k]]] for k in outcomes]
            chances = list(zip(dynamics.successor_probability[outcomes], successors, strict=True))
            for column, name, function in self._functions:
                values[at, column] = sum(chance * function(history, action, there) for chance, there in chances)
                if not math.isfinite(values[at, column]):
                    raise InputError(
                        f"the cue {name!r} is {values[at, column]} for {action!r} in {history.states[-1]!r}"
                    )

    def _read(self, log: Ints, row: int) -> History:
        number, state, _ = log[row].tolist()
        trajectory = self._trajectories[number]
        mdp = self._problem.mdps[self._chronology.starts.task[number]]
        histories = self._histories[self._chronology.memory[number]]
        if row == 0 or log[row - 1, 0] != number:
            names = trajectory.subject, trajectory.task, mdp.goal, trajectory.extra
            histories.append(History([], [], *names, tuple(histories)))
        else:
            pair = log[row - 1, LOGGED_PAIR]
            histories[-1].actions.append(
                None if pair == ABSENT else mdp.actions[self._problem.tables.choices.label[pair]]
            )
        histories[-1].states.append(mdp.states[mdp.original[self._problem.tables.place[state]]])
        return histories[-1]
