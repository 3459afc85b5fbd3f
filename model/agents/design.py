"""All that is fixed about an experiment before any step is taken or any parameter is known."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bihrl.model.agents.inputs import Inputs
from bihrl.model.agents.problem import Problem
from bihrl.model.agents.recall import NO_HABITS
from bihrl.model.agents.settings import support_of
from bihrl.model.agents.steps import Starts, Steps, read_steps
from bihrl.model.kernels.rows import Rows
from bihrl.model.kernels.support import INSIDE, UNDEFINED, locate
from bihrl.model.kernels.tables import Jobs, Solver
from bihrl.model.solvers.planner import Planner
from bihrl.model.support.arrays import Floats, Ints, starts_of


class Design:
    """Trajectories' starts, sorted into *strata*: one for each distinct (group, task), which is planned for once.

    Attributes
    ----------
    stratum : array, shape (trajectory,)
    group : array, shape (stratum,)
        Strata are in order of group. Where settings have one row, it serves every group.
    trajectory, member_start : arrays, shapes (member,) and (stratum + 1,)
        The trajectories in order of stratum.
    """

    def __init__(
        self,
        problem: Problem,
        solver: Solver,
        starts: Starts,
        group: Ints | None = None,
        repeats: int = NO_HABITS,
        make_planner: Callable[..., Planner] | None = None,
    ) -> None:
        self.problem = problem
        self.dynamics = problem.dynamics
        self.starts = starts
        self.repeats = repeats
        self.by_subject = np.argsort(starts.subject, stable=True)
        n_tasks = len(problem.mdps)
        keys, self.stratum = np.unique(starts.task + (0 if group is None else group) * n_tasks, return_inverse=True)
        self.group, task = np.divmod(keys, n_tasks)
        self.trajectory = np.argsort(self.stratum, stable=True)
        self.member_start = starts_of(np.bincount(self.stratum))
        first_states = np.split(starts.state[self.trajectory], self.member_start[1:-1])
        self.planner = (make_planner or problem.make_planner)(
            problem.tables, problem.unfolded, solver, task, first_states, problem.goal_features, group=self.group
        )

    def jobs(self, strata: Ints, settings: Floats) -> Jobs:
        """Give each of these strata its group's row of `settings` [group, parameter]."""
        return self.planner.jobs(strata, settings.take(self.group[strata], axis=0, mode="clip"))

    def locate(self, settings: Floats) -> int:
        """Say whether contiguous `settings` [group, parameter] are `INSIDE` the support, `OUTSIDE` or `UNDEFINED`."""
        return locate(settings, self._support)

    def locate_inputs(self, inputs: Inputs) -> int:
        """Say the same of all the inputs. A log density may be −inf, but no other number that is not finite."""
        place = locate(inputs.settings, self._support)
        return UNDEFINED if place == INSIDE and inputs.step_logp.size and not inputs.step_logp.max() < np.inf else place

    def read_steps(self, rows: Rows) -> Steps:
        """Read a table of trajectories that have these starts."""
        rows = np.array(rows, np.int32, order="C")  # one kind of array, so that the kernel compiles once
        return read_steps(self.planner.tables, self.dynamics, self.starts, self.by_subject, self.repeats, rows)

    @cached_property
    def _support(self) -> Floats:
        return support_of(self.problem, self.planner.solver)
