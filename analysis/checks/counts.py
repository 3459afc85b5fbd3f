"""A table of counts, which explains nothing, as a baseline for how much of the data can be predicted.

p_k(outcome | the last k states) = (n_k + c · p_{k−1}) / (N_k + c)

n_k counts that history with this outcome, and N_k with any, within the task and goal. p_0 is even over the possible
outcomes, or else it is the same table's prediction from all the goals of the world, which serves a rare goal. An
outcome is the action where that is recorded, and otherwise the next state.
"""

import numpy as np

from bihrl.model.distributions.observations import Observation
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.worlds.mdp import MDP

type _Levels = list[tuple[Ints, Ints]]  # for k = 1, 2, …: each step's history, and its history with its outcome

_MOST_MEMORY = 10  # k
_STRENGTHS = np.array([0.3, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 1000])  # c


class Counts:
    """The histories and outcomes of a planner's observed steps."""

    def __init__(self, observation: Observation) -> None:
        encoded = observation.encoded
        rows = encoded.rows
        steps = encoded.decisions
        self._trajectory = rows[steps, TRAJECTORY]
        self._n_trajectories = len(encoded.task)
        is_recorded = rows[steps, ACTION] != ABSENT
        outcome = np.where(is_recorded, rows[steps, ACTION], np.roll(rows[:, STATE], -1)[steps])
        task = encoded.task[self._trajectory]
        self._even = 1 / _n_outcomes(observation.problem.mdps, task, rows[steps, STATE], is_recorded)
        read = observation.design.read_steps(rows)
        self._log_transition = np.where(is_recorded, np.log(read.fit_probability[read.fit_start[steps]]), 0)

        def levels_within(context: Ints) -> _Levels:
            levels = []
            history = _numbered(context, is_recorded)
            for back in range(_MOST_MEMORY):
                is_inside = steps - back >= encoded.row_start[self._trajectory]
                history = _numbered(history, np.where(is_inside, rows[np.maximum(steps - back, 0), STATE], ABSENT))
                levels.append((history, _numbered(history, outcome)))
            return levels

        problem = observation.problem
        self._by_goal = levels_within(task)
        has_goals = len(problem.bases) < len(problem.mdps)
        self._across_goals = levels_within(np.asarray(problem.base_number)[task]) if has_goals else []

    def scores(self, is_training: Bools, unit: Ints) -> Floats:
        """Return each trajectory's log probability under the counts of the training ones outside its own `unit`.

        k and c are those that score best on the training trajectories. Both arguments are by trajectory.
        """
        is_counted, unit = is_training[self._trajectory], unit[self._trajectory]
        found = [_best(self._by_goal, self._even, is_counted, unit)]
        if self._across_goals:
            pooled = _best(self._across_goals, self._even, is_counted, unit)
            found += [pooled, _best(self._by_goal, pooled, is_counted, unit)]
        return self._by_trajectory(max(found, key=lambda probability: np.log(probability[is_counted]).sum()))

    def by_chance(self) -> Floats:
        """Return each trajectory's log probability if all outcomes are equally likely."""
        return self._by_trajectory(self._even)

    def _by_trajectory(self, probability: Floats) -> Floats:
        return np.bincount(self._trajectory, np.log(probability) + self._log_transition, self._n_trajectories)


def _best(levels: _Levels, probability: Floats, is_counted: Bools, unit: Ints) -> Floats:
    """Return each step's probability under the best k and c, given its `probability` p_0."""

    def others_like(kind: Ints) -> Floats:
        within_unit = _numbered(kind, unit)
        return np.bincount(kind, is_counted)[kind] - np.bincount(within_unit, is_counted)[within_unit]

    best = -np.inf, probability
    strength = _STRENGTHS[:, None]
    for history, with_outcome in levels:
        probability = (others_like(with_outcome) + strength * probability) / (others_like(history) + strength)
        totals = np.log(probability[:, is_counted]).sum(axis=1)
        if totals.max() > best[0]:
            best = totals.max(), probability[totals.argmax()]
    return best[1]


def _numbered(first: np.ndarray, second: np.ndarray) -> Ints:
    """Give each distinct pair a number. The second may be ABSENT."""
    shifted = second.astype(np.int64) + 1
    return np.unique(first * (shifted.max(initial=0) + 1) + shifted, return_inverse=True)[1]


def _n_outcomes(mdps: tuple[MDP, ...], task: Ints, state: np.ndarray, is_recorded: Bools) -> Ints:
    """Count each step's available actions, or the states that they can lead to."""
    found = np.zeros(len(task), np.int64)
    tables = {}
    for number in np.unique(task):
        mdp = mdps[number]
        if id(mdp.dead) not in tables:
            available = mdp.mix_pairs(1.0 * (mdp.pairs.transitions @ mdp.dead == 0))
            tables[id(mdp.dead)] = np.diff([(available @ mdp.pairs.transitions).indptr, available.indptr])
        here = np.flatnonzero(task == number)
        found[here] = tables[id(mdp.dead)][is_recorded[here].astype(int), state[here]]
    return found
