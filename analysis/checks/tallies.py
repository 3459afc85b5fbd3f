"""What a set of trajectories did, in the counts that predictive checks compare."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bihrl.model.data.trajectories import steps_in
from bihrl.model.distributions.observations import Observation
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows
from bihrl.model.support.arrays import Floats, Ints

_MOST_HOPS = 25_000_000  # starts × states


class Tally:
    """Counts what trajectories did. A step with no recorded action earns the mean of the actions that fit it."""

    def __init__(self, observation: Observation, n_groups: int) -> None:
        design = observation.design
        tables = design.planner.tables
        dynamics = design.dynamics
        choices = tables.choices
        n_pairs = tables.pair_start[-1]
        task = tables.tasks[design.starts.task]
        self.states = list(map(str, dict.fromkeys(state for base in design.problem.bases for state in base.states)))
        self._design = design
        self._n_groups = n_groups
        self._n_states = len(tables.block)
        self._n_actions = choices.label[:n_pairs].max(initial=0) + 1
        self._state_key = dynamics.state_key
        self._group = design.group[design.stratum] % n_groups
        self._state_offset = task["state_start"]
        self._goal = task["goal"]
        self._goal_reward = task["goal_value"] * task["discount"]

        pair = np.repeat(np.arange(n_pairs), np.diff(dynamics.successor_start))
        state = np.repeat(np.arange(self._n_states), np.diff(tables.pair_start))[pair]
        actions = choices.label[pair], np.full(len(pair), ABSENT)
        keys = np.concatenate([self._key(state, action, dynamics.successor_place) for action in actions])
        self._keys, kind, counts = np.unique(keys, return_inverse=True, return_counts=True)
        n_rows = len(choices.base_reward)
        fitting = sparse.csr_array((1 / counts[kind], (kind, np.tile(pair, 2))), (len(self._keys), n_pairs))
        features = (choices.feature_value, choices.feature_index, choices.feature_start)
        earned = [choices.base_reward[:, None], sparse.csr_array(features, (n_rows, tables.n_features))]
        outcomes = (dynamics.successor_probability, dynamics.successor_place, dynamics.successor_start)
        self._earnings = fitting @ sparse.hstack(earned, "csr")[:n_pairs]
        self._arrivals = fitting @ sparse.csr_array(outcomes, (n_pairs, self._n_states))

    def of(self, rows: Rows) -> tuple[Ints, Floats, Ints]:
        """Return the lengths, each group's total base reward and features, and the visits to each state's label."""
        steps = steps_in(rows)
        trajectory = rows[steps, TRAJECTORY]
        group = self._group[trajectory]
        state = self._design.read_steps(rows).state[: len(rows)] + self._state_offset[rows[:, TRAJECTORY]]
        kind = self._keys.searchsorted(self._key(state[steps], rows[steps, ACTION], rows[steps + 1, STATE]))
        counts = sparse.csr_array((np.ones(len(steps)), (group, kind)), (self._n_groups, len(self._keys)))
        totals = (counts @ self._earnings).toarray()
        has_goal = self._goal[trajectory] != ABSENT
        if has_goal.any():
            heading = trajectory[has_goal]
            from_goal = self._arrivals[kind[has_goal], self._goal[heading]] * self._goal_reward[heading]
            totals[:, 0] += np.bincount(group[has_goal], from_goal, self._n_groups)
        lengths = np.bincount(trajectory, minlength=len(self._group))
        return lengths, totals, np.bincount(self._state_key[state], minlength=len(self.states))

    def _key(self, state: Ints, action: Ints, successor: Ints) -> Ints:
        return (state * (self._n_actions + 1) + action + 1) * self._n_states + successor


class Routes:
    """The shapes of trajectories, which tell planners apart where lengths and visits do not."""

    def __init__(self, observation: Observation) -> None:
        problem = observation.problem
        task, state, subject = observation.encoded.starts
        self._task_and_start = np.unique([task, state], axis=1, return_inverse=True)[1]
        self._subject = np.unique(subject, return_inverse=True)[1]
        self.has_subjects = 1 < len(set(subject.tolist())) < len(subject)
        self._width = max(len(base.states) for base in problem.bases)

        origins, self._origin = np.unique([problem.base_number[task], state], axis=1, return_inverse=True)
        origins = origins[:, : _MOST_HOPS // self._width]  # trajectories from any further ones are not counted
        self._hops = np.full((origins.shape[1], self._width), np.inf, np.float32)
        for number, base in enumerate(problem.bases):
            is_here = origins[0] == number
            found = csgraph.dijkstra(base.graph, indices=origins[1, is_here], unweighted=True)
            self._hops[is_here, : len(base.states)] = found

    def turning_back(self, rows: Rows) -> float:
        """Return the share of steps, after the first, that go back to the state just left."""
        turns = np.flatnonzero(rows[:-2, TRAJECTORY] == rows[2:, TRAJECTORY])
        before, here, after = (rows[turns + ahead, STATE] for ahead in range(3))
        return float(((after == before) & (here != before)).sum() / max(len(turns), 1))

    def shortest_paths(self, rows: Rows) -> float:
        """Return the share of trajectories that took the fewest steps from their first state to their last."""
        _, first, n_rows = np.unique(rows[:, TRAJECTORY], return_index=True, return_counts=True)
        is_known = self._origin < len(self._hops)
        last = rows[first + n_rows - 1, STATE]
        return float((self._hops[self._origin[is_known], last[is_known]] == n_rows[is_known] - 1).mean())

    def first_choices(self, rows: Rows) -> Ints:
        """Return a number for each first step, which is the same where task, goal, start and next state are."""
        first = np.intersect1d(np.unique(rows[:, TRAJECTORY], return_index=True)[1], steps_in(rows))
        return self._task_and_start[rows[first, TRAJECTORY]] * self._width + rows[first + 1, STATE]

    def spread_between_subjects(self, rows: Rows) -> float:
        """Return the mean Hellinger distance of a subject's shares of visits to states from everyone's."""
        visits = sparse.csr_array((np.ones(len(rows)), (self._subject[rows[:, TRAJECTORY]], rows[:, STATE])))
        shares = sparse.diags_array(1 / visits.sum(axis=1)) @ visits
        overlap = shares.sqrt() @ np.sqrt(visits.sum(axis=0) / len(rows))
        return float(np.sqrt((1 - overlap).clip(0)).mean())
