"""Rewards, β and option weights from trajectories to thousands of goals, by gradient."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from bihrl.inference.goals.log_posterior import LEAST_WEIGHT, Evaluation, LogPosterior
from bihrl.inference.goals.mode import mode_of
from bihrl.inference.goals.spike_and_slab import sample_spike_and_slab
from bihrl.model.agents.compiled import Backup, as_solver
from bihrl.model.agents.problem import GoalFeatures, Options, Problem
from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.io.labels import as_index
from bihrl.model.kernels.tables import MAX
from bihrl.model.likelihood.goal_plan import goal_problem, goals_of, require_base_world
from bihrl.model.runtime.limits import as_count
from bihrl.model.solvers.batches import LOOSE_TOLERANCE
from bihrl.model.solvers.fixed_point import MAX_SWEEPS
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import NO_VALUES, ConvergenceError, ConvergenceWarning
from bihrl.model.worlds.mdp import MDP

_MOST_DOUBLINGS = 10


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
    intervals: bool = True,
    seed: int | None = None,
    executor: Executor | None = None,
    on_step: Callable[[float], object] | None = None,
) -> GoalFit:
    """Fit θ, β and the options' weights to trajectories on a graph whose goals are known.

    The mode is found by quasi-Newton steps on the exact gradient, which end once they gain less than half a nat, or
    than a fifth of a standard error in each parameter would. So it may be off by about one standard error. Around it
    the log-likelihood is taken to be quadratic, with the Fisher information of trajectories simulated from the fit;
    Gibbs sampling under that approximation gives the intervals and each option's probability.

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
    intervals : bool
        False saves the time of the approximation, and leaves NaN in all of `table` but the mode, and in
        `overdispersion`.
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
            raise InputError(f"{name} must be a number between 0 and {most}, not {value!r}")
    if start is not None and not isinstance(start, GoalFit):
        raise InputError("start must be an earlier result of fit_goals")
    require_base_world(mdp, goal_reward)
    solver = as_solver(backup, tolerance, max_sweeps)
    trajectories = as_trajectories(trajectories, "trajectories")
    if not trajectories:
        raise InputError("there is no trajectory to fit")
    problem = goal_problem(mdp, options, goals_of(trajectories, mdp), goal_reward, goal_features)
    posterior = LogPosterior(
        problem, solver, trajectories, theta_sigma, omega_scale, executor, np.random.default_rng(seed)
    )
    if not posterior.likelihood.is_quick or solver.backup == MAX:
        raise InputError(
            'fit_goals needs deterministic actions, options that each end in one state, and a backup other than "max"; '
            "otherwise use HierarchicalPlanner with goal_tasks"
        )
    point, converged = mode_of(
        posterior,
        _first_evaluation(posterior, _first_point(problem, start)),
        as_count(max_steps, "max_steps", least=1),
        on_step,
    )
    if not converged:
        advice = "raise max_steps, or lower tolerance"
        warnings.warn(f"fit_goals stopped short of the mode; {advice}", ConvergenceWarning, stacklevel=2)
    unknown = np.full((1, len(point.at)), np.nan), np.nan
    return _describe(posterior, point, converged, *(_approximate(posterior, point, omega_p) if intervals else unknown))


def _first_point(problem: Problem, start: GoalFit | None) -> Floats:
    theta, omega = (dict(getattr(start, name).items()) if start else {} for name in ("theta", "omega"))
    options = problem.option_names
    weights = [max(omega.get(name, min(1, 10 / len(options))), LEAST_WEIGHT) for name in options]
    (base,) = problem.bases
    beta = start.beta if start else 1 / (2 * abs(base.pairs.base_reward).mean() or 1)
    return np.array([*(theta.get(name, 0.0) for name in problem.labels["feature"]), *weights, beta])


def _first_evaluation(posterior: LogPosterior, at: Floats) -> Evaluation:
    """Make steps dearer until the rewards have values: by β, and where there is no base cost, by θ too."""
    choices = posterior.problem.tables.choices
    n_features = len(posterior.problem.feature_names)
    totals = np.bincount(choices.feature_index, choices.feature_value, n_features)
    sizes = np.bincount(choices.feature_index, choices.feature_value**2, n_features)
    for _ in range(_MOST_DOUBLINGS):
        try:
            return posterior(at)
        except ConvergenceError as error:
            if NO_VALUES not in str(error):
                raise
        at = np.append(at[:-1], 2 * at[-1])
        if choices.base_reward.mean() >= 0:
            at[:n_features] -= totals / np.maximum(sizes, 1e-300) / 4
    return posterior(at)


def _approximate(posterior: LogPosterior, point: Evaluation, omega_p: float) -> tuple[Floats, float]:
    """Return draws [draw, parameter] from the approximate posterior, and the overdispersion."""
    information = posterior.information(point.at, from_all=True)
    gradient = point.by_goal.sum(axis=0)
    overdispersion = point.overdispersion(information)
    precision = information / overdispersion + np.diag(posterior.prior_precision + 1e-9)
    pull = (information @ point.at + gradient) / overdispersion
    draws = sample_spike_and_slab(
        precision, pull, posterior.is_weight, omega_p, posterior.omega_scale, point.at, posterior.rng
    )
    return draws, overdispersion


def _describe(
    posterior: LogPosterior, point: Evaluation, converged: bool, draws: Floats, overdispersion: float
) -> GoalFit:
    features = posterior.problem.labels["feature"]
    options = posterior.problem.labels["option"]
    mode = np.where(posterior.is_least(point.at), 0, point.at)
    labels = [*(("theta", str(name)) for name in features), *(("omega", name) for name in options), ("beta", "")]
    columns = {
        "mode": mode,
        "mean": draws.mean(axis=0),
        "inclusion": np.where(posterior.is_weight, np.sign(draws).mean(axis=0), np.nan),
    }
    columns["q5"], columns["q95"] = np.quantile(draws, [0.05, 0.95], axis=0)
    table = pd.DataFrame(columns, pd.MultiIndex.from_tuples(labels, names=["variable", "label"]))
    theta = pd.Series(mode[: len(features)], as_index(features))
    omega = pd.Series(mode[posterior.is_weight], as_index(options))
    return GoalFit(theta, omega, float(mode[-1]), table, float(point.log_likelihood), overdispersion, converged)
