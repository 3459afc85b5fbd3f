"""The probability of trajectories, summed over every way of splitting them into options."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agents.design import Design
from bihrl.model.agents.habits import as_repeats
from bihrl.model.agents.inputs import as_step_logp
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.agents.settings import Backup, Repeats, as_group, as_settings, as_solver
from bihrl.model.data.trajectories import Trajectory, as_trajectories, encode
from bihrl.model.io.weights import Weights
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.solvers.planner import MAX_SWEEPS, TOLERANCE
from bihrl.model.support.arrays import Floats
from bihrl.model.support.failures import ConvergenceError, cause_of_failure
from bihrl.model.worlds.tasks import Worlds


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
    perseveration: ArrayLike | None = None,
    lapse: ArrayLike | None = None,
    backtracking: ArrayLike | None = None,
    repeats: Repeats = "previous",
    step_logp: ArrayLike | None = None,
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
        With it, the last leading axis of each parameter runs over groups, and each trajectory is scored under its own
        group alone.
    perseveration : array, shape (...), optional
        κ, added to the logit of the action that repeats an earlier one. The planner does not foresee it.
    lapse : array, shape (...), optional
        ε, the probability that a decision is an action drawn evenly from those available.
    backtracking : array, shape (...), optional
        ρ, added to each action's logit in proportion to its probability of returning to the state just left. It is
        negative for an agent who seldom turns back. The planner does not foresee it.
    repeats : {"previous", "state"}
        Which action κ favours: the one just taken, or the subject's last in this state, in the order of `trajectories`.
    step_logp : array, shape (2, step), optional
        The log density of something else that was observed of each step, such as its time: first if the step was a
        decision, and then if it was inside an option. The steps of all trajectories lie end to end.
    backup, tolerance, max_sweeps
        As in `plan`.

    Returns
    -------
    ndarray, shape (..., trajectory)

    Raises
    ------
    ConvergenceError
        If planning did not converge for some setting, or its rewards have no values.
    """
    parameters = {
        "theta": theta,
        "omega": omega,
        "beta": beta,
        "perseveration": perseveration,
        "lapse": lapse,
        "backtracking": backtracking,
    }
    problem = Problem(mdp, options)
    solver = as_solver(backup, tolerance, max_sweeps)
    trajectories = as_trajectories(trajectories, "trajectories")
    encoded = encode(problem, trajectories)
    groups = as_group(group, len(trajectories))
    memory = as_repeats(repeats, parameters, problem, encoded, trajectories)
    settings = as_settings(problem, solver, parameters, groups)
    scorer = Scorer(Design(problem, solver, encoded.starts, groups, memory), encoded.rows)
    densities = as_step_logp(step_logp, len(encoded.decisions))
    result = scorer.by_trajectory(settings, densities)
    # A density of 0 can rule a trajectory out, and is no fault of the planner's.
    planned = result if np.isfinite(densities).all() else scorer.by_trajectory(settings)
    if len(failed := np.argwhere(~np.isfinite(planned))):
        index = tuple(failed[0, :-1].tolist())
        cause = cause_of_failure(np.isneginf(planned[index]).any())
        raise ConvergenceError(f"at batch index {index}, {cause}" if index else cause)
    return result
