"""Where an agent is heading, given its first steps."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import softmax

from bihrl.inference.goals.filter import GoalFilter
from bihrl.model.data.trajectories import StepError, Trajectory, as_trajectories
from bihrl.model.io.labels import as_index
from bihrl.model.io.weights import Weights, as_weights
from bihrl.model.likelihood.goal_plan import GoalPlan
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError


def goal_posterior(
    plan: GoalPlan, trajectory: Trajectory, *, prior: Weights = None, unfinished: bool = False
) -> xr.DataArray:
    """Return the exact posterior over goals after each step of a trajectory.

    A goal that the trajectory has entered and left has probability 0, as the trajectory would have ended there.

    Parameters
    ----------
    plan : GoalPlan
    trajectory : Trajectory
        Its own `goal` is not used.
    prior : array, shape (goal,), or a mapping by goal, optional
        Any weights of 0 or more. The default is uniform; a goal that a mapping leaves out has none.
    unfinished : bool
        Whether the agent is known to go on after each step, so that its current state is not the goal either.

    Returns
    -------
    xarray.DataArray, dims (step, goal)
        Step 0 is before the first step. The coordinate ``state`` says where the agent is; it is missing after a last
        action whose outcome was not recorded.
    """
    if not isinstance(trajectory, Trajectory):
        raise InputError("trajectory must be one Trajectory, such as bihrl.Trajectory(states)")
    log_prior = _log_prior(plan, prior)
    goal_filter = GoalFilter(plan)
    scores = goal_filter.prefix_scores(goal_filter.rows_of(trajectory))
    states = (*trajectory.states, None)[: len(scores)]
    rows = [
        _normalised(goal_filter, log_prior + by_goal, state, unfinished and state is not None)
        for by_goal, state in zip(scores, states, strict=True)
    ]
    coords = {
        "step": np.arange(len(rows)),
        "state": ("step", as_index(states)),
        "goal": as_index(plan.goals),
    }
    return xr.DataArray(np.array(rows), coords, ("step", "goal"), "probability")


class GoalTracker:
    """The posterior of `goal_posterior`, updated one step at a time at a constant cost.

    Parameters
    ----------
    plan : GoalPlan
    start : hashable
        The first state.
    prior, unfinished
        As in `goal_posterior`.

    Attributes
    ----------
    state : hashable
        Where the agent is.
    posterior : xarray.DataArray, dims (goal,)
    """

    def __init__(self, plan: GoalPlan, start: Hashable, *, prior: Weights = None, unfinished: bool = False) -> None:
        self._filter = GoalFilter(plan)
        self._filter.rows_of(Trajectory([start]))
        self._log_prior = _log_prior(plan, prior)
        self._unfinished = unfinished
        self._belief = self._filter.first_belief()
        self._goals = as_index(plan.goals)
        self._arrive(start, np.zeros(len(plan.goals)))

    def step(self, state: Hashable, action: Hashable = None) -> xr.DataArray:
        """Take in one more step. One that is refused leaves the tracker as it was.

        Parameters
        ----------
        state : hashable
            The state that it entered.
        action : hashable, optional
            The action, if it was seen.

        Returns
        -------
        xarray.DataArray, dims (goal,)
            The new posterior.
        """
        try:
            rows = self._filter.rows_of(Trajectory([self.state, state], None if action is None else [action]))
        except StepError as error:
            raise InputError(error.cause) from None
        belief = copy.deepcopy(self._belief)
        self._arrive(state, self._filter.advance(rows, belief)[0])
        self._belief = belief
        return self.posterior

    def _arrive(self, state: Hashable, scores: Floats) -> None:
        probability = _normalised(self._filter, self._log_prior + scores, state, self._unfinished)
        self.posterior = xr.DataArray(probability, {"goal": self._goals}, "goal", "probability")
        self.state = state


def GoalSeeker(name: str, plan: GoalPlan, *, goal: Any, observed: Iterable[Trajectory]) -> pt.TensorVariable:
    """Add trajectories to the current PyMC model, as those of a planner whose goal is a variable.

    Parameters
    ----------
    name : str
    plan : GoalPlan
    goal : PyMC expression of int, shape () or (trajectory,)
        A place in ``plan.goals``, such as a ``pm.Categorical``: one for all trajectories, or one for each.
    observed : sequence of Trajectory

    Returns
    -------
    TensorVariable
        Its log-likelihood has one entry per trajectory. It cannot be simulated; use `GoalPlan.simulate`.
    """
    trajectories = as_trajectories(observed, "observed")
    n = len(trajectories)
    goal = pt.as_tensor_variable(goal)
    if not goal.dtype.startswith(("int", "uint")) or tuple(goal.shape.eval(mode="FAST_COMPILE")) not in ((), (n,)):
        raise InputError(f"goal must be one integer, or one for each of the {n} trajectories")
    require_within(n * len(plan.goals), MAX_TABLE_ENTRIES, "pairs of a walk and a goal")
    goal_filter = GoalFilter(plan)
    scores = [goal_filter.prefix_scores(goal_filter.rows_of(trajectory))[-1] for trajectory in trajectories]
    table = pt.as_tensor(np.reshape(scores, (n, len(plan.goals))))
    return pm.CustomDist(
        name, goal, table, logp=_look_up, signature="(),(w,g)->()", observed=np.arange(n), dtype="int64"
    )


def _look_up(trajectory: Any, goal: Any, table: Any) -> Any:
    table = table.reshape(table.shape[-2:])
    is_goal = (goal >= 0) & (goal < table.shape[1])
    return pt.switch(is_goal, table[trajectory, goal * is_goal], -np.inf)


def _log_prior(plan: GoalPlan, prior: Weights) -> Floats:
    weights = as_weights(prior, "prior", "goal", plan.goals, default=1.0)
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise InputError("prior must give each goal a weight of 0 or more, and some goal more than 0")
    return np.log(weights, out=np.full(len(weights), -np.inf), where=weights > 0)


def _normalised(goal_filter: GoalFilter, log_joint: Floats, state: Hashable, unfinished: bool) -> Floats:
    if unfinished:
        log_joint[goal_filter.is_goal(state)] = -np.inf
    if not np.isfinite(log_joint).any():
        raise InputError(f"no goal explains the walk as far as {state!r}: it has passed all that the prior allows")
    return softmax(log_joint)
