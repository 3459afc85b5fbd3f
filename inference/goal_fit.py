"""Rewards, β and option weights from walks to thousands of goals, by gradient."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, solve_triangular
from scipy.optimize import lsq_linear

from bihrl.inference.goal_slopes import batches_of, slopes_by_batch
from bihrl.inference.spike_and_slab import sample_spike_and_slab
from bihrl.model.failures import ConvergenceWarning
from bihrl.model.goal_plan import GoalPlan, GoalWalks, as_index, solve_goals
from bihrl.model.goal_problem import LOOSE_TOLERANCE, GoalFeatures, GoalPlanner, GoalProblem
from bihrl.model.kernels.tables import MAX, Floats, Solver
from bihrl.model.mdp import MDP
from bihrl.model.parameters import MAX_SWEEPS, Backup, ConvergenceError, as_count, as_solver
from bihrl.model.tasks import Options
from bihrl.model.trajectories import Trajectory, as_trajectories

_LEAST_WEIGHT = 1e-6  # an option must stay on the menu for its weight to have a slope
_LEAST_BETA = 1e-3
_ENOUGH_GAIN = 0.5  # in nats: the fit ends when a step promises less
_NOISE = 2e-5  # or less than this share of the log-likelihood, which single precision cannot resolve
_WALKS_PER_BATCH = 12  # for the information, so that a popular goal is many samples and not one
_LEAST_BATCHES_PER_PARAMETER = 6
_REFRESH_EVERY, _CUTS = 6, 6


@dataclass(frozen=True, eq=False, repr=False)
class GoalFit:
    """The posterior mode, and a Gaussian approximation around it, as `fit_goals` returns them.

    Attributes
    ----------
    theta, omega : pandas.Series
        The mode, by feature and by option. With `beta`, they can be passed to `plan_goals`.
    beta : float
    table : pandas.DataFrame
        A row for each (variable, label), with the ``mode``, and the ``mean``, ``q5`` and ``q95`` of the approximate
        posterior. Options also have ``inclusion``, the probability that their weight is not 0.
    log_likelihood : float
        At the mode.
    overdispersion : float
        How much more the gradient varies between goals than the model predicts. The intervals are widened to match.
    converged : bool
    """

    theta: pd.Series
    omega: pd.Series
    beta: float
    table: pd.DataFrame
    log_likelihood: float
    overdispersion: float
    converged: bool

    def __repr__(self) -> str:
        return f"<GoalFit: log-likelihood {self.log_likelihood:,.1f}{'' if self.converged else ', not converged'}>"


def fit_goals(
    mdp: MDP,
    options: Options,
    trajectories: Iterable[Trajectory],
    *,
    goal_reward: float,
    goal_features: GoalFeatures = None,
    theta_sigma: float = 3.0,
    omega_p: float = 0.1,
    omega_scale: float = 1.0,
    start: GoalFit | None = None,
    backup: Backup = "boltzmann",
    tolerance: float = LOOSE_TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
    max_steps: int = 40,
    seed: int | None = None,
    executor: Executor | None = None,
    on_step: Callable[[float], object] | None = None,
) -> GoalFit:
    """Fit θ, β and the options' weights to walks on a graph whose goals are known.

    The mode is found by quasi-Newton steps on the exact gradient. Around it the log-likelihood is taken to be
    quadratic, with the Fisher information of walks simulated from the fit; Gibbs sampling under that approximation
    gives the intervals and each option's probability.

    Parameters
    ----------
    mdp, options, goal_reward, goal_features, tolerance, max_sweeps, executor
        As in `plan_goals`. Actions must be deterministic, and each option must end in one state.
    trajectories : sequence of Trajectory
        Each gives its `goal`.
    theta_sigma : float
        Each θ is Normal(0, `theta_sigma`) a priori. β has a flat prior.
    omega_p, omega_scale : float
        An option is present with the probability `omega_p`, and then has an exponential weight with this mean. The
        mode is that under the exponential alone, which already sets many weights to 0.
    start : GoalFit, optional
        An earlier fit, whose values to start from where the names match.
    backup : {"boltzmann", "logsumexp"}
    max_steps : int
        Stopping here gives a `ConvergenceWarning`.
    seed : int, optional
    on_step : callable, optional
        Called with the log-likelihood after each step.

    Returns
    -------
    GoalFit
    """
    for name, value, most in [
        ("theta_sigma", theta_sigma, np.inf),
        ("omega_p", omega_p, 1),
        ("omega_scale", omega_scale, np.inf),
    ]:
        if not isinstance(value, Real) or not 0 < value < most:
            raise ValueError(f"{name} must be a number between 0 and {most}, not {value!r}")
    problem, solver = GoalProblem(mdp, options, goal_reward, goal_features), as_solver(backup, tolerance, max_sweeps)
    if problem.landmarks is None or solver.backup == MAX:
        raise ValueError(
            'fit_goals needs deterministic actions, options that each end in one state, and a backup other than "max"; '
            "otherwise use HierarchicalPlanner with goal_tasks"
        )
    if not (trajectories := as_trajectories(trajectories, "trajectories")):
        raise ValueError("there is no trajectory to fit")
    target = _Target(problem, solver, trajectories, theta_sigma, omega_scale, executor, np.random.default_rng(seed))
    if ends := [mdp.states[goal] for goal in target.walks.members if problem.is_dead_end[goal]]:
        raise ValueError(f"the goal {ends[0]!r} is terminal and options can end there, which fit_goals cannot handle")
    point, converged = _climb(target, _first_point(problem, start), as_count(max_steps, "max_steps", least=1), on_step)
    if not converged:
        warnings.warn("fit_goals stopped short of the mode; raise max_steps", ConvergenceWarning, stacklevel=2)
    return _describe(target, point, converged, omega_p)


@dataclass(frozen=True)
class _Point:
    at: Floats  # θ, then ω, then β
    log_likelihood: float
    by_goal: Floats  # [goal, parameter], the log-likelihood's gradient
    height: float  # the log posterior
    slope: Floats


class _Target:
    """The log posterior."""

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
        self.problem, self.solver, self.trajectories, self.executor, self.rng = (
            problem,
            solver,
            trajectories,
            executor,
            rng,
        )
        self.walks, self.omega_scale = GoalWalks.of(problem, trajectories), omega_scale
        sizes = [len(problem.feature_names), len(problem.tasks.option_names), 1]
        self.is_weight = np.repeat([False, True, False], sizes)
        self.lowest = np.repeat([-np.inf, _LEAST_WEIGHT, _LEAST_BETA], sizes)
        self.prior_precision = np.repeat([theta_sigma**-2.0, 0, 0], sizes)

    def planner(self, at: Floats) -> GoalPlanner:
        return GoalPlanner(self.problem, at[: len(self.problem.feature_names)], at[self.is_weight], at[-1], self.solver)

    def __call__(self, at: Floats) -> _Point:
        scores, by_goal = slopes_by_batch(self.planner(at), self.walks, batches_of(self.walks), self.executor)
        if not np.isfinite(scores).all():
            goal = self.problem.mdp.states[list(self.walks.members)[np.argmin(scores)]]
            raise ValueError(f"a trajectory goes on after its goal {goal!r}")
        penalty = self.prior_precision @ at**2 / 2 + at[self.is_weight].sum() / self.omega_scale
        slope = by_goal.sum(axis=0) - self.prior_precision * at - self.is_weight / self.omega_scale
        return _Point(at, scores.sum(), by_goal, scores.sum() - penalty, slope)

    def information(self, at: Floats) -> Floats:
        """Estimate the Fisher information as the covariance of the gradient, on walks drawn from the model."""
        planner, states = self.planner(at), self.problem.mdp.states
        plan: GoalPlan = solve_goals(planner, tuple(states[goal] for goal in self.walks.members), self.executor, False)
        copies = -(-_LEAST_BATCHES_PER_PARAMETER * max(len(at), 100) // len(batches_of(self.walks, _WALKS_PER_BATCH)))
        horizon = max(len(own.states) for own in self.trajectories) - 1
        real = [*self.trajectories] * copies
        twins = GoalWalks.of(
            self.problem, [*map(_seen_like, plan.simulate(real, horizon=horizon, seed=self.rng), real)]
        )
        slopes = slopes_by_batch(planner, twins, batches_of(twins, _WALKS_PER_BATCH), self.executor)[1]
        return slopes.T @ slopes / copies


def _seen_like(twin: Trajectory, real: Trajectory) -> Trajectory:
    """Cut a simulated walk where the record of an unfinished real one ends, so that it tells no more."""
    if real.states[-1] == real.goal:
        return twin
    return Trajectory(twin.states[: len(real.states)], goal=twin.goal)


def _first_point(problem: GoalProblem, start: GoalFit | None) -> Floats:
    theta, omega = (dict(getattr(start, name).items()) if start else {} for name in ("theta", "omega"))
    options = problem.tasks.option_names
    weights = [max(omega.get(name, min(1, 10 / len(options))), _LEAST_WEIGHT) for name in options]
    beta = start.beta if start else 1 / (2 * abs(problem.world.base_reward[: problem.world.pair_start[-1]]).mean() or 1)
    return np.array([*(theta.get(name, 0.0) for name in problem.feature_names), *weights, beta])


def _climb(
    target: _Target, at: Floats, max_steps: int, on_step: Callable[[float], object] | None
) -> tuple[_Point, bool]:
    """Take Newton steps within the bounds. The curvature is the information, corrected in between by BFGS."""
    point, age = target(at), _REFRESH_EVERY
    for _ in range(max_steps):
        if age >= _REFRESH_EVERY:
            ridge = target.prior_precision + target.is_weight / target.omega_scale**2 + 1e-9
            information = target.information(point.at)
            # Where the model is sure and wrong, its own walks carry no information, and a step would have no bound.
            surplus = _scatter(point) / _overdispersion(point, information) - 4 * np.diag(information)
            curvature, age = information + np.diag(ridge + surplus.clip(0)), 0
        root = np.triu(cho_factor(curvature)[0])
        bounds = (target.lowest - point.at, np.inf)
        step = lsq_linear(root, solve_triangular(root, point.slope, trans="T"), bounds, "bvls").x
        if point.slope @ step - step @ curvature @ step / 2 < max(_ENOUGH_GAIN, -_NOISE * point.log_likelihood):
            return point, True
        if (better := _search_line(target, point, step)) is None:
            if age == 0:
                return point, False
            age = _REFRESH_EVERY
            continue
        moved, turned = better.at - point.at, point.slope - better.slope
        expected = curvature @ moved
        # Powell's damping keeps the curvature positive.
        trust = min(1.0, 0.8 * float(moved @ expected) / max(float(moved @ (expected - turned)), 1e-300))
        turned = trust * turned + (1 - trust) * expected
        curvature += np.outer(turned, turned) / (moved @ turned) - np.outer(expected, expected) / (moved @ expected)
        point, age = better, age + 1
        if on_step:
            on_step(point.log_likelihood)
    return point, False


def _search_line(target: _Target, point: _Point, step: Floats) -> _Point | None:
    for cuts in range(_CUTS):
        try:
            tried = target(np.maximum(point.at + step / 3**cuts, target.lowest))
        except ConvergenceError:
            continue
        if tried.height > point.height:
            return tried
    return None


def _scatter(point: _Point) -> Floats:
    return len(point.by_goal) * point.by_goal.var(axis=0)


def _overdispersion(point: _Point, information: Floats) -> float:
    """Players differ, and games to one goal are alike, so real gradients scatter more than the model's own."""
    expected = np.diag(information)
    ratios = _scatter(point)[expected > 0] / expected[expected > 0]
    return max(float(np.median(ratios)), 1.0) if len(ratios) else 1.0


