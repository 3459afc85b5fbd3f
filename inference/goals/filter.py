"""The likelihood of a trajectory's prefixes under every goal of a plan."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.steps import read_steps
from bihrl.model.data.trajectories import Trajectory, encode
from bihrl.model.kernels.rows import ABSENT, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.kernels.tables import BETA, Jobs
from bihrl.model.likelihood.forward_backward import FREE
from bihrl.model.likelihood.goal_filter import advance
from bihrl.model.likelihood.goal_plan import GoalPlan
from bihrl.model.solvers.job_lanes.block import Reals
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.worlds.tasks import Tasks


class Belief(NamedTuple):
    """What the steps so far have shown."""

    ready: Reals  # [block, column, lane], the forward messages
    is_passed: Bools  # [goal], whether the trajectory has entered it and gone on


class GoalFilter:
    """Scores steps under all of a plan's goals at once."""

    def __init__(self, plan: GoalPlan) -> None:
        problem = plan._problem
        (self._base,) = problem.bases
        self._solved = plan._solved
        self._dynamics = problem.dynamics
        self._goal = problem.tables.tasks["goal"].copy()
        # The steps are read in the world without a goal.
        no_goal = problem.tables.tasks[:1].copy()
        no_goal["goal"] = no_goal["dead_row"] = ABSENT
        self._tables = problem.tables._replace(tasks=no_goal)
        first = np.zeros(1, np.int64)
        self._job = Jobs(first, first, plan._settings[:, :-1].copy(), np.zeros((1, 0)))

    def rows_of(self, trajectory: Trajectory) -> Rows:
        """Encode a trajectory, whatever its own goal."""
        return encode(Tasks(self._base), [trajectory], with_goals=False).rows

    def is_goal(self, state: Hashable) -> Bools:
        """Mark the goal that is this state, if any."""
        return self._goal == self._base.arrival_number(state)

    def first_belief(self) -> Belief:
        """Return the belief before any step."""
        n_blocks, _, width = self._solved.values.shape
        omega = self._job.settings[0, BETA - self._tables.n_options : BETA]
        n_columns = 1 + np.diff(self._dynamics.phase_start)[omega > 0].sum()
        ready = np.full((n_blocks, n_columns, width), -np.inf, self._solved.values.dtype)
        ready[:, FREE] = 0
        return Belief(ready, np.zeros(len(self._goal), bool))

    def advance(self, rows: Rows, belief: Belief) -> Floats:
        """Take the steps of one trajectory into `belief`, and return the log-likelihood [step, goal] after each."""
        rows = rows.copy()
        rows[:, TRAJECTORY] = 0
        first = self._job.task
        starts = Starts(first, rows[:1, STATE].astype(np.int64), first)
        steps = read_steps(self._tables, self._dynamics, starts, rows)
        in_blocks = advance(self._tables, self._dynamics, steps, self._job, self._solved, belief.ready)
        n_steps, n_blocks, width = in_blocks.shape
        scores = in_blocks.reshape(n_steps, n_blocks * width)[:, : len(self._goal)].astype(np.float64)
        for by_goal, state in zip(scores, rows[:n_steps, STATE], strict=True):
            belief.is_passed[self._goal == state] = True  # a trajectory would have ended at its goal
            by_goal[belief.is_passed] = -np.inf
        return scores

    def prefix_scores(self, rows: Rows) -> Floats:
        """Return the log-likelihood [step, goal] of every prefix, from the empty one on."""
        return np.vstack([np.zeros(len(self._goal)), self.advance(rows, self.first_belief())])
