"""The probability of trajectories, summed over every way of splitting them into options."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agents.agent import Agent
from bihrl.model.agents.compiled import Backup, Repeats, as_group
from bihrl.model.agents.design import design_for
from bihrl.model.agents.inputs import CUE_VALUES, FIRST_CUE_VALUE, Inputs, as_cue_values, as_step_logp
from bihrl.model.agents.problem import Options
from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.io.weights import Weights
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE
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
    agent: Agent | None = None,
    group: ArrayLike | None = None,
    backup: Backup = "boltzmann",
    repeats: Repeats = "previous",
    history: Iterable[Trajectory] | None = None,
    step_logp: ArrayLike | None = None,
    cue_values: ArrayLike | None = None,
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
    **parameters: Any,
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
        As in `plan`. The leading axes of all parameters broadcast.
    agent : Agent, optional
        Its planner, cues and memory. By default it plans to the end, and has no cues.
    group : array of int, shape (trajectory,), optional
        With it, the last leading axis of each parameter runs over groups, and each trajectory is scored under its own
        group alone.
    repeats : {"previous", "state"}
        Which action perseveration favours: the one just taken, or the subject's last in this state.
    history : sequence of Trajectory, optional
        Others that enter the agent's memory, but are not scored. A subject's trajectories are remembered in the order
        of the list or, with these, of their `number`; if their numbers repeat the scored ones', they came first. The
        default is those on the other side of a ``hold_out``.
    step_logp : array, shape (2, step), optional
        The log density of something else that was observed of each step, such as its time: first if the step was a
        decision, and then if it was inside an option. The steps of all trajectories lie end to end.
    cue_values : array, shape (step, action), optional
        A cue of your own whose weight is 1, with the actions in the order of ``mdp.actions``.
    backup, tolerance, max_sweeps
        As in `plan`.
    **parameters : arrays, shape (...) or (..., label)
        The others that `Agent` lists, such as ``lapse``, ``perseveration`` and ``backtracking``.

    Returns
    -------
    ndarray, shape (..., trajectory)

    Raises
    ------
    ConvergenceError
        If planning did not converge for some setting, or its rewards have no values.
    """
    parameters |= {"theta": theta, "omega": omega, "beta": beta, CUE_VALUES: cue_values}
    keywords = {"backup": backup, "repeats": repeats, "tolerance": tolerance, "max_sweeps": max_sweeps}
    history = tuple(getattr(trajectories, "held_out", ()) if history is None else history)
    trajectories = as_trajectories(trajectories, "trajectories")
    design, encoded = design_for(
        mdp, options, trajectories, parameters, agent=agent, group=group, history=history, **keywords
    )
    settings = design.agent.settings(parameters, as_group(group, len(trajectories)))
    n_steps = len(encoded.decisions)
    by_step = as_step_logp(step_logp, n_steps)
    if cue_values is not None:
        values = as_cue_values(cue_values, n_steps, len(design.problem.action_labels))
        by_step = np.vstack([by_step if by_step.size else np.zeros((FIRST_CUE_VALUE, n_steps)), values.T.copy()])
    scorer = Scorer(design, encoded.rows)
    result = scorer.by_trajectory(settings, by_step)
    # A density of 0 can rule a trajectory out, and is no fault of the planner's.
    planned = result if np.isfinite(by_step).all() else scorer.by_trajectory(*Inputs(settings, by_step).of_choices())
    if len(failed := np.argwhere(~np.isfinite(planned))):
        index = tuple(failed[0, :-1].tolist())
        cause = cause_of_failure(np.isneginf(planned[index]).any())
        raise ConvergenceError(f"at batch index {index}, {cause}" if index else cause)
    return result