def _describe(target: _Target, point: _Point, converged: bool, omega_p: float) -> GoalFit:
    information, slope = target.information(point.at), point.by_goal.sum(axis=0)
    overdispersion = _overdispersion(point, information)
    precision = information / overdispersion + np.diag(target.prior_precision + 1e-9)
    pull = (information @ point.at + slope) / overdispersion
    draws = sample_spike_and_slab(precision, pull, target.is_weight, omega_p, target.omega_scale, point.at, target.rng)

    features, options = target.problem.feature_names, target.problem.tasks.option_names
    mode = np.where(target.is_weight & (point.at <= 2 * _LEAST_WEIGHT), 0, point.at)
    labels = [*(("theta", str(own)) for own in features), *(("omega", own) for own in options), ("beta", "")]
    columns = {
        "mode": mode,
        "mean": draws.mean(axis=0),
        "inclusion": np.where(target.is_weight, (draws > 0).mean(axis=0), np.nan),
    }
    columns["q5"], columns["q95"] = np.quantile(draws, [0.05, 0.95], axis=0)
    table = pd.DataFrame(columns, pd.MultiIndex.from_tuples(labels, names=["variable", "label"]))
    theta, omega = (
        pd.Series(mode[: len(features)], as_index(features)),
        pd.Series(mode[target.is_weight], as_index(options)),
    )
    return GoalFit(theta, omega, float(mode[-1]), table, float(point.log_likelihood), overdispersion, converged)
