"""The log posterior of rewards, β and option weights, given walks to many goals, and its Fisher information."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from bihrl.inference.goals.slopes import batches_of, slopes_by_batch
from bihrl.model.agent.goal_plan import GoalWalks, solve_goals
from bihrl.model.agent.goal_problem import GoalPlanner, GoalProblem
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.kernels.tables import Solver
from bihrl.model.support.arrays import Bools, Floats

LEAST_WEIGHT = 1e-6  # an option must be on the menu for its weight to have a slope
_LEAST_BETA = 1e-3
_WALKS_PER_BATCH = 12  # for the information, so that a popular goal is many samples and not one
_LEAST_BATCHES_PER_PARAMETER = 6


@dataclass(frozen=True)
class Evaluation:
    """The log posterior at one setting."""

    at: Floats  # θ, then ω, then β
    log_likelihood: float
    by_goal: Floats  # [goal, parameter], the log-likelihood's gradient
    height: float
    slope: Floats

    def scatter(self) -> Floats:
        """Return the gradient's variance, as estimated from how goals differ."""
        return len(self.by_goal) * self.by_goal.var(axis=0)

    def overdispersion(self, information: Floats, most: float = np.inf) -> float:
        """Players differ, and games to one goal are alike, so real gradients scatter more than the model's own."""
        expected = np.diag(information)
        ratios = self.scatter()[expected > 0] / expected[expected > 0]
        return float(np.clip(np.median(ratios), 1, most)) if len(ratios) else 1.0


class Target:
    """The log posterior. An option of weight 0 costs no time, and has neither a slope nor information."""

    def __init__(
        self,
        problem: GoalProblem,
        solver: Solver,
        trajectories: Sequence[Trajectory],
        theta_sigma: float,
        omega_scale: float,
        executor: Executor | None,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.solver, self.executor, self.rng = problem, solver, executor, rng
        self.trajectories, self.walks, self.omega_scale = trajectories, GoalWalks.of(problem, trajectories), omega_scale
        self._batches, self._small_batches = batches_of(self.walks), batches_of(self.walks, _WALKS_PER_BATCH)
        self._horizon = max(len(own.states) for own in trajectories) - 1
        sizes = [len(problem.feature_names), len(problem.tasks.option_names), 1]
        self.is_theta, self.is_weight = np.repeat([True, False, False], sizes), np.repeat([False, True, False], sizes)
        self.lowest = np.repeat([-np.inf, LEAST_WEIGHT, _LEAST_BETA], sizes)
        self.prior_precision = np.repeat([theta_sigma**-2.0, 0, 0], sizes)

    def __call__(self, at: Floats) -> Evaluation:
        """Plan every goal, and take the gradient."""
        scores, by_goal = slopes_by_batch(self._planner(at), self.walks, self._batches, self.executor)
        if not np.isfinite(scores).all():
            goal = self.problem.mdp.states[list(self.walks.members)[np.argmin(scores)]]
            raise ValueError(f"a trajectory goes on after its goal {goal!r}")
        by_goal[:, self.is_off(at)] = 0
        penalty = self.prior_precision @ at**2 / 2 + at[self.is_weight].sum() / self.omega_scale
        slope = by_goal.sum(axis=0) - self.prior_precision * at - self.is_weight / self.omega_scale
        return Evaluation(at, scores.sum(), by_goal, scores.sum() - penalty, slope)

    def is_off(self, at: Floats) -> Bools:
        """Mark the options that are off the menu."""
        return self.is_weight & (at == 0)

    def is_least(self, at: Floats) -> Bools:
        """Mark the options whose weights are as good as 0."""
        return self.is_weight & (at <= 2 * LEAST_WEIGHT)

    def information(self, at: Floats, *, from_all: bool) -> Floats:
        """Estimate the Fisher information as the covariance of the gradient, on walks drawn from the model.

        They repeat the real walks' missions: all of them if `from_all`, and otherwise just enough.
        """
        planner, batches = self._planner(at), self._small_batches
        wanted = _LEAST_BATCHES_PER_PARAMETER * max(int((~self.is_off(at)).sum()), 100)
        if from_all or wanted > len(batches):
            batches = batches * -(-wanted // len(batches))
        else:
            batches = [batches[own] for own in self.rng.choice(len(batches), wanted, replace=False)]
        real = [self.trajectories[own] for _, members in batches for own in members]
        plan = solve_goals(planner, tuple(dict.fromkeys(own.goal for own in real)), self.executor, False)
        drawn = plan.simulate(real, horizon=self._horizon, seed=self.rng)
        twins = GoalWalks.of(self.problem, [*map(_seen_like, drawn, real)])
        slopes = slopes_by_batch(planner, twins, batches_of(twins, _WALKS_PER_BATCH), self.executor)[1]
        slopes[:, self.is_off(at)] = 0
        return slopes.T @ slopes * (len(self.trajectories) / len(real))

    def _planner(self, at: Floats) -> GoalPlanner:
        return GoalPlanner(self.problem, at[: len(self.problem.feature_names)], at[self.is_weight], at[-1], self.solver)


def _seen_like(twin: Trajectory, real: Trajectory) -> Trajectory:
    """Cut a simulated walk where the record of an unfinished real one ends, so that it tells no more."""
    if real.states[-1] == real.goal:
        return twin
    return Trajectory(twin.states[: len(real.states)], goal=twin.goal)
