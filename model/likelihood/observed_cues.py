"""The cues at each observed step. Most are worked out once; the learner's follow its parameters."""

import numpy as np

from bihrl.model.agents.cues.history import cues_along
from bihrl.model.agents.cues.learner import Experience, Learned, learn_along, pull_back_learned
from bihrl.model.agents.design import Design
from bihrl.model.agents.inputs import CUE_VALUES, FIRST_CUE_VALUE, Inputs
from bihrl.model.agents.steps import Steps
from bihrl.model.support.arrays import Floats, ranges, starts_of
from bihrl.model.support.errors import InputError

_NONE = np.zeros(0)


class ObservedCues:
    """Threads may share it.

    Attributes
    ----------
    entry_start : array, shape (row + 1,)
        Each row has an *entry* for each action of its state, if the agent has any cue.
    table : array, shape (entry, cue)
        The values that depend on no parameter. Those that do come weighted, as the `bonus`.
    """

    def __init__(self, design: Design, steps: Steps) -> None:
        self._agent = agent = design.agent
        self._last: tuple[bytes, Learned] | None = None
        self.entry_start = np.zeros(len(steps.state), np.int64)
        self.table = np.zeros((0, 0))
        if not agent.cues and not agent.has_cue_values:
            return
        tables, dynamics, chronology = design.planner.tables, design.dynamics, design.chronology
        n_rows = steps.n_rows * steps.is_possible
        rows, trajectory = ranges(steps.first, n_rows), np.arange(len(n_rows)).repeat(n_rows)
        state, owner, n_actions = np.zeros((3, len(steps.number)), np.int64)
        state[rows] = tables.tasks["state_start"][chronology.starts.task[trajectory]] + steps.state[rows]
        n_actions[rows], owner[rows] = np.diff(tables.pair_start)[state[rows]], trajectory
        self.entry_start = starts_of(n_actions)
        with design.python_cues():
            self.table = cues_along(agent.cue_tables, tables, dynamics, chronology, steps, self.entry_start)
        if not agent.has_cues_by_step:
            return

        pair, owner = ranges(tables.pair_start[state], n_actions), owner.repeat(n_actions)
        if agent.learns:
            keys = chronology.memory[owner] * len(dynamics.pair_key) + dynamics.pair_key[pair]
            slot = np.unique(keys, return_inverse=True)[1]
            parts = tables, dynamics, chronology, steps, self.entry_start, slot
            self._experience = Experience(*parts, agent.learner_columns)
        row = np.arange(len(n_actions)).repeat(n_actions)
        self._is_step = (row < (steps.first + steps.n_steps)[owner]) & (owner < chronology.n_modelled)
        self._cell = FIRST_CUE_VALUE + dynamics.action_key[pair[self._is_step]], steps.number[row[self._is_step]]

    def bonus(self, inputs: Inputs) -> Floats:
        """Return what the learner and the user's own `cue_values` add to each entry; or nothing."""
        if not self._agent.has_cues_by_step:
            return _NONE
        bonus = self.learned(inputs.settings).bonus if self._agent.learns else np.zeros(self.entry_start[-1])
        if self._agent.has_cue_values:
            if len(inputs.step_logp) <= FIRST_CUE_VALUE:
                raise InputError(f"this cannot be done for an agent with {CUE_VALUES}")
            bonus = bonus.copy()
            bonus[self._is_step] += inputs.step_logp[self._cell]
        return bonus

    def pull_back(self, inputs: Inputs, by_bonus: Floats, gradient: Inputs) -> None:
        """Add the gradient of Σ `by_bonus` · `bonus`."""
        if self._agent.learns:
            learned = self.learned(inputs.settings)
            pull_back_learned(self._experience, inputs.settings, learned, by_bonus, gradient.settings)
        if self._agent.has_cue_values:
            gradient.step_logp[self._cell] = by_bonus[self._is_step]

    def lessons(self, settings: Floats) -> tuple[Floats, Floats]:
        """Return the learned value of each row's action, and its prediction error; NaN where there is none."""
        learned, (tables, _, chronology, steps, *_) = self.learned(settings), self._experience
        value, error = np.full((2, len(steps.number)), np.nan)
        rows, offset = ranges(steps.first, steps.n_steps), tables.tasks["state_start"][chronology.starts.task]
        action = (
            steps.fit_pair[steps.fit_start[rows]] - tables.pair_start[offset.repeat(steps.n_steps) + steps.state[rows]]
        )
        value[rows] = learned.values[self.entry_start[rows] + action]
        with_outcomes = ranges(steps.first, steps.n_rows - 1)
        error[with_outcomes] = learned.updates["error"][with_outcomes]
        return value, error

    def learned(self, settings: Floats) -> Learned:
        """Return what the learner makes of the steps, under `settings` [group, parameter]."""
        key, last = settings.tobytes(), self._last
        if last is None or last[0] != key:
            last = self._last = key, learn_along(self._experience, np.ascontiguousarray(settings))
        return last[1]
