"""The posterior mode of rewards, β and option weights, given walks to many goals."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, solve_triangular
from scipy.optimize import lsq_linear

from bihrl.inference.goal_slopes import batches_of, slopes_by_batch
from bihrl.model.goal_plan import GoalWalks, solve_goals
from bihrl.model.goal_problem import GoalPlanner, GoalProblem
from bihrl.model.kernels.tables import Bools, Floats, Solver
from bihrl.model.parameters import ConvergenceError
from bihrl.model.trajectories import Trajectory

LEAST_WEIGHT = 1e-6  # an option must be on the menu for its weight to have a slope
_LEAST_BETA = 1e-3
_ENOUGH_GAIN = 0.5  # in nats: the fit ends when a step promises less
_NOISE = 2e-5  # or less than this share of the log-likelihood, which single precision cannot resolve
_NEAR_ENOUGH = 0.2  # or is shorter than this many standard errors, as a root mean square over the parameters
_WALKS_PER_BATCH = 12  # for the information, so that a popular goal is many samples and not one
_LEAST_BATCHES_PER_PARAMETER = 6
_MOST_OVERDISPERSION = 100  # more is taken for a sign that the model is still far off
_MOST_GROWTH = 2  # of β or a weight in one step
_REFRESH_EVERY = 6
_SHARES = 3.0 ** -np.arange(12)  # of a step, tried in turn


@dataclass(frozen=True)
class Point:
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

    def __call__(self, at: Floats) -> Point:
        """Plan every goal, and take the gradient."""
        scores, by_goal = slopes_by_batch(self._planner(at), self.walks, self._batches, self.executor)
        if not np.isfinite(scores).all():
            goal = self.problem.mdp.states[list(self.walks.members)[np.argmin(scores)]]
            raise ValueError(f"a trajectory goes on after its goal {goal!r}")
        by_goal[:, self.is_off(at)] = 0
        penalty = self.prior_precision @ at**2 / 2 + at[self.is_weight].sum() / self.omega_scale
        slope = by_goal.sum(axis=0) - self.prior_precision * at - self.is_weight / self.omega_scale
        return Point(at, scores.sum(), by_goal, scores.sum() - penalty, slope)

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


def climb(target: Target, at: Floats, max_steps: int, on_step: Callable[[float], object] | None) -> tuple[Point, bool]:
    """Take Newton steps within the bounds, and say whether they reached the mode.

    Steps are straight in (β θ, ω, β), as choices turn on β θ; in θ they would have to follow a curved ridge. Options
    that fall to the least weight leave the menu. All return to it for each fresh estimate of the curvature, and before
    the end, so the point that is returned has every slope.
    """
    point, age = target(at), _REFRESH_EVERY
    for _ in range(max_steps):
        if age >= _REFRESH_EVERY:
            point = _with_all_options(target, point)
            information = target.information(np.where(_is_held(target, point), 0, point.at), from_all=False)
            curvature, age = _curvature(target, point, information), 0
        slope, overdispersion = _scaled_slope(target, point), point.overdispersion(information, _MOST_OVERDISPERSION)
        step = _newton_step(target, point, slope, curvature)
        slight = overdispersion * np.count_nonzero(step) * _NEAR_ENOUGH**2 / 2
        enough = max(_ENOUGH_GAIN, -_NOISE * point.log_likelihood, slight)
        shares = _SHARES[_SHARES * (slope @ step) >= enough]  # a shorter step could not gain enough
        if slope @ step - step @ curvature @ step / 2 < enough:
            was_off, point = target.is_off(point.at), _with_all_options(target, point)
            if overdispersion * _promise(point, was_off & (point.slope > 0)) < enough:
                return point, True
            age = _REFRESH_EVERY
        elif (better := _search_line(target, point, step, shares)) is not None:
            moved = _scaled(target, better.at) - _scaled(target, point.at)
            _correct(curvature, moved, slope - _scaled_slope(target, better), ~target.is_off(better.at))
            point, age = better, age + 1
            if on_step:
                on_step(point.log_likelihood)
        elif age == 0:
            return point, len(shares) < len(_SHARES)
        else:
            age = _REFRESH_EVERY
    return _with_all_options(target, point), False


def _scaled(target: Target, at: Floats, power: int = 1) -> Floats:
    """Multiply θ by β, or with the power −1 undo that."""
    return np.where(target.is_theta, at * at[-1] ** power, at)


def _jacobian(target: Target, at: Floats) -> Floats:
    """Return ∂(θ, ω, β) / ∂(β θ, ω, β)."""
    jacobian = np.diag(np.where(target.is_theta, 1 / at[-1], 1))
    jacobian[target.is_theta, -1] = -at[target.is_theta] / at[-1]
    return jacobian


def _scaled_slope(target: Target, point: Point) -> Floats:
    return point.slope @ _jacobian(target, point.at)


def _promise(point: Point, returning: Bools) -> float:
    """Guess what these options would gain. The scatter stands in for their curvature, which is not known yet."""
    return float((point.slope**2 / (2 * point.scatter() + 1e-12))[returning].sum())


def _with_all_options(target: Target, point: Point) -> Point:
    return target(np.maximum(point.at, target.lowest)) if target.is_off(point.at).any() else point


def _is_held(target: Target, point: Point) -> Bools:
    """Mark the weights that lean on their lower bound."""
    return target.is_least(point.at) & (point.slope < 0)


def _curvature(target: Target, point: Point, information: Floats) -> Floats:
    ridge = target.prior_precision + target.is_weight / target.omega_scale**2 + 1e-9
    # Where the model is sure and wrong, its own walks carry no information, and a step would have no bound.
    surplus = point.scatter() / point.overdispersion(information, _MOST_OVERDISPERSION) - 4 * np.diag(information)
    jacobian = _jacobian(target, point.at)
    return jacobian.T @ (information + np.diag(ridge + surplus.clip(0) * ~target.is_weight)) @ jacobian


def _newton_step(target: Target, point: Point, slope: Floats, curvature: Floats) -> Floats:
    free, step, beta = ~_is_held(target, point), np.zeros_like(point.at), point.at[-1]
    least, most = (
        target.lowest.copy(),
        np.where(target.is_weight, _MOST_GROWTH * (point.at + target.omega_scale), np.inf),
    )
    least[-1], most[-1] = max(beta / _MOST_GROWTH, least[-1]), beta * _MOST_GROWTH
    root, bounds = np.triu(cho_factor(curvature[np.ix_(free, free)])[0]), ([least, most] - point.at)[:, free]
    step[free] = lsq_linear(root, solve_triangular(root, slope[free], trans="T"), tuple(bounds), "bvls").x
    return step


def _search_line(target: Target, point: Point, step: Floats, shares: Floats) -> Point | None:
    for share in shares:
        at = _scaled(target, np.maximum(_scaled(target, point.at) + share * step, target.lowest), -1)
        try:
            tried = target(np.where(_is_held(target, point), 0, at))
        except ConvergenceError:
            continue
        if tried.height > point.height:
            return tried
    return None


def _correct(curvature: Floats, moved: Floats, turned: Floats, known: Bools) -> None:
    """Make a BFGS update where the slopes are known. Powell's damping keeps the curvature positive."""
    moved = moved * known
    expected = curvature @ moved
    turned = np.where(known, turned, expected)
    trust = min(1.0, 0.8 * float(moved @ expected) / max(float(moved @ (expected - turned)), 1e-300))
    turned = trust * turned + (1 - trust) * expected
    curvature += np.outer(turned, turned) / (moved @ turned) - np.outer(expected, expected) / (moved @ expected)
