"""The probability of trajectories, summed over every way of splitting them into options."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.kernels.forward import score
from bihrl.model.kernels.tables import Floats
from bihrl.model.parameters import (
    MAX_SWEEPS,
    NOT_CONVERGED,
    TOLERANCE,
    Backup,
    ConvergenceError,
    Weights,
    as_group,
    as_parameters,
    as_solver,
)
from bihrl.model.tasks import Options, Tasks, Worlds
from bihrl.model.trajectories import Trajectory, as_trajectories, encode


def log_likelihood(
    mdp: Worlds,
    options: Options,
    trajectories: Iterable[Trajectory],
    *,
    beta: ArrayLike,
    theta: Weights = None,
    omega: Weights = None,
    group: ArrayLike | None = None,
    backup: Backup = "boltzmann",
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
) -> Floats:
    """Return each trajectory's log probability, given its first state.

    Parameters
    ----------
    mdp : MDP, or a mapping from task to MDP
        With a mapping, each trajectory names its task, and features and options are matched by name in the order of
        `coords`.
    options : sequence of Option, or a mapping from task to such a sequence
    trajectories : sequence of Trajectory
    beta : array, shape (...)
    theta : array, shape (..., feature), or a mapping by feature, optional
    omega : array, shape (..., option), or a mapping by option, optional
        As in `plan`. The leading axes of the three broadcast.
    group : array of int, shape (trajectory,), optional
        With it, the last leading axis of `theta`, `omega` and `beta` runs over groups, and each trajectory is scored
        under its own group alone.
    backup, tolerance, max_sweeps
        As in `plan`.

    Returns
    -------
    ndarray, shape (..., trajectory)

    Raises
    ------
    ConvergenceError
        If planning did not converge for some setting.
    """
    tasks, solver = Tasks(mdp, options), as_solver(backup, tolerance, max_sweeps)
    encoded = encode(tasks, as_trajectories(trajectories, "trajectories"))
    groups = as_group(group, len(encoded.task))
    parameters = as_parameters(tasks, solver, theta, omega, beta, None if group is None else groups)
    jobs = encoded.jobs(tasks, groups)
    batch = parameters.beta.shape[:-1]
    result = np.empty((*batch, len(groups)))
    for index in np.ndindex(batch):
        result[index] = score(tasks.world, jobs, encoded.rows, *parameters.at(index), solver)
        if np.isnan(result[index]).any():
            raise ConvergenceError(f"at batch index {index}, {NOT_CONVERGED}" if batch else NOT_CONVERGED)
    return result
