"""Trajectories in their worlds, ready to be scored under many settings."""

import math

import numpy as np

from bihrl.model.kernels.scores import read_steps, score
from bihrl.model.kernels.tables import Jobs, Rows, Solver, World
from bihrl.model.support.arrays import Floats

_WORK_PER_CALL = 1_000_000  # choices and rows; a kernel cannot be interrupted, so each call is kept short


class Scorer:
    """The kernels' view of one data set. Settings must lie in the support. Threads may share it."""

    def __init__(self, world: World, jobs: Jobs, rows: Rows, solver: Solver) -> None:
        self.world, self.jobs, self.solver = world, jobs, solver
        self.steps = read_steps(world, jobs, rows, solver.repeats)

    def by_trajectory(self, settings: Floats) -> Floats:
        """Score settings [..., group, parameter] as [..., trajectory]; NaN where planning did not converge."""
        batch, n_trajectories = settings.shape[:-2], len(self.jobs.job)
        settings = settings.reshape(math.prod(batch), *settings.shape[-2:])
        result = np.empty((len(settings), n_trajectories))
        for group in range(settings.shape[1]):
            # Draws of a chain often repeat, and more often still within one group.
            rows, place = np.unique(settings[:, group], axis=0, return_inverse=True)
            members = self.members(group, settings.shape[1])
            size = max(_WORK_PER_CALL // (len(self.world.label) + len(self.steps.rows) + 1), 1)
            scores = [self.of_group(rows[at : at + size], group, settings.shape[1]) for at in range(0, len(rows), size)]
            result[:, members] = np.concatenate([np.zeros((0, len(members))), *scores])[place]
        return result.reshape(*batch, n_trajectories)

    def of_group(self, rows: Floats, group: int, n_groups: int) -> Floats:
        """Score one group's settings [batch, parameter] as [batch, member], planning for that group alone."""
        return score(self.world, self.jobs, self.steps, rows[:, None], self.solver, *self._jobs_of(group, n_groups))

    def members(self, group: int, n_groups: int) -> np.ndarray:
        """Return the trajectories that a row of settings serves, in the order of their scores."""
        first, stop = self._jobs_of(group, n_groups)
        return self.jobs.member[self.jobs.member_start[first] : self.jobs.member_start[stop]]

    def _jobs_of(self, group: int, n_groups: int) -> list[int]:
        return [0, len(self.jobs.group)] if n_groups == 1 else self.jobs.group.searchsorted((group, group + 1)).tolist()
